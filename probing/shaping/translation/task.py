"""Translation between the two sides of parallel text."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
import transformers
from torch import nn

from probing.core.kin import copy_keys
from probing.core.ragged import RaggedBuilder
from probing.core.targets import Targets
from probing.data.corpus import Corpus
from probing.encoder.encoder import Encoder, anchor_replica
from probing.encoder.head import PretrainedHead, token_losses
from probing.encoder.inputs import Batch, Texts
from probing.encoder.languages import has_codes, require_language
from probing.encoder.library import quiet
from probing.encoder.pieces import PieceEncoder
from probing.encoder.view import LayerView
from probing.errors import UserError
from probing.files.hashing import digest
from probing.notice_table import Notice
from probing.shaping.scorers import (
    TokenMetrics,
    TranslationMetrics,
    bleu_notice,
    bleu_tokenizer_for,
    likelihood,
    token_terms,
)
from probing.shaping.translation.settings import TranslationSettings
from probing.training.split import Split
from probing.training.task import Metrics, Schema, Task

EXTRA_STEPS = 50
"""A translation may be this much longer than its source."""
PREFIX_KEY = "source_prefix"
"""Where a saved model's config keeps what its sources began with."""
LANGUAGE_KEYS = ("src_lang", "tgt_lang")
"""And where it keeps the language codes that it was trained with, if any."""


def check_translates(encoder: Encoder) -> None:
    config = encoder.model.config
    if type(config) not in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING or (
        not config.is_encoder_decoder
    ):
        raise UserError(
            f"translation needs an encoder-decoder, which this {config.model_type} model is not; "
            "use one such as t5-small, or input_module = scratch-transformer"
        )


def _as_learnt(settings: TranslationSettings, learnt: Mapping[str, Any]) -> TranslationSettings:
    """With the prefix and the language codes of the model's training, where they are unset."""
    keys = (key for key in (PREFIX_KEY, *LANGUAGE_KEYS) if not getattr(settings, key))
    return settings.model_copy(update={key: learnt[key] for key in keys if learnt.get(key)})


class Translator(PretrainedHead):
    """Beside the encoder's inputs, a batch has `labels` and `target_mask`, [batch, pieces] each.
    If it also has `search`, its sources are of one length, and they are translated."""

    def __init__(
        self, encoder: Encoder, smoothing: float, beam_size: int, length_penalty: float, prefix: str
    ) -> None:
        check_translates(encoder)
        super().__init__(transformers.AutoModelForSeq2SeqLM, encoder)
        self.model.config.use_cache = self.model.generation_config.use_cache = True
        setattr(self.model.config, PREFIX_KEY, prefix)
        self.smoothing = smoothing
        self.search: dict[str, Any] = {"num_beams": beam_size, "do_sample": False}
        if beam_size > 1:
            self.search["length_penalty"] = length_penalty

    def write_in(self, targets: PieceEncoder) -> None:
        """Begin each translation with the language code that `targets` puts in a text."""
        config, generation = self.model.config, self.model.generation_config
        if targets.prefix:
            generation.forced_bos_token_id = targets.prefix[-1]
        else:  # mBART's code ends a text, and is also what its decoder starts from
            config.decoder_start_token_id = generation.decoder_start_token_id = targets.suffix[-1]

    def forward(self, batch: Batch, encoder: Encoder | None) -> Batch:
        assert encoder is not None
        inputs, labels, wanted = encoder.inputs(batch), batch["labels"], batch["target_mask"]
        start = self.model.config.decoder_start_token_id
        # Attention in the decoder is causal, so padding on the right needs no mask.
        shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=start)
        found = self.run(inputs, wanted, decoder_input_ids=shifted, use_cache=False)
        output = token_losses(
            found.logits, labels, wanted, self.smoothing if self.training else None
        )
        if "search" in batch:
            output["predictions"] = self.translate(inputs, encoder.windows.size)
        return output

    def translate(self, inputs: Batch, limit: int) -> torch.Tensor:
        """[batch, most steps]: the pieces of each best translation, padded with -1."""
        anchor_replica(self.model)
        steps = min(inputs["input_ids"].shape[1] + EXTRA_STEPS, limit - 1)
        with quiet(), self.batching.guarding(self.model):
            found = self.model.generate(**inputs, **self.search, max_new_tokens=steps)[:, 1:]
        return nn.functional.pad(found, (0, steps - found.shape[1]), value=-1)


