import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from probing.training import lamb
from probing.training.lamb import Lamb

TIMM = json.loads((Path(__file__).parents[1] / "fixtures/timm_lamb.json").read_text())
HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def by_formula(
    start,
    gradients,
    lr=1e-3,
    betas=(0.9, 0.999),
    eps=1e-6,
    weight_decay=0.0,
    lower_bound=None,
    upper_bound=None,
    bias_correction=True,
):
    """One tensor after its own steps, in float64."""
    w, m, v = start.double().numpy(), 0.0, 0.0
    b1, b2 = betas
    for t, gradient in enumerate(gradients, start=1):
        g = gradient.double().numpy()
        m = b1 * m + (1 - b1) * g
        v = b2 * v + (1 - b2) * g**2
        m_hat, v_hat = (m / (1 - b1**t), v / (1 - b2**t)) if bias_correction else (m, v)
        u = m_hat / (np.sqrt(v_hat) + eps) + weight_decay * w
        r1, r2 = np.sqrt((w**2).sum()), np.sqrt((u**2).sum())
        if lower_bound is not None:
            r1 = max(r1, lower_bound)
        if upper_bound is not None:
            r1 = min(r1, upper_bound)
        w = w - lr * (1 if r1 == 0 or r2 == 0 else r1 / r2) * u
    return torch.tensor(w)


def train(optimizer, param, gradients):
    for gradient in gradients:
        param.grad = gradient.clone()
        optimizer.step()


