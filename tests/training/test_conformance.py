"""What every task kind must do."""

import inspect

import numpy as np
import pytest
import torch

from probing.activations.chunk import Selection
from probing.activations.frozen import Activations, VectorRequest
from probing.core.intervals import estimate
from probing.core.site import whole_sites
from probing.core.world import SOLO
from probing.devices.placement import Placement
from probing.encoder.task_module import ProbeSet
from probing.experiment.kinds import KINDS
from probing.tasks.feed import VectorFeed
from probing.training.evaluation import compute_outputs, score
from probing.training.feeds import TokenFeed
from probing.training.task import Task
from tests import tiny
from tests.heads import HEADS, MODELS, PROBES, label

ROWS = np.array([7, 0, 13, 4, 19])


@pytest.fixture(params=HEADS, ids=label, scope="module")
def case(request, bert, data_dir):
    task, probe, encoder = tiny.task_and_probe(bert, data_dir, *request.param)
    feed = TokenFeed(task, task.splits["val"].in_full(), Placement())
    return task, ProbeSet([probe], encoder).eval(), feed


only_probes = pytest.mark.parametrize("case", PROBES, ids=label, indirect=True)


def test_every_kind_is_in_this_suite_with_one_update_metrics(bert, data_dir):
    covered = {
        type(tiny.task_and_probe(bert, data_dir, *head)[0])
        for head in (PROBES[0], PROBES[-1], *MODELS)
    }
    # These have test files of their own: two score whole splits, one has no encoder, and no
    # gradients train the others.
    others = {
        KINDS[name].task_class for name in ("structural", "pairs", "vectors", "swap", "token")
    }
    assert covered == {kind.task_class for kind in KINDS.values()} - others
    covered |= {KINDS[name].task_class for name in ("structural", "vectors")}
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
    task, module, _ = case
    feed = TokenFeed(task, task.splits["train"], Placement())

    def total(rows):
        output = module(feed.batch(rows))
        return output["loss"] + output.get("text_loss", 0)

    loss, alone = total(ROWS), sum(total(ROWS[i : i + 1]) for i in range(len(ROWS)))
    torch.testing.assert_close(loss, alone, rtol=1e-4, atol=1e-5)
    learnt = ((name, p) for name, p in module.probes.named_parameters() if p.requires_grad)
    names, parameters = zip(*learnt, strict=True)
    for name, gradient in zip(names, torch.autograd.grad(loss, parameters), strict=True):
        # The samples' span1 is one piece, so attention over it alone has nothing to choose.
        idle = "extractors.0.score" in name and "0.head.extractors.1.score.weight" in names
        assert gradient.isfinite().all()
        # A softmax cancels a bias that all its inputs share, exactly or but for rounding.
        if not name.endswith(("key.bias", "k_proj.bias", "qa_outputs.bias")):
            assert bool(gradient.any()) != idle, name


def test_scores_and_logits_do_not_depend_on_batching(case):
    task, module, feed = case
    rows = np.arange(len(feed.examples))
    ways = [feed.examples.batches(rows[::order], size) for order, size in ((1, 10**4), (-1, 50))]
    assert len(ways[0]) < len(ways[1])
    outputs = [compute_outputs(module, feed, way, SOLO) for way in ways]
    by_text = not task.scores_outputs
    one, many = (score({"": module}, feed, way, SOLO, by_text=by_text)[""] for way in ways)
    if task.scores_outputs:  # Training's running counts must agree with the score of the logits.
        counted = one, many
        one, many = (task.score_outputs(feed.examples, logits) for logits in outputs)
        for running, final in zip(counted, (one, many), strict=True):
            assert running.n == final.n
            assert running.metrics == pytest.approx(final.metrics, rel=1e-4, abs=1e-4)
    assert one.n == many.n
    assert one.n in (feed.examples.count(), len(rows))
    assert one.metrics == pytest.approx(many.metrics, rel=1e-4, abs=1e-4)
    found = estimate([one.statistics], task.metric, feed.examples.text_keys())
    assert found.score == pytest.approx(one.metrics[task.metric])
    np.testing.assert_allclose(one.statistics, many.statistics, atol=1e-3)
    if by_text:
        np.testing.assert_array_equal(one.outputs, outputs[0])
        assert list(task.annotate("val", outputs[0])) == list(task.annotate("val", outputs[1]))
    else:
        np.testing.assert_allclose(*outputs, atol=1e-4)


def test_a_share_of_a_split_has_the_same_rows(case):
    task, _, feed = case
    part = TokenFeed(task, feed.examples.take(ROWS), Placement())
    assert (len(part.examples), part.examples.count()) == (5, feed.examples.count(ROWS))
    assert part.examples.digest() != feed.examples.digest()
    ours, theirs = part.batch(np.arange(5)), feed.batch(ROWS)
    assert torch.equal(ours["attention_mask"], theirs["attention_mask"])


@only_probes
@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_stored_vectors_give_the_live_encoders_logits(case, tmp_path, dtype, tolerance):
    task, module, feed = case
    probe, frozen = (
        module.probes[0],
        Activations(module.encoder, "", Placement(), tmp_path, dtype),
    )
    selection = Selection(task.pooling, whole_sites(probe.view.sites))
    request = VectorRequest(feed.examples.texts, selection, probe.lexical_pooling)
    expected = compute_outputs(module, feed, [np.arange(20)], SOLO)
    width = sum(probe.view.widths)
    live = VectorFeed(task, feed.examples, frozen.vectors(request), width, Placement())
    assert {type(part).__name__ for part in frozen.vectors(request)} == {"LiveVectors"}
    frozen.prepare([request])
    stored = VectorFeed(task, feed.examples, frozen.vectors(request), width, Placement())
    assert {type(part).__name__ for part in frozen.vectors(request)} == {"StoredVectors"}
    for reading in live, stored:
        batches = np.array_split(np.random.default_rng(0).permutation(20), 3)
        found = compute_outputs(ProbeSet([probe], None), reading, batches, SOLO)
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


@only_probes
def test_each_target_has_a_word_a_quote_and_a_prediction(case):
    task, module, feed = case
    count = feed.examples.count()
    assert len(list(task.words("val"))) == len(list(task.quote("val"))) == count
    records = list(task.annotate("val", compute_outputs(module, feed, [np.arange(20)], SOLO)))
    targets = [target for record in records for target in record.get("targets", [record])]
    assert len(targets) == count
    assert {len(t["preds"].get("proba", ())) for t in targets} == {len(task.labels)}