@dataclass(frozen=True)
class Pairs(Split):
    sources: Texts
    targets: Texts
    references: Sequence[str]
    """The targets as they were written; none for the training set."""
    bleu_tokenizer: str
    notes: Mapping[str, int]
    searches: bool = False

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.maximum(self.sources.lengths, self.targets.lengths)

    def count(self, rows: np.ndarray | None = None) -> int:
        return int(self.targets.lengths[slice(None) if rows is None else rows].sum())

    def take(self, rows: np.ndarray) -> Self:
        references = [self.references[row] for row in rows] if self.references else []
        sources, targets = self.sources.take(rows), self.targets.take(rows)
        return replace(self, sources=sources, targets=targets, references=references)

    def digest(self) -> str:
        return digest(self.sources.keys, self.targets.keys)

    def text_keys(self) -> np.ndarray:
        return self.sources.keys

    def in_full(self) -> Self:
        return replace(self, searches=True)

    def batches(self, rows: np.ndarray, pieces: int) -> list[np.ndarray]:
        """A search takes sources of one length, as its limit depends on that."""
        if not self.searches:
            return super().batches(rows, pieces)
        lengths = self.sources.lengths[rows]
        groups = (rows[lengths == length] for length in np.unique(lengths)[::-1])
        return [batch for group in groups for batch in Split.batches(self, group, pieces)]


