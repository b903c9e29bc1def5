"""A caller's torch switches, a GPU that won't start, and each library's lack of memory."""

import numpy as np
import pytest
import torch
import transformers as hf
from torch.nn.attention import SDPBackend, sdpa_kernel

import probing
from probing.devices import modes
from probing.devices.memory import explaining_memory, is_out_of_memory
from probing.devices.placement import placed
from probing.devices.settings import DeviceSettings
from tests import decoders, tiny

TASKS = tiny.sentences(decoders.statements(16), val=decoders.statements(8, seed=1))
TEXTS = ["a cat", "two owls"]


def probabilities(linear, name, **settings):
    """Of a probe that gradient descent trains, on a model that is made in the caller's mode."""
    given = {"model": decoders.model(), "tokenizer": decoders.tokenizer()}
    own = {"project_dir": linear["data_dir"] / name, "layers": [2], "max_epochs": 1}
    results = probing.run(**linear | given | own, tasks=TASKS, solver="sgd", **settings)
    return results.probe("t").predict_proba(TEXTS)


@pytest.mark.parametrize("paradigm", ["frozen", "finetune"])
def test_a_callers_modes_change_no_probe_and_are_kept(linear, paradigm):
    expected = probabilities(linear, "plain", transfer_paradigm=paradigm)
    with torch.inference_mode(), torch.autocast("cpu"):
        found = probabilities(linear, "notebook", transfer_paradigm=paradigm)
        assert torch.is_inference_mode_enabled() and torch.is_autocast_enabled("cpu")
    np.testing.assert_array_equal(found, expected)


def test_given_vectors_are_fitted_with_gradients_off():
    labels = np.arange(60) % 2
    vectors = np.random.default_rng(0).normal(size=(60, 4)) + 8 * labels[:, None]
    descent = {"classifier": "log_reg", "solver": "sgd", "lr": 0.1, "max_epochs": 10, "cuda": -1}
    with torch.no_grad():
        results = probing.fit(vectors, labels, val=np.arange(60) < 20, **descent)
        assert not torch.is_grad_enabled()
    assert results.results[0]["metrics"]["accuracy"] == 1


def test_a_gpu_that_cannot_start_is_passed_over_unless_it_is_named(monkeypatch, caplog):
    def start(_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "set_device", start)
    with placed(DeviceSettings()) as placement:
        assert placement.describe() == "cpu"
    assert "too old" in caplog.text
    refusal = pytest.raises(probing.UserError, match=r"GPU 1 .*too old.*cuda=-1")
    with refusal, placed(DeviceSettings(cuda=(1,))):
        pass


@pytest.mark.parametrize(
    "message",
    [
        "MPS backend out of memory (MPS allocated: 17.5 GB, other allocations: 1 MB)",
        "Invalid buffer size: 36.00 GB",
        "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`",
        "unable to mmap 4000 bytes from file <model.safetensors>: Cannot allocate memory (12)",
    ],
)
def test_each_librarys_lack_of_memory_names_the_keys(message):
    with pytest.raises(probing.UserError, match="max_memory"), explaining_memory():
        raise RuntimeError(message)


def test_other_failures_of_those_libraries_are_not_taken_for_it():
    message = "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasSgemm(handle, opa)`"
    assert not is_out_of_memory(RuntimeError(message))


@pytest.mark.parametrize("step", ["from_pretrained", "forward"])
def test_a_model_that_does_not_fit_is_not_called_damaged(linear, monkeypatch, step):
    def allocate(*_, **__):
        torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(hf.LlamaModel, step, allocate)
    with pytest.raises(probing.UserError, match=r"^out of memory.*max_memory"):
        probing.get_vectors("t", **linear, tasks=TASKS)


def test_cudnn_is_denied_tf32_only_meanwhile():
    cudnn = torch.backends.cudnn
    with placed(DeviceSettings(cuda=())):
        assert (cudnn.conv.fp32_precision, cudnn.allow_tf32) == ("ieee", False)
    assert (cudnn.conv.fp32_precision, cudnn.allow_tf32) == ("tf32", True)


def test_grouped_queries_get_their_own_keys_where_flash_attention_is_lacking(monkeypatch):
    network = decoders.model()
    expected = decoders.states(network, [5, 6, 7, 8])
    attend = torch.nn.functional.scaled_dot_product_attention
    key_heads = set()

    def watched(query, key, *args, **options):
        key_heads.add(key.shape[1])
        return attend(query, key, *args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    monkeypatch.setattr(modes, "_lacks_flash", lambda _: True)
    with placed(DeviceSettings(cuda=())):
        assert decoders.states(network, [5, 6, 7, 8]) == pytest.approx(expected, abs=1e-5)
    assert key_heads == {4}
    assert torch.nn.functional.scaled_dot_product_attention is watched


@pytest.mark.gpu
@torch.no_grad()
def test_an_unpadded_text_in_fp32_gets_fused_attention():
    network = decoders.model()
    ids = torch.arange(5, 205)[None]
    expected = network(ids).logits
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    with placed(DeviceSettings(cuda=(0,))), sdpa_kernel(fused):
        found = network.cuda()(ids.cuda()).logits.cpu()
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.gpu
@torch.no_grad()
def test_a_convolution_in_fp32_has_fp32s_error():
    torch.manual_seed(0)
    layer = torch.nn.Conv1d(256, 256, 3).double()
    inputs = torch.randn(16, 256, 256).double()
    expected = layer(inputs)
    with placed(DeviceSettings(cuda=(0,))):
        found = layer.float().cuda()(inputs.float().cuda()).cpu()
    assert (found - expected).norm() < 2e-5 * expected.norm()  # TF32 keeps only 10 bits.
