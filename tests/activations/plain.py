"""Tiny language models, and what a plain script with hooks gets from them, a text at a time."""

from functools import cache

import torch
import transformers as hf

from probing.core.ragged import RaggedBuilder
from tests import decoders, tiny

WINDOW = 5
_SLIDING = {"sliding_window": WINDOW, "head_dim": 8}
CONFIGS = decoders.CONFIGS | {
    "sliding": lambda: hf.MistralConfig(**decoders.GATED, **_SLIDING),
    "alternating": lambda: hf.Gemma2Config(**decoders.GATED, **_SLIDING),
    "hybrid": lambda: hf.Lfm2Config(
        **decoders.GATED, layer_types=["conv", "full_attention", "conv"]
    ),
}
PATHS = {
    "gpt2": ("transformer.h", "attn.c_proj", "mlp.c_proj"),
    "neox": ("gpt_neox.layers", "attention.dense", "mlp.dense_4h_to_h"),
    "opt": ("model.decoder.layers", "self_attn.out_proj", "fc2"),
    "bloom": ("transformer.h", "self_attention.dense", "mlp.dense_4h_to_h"),
    "hybrid": ("model.layers", "self_attn.out_proj", "feed_forward.w2"),
    "bert": ("bert.encoder.layer", "attention.output.dense", "output.dense"),
}
USUAL_PATHS = "model.layers", "self_attn.o_proj", "mlp.down_proj"


@cache
def network(family):
    torch.manual_seed(0)
    if family == "bert":
        config = tiny.CONFIGS["bert"]()
        config.initializer_range = 0.2
        return hf.BertForMaskedLM(config).eval()
    attention = {"attn_implementation": "eager"} if family in ("gemma", "alternating") else {}
    return hf.AutoModelForCausalLM.from_config(CONFIGS[family](), **attention).eval()


def encoder(family, folder):
    network(family).save_pretrained(folder)
    (tiny if family == "bert" else decoders).tokenizer().save_pretrained(folder)
    return tiny.load(folder)


def ragged(rows):
    builder = RaggedBuilder()
    for row in rows:
        builder.append(row)
    return builder.build()


def hooked(family, site, change):
    """A hook that gives the site's [pieces, width] to `change`, and goes on with its result."""
    model = network(family)
    blocks, attention, mlp = PATHS.get(family, USUAL_PATHS)
    blocks = model.get_submodule(blocks)

    def changed(vectors):
        return change(vectors.reshape(-1, vectors.shape[-1])).view(vectors.shape)

    def before(_, args):
        return (changed(args[0]), *args[1:])

    def after(_, __, output):
        return (changed(output[0]), *output[1:]) if isinstance(output, tuple) else changed(output)

    if site.point != "residual":
        name = attention if site.point in ("heads", "attention") else mlp
        module = blocks[site.layer - 1].get_submodule(name)
        if site.point in ("heads", "mlp_hidden"):
            return module.register_forward_pre_hook(before)
        return module.register_forward_hook(after)
    if site.layer == len(blocks):  # after the final norm
        head = model.cls if family == "bert" else model.get_output_embeddings()
        return head.register_forward_pre_hook(before)
    return blocks[site.layer].register_forward_pre_hook(before)


@torch.no_grad()
def vectors(family, ids, sites):
    seen = {}
    hooks = [
        hooked(family, site, lambda v, s=site: seen.setdefault(s, v.clone())) for site in sites
    ]
    network(family)(torch.tensor([ids]))
    for each in hooks:
        each.remove()
    return seen


def logits(family, ids, site=None, change=None):
    if site is None:
        return network(family)(torch.tensor([ids])).logits[0]
    with hooked(family, site, change):
        return logits(family, ids)
