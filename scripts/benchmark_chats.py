"""Every layer's probe of generated chats, on the CPU, as whole processes.

    python scripts/benchmark_chats.py chats prompt growth

`chats` are under the template's own system prompt, and `prompt` has short ones under a long one.
Both are timed against one bare pass in sorted batches. `growth` gives the time and the peak memory
with ten times the chats, and with long chats, beside the growth of the pieces in their tree.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import generated_chats
from benchmark_sweep import cpu_name, rival, stages_in
from footprint import measure
from transformers import AutoModel, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROWTH_MODEL = "EleutherAI/pythia-70m"
LONG_LIMIT = 8192


class Cost(NamedTuple):
    seconds: float
    encoding: float
    memory: float
    in_tree: int


def ours(model: str, rows: list[generated_chats.Chat], folder: Path) -> Cost:
    """With an empty store."""
    encodings = generated_chats.encodings_of(AutoTokenizer.from_pretrained(model), rows)
    in_tree = generated_chats.pieces_in_tree(encodings)
    settings: dict[str, Any] = {"input_module": model, "project_dir": folder}
    settings |= {"run_dir": folder / "run", "t": generated_chats.write_task(rows, folder)}
    fixed = "target_tasks=t, classifier=log_reg, layers=all, cuda=-1"
    overrides = f"{json.dumps(settings, default=str)[1:-1]}, {fixed}"
    seconds, memory, _ = measure("-c", "base.conf", "-o", overrides)
    stages = stages_in(folder / "run")
    print(
        f"{len(rows):,} chats of up to {max(map(len, encodings)):,} pieces, "
        f"{sum(map(len, encodings)):,} in all and {in_tree:,} in the tree: "
        f"{seconds:.1f} s, {memory:,.0f} MiB"
    )
    print("  " + ", ".join(f"{stage} {spent:.1f} s" for stage, spent in stages.items()), flush=True)
    log = (folder / "run" / "log.log").read_text(encoding="utf-8")
    for refusal in re.findall(r"going on with.*", log):
        print(f"  {refusal}")
    return Cost(seconds, stages["encoding"], memory, in_tree)


def against_bare_pass(model: str, rows: list[generated_chats.Chat], batches: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        cost = ours(model, rows, Path(name))
        _, floor = rival("floor", model, sorted(Path(name).glob("*.jsonl")), f"--batches={batches}")
    said = f", extrapolated from {floor['share']:.0%} of it" if floor["share"] < 1 else ""
    bare = floor["seconds"]
    print(
        f"  {cost.seconds / bare:.3f} x the bare pass ({bare:.1f} s{said}); "
        f"encoding alone {cost.encoding / bare:.3f} x\n",
        flush=True,
    )


def save_for_long_chats(model: str, folder: Path) -> str:
    """With a chat template, and room for the longest chat in one window."""
    network = AutoModel.from_pretrained(model)
    network.config.max_position_embeddings = LONG_LIMIT
    network.save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(model, model_max_length=LONG_LIMIT)
    tokenizer.chat_template = tokenizer.chat_template or generated_chats.TEMPLATE
    tokenizer.save_pretrained(folder)
    return str(folder)


def growth(model: str, count: int, long_pieces: int) -> None:
    """Long chats are compared with as many of a tenth their length: once with the length in the
    prompt that all share, and once in each question."""
    few = max(12, count // 50)
    comparisons = {
        "ten times the chats": [(count, 20, 18), (10 * count, 20, 18)],
        "a prompt ten times as long": [
            (count // 4, n, 18) for n in (long_pieces // 10, long_pieces)
        ],
        "questions ten times as long": [(few, 20, n) for n in (long_pieces // 10, long_pieces)],
    }
    with tempfile.TemporaryDirectory() as saved:
        model = save_for_long_chats(model, Path(saved))
        for change, shapes in comparisons.items():
            costs = []
            for shape in shapes:
                with tempfile.TemporaryDirectory() as name:
                    costs.append(ours(model, generated_chats.chats(*shape), Path(name)))
            ratios = Cost(*(large / small for small, large in zip(*costs, strict=True)))
            print(
                f"{change}: {ratios.in_tree:.2f} x the pieces in the tree, "
                f"{ratios.seconds:.2f} x the time ({ratios.encoding:.2f} x for encoding), "
                f"{ratios.memory:.2f} x the peak memory\n",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", nargs="+", choices=["chats", "prompt", "growth"])
    parser.add_argument("--model", help=f"by default {MODEL}, and {GROWTH_MODEL} for growth")
    parser.add_argument("--chats", type=int, default=1_200, help="`prompt` has a quarter as many")
    parser.add_argument("--prompt", type=int, default=1_000, help="its system prompt's pieces")
    parser.add_argument("--long", type=int, default=4_000, help="a long chat's, for growth")
    parser.add_argument(
        "--batches",
        type=int,
        default=48,
        help="extrapolate the bare pass from so many, if it has more",
    )
    args = parser.parse_args()
    print(cpu_name())
    if "chats" in args.work:
        against_bare_pass(args.model or MODEL, generated_chats.chats(args.chats), args.batches)
    if "prompt" in args.work:
        rows = generated_chats.chats(args.chats // 4, args.prompt)
        against_bare_pass(args.model or MODEL, rows, args.batches)
    if "growth" in args.work:
        growth(args.model or GROWTH_MODEL, args.chats, args.long)


if __name__ == "__main__":
    main()
