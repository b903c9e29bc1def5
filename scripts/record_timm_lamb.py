"""Record a few steps of timm's LAMB, as a test fixture.

Only timm's optimizer files are loaded, since the rest of it needs torchvision:

    pip install --no-deps --target ./timm-files timm==1.0.32
    python scripts/record_timm_lamb.py ./timm-files tests/fixtures/timm_lamb.json
"""

import argparse
import importlib
import importlib.metadata
import json
import sys
import types
from pathlib import Path
from typing import Any

import torch

SHAPES = ((3, 2), (4,), (1,))
STEPS = 6
SETTINGS: list[dict[str, Any]] = [
    {"lr": 1e-3, "weight_decay": 0.0},
    {"lr": 0.05, "weight_decay": 0.01},
    {"lr": 0.1, "weight_decay": 0.3, "betas": (0.7, 0.95), "eps": 1e-2},
    {"lr": 0.02, "weight_decay": 0.1, "bias_correction": False},
]


def load_lamb(folder: Path) -> Any:
    package = types.ModuleType("timm_optim")  # Stands in for timm.optim, without its __init__.
    package.__path__ = [str(folder / "timm" / "optim")]
    sys.modules[package.__name__] = package
    return importlib.import_module("timm_optim.lamb").Lamb


def random_tensors() -> list[Any]:
    return [torch.randn(shape, dtype=torch.float64).round(decimals=3).tolist() for shape in SHAPES]


def main() -> None:
    parser = argparse.ArgumentParser(description="Record a few steps of timm's LAMB.")
    parser.add_argument("folder", type=Path, help="the folder that timm is installed in")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    lamb = load_lamb(args.folder)
    (timm,) = importlib.metadata.distributions(name="timm", path=[str(args.folder)])

    torch.manual_seed(0)
    start = random_tensors()
    start[1] = [0.0] * 4  # A new bias, whose norm is zero.
    gradients = [random_tensors() for _ in range(STEPS)]
    cases = []
    for settings in SETTINGS:
        params = [torch.tensor(values, dtype=torch.float64) for values in start]
        optimizer = lamb(params, max_grad_norm=None, always_adapt=True, **settings)
        for step in gradients:
            for param, values in zip(params, step, strict=True):
                param.grad = torch.tensor(values, dtype=torch.float64)
            optimizer.step()
        cases.append({"settings": settings, "end": [param.tolist() for param in params]})
    record = {
        "made_with": f"timm {timm.version}, torch {torch.__version__}",
        "start": start,
        "gradients": gradients,
        "cases": cases,
    }
    args.output.write_text(json.dumps(record) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
