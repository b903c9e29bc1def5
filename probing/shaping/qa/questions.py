"""Questions, tokenized, each with the windows that its context is read in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch

from probing.data.records import QuestionRecord
from probing.encoder.inputs import Batch
from probing.encoder.pieces import PieceEncoder
from probing.errors import UserError
from probing.files.hashing import digest
from probing.shaping.qa.settings import QaSettings
from probing.shaping.scorers import answer_units
from probing.training.split import Split


class _Context(NamedTuple):
    ids: np.ndarray
    offsets: np.ndarray
    """[pieces, 2], in characters."""


class Question(NamedTuple):
    record: QuestionRecord
    ids: list[int]
    context: _Context
    windows: list[tuple[int, int]]
    """Ranges of the context's pieces."""
    answer: tuple[int, int] | None
    """The first answer's first and last piece."""
    unit: str = "word"
    """What its `em` and `f1` count."""

    def within(self, window: tuple[int, int]) -> bool:
        return bool(self.answer and window[0] <= self.answer[0] and self.answer[1] < window[1])


@dataclass(frozen=True)
class Questions(Split):
    questions: Sequence[Question]
    pieces: PieceEncoder
    notes: Mapping[str, int]

    @classmethod
    def of(
        cls,
        records: Iterable[QuestionRecord],
        pieces: PieceEncoder,
        limit: int,
        settings: QaSettings,
    ) -> "Questions":
        room = pieces.room(limit, pair=True)
        longest = max(1, min(settings.max_question_len, room // 2))
        contexts: dict[str, _Context] = {}
        questions: dict[str, Question] = {}
        cut = 0
        for record in records:
            if record.id in questions:
                raise UserError(
                    f"{record.place}: the id {record.id!r} is also that of "
                    f"{questions[record.id].record.place}; give each question its own"
                )
            if record.context not in contexts:
                ids, offsets = pieces.encode_with_offsets(record.context)
                arrays = np.array(ids, np.int32), np.array(offsets, np.int32).reshape(-1, 2)
                contexts[record.context] = _Context(*arrays)
            context, (ids, _) = (
                contexts[record.context],
                pieces.encode_with_offsets(record.question),
            )
            cut += len(ids) > longest
            windows = _windows(len(context.ids), room - len(ids[:longest]), settings.window_overlap)
            answer = _answer(record, context)
            questions[record.id] = Question(record, ids[:longest], context, windows, answer)
        texts = [question.record.context for question in questions.values()]
        units = answer_units(texts, settings.answer_unit)
        found = [
            question._replace(unit=unit)
            for question, unit in zip(questions.values(), units, strict=True)
        ]
        notes = {
            "unanswerable": sum(not each.record.answers for each in found),
            "truncated": cut,
            "answers_in_no_window": sum(
                bool(each.record.answers) and not any(map(each.within, each.windows))
                for each in found
            ),
        }
        return cls(found, pieces, notes)

    @cached_property
    def lengths(self) -> np.ndarray:
        first = np.array([len(each.ids) + each.windows[0][1] for each in self.questions])
        return self._windows * (first + len(self.pieces.frame([], []).ids))

    def count(self, rows: np.ndarray | None = None) -> int:
        return int(self._windows[slice(None) if rows is None else rows].sum())

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, questions=[self.questions[row] for row in rows])

    def digest(self) -> str:
        parts = ((each.ids, each.windows, each.answer) for each in self.questions)
        return digest(list(parts), *(each.context.ids for each in self.questions))

    def text_keys(self) -> np.ndarray:
        return np.array([digest(each.context.ids) for each in self.questions])

    def batch(self, rows: np.ndarray) -> Batch:
        """As `Answerer` takes it."""
        counts = self._windows[rows]
        shape = len(rows), counts.max(), (self.lengths[rows] // counts).max()
        ids, types = np.zeros((2, *shape), np.int64)
        mask, offsets = np.zeros(shape, bool), np.full((*shape, 2), -1)
        labels = np.zeros((*shape[:2], 2), np.int64)
        for i, question in enumerate(self.questions[row] for row in rows):
            place, context = self.pieces.second_start(len(question.ids)), question.context
            for j, (start, end) in enumerate(question.windows):
                encoded = self.pieces.frame(question.ids, context.ids[start:end].tolist())
                cells = np.s_[i, j, : len(encoded.ids)]
                ids[cells], types[cells], mask[cells] = encoded.ids, encoded.type_ids or 0, True
                offsets[i, j, place : place + end - start] = context.offsets[start:end]
                if question.within((start, end)):
                    labels[i, j] = np.array(question.answer) - start + place
        batch = {"input_ids": ids, "attention_mask": mask, "offsets": offsets, "labels": labels}
        batch |= {"target_mask": mask[:, :, 0], "rows": rows}
        if self.pieces.has_types:
            batch["token_type_ids"] = types
        return {key: torch.from_numpy(np.ascontiguousarray(array)) for key, array in batch.items()}

    @cached_property
    def _windows(self) -> np.ndarray:
        return np.array([len(each.windows) for each in self.questions])


def _windows(length: int, size: int, overlap: int) -> list[tuple[int, int]]:
    overlap = min(overlap, size // 2)
    starts = range(0, max(1, length - overlap), size - overlap)
    return [(start, min(start + size, length)) for start in starts]


def _answer(record: QuestionRecord, context: _Context) -> tuple[int, int] | None:
    if not record.answers:
        return None
    text, start = record.answers[0]
    begins, ends = context.offsets.T
    inside = np.flatnonzero((ends > start) & (begins < start + len(text)))
    return (int(inside[0]), int(inside[-1])) if len(inside) else None
