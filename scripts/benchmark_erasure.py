"""erasure.conf's whole process, over a plain script that runs the whole model for each layer and
control.

    python scripts/benchmark_erasure.py --data-dir DATA

DATA holds what `probing data download ewt-number blimp-agreement` fetches. The plain script needs
concept-erasure. In its favour, it fits no probe, and its imports and loading aren't timed.
"""

import argparse
import gzip
import hashlib
import json
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import xprobe
from benchmark_sweep import timed
from concept_erasure import LeaceFitter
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


@torch.inference_mode()
def plain_script(name: str, data: Path, passes: int | None) -> float:
    model, texts = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), []
    tokenizer, start = AutoTokenizer.from_pretrained(name), time.perf_counter()
    erasers = fit_erasers(
        model, name, xprobe.existing(data / "ud_english_ewt/en_ewt-ud-train.conllu")
    )
    for task in load_catalogue().groups["blimp-agreement"]:
        path = xprobe.existing(data / "blimp" / f"{task.removeprefix('blimp-')}.jsonl")
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            texts += [json.loads(line)[f"sentence_{x}"] for line in file for x in ("good", "bad")]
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--model", default="EleutherAI/pythia-70m", help="one of the Pythia family")
    parser.add_argument("--passes", type=int, help="extrapolate the plain script from so many")
    parser.add_argument("--run-dir", type=Path, help="keep our run here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = (args.run_dir or Path(folder, "run")).resolve()
        settings = {"input_module": args.model, "data_dir": args.data_dir.resolve(), "cuda": -1}
        settings |= {"project_dir": folder, "run_dir": run}
        overrides = json.dumps(settings, default=str)[1:-1]
        seconds, _ = timed("-m", "probing", "-c", "erasure.conf", "-o", overrides)
        for row in Results.load(run).results:
            if row.get("behaviour") == "blimp-agreement":
                print(f"ours, {row['layer']}, {row['condition']}: {row['metrics']['accuracy']:.4f}")
    plain = plain_script(args.model, args.data_dir, args.passes)
    said = f" (extrapolated from {args.passes} passes)" if args.passes else ""
    print(f"ours: {seconds:.0f} s = {seconds / plain:.2f} x the plain script's {plain:.0f} s{said}")


if __name__ == "__main__":
    main()
