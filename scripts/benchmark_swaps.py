"""causalgym.conf's whole process on agr_sv_num_pp, with all five directions, over a plain script
that hooks the whole model for each cell.

    python scripts/benchmark_swaps.py --data-dir DATA

DATA holds what `probing data download causalgym` fetches. The plain script's time is extrapolated
from one region at each layer, and from a few of DAS's steps there. The exit status is 1 if those
cells' log odds differ from ours. It finds the `mean` direction itself, and takes `probe`, `random`
and `das` from our run.

In its favour, its imports and loading aren't timed, it fits no probe, it leaves out the first
region, which is the same in both texts, and it computes logits only at the last position.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from benchmark_sweep import cpu_name, timed
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModelForCausalLM, AutoTokenizer

from probing.config.build import load_tasks
from probing.core.site import Site
from probing.files import archive
from probing.interventions.swaps.das import random_units
from probing.results.file import Results

TASK = "causalgym-agr_sv_num_pp"
MODEL = "EleutherAI/pythia-70m"
SEED = 1
REGIONS = 5
SCORED = ("val", "test")
TOLERANCE = 1e-3

LogOdds = dict[tuple[str, str, int, int], float]
"""By condition, direction, layer and region."""


class Texts:
    """One side of some pairs, padded on the right."""

    def __init__(self, rows: Sequence[dict[str, Any]], side: str, tokenizer: Any) -> None:
        start = tokenizer.eos_token
        beginnings = [text for row in rows for text in accumulate(row[side])]
        pieces = tokenizer([start + text for text in beginnings]).input_ids
        self.ends = torch.tensor([len(ids) - 1 for ids in pieces]).view(len(rows), REGIONS)
        texts = [start + "".join(row[side]) for row in rows]
        self.inputs = tokenizer(texts, padding=True, return_tensors="pt")
        self.labels = torch.tensor([tokenizer.encode(row[f"{side}_label"])[0] for row in rows])
        self.is_plural = torch.tensor([row[f"{side}_type"] == "plural" for row in rows])
        controls = [tokenizer.encode(word)[0] for word in (" give", " dog")]
        self.controls = torch.tensor(controls)[self.is_plural.long()]


class PlainScript:
    def __init__(self, splits: dict[str, list[dict[str, Any]]]) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        self.model.eval().requires_grad_(False)
        self.places = [self.model.base_model.embed_in, *self.model.base_model.layers]
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        tokenizer.pad_token = tokenizer.eos_token
        self.base = {split: Texts(rows, "base", tokenizer) for split, rows in splits.items()}
        self.src = {split: Texts(rows, "src", tokenizer) for split, rows in splits.items()}

    def prepare(self) -> None:
        """What all the cells share."""
        self.sources = {split: self.vectors(texts) for split, texts in self.src.items()}
        self.before = {
            split: self.margins(split, self.logits(self.base[split])) for split in SCORED
        }

    def logits(self, texts: Texts, rows: slice = slice(None)) -> Tensor:
        inputs = {name: tensor[rows] for name, tensor in texts.inputs.items()}
        states = self.model.base_model(**inputs, use_cache=False).last_hidden_state
        last = states[torch.arange(len(states)), texts.ends[rows, -1]]
        return self.model.get_output_embeddings()(last)

    def vectors(self, texts: Texts) -> Tensor:
        """[layers, texts, regions, width]."""
        layers: list[Tensor] = []
        hooks = [
            place.register_forward_hook(lambda _, __, output: layers.append(output))
            for place in self.places
        ]
        self.model.base_model(**texts.inputs, use_cache=False)
        for hook in hooks:
            hook.remove()
        return torch.stack(layers)[:, torch.arange(len(texts.ends))[:, None], texts.ends]

    def margins(self, split: str, logits: Tensor) -> dict[str, Tensor]:
        base = self.base[split]
        src = self.src[split]
        rows = torch.arange(len(logits))
        return {
            "swapped": logits[rows, src.labels] - logits[rows, base.labels],
            "swapped_control": logits[rows, src.controls] - logits[rows, base.controls],
        }

    @contextmanager
    def swapping(
        self, split: str, layer: int, region: int, unit: Tensor | None, rows: slice = slice(None)
    ) -> Iterator[None]:
        source = self.sources[split][layer, rows, region]
        where = torch.arange(len(source)), self.base[split].ends[rows, region]

        def swap(_: Any, __: Any, output: Tensor) -> Tensor:
            if unit is None:
                return output.index_put(where, source)
            own = output[where]
            return output.index_put(where, own + ((source - own) @ unit)[:, None] * unit)

        with self.places[layer].register_forward_hook(swap):
            yield

    def log_odds(
        self, split: str, layer: int, region: int, unit: Tensor | None
    ) -> dict[str, float]:
        """By condition."""
        with self.swapping(split, layer, region, unit):
            after = self.margins(split, self.logits(self.base[split]))
        return {name: float((after[name] - self.before[split][name]).mean()) for name in after}

    def mean_direction(self, layer: int, region: int) -> Tensor:
        vectors = self.sources["train"][layer, :, region].double()
        is_plural = self.src["train"].is_plural
        gap = vectors[is_plural].mean(dim=0) - vectors[~is_plural].mean(dim=0)
        return normalize(gap, dim=0).float()

    def seconds_of_a_step(self, layer: int, region: int, steps: int) -> float:
        """Of DAS. One more step comes first, and isn't timed."""
        weight = torch.randn(self.model.config.hidden_size, requires_grad=True)
        optimizer = torch.optim.Adam([weight], 5e-3)
        ends = []
        for step in range(steps + 1):
            rows = slice(4 * step, 4 * step + 4)
            with self.swapping("train", layer, region, normalize(weight, dim=0), rows):
                logits = self.logits(self.base["train"], rows)
            optimizer.zero_grad()
            cross_entropy(logits, self.src["train"].labels[rows]).backward()
            optimizer.step()
            ends.append(time.perf_counter())
        return (ends[-1] - ends[0]) / steps


