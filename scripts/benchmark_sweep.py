"""A sweep's whole-process wall time on the CPU, over the floor: one bare forward pass.

    python scripts/benchmark_sweep.py upos --data-dir DATA --warm --scikit-learn

DATA holds ud_english_ewt/ (`probing data download ewt-upos`) and, for `sentences`, X-Probe's
English tasks as xprobe_en/<task>/{va,te}.txt, gzipped or not.
"""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import xprobe
from sweep_rivals import read_conllu

from probing.results.file import Results

ROOT = Path(__file__).resolve().parent.parent
SENTENCE_TASKS = ("bigram_shift", "past_present", "subj_number", "obj_number", "sentence_length")
DEPENDENCY_EPOCHS = 5
WORK = {
    "upos": ("base.conf", "target_tasks=ewt-upos, classifier=log_reg"),
    "analyses": (
        "base.conf",
        "target_tasks=ewt-upos, classifier=log_reg, seeds=[1, 2, 3], "
        "analyses=[control, mdl, baselines, cumulative]",
    ),
    "dependencies": (
        "base_edgeprobing.conf",
        f"target_tasks=ewt-deprel, max_epochs={DEPENDENCY_EPOCHS}",
    ),
    "sentences": (
        "base.conf",
        f"classifier=log_reg, target_tasks={xprobe.task_names(SENTENCE_TASKS)}",
    ),
}


def ewt_files(data: Path) -> list[Path]:
    names = (f"en_ewt-ud-{split}.conllu" for split in ("train", "dev", "test"))
    return [xprobe.existing(data / "ud_english_ewt" / name) for name in names]


def thin_ewt(data: Path, folder: Path, every: int) -> None:
    """Copies one sentence in `every` to `folder`, which then serves as a data directory."""
    (folder / "ud_english_ewt").mkdir()
    for path in ewt_files(data):
        blocks = ("\n".join(map("\t".join, words)) for words in read_conllu(path)[::every])
        copy = folder / "ud_english_ewt" / path.name.removesuffix(".gz")
        copy.write_text("\n\n".join(blocks) + "\n\n", encoding="utf-8")


def timed(*arguments: Any, cwd: Path | None = None) -> tuple[float, str]:
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def rival(job: str, model: str, files: list[Path], *options: str) -> tuple[float, dict[str, Any]]:
    script = Path(__file__).with_name("sweep_rivals.py")
    seconds, output = timed(script, job, model, *files, *options)
    return seconds, json.loads(output.splitlines()[-1])


def stages_in(run: Path) -> dict[str, float]:
    """The seconds that a run's log gives for each of its stages."""
    log = (run / "log.log").read_text(encoding="utf-8")
    stages: dict[str, float] = defaultdict(float)
    for stage, spent in re.findall(r"DEBUG (\w+).* took ([\d.]+) s", log):
        stages[stage.lower()] += float(spent)
    return stages


def cpu_name() -> str:
    """With its threads and its widest instructions, as torch uses them."""
    listing = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else []
    name = names[0] if names else platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"


def ours(
    work: str, model: str, data: Path, folder: Path, name: str, floor: float, checkout: Path = ROOT
) -> float:
    """`python -m` takes the package from the `checkout` that it starts in."""
    config, overrides = WORK[work]
    paths = {"input_module": model, "data_dir": data, "project_dir": folder, "run_name": name}
    place = ", ".join(f"{key}={json.dumps(str(value))}" for key, value in paths.items())
    overrides += f", layers=all, cuda=-1, exp_name=benchmark, {place}"
    seconds, table = timed("-m", "probing", "-c", config, "-o", overrides, cwd=checkout)
    stages = stages_in(folder / "benchmark" / name)
    parts = {**stages, "imports, loading, reading and saving": seconds - sum(stages.values())}
    print(f"{work}, {name}: {seconds:.1f} s = {seconds / floor:.2f} x the floor")
    print("  " + ", ".join(f"{stage} {spent:.1f} s" for stage, spent in parts.items()))
    print(table if name == "cold" else "", flush=True)
    return seconds


