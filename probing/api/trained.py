"""A trained probe, applied to new sentences."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from probing.data.corpus import GivenCorpus
from probing.data.notices import log_notices
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import sorted_batches
from probing.encoder.interventions import Intervention
from probing.encoder.sites import LEXICAL, Site
from probing.encoder.task_module import ProbeSet
from probing.errors import UserError
from probing.experiment.config import TaskConfig
from probing.experiment.kinds import KINDS
from probing.probes import span_options
from probing.probes.edge import each_word
from probing.probes.heads import Probe
from probing.probes.labelling import LabellingTask
from probing.probes.labels import positive_class
from probing.probes.linear import LinearMap, raw_map
from probing.probes.saved import SavedProbe
from probing.probes.specs import build_probe
from probing.training.evaluation import compute_outputs
from probing.training.feeds import TokenFeed

_PIECES = 2048


@dataclass(frozen=True, repr=False)
class TrainedProbe:
    """What `load_probe` returns."""

    _config: TaskConfig
    _saved: SavedProbe
    _encoder: Encoder
    _placement: Placement

    @property
    def labels(self) -> list[str]:
        """The columns of `predict_proba`; none if the labels are real values."""
        return list(self._saved.schema["labels"])

    @property
    def layer(self) -> int | str:
        return self._saved.layer

    @property
    def site(self) -> str:
        return self._saved.spec.place.site

    @property
    def head(self) -> int | None:
        return self._saved.head

    @property
    def weight(self) -> np.ndarray:
        """[outputs, width], for the raw vectors that `get_vectors` gives. Two classes have one
        output, for `positive_label`. A head's probe has zeros at the other heads."""
        return self._map[0]

    @property
    def bias(self) -> np.ndarray:
        """[outputs], so that `vectors @ weight.T + bias` is `score`."""
        return self._map[1]

    def __repr__(self) -> str:
        return f"<Probe for {self._config.name} at layer {self._saved.spec.place}>"

    def predict(self, sentences: Sequence[Any], spans: Sequence[Any] | None = None) -> list[Any]:
        """Apply the probe to new text.

        Args:
            sentences: For a sentence task, strings, pairs of strings, or chats. For an edge or a
                structural task, lists of words, or strings of words and spaces.
            spans: For an edge task, a list of targets for each sentence. A target is
                `(start, end)` in words, half-open, or a pair of those. Under `pool_over = span`, a
                range of characters for each text.

        Returns:
            For each target: its label; under the sigmoid loss a list of labels; or its value. Of a
            structural probe, for each sentence: its tree's edges, or its words' depths.

        Example:
            >>> probe.predict(["the dogs bark"], [[(1, 2), (2, 3)]])
        """
        task = self._task(sentences, spans)
        return task.answers(task.splits["test"], self._logits(task, self._module(task)))

    def predict_proba(
        self, sentences: Sequence[Any], spans: Sequence[Any] | None = None
    ) -> np.ndarray:
        """Like `predict`, but return the probabilities of `labels`, as [targets, labels]."""
        if not self.labels:
            raise UserError(
                "this probe predicts real values or trees, not probabilities; use predict"
            )
        task = self._task(sentences, spans)
        logits = self._logits(task, self._module(task))
        return task.scheme.objective.predict(torch.from_numpy(logits)).numpy()

    def score(
        self, texts: Sequence[Any], per_token: bool = False, *, spans: Sequence[Any] | None = None
    ) -> Any:
        """Give the probe's logits for new texts or chats; for real labels, its values.

        Args:
            texts, spans: As `predict` takes them. Without `spans`, an edge probe reads every word.
            per_token: Apply the probe to each piece by itself, pooled or not.

        Returns:
            [targets, outputs]; two classes have one output. With `per_token`, a list of
            [pieces, outputs] for each text, whose rows go with `pieces`. Of a structural probe, a
            list of each sentence's distances or depths.

        Example:
            >>> list(zip(probe.pieces([chat])[0], probe.score([chat], per_token=True)[0]))
        """
        task = self._task(texts, spans, reads_all=per_token, every_word=True)
        probe, examples = self._module(task), task.splits["test"]
        if isinstance(classifier := getattr(probe.head, "classifier", None), LinearMap):
            classifier.floor_from = 0
        if not per_token:
            return task.measures(examples, self._logits(task, probe))
        if self._saved.schema.get("spans", 1) > 1 or not task.has_majority:
            raise UserError("this probe reads two spans or a tree, so a piece alone has no score")
        return [task.measures(examples, each) for each in self._by_piece(task, probe)]

    def pieces(self, texts: Sequence[Any]) -> list[list[str]]:
        """For each text or chat, the pieces that the model reads, as text."""
        ids = self._task(texts, None, reads_all=True, every_word=True).splits["test"].texts.ids
        decode = self._encoder.tokenizer.decode
        return [[decode([piece]) for piece in ids[i].tolist()] for i in range(len(ids))]

    def steer(
        self, model: Any, scale: float = 1.0, *, label: str | int | None = None
    ) -> AbstractContextManager[None]:
        """While in use, add `scale` times the probe's unit direction at its layer, on every piece.

        Args:
            model: The run's model as transformers loads it, with or without a head. It is as it was
                afterwards, even after an error.
            scale: The probe's own logit moves by this times the norm of `weight`.
            label: Of many classes, the one whose direction it is; of several values, its number.

        Example:
            >>> with probe.steer(model, scale=4.0):
            ...     model.generate(**inputs)
        """
        site, unit = self._direction(label)
        edit = Intervention.steering(site, self._encoder.tap(site), scale * unit)
        return edit.applied(model, self._encoder.model.config.model_type)

    def ablate(self, model: Any, *, label: str | int | None = None) -> AbstractContextManager[None]:
        """Like `steer`, but project the direction out."""
        site, unit = self._direction(label)
        edit = Intervention.ablation(site, self._encoder.tap(site), unit)
        return edit.applied(model, self._encoder.model.config.model_type)

    @property
    def _positive(self) -> int | None:
        named = getattr(self._config.head, "positive_label", None)
        return positive_class(self._saved.schema, named)

    @cached_property
    def _map(self) -> tuple[np.ndarray, np.ndarray]:
        config, saved, schema = self._config, self._saved, self._saved.schema
        obstacle = "it learns a mix of layers" if saved.spec.mixes else config.head.why_not_linear()
        if obstacle or not isinstance(KINDS[config.kind].task, str):
            raise UserError(
                f"this probe has no single direction, as {obstacle or 'its kind is not built in'}; "
                "train one with classifier = log_reg or mass_mean"
            )
        terms = span_options.terms(getattr(config.head, "classifier_span_pooling", "")) or ("x",)
        terms *= schema.get("spans", 1)
        weight, bias = (each.numpy() for each in raw_map(saved.weights, terms))
        if (i := self._positive) is not None:
            weight, bias = (each[[i]] - each[[1 - i]] for each in (weight, bias))
        elif not self.labels:
            deviation = np.atleast_1d(schema["deviation"])
            weight, bias = weight * deviation[:, None], bias * deviation + schema["mean"]
        if saved.head is not None:
            heads = self._encoder.head_count(Site.of(saved.layers[0]).layer)
            whole = np.zeros((len(weight), len(terms), heads, weight.shape[1] // len(terms)))
            whole[:, :, saved.head] = weight.reshape(len(weight), len(terms), -1)
            weight = whole.reshape(len(weight), -1)
        return weight, bias

    def _direction(self, label: str | int | None) -> tuple[int, torch.Tensor]:
        """The probe's site, and its unit vector there."""
        (site, *others), weight = self._saved.layers, self.weight
        if others or site == LEXICAL or weight.shape[1] != self._encoder.width(site):
            raise UserError(
                "this probe reads two spans, two ends of one, or more than one of the model's "
                "layers, so it has no direction in a layer; train one on single spans, with "
                "`layers`"
            )
        names, positive = self.labels or list(map(str, range(len(weight)))), self._positive
        if (label is None and len(weight) > 1) or (label is not None and str(label) not in names):
            raise UserError(f"`label` is {label!r}; give one of {names}")
        row = 0 if label is None else names.index(str(label))
        sign = -1 if label is not None and positive not in (None, row) else 1
        direction = sign * torch.from_numpy(weight[row if positive is None else 0])
        if not direction.any():
            raise UserError(
                "this probe's weights are all 0, so it has no direction; try another layer"
            )
        return site, direction / direction.norm()

    def _task(
        self,
        sentences: Sequence[Any],
        spans: Sequence[Any] | None,
        *,
        reads_all: bool = False,
        every_word: bool = False,
    ) -> LabellingTask:
        if isinstance(sentences, str | Mapping) or not len(sentences):
            raise UserError("`sentences` must be a list of one or more sentences")
        sentences = list(sentences)
        if isinstance(sentences[0], Mapping):
            raise UserError("`sentences` is one chat; give a list of chats, as [chat]")
        config, schema = self._config, self._saved.schema
        kind = KINDS[config.kind].task_class
        if every_word and spans is None and config.records == "edge" and schema["spans"] == 1:
            spans = each_word(sentences)
        # Records need a label, which takes no part in the logits.
        records = kind.make_records(sentences, spans, (self.labels or ["0"])[0])
        whole = {"pool_over": "all", "pool_type": "mean"} if reads_all else {}
        if getattr(config.head, "pool_type", None) == "attn":
            whole.pop("pool_type", None)
        head: Any = config.head.model_copy(update={"exclude_labels": (), **whole})
        task = kind(
            config.name, GivenCorpus(records, strips=config.data.strip), head, self._encoder, schema
        )
        log_notices(task.notices)
        return task

    def _module(self, task: LabellingTask) -> Probe:
        saved = self._saved
        probe = build_probe(task, saved.spec, self._config.view, self._encoder, saved.frozen)
        saved.restore(probe)
        return cast(Probe, probe)

    def _logits(self, task: LabellingTask, probe: Probe) -> np.ndarray:
        feed = TokenFeed(task, task.splits["test"], self._placement)
        module = self._placement.wrap(ProbeSet([probe], self._encoder))
        batches = feed.scoring_batches(self._config.training)
        return compute_outputs(module, feed, batches, self._placement.world)

    @torch.no_grad()
    def _by_piece(self, task: LabellingTask, probe: Probe) -> list[np.ndarray]:
        """Each piece stands for a text of its own, which has that one vector."""
        placement, texts = self._placement, task.splits["test"].texts
        found: dict[int, np.ndarray] = {}
        encoder, head = placement.wrap(self._encoder).eval(), placement.wrap(probe).eval()
        for rows in sorted_batches(texts, _PIECES):
            batch = placement.move(texts.batch(rows))
            layers, count = encoder(batch, probe.view.layers), int(texts.lengths[rows].sum())
            ones = torch.ones(count, 1, dtype=torch.bool)
            alone = {"attention_mask": ones, "target_mask": ones}
            alone |= {
                "span1": torch.zeros(count, 1, 2).long(),
                "labels": torch.zeros(count, 1, task.scheme.outputs),
            }
            vectors = {key: each[batch["attention_mask"]][:, None] for key, each in layers.items()}
            logits = head(placement.move(alone) | vectors, None)["logits"][:, 0].cpu().numpy()
            found |= dict(
                zip(rows, np.split(logits, np.cumsum(texts.lengths[rows])[:-1]), strict=True)
            )
        return [found[row] for row in range(len(texts))]
