"""A task's vectors as arrays, for scikit-learn and the like."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from probing.api.experiments import Files, configure
from probing.data.opening import open_corpus
from probing.data.records import LABELLED
from probing.encoder.sites import Site, layer_key
from probing.errors import UserError
from probing.experiment.startup import after_pretraining, build_tasks, open_encoder
from probing.probes.examples import Examples
from probing.probes.feed import VectorFeed, request_for
from probing.probes.labelling import LabellingTask
from probing.probes.specs import plan_probes


@dataclass(frozen=True)
class Vectors:
    layers: dict[int, np.ndarray]
    """By layer, [targets, width] in fp32, in the file's order."""
    labels: np.ndarray
    """[targets] of names or of real values; for a multi-label task, [targets, labels] of 0 and 1.
    Empty for an unlabelled test set."""
    label_names: tuple[str, ...]
    """A multi-label task's columns: the training set's labels, then any new in this split."""
    sentences: np.ndarray
    """[targets]: a number shared by the targets of one sentence, for grouped cross-validation."""
    rows: np.ndarray
    """[targets]: the number of each one's record in its file, from 0."""


def get_vectors(
    task: str,
    split: str = "train",
    config: Files = "base.conf",
    overrides: str = "",
    *,
    model: Any = None,
    tokenizer: Any = None,
    tasks: Mapping[str, Mapping[str, Any]] | None = None,
    **settings: Any,
) -> Vectors:
    """Give a frozen encoder's vector for each target of a task, through the activation store.

    Args:
        task: An edge or sentence task's name.
        split: `train`, `val` or `test`; or `all`, for every row of its files in that order, with
            none held out. The other arguments are those of `run`. The setting `layers` defaults to
            all, and `sites` must name one; its heads stand side by side.

    Returns:
        The unstandardised vectors, and their labels. A span is the mean of its pieces, two spans
        stand side by side, and a sentence is pooled by `pool_type`.

    Example:
        >>> probing.get_vectors("generated-pos", model="gpt2", layers=[6]).layers[6].shape
    """
    loaded, encoder = configure(config, overrides, model, tokenizer, tasks, settings, task)
    if loaded.phases.target_tasks != (task,):
        raise UserError(f"{task} is a group; name one task")
    own, paths = loaded.tasks[task], loaded.paths
    if own.records not in LABELLED:
        raise UserError(f"{task} is of kind {own.kind}; only edge and sentence tasks have vectors")
    if own.view.sites[1:]:
        raise UserError(
            f"get_vectors takes one site, and `sites` is {list(own.view.sites)}; set one"
        )
    corpus = open_corpus(task, own.records, own.data, paths.data_dir)
    if split == "all" and corpus.holds_out:  # cross-validation holds nothing out
        corpus = open_corpus(
            task, own.records, own.data.model_copy(update={"folds": 2}), paths.data_dir
        )
    splits = (
        [each for each in corpus.splits if each != "val" or not corpus.folds]
        if split == "all"
        else [split]
    )
    if splits[0] not in corpus.splits:
        raise UserError(
            f"{task} has no split {split!r}; it has {', '.join(corpus.splits)}, and all"
        )
    with open_encoder(loaded, encoder) as unshaped:
        read = after_pretraining(loaded, unshaped)
        if read is unshaped and loaded.pretrains_encoder:
            raise UserError(
                f"{paths.run_dir} has no pretrained encoder yet; run the config first, or pass "
                "pretrain_tasks=[] for the vectors of input_module itself"
            )
        built = cast(LabellingTask, build_tasks(loaded, {task: corpus}, read.encoder, {})[task])
        specs = plan_probes(
            own.view.model_copy(update={"layers": own.view.layers or "all"}), [0], read.encoder
        )
        parts = [built.splits[each] for each in splits]
        requests = [request_for(built, examples, specs) for examples in parts]
        read.prepare(requests)
        found: dict[int, list[np.ndarray]] = {n: [] for n in requests[0].selection.layers}
        for examples, request in zip(parts, requests, strict=True):
            feed = VectorFeed(built, examples, read, request)
            for batch in map(feed.batch, feed.scoring_batches(own.training)):
                for number, blocks in found.items():
                    vectors = built.represent(batch[layer_key(number)].float(), batch)
                    blocks.append(vectors[batch["target_mask"]].cpu().numpy())
    lengths = np.concatenate([examples.targets.lengths for examples in parts])
    layers = {Site.of(n).layer: np.concatenate(found.pop(n)) for n in list(found)}
    names = tuple(dict.fromkeys(name for examples in parts for name in examples.label_names))
    rows = [
        i if record.number < 0 else record.number
        for each in splits
        for i, record in enumerate(corpus.read(each))
        for _ in getattr(record, "targets", [record])
    ]
    sentences = np.repeat(np.arange(len(lengths)), lengths)
    return Vectors(layers, _labels(built, parts, names), names, sentences, np.array(rows))


def _labels(task: LabellingTask, parts: list[Examples], names: tuple[str, ...]) -> np.ndarray:
    """Beside labelled splits, an unlabelled one has empty names, NaN, or no 1."""
    labelled = [each for each in parts if not each.notes.get("unlabelled")]
    if not labelled:
        return np.empty(0, str if task.labels else float)
    if not task.labels:
        values = [each.gold_rows().numpy() * (1 if each.label_names else np.nan) for each in parts]
        return (
            np.concatenate(values).squeeze(1)
            if task.scheme.outputs == 1
            else np.concatenate(values)
        )
    if task.schema["multi_label"] or any((each.labels.lengths != 1).any() for each in labelled):
        return np.concatenate([each.relabel(names).gold_rows().numpy() for each in parts]).astype(
            np.int8
        )
    spelt = (np.array(each.label_names)[each.labels.values] for each in parts)
    return np.concatenate(
        [x if len(x) else [""] * each.count() for x, each in zip(spelt, parts, strict=True)]
    )
