"""Settings of the encoder, and of what a probe reads from it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from probing.core.site import POINTS, RESIDUAL
from probing.data.limits import MAX_COUNT, MAX_POSITIONS, MAX_WIDTH
from probing.hocon.schema import (
    DISTINCT,
    MAX_LISTED,
    OneOf,
    Settings,
    check_length,
    is_none,
    split_list,
)

GIVEN_VECTORS = "given-vectors"
"""What stands for the model of a task that has none."""
SCRATCH_BERT = "scratch-bert"
SCRATCH_MODELS = (SCRATCH_BERT, "scratch-transformer")
SIZE_KEYS = ("encoder_layers", "model_width", "ffn_width", "attention_heads", "max_positions")
DECODER_KEYS = ("decoder_layers", "pre_norm")


class EncoderSettings(Settings):
    input_module: str
    """A Hugging Face model: its name on the Hub, or a folder. `scratch-bert` and
    `scratch-transformer` (an encoder-decoder) start from random weights."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    tokenizer: str = "auto"
    """`auto` is the model's own tokenizer; otherwise a name on the Hub, a folder, or a
    SentencePiece `.model`."""
    adapter: str | None = None
    """A PEFT adapter for the model, such as LoRA: a folder, or a name on the Hub. Needs the extra
    `peft`."""
    accept_checkpoint: bool = False
    """Load a checkpoint although transformers' class has no place for some of its weights, or its
    `auto_map` names code of its own, which is never run."""
    final_norm: bool = True
    """With 0, the last layer is read and edited before the model's final norm, so that it is a
    block's output like the others. A model without such a norm, as BERT is, is read as ever."""
    encoder_dropout: float | None = Field(None, ge=0, lt=1)
    """Replaces the model's inner dropout rates when it is trained. Unset, they stay."""
    encoder_layers: int | None = Field(None, gt=0, le=MAX_COUNT)
    """From scratch. Unset: 12 for BERT, 6 for the Transformer."""
    decoder_layers: int | None = Field(None, gt=0, le=MAX_COUNT)
    """For `scratch-transformer`. Unset: 6."""
    model_width: int | None = Field(None, gt=3, le=MAX_WIDTH)
    """From scratch. Unset: 768 for BERT, 512 for the Transformer."""
    ffn_width: int | None = Field(None, gt=0, le=MAX_WIDTH)
    """From scratch: the feed-forward layers' width. Unset: 4 times `model_width`."""
    attention_heads: int | None = Field(None, gt=0, le=MAX_COUNT)
    """From scratch. Unset: one for every 64 of `model_width`."""
    max_positions: int | None = Field(None, ge=8, le=MAX_POSITIONS)
    """From scratch: the most pieces that the model takes. Unset: 512."""
    pre_norm: bool = False
    """For `scratch-transformer`: normalise before each sublayer, and not after it."""

    @field_validator("tokenizer", mode="before")
    @classmethod
    def _none_is_auto(cls, value: Any) -> Any:
        return "auto" if is_none(value) else value


class ViewSettings(Settings):
    layers: Literal["all"] | Annotated[tuple[int, ...], DISTINCT] | None = None
    """`all`, or a list: one probe per layer, 0 being the embedding output and -1 the last. `4-8` is
    a range, with both ends. Unset: one probe, as `transformers_output_mode` says."""
    sites: Annotated[tuple[Annotated[str, OneOf(POINTS)], ...], DISTINCT] = (RESIDUAL,)
    """Where in each block to read. `residual` is its output; `attention` and `mlp` are what those
    sublayers' last linear maps give; `mlp_hidden` is what the feed-forward's takes; and `heads` is
    what attention's takes, with a probe for each head."""
    transformers_output_mode: Literal["top", "only", "cat", "mix"] = "top"
    """`top` (or `none`): the last layer. `only`: the lexical layer. `cat`: both side by side.
    `mix`: a learnt mix of the lexical layer and all layers above it."""
    transformers_max_layer: int = Field(-1, ge=-1)
    """Treat the encoder as ending at this layer; -1 keeps every layer."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the encoder's output."""
    standardize: bool = True
    """Give each feature of a frozen encoder mean 0 and variance 1 on the training set."""

    @field_validator("layers", mode="before")
    @classmethod
    def _expand_ranges(cls, value: Any) -> Any:
        if value is None or value == "all" or is_none(value) or isinstance(value, dict):
            return value
        layers: list[Any] = []
        for item in value if isinstance(value, list | tuple) else split_list(str(value)):
            if not (ends := re.fullmatch(r"(-?\d+) *- *(-?\d+)", str(item))):
                layers.append(item)
                continue
            first, last = map(int, ends.groups())
            if last < first or (first < 0) != (last < 0):
                raise ValueError(
                    f"should have ranges that run upward, as 4-8 and -3--1, not {item}"
                )
            layers += range(first, last + 1)[: MAX_LISTED + 1]
            check_length(layers)
        return layers

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
        if self.sites != (RESIDUAL,) and not self.layers and self.transformers_output_mode != "top":
            raise ValueError("`sites` is for single layers; set `layers`, or unset the output mode")
        return self

    @field_validator("transformers_output_mode", mode="before")
    @classmethod
    def _none_is_top(cls, value: Any) -> Any:
        return "top" if is_none(value) else value
