"""Where one piece stands for a sentence, the lexical layer still reads all its words."""

import numpy as np
import pytest

import probing
from probing.activations.frozen import Activations
from probing.probes.saved import SavedProbe
from tests import tiny

FILLERS = np.random.default_rng(0).choice(tiny.WORDS[12:20], (80, 2))
LABELS = ["cat", "dog"] * 40
TEXTS = [f"{a} {label} {b} the" for (a, b), label in zip(FILLERS, LABELS, strict=True)]


@pytest.fixture
def start(run, tmp_path):
    rows = [f"{text},{label}" for text, label in zip(TEXTS, LABELS, strict=True)]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]))
    task = {"kind": "sentence", "train": tmp_path / "a.csv", "val": tmp_path / "a.csv"}
    task["overlap"] = "keep"
    quick = {"classifier": "log_reg", "lr": 0.1, "max_epochs": 6}
    return lambda **settings: run(tasks={"t": task}, **quick | settings)


def accuracies(results, condition="probe"):
    return tiny.scores(results, condition=condition, metric="accuracy")


def notices(results, part):
    return [notice for notice in results.tasks["t"]["notices"] if part in notice]


def test_the_baseline_and_the_first_mix_read_the_words_and_layer_zero_gets_a_notice(start):
    results = start(layers=[0], analyses=["baselines", "cumulative"], transformers_max_layer=1)
    assert accuracies(results, "lexical") == {"only": 1}
    assert accuracies(results, "cumulative")[0] == 1
    assert accuracies(results) == {0: 0.5}
    assert len(notices(results, "layer 0 reads a constant vector")) == 1
    assert not notices(results, "lexical layer")


@pytest.mark.parametrize(
    ("settings", "is_constant"),
    [
        ({"layers": "all", "standardize": 0}, True),
        ({"transformers_max_layer": 0, "pool_type": "final"}, True),
        ({"layers": [0], "pool_type": "mean"}, False),
        ({"layers": [1]}, False),
    ],
)
def test_the_notice_follows_the_layers_and_the_pooling(start, settings, is_constant):
    assert bool(notices(start(max_epochs=1, **settings), "constant vector")) == is_constant


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        ("only", {"pool_type": "final"}),
        ("cat", {}),
        ("mix", {}),
        ("only", {"transfer_paradigm": "finetune", "lr": 0.02}),
    ],
)
def test_stored_vectors_live_ones_and_a_loaded_probe_agree(start, monkeypatch, mode, settings):
    results = start(transformers_output_mode=mode, **settings)
    assert accuracies(results) == {mode: 1}
    assert probing.load_probe(results.folder, "t", cuda=-1).predict(TEXTS) == LABELS
    if mode == "cat":
        monkeypatch.setattr(Activations, "prepare", lambda *_: None)
        live = start(transformers_output_mode=mode, exp_name="live", cache_dir=results.folder / "x")
        assert accuracies(live) == {mode: 1}


@pytest.fixture
def without_lexical_pooling(start):
    """A run's results, and the fields of its probe, whose file lacks `lexical_pooling`."""
    results = start(transformers_output_mode="only", standardize=0, run_name="old")
    (path,) = (results.folder / "probes").rglob("*.safetensors")
    fields = vars(SavedProbe.load(path))
    assert fields.pop("lexical_pooling") == "mean"
    SavedProbe(**fields).save(path)
    return results, fields


def test_a_probe_saved_without_a_lexical_pooling_reads_one_piece(without_lexical_pooling):
    results, fields = without_lexical_pooling
    embeddings = tiny.model().embeddings
    first = embeddings.LayerNorm(embeddings.word_embeddings.weight[tiny.VOCABULARY.index("[CLS]")])
    bias, weight = sorted(fields["weights"].values(), key=lambda each: each.dim())
    expected = (weight @ first + bias).softmax(0).detach().numpy()
    found = probing.load_probe(results.folder, "t", cuda=-1).predict_proba(TEXTS[:2])
    assert found == pytest.approx(np.stack([expected, expected]), abs=1e-5)


def test_a_run_refuses_to_score_such_a_probe(start, without_lexical_pooling):
    results, _ = without_lexical_pooling
    with pytest.raises(probing.UserError, match="reads the lexical layer at one piece alone"):
        start(
            transformers_output_mode="only",
            standardize=0,
            do_target_task_training=0,
            load_eval_checkpoint=results.folder,
        )
