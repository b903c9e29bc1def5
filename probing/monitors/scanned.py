"""What a scan gives: a score for each text, and its pieces with their characters and scores."""

import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from probing.monitors.calibration import Calibration
from probing.monitors.scanner import Scanner, Scored

_BYTES_IN_MEMORY = 4 * 2**20


class ScoredPiece(NamedTuple):
    text: str
    """Its characters. One that takes several pieces is in the last of them."""
    start: int | None
    """With `end`, its half-open range of the caller's text, or of its message's content. None for
    a piece that is no part of those, such as a template's."""
    end: int | None
    score: float
    message: int | None
    """The number of its message, from 0. A text is 0, and a pair's second text 1."""
    id: int
    """In the model's vocabulary."""


class ScannedText(NamedTuple):
    id: Any
    score: float
    flagged: bool | None
    """None without a threshold."""
    pieces: list[ScoredPiece]
    """Those that the probe reads."""
    label: str | None
    """The row's own, if it names one of the probe's classes."""
    rendered: str
    """What the model was given: a chat, as its template writes it."""
    rendered_starts: list[int | None]
    """Where each piece's `text` begins there. None for one that the tokenizer adds."""

    @classmethod
    def of(cls, scored: Scored, scanner: Scanner, threshold: float | None) -> "ScannedText":
        prompt = scored.prompt
        assert prompt.source is not None
        pieces = []
        starts = []
        for piece, logit in zip(scored.pieces, scored.logits.tolist(), strict=True):
            number = prompt.ids[piece.position]
            pieces.append(
                ScoredPiece(piece.text, piece.start, piece.end, logit, piece.message, number)
            )
            offsets = prompt.source.offsets[piece.position]
            starts.append(offsets[0] if offsets else None)
        flagged = None if threshold is None else scored.score > threshold
        label = scanner.label_of(scored.row.record)
        return cls(scored.row.id, scored.score, flagged, pieces, label, prompt.source.text, starts)

    def to_json(self, *, with_pieces: bool) -> dict[str, Any]:
        fields = {"id": self.id, "score": self.score, "flagged": self.flagged}
        if with_pieces:
            fields["pieces"] = [piece._asdict() for piece in self.pieces]
        return fields


class Scan(Sequence[ScannedText]):
    """In the order of the texts. Their pieces wait in a temporary file until they are asked for,
    so memory holds only a few numbers for each."""

    def __init__(
        self,
        texts: Iterable[ScannedText],
        scanner: Scanner,
        threshold: float | None,
        calibration: Calibration | None,
    ) -> None:
        self.task = scanner.task
        self.label = scanner.label
        self.threshold = threshold
        self.calibration = calibration
        self.ids: list[Any] = []
        """The caller's own, or else each text's place from 0."""
        self.labels: list[str | None] = []
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts = array("q")
        scores = array("d")
        for text in texts:
            self.ids.append(text.id)
            self.labels.append(text.label)
            scores.append(text.score)
            self._starts.append(self._file.tell())
            pickle.dump(text, self._file)
        self.scores = np.array(scores)
        """[texts] of logits."""
        self.flagged = self.scores > (np.inf if threshold is None else threshold)

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, index: int) -> ScannedText: ...
    @overload
    def __getitem__(self, index: slice) -> list[ScannedText]: ...
    def __getitem__(self, index: int | slice) -> ScannedText | list[ScannedText]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        with self._lock:
            self._file.seek(self._starts[index])
            return pickle.load(self._file)

    def __repr__(self) -> str:
        return f"<Scan of {len(self):,} texts, {self.flagged.sum():,} flagged as {self.label}>"

    def to_html(self, path: str | Path, *, most: int = 200, force: bool = False) -> None:
        """Write a page with the scores' histograms, and the texts with their pieces highlighted.

        Args:
            path: A file whose name ends with `.html`.
            most: How many texts to show, from the highest score down.
            force: Whether to replace a file that lm-probing didn't write.
        """
        from probing.monitors.highlights import write_page  # which needs this module

        write_page(self, Path(path), most, force=force)
