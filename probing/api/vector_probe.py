"""A probe that was trained on given vectors, applied to more of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from probing.api.directions import no_direction, weight_and_bias
from probing.core.arrays import features_from, scan
from probing.core.features import ArrayFeatures
from probing.core.scoring import Classes, LabelSpace, Values
from probing.encoder.view import LayerView
from probing.errors import UserError
from probing.estimators.linear.map import PREFIX, LinearMap
from probing.probes.heads import Probe, SentenceHead, build_classifier
from probing.probes.saved import SavedProbe
from probing.probes.settings import VectorsSettings

_AS_GIVEN = {"text": str, "whole number": int, "truth value": "true".__eq__}
"""By a schema's `labels_were`: from a label's name to what the user gave."""


@dataclass(frozen=True, repr=False)
class VectorProbe:
    """What `results.probe()` and `load_probe` return for a task of kind `vectors`.

    Its methods take `[rows, width]` of its own layer, or vectors in any form that `probing.fit`
    takes, from which it picks its layer.
    """

    _task: str
    _saved: SavedProbe
    _positive_label: str | None

    @property
    def labels(self) -> list[Any]:
        """The columns of `predict_proba`; none if the labels are real values."""
        return [self._as_given(name) for name in self._saved.schema["labels"]]

    @property
    def layer(self) -> int | str:
        return self._saved.site.layer

    @property
    def weight(self) -> np.ndarray:
        """[outputs, width], for raw vectors. Two classes have one output, for `positive_label`."""
        return self._map[0]

    @property
    def bias(self) -> np.ndarray:
        """[outputs], so that `vectors @ weight.T + bias` is `score`."""
        return self._map[1]

    def __repr__(self) -> str:
        return f"<Probe for {self._task} at layer {self._saved.site}>"

    def predict(self, vectors: Any) -> list[Any]:
        """For each row: its label; for sets of labels, a list of them; or its values."""
        answers = self._scheme.answers(torch.from_numpy(self._logits(vectors)))
        if not self.labels:
            return answers
        if self._saved.schema["loss"] == "sigmoid":
            return [[self._as_given(name) for name in names] for names in answers]
        return [self._as_given(name) for name in answers]

    def predict_proba(self, vectors: Any) -> np.ndarray:
        """The probabilities of `labels`, as [rows, labels]."""
        if not self.labels:
            raise UserError("this probe predicts real values, not probabilities; use predict")
        return self._scheme.objective.predict(torch.from_numpy(self._logits(vectors))).numpy()

    def score(self, vectors: Any) -> np.ndarray:
        """[rows, outputs] of logits, or of real values. Two classes have one output."""
        return self._scheme.measures(self._logits(vectors, is_linear=True))

    def _as_given(self, name: str) -> Any:
        return _AS_GIVEN[self._saved.schema["labels_were"]](name)  # type: ignore[operator]

    @cached_property
    def _settings(self) -> VectorsSettings:
        recorded = self._saved.settings
        return VectorsSettings(
            **{k: recorded[k] for k in VectorsSettings.model_fields & recorded.keys()}
        )

    @cached_property
    def _scheme(self) -> LabelSpace:
        schema = self._saved.schema
        return (
            Classes(schema, "accuracy", (), self._positive_label) if self.labels else Values(schema)
        )

    @cached_property
    def _map(self) -> tuple[np.ndarray, np.ndarray]:
        if obstacle := self._settings.why_not_linear():
            raise no_direction(obstacle)
        return weight_and_bias(self._saved, ("x",), self._positive_label)

    @property
    def _width(self) -> int:
        """Of each layer that it reads."""
        weights = self._saved.weights
        first = weights.get(f"{PREFIX}weight", weights.get(f"{PREFIX}0.weight"))
        assert first is not None
        return first.shape[1]

    def _features(self, vectors: Any) -> ArrayFeatures:
        sites = self._saved.reading.sources
        features = features_from(vectors, "vectors")
        is_one_layer = not isinstance(vectors, Mapping) and np.ndim(vectors) == 2
        arrays = (
            dict(zip(sites[:1], features.arrays.values(), strict=False))
            if is_one_layer
            else features.arrays
        )
        for site in sites:
            if site not in arrays or arrays[site].shape[1] != self._width:
                widths = {each.layer: array.shape[1] for each, array in arrays.items()}
                raise UserError(
                    f"this probe reads layer {site}, of width {self._width}, and the vectors have "
                    f"the layers and widths {widths}; give vectors like those that it was fitted on"
                )
        features = ArrayFeatures({site: arrays[site] for site in sites})
        scan(features, "vectors")
        return features

    @torch.no_grad()
    def _logits(self, vectors: Any, *, is_linear: bool = False) -> np.ndarray:
        """With `is_linear`, a class that training lacked doesn't get its fixed probability."""
        features = self._features(vectors)
        probe = self._module()
        classifier: Any = probe.head.classifier
        if is_linear and isinstance(classifier, LinearMap):
            classifier.floor_from = 0
        logits = []
        for block in features.blocks(probe.view.sites, np.arange(len(features))):
            logits.append(classifier(probe.view({site.name: block[site].cpu() for site in block})))
        return torch.cat(logits).numpy()

    def _module(self) -> Probe:
        saved = self._saved
        widths = [self._width] * len(saved.reading.sources)
        view = LayerView(
            saved.reading, widths, dropout=0, standardize=saved.settings["standardize"]
        )
        with torch.random.fork_rng(devices=[]):  # The caller's random numbers stay as they were.
            classifier = build_classifier(self._settings, self._width, self._scheme.outputs, True)
        probe = Probe(view, SentenceHead([], classifier, self._scheme.objective), None)
        saved.restore(probe)
        return probe.eval()
