"""Quantised models, and transformers' kernels. Whatever would fetch one is replaced here."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

import probing
from probing.encoder.hub_kernels import fetching_no_kernel
from probing.encoder.loading import adopt_encoder, load_encoder
from probing.encoder.settings import EncoderSettings
from probing.encoder.spread import sharing_weights
from tests import decoders, tiny

IDS = [5, 60, 70, 80]
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    names = []

    def fetch(name, *_, **__):
        names.append(name)
        raise FileNotFoundError

    monkeypatch.setattr(hub_kernels, "get_kernel_hub", fetch, raising=False)
    monkeypatch.setattr(hub_kernels.LayerRepository, "load", fetch)
    return names


def fingerprint(network):
    return adopt_encoder(network, decoders.tokenizer()).fingerprint()


def loaded(folder):
    return load_encoder(EncoderSettings(input_module=str(folder)))


def restate(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))


class Doubled(torch.nn.Module):
    """Stands for the kernel of SiLU, and shows wherever it runs."""

    can_torch_compile = True

    def forward(self, input):
        return 2 * torch.nn.functional.silu(input)


@pytest.fixture
def kernelized(llama, monkeypatch):
    """As `from_pretrained` leaves a model on CUDA."""
    if not (hf.utils.is_kernels_available() and hasattr(hub_kernels, "get_device_type")):
        pytest.skip("this transformers puts in no kernel by default")

    def load(repository):
        if repository.layer_name != "Silu":
            raise FileNotFoundError
        return Doubled

    with monkeypatch.context() as cuda:
        cuda.setattr(hub_kernels, "get_device_type", lambda *_: "cuda")
        cuda.setattr(hub_kernels.LayerRepository, "load", load)
        cuda.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
        return hf.AutoModelForCausalLM.from_pretrained(llama, use_kernels=True)


def test_default_kernels_are_left_out_of_our_copy_alone(kernelized, llama, fetched):
    stock = decoders.states(decoders.model(), IDS)
    encoder = adopt_encoder(kernelized, decoders.tokenizer())
    assert encoder.fingerprint() == loaded(llama).fingerprint()
    assert decoders.states(encoder.model, IDS) == pytest.approx(stock, abs=1e-5)
    assert decoders.states(kernelized, IDS) != pytest.approx(stock, abs=0.1)
    assert not fetched


def test_a_patch_over_a_default_kernel_is_still_the_users(kernelized):
    kernelized.model.layers[1].mlp.act_fn.forward = torch.tanh
    encoder = adopt_encoder(kernelized, decoders.tokenizer())
    assert encoder.alterations.code == ["a patched forward on layers.1.mlp.act_fn"]
    assert encoder.model.layers[1].mlp.act_fn.forward is torch.tanh


def as_fp8(network):
    """Its stored tensors, by name. The network is left with the weights that they stand for."""
    stored = {}
    for name, weight in network.state_dict().items():
        if name.endswith("_proj.weight"):
            stored[name] = (weight * 8).to(torch.float8_e4m3fn)
            stored[f"{name}_scale_inv"] = torch.full([size // 16 for size in weight.shape], 1 / 8)
            weight.copy_(stored[name].float() / 8)
    return stored


def as_mxfp4(network):
    stored = {}
    for name, weight in network.state_dict().items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            codes = torch.randint(16, weight.mT.shape)
            packed = (codes[..., ::2] + 16 * codes[..., 1::2]).byte()
            stored[f"{name}_blocks"] = packed.unflatten(-1, (-1, 16))
            stored[f"{name}_scales"] = torch.full((*codes.shape[:2], 1), 127 - 4).byte()
            weight.copy_(FP4[codes].mT / 16)
    return stored


def gpt_oss():
    sizes = decoders.GATED | {"intermediate_size": 32, "head_dim": 8}
    config = hf.GptOssConfig(**sizes, num_local_experts=2, num_experts_per_tok=1)
    return hf.GptOssForCausalLM(config).eval()


@pytest.mark.parametrize(
    ("build", "quantise", "settings"),
    [
        (decoders.model, as_fp8, {"quant_method": "fp8", "weight_block_size": [16, 16]}),
        (gpt_oss, as_mxfp4, {"quant_method": "mxfp4"}),
    ],
)
def test_weights_that_need_a_kernel_are_expanded(
    build, quantise, settings, tmp_path, monkeypatch, fetched
):
    # On a recent GPU, transformers finds no reason to expand them itself.
    quantiser = AUTO_QUANTIZER_MAPPING[settings["quant_method"]]
    monkeypatch.setattr(quantiser, "validate_environment", lambda *_, **__: None)
    network = build()
    stored = quantise(network)
    network.save_pretrained(tmp_path)
    decoders.tokenizer().save_pretrained(tmp_path)
    plain = load_file(tmp_path / "model.safetensors")
    kept = {name: weight for name, weight in plain.items() if f"{name}_blocks" not in stored}
    save_file(deepcopy(kept) | stored, tmp_path / "model.safetensors", {"format": "pt"})
    restate(tmp_path, quantization_config=settings)

    encoder = loaded(tmp_path)
    assert encoder.fingerprint() == fingerprint(network)
    whole, missing = encoder.origins[0](hf.AutoModelForCausalLM, encoder.model.config)
    whole.float()  # as its readers do, since transformers 5.17 expands to bf16
    assert decoders.states(whole, IDS) == pytest.approx(decoders.states(network, IDS), abs=1e-5)
    assert not missing and not fetched


def test_such_weights_in_memory_are_refused():
    network = decoders.model()
    network.config.quantization_config = hf.FineGrainedFP8Config()
    with pytest.raises(probing.UserError, match=r"fp8 weights.*dequantize=True"):
        fingerprint(network)


def test_a_checkpoint_cannot_ask_for_a_kernel(tmp_path, fetched):
    if not hf.utils.is_kernels_available():
        pytest.skip("needs a version of kernels that transformers accepts")
    restate(decoders.save("llama", tmp_path), attn_implementation="someone/attention")
    with pytest.raises(probing.UserError, match="no code is fetched"):
        loaded(tmp_path)
    assert not fetched


class Scaled(torch.nn.Parameter):
    """Like a quantiser's weight: whole numbers, which carry their scale and know their layer."""


