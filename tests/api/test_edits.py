"""Edits of a user's own model: where they act, in what order, and who sees them."""

import numpy as np
import pytest
import torch

import probing
from probing.encoder.editing import hook
from probing.encoder.towers import Tap
from tests import decoders, tiny

ROWS = decoders.statements(40)
TEXTS = [row["text"] for row in ROWS]
IDS = torch.tensor([[0, 70, 71, 72]])


@pytest.fixture(scope="module")
def run(llama, tmp_path_factory):
    return probing.run(
        model=llama,
        tasks=tiny.sentences(ROWS, val=decoders.statements(10, seed=1), pool_type="mean"),
        **{"layers": [1, 2], "classifier": "log_reg", "l2": 0.01, "cache_dtype": "fp32"},
        **{"project_dir": tmp_path_factory.mktemp("edits"), "cuda": -1},
    )


@pytest.fixture(scope="module")
def probe(run):
    return probing.load_probe(run.folder, "t", 2, cuda=-1)


def coordinates(probe, network):
    """Of each piece along the probe's direction."""
    return decoders.states(network, IDS[0].tolist())[2] @ probe.weight[0] / norm(probe)


def norm(probe):
    return np.linalg.norm(probe.weight)


def test_a_decoders_first_position_is_edited_only_if_asked(probe):
    network = decoders.model()
    before = coordinates(probe, network)
    with probe.steer(network, 3.0):
        assert coordinates(probe, network) - before == pytest.approx([0, 3, 3, 3], abs=1e-4)
    with probe.steer(network, 3.0, edit_first_position=True):
        assert coordinates(probe, network) - before == pytest.approx([3, 3, 3, 3], abs=1e-4)


@pytest.mark.parametrize(
    ("family", "module", "cache"),
    [
        ("llama", "layers.1", "dynamic"),
        ("llama", "layers.1", "static"),
        ("opt", "decoder.layers.1.fc2", "dynamic"),  # whose pieces are flattened
        ("bloom", "h.1", "dynamic"),
    ],
)
def test_the_first_position_is_found_under_left_padding_and_a_cache(family, module, cache):
    network = decoders.model(family)
    place = network.base_model.get_submodule(module)
    given, edited = [], []

    def noting(outputs):
        return lambda _, __, out: outputs.append(out[0] if isinstance(out, tuple) else out)

    ids = torch.tensor([[70, 71, 72, 73], [1, 1, 74, 75]])
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "cache_implementation": cache}
    with (
        place.register_forward_hook(noting(given)),
        hook(network.base_model, Tap(module, False, 32), lambda x: x + 1, spares_first=True),
        place.register_forward_hook(noting(edited)),
    ):
        network.generate(ids, attention_mask=(ids != 1).long(), **options)
    moves = [(b - a).mean(-1).view(2, -1) for a, b in zip(given, edited, strict=True)]
    first_row, second_row = torch.cat(moves, dim=1).round().tolist()
    assert first_row == [0, 1, 1, 1, 1, 1]
    assert second_row[2:] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    "settings", [{}, {"sites": ["heads"]}, {"solver": "sgd", "standardize": 0, "max_epochs": 2}]
)
def test_ablation_sets_the_score_to_its_training_mean(linear, settings):
    tasks = tiny.sentences(ROWS, val=decoders.statements(10, seed=1))
    results = probing.run(**linear, tasks=tasks, layers=[2], **settings)
    probe, network = probing.load_probe(results.folder, "t", cuda=-1), decoders.model()
    scores = probe.score(TEXTS)
    assert abs(scores.mean() - probe.bias[0]) > 1e-2
    for label in "no", "yes":
        with probe.ablate(network, label=label):
            assert probe.score(["other text"]) == pytest.approx(scores.mean(), abs=1e-3)
    with probe.ablate(network, to=0):
        assert probe.score(["other text"]) == pytest.approx(probe.bias[0], abs=1e-3)
    with pytest.raises(probing.UserError, match="`to` is 'median'"):
        probe.ablate(network, to="median")


def test_nested_edits_run_in_the_order_entered(probe):
    network = decoders.model()
    with probe.ablate(network, to=0), probe.steer(network, 3.0):
        assert coordinates(probe, network)[1:] == pytest.approx(3, abs=1e-4)
    with probe.steer(network, 3.0), probe.ablate(network, to=0):
        assert coordinates(probe, network)[1:] == pytest.approx(0, abs=1e-4)
    network.model.layers[1].register_forward_hook(lambda _, __, output: 10 * output)
    with probe.ablate(network, to=2):  # The user's own hook was there first.
        assert coordinates(probe, network)[1:] == pytest.approx(2, abs=1e-3)


def test_probes_see_the_edits_of_their_own_model(run, probe):
    network, other = decoders.model(), decoders.model()
    given = {"model": network, "tokenizer": decoders.tokenizer(), "cuda": -1}
    lower, upper = (probing.load_probe(run.folder, "t", layer, **given) for layer in (1, 2))
    plain = upper.score(TEXTS[:3])
    for steering in upper, probe:  # One was given the model, and the other loaded its own.
        with steering.steer(network, 2.0):
            assert steering.score(TEXTS[:3]) - plain == pytest.approx(2 * norm(probe), rel=1e-3)
    with upper.steer(other, 2.0):
        assert np.array_equal(upper.score(TEXTS[:3]), plain)
    with lower.steer(network, 5.0):
        states = decoders.states(network, [0, *decoders.tokenizer()(TEXTS[0]).input_ids])
        (by_piece,) = upper.score(TEXTS[:1], per_token=True)
        assert by_piece == pytest.approx(states[2, 1:] @ upper.weight.T + upper.bias, abs=1e-3)
    assert np.array_equal(upper.score(TEXTS[:3]), plain)


@torch.no_grad()
def test_a_compiled_model_is_steered_while_the_edit_is_in_use(probe):
    network = decoders.model()
    plain = network(IDS).logits
    with probe.steer(network, 4.0):
        steered = network(IDS).logits
    assert (steered - plain).abs().max() > 0.1
    compiled = torch.compile(network, backend="eager")
    compiled(IDS)
    with probe.steer(compiled, 4.0):
        assert torch.allclose(compiled(IDS).logits, steered, atol=1e-5)
    assert torch.allclose(compiled(IDS).logits, plain, atol=1e-5)


def test_a_users_hook_shows_in_its_own_layer_after_transformers_has_recorded_layers(linear):
    network = decoders.model()
    keywords = linear | {"model": network, "tokenizer": decoders.tokenizer(), "layers": [2]}
    keywords["tasks"] = tiny.sentences(ROWS)
    before = probing.get_vectors("t", **keywords).layers[2]
    network(IDS, output_hidden_states=True)
    network.model.layers[1].register_forward_hook(lambda _, __, output: output - 0.5)
    after = probing.get_vectors("t", **keywords).layers[2]
    assert after - before == pytest.approx(-0.5, abs=1e-4)