class TranslationTask(Task[Pairs]):
    metric = "bleu"

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: TranslationSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        check_translates(encoder)
        learnt = {**encoder.model.config.to_dict(), **(schema or {})}
        settings = _as_learnt(settings, learnt)
        self.name = name
        self.corpus = corpus
        self._settings = settings
        remembered = settings.model_dump(include={PREFIX_KEY, *LANGUAGE_KEYS}, exclude_none=True)
        self.schema = schema or remembered
        prefix = settings.source_prefix.strip()
        if (learnt_prefix := (learnt.get(PREFIX_KEY, prefix) or "").strip()) != prefix:
            self.notify(Notice.OTHER_PREFIX(prefix=prefix, learnt=learnt_prefix))
        self._tokenizer = encoder.tokenizer
        encoder = self.in_language(encoder, settings.src_lang)
        require_language(self._tokenizer, "tgt_lang", settings.tgt_lang, name)
        self._targets = encoder.pieces.for_targets(settings.tgt_lang)
        self._marks_targets = has_codes(self._tokenizer) and self._targets is not encoder.pieces
        self.splits = {split: self._read(split, encoder) for split in corpus.splits}
        if corpus.has_gold:
            self._check_references()

    @cached_property
    def targets(self) -> dict[str, Targets]:
        """Pairs are copies if their sources are."""
        return {
            split: Targets.of_texts(
                copy_keys(record.source for record in self.corpus.read(split)),
                is_labelled=split in self.scored_splits,
            )
            for split in self.splits
        }

    def signed(self) -> str:
        tokenizers = {self.splits[split].bleu_tokenizer for split in self.scored_splits}
        return f"|tok:{'+'.join(sorted(tokenizers))}"

    def check_given_head(self, encoder: Encoder, checkpoint: Path | None = None) -> None:
        """T5 translates only when a prefix tells it to. So does a checkpoint that was trained with
        one, and that takes `input_module`'s place after the sources were read."""
        config = encoder.model.config.to_dict()
        if checkpoint:
            config |= json.loads((checkpoint / "config.json").read_text(encoding="utf-8"))
        for key in LANGUAGE_KEYS:
            if config.get(key) and not getattr(self._settings, key):
                raise UserError(
                    f"{self.name}: {checkpoint} was trained with a language code that these texts "
                    f"lack; set {key} = {config[key]}"
                )
        if PREFIX_KEY in config:
            prefixes = [config[PREFIX_KEY]]
        else:
            uses = config.get("task_specific_params") or {}
            prefixes = [uses[use].get("prefix") for use in uses if use.startswith("translation")]
        quoted = [f'"{prefix.strip()}"' for prefix in prefixes if prefix and prefix.strip()]
        if quoted and not self._settings.source_prefix:
            raise UserError(
                f"{self.name}: the model was trained to translate after a prefix, and these "
                f'sources have none; set source_prefix to {" or ".join(quoted)}, or to " " for '
                "no prefix"
            )

    def batch(self, examples: Pairs, rows: np.ndarray) -> Batch:
        targets = examples.targets.batch(rows)
        batch = examples.sources.batch(rows)
        batch |= {"labels": targets["input_ids"], "target_mask": targets["attention_mask"]}
        return batch | ({"search": torch.tensor(rows)} if examples.searches else {})

    def build_module(self, view: LayerView, encoder: Encoder, frozen: bool) -> Translator:
        return self.build_translator(encoder)

    def build_translator(self, encoder: Encoder) -> Translator:
        settings = self._settings
        search = settings.beam_size, settings.length_penalty, settings.source_prefix
        translator = Translator(encoder, settings.label_smoothing, *search)
        translator.model.config.update(
            settings.model_dump(include=set(LANGUAGE_KEYS), exclude_none=True)
        )
        if self._marks_targets:
            translator.write_in(self._targets)
        return translator

    def build_metrics(self, examples: Pairs) -> Metrics:
        """Validation during training is teacher-forced, which is many times quicker."""
        if not examples.searches:
            return TokenMetrics()
        return TranslationMetrics(examples.references, examples.bleu_tokenizer)

    def update_metrics(self, metrics: Metrics, output: Batch, batch: Batch) -> None:
        if isinstance(metrics, TokenMetrics):
            metrics.update(token_terms(output, batch))
        else:
            metrics.counts += self._terms(metrics, output, batch).sum(dim=0)

    def judge(self, scores: Mapping[str, float]) -> float:
        return likelihood(scores)

    def statistics(
        self, metrics: Metrics, output: Batch, batch: Batch, examples: Pairs, rows: np.ndarray
    ) -> np.ndarray:
        return TranslationMetrics.of_bleu(self._terms(metrics, output, batch)).numpy()

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        for record, text in zip(self.corpus.read(split), self.spell(outputs), strict=True):
            yield {"source": record.source, "target": record.target, "preds": {"text": text}}

    def spell(self, outputs: np.ndarray) -> Iterator[str]:
        for row in outputs:
            text = self._tokenizer.decode(row[row >= 0].tolist(), skip_special_tokens=True)
            yield " ".join(text.split())

    def _terms(self, metrics: Metrics, output: Batch, batch: Batch) -> torch.Tensor:
        translations = list(self.spell(output["predictions"].cpu().numpy()))
        return cast(TranslationMetrics, metrics).terms(batch["search"].tolist(), translations)

    def _check_references(self) -> None:
        if (test := self.splits.get("test")) and not any(test.references):
            self.notify(Notice.BLANK_TEST_TRANSLATIONS())
            notes = {**test.notes, "unlabelled": len(test)}
            self.splits = {**self.splits, "test": replace(test, notes=notes)}
        for split in self.scored_splits:
            pairs = self.splits[split]
            if notice := bleu_notice(pairs.references, pairs.bleu_tokenizer):
                self.notify(notice)

    def _read(self, split: str, encoder: Encoder) -> Pairs:
        limit = encoder.windows.limit(self._settings.max_seq_len)
        pieces, written, config = encoder.pieces, self._targets, encoder.model.config
        # The decoder's own first piece isn't predicted, and a translation must be able to end.
        skipped = int(written.prefix[:1] == (config.decoder_start_token_id,))
        end = [] if written.suffix else [int(np.ravel(config.eos_token_id)[0])]
        sources, targets, references, truncated = RaggedBuilder(), RaggedBuilder(), [], 0
        prefix = f"{self._settings.source_prefix.strip()} ".lstrip()
        records = self.corpus.read(split)
        while group := list(islice(records, 1000)):
            alone = [None] * len(group)
            firsts = pieces.encode_texts([prefix + each.source for each in group], alone, limit)
            seconds = written.encode_texts([each.target for each in group], alone, limit - len(end))
            for first, second in zip(firsts, seconds, strict=True):
                sources.append(first.ids)
                targets.append(second.ids[skipped:] + end)
                truncated += first.truncated or second.truncated
            references += [] if split == "train" else [each.target for each in group]
        if truncated:
            self.notify(Notice.PAIRS_CUT(count=truncated, split=split, limit=limit))
        sides = Texts(sources.build()), Texts(targets.build())
        unknown = self.count_unknown_pieces(split, sides[0], encoder)
        for side in sides:
            self.check_ids(split, side.ids.values, encoder)
        tokenizer = bleu_tokenizer_for(references, self._settings.bleu_tokenizer)
        return Pairs(*sides, references, tokenizer, {"truncated": truncated} | unknown)
