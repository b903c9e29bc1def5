"""What every task kind must do."""

import inspect

import numpy as np
import pytest
import torch

from probing.extract.frozen import Demand, FrozenEncoder
from probing.models.probe import ProbeSet
from probing.store.chunk import Selection
from probing.tasks.base import Task
from probing.tasks.kinds import KINDS
from probing.training.feeds import TokenFeed, VectorFeed
from probing.training.placement import Placement
from probing.training.scoring import compute_logits, score
from probing.training.world import SOLO
from tests import tiny
from tests.heads import HEADS

ROWS = np.array([7, 0, 13, 4, 19])


@pytest.fixture(params=HEADS, ids=str, scope="module")
def case(request, bert, data_dir):
    task, probe, encoder = tiny.task_and_probe(bert, data_dir, *request.param)
    return task, ProbeSet([probe], encoder).eval(), TokenFeed(task, task.splits["val"], Placement())


def test_every_kind_is_in_this_suite_with_one_update_metrics(bert, data_dir):
    covered = {type(tiny.task_and_probe(bert, data_dir, *HEADS[i])[0]) for i in (0, -1)}
    assert covered == {kind.task_class for kind in KINDS.values()}
    assert {inspect.signature(kind.update_metrics) for kind in covered} == {
        inspect.signature(Task.update_metrics)
    }


def test_batches_are_plain_dicts_of_batch_first_tensors(case):
    _, _, feed = case
    batch = feed.batch(ROWS)
    assert type(batch) is dict
    assert {len(tensor) for tensor in batch.values()} == {len(ROWS)}
    assert {tensor.dtype for key, tensor in batch.items() if key.endswith("mask")} == {torch.bool}
    assert batch["target_mask"].sum() == feed.examples.count(ROWS)


def test_the_loss_is_a_sum_that_reaches_every_parameter(case):
    _, module, feed = case
    loss = module(feed.batch(ROWS))["loss"]
    alone = sum(module(feed.batch(ROWS[i : i + 1]))["loss"] for i in range(len(ROWS)))
    torch.testing.assert_close(loss, alone, rtol=1e-4, atol=1e-5)
    names, parameters = zip(*module.probes.named_parameters(), strict=True)
    for name, gradient in zip(names, torch.autograd.grad(loss, parameters), strict=True):
        # The samples' span1 is one piece, so attention over it alone has nothing to choose.
        idle = "extractors.0.score" in name and "0.head.extractors.1.score.weight" in names
        assert gradient.isfinite().all()
        assert bool(gradient.any()) != idle


def test_scores_and_logits_do_not_depend_on_batching(case):
    task, module, feed = case
    rows = np.arange(len(feed.examples))
    ways = [rows], np.array_split(rows[::-1], 7)
    one, many = (score({"": module}, feed, way, SOLO, by_text=True)[""] for way in ways)
    assert one.n == many.n == feed.examples.count()
    assert task.metric in one.metrics
    assert one.metrics == pytest.approx(many.metrics, abs=1e-4)
    np.testing.assert_allclose(one.statistics, many.statistics, atol=1e-3)
    np.testing.assert_allclose(
        *(compute_logits(module, feed, way, SOLO) for way in ways), atol=1e-4
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_stored_vectors_give_the_live_encoders_logits(case, tmp_path, dtype, tolerance):
    task, module, feed = case
    probe, frozen = (
        module.probes[0],
        FrozenEncoder(module.encoder, "", Placement(), tmp_path, dtype),
    )
    demand = Demand(feed.examples.texts, Selection(task.pooling, probe.view.layers))
    expected = compute_logits(module, feed, [np.arange(20)], SOLO)
    live = frozen.vectors(demand)
    frozen.prepare([demand])
    stored = frozen.vectors(demand)
    assert {type(part).__name__ for part in live} == {"LiveVectors"}
    assert {type(part).__name__ for part in stored} == {"StoredVectors"}
    for vectors in live, stored:
        reading = VectorFeed(task, feed.examples, Placement(), vectors)
        batches = np.array_split(np.random.default_rng(0).permutation(20), 3)
        found = compute_logits(ProbeSet([probe], None), reading, batches, SOLO)
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


def test_each_target_has_a_word_a_quote_and_a_prediction(case):
    task, module, feed = case
    count = feed.examples.count()
    assert len(list(task.words("val"))) == len(list(task.quote("val"))) == count
    records = list(task.annotate("val", compute_logits(module, feed, [np.arange(20)], SOLO)))
    targets = [target for record in records for target in record.get("targets", [record])]
    assert len(targets) == count
    assert {len(t["preds"].get("proba", ())) for t in targets} == {len(task.labels)}
