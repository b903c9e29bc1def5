"""The keyword `features`: a user's function of each piece's vector, such as an autoencoder's."""

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from probing.core.site import RESIDUAL, Site
from probing.data.notices import log_notices
from probing.encoder.inputs import Batch, pooled_pieces
from probing.encoder.module_digest import module_digest
from probing.errors import UserError
from probing.files.hashing import digest, digest_of
from probing.notice_table import Notice

_BLOCK_NUMBERS = 2**23
"""A function gives about so many numbers in one call."""
_TRIAL_SCALES = (0.1, 1.0, 10.0, 100.0, 1000.0)
_TRIAL_ROWS = 8
"""At each scale."""
_SKETCH_WIDTH = 8
_TOLERANCE = 0.01
"""Of the length of a trial vector's output. It allows for another device, and half precision."""
_IN_USE = threading.Lock()
"""Batches are encoded in threads, and a user's function may not be safe in those."""


@dataclass(frozen=True, eq=False)
class GivenFunction:
    """As the user gave it, with what tells it from others."""

    function: Callable[[Tensor], Any]
    module: nn.Module | None
    """The one that it is, or is a method of."""
    name: str
    key: str
    """A digest of all that decides its output. If that can't be told, it equals no other."""
    is_fingerprinted: bool

    @classmethod
    def of(cls, function: Callable[[Tensor], Any]) -> Self:
        owner = getattr(function, "__self__", function)
        module = owner if isinstance(owner, nn.Module) else None
        name = getattr(function, "__name__", type(function).__name__)
        if module is not None and module is not function:
            name = f"{type(module).__name__}.{name}"
        key = None if module is None else module_digest(module, function)
        return cls(function, module, name, key or uuid.uuid4().hex, key is not None)


def given_functions(features: Any) -> dict[int, GivenFunction]:
    """The keyword's value, checked, by layer."""
    if not isinstance(features, Mapping):
        raise UserError(
            f"`features` is a {type(features).__name__}; give a dict of functions by layer, such "
            "as {12: sae.encode}"
        )
    for layer, function in features.items():
        if isinstance(layer, bool) or not isinstance(layer, Integral) or layer < 0:
            raise UserError(f"`features` has the key {layer!r}; give a layer's number, from 0")
        if not callable(function):
            raise UserError(
                f"features[{layer}] is a {type(function).__name__}; give a function of "
                "[pieces, width], such as sae.encode"
            )
    return {int(layer): GivenFunction.of(features[layer]) for layer in sorted(features)}


