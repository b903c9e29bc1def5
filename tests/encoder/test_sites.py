"""The sites inside a block, against hooks on modules that are named here."""

import html

import numpy as np
import pytest
import torch

import probing
from tests import decoders, tiny

_LLAMA = "layers.1.self_attn.o_proj", "layers.1.mlp.down_proj"
MAPS = {
    "bert": ("encoder.layer.1.attention.output.dense", "encoder.layer.1.output.dense"),
    "t5": ("encoder.block.1.layer.0.SelfAttention.o", "encoder.block.1.layer.1.DenseReluDense.wo"),
    "gpt2": ("h.1.attn.c_proj", "h.1.mlp.c_proj"),
    "neox": ("layers.1.attention.dense", "layers.1.mlp.dense_4h_to_h"),
    "opt": ("decoder.layers.1.self_attn.out_proj", "decoder.layers.1.fc2"),
    **dict.fromkeys(("llama", "qwen3", "gemma"), _LLAMA),
}
TEXTS = ["the cat and the dog", "red"]
ROWS = [{"text": text, "label": text} for text in TEXTS]


@pytest.mark.parametrize("family", MAPS)
def test_each_site_is_its_modules_input_or_output(linear, family):
    if family in decoders.CONFIGS:
        body, tokenizer = decoders.model(family).base_model, decoders.tokenizer()
    else:
        body, tokenizer = tiny.model(family), tiny.tokenizer()
    keywords = linear | {"model": body, "tokenizer": tokenizer, "layers": [2], "pool_type": "mean"}
    keywords |= {"start_token": 0, "pool_over": "all"}  # the tokenizer's own pieces, all of them
    for site in "heads", "attention", "mlp_hidden", "mlp":
        seen = []

        def note(_, given, output, site=site, seen=seen):
            vectors = given[0] if site in ("heads", "mlp_hidden") else output
            seen.append(vectors.flatten(0, -2).mean(dim=0).numpy())

        with body.get_submodule(MAPS[family]["mlp" in site]).register_forward_hook(note):
            for text in TEXTS:
                with torch.no_grad():
                    (body.encoder if family == "t5" else body)(
                        torch.tensor([tokenizer(text).input_ids])
                    )
        found = probing.get_vectors(
            "t", **keywords, sites=[site], tasks=tiny.sentences(ROWS, val=ROWS)
        )
        assert found.layers[2] == pytest.approx(np.array(seen), abs=1e-4)


def test_a_mixture_of_experts_has_no_feed_forward_site(linear):
    given = linear | {"model": decoders.model("mixtral"), "tokenizer": decoders.tokenizer()}
    with pytest.raises(probing.UserError, match="site mlp can't be found"):
        probing.run(**given, sites=["mlp"], tasks=tiny.sentences(ROWS, val=ROWS))


def test_a_signal_planted_in_one_head_is_found_there_alone(linear):
    """No block writes, and only head 2 of the last reads the feature that the letter B sets."""
    network, tokenizer = decoders.model("gpt2"), decoders.tokenizer()
    body, (a, b) = network.transformer, tokenizer("AB").input_ids
    with torch.no_grad():
        # Two features swap, so no norm tells the letters apart.
        body.wpe.weight[:, :2] = body.wte.weight[:, :2] = 0
        body.wte.weight[b] = body.wte.weight[a]
        body.wte.weight[a, 0] = body.wte.weight[b, 1] = 1
        for block in body.h:
            block.attn.c_attn.weight[:2] = block.attn.c_proj.weight[:] = block.mlp.c_proj.weight[
                :
            ] = 0
        body.h[-1].attn.c_attn.weight[:, :64] = 0
        body.h[-1].attn.c_attn.weight[1, 64 + 16 : 64 + 24] = 5
    tasks = tiny.sentences(decoders.statements(300), folds=3)
    given = linear | {"model": network, "tokenizer": tokenizer}
    results = probing.run(
        **given, tasks=tasks, layers="all", sites=["residual", "heads"], metric="auroc"
    )
    scores = {(r["layer"], r.get("head")): r["metrics"]["auroc"] for r in tiny.rows(results)}
    assert scores.pop((3, 2)) > 0.99
    assert len(scores) == 4 + 11
    assert max(scores.values()) < 0.65
    probe = probing.load_probe(results.folder, "t", model=network, tokenizer=tokenizer, cuda=-1)
    assert (probe.layer, probe.site, probe.head) == (3, "heads", 2)
    assert np.flatnonzero(probe.weight).tolist() == list(range(16, 24))
    page = html.unescape((results.folder / "report.html").read_text())
    captions = {
        name: "Site: each layer's best head." in page.split(f'class="{name}')[1].split("</fig")[0]
        for name in ("heat-map", "scores-val", "sites", "heads")
    }
    assert captions == {"heat-map": True, "scores-val": True, "sites": False, "heads": False}


def test_ranges_and_negative_layers(linear):
    tasks = tiny.sentences(ROWS, val=ROWS, overlap="keep")
    results = probing.run(**linear, tasks=tasks, layers="0-1,-1")
    assert list(tiny.scores(results, metric="accuracy")) == [0, 1, 3]
