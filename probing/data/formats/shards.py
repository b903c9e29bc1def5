"""Masked instances on disk: safetensors files of padded arrays, under GluonNLP's names.

A shard may also hold a checksum of its arrays, and hashes of the sentences in each instance.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from probing.core.kin import copy_keys
from probing.core.ragged import Ragged, length_mask
from probing.errors import UserError
from probing.files.hashing import digest_of
from probing.files.stored import check_header

FORMAT_VERSION = 1
SUFFIX = ".safetensors"
_CONTENT = "pretraining instances"
_FIELDS = (
    *("input_ids", "segment_ids", "masked_lm_positions", "masked_lm_ids", "masked_lm_weights"),
    *("next_sentence_labels", "valid_lengths"),
)


class Masked(NamedTuple):
    ids: np.ndarray
    positions: np.ndarray
    gold: np.ndarray


class Example(NamedTuple):
    masked: Masked
    segments: np.ndarray
    is_random: bool


def as_arrays(examples: Sequence[Example], pad_id: int) -> dict[str, np.ndarray]:
    """Padded to the longest among them."""
    ids, positions, gold = zip(*(example.masked for example in examples), strict=True)
    return {
        "input_ids": _padded(ids, np.int32, pad_id),
        "segment_ids": _padded([example.segments for example in examples], np.int8),
        "masked_lm_positions": _padded(positions, np.int32),
        "masked_lm_ids": _padded(gold, np.int32),
        "masked_lm_weights": _padded([np.ones(len(each)) for each in gold], np.float32),
        "next_sentence_labels": np.array([example.is_random for example in examples], np.int8),
        "valid_lengths": np.array(list(map(len, ids)), np.int32),
    }


def sentence_keys(sentences: Iterable[str]) -> np.ndarray:
    """For each, a number that it shares with its copies."""
    return copy_keys(sentences).astype("S8").view(np.int64)


def write_shard(
    path: Path,
    examples: Sequence[Example],
    vocabulary: str,
    pad_id: int,
    *,
    pairs: bool,
    lowercase: bool,
    sentences: Sequence[np.ndarray],
) -> None:
    """`vocabulary` is a digest of the tokenizer's pieces, and `sentences` has each example's
    `sentence_keys`."""
    arrays = as_arrays(examples, pad_id)
    arrays["sentence_keys"] = np.concatenate(sentences)
    arrays["sentence_offsets"] = np.cumsum([0, *map(len, sentences)])
    facts = {"content": _CONTENT, "format_version": FORMAT_VERSION, "checksum": _checksum(arrays)}
    facts |= {"vocabulary": vocabulary, "pairs": int(pairs), "lowercase": int(lowercase)}
    save_file(arrays, path, {k: str(v) for k, v in facts.items()})


@dataclass(frozen=True, eq=False)
class Shard:
    """Only its index is in memory."""

    path: Path
    vocabulary: str
    pairs: bool
    lowercase: bool
    lengths: np.ndarray
    predictions: np.ndarray
    checksum: str | None
    """None if its file has neither that nor its sentences' keys."""

    @property
    def place(self) -> str:
        return str(self.path)

    @classmethod
    def open(cls, path: Path) -> "Shard":
        try:
            with safe_open(path, framework="np") as file:
                check_header(path, facts := file.metadata(), FORMAT_VERSION, _CONTENT)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                checksum = facts.get("checksum")
                if checksum not in (None, _checksum(arrays)):
                    raise ValueError("its content has changed since it was written")
                _check_layout(arrays)
                counts = np.count_nonzero(arrays["masked_lm_weights"], axis=1).astype(np.int32)
                flags = facts["pairs"] == "1", facts["lowercase"] == "1"
                lengths = arrays["valid_lengths"].copy()
                return cls(path, facts["vocabulary"], *flags, lengths, counts, checksum)
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise UserError(
                f"{path}: not a whole shard of `probing pretraining-data` ({error}); make it "
                "again, or for raw text set format = text"
            ) from None

    def arrays(self) -> dict[str, np.ndarray]:
        """All its instances, as `as_arrays` gives them."""
        with safe_open(self.path, framework="np") as file:
            return {name: file.get_tensor(name) for name in _FIELDS}

    def sentences(self) -> Ragged:
        """Each instance's `sentence_keys`, which it has if it has a `checksum`."""
        with safe_open(self.path, framework="np") as file:
            return Ragged(file.get_tensor("sentence_keys"), file.get_tensor("sentence_offsets"))

    def __getitem__(self, row: int) -> Example:
        file, length, count = _mapped(self), self.lengths[row], self.predictions[row]
        read = {name: file.get_slice(name)[row : row + 1][0] for name in _FIELDS}
        chosen = read["masked_lm_positions"][:count], read["masked_lm_ids"][:count]
        masked = Masked(read["input_ids"][:length], *chosen)
        return Example(masked, read["segment_ids"][:length], bool(read["next_sentence_labels"]))


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    return digest_of(arrays[name] for name in sorted(arrays))


def _check_layout(arrays: Mapping[str, np.ndarray]) -> None:
    """Raise `ValueError` for what `as_arrays` can't have made."""
    if len({len(arrays[name]) for name in _FIELDS}) != 1:
        raise ValueError("its arrays differ in length")
    lengths = arrays["valid_lengths"]
    if lengths.min() < 1 or lengths.max() != arrays["input_ids"].shape[1]:
        raise ValueError("its lengths are not those of its instances")
    weights = arrays["masked_lm_weights"]
    counts = np.count_nonzero(weights, axis=1)
    is_predicted = length_mask(counts)
    if counts.min() < 1 or not np.array_equal(weights, is_predicted):
        raise ValueError("its weights are not those of its predictions")
    positions = arrays["masked_lm_positions"]
    is_in_order = np.diff(positions, axis=1, prepend=-1) > 0
    if not (is_in_order & (positions < lengths[:, None]))[is_predicted].all():
        raise ValueError("its predictions lie outside their instances, or are out of order")


@lru_cache(maxsize=256)
def _mapped(shard: Shard) -> Any:
    return safe_open(shard.path, framework="np")


def _padded(rows: Sequence[np.ndarray], dtype: type, fill: int = 0) -> np.ndarray:
    mask = length_mask(np.array(list(map(len, rows))))
    padded: np.ndarray = np.full(mask.shape, fill, dtype)
    padded[mask] = np.concatenate(rows)
    return padded
