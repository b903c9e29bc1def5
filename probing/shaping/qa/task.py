"""Extractive question answering, as in SQuAD (Rajpurkar et al. 2016, 2018)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import nn

from probing.core.kin import copy_keys
from probing.core.targets import Targets
from probing.data.corpus import Corpus
from probing.encoder.encoder import Encoder
from probing.encoder.head import PretrainedHead
from probing.encoder.inputs import Batch
from probing.encoder.view import LayerView
from probing.errors import UserError
from probing.notice_table import Notice
from probing.shaping.qa.questions import Questions
from probing.shaping.qa.settings import QaSettings
from probing.shaping.scorers import AnswerMetrics, lacks_spaces
from probing.training.task import Metrics, Schema, Task

_ENCODER_KEYS = ("input_ids", "token_type_ids", "attention_mask")


class Answerer(PretrainedHead):
    """A batch is [questions, windows, ...], so that no device gets half a question. Beside the
    encoder's inputs it has `target_mask` for the real windows; `offsets`, each piece's characters
    in the context, or -1; and `labels`, the answer's first and last piece, or 0 for none."""

    def __init__(self, encoder: Encoder, longest: int, null_threshold: float | None) -> None:
        """Without a `null_threshold`, every question gets an answer."""
        config = encoder.model.config
        if type(config) not in transformers.MODEL_FOR_QUESTION_ANSWERING_MAPPING:
            raise UserError(f"transformers has no question answering head for {config.model_type}")
        super().__init__(transformers.AutoModelForQuestionAnswering, encoder)
        self.longest = longest
        self.null_threshold = null_threshold

    def forward(self, batch: Batch, encoder: Encoder | None) -> Batch:
        assert encoder is not None
        real = batch["target_mask"]
        windows = {key: batch[key][real] for key in _ENCODER_KEYS if key in batch}
        found = self.run(encoder.inputs(windows))
        logits = torch.stack([found.start_logits, found.end_logits], dim=2).float()
        logits = logits.masked_fill(~windows["attention_mask"][..., None], -torch.inf)
        loss = nn.functional.cross_entropy(logits, batch["labels"][real], reduction="sum") / 2
        output = {"loss": loss.reshape(1)}
        if not self.training:
            output["predictions"] = self._choose(logits, batch["offsets"], real)
        return output

    def _choose(
        self, logits: torch.Tensor, offsets: torch.Tensor, real: torch.Tensor
    ) -> torch.Tensor:
        """[questions, 2]: the characters of the best span of any window; [0, 0] for no answer."""
        spread = logits.new_full(offsets.shape, -torch.inf)
        spread[real] = logits
        null = spread[:, :, 0].sum(dim=-1).masked_fill(~real, torch.inf).amin(dim=1)
        starts, ends = spread.masked_fill(offsets < 0, -torch.inf).unbind(dim=-1)
        ends = nn.functional.pad(ends, (0, self.longest - 1), value=-torch.inf)
        # [questions, windows, first piece, length - 1]
        scores = starts[..., None] + ends.unfold(2, self.longest, 1)
        best, place = scores.flatten(1).max(dim=1)
        first, pieces = place // self.longest, offsets.flatten(1, 2)
        rows = torch.arange(len(place), device=place.device)
        span = torch.stack(
            [pieces[rows, first, 0], pieces[rows, first + place % self.longest, 1]], 1
        )
        declines = best.isneginf()
        if self.null_threshold is not None:
            declines |= null - best > self.null_threshold
        return span.masked_fill(declines[:, None], 0)


_NOTICES = {
    "truncated": Notice.QUESTIONS_CUT,
    "answers_in_no_window": Notice.ANSWERS_IN_NO_WINDOW,
}


class QaTask(Task[Questions]):
    metric = "f1"

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: QaSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self.name, self.corpus, self._settings = name, corpus, settings
        encoder = self.in_language(encoder, settings.src_lang)
        limit = encoder.windows.limit(settings.max_seq_len)
        self.splits = {
            split: Questions.of(corpus.read(split), encoder.pieces, limit, settings)
            for split in corpus.splits
        }
        for split, each in self.splits.items():
            ids = [max([*q.ids, q.context.ids.max(initial=0)]) for q in each.questions]
            self.check_ids(split, np.array(ids), encoder)
            for note, notice in _NOTICES.items():
                if each.notes[note]:
                    self.notify(notice(count=each.notes[note], split=split))
        if (test := self.splits.get("test")) and test.notes["unanswerable"] == len(test):
            self.notify(Notice.NO_TEST_ANSWERS())
            notes = {**test.notes, "unanswerable": 0, "unlabelled": len(test)}
            self.splits = {**self.splits, "test": replace(test, notes=notes)}
        deciding = [split for split in self.splits if split != "test"] or ["test"]
        unanswerable = any(self.splits[split].notes["unanswerable"] for split in deciding)
        self.schema = schema or {"unanswerable": unanswerable}
        if unanswerable and encoder.windows.causal:
            questions = (each for split in deciding for each in self.splits[split].questions)
            record = next(each.record for each in questions if not each.record.answers)
            raise UserError(
                f"{record.place}: the question {record.id!r} has no answer, which a model says at "
                "a window's first piece, and a decoder's first piece hasn't seen the text; set "
                "input_module to an encoder, or remove such questions"
            )
        for split in self.scored_splits if settings.answer_unit == "word" else ():
            if lacks_spaces({each.record.context for each in self.splits[split].questions}):
                self.notify(Notice.F1_OF_PHRASES())

    def signed(self) -> str:
        scored = (each for split in self.scored_splits for each in self.splits[split].questions)
        return f"|unit:{'+'.join(sorted({question.unit for question in scored}))}"

    @cached_property
    def targets(self) -> dict[str, Targets]:
        """A new question on a known context is no copy."""
        targets = {}
        for split, examples in self.splits.items():
            records = (question.record for question in examples.questions)
            copies = copy_keys(f"{record.question}\0{record.context}" for record in records)
            targets[split] = Targets.of_texts(copies, is_labelled=split in self.scored_splits)
        return targets

    def batch(self, examples: Questions, rows: np.ndarray) -> Batch:
        return examples.batch(rows)

    def build_module(self, view: LayerView, encoder: Encoder, frozen: bool) -> Answerer:
        threshold = self._settings.null_threshold if self.schema["unanswerable"] else None
        return Answerer(encoder, self._settings.max_answer_len, threshold)

    def build_metrics(self, examples: Questions) -> Metrics:
        records = [question.record for question in examples.questions]
        answers = [[answer.text for answer in record.answers] for record in records]
        contexts = [record.context for record in records]
        return AnswerMetrics(contexts, answers, [question.unit for question in examples.questions])

    def update_metrics(self, metrics: Metrics, output: Batch, batch: Batch) -> None:
        terms = cast(AnswerMetrics, metrics).terms(batch["rows"], output["predictions"])
        metrics.counts += terms.sum(dim=0)

    def statistics(
        self, metrics: Metrics, output: Batch, batch: Batch, examples: Questions, rows: np.ndarray
    ) -> np.ndarray:
        terms = cast(AnswerMetrics, metrics).terms(batch["rows"], output["predictions"])
        return terms[:, [2, 0]].numpy()

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        """One object from ids to answers, which SQuAD's own evaluation reads."""
        records = (question.record for question in self.splits[split].questions)
        spans = zip(records, outputs.tolist(), strict=True)
        yield {record.id: record.context[start:end].strip() for record, (start, end) in spans}
