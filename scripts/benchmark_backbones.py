"""Measure backbones' latency and peak memory, each workload in a process of its own, into a CSV.

latency   the median seconds of a step: a forward pass, or forward, backward and AdamW
memory    the peak MiB: held by torch's allocator on a GPU, resident in the process on a CPU
baseline  the part of `memory` that was taken before the model loaded
status    ok, out_of_memory, killed (by SIGKILL, as when a system runs out of memory) or error

Weights are fp32, and half precision is autocast. Of an encoder-decoder, the encoder is measured.
The exit status is 1 if some workload ends in an error; running out of memory is a result.
"""

# Only the workers import torch: a child's peak memory starts from its parent's.
import argparse
import csv
import importlib
import itertools
import multiprocessing
import resource
import signal
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

MIB = 1 << 20
COLUMNS = (
    *("model", "batch_size", "sequence_length", "latency", "memory"),
    *("mode", "precision", "device", "baseline", "status", "detail"),
)
ALLOCATION_FAILURES = ("out of memory", "allocate memory", "bad_alloc", "alloc_failed")


class Workload(NamedTuple):
    model: str
    batch_size: int
    sequence_length: int
    precision: str
    mode: str


def load_backbone(name: str, random_weights: bool) -> Any:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if random_weights:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        model = transformers.AutoModel.from_config(config, dtype=torch.float32)
    else:
        model = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False
        )
    model.config.use_cache = False
    return model.get_encoder() if model.config.is_encoder_decoder else model


def make_step(model: Any, workload: Workload, device: Any) -> Callable[[], Any]:
    import torch

    shape = (workload.batch_size, workload.sequence_length)
    ids = torch.randint(model.config.vocab_size, shape, device=device)
    mask = torch.ones_like(ids)
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(workload.precision)

    def forward() -> torch.Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype is not None):
            return model(input_ids=ids, attention_mask=mask).last_hidden_state

    model.train(workload.mode == "training")
    if not model.training:
        return torch.inference_mode()(forward)

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    # A low scale, because a step that is skipped for overflow would look fast.
    scaler = torch.amp.GradScaler(device.type, init_scale=16.0, enabled=dtype == torch.float16)

    def train() -> None:
        optimizer.zero_grad()
        scaler.scale(forward()[..., 0].float().mean()).backward()
        scaler.step(optimizer)
        scaler.update()

    return train


def peak_mib(device: Any) -> float:
    import torch

    if device.type == "cuda":
        return round(torch.cuda.max_memory_reserved(device) / MIB, 1)
    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MIB, 1)


def limit_memory(device: Any, mib: int) -> None:
    import torch

    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, mib * MIB / total), device.index)
    else:
        resource.setrlimit(resource.RLIMIT_DATA, (mib * MIB, mib * MIB))


def measure(workload: Workload, args: argparse.Namespace, row: dict[str, Any]) -> None:
    """Fill in `row`, so that what is known by the time of a failure is kept."""
    import torch

    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(automatic if args.device == "auto" else args.device)
    row["device"] = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    importlib.import_module("transformers.modeling_utils")  # Now, so as to count in the baseline.
    row["baseline"] = peak_mib(device)
    if args.memory_limit:
        limit_memory(device, args.memory_limit)

    torch.manual_seed(0)
    model = load_backbone(workload.model, args.random_weights).to(device)
    step = make_step(model, workload, device)
    seconds = []
    for _ in range(args.warmup + args.steps):
        start = time.perf_counter()
        step()
        torch.get_device_module(device).synchronize(device)
        seconds.append(time.perf_counter() - start)
    row["latency"] = round(statistics.median(seconds[args.warmup :]), 6)
    row["memory"] = peak_mib(device)


def work(workload: Workload, args: argparse.Namespace, sender: Connection) -> None:
    row: dict[str, Any] = {"status": "ok"}
    try:
        measure(workload, args, row)
    except Exception as error:
        detail = " ".join(f"{type(error).__name__}: {error}".split())
        exhausted = isinstance(error, MemoryError) or any(
            phrase in detail.lower() for phrase in ALLOCATION_FAILURES
        )
        row.update(status="out_of_memory" if exhausted else "error", detail=detail[:300])
    sender.send(row)


def run_in_child(workload: Workload, args: argparse.Namespace) -> dict[str, Any]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=work, args=(workload, args, sender))
    child.start()
    sender.close()
    child.join()
    with receiver:
        try:
            return receiver.recv()
        except EOFError:
            status = "killed" if child.exitcode == -signal.SIGKILL else "error"
            return {"status": status, "detail": f"the process ended with code {child.exitcode}"}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = ["inference", "training"]
    add = parser.add_argument
    add("models", nargs="+", help="names on the Hub, or folders")
    add("--output", type=Path, default=Path("backbones.csv"))
    add("--batch-sizes", nargs="+", type=positive, default=[1, 8])
    add("--lengths", nargs="+", type=positive, default=[128])
    add("--precisions", nargs="+", choices=["fp32", "bf16", "fp16"], default=["fp32"])
    add("--modes", nargs="+", choices=modes, default=modes)
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--warmup", type=positive, default=2, help="untimed steps")
    add("--steps", type=positive, default=10, help="timed steps")
    add("--memory-limit", type=positive, metavar="MIB", help="for each workload")
    add(
        "--random-weights",
        action="store_true",
        help="read only each model's config: a local config.json needs no network",
    )
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    grid = (args.models, args.batch_sizes, args.lengths, args.precisions, args.modes)
    failed = False
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with args.output.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for workload in map(Workload._make, itertools.product(*grid)):
            row = workload._asdict() | run_in_child(workload, args)
            writer.writerow(row)
            file.flush()
            if row["status"] == "ok":
                result = f"{row['latency']:.4f} s, {row['memory']:.0f} MiB"
            else:
                result = f"{row['status']} ({row['detail']})"
            print(*workload, "->", result, flush=True)
            failed |= row["status"] == "error"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
