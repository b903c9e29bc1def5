"""The usual job on a decoder, as whole processes: every layer's probe of 600 + 300 sentences.

    python scripts/benchmark_decoder.py --data-dir DATA --lmprobe

DATA holds X-Probe's xprobe_en/past_present/{va,te}.txt, gzipped or not. Ours is timed against a
plain script (sorted batches, then scikit-learn on each layer) and, if installed, against lmprobe.
With --against it is timed in turn with another checkout instead.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import fmean

import xprobe
from benchmark_sweep import ROOT, cpu_name, rival, stages_in, timed

from probing.results.file import Results

VARIANTS = {"folds": "folds=5", "sites": "sites=[residual, attention, mlp, heads]"}


def write_data(data: Path, folder: Path, training: int) -> list[Path]:
    """A label, a tab and a sentence on each line."""
    (source,) = xprobe.rewrite(data / "xprobe_en", folder, ["past_present"], limit=training)
    lines = source.read_text(encoding="utf-8").splitlines()
    for mark in "tr", "va":
        own = (line[3:] for line in lines if line.startswith(mark))
        (folder / f"{mark}.tsv").write_text("\n".join(own) + "\n", encoding="utf-8")
    return [folder / "tr.tsv", folder / "va.tsv"]


def ours(
    model: str, files: list[Path], name: str, more: str = "", checkout: Path = ROOT
) -> tuple[float, Results]:
    """With an empty store. Under `folds`, the second file is the test set."""
    folder = files[0].parent / name
    task = {"kind": "sentence", "train": files[0], "test" if "folds" in more else "val": files[1]}
    task |= {"header": 0, "label_column": 0, "text_column": 1, "quoting": 0}
    settings = {"input_module": model, "project_dir": folder, "run_dir": folder / "run", "t": task}
    fixed = "target_tasks=t, classifier=log_reg, layers=all, cuda=-1"
    overrides = ", ".join([json.dumps(settings, default=str)[1:-1], fixed, more])
    seconds, _ = timed("-m", "probing", "-c", "base.conf", "-o", overrides, cwd=checkout)
    return seconds, Results.load(folder / "run")


def against_checkout(model: str, files: list[Path], other: Path, repeats: int) -> None:
    """The two take turns to go first."""
    totals = dict.fromkeys([ROOT, other], 0.0)
    for turn in range(repeats):
        for number, checkout in enumerate([other, ROOT] if turn % 2 else [ROOT, other]):
            name = f"turn-{turn}-{number}"
            seconds, results = ours(model, files, name, checkout=checkout)
            totals[checkout] += seconds
            accuracy = fmean(row["metrics"]["accuracy"] for row in results.rows("t", "val"))
            encoding = stages_in(files[0].parent / name / "run")["encoding"]
            print(
                f"{checkout}: {seconds:.1f} s, encoding {encoding:.1f} s, "
                f"mean accuracy {accuracy:.4f}",
                flush=True,
            )
    print(f"ours: {totals[ROOT] / totals[other]:.3f} x the other checkout's")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--lmprobe", action="store_true", help="time that too")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=[])
    parser.add_argument("--against", type=Path, help="another checkout, to time in turn with this")
    parser.add_argument("--repeats", type=int, default=2, help="of each side, with --against")
    parser.add_argument("--sentences", type=int, default=600, help="for training")
    args = parser.parse_args()
    print(cpu_name())
    with tempfile.TemporaryDirectory() as name:
        files = write_data(args.data_dir.resolve(), Path(name), args.sentences)
        if args.against:
            against_checkout(args.model, files, args.against, args.repeats)
            return
        os.environ["LMPROBE_CACHE_DIR"] = f"{name}/lmprobe"
        plain, found = rival("decoder", args.model, files)
        print(f"plain script: {plain:.1f} s, mean accuracy {fmean(found['val']):.4f}")
        seconds, results = ours(args.model, files, "plain")
        accuracy = fmean(row["metrics"]["accuracy"] for row in results.rows("t", "val"))
        print(f"ours: {seconds:.1f} s = {seconds / plain:.2f} x that, mean accuracy {accuracy:.4f}")
        for variant in args.variants:
            longer, _ = ours(args.model, files, variant, VARIANTS[variant])
            print(f"with {VARIANTS[variant]}: {longer:.1f} s = {longer / seconds:.2f} x without")
        if args.lmprobe:
            theirs, found = rival("lmprobe", args.model, files)
            print(
                f"lmprobe: {theirs:.1f} s, so ours is {seconds / theirs:.2f} x that; "
                f"mean accuracy {fmean(found['val']):.4f}"
            )


if __name__ == "__main__":
    main()
