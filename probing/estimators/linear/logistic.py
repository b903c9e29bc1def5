"""Logistic regression: a path of l2 on the rows that are held, then passes over all of them."""

from collections.abc import Generator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from probing.devices.cpu import product
from probing.estimators.linear.choice import Choice, judges_of
from probing.estimators.linear.fit import Fit
from probing.estimators.linear.geometry import Blocks, Spectrum
from probing.estimators.linear.lbfgs import Descent, Divide, Evaluate, by_parameter
from probing.estimators.linear.losses import Judged, LabelTable, Training
from probing.estimators.linear.minibatches import approach
from probing.estimators.linear.rows import Fitting, Visit, gather, sample

# Tolerances: the share of the objective that may seem to be left to gain.
ROUGH = 1e-2
"""For a point on the way. Its validation loss can be several percent from its minimum's, which is
no harm where it is far from the best, or where a sample stands in for the rows anyway."""
APPROACHED = 2e-3
"""After minibatches, which leave little in the directions that the estimate overlooks."""
STREAMED = 1e-3
HELD = 3e-5
TIGHT = 1e-8
"""For an l2 that was given."""

Point = tuple[Tensor, Tensor]
"""Parameters, and the l2 that they are the minimum for."""


class Logistic(Fit):
    def search(self) -> Fitting:
        held = yield from self.standardised()
        count, path, span = len(self.rows), self.path(held), None
        if not self.streams and 2 * count <= held.shape[2]:
            span, held = torch.linalg.qr(held.mT)
            held = held.mT.contiguous()
        self.spectrum = Spectrum(held)
        self.hessian: Spectrum | Blocks = self.spectrum
        at = held.new_zeros(len(held), len(self.problems), self.kind.vectors, held.shape[2] + 1)
        at[..., -1:] = prior = self._prior()
        targets = self.targets(self.held)
        chooses_twice = len(path) > 1 and self.streams and self.kind.row_weights is not None
        if len(path) > 1:
            choice = yield from self._choose(at, path, held, targets, span)
            if chooses_twice:
                choice = yield from self._choose_on_all_rows(at, held, choice)
            (at, self.l2), *others = zip(choice.at, choice.l2, strict=True)
        else:
            self.l2, others = path[0].view(-1, 1, 1, 1).expand(*at.shape[:2], 1, 1), []
            at = yield from self._roughly(at, held, targets)
        self._precondition(at, self.l2, held, self.everyone)
        if self.streams:
            others = others if any((l2 != self.l2).any() for _, l2 in others) else []
            if not others:
                del held
            if self._is_large and not chooses_twice:
                at = yield from self._approach(at)
            targets = self.targets(self.rows)
        evaluate = self._loss(self.rows if self.streams else held, targets, self.everyone)
        final = yield from self._start(at, evaluate)
        converged = yield from self._descend(final, evaluate, self.l2, count, self._tolerance)
        # Without a penalty, an output that makes no errors can always gain by growing.
        separated = ((final.curvature * count < 0.05) & ~self.fixed).any(2, keepdim=True)
        self.converged = converged & ~(separated & (self.l2 == 0))
        if self.streams and others:
            others = yield from self._on_all_rows(others, final, held, targets)

        def on_features(at: Tensor) -> Tensor:
            weight = at[..., :-1] if span is None else at[..., :-1] @ span.mT[:, None]
            return torch.cat([weight * ~self.fixed, at[..., -1:].where(~self.fixed, prior)], -1)

        self.at = on_features(final.at)
        self.without_part = [(on_features(at), l2) for at, l2 in others]

    @property
    def _is_large(self) -> bool:
        """Whether a pass over all the rows costs many times one over the held sample."""
        return len(self.rows) > 6 * len(self.held)

    @property
    def _takes_minibatches(self) -> bool:
        """Steps without a line search are safe only under a close estimate of the Hessian."""
        is_weighted = self.weights is not None or self.kind.row_weights is not None
        return self._is_large and isinstance(self.hessian, Blocks) and not is_weighted

    @property
    def _tolerance(self) -> float:
        if self.kind.tolerance:
            return self.kind.tolerance
        if self.kind.l2 is not None:
            return TIGHT
        if self._takes_minibatches:
            return APPROACHED
        return STREAMED if self.streams else HELD

    def _on_all_rows(
        self, points: list[Point], final: Descent, held: Tensor, targets: LabelTable
    ) -> Generator[Visit, None, list[Point]]:
        """Some points of the held sample's path, solved on all the rows. `final` is at the
        minimum there for `self.l2`, which is usually a neighbour of theirs, so it goes on."""
        solved = [(final.at, self.l2)]
        tolerance = ROUGH if self._is_large else STREAMED
        for on_sample, l2 in points:
            at = final.at.clone()
            is_known = torch.zeros_like(l2, dtype=torch.bool)
            for known_at, known_l2 in solved:
                at = known_at.where(known_l2 == l2, at)
                is_known |= known_l2 == l2
            which = (~is_known).any(0).flatten().nonzero()[:, 0]
            if len(which):
                its_l2, done = l2[:, which], is_known[:, which]
                self._precondition(on_sample[:, which], its_l2, held, which)
                descent = final.of(which)
                evaluate = self._loss(self.rows, targets, which)
                yield from self._descend(
                    descent, evaluate, its_l2, targets.count, tolerance, which, done
                )
                at[:, which] = at[:, which].where(done, descent.at)
            solved.append((at, l2))
        return solved[1:]

    def _precondition(self, at: Tensor, l2: Tensor, held: Tensor, which: Tensor) -> None:
        """Where it pays: a closer estimate of the Hessian, for the problems numbered in `which`."""
        if Blocks.suit(self.kind.vectors, *held.shape[1:]):
            curvatures = self._curvatures(at, held, which)
            l2 = l2 * self.strength[which]
            self.hessian = Blocks(held, self.spectrum, curvatures, l2, len(self.rows))

    def _curvatures(self, at: Tensor, held: Tensor, which: Tensor) -> Tensor:
        logits = product(at[..., :-1].flatten(1, 2), held.mT).view(*at.shape[:3], -1)
        logits += at[..., -1:] + self.barrier[which]
        logits = logits.log_softmax(2) if self.kind.softmax else logsigmoid(logits)
        chances = logits.clamp_(min=-20).exp_()
        row_weights = self.row_weights(self.held)
        return chances * (1 - chances) * (1 if row_weights is None else row_weights)

    def _prior(self) -> Tensor:
        """The best biases without weights. Notes which outputs have nothing to learn."""
        count, counts = len(self.rows), self.targets(self.rows).counts()
        self.absent = counts == 0
        self.strength = torch.ones_like(counts[:, :1])
        if self.kind.softmax:
            present = (~self.absent).sum(1, keepdim=True)
            self.fixed = self.absent | (present == 1)
            # Two opposite vectors cost half the penalty of the one vector that two classes have.
            self.strength += present == 2
            self.barrier = -1e4 * self.absent
            return (counts.clamp(min=1) / count).log()
        counts = counts[:, -self.kind.vectors :]
        self.fixed = (counts == 0) | (counts == count)
        if self.kind.loss == "labels":
            self.absent = self.fixed
        self.barrier = 1e4 * self.fixed * (2 * counts / count - 1)
        return (counts + self.fixed).log() - (count - counts + self.fixed).log()

    def _choose(
        self, at: Tensor, path: Tensor, held: Tensor, targets: LabelTable, span: Tensor | None
    ) -> Generator[Visit, None, Choice]:
        """The path's best point: by all the rows that choose, and without each part of them."""
        count = len(self.rows)
        # Where validation can't tell, the point nearest to scikit-learn's default stands.
        distances = (path * count).clamp(min=1e-30).log().abs()
        default = path.gather(0, distances.argmin(0, keepdim=True)).view(-1, 1, 1, 1)
        is_fixed = self.fixed.all(1, keepdim=True)
        inner = np.isin(self.held, () if self.kind.inner is None else self.kind.inner)
        if inner.any() and not inner.all():
            sides = np.flatnonzero(~inner), np.flatnonzero(inner)
            held, val = (held.index_select(1, torch.from_numpy(i).to(self.device)) for i in sides)
            targets, val_targets = (self.targets(self.held[i]) for i in sides)
            judges = val.new_ones(1, len(self.problems), val.shape[1])
        elif len(self.val_rows):
            size = min(max(2048, len(self.held) // 2), 4 * 2**20 // held.shape[2])
            rows = sample(self.val_rows, size)
            val = self.scaler.apply(gather(self.val, rows, self.device))
            val, val_targets = val if span is None else val @ span, self.targets(rows, val=True)
            judges = judges_of(self.problems, rows).to(self.device)
        else:
            return Choice(1, at, default, is_fixed)

        def judge(at: Tensor, which: Tensor) -> Tensor:
            sums = Judged(at, val_targets, which, self.absent[which], count, skip=True)
            sums.add(0, val)
            return sums.means(judges[:, which])[..., None, None]

        # The loss can rise before it falls, as a signal in directions of little variance comes
        # through only under a weak penalty. So the path is cut short only where the rest of it can
        # be foreseen, which takes every direction's variance, and rows enough to measure those.
        may_end = self.kind.l2 is None and held.shape[1] >= 8 * held.shape[2]
        may_end = may_end and self.spectrum.whole
        choice = Choice(len(judges), at, default, is_fixed)
        is_rough = torch.full_like(choice.is_over, self.streams)
        which, points = self.everyone, path[..., None, None, None]
        descent = yield from self._start(at, self._loss(held, targets, which))
        for number, l2 in enumerate(points):
            is_wanted = (~choice.is_over[:, which]).any(0).flatten().nonzero()[:, 0]
            if not len(is_wanted):
                break
            which, descent = which[is_wanted], descent.of(is_wanted)
            evaluate = self._loss(held, targets, which)
            tolerance = torch.where(is_rough[:, which], ROUGH, HELD)
            over = choice.is_over[:, which]
            yield from self._descend(descent, evaluate, l2, targets.count, tolerance, which, over)
            loss = judge(descent.at, which)
            ranked = distances[number].view_as(l2).where(loss.isnan(), loss)
            choice.record(which, descent.at, l2, ranked)
            is_rough[:, which] = choice.is_far_from_best(which, loss) | self.streams
            if may_end and (is_ending := choice.has_risen(which, loss)).any():
                for weaker in points[number + 1 :]:
                    ahead = judge(self._forecast(descent, weaker, targets.count, which), which)
                    is_ending &= ahead >= loss
                    loss = ahead
                choice.end(which, is_ending)
        return choice

    def _choose_on_all_rows(
        self, at: Tensor, held: Tensor, on_sample: Choice
    ) -> Generator[Visit, None, Choice]:
        """Weighted rows are the pieces of texts, and those of one text are alike. All of them then
        tell less than a sample's size suggests, so its l2 may be far too weak. The path is run
        again as far as that l2, and on for as long as the loss falls."""
        is_inner = np.isin(self.rows, () if self.kind.inner is None else self.kind.inner)
        if is_inner.any() and not is_inner.all():
            fitted, judged, sources = self.rows[~is_inner], self.rows[is_inner], self.train
            val_targets = self.targets(judged)
            judges = held.new_ones(1, len(self.problems), len(judged))
        elif len(self.val_rows):
            fitted, judged, sources = self.rows, self.val_rows, self.val
            val_targets = self.targets(judged, val=True)
            judges = judges_of(self.problems, judged).to(self.device)
        else:
            return on_sample
        which = self.everyone
        targets = self.targets(fitted)
        evaluate = self._loss(fitted, targets, which)
        descent = yield from self._start(at, evaluate)
        choice = Choice(len(judges), at, on_sample.l2[:1], self.fixed.all(1, keepdim=True))
        for l2 in self.path(held, on_all_rows=True)[..., None, None, None]:
            if (over := choice.is_over).all():
                break
            yield from self._descend(descent, evaluate, l2, targets.count, STREAMED, which, over)
            centred = self.on_centred(descent.at)
            sums = Judged(centred, val_targets, which, self.absent, len(self.rows), skip=True)
            yield Visit(sources, judged, partial(self._add_centred, sums))
            loss = sums.means(judges)[..., None, None]
            choice.record(which, descent.at, l2, loss)
            choice.end(which, (l2 <= on_sample.l2) & ~choice.is_best(which, loss))
        return choice

    def _add_centred(self, sums: Judged, start: int, block: Tensor) -> None:
        sums.add(start, block.sub_(self.scaler.mean))

    def _forecast(self, descent: Descent, l2: Tensor, count: int, which: Tensor) -> Tensor:
        """The minimum for another l2, as one of Newton's steps puts it."""
        l2 = self._penalty(l2, count, which)
        gradient = descent.gradient + by_parameter(l2, descent.at) * descent.at
        return descent.at - self._divider(l2, count, which)(gradient, descent.curvature)

    def _approach(self, at: Tensor) -> Generator[Visit, None, Tensor]:
        """Nearer the minimum on all the rows than the held sample's is, for a few passes."""
        if self._takes_minibatches:
            l2, which = self.l2 * self.strength, self.everyone
            return (
                yield from approach(
                    lambda rows: self._loss(rows, self.targets(rows), which),
                    self._divider(l2, len(self.rows), which),
                    l2,
                    at,
                    self.rows,
                )
            )
        rows = sample(self.rows, len(self.rows) // 3)
        return (yield from self._roughly(at, rows, self.targets(rows)))

    def _roughly(
        self, at: Tensor, data: Tensor | np.ndarray, targets: LabelTable
    ) -> Generator[Visit, None, Tensor]:
        evaluate = self._loss(data, targets, self.everyone)
        descent = yield from self._start(at, evaluate)
        yield from self._descend(descent, evaluate, self.l2, targets.count, ROUGH)
        return descent.at

    def _descend(
        self,
        descent: Descent,
        evaluate: Evaluate,
        l2: Tensor,
        count: int,
        tolerance: Tensor | float,
        which: Tensor | None = None,
        ended: Tensor | bool = False,
    ) -> Generator[Visit, None, Tensor]:
        """Go on to the minimum of a loss on so many rows, and say which problems converged."""
        which = self.everyone if which is None else which
        l2 = self._penalty(l2, count, which)
        done = self.fixed[which].all(1, keepdim=True).expand_as(descent.loss) | ended
        return descent.minimise(evaluate, self._divider(l2, count, which), l2, done, tolerance)

    def _start(self, at: Tensor, evaluate: Evaluate) -> Generator[Visit, None, Descent]:
        # Two classes that are confused each take the whole step that would part them.
        return Descent.start(evaluate, at, gain=0.5 if self.kind.softmax else 1.0)

    def _penalty(self, l2: Tensor, count: int, which: Tensor) -> Tensor:
        """On so many rows. A sample keeps l2's weight against the summed loss, as a prior would."""
        return l2 * self.strength[which] * (len(self.rows) / count)

    def _loss(self, data: Tensor | np.ndarray, targets: LabelTable, which: Tensor) -> Evaluate:
        """On vectors that are held, or on row numbers."""
        count, fixed, barrier = targets.count, self.fixed[which], self.barrier[which]

        def evaluate(at: Tensor) -> Generator[Visit, None, tuple[Tensor, Tensor, Tensor]]:
            held = isinstance(data, Tensor)
            sums = Training(at if held else self.on_centred(at), targets, which)
            sums.bias = sums.bias + barrier
            if isinstance(data, Tensor):
                sums.add(0, data)
            else:
                yield Visit(self.train, data, lambda i, x: sums.add(i, x.sub_(self.scaler.mean)))
            gradient = sums.gradient().div_(count).masked_fill_(fixed, 0)
            gradient = gradient if held else self.on_centred(gradient)
            # Half the mean error is the mean of p (1 - p) if the probe is calibrated.
            return sums.loss[..., None, None] / count, gradient, sums.error / (2 * count) + 1e-10

        return evaluate

    def _divider(self, l2: Tensor, count: int, which: Tensor) -> Divide:
        fixed = self.fixed[which]

        def divide(gradient: Tensor, curvature: Tensor) -> Tensor:
            # A rare class has all its curvature in a few rows, each with a direction of its own.
            curvature = curvature + (curvature * count).clamp(max=0.1) * gradient.shape[3] / count
            step = self.hessian.divide(gradient, curvature, l2)
            if not self.kind.softmax:
                return step
            # Adding one vector to every class changes only the penalty, which is least without.
            step.masked_fill_(fixed, 0)
            shared = step.sum(2, keepdim=True) / (~fixed).sum(1, keepdim=True).clamp(min=1)
            return step.sub_(shared).masked_fill_(fixed, 0)

        return divide
