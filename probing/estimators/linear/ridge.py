"""Ridge regression in closed form, with l2 chosen by the leave-one-out error."""

import torch
from torch import Tensor

from probing.core.moments import Moments, widest
from probing.estimators.linear.fit import Fit
from probing.estimators.linear.rows import Fitting, Visit


def _eigen(products: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues [layers, 1, 1, k] and vectors [layers, 1, k, k]; rounding noise is zeroed."""
    values, vectors = torch.linalg.eigh(products)
    real = values > values[:, -1:] * max(1e-13, 8 * torch.finfo(values.dtype).eps)
    return values.where(real, 1.0)[:, None, None], (vectors * real[:, None])[:, None]


class Ridge(Fit):
    def search(self) -> Fitting:
        held = yield from self.standardised()
        count, wide, path = len(self.rows), widest(self.device), self.path(held)
        x = held.to(wide)
        del held
        offset = x.mean(1, keepdim=True)
        x -= offset
        y = self.targets(self.held).table.to(wide)
        centre = y.mean(2, keepdim=True)
        y = y - centre
        # The singular values and vectors of x, from the smaller of its two products with itself.
        few = x.shape[1] < x.shape[2]
        squares, axes = _eigen(x @ x.mT if few else x.mT @ x)
        if few:
            left, axes = axes, x.mT[:, None] @ axes / squares.sqrt()
        else:
            left = x[:, None] @ axes / squares.sqrt()
        along, errors = y @ left, []
        for l2 in path:
            kept = squares / (squares + count * l2.view(-1, 1, 1, 1))
            free = 1 - 1 / x.shape[1] - kept @ left.square().mT
            error = ((y - (along * kept) @ left.mT) / free).square().mean((2, 3))
            errors.append(error.where(free.amin((2, 3)) > 1e-10, torch.inf))
        self.l2 = path.T.gather(1, torch.stack(errors).argmin(0))[..., None, None]
        along = along * squares.sqrt()
        del x, left
        if self.streams:
            y = self.targets(self.rows).table.to(wide)
            centre = y.mean(2, keepdim=True)
            moments = Moments(full=True)

            def see(start: int, block: Tensor) -> None:
                values = y[..., start : start + block.shape[1]].flatten(0, 1).T
                moments.add(self.scaler.apply(block).to(wide), values)

            yield Visit(self.train, self.rows, see)
            offset = moments.mean[:, None]
            squares, axes = _eigen(count * moments.covariance)
            along = count * moments.cross.mT.unflatten(1, y.shape[:2]) @ axes
        weight = along / (squares + count * self.l2) @ axes.mT
        self.at = torch.cat([weight, centre - weight @ offset.mT[:, None]], -1).float()
        self.converged = self.at.isfinite().flatten(2).all(2)
