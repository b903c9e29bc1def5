"""Masked language modelling (Devlin et al. 2019), from shards or from raw text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import nn

from probing.core.ragged import length_mask
from probing.data.corpus import Corpus
from probing.data.formats.shards import Shard, as_arrays, sentence_keys
from probing.data.records import Passage
from probing.encoder.encoder import Encoder
from probing.encoder.head import PretrainedHead, token_losses
from probing.encoder.inputs import Batch
from probing.encoder.view import LayerView
from probing.errors import UserError
from probing.notice_table import Notice
from probing.shaping.mlm import leaks
from probing.shaping.mlm.instances import Cutter, blocks
from probing.shaping.mlm.masking import Vocabulary
from probing.shaping.mlm.settings import DEFAULT_LENGTH, MaskingSettings, MlmSettings
from probing.shaping.mlm.splits import FreshlyMasked, MaskedTexts, Sharded
from probing.shaping.scorers import TokenMetrics, likelihood, token_terms
from probing.training.task import Metrics, Schema, Task

_OF_RAW_TEXT = {"short_rate", "mask_rate", "max_predictions", "whole_word_masking"}
_MOST_ALIKE = 0.01
"""The share of scored instances that may begin as a training instance does, by chance."""


class MaskedLm(PretrainedHead):
    """Beside the encoder's inputs, a batch has `labels` and `target_mask`, [batch, pieces] each,
    and `is_random`, [batch]."""

    def __init__(self, encoder: Encoder, next_sentence: bool) -> None:
        config = encoder.model.config
        if (
            config.is_encoder_decoder
            or type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
        ):
            raise UserError(
                f"kind = mlm needs a BERT-like encoder, and input_module is a {config.model_type}"
            )
        has_pair_head = type(config) in transformers.MODEL_FOR_NEXT_SENTENCE_PREDICTION_MAPPING
        if next_sentence and not has_pair_head:
            raise UserError(f"{config.model_type} has no next-sentence head; set next_sentence = 0")
        auto = transformers.AutoModelForPreTraining
        super().__init__(auto if next_sentence else transformers.AutoModelForMaskedLM, encoder)
        self.next_sentence = next_sentence

    def forward(self, batch: Batch, encoder: Encoder | None) -> Batch:
        assert encoder is not None
        found = self.run(encoder.inputs(batch), batch["target_mask"])
        logits = found.prediction_logits if self.next_sentence else found.logits
        smoothing = 0.0 if self.training else None
        output = token_losses(logits, batch["labels"], batch["target_mask"], smoothing)
        if self.next_sentence:
            pair = found.seq_relationship_logits.float()
            loss = nn.functional.cross_entropy(pair, batch["is_random"], reduction="sum")
            output |= {"text_loss": loss.reshape(1), "is_random": torch.argmax(pair, dim=1)}
        return output


class MlmTask(Task[MaskedTexts]):
    metric = "accuracy"

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: MlmSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self.name, self.corpus, self.schema = name, corpus, {}
        self._next_sentence = settings.next_sentence
        self._tokenizer, self._has_types = encoder.tokenizer, encoder.pieces.has_types
        self._vocabulary = Vocabulary(encoder.tokenizer)
        used = np.append(self._vocabulary.ordinary, self._vocabulary.mask_id)
        self.check_ids(corpus.splits[0], used, encoder)
        length = encoder.windows.limit(settings.max_seq_len or DEFAULT_LENGTH)
        masking = settings.model_copy(update={"max_seq_len": length})
        read = partial(self._read, settings=masking, encoder=encoder)
        self.splits = {split: read(split) for split in corpus.splits if split != "train"}
        self._choosing: MaskedTexts | None = None
        if "train" in corpus.splits:
            training = self._apart("train", read)
            if "test" in self.splits:
                self._choosing = self._apart("val", read)
            self.splits = {"train": training, **self.splits}
        self._check_masking_is_read(settings)

    def choosing(self) -> MaskedTexts:
        return self.splits["val"] if self._choosing is None else self._choosing

    def batch(self, examples: MaskedTexts, rows: np.ndarray) -> Batch:
        arrays = as_arrays([examples[row] for row in rows], self._vocabulary.pad_id)
        real = arrays["masked_lm_weights"] > 0
        cells = real.nonzero()[0], arrays["masked_lm_positions"][real]
        labels = np.zeros(arrays["input_ids"].shape, np.int64)
        chosen = np.zeros(labels.shape, bool)
        labels[cells], chosen[cells] = arrays["masked_lm_ids"][real], True
        batch = {
            "input_ids": arrays["input_ids"].astype(np.int64),
            "attention_mask": length_mask(arrays["valid_lengths"]),
            "labels": labels,
            "target_mask": chosen,
            "is_random": arrays["next_sentence_labels"].astype(np.int64),
        }
        if self._has_types:
            batch["token_type_ids"] = arrays["segment_ids"].astype(np.int64)
        return {key: torch.from_numpy(array) for key, array in batch.items()}

    def build_module(self, view: LayerView, encoder: Encoder, frozen: bool) -> MaskedLm:
        return MaskedLm(encoder, self._next_sentence)

    def build_metrics(self, examples: MaskedTexts) -> Metrics:
        return TokenMetrics(self._next_sentence)

    def update_metrics(self, metrics: Metrics, output: Batch, batch: Batch) -> None:
        cast(TokenMetrics, metrics).update(token_terms(output, batch))

    def judge(self, scores: Mapping[str, float]) -> float:
        return likelihood(scores)

    def statistics(
        self, metrics: Metrics, output: Batch, batch: Batch, examples: MaskedTexts, rows: np.ndarray
    ) -> np.ndarray:
        return token_terms(output, batch)[:, [1, 0]].cpu().numpy()

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        spell = self._tokenizer.convert_ids_to_tokens
        for row, predicted in enumerate(outputs):
            ids, positions, gold = self.splits[split][row].masked
            yield {
                "pieces": spell(ids.tolist()),
                "positions": positions.tolist(),
                "gold": spell(gold.tolist()),
                "preds": {"pieces": spell(predicted[positions].tolist())},
            }

    def _apart(self, split: str, read: Callable[..., MaskedTexts]) -> MaskedTexts:
        """The split, without the text of the later ones, which are scored."""
        corpus = self.corpus
        scored = {name: texts for name, texts in self.splits.items() if name != split}
        if not all(map(leaks.knows_sentences, scored.values())):
            return self._apart_by_openings(split, read(split), scored)
        by_split = [leaks.sentences_of(corpus, name, texts) for name, texts in scored.items()]
        keys = np.unique(np.concatenate([np.zeros(0, np.int64), *by_split]))
        if isinstance(next(corpus.read(split)), Shard):
            texts = cast(Sharded, read(split))
            if not leaks.knows_sentences(texts):
                return self._apart_by_openings(split, texts, scored)
            is_shared = leaks.instances_with(texts, keys)
            drops = self._leaves_out(split, is_shared, "instances")
            return texts.take(np.flatnonzero(~is_shared)) if drops else texts
        lines = (line for passage in corpus.read(split) for line in passage.sentences)
        if self._leaves_out(split, np.isin(sentence_keys(lines), keys), "sentences"):
            unwanted = set(keys.tolist())
            return read(split, passages=partial(leaks.passages_without, corpus, split, unwanted))
        return read(split)

    def _apart_by_openings(
        self, split: str, texts: MaskedTexts, scored: Mapping[str, MaskedTexts]
    ) -> MaskedTexts:
        """Where some shards don't say which sentences they hold."""
        ours = leaks.openings(texts, self._vocabulary.pad_id)
        is_shared = np.zeros(len(texts), bool)
        for name, held_out in scored.items():
            theirs = leaks.openings(held_out, self._vocabulary.pad_id)
            share = np.isin(theirs, ours).mean()
            if share >= _MOST_ALIKE and not self.corpus.keeps_overlap:
                raise UserError(
                    f"{self.corpus.describe(name)}: {share:.1%} of the instances in {name} begin "
                    f"as one in {split} does, and these shards don't record their sentences, so "
                    "the shared ones can't be left out; make them again, or set overlap = keep"
                )
            is_shared |= np.isin(ours, theirs)
        drops = self._leaves_out(split, is_shared, "instances")
        return texts.take(np.flatnonzero(~is_shared)) if drops else texts

    def _leaves_out(self, split: str, is_shared: np.ndarray, unit: str) -> bool:
        """Whether to, given which of the split's sentences or instances hold scored text."""
        if not is_shared.any():
            return False
        later = "val or test" if split == "train" else "test"
        facts = {"count": int(is_shared.sum()), "total": len(is_shared), "unit": unit}
        if self.corpus.keeps_overlap:
            self.notify(Notice.SCORED_TEXT_KEPT(**facts, split=split, later=later))
            return False
        if is_shared.mean() > 0.5:
            raise UserError(
                f"{self.corpus.describe(split)}: {is_shared.sum():,} of the {len(is_shared):,} "
                f"{unit} in {split} hold text of {later}, which is scored, and under half are left "
                "without them; use separate texts, or set overlap = keep"
            )
        use = "train" if split == "train" else "choose when to stop"
        self.notify(Notice.SCORED_TEXT_LEFT_OUT(**facts, split=split, later=later, use=use))
        return True

    def _read(
        self,
        split: str,
        settings: MaskingSettings,
        encoder: Encoder,
        passages: Callable[[], Iterator[Passage]] | None = None,
    ) -> MaskedTexts:
        """`passages` reads raw text in the corpus's place."""
        if isinstance(next(self.corpus.read(split)), Shard):
            shards = list(self.corpus.read(split))
            for shard in shards:
                self._check(shard, encoder, trains=split == "train")
            sharded = Sharded.of(shards, self.corpus.digest(split))
            return sharded.sample(self.corpus.max_examples or len(sharded))
        passages = passages or partial(self.corpus.read, split)
        cutter = Cutter(encoder.pieces, self._vocabulary, settings)
        instances = (
            instance
            for block in blocks(passages, pairs=settings.next_sentence)
            for instance in cutter.cut(
                block, encoder.pieces.encode_running, np.random.default_rng(block.number)
            )
        )
        texts = FreshlyMasked.of(instances, self._vocabulary, settings)
        if unknown := texts.notes["only_unknown_pieces"]:
            self.notify(Notice.INSTANCES_UNKNOWN(count=unknown, split=split))
        if not len(texts):
            raise UserError(f"{self.corpus.describe(split)}: the tokenizer knows none of this text")
        return texts

    def _check_masking_is_read(self, settings: MlmSettings) -> None:
        changed = settings.model_dump(include=_OF_RAW_TEXT, exclude_defaults=True)
        if changed and all(isinstance(texts, Sharded) for texts in self.splits.values()):
            key = min(changed)
            raise UserError(
                f"{self.name}: {key} is for raw text, and its shards are masked already; remove "
                f"it, or make them with --{key.replace('_', '-')}"
            )

    def _check(self, shard: Shard, encoder: Encoder, *, trains: bool) -> None:
        if shard.vocabulary != self._vocabulary.digest:
            raise UserError(
                f"{shard.path} was made with another vocabulary than this model's; make the "
                "shards again with its tokenizer, or set `tokenizer`"
            )
        if shard.lengths.max() > encoder.windows.size:
            raise UserError(
                f"{shard.path} has {shard.lengths.max()} pieces in an instance, but the model "
                f"takes {encoder.windows.size}; make the shards again with that --max-seq-len"
            )
        if self._next_sentence and not shard.pairs:
            raise UserError(f"{shard.path} has no sentence pairs; set next_sentence = 0")
        lower, upper = encoder.pieces.encode_running(["the", "THE"])
        if trains and shard.lowercase and lower != upper:
            raise UserError(
                f"{shard.path} is lowercased, but the tokenizer keeps capitals, so other text "
                "would give the model pieces that it never learnt; make the shards again without "
                "--lowercase, or set `tokenizer` to one that lowercases"
            )
        if shard.checksum is None and not self._has_its_pieces(shard, encoder.pieces.prefix):
            raise UserError(
                f"{shard.path} is damaged, as it holds impossible pieces; make it again"
            )

    def _has_its_pieces(self, shard: Shard, prefix: Sequence[int]) -> bool:
        """Whether its instances begin with the prefix, hold the vocabulary's pieces, and predict
        only ordinary ones."""
        arrays = shard.arrays()
        vocabulary = self._vocabulary
        ids = arrays["input_ids"]
        gold = arrays["masked_lm_ids"][arrays["masked_lm_weights"] > 0]
        if ids.min() < 0 or ids.max() >= vocabulary.size:
            return False
        if (ids[:, : len(prefix)] != np.array(prefix)).any():
            return False
        if self._tokenizer.pad_token_id in ids[length_mask(shard.lengths)]:
            return False
        return bool(np.isin(gold, vocabulary.ordinary).all())