def our_units(run: Path, layer: int, region: int) -> dict[str, Tensor]:
    """The directions that depend on our solver or our seeds."""

    def saved(job: str) -> dict[str, Tensor]:
        path = run / "jobs" / TASK / f"{job}_layer{layer}_seed{SEED}.safetensors"
        return archive.load(path, "outcome")["weights"]

    by_class = saved("fit-probe")["by_class"][region]
    return {
        "probe": normalize(by_class[1] - by_class[0], dim=0),
        "random": random_units("swap", SEED, Site(layer), REGIONS, by_class.shape[1])[region],
        "das": saved("fit-das")["units"][region],
        "das control": saved("control_fit-das")["units"][region],
    }


def plain_script(args: argparse.Namespace, run: Path) -> tuple[float, LogOdds]:
    """Its time for all the cells, and the sampled ones' log odds on the test pairs."""
    _, (task,) = load_tasks([TASK], [], [])
    corpus = task.open_corpus(args.data_dir)
    plain = PlainScript({x: [record.to_json() for record in corpus.read(x)] for x in corpus.splits})
    start = time.perf_counter()
    plain.prepare()
    shared = time.perf_counter() - start
    scoring = 0.0
    learning = 0.0
    log_odds: LogOdds = {}
    for layer in args.layers:
        region = 1 if layer < 4 else REGIONS - 1  # where swaps matter: the subject, then the end
        units: dict[str, Tensor | None] = {"whole": None, **our_units(run, layer, region)}
        start = time.perf_counter()
        units["mean"] = plain.mean_direction(layer, region)
        scores = {name: plain.log_odds("test", layer, region, unit) for name, unit in units.items()}
        scoring += (time.perf_counter() - start) * (REGIONS - 1) * len(SCORED)
        scores["das"]["swapped_control"] = scores.pop("das control")["swapped_control"]
        for direction, by_condition in scores.items():
            for condition, value in by_condition.items():
                log_odds[condition, direction, layer, region] = value
        step = plain.seconds_of_a_step(layer, region, args.sampled_steps)
        learning += step * args.das_steps * (REGIONS - 1) * 2  # DAS, and its control
    print(f"plain script: shared {shared:.1f} s, swaps {scoring:.0f} s, DAS {learning:.0f} s")
    return shared + scoring + learning, log_odds


def ours(args: argparse.Namespace, run: Path) -> tuple[float, LogOdds]:
    settings = {
        "target_tasks": TASK,
        "directions": ["whole", "probe", "mean", "random", "das"],
        "layers": args.layers,
        "das_steps": args.das_steps,
        "random_seed": SEED,
        "cuda": -1,
        "data_dir": args.data_dir.resolve(),
        "project_dir": run.parent,
        "run_dir": run,
    }
    overrides = json.dumps(settings, default=str)[1:-1]
    seconds, _ = timed("-m", "probing", "-c", "causalgym.conf", "-o", overrides)
    return seconds, {
        (row["condition"], row["direction"], row["layer"], row["region"]): row["metrics"][
            "log_odds"
        ]
        for row in Results.load(run).results
        if row["split"] == "test" and "direction" in row
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--layers", type=int, nargs="+", choices=range(7), default=[*range(7)])
    parser.add_argument("--das-steps", type=int, default=100)
    parser.add_argument("--sampled-steps", type=int, default=10, help="of the plain script's DAS")
    args = parser.parse_args()
    print(cpu_name())
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        seconds, our_log_odds = ours(args, run)
        plain_seconds, log_odds = plain_script(args, run)
    gap = max(abs(value - our_log_odds[cell]) for cell, value in log_odds.items())
    print(f"{len(log_odds)} log odds, of up to {max(log_odds.values()):.2f}, differ by {gap:.1e}")
    print(
        f"ours: {seconds:.0f} s = {seconds / plain_seconds:.2f} x the plain script's "
        f"{plain_seconds:.0f} s (extrapolated from {len(args.layers)} of its "
        f"{len(args.layers) * (REGIONS - 1)} cells, and {args.sampled_steps} steps of DAS in each)"
    )
    return int(not gap <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
