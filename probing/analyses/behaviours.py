"""What a language model does, measured untouched and under interventions."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probing.activations.cloze import Cloze, Row, left_to_right, masked
from probing.activations.frozen import Activations
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.encoder.interventions import Intervention
from probing.errors import UserError
from probing.files.hashing import derive_seed, digest
from probing.probes.pairs import PairsTask
from probing.probes.trial import Sweep

_MASKED_SHARE = 0.15


class Behaviour(NamedTuple):
    name: str
    metric: str
    n: int
    terms: np.ndarray
    """[1 + interventions, rows, 2], the untouched model's first."""
    unit_keys: np.ndarray
    signed: str


def behaviours_of(
    sweep: Sweep, activations: Activations, interventions: Sequence[Intervention]
) -> Iterator[Behaviour]:
    """Each task that is named, alone or in a group; and each group, with its tasks' pairs
    pooled."""
    done: dict[str, Behaviour] = {}
    for name, tasks in sweep.behaviours.items():
        if not tasks:
            yield _own_loss(name, sweep, activations, interventions)
        for task in (task for task in tasks if task.name not in done):
            done[task.name] = _preference(task, activations, interventions)
            yield done[task.name]
        if tasks and name not in done:
            parts = [done[task.name] for task in tasks]
            terms = np.concatenate([part.terms for part in parts], axis=1)
            keys = np.concatenate([part.unit_keys for part in parts])
            signed = f"|behaviour:{digest([part.signed for part in parts])[:8]}{tasks[0].signed()}"
            yield Behaviour(name, "accuracy", len(keys), terms, keys, signed)


def _preference(
    task: PairsTask, activations: Activations, interventions: Sequence[Intervention]
) -> Behaviour:
    pairs = task.splits[split := task.scored_splits[0]]
    terms = task.terms(task.scores(activations, pairs, interventions))
    made_from = digest(task.corpus.digest(split), activations.language_model.head_digest)
    signed = f"|behaviour:{made_from[:8]}{task.signed()}"
    return Behaviour(task.name, task.metric, len(pairs), terms, pairs.unit_keys(), signed)


def _own_loss(
    name: str, sweep: Sweep, activations: Activations, interventions: Sequence[Intervention]
) -> Behaviour:
    """On the validation texts as the probe reads them, each cut to the model's limit."""
    texts, model = sweep.splits["val"].texts, activations.language_model
    rows = list(_questions(texts, activations.encoder))
    counts = np.array([len(row.reads) for row in rows])
    if not counts.any():
        raise UserError(
            f"{sweep.task.name}: no text in val has a piece to predict; set `behaviours`"
        )
    nats = model.log_probabilities(Cloze.of(rows, len(rows)), interventions, "Scoring the text")
    terms = np.stack([-nats / math.log(2), np.broadcast_to(counts, nats.shape)], axis=-1)
    scoring = "log-probability" if activations.encoder.windows.causal else "masked-15%"
    signed = f"|behaviour:{model.head_digest[:8]}|scoring:{scoring}"
    return Behaviour(name, "loss_bits", int(counts.sum()), terms, texts.keys, signed)


def _questions(texts: Texts, encoder: Encoder) -> Iterator[Row]:
    """A decoder predicts each piece after the first. A masked model predicts a seeded 15% of each
    text's, and at least one, all of them masked at once."""
    windows, random = encoder.windows, np.random.default_rng(derive_seed("masks"))
    for slot in range(len(texts)):
        ids = texts.ids[slot].tolist()
        if windows.causal:
            yield left_to_right(ids[: windows.size], slot)
            continue
        del ids[windows.size - windows.suffix : len(ids) - windows.suffix]
        own = np.arange(windows.prefix, len(ids) - windows.suffix)
        chosen = random.permutation(own)[: max(1, round(_MASKED_SHARE * len(own)))].tolist()
        yield masked(ids, chosen, chosen, encoder.tokenizer.mask_token_id, slot)
