"""Steering tells a property that a hand-built model uses from one that it only carries."""

from unittest.mock import patch

import pytest
import torch

import probing
from tests import planted, tiny

SENTENCES = planted.sentences()
TRAIN = [row for row in SENTENCES if row["text"].endswith(planted.PLACES[:6])]
VAL = [row for row in SENTENCES if row not in TRAIN]
NOUN, NEAR, LAST = 2, 3, 5
"""Their positions, after the start token."""


def run(folder, **settings):
    """The probes are of number and of colour, and `ask` is about the number in both."""
    answers = {
        "number": {"singular": " no", "plural": " yes"},
        "colour": {"red": " no", "blue": " yes"},
    }
    tasks = {
        name: {"kind": "sentence", "train": TRAIN, "val": VAL, "label_column": name}
        | {"text_column": "text", "ask": {"answers": own}, "positive_label": [*own][1]}
        for name, own in answers.items()
    }
    model = {"model": planted.model(), "tokenizer": planted.tokenizer(), "project_dir": folder}
    probes = {"layers": "all", "classifier": "mass_mean", "cache_dtype": "fp32", "cuda": -1}
    with patch("probing.experiment.order.write_report"):
        return probing.run(**model, **probes | settings, tasks=tasks, final_norm=0)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    settings = {"analyses": ["steering"], "positions": "last", "strengths": [-1, 1], "controls": 4}
    return run(tmp_path_factory.mktemp("planted"), **settings)


def changes(results, task, condition, **fields):
    rows = tiny.rows(results, condition, task=task, **fields)
    return [row["against_untouched"]["difference"] for row in rows]


def test_both_are_decoded_and_only_the_number_steers(results):
    for task in "number", "colour":
        (probe,) = tiny.rows(results, task=task, layer=planted.COPYING_BLOCK)
        assert probe["metrics"]["accuracy"] == 1
    assert [row["metrics"]["accuracy"] for row in tiny.rows(results, "asked")] == [1, 0.5]
    # The last piece has the number as 1 or -1, and each answer's logit has it twice.
    for strength in -1, 1:
        moved = changes(results, "number", "steered", strength=strength)
        assert moved == pytest.approx([0, 0, 8 * strength, 8 * strength], rel=0.1, abs=0.01)
    assert max(map(abs, changes(results, "colour", "steered"))) < 0.01
    for task in "number", "colour":
        assert max(map(abs, changes(results, task, "steered_control"))) < 8 / 5

    rows = tiny.rows(results, "steered", strength=1)
    used = [(row["task"], row["layer"]) for row in rows if row["against_control"]["used"]]
    assert used == [("number", 2), ("number", 3)]
    findings = str(results).splitlines()[:5]
    assert all(line.endswith("It differs from them at layers 2, 3.") for line in findings[:2])
    assert all(line.endswith("no layer shows that it differs from them.") for line in findings[2:4])
    assert findings[4].startswith("colour: For ask, the untouched model isn't shown to be above")


def test_steering_a_model_finds_the_position(tmp_path):
    """Below the copying block the noun decides the answer, and from it on the last piece does."""
    results = run(tmp_path, pool_type="mean", target_tasks=["number"], do_full_eval=0)
    network = planted.model()
    ids = torch.tensor([[0, *planted.tokenizer()(VAL[0]["text"]).input_ids]])

    @torch.no_grad()
    def log_odds():
        logits = network(ids).logits[0, -1]
        return float(logits[planted.WORDS.index("are")] - logits[planted.WORDS.index("is")])

    def moves(probe, position):
        before = log_odds()
        with probe.steer(network, 1.0, positions=[position]):
            return log_odds() - before > 1

    model = {"model": network, "tokenizer": planted.tokenizer(), "cuda": -1}
    below, above = (probing.load_probe(results.folder, "number", x, **model) for x in (1, 2))
    assert [moves(below, NOUN), moves(below, NEAR)] == [True, False]
    assert [moves(above, NOUN), moves(above, NEAR), moves(above, LAST)] == [False, False, True]
    for probe, positions in (below, [NOUN]), (above, "last"):
        with probe.ablate(network, positions=positions):
            assert abs(log_odds()) < 0.2
    with above.ablate(network, positions=[NOUN]):
        assert abs(log_odds()) > 3


def test_pairs_that_move_in_opposite_directions_dont_cancel(tmp_path):
    """Steering towards the plural helps half of the pairs as much as it harms the others."""
    pairs = {"kind": "pairs", "val": VAL, "good_column": "good", "bad_column": "bad"}
    settings = {"analyses": ["steering"], "strengths": [1], "behaviours": ["agree"], "layers": [3]}
    results = run(
        tmp_path,
        agree=pairs | {"prompt_column": "text"},
        target_tasks=["number", "colour"],
        **settings,
    )
    number, colour = tiny.rows(results, "steered")
    # The final norm shrinks the longer vectors a little, so the halves aren't quite equal, and
    # even the colour moves a margin by about 1% of its 4 nats.
    assert abs(number["against_untouched"]["difference"]) < 8 / 20
    assert [number["movement"], colour["movement"]] == pytest.approx([8, 0], rel=0.1, abs=0.1)
    assert [row["against_control"]["used"] for row in (number, colour)] == [True, False]
