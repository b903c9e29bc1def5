"""Classification of a sentence or a pair, as in SentEval's probing tasks (Conneau et al. 2018)."""

import logging

import numpy as np
import torch
from torch import nn

from probing.core.scoring import Schema
from probing.data.corpus import Corpus
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch, pooled_pieces
from probing.encoder.view import pool
from probing.encoder.windows import Windows
from probing.errors import UserError
from probing.notice_table import Notice
from probing.probes.heads import AttentionPool, SentenceHead, build_classifier
from probing.probes.settings import SentenceSettings
from probing.tasks.examples import Examples
from probing.tasks.prompts import WHOLE_TEXT
from probing.tasks.whole_texts import WholeTextTask

logger = logging.getLogger(__name__)


class SentenceTask(WholeTextTask):
    """Labels on sentences. To probe them with a head of your own, override `build_head(input_dim,
    frozen)`, and pass the subclass to `register_kind`."""

    settings: SentenceSettings

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: SentenceSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self.pooling = pooling_of(settings, encoder.windows)
        if settings.pool_type == "auto":
            logger.info("%s: pool_type is %s, for this model", name, self.pooling)
        reads_opening = self.pooling == "first" and settings.pool_over in (*WHOLE_TEXT, "content")
        is_trained = schema is not None
        if reads_opening and encoder.windows.causal and not is_trained:
            raise UserError(
                f"{name}: pool_type = first reads a decoder at a text's first piece, which has "
                "seen nothing of the rest; set pool_type = final or mean"
            )
        super().__init__(name, corpus, settings, encoder, schema)

    def check_layer_0(self) -> None:
        """There, a piece's vector says only which piece it is, and at most where."""
        if self.pooling not in ("first", "final"):
            return
        texts = next(iter(self.splits.values())).texts
        ids = texts.ids if texts.pooled is None else texts.ids.where(texts.pooled.values > 0)
        read = ids.values[ids.offsets[:-1] if self.pooling == "first" else ids.offsets[1:] - 1]
        if len(read) > 1 and (read == read[0]).all():
            position = "" if self.pooling == "first" else ", but for any trace of the text's length"
            self.notify(Notice.CONSTANT_LAYER_0(piece=self.pooling, exception=position))

    def collate(self, examples: Examples, rows: np.ndarray) -> Batch:
        gold = examples.targets.gold(rows, np.ones((len(rows), 1), bool))
        return gold if self.pooling else gold | examples.texts.pool_mask(rows)

    def build_head(self, input_dim: int, frozen: bool) -> nn.Module:
        projections: list[nn.Module] = []
        attention = AttentionPool(input_dim) if self.settings.pool_type == "attn" else None
        if (width := self.settings.d_proj) and frozen and not self.is_linear:
            projections = [nn.Linear(input_dim, width)]
            input_dim = width
        classifier = build_classifier(self.settings, input_dim, self.scheme.outputs, frozen)
        return SentenceHead(projections, classifier, self.scheme.objective, attention)

    def represent(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        return hidden if self.pooling else pool(hidden, pooled_pieces(batch), "mean")


def pooling_of(settings: SentenceSettings, windows: Windows) -> str | None:
    """What `pool_type` comes to for a model; None for a learnt attention."""
    if settings.pool_type == "attn":
        return None
    if settings.pool_type != "auto":
        return settings.pool_type
    if settings.pool_over not in WHOLE_TEXT:
        return "mean"
    if windows.causal:
        return "final"
    return "first" if windows.prefix else "mean"
