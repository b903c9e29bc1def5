"""Does the model use what a probe finds? The concept is erased from every piece at a layer, and the
model's behaviour is measured, beside that under as many random directions (Elazar et al. 2021)."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from probing.activations.chunk import Selection
from probing.activations.frozen import Activations
from probing.analyses.base import Analysis
from probing.analyses.behaviours import behaviours_of
from probing.analyses.measurements import Key, Measure, Measurements
from probing.analyses.refits import Refits, Transform
from probing.core.intervals import estimate
from probing.core.site import Place
from probing.encoder.interventions import Intervention
from probing.encoder.sites import LEXICAL, Site
from probing.encoder.sublayers import Tap
from probing.errors import UserError
from probing.files.hashing import derive_seed
from probing.probes.eraser import SavedEraser, Whitening
from probing.probes.examples import Examples
from probing.probes.fitted import FittedProbes
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Sweep
from probing.results.uncertainty import groups_of


class Erasure(Analysis):
    def __init__(self) -> None:
        self._erasers: dict[str, SavedEraser] = {}
        self._notices: list[str] = []

    def check(self, sweep: Sweep, activations: Activations) -> None:
        name, encoder = sweep.task.name, activations.encoder
        if any(spec.layers[1:] or spec.layers == (LEXICAL,) for spec in sweep.specs):
            raise UserError(f"{name}: erasure is at single layers; set `layers`")
        if sweep.probed.pooling == "max":
            raise UserError(
                f"{name}: what is erased from each piece isn't erased from their maximum; "
                "set pool_type to mean, first or final"
            )
        for number in {spec.layers[0] for spec in sweep.specs}:
            encoder.tap(number)
        if not (encoder.windows.causal or encoder.tokenizer.mask_token_id is not None):
            raise UserError(f"{name}: erasure needs a decoder, or a model with a mask token")
        _ = activations.language_model  # which refuses a model without its head

    def rows(self, fitted: FittedProbes) -> Iterator[Measure]:
        sweep, activations, first = fitted.sweep, fitted.activations, fitted.sweep.seeds[0]
        edits: dict[tuple[str, Place, int], Intervention] = {}
        for refits in Refits.in_rounds(fitted):
            fits = _Fits(fitted, refits)
            for spec in refits.specs:
                whitening, mean, cross = fits.moments(spec, sweep.splits["train"])
                place, maps = _place(spec), whitening.concept(cross)
                eraser = edits["erased", place, first] = fits.on_pieces(spec, maps, mean)
                self._erasers[place.name] = SavedEraser(
                    eraser, activations.encoder.model.config.model_type
                )
                for seed in sweep.seeds:
                    random = whitening.random(
                        len(maps[0]), derive_seed("erasure", seed, place.name)
                    )
                    edits["erased_control", place, seed] = fits.on_pieces(spec, random, mean)
            for split, scores in refits.scores(first, fits.transforms):
                for spec, score in zip(refits.specs, scores, strict=True):
                    if split == "val":
                        yield Measure.of(Key.at(split, "guarded", _place(spec), first), score)
        self._notices += activations.language_model.notices
        yield from activations.placement.world.on_rank_zero(lambda: [*_effects(fitted, edits)])

    def summarize(self, found: Measurements, seeds: Sequence[int]) -> dict[str, Any]:
        found.erasers |= self._erasers
        found.notices += (f"{found.task.name}: {notice}" for notice in self._notices)
        return {"erasers": list(self._erasers)}


class _Fits:
    """The erasers of some probes' vectors."""

    def __init__(self, fitted: FittedProbes, refits: Refits) -> None:
        self._refits, self._encoder = refits, fitted.activations.encoder
        self._known: dict[ProbeSpec, tuple[Whitening, Tensor, Tensor]] = {}
        self._train = train = fitted.sweep.splits["train"]
        # A few hundred sentence vectors say little of how the pieces vary, which are all edited.
        is_sentence = "spans" not in fitted.sweep.task.schema
        numbers = sorted({spec.layers[0] for spec in refits.specs})
        self._of_pieces = (
            _piece_covariances(fitted.activations, train, numbers) if is_sentence else {}
        )

    def moments(self, spec: ProbeSpec, train: Examples) -> tuple[Whitening, Tensor, Tensor]:
        """The whitening, the mean, and Cov(x, z). Where a target has several vectors, such as two
        spans', the labels' covariance with each of them is erased."""
        if train is self._train and spec in self._known:
            return self._known[spec]
        width, pieces = spec.widths(self._encoder)[0], self._of_pieces.get(spec.layers[0])
        found = self._refits.moments(spec, train, full=pieces is None)
        parts = [slice(start, start + width) for start in range(0, len(found.mean), width)]
        if pieces is None:
            covariance = torch.stack([found.covariance[own, own] for own in parts]).mean(dim=0)
        else:
            covariance = pieces[self._columns(spec), self._columns(spec)]
        cross = torch.cat([found.cross[own] for own in parts], dim=1)
        made = Whitening(covariance), found.mean.view(-1, width).mean(dim=0), cross
        if train is self._train:
            self._known[spec] = made
        return made

    def on_pieces(self, spec: ProbeSpec, maps: tuple[Tensor, Tensor], mean: Tensor) -> Intervention:
        """For the whole site, of which a head is a part."""
        tap, own = self._encoder.tap(spec.layers[0]), self._columns(spec)
        padding = own.start, tap.width - own.stop
        reads, writes, centre = (torch.nn.functional.pad(x, padding) for x in (*maps, mean))
        return Intervention(spec.layers[0], tap, reads, writes, centre, torch.zeros_like(centre))

    def transforms(self, train: Examples) -> list[Transform]:
        found = []
        for spec in self._refits.specs:
            whitening, mean, cross = self.moments(spec, train)
            maps, tap = whitening.concept(cross), Tap("", False, len(mean))
            eraser = Intervention(spec.layers[0], tap, *maps, mean, torch.zeros_like(mean))
            found.append(Transform(spec, self._refits.width(spec), partial(_erased, eraser)))
        return found

    def _columns(self, spec: ProbeSpec) -> slice:
        width, head = spec.widths(self._encoder)[0], spec.head or 0
        return slice(head * width, (head + 1) * width)


