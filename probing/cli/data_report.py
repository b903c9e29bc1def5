"""What `probing data check` prints."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.table import Column, Table

from probing.data.corpus import Corpus
from probing.data.records import EdgeRecord, Record
from probing.data.summary import Summary
from probing.data.textfile import shown

_MAX_LABELS = 20
_TARGETS_PER_SAMPLE = 3


def plain_console() -> Console:
    """A console that prints users' text as it is, and breaks no path over two lines."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_summary(name: str, corpus: Corpus, summary: Summary) -> None:
    console = plain_console()
    console.print(name, style="bold")
    for split in corpus.splits:
        console.print(f"  {split}: {corpus.describe(split)}")
    console.print(_counts(summary), _labels(summary), soft_wrap=False)
    console.print("Samples")
    for record in summary.reference.samples:
        console.print("\n".join(_sample(record)))
    for notice in corpus.notices:
        console.print(f"Note: {notice}")
    for warning in _warnings(summary):
        console.print(f"Warning: {warning}", style="yellow")
    console.print()


def _table(first: str, *numbers: str) -> Table:
    columns = (Column(header, justify="right", overflow="fold") for header in numbers)
    return Table(Column(first, overflow="fold"), *columns)


def _counts(summary: Summary) -> Table:
    table = _table("", *summary.splits)
    splits = summary.splits.values()
    is_edge = bool(summary.reference.span_counts)
    table.add_row("sentences", *(f"{split.sentences:,}" for split in splits))
    table.add_row("words", *(f"{split.words:,}" for split in splits))
    if is_edge:
        table.add_row("targets", *(f"{split.targets:,}" for split in splits))
        table.add_row("sentences with no target", *(f"{s.without_targets:,}" for s in splits))
    table.add_row("labels", *(f"{len(split.labels):,}" for split in splits))
    accuracies = map(summary.majority_accuracy, summary.splits)
    table.add_row(
        "majority baseline, accuracy",
        *("unlabelled" if x is None else f"{x:.4f}" for x in accuracies),
    )
    if summary.is_multi_label:
        table.add_row(
            "majority baseline, F1", *(f"{summary.majority_f1(x):.4f}" for x in summary.splits)
        )
    return table


def _labels(summary: Summary) -> Table:
    table = _table("label", *summary.splits)
    counts = [split.labels for split in summary.splits.values()]
    ranked = [label for label, _ in sum(counts, Counter()).most_common()]
    for label in ranked[:_MAX_LABELS]:
        table.add_row(
            label if label.isprintable() else repr(label), *(f"{c[label]:,}" for c in counts)
        )
    if rest := ranked[_MAX_LABELS:]:
        totals = (sum(count[label] for label in rest) for count in counts)
        table.add_row(f"({len(rest):,} more)", *(f"{total:,}" for total in totals))
    return table


def _sample(record: Record) -> Iterator[str]:
    if not isinstance(record, EdgeRecord):
        texts = (shown(text) for text in (record.text, record.pair) if text is not None)
        yield f"  {' + '.join(texts)} -> {shown(record.label)}"
        return
    yield f"  {shown(' '.join(record.words))}"
    for target in record.targets[:_TARGETS_PER_SAMPLE]:
        spans = (f"[{a}, {b}] {shown(' '.join(record.words[a:b]))}" for a, b in target.spans)
        yield f"    {', '.join(spans)} -> {', '.join(map(shown, target.labels)) or 'no label'}"


def _warnings(summary: Summary) -> Iterator[str]:
    for overlap in summary.overlaps():
        size = summary.splits[overlap.later].sentences
        if overlap.identical:
            yield f"{overlap.earlier} and {overlap.later} are identical ({size:,} sentences)"
        else:
            yield (
                f"{overlap.later} overlaps {overlap.earlier}: {overlap.sentences:,} of its "
                f"{size:,} sentences ({overlap.sentences / size:.1%}) are there too"
            )
    for split in summary.splits if "train" in summary.splits else ():
        if unseen := summary.unseen_labels(split):
            yield (
                f"{split} has labels that train lacks, so {unseen.total():,} of its answers will "
                f"be scored as misses: {shown(list(unseen))}"
            )
