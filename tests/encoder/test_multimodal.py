"""Decoders that also see, or whose blocks share more than their outputs, against plain scripts."""

import json
import math
from contextlib import contextmanager

import pytest
import torch
import transformers as hf

import probing
from tests import decoders, tiny

PAIRS = [("an owl hoots", "an owl hoot at"), ("we go", "he go"), ("so it is", "so it")]
STATEMENTS = decoders.statements(16)
TASKS = {
    "pairs": {"kind": "pairs", "val": [{"sentence_good": g, "sentence_bad": b} for g, b in PAIRS]},
    "t": {"kind": "sentence", "train": STATEMENTS[:14], "val": STATEMENTS[14:]},
}
TEXT = decoders.GATED | {"num_hidden_layers": 2, "head_dim": 8}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}


def llava():
    """Its two towers have the same number of blocks."""
    text = TEXT | {"model_type": "llama"}
    config = hf.LlavaConfig(text_config=text, vision_config=VISION, image_token_index=259)
    return hf.LlavaForConditionalGeneration(config)


def llama4():
    """AutoModel gives it a head, and AutoModelForCausalLM loads its language model alone."""
    text = TEXT | {"intermediate_size_mlp": 48, "num_local_experts": 2}
    widths = dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 16)
    config = hf.Llama4Config(text_config=text, vision_config=VISION | widths)
    return hf.Llama4ForConditionalGeneration(config)


def saved(make, folder):
    torch.manual_seed(0)
    network = make().eval()
    network.save_pretrained(folder)
    decoders.tokenizer(adds_start=True).save_pretrained(folder)
    return network


@torch.no_grad()
def nats(network, text):
    ids = torch.tensor([decoders.tokenizer(adds_start=True)(text).input_ids])
    logits = network(input_ids=ids, use_cache=False).logits[0, :-1]
    return float(logits.log_softmax(-1).gather(1, ids[0, 1:, None]).sum())


@contextmanager
def changed_after(module, change):
    """At all positions but the first."""

    def edit(_, __, output):
        return torch.cat([output[:, :1], change(output[:, 1:])], dim=1)

    with module.register_forward_hook(edit):
        yield


def assert_erased_as_by_a_hook(results, network, module, layer, site="residual"):
    with changed_after(module, probing.load_eraser(results.folder, "t", layer, site=site)):
        total = sum(nats(network, row["text"]) for row in STATEMENTS[14:])
    (row,) = tiny.rows(results, "erased", layer=layer)
    assert row["metrics"]["loss_bits"] == pytest.approx(-total / 18 / math.log(2), abs=1e-4)


@pytest.mark.parametrize(("make", "in_memory"), [(llava, False), (llava, True), (llama4, False)])
def test_a_multimodal_model_scores_pairs_as_transformers_does(linear, tmp_path, make, in_memory):
    network = saved(make, tmp_path / "model")
    linear["model"] = tmp_path / "model"
    if in_memory:
        linear |= {"model": network, "tokenizer": decoders.tokenizer(adds_start=True)}
    results = probing.run(**linear, tasks={"pairs": TASKS["pairs"]}, write_preds="val")
    lines = (results.folder / "pairs_val.json").read_text().splitlines()
    found = [score for line in lines for score in json.loads(line)["preds"].values()]
    expected = [nats(network, text) for pair in PAIRS for text in pair]
    assert found == pytest.approx(expected, abs=1e-3)


def test_an_image_tower_of_the_same_depth_is_not_taken_for_the_blocks(linear, tmp_path):
    network = saved(llava, tmp_path / "model")
    linear |= {"model": tmp_path / "model", "layers": [1], "sites": ["mlp"], "l2": 1, "controls": 2}
    results = probing.run(**linear, tasks={"t": TASKS["t"]}, analyses=["erasure"])
    feed_forward = network.model.language_model.layers[0].mlp
    assert_erased_as_by_a_hook(results, network, feed_forward, 1, "mlp")


@pytest.mark.parametrize("is_fitted_on_all", [True, False])
def test_a_probe_steers_a_checkpoint_with_or_without_its_image_tower(
    linear, tmp_path, is_fitted_on_all
):
    whole = saved(llama4, tmp_path / "whole")
    text = saved(lambda: whole.language_model, tmp_path / "text")
    folder, other = ("whole", text) if is_fitted_on_all else ("text", whole)
    linear |= {"model": tmp_path / folder, "layers": [1], "l2": 1}
    probe = probing.run(**linear, tasks={"t": TASKS["t"]}).probe("t")
    direction = torch.tensor(probe.weight[0]).float()
    with changed_after(text.model.layers[0], lambda x: x + 3 * direction / direction.norm()):
        expected = nats(other, "an owl")
    assert expected != pytest.approx(nats(other, "an owl"), abs=1e-2)
    with probe.steer(other, 3.0):
        assert nats(other, "an owl") == pytest.approx(expected, abs=1e-4)
    with pytest.raises(probing.UserError, match="no such place"), probe.steer(llava(), 3.0):
        pass


def test_erasure_reaches_blocks_that_reuse_the_keys_of_earlier_ones(linear, tmp_path):
    """Blocks 4 and 5 attend with the keys and values of blocks 2 and 3."""
    sizes = decoders.GATED | {"num_hidden_layers": 5, "head_dim": 8, "global_head_dim": 8}
    config = hf.Gemma4TextConfig(
        **sizes,
        hidden_size_per_layer_input=0,
        num_kv_shared_layers=2,
        layer_types=["sliding_attention", *["sliding_attention", "full_attention"] * 2],
    )
    network = saved(lambda: hf.Gemma4ForCausalLM(config), tmp_path / "model")
    linear |= {"model": tmp_path / "model", "layers": [1, 2, 4], "l2": 1, "controls": 2}
    results = probing.run(**linear, tasks={"t": TASKS["t"]}, analyses=["erasure"])
    for layer in 1, 2, 4:
        assert_erased_as_by_a_hook(results, network, network.model.layers[layer - 1], layer)


@torch.no_grad()
def test_generated_pieces_are_steered_though_the_first_block_caches_nothing(linear, tmp_path):
    sizes = TEXT | {"lru_width": 32, "block_types": ["recurrent", "attention"]}
    network = saved(
        lambda: hf.RecurrentGemmaForCausalLM(hf.RecurrentGemmaConfig(**sizes)), tmp_path / "model"
    )
    linear |= {"model": tmp_path / "model", "layers": [1], "l2": 1}
    probe = probing.run(**linear, tasks={"t": TASKS["t"]}).probe("t")
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "return_dict_in_generate": True}
    with probe.steer(network, 5.0):
        found = network.generate(torch.tensor([[0, 70, 80]]), output_logits=True, **options)
    direction = torch.tensor(probe.weight[0]).float()
    with changed_after(network.model.layers[0], lambda x: x + 5 * direction / direction.norm()):
        expected = network(found.sequences, use_cache=False).logits[0, 2:-1]
    assert torch.cat(found.logits).numpy() == pytest.approx(expected.numpy(), abs=1e-4)
