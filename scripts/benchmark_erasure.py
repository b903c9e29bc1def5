"""erasure.conf's whole process, over a plain script that runs the whole model for each layer and
control.

    python scripts/benchmark_erasure.py --data-dir DATA

DATA holds what `probing data download ewt-number blimp-agreement` fetches. The plain script needs
concept-erasure. In its favour, it fits no probe, and its imports and loading aren't timed.

With --against, it is timed against another checkout instead, for each edit.
"""

import argparse
import gzip
import hashlib
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import xprobe
from benchmark_sweep import ROOT, cpu_name, stages_in, thin_ewt, timed
from sweep_rivals import pad, read_conllu, sorted_batches
from transformers import AutoModelForCausalLM, AutoTokenizer

from probing.config.catalogue import load_catalogue
from probing.results.file import Results

PLAIN = {"shrinkage": False, "constrain_cov_trace": False, "svd_tol": 1e-8, "dtype": torch.float64}
EDITS = 4
"""At each layer: the concept's eraser, and three controls'."""


def labels_of(word: list[str]) -> list[bool]:
    """Whether it is plural, and its label in each control task."""
    hashed = hashlib.sha256(word[1].encode()).digest()
    return ["=Plur" in word[5], *(byte % 2 == 1 for byte in hashed[: EDITS - 1])]


def fit_erasers(model: Any, name: str, path: Path) -> list[Any]:
    """For each layer, one of number, and one for each control: a random label for each word."""
    from concept_erasure import LeaceFitter  # which --against can do without

    sentences = read_conllu(path)
    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    words = [[row[1] for row in sentence] for sentence in sentences]
    started = [[tokenizer.eos_token, *sentence] for sentence in words]
    encodings = tokenizer(started, is_split_into_words=True).encodings
    depth, width = model.config.num_hidden_layers + 1, model.config.hidden_size
    fitters = [LeaceFitter(width, 1, **PLAIN) for _ in range(EDITS * depth)]
    for rows in sorted_batches(encodings):
        states = model.base_model(**pad(encodings, rows), output_hidden_states=True).hidden_states
        found = [
            (layers[:, slice(*encodings[row].word_to_tokens(i))].mean(dim=1), labels_of(word))
            for row, layers in zip(rows, torch.stack(states, dim=1), strict=True)
            for i, word in enumerate(sentences[row], 1)
            if "Number=Sing" in word[5] or "Number=Plur" in word[5]
        ]
        if found:
            vectors = torch.stack([each for each, _ in found], dim=1).double()
            labels = torch.tensor([each for _, each in found]).double()
            for i, fitter in enumerate(fitters):
                layer, edit = divmod(i, EDITS)
                fitter.update(vectors[layer], labels[:, edit, None])
    return [fitter.eraser for fitter in fitters]


def accuracy(model: Any, encodings: list[Any]) -> float:
    """Each good sentence is followed by its bad one."""
    scores = torch.zeros(len(encodings))
    for rows in sorted_batches(encodings):
        batch = pad(encodings, rows)
        logits = model(**batch, use_cache=False).logits[:, :-1].log_softmax(dim=-1)
        own = logits.gather(2, batch["input_ids"][:, 1:, None])[..., 0]
        scores[rows] = (own * batch["attention_mask"][:, 1:]).sum(dim=1)
    return float((scores[::2] > scores[1::2]).float().mean())


