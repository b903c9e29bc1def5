"""Masked instances on disk: safetensors files of padded arrays, under GluonNLP's names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from probing.core.ragged import length_mask
from probing.errors import UserError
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


def write_shard(
    path: Path,
    examples: Sequence[Example],
    vocabulary: str,
    pad_id: int,
    *,
    pairs: bool,
    lowercase: bool,
) -> None:
    """`vocabulary` is a digest of the tokenizer's pieces."""
    facts = {"content": _CONTENT, "format_version": FORMAT_VERSION}
    facts |= {"vocabulary": vocabulary, "pairs": int(pairs), "lowercase": int(lowercase)}
    save_file(as_arrays(examples, pad_id), path, {k: str(v) for k, v in facts.items()})


@dataclass(frozen=True, eq=False)
class Shard:
    """Only its index is in memory."""

    path: Path
    vocabulary: str
    pairs: bool
    lowercase: bool
    lengths: np.ndarray
    predictions: np.ndarray

    @property
    def place(self) -> str:
        return str(self.path)

    @classmethod
    def open(cls, path: Path) -> "Shard":
        try:
            with safe_open(path, framework="np") as file:
                check_header(path, facts := file.metadata(), FORMAT_VERSION, _CONTENT)
                if len({file.get_slice(name).get_shape()[0] for name in _FIELDS}) != 1:
                    raise ValueError("its arrays differ in length")
                counts = np.count_nonzero(file.get_tensor("masked_lm_weights"), axis=1)
                flags = facts["pairs"] == "1", facts["lowercase"] == "1"
                lengths = file.get_tensor("valid_lengths").copy()
                return cls(path, facts["vocabulary"], *flags, lengths, counts.astype(np.int32))
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise UserError(
                f"{path}: not a whole shard of `probing pretraining-data` ({error}); make it "
                "again, or for raw text set format = text"
            ) from None

    def __getitem__(self, row: int) -> Example:
        file, length, count = _mapped(self), self.lengths[row], self.predictions[row]
        read = {name: file.get_slice(name)[row : row + 1][0] for name in _FIELDS}
        chosen = read["masked_lm_positions"][:count], read["masked_lm_ids"][:count]
        masked = Masked(read["input_ids"][:length], *chosen)
        return Example(masked, read["segment_ids"][:length], bool(read["next_sentence_labels"]))


@lru_cache(maxsize=256)
def _mapped(shard: Shard) -> Any:
    return safe_open(shard.path, framework="np")


def _padded(rows: Sequence[np.ndarray], dtype: type, fill: int = 0) -> np.ndarray:
    mask = length_mask(np.array(list(map(len, rows))))
    padded: np.ndarray = np.full(mask.shape, fill, dtype)
    padded[mask] = np.concatenate(rows)
    return padded
