"""Online code length (Voita and Titov 2020): the bits that send the labels, given the vectors."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from probing.analyses.base import Analysis
from probing.analyses.measurements import Measure
from probing.core.job import Job, Predictor
from probing.core.scoring import Schema
from probing.core.targets import Targets
from probing.core.work import Label, Outcomes
from probing.errors import UserError

FRACTIONS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1.0)
_UNIFORM_WEIGHT = 1 / 16


class CodeLength(Analysis):
    """The shuffled training set is cut into blocks, and each is encoded by a probe that was fitted
    on the blocks before it."""

    def check(self) -> None:
        task = self.setup.task
        if not task.labels:
            raise UserError(f"{task.name}: the mdl analysis needs classes, not real-valued labels")

    def jobs(self) -> Iterator[Job]:
        setup = self.setup
        for seed in setup.seeds:
            for block, partition in enumerate(setup.splitter.online_blocks(seed, FRACTIONS), 1):
                for reading in setup.readings:
                    label = Label("mdl", reading.site, seed).with_details(block=block)
                    yield setup.job(label, reading, partition)

    def rows(self, jobs: Sequence[Job], outcomes: Outcomes) -> Iterator[Measure]:
        schema = self.setup.task.schema
        coded: dict[Label, list[dict[str, float]]] = {}
        coders: dict[Label, list[Predictor]] = {}
        for label, (job,), logits in self.setup.predict(jobs, outcomes, "train"):
            sample = job.scored["train"]
            block = sample.split_targets.take(np.sort(sample.rows))
            bits = block_bits(float(target_bits(logits, block, schema).sum()), len(block), schema)
            whole_code = label._replace(details=())
            coded.setdefault(whole_code, []).append({"n": len(block), "bits": bits})
            coders.setdefault(whole_code, []).append(job)
        total = len(self.setup.splitter.training.rows)
        for label, blocks in coded.items():
            sent = int(sum(block["n"] for block in blocks))
            metrics = code_length([block["bits"] for block in blocks], sent, total, schema)
            yield Measure("train", label, total, metrics, coders[label], {"blocks": blocks})


def target_bits(logits: np.ndarray, targets: Targets, schema: Schema) -> np.ndarray:
    """-log2 p(label) of each. Sigmoid scores of a single-label task are normalised to sum to 1."""
    scores = torch.from_numpy(logits).double()
    gold = targets.gold_rows()[:, : scores.shape[1]]
    if schema["multi_label"]:
        nats = -torch.nn.functional.logsigmoid(torch.where(gold > 0, scores, -scores))
    else:
        if schema["loss"] == "sigmoid":
            scores = torch.nn.functional.logsigmoid(scores)
        nats = -scores.log_softmax(dim=-1) * gold
    return nats.sum(dim=-1).numpy() / math.log(2)


def block_bits(probe_bits: float, count: int, schema: Schema) -> float:
    """A block's length under a mixture of its probe's code and the uniform code. A probe that has
    seen a few rows can be sure and wrong, at any cost. The mixture takes at most 4 bits more than
    the uniform code, and at most 0.1 more than the probe's."""
    by_probe = math.log2(1 - _UNIFORM_WEIGHT) - probe_bits
    by_uniform = math.log2(_UNIFORM_WEIGHT) - count * _uniform_bits(schema)
    return -float(np.logaddexp2(by_probe, by_uniform))


def code_length(bits: Sequence[float], coded: int, total: int, schema: Schema) -> dict[str, float]:
    """`bits` send `coded` of the `total` targets. The rest, the first block, goes in the uniform
    code."""
    uniform = _uniform_bits(schema)
    length = (total - coded) * uniform + sum(bits)
    return {"codelength_bits": length, "compression": total * uniform / length}


def _uniform_bits(schema: Schema) -> float:
    """A target's: log2(K), or K if it may have any set of the K labels."""
    classes = len(schema["labels"])
    return classes if schema["multi_label"] else math.log2(classes)
