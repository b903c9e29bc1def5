"""Whether a held-out split has the labels that it takes to score a probe."""

from collections.abc import Collection, Sequence

from probing.core.targets import Targets
from probing.data.formats.values import hidden_label
from probing.data.textfile import shown

_LISTED = 10


def placeholder(test: Targets, known: Collection[str], *, real: bool) -> str | None:
    """The stand-in for a test set's hidden labels, such as GLUE's -1."""
    return hidden_label(test.label_counts(), len(test), known, real=real)


def coverage_notice(split: str, targets: Targets, learnt: Sequence[str]) -> str | None:
    """`learnt` are the classes that the probe was trained on; none for real values."""
    counts = targets.label_counts()
    missing = [label for label in learnt if label not in counts]
    if counts and all(count == len(targets) for count in counts.values()):
        lacking = f" and none has {_listed(missing)}" if missing else ""
        return (
            f"every target in {split} has {_listed(list(counts))}{lacking}, so its scores can't "
            "tell a probe from a constant answer"
        )
    if missing:
        return f"no target in {split} has {_listed(missing)}, which its scores therefore don't test"
    return None


def _listed(labels: Sequence[str]) -> str:
    more = f" or {len(labels) - _LISTED} more" if len(labels) > _LISTED else ""
    return f"the label{'s' * (len(labels) > 1)} {', '.join(map(shown, labels[:_LISTED]))}{more}"
