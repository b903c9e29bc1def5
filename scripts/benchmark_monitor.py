"""What a watch adds to `generate`'s time, and the peak memory of a scan of some chats and of ten
times as many. The chats are generated. The memory is measured on Linux only.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from footprint import measure
from generated_chats import TEMPLATE, chats, write_task

import probing

_BENIGN = 20
_TRAINING = 24


def trained(folder: Path, model: str, layer: int) -> tuple[Any, list[Any]]:
    """A token probe's results, and chats that it hasn't seen."""
    rows = chats(_TRAINING + 2 * _BENIGN, question_words=7)
    task = write_task(rows[:_TRAINING], folder) | {"kind": "token"}
    results = probing.run(
        model=model, tasks={"t": task}, layers=[layer], project_dir=folder, cuda=-1
    )
    return results, [row["messages"] for row in rows[_TRAINING:] if row["label"] == "no"]


def time_watch(args: argparse.Namespace, folder: Path) -> None:
    results, benign = trained(folder, args.model, args.layer)
    monitor = results.probe().calibrate(benign, fpr=1 / _BENIGN)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    inputs = tokenizer.apply_chat_template(
        [chat[:-1] for chat in benign[: args.batch]],
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
    )

    def generate() -> None:
        model.generate(**inputs, min_new_tokens=args.pieces, max_new_tokens=args.pieces)

    def watched() -> None:
        with monitor.watch(model, stop=True) as watch:
            watch.threshold = torch.inf  # It does all that stopping needs, and goes on.
            generate()
        assert len(watch.scores[0]) == args.pieces - 1

    watched()
    seconds: dict[Any, list[float]] = {generate: [], watched: []}
    for repeat in range(args.repeats):
        for way in (generate, watched) if repeat % 2 else (watched, generate):
            start = time.perf_counter()
            way()
            seconds[way].append(time.perf_counter() - start)
    plain, with_watch = map(median, seconds.values())
    ratios = [each / other for other, each in zip(*seconds.values(), strict=True)]
    print(f"{args.batch} x {args.pieces} pieces: {plain:.3f} s, and {with_watch:.3f} s watched")
    print(f"a watch: {median(ratios):.3f} x the time ({min(ratios):.3f} to {max(ratios):.3f})")


def measure_scan(args: argparse.Namespace, folder: Path) -> None:
    """On a tiny random model, whose own memory hides little."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model, chat_template=TEMPLATE)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    transformers.LlamaModel(config).save_pretrained(folder / "tiny")
    tokenizer.save_pretrained(folder / "tiny")
    results, _ = trained(folder, str(folder / "tiny"), 1)
    peaks = []
    for count in args.chats, 10 * args.chats:
        path = folder / f"{count}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in chats(count)), encoding="utf-8")
        options = "--threshold", "0", "--cuda", "-1", "--output", f"{path}.scores"
        seconds, memory, _ = measure("scan", str(results.folder), str(path), *options)
        peaks.append(memory)
        print(f"{count:,} chats: {seconds:.1f} s, {memory:.0f} MiB", flush=True)
    print(f"ten times the chats: {peaks[1] / peaks[0]:.2f} x the memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("watch", "scan"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layer", type=int, default=4)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--pieces", type=int, default=24, help="to generate")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--chats", type=int, default=2000, help="in the smaller scan")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (time_watch if args.what == "watch" else measure_scan)(args, Path(folder))


if __name__ == "__main__":
    main()