def erase(eraser: Any, _: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
    return torch.cat([output[:, :1], eraser(output[:, 1:].double()).float()], dim=1)


def agreement_sets(data: Path) -> dict[str, list[dict[str, Any]]]:
    """By the file's name."""
    sets = {}
    for task in load_catalogue().groups["blimp-agreement"]:
        name = f"{task.removeprefix('blimp-')}.jsonl"
        path = xprobe.existing(data / "blimp" / name)
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            sets[name] = [json.loads(line) for line in file]
    return sets


@torch.inference_mode()
def plain_script(name: str, data: Path, passes: int | None) -> float:
    model, texts = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), []
    tokenizer, start = AutoTokenizer.from_pretrained(name), time.perf_counter()
    erasers = fit_erasers(
        model, name, xprobe.existing(data / "ud_english_ewt/en_ewt-ud-train.conllu")
    )
    for pairs in agreement_sets(data).values():
        texts += [pair[f"sentence_{x}"] for pair in pairs for x in ("good", "bad")]
    encodings = tokenizer([tokenizer.eos_token + text for text in texts]).encodings
    body, fitted = model.base_model, time.perf_counter()
    places = [body.embed_in, *body.layers[:-1], body.final_layer_norm]
    print(f"plain script, untouched: {accuracy(model, encodings):.4f}")
    for i, eraser in enumerate(erasers[: passes and passes - 1]):
        with places[i // EDITS].register_forward_hook(partial(erase, eraser)):
            score = accuracy(model, encodings)
        print(
            f"  layer {i // EDITS}, {'control' if i % EDITS else 'erased'}: {score:.4f}", flush=True
        )
    share = (passes or len(erasers) + 1) / (len(erasers) + 1)
    return fitted - start + (time.perf_counter() - fitted) / share


def thin_pairs(data: Path, folder: Path, count: int) -> None:
    """Copies so many of each set to `folder`. They are neighbours in the alphabet, and so share
    about as much of their beginnings as the whole set does."""
    (folder / "blimp").mkdir()
    for name, pairs in agreement_sets(data).items():
        pairs.sort(key=lambda pair: pair["sentence_good"])
        first = max(0, len(pairs) - count) // 2
        lines = (json.dumps(pair) + "\n" for pair in pairs[first : first + count])
        (folder / "blimp" / name).write_text("".join(lines), encoding="utf-8")


def ours(settings: dict[str, Any], run: Path, checkout: Path = ROOT) -> tuple[float, list[Any]]:
    """The seconds, and the rows of agreement."""
    with tempfile.TemporaryDirectory() as folder:
        settings = settings | {"project_dir": folder, "run_dir": run, "cuda": -1}
        overrides = json.dumps(settings, default=str)[1:-1]
        seconds, _ = timed("-m", "probing", "-c", "erasure.conf", "-o", overrides, cwd=checkout)
    rows = [row for row in Results.load(run).results if row.get("behaviour") == "blimp-agreement"]
    for row in rows:
        print(f"  {row['layer']}, {row['condition']}: {row['metrics']['accuracy']:.4f}")
    return seconds, rows


def against_checkout(settings: dict[str, Any], folder: Path, other: Path) -> None:
    """0.2.0 has a control for each seed. Given as many edits as ours, it spreads the costs of
    starting and of the untouched pass as thinly."""
    costs: list[float] = []
    for checkout, more in (ROOT, {}), (other, {"seeds": list(range(1, EDITS))}):
        print(f"From {checkout}:")
        run = folder / f"run-{len(costs)}"
        seconds, rows = ours(settings | more, run, checkout)
        edits = sum(row["condition"] != "untouched" for row in rows)
        stages = ", ".join(f"{stage} {spent:.1f} s" for stage, spent in stages_in(run).items())
        print(f"  {seconds:.1f} s for {edits} edits: {stages}", flush=True)
        costs.append(seconds / edits)
    print(f"for each edit: {costs[0]:.2f} s = {costs[0] / costs[1]:.3f} x the other checkout's")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--model", default="EleutherAI/pythia-70m", help="one of the Pythia family")
    parser.add_argument("--passes", type=int, help="extrapolate the plain script from so many")
    parser.add_argument("--run-dir", type=Path, help="keep our run here")
    parser.add_argument("--against", type=Path, help="another checkout, to time in turn with this")
    parser.add_argument("--layers", type=int, nargs="+", help="only these, with --against")
    parser.add_argument("--every", type=int, default=1, help="use one in so many EWT sentences")
    parser.add_argument("--pairs", type=int, help="use so many of each agreement set")
    args = parser.parse_args()
    if args.layers and not args.against:
        parser.error("the plain script edits every layer, so --layers needs --against")
    print(cpu_name())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = args.data_dir.resolve()
        if args.every > 1 or args.pairs:
            thin_ewt(data, folder, args.every)
            thin_pairs(data, folder, args.pairs or sys.maxsize)
            data = folder
        settings = {"input_module": args.model, "data_dir": data, "layers": args.layers or "all"}
        if args.against:
            against_checkout(settings, folder, args.against)
            return
        seconds, _ = ours(settings, (args.run_dir or folder / "run").resolve())
        plain = plain_script(args.model, data, args.passes)
    said = f" (extrapolated from {args.passes} passes)" if args.passes else ""
    print(f"ours: {seconds:.0f} s = {seconds / plain:.2f} x the plain script's {plain:.0f} s{said}")


if __name__ == "__main__":
    main()
