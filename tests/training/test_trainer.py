from dataclasses import replace

import numpy as np
import pytest
import torch

from probing import ProbingError
from probing.devices.placement import Placement
from probing.encoder.task_module import ProbeSet
from probing.probes.saved import SavedProbe
from probing.training.feeds import TokenFeed
from probing.training.learner import Learner
from probing.training.schedule import Schedule
from probing.training.settings import TrainingSettings
from probing.training.stream import Stream
from probing.training.trainer import accumulate
from tests import tiny


def learner_of(module, precision="fp32", **settings):
    settings, schedule = TrainingSettings(**settings), Schedule(99, 99, 0, "constant", 0.1)
    return Learner("", module, settings, schedule, Placement(precision=precision))


def stream_of(task, learner, head=0):
    feed = TokenFeed(task, task.splits["train"], Placement())
    return Stream(feed, feed, learner.settings, 0, [learner], head)


def saved(results, name):
    (path,) = results.folder.glob(f"probes/*/{name}.safetensors")
    return SavedProbe.load(path)


@pytest.fixture
def endings(monkeypatch):
    """By a probe's name, the state of its early stopping when its latest training ended."""
    endings = {}
    restore_best = Learner.restore_best

    def noting(learner):
        endings[learner.name] = replace(learner.stopping)
        restore_best(learner)

    monkeypatch.setattr(Learner, "restore_best", noting)
    return endings


def test_a_probe_among_many_equals_that_probe_alone(run, endings):
    # Dropout, clipping, plateaus and early stopping all act, and differently for each probe.
    settings = {"target_tasks": "edges-spr2", "dropout": 0.2, "max_grad_norm": 0.05, "lr": 0.05}
    settings |= {"max_epochs": 30, "target_train_val_interval": 2, "patience": 2, "lr_patience": 0}
    many = run(**settings, layers="all", seeds=[1, 2])
    among_many = dict(endings)
    endings.clear()
    steps = set()
    for layer, seed in (0, 1), (1, 2), (2, 2):
        alone = run(**settings, layers=[layer], random_seed=seed)
        name = f"layer{layer}_seed{seed}"
        ours, theirs = (saved(each, name) for each in (many, alone))
        assert among_many[name] == endings[name]
        assert among_many[name].stopped
        assert all(map(torch.equal, ours.weights.values(), theirs.weights.values()))
        steps.add(among_many[name].best_step)
    assert len(steps) > 1
    seeds = [saved(many, f"layer0_seed{seed}").weights.values() for seed in (1, 2)]
    assert not any(map(torch.equal, *seeds))


def test_the_best_state_is_the_one_that_is_kept(run, endings):
    results = run(
        target_tasks="edges-spr2",
        optimizer="sgd",
        lr=30,
        max_epochs=6,
        target_train_val_interval=1,
        patience=99,
        lr_patience=99,
    )
    ending = endings["top_seed1234"]
    assert ending.best_step < 24
    assert tiny.scores(results)["top"] == ending.best_score == saved(results, "top_seed1234").merit


def test_the_loss_is_the_mean_over_the_targets_of_all_micro_batches(bert, tmp_path):
    records = [tiny.tagged(["cat"], "N"), tiny.tagged(tiny.WORDS[:9], "NNNVVVAAA")]
    tiny.write_edges(tmp_path / "a.json", records)
    block = "t { kind = edge, train = a.json, val = a.json }"
    task, probe, encoder = tiny.task_and_probe(bert, tmp_path, "t", block, frozen=False)
    module = ProbeSet([probe], encoder)
    stream = stream_of(task, learner_of(module, batch_size=1, accumulation_steps=2))
    accumulate(stream)
    batch = stream.train.batch(np.arange(2))
    logits, labels = (x[batch["target_mask"]] for x in (module(batch)["logits"], batch["labels"]))
    used = [p for p in module.parameters() if p.grad is not None]
    expected = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, labels), used)
    assert len(logits) == 10
    torch.testing.assert_close([p.grad for p in used], list(expected))


