"""A probe as a direction: its weights, its scores, and steering or ablating a model with it."""

import numpy as np
import pytest
import torch

import probing
from tests import decoders, tiny

ROWS = decoders.statements(60)
TEXT = "abc B def"


def trained(linear, family="llama", rows=ROWS, **settings):
    given = {"model": decoders.model(family), "tokenizer": decoders.tokenizer()}
    keywords = linear | given | {"tasks": tiny.sentences(rows, val=rows, overlap="keep")} | settings
    probe = probing.load_probe(probing.run(**keywords).folder, "t", cuda=-1, **given)
    return probe, given["model"], keywords


def logits(probe, network, text=TEXT):
    states = decoders.states(network, decoders.tokenizer()(text).input_ids)
    return states[probe.layer] @ probe.weight.T + probe.bias


@pytest.mark.parametrize("labels", ["ab", "abc"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"solver": "sgd", "max_epochs": 2}, {"sites": ["heads"]}, {"sites": ["mlp_hidden"]}],
)
def test_weight_and_bias_give_the_score(linear, labels, settings):
    rows = decoders.statements(60, labels)
    probe, _, keywords = trained(linear, rows=rows, layers=[2], **settings)
    vectors = probing.get_vectors("t", **keywords).layers[2]
    found = probe.score([row["text"] for row in rows])
    assert found.shape == (60, 1 if labels == "ab" else 3)
    assert vectors @ probe.weight.T + probe.bias == pytest.approx(found, abs=1e-3)


def test_scores_by_token(linear):
    probe, network, _ = trained(linear, layers=[2], pool_type="mean")
    chat = [{"role": "user", "content": "Hi"}]
    text, of_chat = probe.score([TEXT, chat], per_token=True)
    assert text == pytest.approx(logits(probe, network, f"<s>{TEXT}")[1:], abs=1e-3)
    assert "".join(probe.pieces([chat])[0]) == (written := "user\nHi<e>\n<s>assistant\n")
    assert of_chat == pytest.approx(logits(probe, network, f"<s>{written}")[1:], abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bloom", "opt"])
@pytest.mark.parametrize("layer", [0, 2, 3])
def test_steering_moves_the_logit_by_the_norm(linear, family, layer):
    probe, network, _ = trained(linear, family, layers=[layer], pool_type="mean")
    before, ids = logits(probe, network), torch.tensor([decoders.tokenizer()(TEXT).input_ids])

    def greedy(**options):
        options |= {"max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
        found = network.generate(ids, do_sample=False, **options)
        return found.sequences.tolist(), torch.cat(found.logits)

    plain = greedy()
    with probe.steer(network, scale=4.0):
        if (family, layer) != ("bloom", 0):  # it lists layer 0 before the edit's place
            moved = (logits(probe, network) - before)[1:]
            assert moved == pytest.approx(4 * np.linalg.norm(probe.weight), rel=1e-3)
        cached, whole = greedy(use_cache=True), greedy(use_cache=False)
    assert cached[0] == whole[0]
    assert (cached[1] - whole[1]).abs().max() < 1e-3 < (cached[1] - plain[1]).abs().amax(1).min()
    assert torch.equal(greedy()[1], plain[1])


def test_ablation_leaves_only_the_bias_and_ends_after_an_error(linear):
    probe, network, _ = trained(linear, rows=decoders.statements(60, "abc"), layers=[2])
    before = logits(probe, network)
    with pytest.raises(probing.UserError, match="give one of"):
        probe.ablate(network)
    with pytest.raises(ZeroDivisionError), probe.ablate(network, to=0, label="b"):
        ablated = logits(probe, network)
        _ = 1 / 0
    assert ablated[1:, 1] == pytest.approx(probe.bias[1], abs=1e-3)
    assert np.array_equal(logits(probe, network), before)
    with (
        pytest.raises(probing.UserError, match="fitted on a llama"),
        probe.steer(decoders.model("gpt2"), label="a"),
    ):
        pass
