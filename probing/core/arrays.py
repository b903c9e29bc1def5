"""A user's own arrays as `Features` and `Targets`, checked before anything is fitted."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
import xxhash

from probing.core.features import ArrayFeatures
from probing.core.kin import group_keys
from probing.core.ragged import Ragged
from probing.core.site import Site
from probing.core.targets import Targets
from probing.errors import UserError

_BLOCK_NUMBERS = 2**22
_SHAPES = "[rows, width], [rows, layers, width], or a dict of [rows, width] by layer"


def features_from(vectors: Any, place: str) -> ArrayFeatures:
    """Check the vectors' shapes. Their numbers aren't read, or copied. `place` names them."""
    if isinstance(vectors, Mapping):
        layers = {
            _layer_number(key, place): _as_array(array, f"{place}[{key!r}]")
            for key, array in vectors.items()
        }
        if len(layers) < len(vectors):
            raise UserError(f"{place} names a layer twice, among {list(vectors)}; keep one")
    else:
        array = _as_array(vectors, place)
        if array.ndim not in (2, 3):
            raise UserError(f"{place} has the shape {list(array.shape)}; give {_SHAPES}")
        layers = {0: array}
        if array.ndim == 3:
            layers = {layer: array[:, layer] for layer in range(array.shape[1])}
    if not layers:
        raise UserError(f"{place} has no layers; give {_SHAPES}")
    first = min(layers)
    for layer, array in layers.items():
        if array.ndim != 2 or 0 in array.shape:
            raise UserError(
                f"{place}: layer {layer} has the shape {list(array.shape)}; a layer is "
                "[rows, width], with at least one of each"
            )
    for layer, array in layers.items():
        if len(array) != len(layers[first]):
            raise UserError(
                f"{place}: layer {layer} has {len(array):,} rows, and layer {first} has "
                f"{len(layers[first]):,}; give every layer the same rows"
            )
    return ArrayFeatures({Site(layer): layers[layer] for layer in sorted(layers)})


def scan(features: ArrayFeatures, place: str) -> np.ndarray:
    """Read the vectors once, and refuse a NaN or an infinity. Returns a digest of each row, which
    it shares with its copies: the rows that equal it in every layer."""
    sites = list(features.arrays)
    widths = [features.width(site) for site in sites]
    count = len(features.arrays[sites[0]])
    copies = np.empty(count, "S16")
    size = max(1, _BLOCK_NUMBERS // sum(widths))
    for start in range(0, count, size):
        rows = slice(start, start + size)
        with np.errstate(over="ignore"):  # What fp32 can't hold becomes infinite, and is refused.
            blocks = [features.read(site, rows).float().cpu().numpy() for site in sites]
        for site, block in zip(sites, blocks, strict=True):
            if not np.isfinite(block).all():
                row, column = np.argwhere(~np.isfinite(block))[0]
                value = float(features.arrays[site][start + row, column])
                raise UserError(
                    f"{place}: row {start + row} of layer {site} has {value} in column {column}; "
                    "every value must be a finite number within fp32's range, so mend or remove "
                    "that row"
                )
        joined = np.concatenate(blocks, axis=1)
        joined += 0.0  # which makes -0.0 the same bytes as 0.0
        copies[rows] = [xxhash.xxh3_128_digest(row) for row in joined]
    return copies


def targets_from(labels: Any, groups: Any, count: int, place: str = "") -> Targets:
    """For `count` rows of vectors, each a text of its own. `labels` has a label or a number for
    each row, or several columns of numbers. `place` goes before the arguments' names."""
    table = _column_or_table(labels, count, f"{place}labels")
    names, numbers = np.unique(_spelt(table, f"{place}labels"), return_inverse=True)
    columns = table.size // count
    rows = Ragged(numbers.ravel().astype(np.int32), np.arange(count + 1) * columns)
    group_numbers = None
    if groups is not None:
        column = _column_or_table(groups, count, f"{place}groups")
        if column.ndim > 1:
            raise UserError(f"{place}groups has the shape {list(column.shape)}; give one a row")
        group_names = _spelt(column, f"{place}groups")
        # By their names, so that two files' groups are the same where their names are.
        distinct, places = np.unique(group_names, return_inverse=True)
        group_numbers = group_keys(distinct)[places]
    offsets = np.arange(count + 1)
    return Targets(rows, tuple(names.tolist()), offsets, offsets[:-1], group_numbers, None, columns)