def accuracies_in(run: Path) -> dict[tuple[str, str, int], float]:
    """The plain probes', by task, split and layer."""
    results = Results.load(run)
    return {
        (task, split, row["layer"]): row["metrics"][metric]
        for task in results.tasks
        for split in ("val", "test")
        for row in results.rows(task, split)
        for metric in ("acc", "accuracy")
        if row["condition"] == "probe" and metric in row["metrics"]
    }


def compare_fits(run: Path, other: Path) -> None:
    """Fitting includes pooling each target's vector from the store."""
    print(f"  fitting: {stages_in(run)['training'] / stages_in(other)['training']:.3f} x its")
    accuracies = accuracies_in(run)
    theirs = accuracies_in(other)
    differences = {key: accuracies[key] - theirs[key] for key in accuracies.keys() & theirs.keys()}
    (task, split, layer), largest = max(differences.items(), key=lambda item: abs(item[1]))
    print(f"  largest difference in accuracy: {100 * largest:+.3f} points", end=", ")
    print(f"on {task}'s {split} at layer {layer}\n")


def against_scikit_learn(model: str, files: list[Path], cold: float, run: Path) -> None:
    seconds, found = rival("scikit-learn", model, files)
    print(f"transformers + scikit-learn: {seconds:.1f} s = {seconds / cold:.1f} x ours, cold")
    for row, theirs in zip(Results.load(run).rows("ewt-upos", "val"), found["val"], strict=True):
        print(f"  layer {row['layer']}: ours {row['metrics']['acc']:.4f}, theirs {theirs:.4f}")


def against_jiant(model: str, files: list[Path], cold: float, run: Path) -> None:
    _, found = rival("jiant", model, files)
    layers = len(Results.load(run).rows("ewt-deprel", "val"))
    steps = layers * DEPENDENCY_EPOCHS * found["steps_per_epoch"]
    seconds = steps * found["seconds_per_step"]
    print(
        f"jiant's method: {found['seconds_per_step']:.2f} s a step over {found['steps']} steps; "
        f"extrapolated to {steps:,} steps, {seconds:,.0f} s = {seconds / cold:.1f} x ours, cold"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", nargs="+", choices=WORK)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--warm", action="store_true", help="run again, on the filled store")
    parser.add_argument("--scikit-learn", action="store_true", help="time that too, for upos")
    parser.add_argument("--every", type=int, default=1, help="use one in so many EWT sentences")
    parser.add_argument("--against", type=Path, help="another checkout, to time in turn with this")
    parser.add_argument("--keep", type=Path, help="move the runs and their stores here")
    args = parser.parse_args()
    print(cpu_name())
    floors: dict[str, float] = {}
    for work in args.work:
        with tempfile.TemporaryDirectory() as name:
            folder, data = Path(name), args.data_dir.resolve()
            if work == "sentences":
                files = xprobe.rewrite(data / "xprobe_en", folder, SENTENCE_TASKS)
                corpus, data = "X-Probe", folder
            else:
                if args.every > 1:
                    thin_ewt(data, folder, args.every)
                    data = folder
                corpus, files = "EWT", ewt_files(data)
            if corpus not in floors:
                _, found = rival("floor", args.model, files)
                floors[corpus] = found["seconds"]
                print(f"floor, {corpus}: {floors[corpus]:.1f} s for {found['pieces']:,} pieces")
            times = {}
            for state in ["cold", "warm"] if args.warm else ["cold"]:
                times[state] = ours(work, args.model, data, folder, state, floors[corpus])
                if args.against:
                    print(f"From {args.against}:")
                    place = folder / "other", state, floors[corpus], args.against
                    other = ours(work, args.model, data, *place)
                    print(f"{work}, {state}: {times[state] / other:.3f} x the other checkout's")
                    runs = (each / "benchmark" / state for each in (folder, folder / "other"))
                    compare_fits(*runs)
            cold = times["cold"]
            run = folder / "benchmark" / "cold"
            if work == "upos" and args.scikit_learn:
                against_scikit_learn(args.model, files, cold, run)
            if work == "dependencies":
                against_jiant(args.model, files, cold, run)
            if args.keep:
                args.keep.mkdir(parents=True, exist_ok=True)
                shutil.move(folder, args.keep / work)
                folder.mkdir()


if __name__ == "__main__":
    main()
