"""A probe's confusions, and its worst errors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from probing.core.objectives import Objective
from probing.core.targets import Targets

_CONFUSIONS, _ERRORS, _BLOCK = 200, 20, 4096


def find_mistakes(
    targets: Targets,
    labels: Sequence[str],
    objective: Objective,
    logits: np.ndarray,
    quoted: Iterator[dict[str, Any]],
) -> dict[str, Any]:
    """`logits` and `quoted` have a row for each target."""
    confusions: Counter[tuple[str, str]] = Counter()
    worst: list[tuple[float, int, list[str], list[str]]] = []
    for start in range(0, len(logits), _BLOCK):
        scores = torch.from_numpy(logits[start : start + _BLOCK])
        gold = targets.gold_rows(start, start + _BLOCK)
        losses = objective.losses(scores, gold[:, : scores.shape[1]]).tolist()
        for target, (loss, row) in enumerate(
            zip(losses, objective.decide(scores).numpy(), strict=True), start
        ):
            wanted = [targets.label_names[i] for i in targets.labels[target]]
            if not labels:
                worst.append((loss, target, wanted, [f"{value:.4g}" for value in row]))
            elif set(given := [labels[i] for i in row.nonzero()[0]]) != set(wanted):
                worst.append((loss, target, wanted, given))
                missed, extra = set(wanted) - set(given), set(given) - set(wanted)
                if len(missed) == len(extra) == 1:
                    confusions[missed.pop(), extra.pop()] += 1
                else:
                    confusions.update((label, "(none)") for label in sorted(missed))
                    confusions.update(("(none)", label) for label in sorted(extra))
        worst = sorted(worst, key=lambda error: -error[0])[:_ERRORS]

    chosen = {target for _, target, *_ in worst}
    quotes = enumerate(islice(quoted, max(chosen, default=-1) + 1))
    texts = {target: quote for target, quote in quotes if target in chosen}
    return {
        "confusions": [
            {"gold": wanted, "predicted": given, "n": n}
            for (wanted, given), n in confusions.most_common(_CONFUSIONS)
        ],
        "errors": [
            {**texts[target], "gold": wanted, "predicted": given, "loss": loss}
            for loss, target, wanted, given in worst
        ],
    }