def _erased(eraser: Intervention, vectors: Tensor) -> Tensor:
    return eraser(vectors.float().unflatten(1, (-1, eraser.tap.width))).flatten(1)


def _place(spec: ProbeSpec) -> Place:
    return spec.place._replace(layer=Site.of(spec.layers[0]).layer)


def _piece_covariances(
    activations: Activations, train: Examples, numbers: list[int]
) -> dict[int, Tensor]:
    """By site, over all the pieces of the training texts, from a pass that stores nothing."""
    found: dict[int, Tensor] = {}
    device = activations.placement.for_probes().device
    for _, alike in groupby(numbers, activations.encoder.width):
        own, count = tuple(alike), 0
        totals: list[Tensor] = []
        for block in activations.live(train.texts, Selection(None, own)):
            for part in block.split(1024):
                x = part.to(device).transpose(0, 1).double()  # [sites, pieces, width]
                if not totals:
                    origin = x.mean(dim=1, keepdim=True)
                    totals = [torch.zeros_like(origin), x.new_zeros(len(own), *x.shape[2:] * 2)]
                x, count = x - origin, count + len(part)
                totals[0] += x.sum(dim=1, keepdim=True)
                totals[1].baddbmm_(x.mT, x)
        covariances = (totals[1] - totals[0].mT @ totals[0] / count) / max(count - 1, 1)
        found |= dict(zip(own, covariances.cpu(), strict=True))
    return found


def _effects(
    fitted: FittedProbes, edits: dict[tuple[str, Place, int], Intervention]
) -> Iterator[Measure]:
    sweep, activations = fitted.sweep, fitted.activations
    for name, metric, n, terms, keys, signed in behaviours_of(
        sweep, activations, [*edits.values()]
    ):
        untouched, *others = (estimate([each], metric, groups_of(keys)) for each in terms)
        key = Key.at("val", "untouched", Place("top"), sweep.seeds[0], behaviour=name)
        yield Measure.of_estimate(key, n, metric, untouched, signature=signed)
        for ((condition, place, seed), edit), found in zip(edits.items(), others, strict=True):
            fields: dict[str, Any] = {"rank": len(edit.reads)}
            if test := found.minus(untouched):
                fields["against_untouched"] = test._asdict()
            key = Key.at("val", condition, place, seed, behaviour=name)
            yield Measure.of_estimate(key, n, metric, found, **fields, signature=signed)