def test_l2_and_clipping_act_on_the_gradient():
    module = torch.nn.Linear(2, 1)
    module.weight.data, module.bias.data = torch.tensor([[4.0, 0]]), torch.ones(1)
    learner = learner_of(module, optimizer="sgd", l2=0.5, max_grad_norm=1)
    learner.backward(module.weight[0, 0] + 4 * module.bias, 1)
    learner.step(0)  # The gradient is (1 + 0.5 * 4, 0, 4), of norm 5.
    assert [*module.weight[0].tolist(), module.bias.item()] == pytest.approx([3.94, 0, 0.92])


@pytest.mark.parametrize("optimizer", ["bert_adam", "lamb"])
def test_an_idle_head_gets_no_decay_or_momentum(bert, data_dir, optimizer):
    (task, first, encoder), (_, second, _) = (
        tiny.task_and_probe(bert, data_dir, "edges-dpr", frozen=False) for _ in range(2)
    )
    learner = learner_of(ProbeSet([first, second], encoder), optimizer=optimizer)
    states = []
    for step, head in enumerate([1, 0, 0]):
        accumulate(stream_of(task, learner, head))
        learner.step(step)
        states.append(
            [torch.nn.utils.parameters_to_vector(p.parameters()) for p in (first, second)]
        )
    assert torch.equal(states[0][1], states[2][1])
    assert not torch.equal(states[0][0], states[2][0])


def test_each_epoch_has_every_example_once_in_a_new_order(bert, data_dir):
    task, probe, _ = tiny.task_and_probe(bert, data_dir, "edges-dpr")
    stream = stream_of(task, learner_of(probe, batch_size=7, accumulation_steps=2))
    epochs = [np.concatenate([r for _ in range(5) for r in stream.advance()]) for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(60))
    assert epochs[0].tolist() != epochs[1].tolist()


@pytest.mark.parametrize("optimizer", ["adamw", "lamb", "sgd"])
def test_an_overflow_skips_the_step_and_training_goes_on(optimizer):
    module = torch.nn.Linear(2, 1, bias=False)
    module.weight.data.fill_(1)
    learner = learner_of(module, "fp16", optimizer=optimizer, max_grad_norm=1)
    weights = []
    for step, size in enumerate([1e3, 1e-2]):  # The first is finite, but not once it is scaled.
        learner.backward(learner.trained(torch.full((2,), size)).float(), 0.5)
        learner.step(step)
        weights.append(module.weight[0, 0].item())
    assert weights[0] == 1 > weights[1] > 0.8
    assert learner.take_tallies()[1] == 1
    assert learner.state_dict()["scaler"]["scale"] == 2**15
    if optimizer == "sgd":  # Unscaled before clipping, so a gradient of 0.005 isn't clipped.
        assert weights[1] == pytest.approx(1 - 0.1 * 0.005, abs=1e-6)


@pytest.mark.parametrize("paradigm", ["frozen", "finetune"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_runs_learn(run, endings, precision, paradigm):
    settings = {"target_tasks": "edges-ner-ontonotes", "lr": 0.01, "max_epochs": 10}
    settings |= {"transfer_paradigm": paradigm, "span_classifier_loss_fn": "softmax"}
    assert tiny.scores(run(**settings, precision=precision))["top"] >= 0.9
    half_loss = endings.pop("top_seed1234").best_loss
    run(**settings, precision="fp32")
    assert endings["top_seed1234"].best_loss != half_loss


def test_skipped_steps_are_logged(run, monkeypatch):
    monkeypatch.setattr(Placement, "build_scaler", lambda _: torch.amp.GradScaler("cpu", 2.0**24))
    results = run(target_tasks="edges-ner-ontonotes", precision="fp16", lr=0.02, max_epochs=20)
    assert "whose fp16 gradients overflowed" in (results.folder / "log.log").read_text()
    assert tiny.scores(results)["top"] >= 0.9


def test_divergence_is_an_error_and_not_a_score(run):
    with pytest.raises(ProbingError, match="lower `lr`"):
        run(target_tasks="edges-spr2", optimizer="sgd", lr=1e38, max_grad_norm=0)