def as_label_sets(targets: Targets, place: str) -> Targets:
    """Columns of 0 and 1 as a set of labels for each row, which are named by their columns."""
    if others := set(targets.label_names) - {"0", "1", "false", "true"}:
        raise UserError(
            f"{place} has several columns, and the value {min(others)!r}; columns of 0 and 1 are "
            "sets of labels, and for other numbers set label_type = real"
        )
    is_on = np.isin(targets.label_names, ("1", "true"))[targets.labels.values]
    columns = np.tile(np.arange(targets.outputs, dtype=np.int32), len(targets))
    labels = Ragged(columns, targets.labels.offsets).where(is_on)
    names = tuple(map(str, range(targets.outputs)))
    return replace(targets, labels=labels, label_names=names, outputs=1)


def type_of_labels(labels: Any) -> str:
    """What a column of classes holds, so that a probe can answer in kind."""
    values = _column_or_table(labels, len(labels), "labels").ravel().tolist()
    if all(isinstance(value, bool | np.bool_) for value in values):
        return "truth value"
    is_number = all(isinstance(value, Real | torch.Tensor) for value in values)
    return "whole number" if is_number and not any(type(v) is bool for v in values) else "text"


def mask_from(mask: Any, count: int, place: str) -> np.ndarray:
    """Row numbers are refused, as a list of 0s and 1s could be either."""
    column = _column_or_table(mask, count, place)
    if column.ndim > 1 or column.dtype != bool:
        raise UserError(
            f"{place} is {list(column.shape)} of {column.dtype}; give True or False for each row"
        )
    if not column.any():
        raise UserError(f"{place} is False for every row; leave it out")
    return column


def _layer_number(key: Any, place: str) -> int:
    if isinstance(key, str) and key.isdecimal():
        return int(key)
    if not isinstance(key, Integral) or isinstance(key, bool) or int(key) < 0:
        raise UserError(f"{place} has the key {key!r}; name each layer by its number, from 0")
    return int(key)


def _as_array(vectors: Any, place: str) -> np.ndarray | torch.Tensor:
    if isinstance(vectors, torch.Tensor):
        if vectors.is_complex() or vectors.layout != torch.strided:
            raise UserError(f"{place} is sparse or complex; give a dense tensor of real numbers")
        return vectors.detach()
    if np.ma.is_masked(vectors):
        raise UserError(f"{place} has masked values; fill them, or remove their rows")
    try:
        array = np.asarray(vectors)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{place} is not an array ({error}); give {_SHAPES}") from error
    if array.dtype.kind not in "fiub":
        raise UserError(
            f"{place} is a {type(vectors).__name__} that holds {array.dtype}; give a dense array "
            f"of real numbers, as {_SHAPES}"
        )
    return array


def _column_or_table(values: Any, count: int, place: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    if np.ma.is_masked(values):
        raise UserError(f"{place}: row {np.ma.getmaskarray(values).nonzero()[0][0]} is masked")
    # NumPy would make the text "nan" of a NaN in a list of texts.
    array = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.ndim not in (1, 2) or len(array) != count or not array.size:
        raise UserError(
            f"{place} has the shape {list(array.shape)}, and there are {count:,} rows of vectors; "
            "give one for each row"
        )
    if array.dtype == object and all(isinstance(each, bool | np.bool_) for each in array.flat):
        array = array.astype(bool)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _spelt(table: np.ndarray, place: str) -> np.ndarray:
    """Each value as a table's cell would spell it: `1` for 1.0, and `true` for True."""
    values = table.ravel().tolist()
    names = [_spelling(value) for value in values]
    if None in names:
        cell = names.index(None)
        raise UserError(
            f"{place}: row {cell // (table.size // len(table))} is {values[cell]!r}; every row "
            "needs a text or a finite number, so give it one or remove the row"
        )
    return np.array(names)


def _spelling(value: Any) -> str | None:
    """None if the value is missing, or isn't one value."""
    if isinstance(value, torch.Tensor) and not value.ndim:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real) and np.isfinite(number := float(value)):
        return str(int(number)) if number.is_integer() else repr(number)
    return None
