"""No job's scored rows share a text, a copy or a group with those that fit it or choose for it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probing.core.ragged import Ragged
from probing.core.splitter import Splitter, in_order, sample_texts
from probing.core.targets import Targets

pytestmark = pytest.mark.quick


def some_targets(random, grouped):
    lengths = random.integers(1, 5, size=60)
    count = lengths.sum()
    labels = Ragged(random.integers(3, size=count), np.arange(count + 1))
    offsets = np.append(0, np.cumsum(lengths))
    groups = random.integers(25, size=count) if grouped else None
    return Targets(labels, ("a", "b", "c"), offsets, random.integers(40, size=60), groups)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 999), st.booleans(), st.integers(2, 5), st.sampled_from([1, 0.6]))
def test_folds_score_each_row_once_and_apart_from_its_group(seed, grouped, folds, fraction):
    targets = some_targets(np.random.default_rng(seed), grouped)
    units = targets.groups if grouped else np.repeat(targets.copies, targets.lengths)
    texts = sample_texts(60, fraction, seed)
    on_all, *partitions = Splitter(
        "t", {"train": targets, "val": targets}, folds, texts
    ).partitions(seed)
    assert not on_all.scored
    for partition in partitions:
        fit, choose, scored = (
            partition.fit.rows,
            partition.choose.rows,
            partition.scored["val"].rows,
        )
        assert not set(units[fit]) & set(units[scored])
        assert set(choose) <= set(fit) <= set(on_all.fit.rows)
        assert not set(units[choose]) & set(units[np.setdiff1d(fit, choose)])
    subsets = [partition.scored["val"] for partition in partitions]
    assert list(in_order([subset.rows for subset in subsets], subsets)) == list(range(len(targets)))


@pytest.mark.parametrize("grouped", [False, True])
def test_the_online_code_sends_each_row_once_after_all_that_fits_it(grouped):
    random = np.random.default_rng(0)
    targets = some_targets(random, grouped)
    units = targets.groups if grouped else np.repeat(targets.copies, targets.lengths)
    val = some_targets(random, grouped)
    val = replace(val, copies=val.copies + 100, groups=val.groups + 100 if grouped else None)
    targets = replace(targets, copies=np.arange(60)) if grouped else targets
    splitter = Splitter("t", {"train": targets, "val": val})
    blocks = splitter.online_blocks(7, (0.1, 0.2, 0.5, 1.0))
    sent = list(blocks[0].fit.rows)
    for block in blocks:
        assert list(block.fit.rows) == sent
        assert not set(units[sent]) & set(units[block.scored["train"].rows])
        sent += list(block.scored["train"].rows)
    assert sorted(sent) == list(range(len(targets)))