def test_a_copy_shares_quantised_weights_and_has_its_own_scales():
    layer = torch.nn.Linear(2, 2)
    layer.weight = Scaled(torch.ones(2, 2, dtype=torch.uint8), requires_grad=False)
    vars(layer.weight).update(scales=[0.5], layer=layer)
    copy = sharing_weights(layer, own_parameters=True)
    assert type(copy.weight) is Scaled and copy.weight.data_ptr() == layer.weight.data_ptr()
    assert copy.weight.layer is copy
    assert copy.weight.scales == [0.5] and copy.weight.scales is not layer.weight.scales


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_bitsandbytes_gives_transformers_numbers(linear, tmp_path, bits):
    with fetching_no_kernel():
        pytest.importorskip("bitsandbytes")
    settings = hf.BitsAndBytesConfig(**{bits: True}, llm_int8_threshold=0.0)
    network = hf.AutoModelForCausalLM.from_pretrained(
        linear["model"], quantization_config=settings, device_map="cpu"
    )
    tokenizer = decoders.tokenizer(adds_start=True)
    network.save_pretrained(tmp_path / "small")
    tokenizer.save_pretrained(tmp_path / "small")
    rows = decoders.statements(8)
    tasks = tiny.sentences(rows, val=rows)
    expected = [decoders.states(network, tokenizer(row["text"]).input_ids)[3, -1] for row in rows]
    pair = {"sentence_good": "An owl flies.", "sentence_bad": "An owl fly."}
    sentences = [torch.tensor([tokenizer(text).input_ids]) for text in pair.values()]
    scores = [-network(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in sentences]
    for given in {"model": network, "tokenizer": tokenizer}, {"model": tmp_path / "small"}:
        found = probing.get_vectors("t", **linear | given, tasks=tasks, layers=[3]).layers[3]
        assert found == pytest.approx(np.array(expected), abs=1e-3)
        pairs = {"p": {"kind": "pairs", "val": [pair]}}
        folder = probing.run(**linear | given, tasks=pairs, write_preds="val").folder
        scored = json.loads((folder / "p_val.json").read_text())["preds"]
        assert list(scored.values()) == pytest.approx(scores, abs=0.01)
        with pytest.raises(probing.UserError, match="quantised model can't be trained"):
            probing.run(**linear | given, tasks=tasks, transfer_paradigm="finetune")
    assert len(list(linear["project_dir"].glob("_cache/*/*.safetensors"))) == 1
