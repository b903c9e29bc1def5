"""Masked language modelling (Devlin et al. 2019), from shards or from raw text."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import nn

from probing.core.ragged import length_mask
from probing.data.corpus import Corpus
from probing.data.formats.shards import Shard, as_arrays
from probing.encoder.encoder import Encoder
from probing.encoder.head import PretrainedHead, token_losses
from probing.encoder.inputs import Batch
from probing.encoder.view import LayerView
from probing.errors import UserError
from probing.files.hashing import digest
from probing.shaping.mlm.instances import Cutter, blocks
from probing.shaping.mlm.masking import Vocabulary
from probing.shaping.mlm.settings import DEFAULT_LENGTH, MaskingSettings, MlmSettings
from probing.shaping.mlm.splits import FreshlyMasked, MaskedTexts, Sharded
from probing.shaping.scorers import TokenMetrics, likelihood, token_terms
from probing.training.task import Metrics, Schema, Task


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
        self.splits = {split: self._read(split, masking, encoder) for split in corpus.splits}
        self.check_overlaps()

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

    def overlap_keys(self, split: str) -> np.ndarray:
        """Of raw text's sentences, as instances are cut at random; or of the shards' instances,
        which are told by their shard and their place in it."""
        if not isinstance(examples := self.splits[split], Sharded):
            sentences = (each for passage in self.corpus.read(split) for each in passage.sentences)
            return np.fromiter(map(hash, sentences), np.int64)
        shards = [
            hash(digest(shard.lengths, *shard[0].masked) if len(shard.lengths) else "")
            for shard in examples.shards
        ]
        return np.array(shards)[examples.index[:, 0]] ^ examples.index[:, 1]

    def _read(self, split: str, settings: MaskingSettings, encoder: Encoder) -> MaskedTexts:
        if isinstance(next(self.corpus.read(split)), Shard):
            shards = list(self.corpus.read(split))
            for shard in shards:
                self._check(shard, encoder)
            lower, upper = encoder.pieces.encode_running(["the", "THE"])
            if lower != upper and any(shard.lowercase for shard in shards):
                self.notify("the shards are lowercased, but other text won't be")
            return Sharded.of(shards, self.corpus.digest(split))
        cutter = Cutter(encoder.pieces, self._vocabulary, settings)
        instances = (
            instance
            for block in blocks(partial(self.corpus.read, split), pairs=settings.next_sentence)
            for instance in cutter.cut(
                block, encoder.pieces.encode_running, np.random.default_rng(block.number)
            )
        )
        texts = FreshlyMasked.of(instances, self._vocabulary, settings)
        if unknown := texts.notes["only_unknown_pieces"]:
            self.notify(f"{unknown} instances in {split} have no known piece")
        if not len(texts):
            raise UserError(f"{self.corpus.describe(split)}: the tokenizer knows none of this text")
        return texts

    def _check(self, shard: Shard, encoder: Encoder) -> None:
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
