"""A trained probe, applied to new sentences."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch

from probing.api.directions import no_direction, weight_and_bias
from probing.api.monitors import monitor_of
from probing.core.edit import AffineEdit
from probing.core.scoring import positive_class
from probing.core.site import LEXICAL, Site, whole_sites
from probing.data.corpus import GivenCorpus
from probing.data.formats.chats import MESSAGES, as_chat
from probing.data.notices import log_notices
from probing.data.opening import open_corpus
from probing.devices.modes import own_modes
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.feature_functions import Functions, MappedEncoder, check_same_functions
from probing.encoder.inputs import sorted_batches
from probing.encoder.positions import checked_positions
from probing.encoder.task_module import ProbeSet
from probing.encoder.users_edits import ModelEdit, Original
from probing.errors import UserError
from probing.estimators.linear.map import LinearMap
from probing.experiment.config import ExperimentConfig, TaskConfig
from probing.experiment.folder import ProbeFiles
from probing.experiment.kinds import KINDS
from probing.experiment.startup import after_pretraining, open_encoder
from probing.monitors.monitor import Monitor
from probing.notice_table import Notice
from probing.probes import span_options
from probing.probes.heads import Probe
from probing.probes.recipe import build_probe
from probing.probes.saved import SavedProbe
from probing.tasks.examples import Examples
from probing.tasks.prompts import has_pieces_for
from probing.tasks.tokenized import TextTask
from probing.training.evaluation import compute_outputs
from probing.training.feeds import TokenFeed

_PIECES = 2048
_TEXTS_FOR_MEAN = 4096


@dataclass(frozen=True, repr=False)
class TrainedProbe:
    """What `load_probe` returns."""

    _run: ExperimentConfig
    _files: ProbeFiles
    _config: TaskConfig
    _saved: SavedProbe
    _encoder: Encoder
    _placement: Placement
    _data_dir: Path
    _original: Original
    _functions: Functions
    """Those of the user's `features` that it reads through."""

    @classmethod
    def open(
        cls,
        config: ExperimentConfig,
        task: str,
        saved: SavedProbe,
        files: ProbeFiles,
        given: Encoder | None,
        original: Original,
    ) -> "TrainedProbe":
        """With the encoder that it was trained on. A `given` one stands for `input_module`, and
        is a copy of the `original`."""
        with open_encoder(config, given, is_trained=not saved.frozen) as loaded:
            if saved.frozen:
                model = after_pretraining(config, loaded)
            else:
                model = loaded.with_weights(files.encoder(saved.plain_name))
            encoder = model.encoder.loaded
        path = files.probe(saved.plain_name)
        sites = saved.reading.sources
        check_same_functions(path, sites, saved.functions, model.functions)
        encoder = _as_trained(encoder, saved, path)
        return cls(
            config,
            files,
            config.tasks[task],
            saved,
            encoder,
            loaded.placement.alone(),
            config.paths.data_dir,
            original,
            {site: function for site, function in model.functions.items() if site in sites},
        )

    @property
    def labels(self) -> list[str]:
        """The columns of `predict_proba`; none if the labels are real values."""
        return list(self._saved.schema["labels"])

    @property
    def layer(self) -> int | str:
        return self._saved.site.layer

    @property
    def site(self) -> str:
        return self._saved.site.point

    @property
    def head(self) -> int | None:
        return self._saved.site.head

    @property
    def weight(self) -> np.ndarray:
        """[outputs, width], for the unstandardised vectors that `get_vectors` gives: with
        `features`, a function's output. Two classes have one output, for `positive_label`. A head's
        probe has zeros at the other heads."""
        return self._map[0]

    @property
    def bias(self) -> np.ndarray:
        """[outputs], so that `vectors @ weight.T + bias` is `score`."""
        return self._map[1]

    def __repr__(self) -> str:
        return f"<Probe for {self._config.name} at layer {self._saved.site}>"

    def predict(self, sentences: Sequence[Any], spans: Sequence[Any] | None = None) -> list[Any]:
        """Apply the probe to new text.

        Args:
            sentences: For a sentence or a token task, strings, pairs of strings, or chats. A chat
                may be a row with `messages`, and `tools` or `chat_template_kwargs`. For an edge or
                a structural task, lists of words, or strings of words and spaces.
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
        return task.answers(task.targets["test"], self._logits(task, self._module(task)))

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
            per_token: Apply the probe to each of the `pieces` by itself.

        Returns:
            [targets, outputs]; two classes have one output, which of a token probe is the
            `aggregate` of a text's pieces. With `per_token`, a list of
            [pieces, outputs] for each text, whose rows go with `pieces`. Of a structural probe, a
            list of each sentence's distances or depths.

        Example:
            >>> list(zip(probe.pieces([chat])[0], probe.score([chat], per_token=True)[0]))
        """
        task = self._task(texts, spans, by_piece=per_token, every_word=True)
        probe = self._module(task)
        targets = task.targets["test"]
        if isinstance(classifier := getattr(probe.head, "classifier", None), LinearMap):
            classifier.floor_from = 0
        if not per_token:
            return task.measures(targets, self._logits(task, probe))
        if self._saved.schema.get("spans", 1) > 1 or not task.has_majority:
            raise UserError("this probe reads two spans or a tree, so a piece alone has no score")
        return [task.measures(targets, each) for each in self._by_piece(task, probe)]

    def pieces(
        self, texts: Sequence[Any], *, spans: Sequence[Any] | None = None
    ) -> list[list[str]]:
        """For each text or chat, the pieces that `pool_over` gives the probe, as text.

        A character that takes several pieces is in the last of them, so the others may be empty.
        Texts without the roles or the `spans` that it names are read as under `pool_over = auto`.
        """
        return self._task(texts, spans, by_piece=True, every_word=True).piece_texts("test")

    def calibrate(self, benign: Any, fpr: float = 0.01, *, label: Any = None) -> Monitor:
        """Choose a threshold that flags a new benign text with probability at most `fpr`.

        Args:
            benign: Texts, chats or rows; a table; or a file's path. They must come from the source
                that will be monitored, and none may have trained or chosen this probe.
            fpr: The rate of false alarms. It needs at least 1 / `fpr` - 1 different texts.
            label: The class to flag. By default, `positive_label`.

        Returns:
            A monitor, which can `scan` texts, `watch` a model generate, and `export` itself.

        Example:
            >>> probe.calibrate(benign_chats, fpr=0.01).scan(new_chats).flagged
        """
        return monitor_of(self, benign, fpr, label)

    def steer(
        self,
        model: Any,
        scale: float = 1.0,
        *,
        label: str | int | None = None,
        positions: Literal["all", "last"] | Sequence[int] = "all",
        edit_first_position: bool = False,
    ) -> AbstractContextManager[None]:
        """While in use, add `scale` times the probe's unit direction to each piece at its layer.

        Args:
            model: The run's model as transformers loads it, with or without a head. It is as it was
                afterwards, even after an error.
            scale: The probe's own logit moves by this times the norm of `weight`.
            label: Of many classes, the one whose direction it is; of several values, its number.
            positions: `last` is each text's last piece in every pass: under `generate`, the
                prompt's last and then each new one. In a list, numbers count from a text's first
                piece, whatever its padding, and negative ones from the prompt's end.
            edit_first_position: Edit a decoder's first position too. In a list, 0 does that.

        Example:
            >>> with probe.steer(model, scale=4.0):
            ...     model.generate(**inputs)
        """
        site, unit, _ = self._direction(label)
        edit = AffineEdit.steering(site, scale * unit)
        return self._applied(model, edit, positions, edit_first_position)

    def ablate(
        self,
        model: Any,
        *,
        to: float | Literal["mean"] = "mean",
        label: str | int | None = None,
        positions: Literal["all", "last"] | Sequence[int] = "all",
        edit_first_position: bool = False,
    ) -> AbstractContextManager[None]:
        """Like `steer`, but set each piece's coordinate along the direction.

        Args:
            to: By default its mean over the training targets. 0 projects the direction out, which
                can take the vectors far from any that the model has seen.
        """
        site, unit, output = self._direction(label)
        if to == "mean":
            # The score is the coordinate times the weights' length along it, plus the bias.
            slope = float(self.weight[output] @ unit.numpy())
            to = float(self._mean_score[output] - self.bias[output]) / slope
        elif not (isinstance(to, Real) and math.isfinite(to)):
            raise UserError(f"`to` is {to!r}; give 'mean', or a number such as 0")
        edit = AffineEdit.ablation(site, unit, to)
        return self._applied(model, edit, positions, edit_first_position)

    def _applied(
        self, model: Any, edit: AffineEdit, positions: Any, edit_first_position: bool
    ) -> AbstractContextManager[None]:
        encoder = self._encoder
        spares_first = encoder.windows.causal and not edit_first_position
        tap = encoder.tap(edit.site)
        model_type = encoder.model.config.model_type
        model_edit = ModelEdit(model_type, tap, edit, spares_first, checked_positions(positions))
        return model_edit.applied(model, self._original)

    @cached_property
    def _mean_score(self) -> np.ndarray:
        """[outputs]: the mean of `score` over the training targets."""
        saved = self._saved
        if LinearMap.is_in(saved.weights):
            mean = LinearMap.from_weights(saved.weights).mean.double().numpy()
            return self.weight[:, saved.site.columns(len(mean))] @ mean + self.bias
        # Gradient descent keeps no such mean, so the training texts are read again.
        config = self._config
        try:
            corpus = open_corpus(config.name, config.records, config.data, self._data_dir)
            kind = KINDS[config.kind].task_class
            task = kind(config.name, corpus, config.head, self._encoder, saved.schema)
        except UserError as error:
            raise UserError(
                f"this probe's training mean needs its data ({error}); or give `to` a number"
            ) from error
        train = task.splits["train"]
        if len(train) > _TEXTS_FOR_MEAN:
            rows = np.random.default_rng(0).choice(len(train), _TEXTS_FOR_MEAN, replace=False)
            train = train.take(np.sort(rows))
        logits = self._unedited_logits(task, train, self._module(task))
        return task.measures(train.targets, logits).mean(axis=0, dtype=np.float64)

    @property
    def _positive_label(self) -> str | None:
        return getattr(self._config.head, "positive_label", None)

    @cached_property
    def _map(self) -> tuple[np.ndarray, np.ndarray]:
        config = self._config
        saved = self._saved
        if not saved.reading.mixes and (obstacle := config.head.why_not_linear()):
            raise no_direction(obstacle)
        if not KINDS[config.kind].is_built_in:
            raise no_direction("its kind is not built in")
        terms = span_options.terms(getattr(config.head, "classifier_span_pooling", "")) or ("x",)
        terms *= saved.schema.get("spans", 1)
        weight, bias = weight_and_bias(saved, terms, self._positive_label)
        if saved.site.head is not None:
            heads = self._encoder.head_count(saved.site.depth)
            whole = np.zeros((len(weight), len(terms), heads, weight.shape[1] // len(terms)))
            whole[:, :, saved.site.head] = weight.reshape(len(weight), len(terms), -1)
            weight = whole.reshape(len(weight), -1)
        return weight, bias

    def _direction(self, label: str | int | None) -> tuple[Site, torch.Tensor, int]:
        """The probe's whole site, its unit vector there, and which row of `weight` that is."""
        if self._functions:
            raise UserError(
                "this probe reads the output of a function in `features`, so its weights are no "
                "direction in the model; train one without `features`"
            )
        weight = self.weight
        site, *others = whole_sites(self._saved.reading.sources)
        if others or site == LEXICAL or weight.shape[1] != self._encoder.width(site):
            raise UserError(
                "this probe reads two spans, two ends of one, or more than one of the model's "
                "layers, so it has no direction in a layer; train one on single spans, with "
                "`layers`"
            )
        names = self.labels or list(map(str, range(len(weight))))
        if (label is None and len(weight) > 1) or (label is not None and str(label) not in names):
            raise UserError(f"`label` is {label!r}; give one of {names}")
        row = 0 if label is None else names.index(str(label))
        positive = positive_class(self._saved.schema, self._positive_label)
        output = row if positive is None else 0
        direction = torch.from_numpy(weight[output])
        if label is not None and positive not in (None, row):  # Two classes share one direction.
            direction = -direction
        if not direction.any():
            raise UserError(
                "this probe's weights are all 0, so it has no direction; try another layer"
            )
        return site, direction / direction.norm(), output

    def _task(
        self,
        sentences: Sequence[Any],
        spans: Sequence[Any] | None,
        *,
        by_piece: bool = False,
        every_word: bool = False,
    ) -> TextTask:
        if isinstance(sentences, str | Mapping) or not len(sentences):
            raise UserError("`sentences` must be a list of one or more sentences")
        sentences = list(sentences)
        if isinstance(sentences[0], Mapping) and MESSAGES not in sentences[0]:
            raise UserError(
                "`sentences` is one chat, or rows without `messages`; give a list of chats, as "
                "[chat]"
            )
        config = self._config
        schema = self._saved.schema
        kind = KINDS[config.kind].task_class
        if every_word and spans is None:
            spans = kind.default_spans(sentences, schema)
        # Records need a label, which takes no part in the logits.
        records = kind.make_records(sentences, spans, (self.labels or ["0"])[0])
        records = [
            as_chat(each, each.messages, config.data) if getattr(each, "messages", 0) else each
            for each in records
        ]
        head: Any = config.head.model_copy(update={"exclude_labels": ()})
        pool_over = getattr(head, "pool_over", "auto")
        if by_piece and not any(has_pieces_for(pool_over, record) for record in records):
            pool_type = "attn" if getattr(head, "pool_type", "") == "attn" else "mean"
            head = head.model_copy(update={"pool_over": "auto", "pool_type": pool_type})
        task = kind(
            config.name, GivenCorpus(records, strips=config.data.strip), head, self._encoder, schema
        )
        log_notices(task.notices)
        return task

    def _module(self, task: TextTask) -> Probe:
        saved = self._saved
        encoder = self._encoder
        view = self._config.view
        probe = build_probe(
            task, saved.reading, saved.seed, view, self._width, encoder, saved.frozen
        )
        saved.restore(probe)
        return cast(Probe, probe)

    def _width(self, site: Site) -> int:
        function = self._functions.get(site)
        return function.width if function else self._encoder.width(site)

    @property
    def _source(self) -> Any:
        """What gives the vectors that it reads."""
        return MappedEncoder(self._encoder, self._functions) if self._functions else self._encoder

    def _logits(self, task: TextTask, probe: Probe) -> np.ndarray:
        if task.aggregation is not None:
            by_text = self._by_piece(task, probe)
            offsets = np.cumsum([0, *map(len, by_text)])
            positive = cast(int, task.scheme.positive)
            return task.aggregation.of_logits(np.concatenate(by_text), offsets, positive)
        with self._original.repeated_on(self._encoder.model):
            return self._unedited_logits(task, task.splits["test"], probe)

    @own_modes()
    def _unedited_logits(self, task: TextTask, examples: Examples, probe: Probe) -> np.ndarray:
        feed = TokenFeed(task, examples, self._placement)
        module = self._placement.wrap(ProbeSet([probe], self._source))
        batches = feed.scoring_batches(self._config.training)
        if self._functions:  # whose output may be many times as wide as the model
            batches = sorted_batches(examples.texts, _PIECES)
        return compute_outputs(module, feed, batches, self._placement.world)

    @own_modes()
    @torch.no_grad()
    def _by_piece(self, task: TextTask, probe: Probe) -> list[np.ndarray]:
        """Each piece stands for a text of its own, which has that one vector."""
        placement = self._placement
        texts = task.splits["test"].texts
        encoder = placement.wrap(self._source).eval()
        head = placement.wrap(probe).eval()
        by_text: dict[int, np.ndarray] = {}
        for rows in sorted_batches(texts, _PIECES):
            batch = placement.move(texts.batch(rows))
            with self._original.repeated_on(self._encoder.model):
                layers = encoder(batch, whole_sites(probe.view.sites))
            count = int(texts.lengths[rows].sum())
            ones = torch.ones(count, 1, dtype=torch.bool)
            alone = {"attention_mask": ones, "target_mask": ones}
            alone |= {
                "span1": torch.zeros(count, 1, 2).long(),
                "labels": torch.zeros(count, 1, task.scheme.outputs),
            }
            vectors = {key: each[batch["attention_mask"]][:, None] for key, each in layers.items()}
            logits = head(placement.move(alone) | vectors, None)["logits"][:, 0].cpu().numpy()
            by_text |= dict(
                zip(rows, np.split(logits, np.cumsum(texts.lengths[rows])[:-1]), strict=True)
            )
        is_read = np.split(task.read_pieces(texts), texts.ids.offsets[1:-1])
        return [by_text[row][is_read[row]] for row in range(len(texts))]


def _as_trained(encoder: Encoder, saved: SavedProbe, path: Path) -> Encoder:
    """The encoder, in the number type and with the numbering of layers and the attention that the
    probe was trained on, if it is the probe's."""
    for candidate in encoder, encoder.numbered_as_transformers(), encoder.attending_as_given():
        described = saved.described_encoder
        if described and candidate.fingerprint(unique=False) == described:
            log_notices([Notice.UNCHECKED_HOOKS()])
            return candidate
        if candidate.fingerprint() == saved.encoder:
            return candidate
    if encoder.alterations.code or saved.described_encoder:
        raise UserError(
            f"{path} was trained on a model with other hooks or patches than this one "
            f"({', '.join(encoder.alterations.code) or 'it has none'}); give the model as it was"
        )
    dtype = encoder.model.dtype
    if dtype != torch.float32:
        wide = deepcopy(encoder).float()
        for candidate in wide, wide.attending_as_given():
            if candidate.fingerprint() == saved.encoder:
                return candidate
    raise UserError(
        f"{path} was trained on other weights than this model's, which are {dtype}. If it is the "
        "run's checkpoint, load it in the type that the run had (dtype=torch.float32, unless the "
        "run had a model in memory or a half `precision`), or leave `model` out"
    )
