"""What decides a vector beside the weights: a batch's length, the attention, and the products."""

from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
import transformers as hf
from accelerate.utils import get_max_memory

import probing
from probing.core.site import Site
from probing.devices.placement import Placement, spread_of
from probing.devices.settings import DeviceSettings
from probing.encoder import encoder as encoder_module
from probing.encoder import selfcheck
from probing.encoder.head import PretrainedHead
from probing.encoder.loading import adopt_encoder
from tests import decoders, tiny

SHORT = ["a cat", "two owls", "o" * 31]
LONG = ["o" * 32, "the owl and the cat went to sea in a boat"]


def task_of(texts):
    rows = [{"text": text, "label": "ab"[i % 2]} for i, text in enumerate(texts)]
    return tiny.sentences(rows, val=rows)


def keywords(linear, network):
    return linear | {"model": network, "tokenizer": decoders.tokenizer(), "layers": [3]}


def vectors(linear, network, texts):
    return probing.get_vectors("t", **keywords(linear, network), tasks=task_of(texts)).layers[3]


def alone(network, texts):
    """By transformers, on a copy, since a pass may leave other frequencies behind."""
    tokenizer, network = decoders.tokenizer(adds_start=True), deepcopy(network)
    return np.array([decoders.states(network, tokenizer(text).input_ids)[3, -1] for text in texts])


@contextmanager
def products(library, precision):
    before, library.matmul.fp32_precision = library.matmul.fp32_precision, precision
    try:
        yield
    finally:
        library.matmul.fp32_precision = before


def chunks(linear):
    return {*linear["project_dir"].glob("_cache/*/*.safetensors")}


class Head(PretrainedHead):
    forward = PretrainedHead.run


def without_cap(attend, *args, softcap, **kwargs):
    return attend(*args, **kwargs)


def capped(attention):
    torch.manual_seed(0)
    config = hf.Gemma2Config(**decoders.GATED, head_dim=6, attn_logit_softcapping=0.05)
    return hf.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def test_a_short_text_keeps_its_frequencies_and_only_mixed_chunks_are_made_again(
    linear, monkeypatch
):
    network, texts = decoders.switching(), [*LONG, "hi", "yes"]
    with monkeypatch.context() as formerly:
        formerly.setattr(selfcheck, "rotary_switches", lambda _: ())
        vectors(linear, network, SHORT)
        assert vectors(linear, network, texts) != pytest.approx(alone(network, texts), abs=0.01)
    former = chunks(linear)
    assert vectors(linear, network, SHORT) == pytest.approx(alone(network, SHORT), abs=1e-4)
    assert chunks(linear) == former
    assert vectors(linear, network, texts) == pytest.approx(alone(network, texts), abs=1e-4)
    assert len(chunks(linear) - former) == 2


@torch.no_grad()
def test_a_short_text_keeps_its_frequencies_in_a_training_batch():
    network = decoders.switching()
    encoder = adopt_encoder(network, decoders.tokenizer())
    ids = torch.arange(5, 125).reshape(3, 40)
    lengths = [32, 40, 4]
    batch = {"input_ids": ids, "attention_mask": torch.arange(40) < torch.tensor(lengths)[:, None]}
    top = encoder(batch, [Site(3)])["layer3"]
    logits = Head(hf.AutoModelForCausalLM, encoder)(encoder.inputs(batch)).logits
    for row, length in enumerate(lengths):
        own = network(ids[row : row + 1, :length], output_hidden_states=True)
        torch.testing.assert_close(top[row, :length], own.hidden_states[3][0], atol=1e-4, rtol=0)
        torch.testing.assert_close(logits[row, :length], own.logits[0], atol=1e-4, rtol=0)


def test_the_soft_cap_holds_and_a_probe_from_without_it_keeps_its_meaning(
    linear, monkeypatch, tmp_path
):
    # As in transformers 5.17. Later versions refuse SDPA for Gemma 2.
    registered = hf.AttentionInterface._global_mapping
    monkeypatch.setitem(registered, "sdpa", partial(without_cap, registered["sdpa"]))
    monkeypatch.setattr(hf.Gemma2PreTrainedModel, "_supports_sdpa", True)
    network, expected = capped("sdpa"), alone(capped("eager"), SHORT)
    given = {"model": network, "tokenizer": decoders.tokenizer(), "cuda": -1}
    tasks = tiny.sentences(decoders.statements(20), val=decoders.statements(10, seed=1))
    with monkeypatch.context() as formerly:
        formerly.setattr(encoder_module, "has_soft_cap", lambda _: False)
        formerly.setattr(encoder_module, "keep_soft_cap", lambda _: None)
        assert vectors(linear, network, SHORT) != pytest.approx(expected, abs=0.01)
        folder = probing.run(**keywords(linear, network), tasks=tasks).folder
        before = probing.load_probe(folder, "t", **given).predict_proba(SHORT)
    assert probing.load_probe(folder, "t", **given).predict_proba(SHORT) == pytest.approx(before)
    assert vectors(linear, network, SHORT) == pytest.approx(expected, abs=1e-4)
    assert network.config._attn_implementation == "sdpa"

    network.save_pretrained(tmp_path / "capped")
    decoders.tokenizer().save_pretrained(tmp_path / "capped")
    named = linear | {"model": tmp_path / "capped", "cache_dir": tmp_path / "other", "layers": [3]}
    found = probing.get_vectors("t", **named, tasks=task_of(SHORT)).layers[3]
    assert found == pytest.approx(expected, abs=1e-4)


def test_coarse_products_and_other_attention_have_stores_of_their_own(linear, monkeypatch):
    network = decoders.model()

    def stores():
        vectors(linear, network, SHORT)
        return len({chunk.parent for chunk in chunks(linear)})

    assert stores() == 1
    with products(torch.backends.mkldnn, "bf16"):
        assert stores() == 2
    network.set_attn_implementation("eager")
    assert stores() == 2
    registered = hf.AttentionInterface._global_mapping
    monkeypatch.setitem(registered, "another", registered["sdpa"])
    network.config._attn_implementation = "another"
    assert stores() == 3


def test_tf32_is_in_the_keys_of_a_gpu_alone():
    assert Placement((0,)).arithmetic == "fp32"
    with products(torch.backends.cuda, "tf32"):
        assert Placement((0,)).arithmetic == "fp32, tf32 products"
        assert Placement().arithmetic == Placement((0,), is_mps=True).arithmetic == "fp32"


@pytest.mark.parametrize("is_mps", [False, True])
def test_a_copy_to_apples_gpu_is_waited_for(monkeypatch, is_mps):
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: non_blocking)
    assert Placement((0,), is_mps=is_mps).move({"ids": torch.ones(2)}) == {"ids": not is_mps}


@pytest.mark.parametrize(
    ("size", "expected"), [("3gb", 3 * 10**9), ("1.5Mb", 1_500_000), ("2kib", 2048), ("77", 77)]
)
def test_max_memory_is_in_bytes_in_either_case(size, expected, tmp_path):
    spread = spread_of(DeviceSettings(max_memory={"cpu": size}), Placement(), tmp_path)
    assert get_max_memory(spread.max_memory) == {"cpu": expected}
