"""`results.json`, and jiant's line in `results.tsv`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from probing.atomic import write_text
from probing.errors import UserError
from probing.stored import read_json
from probing.version import VERSION

FORMAT_VERSION = 1
FILE_NAME = "results.json"

Row = dict[str, Any]
_STORED = ("run", "settings", "tasks", "results")


@dataclass
class Results:
    run: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    """Those of the whole run that determine what is trained."""
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)
    results: list[Row] = field(default_factory=list)
    folder: Path = field(default=Path(), compare=False)
    """Where the run is."""

    @classmethod
    def load(cls, path: Path) -> "Results":
        """From the file, or from the run's folder."""
        path = path / FILE_NAME if path.is_dir() else path
        stored = read_json(path, FORMAT_VERSION)
        try:
            results = cls(**{key: stored[key] for key in _STORED}, folder=path.parent)
            results.table(), results.averages()
        except KeyError as error:
            raise UserError(f"{path}: not a whole results file; it lacks {error}") from error
        except (TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{path}: not a results file, or damaged ({error})") from error
        return results

    def save(self, path: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, "version": VERSION}
        stored |= {key: getattr(self, key) for key in _STORED}
        write_text(path, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")

    def table(self) -> list[dict[str, Any]]:
        """A flat dict for each row, as `pandas.DataFrame` takes: `run`, `task`, `split`, `layer`,
        `condition`, `seed`, `n`, the metrics, and the main metric's interval, `low` and `high`."""
        return [
            {"run": self.run}
            | {key: row[key] for key in ("task", "split", "layer", "condition", "seed", "n")}
            | row["metrics"]
            | dict(zip(("low", "high"), row.get("interval", ()), strict=False))
            for row in self.results
        ]

    def __repr__(self) -> str:
        return f"<Results of {list(self.tasks)} in {self.folder}>"

    def drop(self, task: str) -> None:
        self.tasks.pop(task, None)
        self.results = [row for row in self.results if row["task"] != task]

    def rows(self, task: str, split: str) -> list[Row]:
        """Those of the plain probe."""
        wanted = task, split, "probe"
        return [r for r in self.results if (r["task"], r["split"], r["condition"]) == wanted]

    def headlines(self, split: str = "val") -> dict[str, Row]:
        """For each task, the row of the first seed's best layer on validation."""
        return {
            name: row
            for name, task in self.tasks.items()
            for row in self.rows(name, split)
            if (row["layer"], row["seed"]) == (task["best"]["layer"], task["best"]["seed"])
        }

    def averages(self, split: str = "val") -> dict[str, float]:
        """Of the target tasks' validation metrics: weighted by count, and plain."""
        rows = self.headlines(split)
        rows = {k: row for k, row in rows.items() if self.tasks[k].get("is_target", True)} or rows
        scores = [row["metrics"][self.tasks[name]["metric"]] for name, row in rows.items()]
        if not scores:
            return {}
        is_bleu = [self.tasks[name]["metric"] == "bleu" for name in rows]
        scores = [
            score / 100 if bleu else score for score, bleu in zip(scores, is_bleu, strict=True)
        ]
        counts = [row["n"] for row in rows.values()]
        return {"micro_avg": fmean(scores, counts), "macro_avg": fmean(scores)}

    def summary_line(self) -> str:
        scores = self.averages() | {
            f"{name}_{metric}": value
            for name, row in self.headlines().items()
            for metric, value in row["metrics"].items()
        }
        return f"{self.run}\t" + ", ".join(f"{key}: {value:.3f}" for key, value in scores.items())


def update_summary(path: Path, results: Results) -> None:
    """Put the run's line in the experiment's table, in place of any it had. Runs may share it."""
    from filelock import FileLock

    with FileLock(path.with_name(f".{path.name}.lock")):
        text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
        lines = text.splitlines()
        ours = [line.startswith(f"{results.run}\t") for line in lines]
        place = ours.index(True) if any(ours) else len(lines)
        lines = [line for line, mine in zip(lines, ours, strict=True) if not mine]
        if results.headlines():
            lines.insert(place, results.summary_line())
        write_text(path, "".join(f"{line}\n" for line in lines))
