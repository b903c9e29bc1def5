"""Settings of the encoder, and of what a probe reads from it."""

from typing import Any, Literal

from pydantic import Field, field_validator

from probing.settings.base import DistinctNaturals, Settings, is_none


class EncoderSettings(Settings):
    input_module: str
    """A Hugging Face model: its name on the Hub, or a folder."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    tokenizer: str = "auto"
    """`auto` is the model's own tokenizer; otherwise a name on the Hub, or a folder."""
    encoder_dropout: float | None = Field(None, ge=0, lt=1)
    """Replaces the model's inner dropout rates when it is trained. Unset, they stay."""

    @field_validator("tokenizer", mode="before")
    @classmethod
    def _none_is_auto(cls, value: Any) -> Any:
        return "auto" if is_none(value) else value


class ViewSettings(Settings):
    layers: Literal["all"] | DistinctNaturals | None = None
    """`all`, or a list: one probe per layer, 0 being the embedding output. Unset: one probe, as
    `transformers_output_mode` says."""
    transformers_output_mode: Literal["top", "only", "cat", "mix"] = "top"
    """`top` (or `none`): the last layer. `only`: the lexical layer. `cat`: both side by side.
    `mix`: a learnt mix of the lexical layer and all layers above it."""
    transformers_max_layer: int = Field(-1, ge=-1)
    """Treat the encoder as ending at this layer; -1 keeps every layer."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the encoder's output."""
    standardize: bool = True
    """Give each feature of a frozen encoder mean 0 and variance 1 on the training set."""

    @field_validator("transformers_output_mode", mode="before")
    @classmethod
    def _none_is_top(cls, value: Any) -> Any:
        return "top" if is_none(value) else value


class ClassifierSettings(Settings):
    classifier: Literal["log_reg", "mlp", "fancy_mlp", "sigmoid_mlp"] = "mlp"
    """Linear; one block of tanh, layer norm and dropout; two such blocks; or SentEval's one
    sigmoid hidden layer."""
    classifier_hid_dim: int = Field(256, gt=0)
    """The width of hidden layers and of the spans' projections."""
    classifier_dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout after each hidden layer."""