class FeatureFunction:
    """A given function at its site in a model, once it has passed a trial."""

    def __init__(
        self, given: GivenFunction, site: Site, raw_width: int, device: torch.device
    ) -> None:
        """A module gets its vectors where its weights are, and in their type. Any other function
        gets them in fp32, on the `device`."""
        self.given = given
        self._place = f"features[{site.layer}] ({given.name})"
        weights = () if given.module is None else (*given.module.parameters(),)
        buffers = () if given.module is None else (*given.module.buffers(),)
        first = next((each for each in weights + buffers if each.is_floating_point()), None)
        self._device = device if first is None else first.device
        self._dtype = weights[0].dtype if weights and first is weights[0] else torch.float32

        scales = np.repeat(_TRIAL_SCALES, _TRIAL_ROWS)[:, None]
        noise = np.random.RandomState(0).standard_normal((len(scales), raw_width))
        trial = torch.from_numpy(scales * noise).float()
        outputs = self._call(trial)
        self.width: int = outputs.shape[1]
        self._sketch = _sketch(outputs)
        in_halves = torch.cat([self._call(half) for half in trial.chunk(2)])
        if not _agree(self._sketch, _sketch(in_halves)):
            raise UserError(
                f"{self._place} gives a vector other features in another call or batch; give a "
                "function of each piece alone, with any module inside it in evaluation mode"
            )
        self._weights = digest_of(each.to_dense() for each in weights) if weights else None

    def blocks(self, vectors: Tensor) -> Iterator[Tensor]:
        """[pieces, `width`] in fp32, for a few of the [pieces, raw width] at a time."""
        for block in vectors.split(max(1, _BLOCK_NUMBERS // self.width)):
            outputs = self._call(block)
            if outputs.shape[1] != self.width:
                raise UserError(
                    f"{self._place} gave {self.width} features and then {outputs.shape[1]}; give "
                    "every piece the same ones"
                )
            if not outputs.isfinite().all():
                raise UserError(f"{self._place} gave NaN or infinity; give finite features")
            yield outputs

    def __call__(self, vectors: Tensor) -> Tensor:
        """[..., raw width] to [..., `width`], on the same device."""
        blocks = [block.to(vectors.device) for block in self.blocks(vectors.flatten(0, -2))]
        return torch.cat(blocks).unflatten(0, vectors.shape[:-1])

    def record(self) -> dict[str, Any]:
        """What a probe's file keeps, to know the function again."""
        known_by = {"name": self.given.name, "key": self.given.key, "weights": self._weights}
        return known_by | {"sketch": self._sketch.tolist()}

    def is_like(self, record: Mapping[str, Any]) -> bool:
        """Whether it has the recorded weights, if both are modules, and trial outputs. Its `key`
        may differ, as it does after a library's upgrade."""
        if self._weights and record["weights"] and self._weights != record["weights"]:
            return False
        return _agree(self._sketch, np.array(record["sketch"]))

    def _call(self, vectors: Tensor) -> Tensor:
        own = vectors.detach().to(self._device, self._dtype, copy=True)  # It may write to them.
        plainly = torch.autocast(self._device.type, enabled=False)
        try:
            with _IN_USE, _evaluating(self.given.module), torch.no_grad(), plainly:
                outputs = self.given.function(own)
        except Exception as error:
            raise UserError(
                f"{self._place} failed on vectors of shape {list(own.shape)} in {own.dtype} on "
                f"{own.device} ({type(error).__name__}: {error}); give a function of that layer's "
                "vectors"
            ) from error
        if isinstance(outputs, np.ndarray):
            outputs = torch.tensor(outputs)
        if not isinstance(outputs, Tensor):
            raise UserError(
                f"{self._place} gave a {type(outputs).__name__}; give one tensor, of "
                "[pieces, features]"
            )
        if outputs.ndim != 2 or len(outputs) != len(own) or not outputs.shape[1]:
            raise UserError(
                f"{self._place} gave the shape {list(outputs.shape)} for {list(own.shape)}; give "
                "[pieces, features]"
            )
        return outputs.detach().to_dense().to(torch.float32, copy=True)  # It may use them again.


Functions = Mapping[Site, FeatureFunction]


def tried_functions(
    given: Mapping[Site, GivenFunction], encoder: Any, device: torch.device
) -> dict[Site, FeatureFunction]:
    for site in given:
        first = 0 if site.point == RESIDUAL else 1
        if not first <= site.depth <= encoder.depth:
            raise UserError(
                f"`features` has layer {site}, and the model has {first} to {encoder.depth}; "
                "give one of those"
            )
    return {
        site: FeatureFunction(function, site, encoder.width(site), device)
        for site, function in given.items()
    }


def functions_key(functions: Functions) -> list[str]:
    """What they add to the parts of a digest: nothing, if there are none."""
    keys = {site.name: function.given.key for site, function in functions.items()}
    return [digest(keys)] if keys else []


def check_same_functions(
    path: Path, sites: Sequence[Site], recorded: Mapping[str, Any], functions: Functions
) -> None:
    """Refuse to use a saved probe, which reads those sites, with other functions than its own."""
    for site in sites:
        record = recorded.get(site.name)
        function = functions.get(site)
        if record is None:
            if function is not None:
                raise UserError(
                    f"{path} was trained on the raw vectors of layer {site}; leave that layer out "
                    "of `features`"
                )
        elif function is None:
            raise UserError(
                f"{path} was trained on the output of {record['name']} at layer {site}; in Python, "
                f"give that function as features={{{site.layer}: ...}}"
            )
        elif not function.is_like(record):
            raise UserError(
                f"{path} was trained on the output of {record['name']}, and features[{site.layer}] "
                "has other weights or gives other outputs; give the function as it was"
            )
        elif function.given.key != record["key"]:
            log_notices([Notice.FUNCTION_ONLY_TRIED(layer=site.layer)])


class MappedEncoder(nn.Module):
    """An encoder that gives the functions' outputs at their sites. A piece that isn't among the
    pooled ones has zeros there."""

    def __init__(self, encoder: nn.Module, functions: Functions) -> None:
        super().__init__()
        self.encoder = encoder
        self._functions = functions

    def forward(self, batch: Batch, sites: Sequence[Site]) -> Batch:
        layers = dict(self.encoder(batch, sites))
        is_read = pooled_pieces(batch)
        for site in self._functions.keys() & set(sites):
            function = self._functions[site]
            mapped = torch.zeros(*is_read.shape, function.width, device=is_read.device)
            mapped[is_read] = function(layers[site.name][is_read])
            layers[site.name] = mapped
        return layers


@contextmanager
def _evaluating(module: nn.Module | None) -> Iterator[None]:
    """By the flags alone, since a module's own `train` may do more, which couldn't be undone."""
    training = [] if module is None else [each for each in module.modules() if each.training]
    for each in training:
        each.training = False
    try:
        yield
    finally:
        for each in training:
            each.training = True


def _sketch(outputs: Tensor) -> np.ndarray:
    """A few random sums of each row. A function may overflow on trial vectors, being noise."""
    rows = np.nan_to_num(outputs.cpu().numpy(), posinf=0, neginf=0).astype(np.float64)
    return rows @ np.random.RandomState(1).standard_normal((rows.shape[1], _SKETCH_WIDTH))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    """A few rows may differ, since rounding can tip a feature over a threshold."""
    gaps = np.linalg.norm(one - other, axis=1)
    differing = gaps > _TOLERANCE * np.linalg.norm(one, axis=1)
    return int(differing.sum()) <= _TRIAL_ROWS // 2