def random_settings(rng):
    return {
        "lr": 10 ** rng.uniform(-4, -1),
        "betas": (rng.choice([0.0, 0.5, 0.9]), rng.choice([0.0, 0.9, 0.999])),
        "eps": 10 ** rng.uniform(-8, -2),
        "weight_decay": rng.choice([0.0, 0.01, 0.5]),
        "lower_bound": rng.choice([None, None, 0.0, 0.5]),
        "upper_bound": rng.choice([None, 0.5, 3.0]),
        "bias_correction": rng.random() < 0.5,
    }


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_equals_the_formula(seed, dtype, tolerance, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(lamb, "_CPU_CHUNK", rng.choice([1, 20, 1000]))
    shapes = [(), (0,), (5,), (4, 3), (2, 3, 2), (7,)] * 2
    starts = [torch.randn(shape, dtype=dtype) * rng.choice([0, 0.01, 1]) for shape in shapes]
    params = [start.clone() for start in starts]
    params[3] = params[3].T.contiguous().T
    settings = [random_settings(rng), random_settings(rng)]
    groups = [{"params": params[:6]}, {"params": params[6:], **settings[1]}]
    optimizer = Lamb(groups, **settings[0])

    seen = [[] for _ in params]
    scales = [rng.choice([0, 1e-3, 1, 1]) for _ in params]
    for _ in range(10):
        optimizer.zero_grad()
        for param, history, scale in zip(params, seen, scales, strict=True):
            if rng.random() < 0.6:  # Heads take turns.
                history.append(torch.randn_like(param) * scale)
                param.grad = history[-1].clone()
        optimizer.step()
        for param, history in zip(params, seen, strict=True):
            assert param.grad is None or torch.equal(param.grad, history[-1])

    for i, param in enumerate(params):
        expected = by_formula(starts[i], seen[i], **settings[i // 6])
        assert_close(param.double(), expected, atol=tolerance, rtol=tolerance)
        assert optimizer.state[param].get("step", 0) == len(seen[i])


@pytest.mark.parametrize("case", TIMM["cases"], ids=lambda case: str(case["settings"]))
def test_equals_timm(case):
    def tensors(lists):
        return [torch.tensor(values, dtype=torch.float64) for values in lists]

    params = tensors(TIMM["start"])
    optimizer = Lamb(params, **case["settings"])
    for step in TIMM["gradients"]:
        for param, gradient in zip(params, tensors(step), strict=True):
            param.grad = gradient
        optimizer.step()
    assert_close(params, tensors(case["end"]), atol=1e-7, rtol=0)


def test_a_large_tensor_moves_by_lr_times_its_norm():
    start = torch.randn(4_000_000)
    param = start.clone()
    train(Lamb([param], lr=0.5), param, [torch.randn_like(param)])
    moved = (param - start).double().norm() / start.double().norm()
    assert moved == pytest.approx(0.5, rel=2e-5)


@pytest.mark.parametrize("dtype", HALVES)
def test_steps_too_small_for_half_precision_add_up_in_the_master(dtype):
    start = (torch.rand(16) + 1).to(dtype)
    gradients = [((torch.rand(16) + 1) * 1e-4).to(dtype) for _ in range(300)]  # g^2 is 0 in fp16
    param, full = start.clone(), torch.ones(2)
    full.grad = torch.ones(2)
    optimizer = Lamb([full, param], lr=1e-4)
    train(optimizer, param, gradients)
    master = optimizer.state[param]["master"]
    assert_close(master, by_formula(start, gradients, lr=1e-4).float(), atol=1e-5, rtol=0)
    assert torch.equal(param, master.to(dtype))
    assert (param != start).all()
    assert "master" not in optimizer.state[full]


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64])
def test_a_reloaded_optimizer_continues_bit_for_bit(dtype, tmp_path):
    gradients = [(torch.randn(9) * 1e-3).to(dtype) for _ in range(6)]
    idle, param = torch.ones(1), torch.randn(9).to(dtype)
    optimizer = Lamb([idle, param], lr=0.01, weight_decay=0.1, upper_bound=2.0)
    train(optimizer, param, gradients[:3])
    torch.save(optimizer.state_dict(), tmp_path / "lamb.pt")
    saved = torch.load(tmp_path / "lamb.pt", weights_only=True)
    saved["param_groups"] = json.loads(json.dumps(saved["param_groups"]))
    untouched = copy.deepcopy(saved["state"])

    twin = param.clone()
    reloaded = Lamb([idle.clone(), twin])
    reloaded.load_state_dict(saved)
    train(optimizer, param, gradients[3:])
    train(reloaded, twin, gradients[3:])
    assert torch.equal(twin, param)
    assert_close(reloaded.state[twin], optimizer.state[param], atol=0, rtol=0)
    assert_close(saved["state"], untouched, atol=0, rtol=0)
    step, *tensors = reloaded.state[twin].values()
    assert (type(step), step) == (int, 6)
    assert {tensor.dtype for tensor in tensors} == {torch.promote_types(dtype, torch.float32)}


@pytest.mark.parametrize("dtypes", [(torch.float16, torch.float32), (torch.float32, torch.float16)])
def test_state_loads_into_parameters_of_another_type(dtypes):
    start, gradients = torch.randn(9).half(), torch.randn(4, 9).half()
    param = start.to(dtypes[0], copy=True)
    optimizer = Lamb([param], lr=0.1)
    train(optimizer, param, gradients[:2].to(dtypes[0]))
    twin = param.to(dtypes[1])
    reloaded = Lamb([twin])
    reloaded.load_state_dict(optimizer.state_dict())
    train(reloaded, twin, gradients[2:].to(dtypes[1]))
    assert_close(twin.double(), by_formula(start, gradients, lr=0.1), atol=3e-3, rtol=0)


def test_a_step_reads_no_value_back_to_the_host():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            called.append(str(func))
            return func(*args, **(kwargs or {}))

    # A tensor on the meta device has no values, so reading one raises.
    params = [torch.ones(3, device="meta") for _ in range(50)]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = Lamb(params, weight_decay=0.1, lower_bound=0.1)
    optimizer.step()
    called = []
    with Recorder():
        optimizer.step()
    assert len(called) < len(params)


def test_a_closure_and_a_schedule_drive_it():
    param = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
    optimizer = Lamb([param], lr=1.0)
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 0.1)

    def closure():
        loss = param.sum()
        loss.backward()
        return loss.item()

    with torch.no_grad():
        assert optimizer.step(closure) == 7.0
    assert_close(param.data, torch.tensor([3.0, 4.0]) - 0.1 * 5 / 2**0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": -1.0},
        {"eps": float("nan")},
        {"weight_decay": -0.1},
        {"betas": (0.9, 1.0)},
        {"upper_bound": -1.0},
        {"lower_bound": 2.0, "upper_bound": 1.0},
    ],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Lamb([torch.ones(1)], **settings)
    with pytest.raises(ValueError, match=next(iter(settings))):
        Lamb([{"params": [torch.ones(1)], **settings}])


def test_sparse_gradients_are_refused():
    embedding = torch.nn.Embedding(3, 2, sparse=True)
    embedding(torch.tensor([1])).sum().backward()
    with pytest.raises(ValueError, match="sparse=False"):
        Lamb(embedding.parameters()).step()
