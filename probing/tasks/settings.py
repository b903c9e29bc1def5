"""Settings of each task kind."""

import re
from typing import Literal

from pydantic import Field, field_validator

from probing.errors import did_you_mean
from probing.models.settings import ClassifierSettings


class LabellingSettings(ClassifierSettings):
    label_type: Literal["class", "real"] = "class"
    """With `real`, labels are numbers: the loss is the squared error, and the scores are `mse` and
    `pearson`."""
    exclude_labels: tuple[str, ...] = ()
    """Labels left out of `micro_f1` and `macro_f1`. They are still trained on and predicted."""


class EdgeSettings(LabellingSettings):
    span_classifier_loss_fn: Literal["auto", "sigmoid", "softmax"] = "auto"
    """`auto` is `softmax` when every training target has exactly one label, else `sigmoid`."""
    classifier_span_pooling: str = "mean"
    """`attn`, `mean`, `max`, an endpoint combination such as `x,y`, or the import path of an
    extractor with AllenNLP's interface."""
    edgeprobe_cnn_context: int = Field(0, ge=0)
    """How many pieces on each side the projection sees."""
    edgeprobe_symmetric: bool = False
    """Share the projection and the extractor between the two spans."""

    @field_validator("classifier_span_pooling")
    @classmethod
    def _check_pooling(cls, value: str) -> str:
        names = ("attn", "mean", "max")
        term = r"[xy](?:[*+/-][xy])?"
        name = r"[^\W\d]\w*"
        pooling = value.replace(" ", "")
        if pooling in names or re.fullmatch(rf"{term}(?:,{term})*", pooling):
            return pooling
        if re.fullmatch(rf"{name}(?:\.{name})*[.:]{name}", value):
            return value
        raise ValueError(
            "should be attn, mean, max, endpoints such as x,y or x,y,x*y, or an import path"
            + did_you_mean(value, names)
        )


class SentenceSettings(LabellingSettings):
    pool_type: Literal["auto", "mean", "max", "first", "final"] = "auto"
    """`auto` is `first` for BERT-like models, `final` for decoders, and `mean` for encoders with
    no leading special token (T5)."""
    d_proj: int = Field(0, ge=0)
    """The width of a linear projection between a frozen encoder and an MLP; 0 for none."""
    max_seq_len: int | None = Field(None, gt=0)
    """Sentences are cut to this many pieces, special ones included. Unset: the model's limit."""
