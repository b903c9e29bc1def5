"""Time a step of LAMB and of AdamW(foreach=True) on parameters shaped like BERT-base's.

The two take turns in one process, so that other load on the machine falls on both alike.
"""

import argparse
import statistics
import time

import torch
from transformers import BertConfig, BertModel

from probing.training.lamb import Lamb


def random_parameters(layers: int, device: torch.device) -> list[torch.nn.Parameter]:
    with torch.device("meta"):
        model = BertModel(BertConfig(num_hidden_layers=layers))
    params = []
    for like in model.parameters():
        param = torch.nn.Parameter(torch.randn(like.shape, device=device) * 0.02)
        param.grad = torch.randn_like(param) * 1e-3
        params.append(param)
    return params


def step_seconds(optimizer: torch.optim.Optimizer, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    start = time.perf_counter()
    optimizer.step()
    synchronize(device)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=15, help="timed steps of each optimizer")
    parser.add_argument("--layers", type=int, default=12, help="BERT-base has 12")
    args = parser.parse_args()

    device = torch.device(args.device)
    torch.manual_seed(0)
    params = random_parameters(args.layers, device)
    lamb = Lamb(params, weight_decay=0.01)
    adamw = torch.optim.AdamW(params, weight_decay=0.01, foreach=True)
    rounds = [
        (step_seconds(lamb, device), step_seconds(adamw, device)) for _ in range(2 + args.steps)
    ][2:]  # The first steps allocate the state.

    size = sum(param.numel() for param in params)
    print(f"{size:,} parameters in {len(params)} tensors on {device}; medians of {args.steps}")
    for name, seconds in zip(("LAMB", "AdamW"), zip(*rounds, strict=True), strict=True):
        print(f"{name:<6} {statistics.median(seconds) * 1000:.1f} ms")
    ratios = [ours / theirs for ours, theirs in rounds]
    print(f"ratio  {statistics.median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
