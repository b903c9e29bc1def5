"""With final_norm = 0, the last layer is the last block's output."""

import numpy as np
import pytest
import torch

import probing
from probing.core.site import Site
from probing.encoder.loading import adopt_encoder, randomize
from tests import decoders, tiny
from tests.activations import plain

IDS = [0, 70, 71, 72, 73]


def last_block(family, network):
    return network.get_submodule(plain.PATHS.get(family, plain.USUAL_PATHS)[0])[-1]


@torch.no_grad()
def block_output(family, network, ids):
    seen = []
    with last_block(family, network).register_forward_hook(lambda *call: seen.append(call[2])):
        network(torch.tensor([ids]))
    return (seen[0][0] if isinstance(seen[0], tuple) else seen[0])[0]


def layers(encoder):
    batch = {"input_ids": torch.tensor([IDS]), "attention_mask": torch.ones(1, 5, dtype=torch.bool)}
    with torch.no_grad():
        return encoder(batch, [Site(2), Site(3)])


@pytest.mark.parametrize("family", ["gpt2", "neox", "opt", "hybrid"])
def test_the_last_layer_is_the_last_blocks_output(family):
    network = plain.network(family)
    usual = adopt_encoder(network, decoders.tokenizer())
    before = usual.before_final_norm()
    expected = block_output(family, network, IDS)
    torch.testing.assert_close(layers(before)[Site(3).name][0], expected)
    assert not torch.allclose(layers(usual)[Site(3).name][0], expected, atol=1e-2)
    assert torch.equal(layers(before)[Site(2).name], layers(usual)[Site(2).name])
    assert before.fingerprint() != usual.fingerprint()
    assert randomize(before, 0).is_before_final_norm


@pytest.mark.parametrize("family", ["bert", "albert"])
def test_a_model_without_a_final_norm_is_unchanged(family):
    encoder = adopt_encoder(tiny.model(family), tiny.tokenizer())
    assert encoder.before_final_norm() is encoder


def test_vectors_probes_and_edits_are_before_the_norm(linear, monkeypatch):
    monkeypatch.setattr("probing.experiment.order.write_report", lambda *_, **__: None)
    rows = decoders.statements(24)
    tasks = tiny.sentences(rows, val_fraction=0.25, pool_type="final")
    keywords = linear | {"tasks": tasks, "layers": [3]}
    probing.get_vectors("t", "all", **keywords)  # The store now has the normed vectors.
    keywords["final_norm"] = 0
    vectors = probing.get_vectors("t", "all", **keywords).layers[3]
    network = decoders.model()
    ids = [0, *decoders.tokenizer()(rows[0]["text"])["input_ids"]]
    raw = block_output("llama", network, ids)
    np.testing.assert_allclose(vectors[0], raw[-1], atol=1e-4)

    results = probing.run(**keywords, analyses=["erasure"], controls=2)
    assert all("|final_norm:0|" in row["signature"] for row in results.results)
    probe = results.probe()
    score = raw[-1].numpy() @ probe.weight.T + probe.bias
    np.testing.assert_allclose(probe.score([rows[0]["text"]])[0], score, atol=1e-3)
    unit = torch.tensor(probe.weight[0] / np.linalg.norm(probe.weight[0])).float()
    eraser = probing.load_eraser(results.folder, "t", 3)
    edits = {probe.steer(network, 9.0): raw + 9 * unit, eraser.applied(network): eraser(raw)}
    for edit, edited in edits.items():
        with torch.no_grad():
            expected = network.lm_head(network.model.norm(edited))
            with edit:
                logits = network(torch.tensor([ids])).logits[0]
        torch.testing.assert_close(logits[1:], expected[1:], atol=1e-4, rtol=0)
