"""An encoder is what it computes: no altered model is given another's vectors."""

import functools

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

import probing
from probing.encoder.loading import adopt_encoder
from tests import tiny

TEXTS = ["cat run red dog", "the blue bird of w7 and w8", "dog walk"]


def late_hook(model, _):
    """It spares short texts, such as a trial's."""
    model.encoder.layer[0].output.register_forward_hook(
        lambda _, __, output: output.flip(2) if output.shape[1] > 5 else output
    )


def pre_hook(model, _):
    model.encoder.layer[1].intermediate.register_forward_pre_hook(lambda _, given: (-9 * given[0],))


def patched_forward(model, _):
    layer = model.encoder.layer[0].intermediate
    forward = layer.forward
    layer.forward = functools.wraps(forward)(lambda hidden: 9 * forward(hidden))


def patched_class(model, monkeypatch):
    kind = type(model.encoder.layer[0].intermediate)
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", functools.wraps(forward)(lambda *a: 9 * forward(*a)))


def own_activation(model, _):
    class Shifted(nn.Module):
        def forward(self, hidden):
            return hidden + 1

    model.encoder.layer[0].intermediate.intermediate_act_fn = Shifted()


def other_activation(model, _):
    model.encoder.layer[0].intermediate.intermediate_act_fn = nn.Softplus()


def edited_attribute(model, _):
    model.encoder.layer[1].output.LayerNorm.eps = 0.5


def edited_buffer(model, _):
    model.embeddings.position_ids = model.embeddings.position_ids.flip(1)


CODE = [late_hook, pre_hook, patched_forward, patched_class, own_activation]
DESCRIBED = [other_activation, edited_attribute, edited_buffer]


@pytest.fixture
def vectors(tmp_path):
    rows = [f"{text},{i % 2}" for i, text in enumerate(TEXTS)]
    (tmp_path / "t.csv").write_text("\n".join(["text,label", *rows]))
    block = {"kind": "sentence", "train": "t.csv", "val": "t.csv", "pool_type": "mean"}
    place = {"data_dir": tmp_path, "project_dir": tmp_path, "cache_dtype": "fp32", "cuda": -1}

    def get(model):
        own = {"tokenizer": tiny.tokenizer()} if isinstance(model, nn.Module) else {}
        return probing.get_vectors("t", model=model, **own, tasks={"t": block}, **place).layers[2]

    return get


@torch.no_grad()
def computed(model):
    batches = (tiny.tokenizer()(text, return_tensors="pt") for text in TEXTS[:2])
    return np.concatenate([model(**batch).last_hidden_state.mean(dim=1) for batch in batches])


@pytest.mark.parametrize("altered_first", [False, True])
@pytest.mark.parametrize("alter", CODE + DESCRIBED)
def test_each_model_gets_its_own_vectors(alter, altered_first, vectors, bert, monkeypatch):
    plain = computed(tiny.model())
    if not altered_first:
        vectors(bert)
    with monkeypatch.context() as patch:
        alter(model := tiny.model(), patch)
        expected = computed(model)
        assert np.abs(expected - plain).max() > 1e-3
        np.testing.assert_allclose(vectors(model)[:2], expected, atol=1e-5)
    np.testing.assert_allclose(vectors(bert)[:2], plain, atol=1e-5)


def test_a_patched_class_reaches_a_model_that_is_loaded_by_name(vectors, bert, monkeypatch):
    vectors(bert)
    patched_class(model := tiny.model(), monkeypatch)
    np.testing.assert_allclose(vectors(bert)[:2], computed(model), atol=1e-5)


def fingerprint(model):
    return adopt_encoder(model, tiny.tokenizer()).fingerprint()


@pytest.mark.parametrize("alter", CODE + DESCRIBED)
def test_only_what_is_described_is_known_again(alter, monkeypatch):
    alter(model := tiny.model(), monkeypatch)
    assert (fingerprint(model) == fingerprint(model)) == (alter in DESCRIBED)


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_a_stock_model_in_memory_is_the_one_in_its_folder(family, tmp_path):
    model = hf.AutoModel.from_pretrained(tiny.save_model(family, tmp_path)).train()
    backbone = model.get_encoder() if model.config.is_encoder_decoder else model
    backbone(torch.tensor([[2, 7, 3]]), output_hidden_states=True)  # installs transformers' hooks
    assert fingerprint(model) == tiny.load(tmp_path).fingerprint()


def test_an_adapter_counts_while_it_is_on(vectors):
    peft = pytest.importorskip("peft")
    model = tiny.model()
    model.add_adapter(peft.LoraConfig(init_lora_weights=False, target_modules=["value", "dense"]))
    found = [fingerprint(model)]
    for switch in model.enable_adapters, model.disable_adapters, model.enable_adapters:
        switch()
        np.testing.assert_allclose(vectors(model)[:2], computed(model.eval()), atol=1e-5)
        found.append(fingerprint(model))
    assert found[0] == found[1] == found[3] != found[2]


@pytest.mark.parametrize("way", ["a pre-hook", "a patched forward"])
def test_code_around_the_body_that_would_never_run_is_refused(way):
    model = hf.BertForMaskedLM(tiny.CONFIGS["bert"]()).eval()
    if way == "a pre-hook":
        model.register_forward_pre_hook(lambda _, given: (given[0].flip(1),))
    else:
        forward = model.forward
        model.forward = lambda ids: forward(ids.flip(1))
    with pytest.raises(probing.UserError, match=f"{way} on its BertForMaskedLM.*BertModel inside"):
        fingerprint(model)


def test_a_patch_that_would_keep_its_dropout_is_refused():
    patched_forward(model := tiny.model().train(), None)
    with pytest.raises(probing.UserError, match=r"call model\.eval\(\)"):
        fingerprint(model)
