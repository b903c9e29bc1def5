"""Settings of edge and sentence probes."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    NonNegativeFloat,
    PositiveFloat,
    PrivateAttr,
    field_validator,
    model_validator,
)

from probing.core.metric_names import OF_CLASSES, OF_TWO_CLASSES, OF_VALUES
from probing.data.limits import MAX_COUNT, MAX_WIDTH
from probing.hocon.schema import AS_SET, OneOf, Settings, flattened, is_none
from probing.probes import span_options
from probing.training.settings import KindSettings, LanguageSettings

SOLVERS = {
    "exact": "probing.probes.exact:ExactProbes.of",
    "sgd": "probing.probes.descent:GradientDescent",
}
"""By its name in a config: what makes an `Estimator` from a `Recipe`. Listing them imports no
torch."""
ASK = "ask"
"""A sentence task's key, and the name of its behaviour."""


class SolverSettings(Settings):
    solver: Annotated[str, OneOf(SOLVERS, ("auto",))] = "auto"
    """`exact` minimises a linear probe's convex loss, and `sgd` is gradient descent. `auto` is
    `exact` wherever that can be, unless `lr`, `lr_grid` or `optimizer` is set."""
    lr_grid: Annotated[tuple[PositiveFloat, ...], AS_SET] = ()
    """Values to try in place of `lr`. Each frozen probe keeps the best on validation."""
    l2_grid: Annotated[tuple[NonNegativeFloat, ...], AS_SET] = ()
    """Values to try in place of `l2`, with each of `lr_grid`."""


class ClassifierSettings(Settings):
    classifier: Literal["log_reg", "mlp", "fancy_mlp", "sigmoid_mlp", "mass_mean"] = "log_reg"
    """Linear; one block of tanh, layer norm and dropout; two such blocks; SentEval's one sigmoid
    hidden layer; or the difference of the class means, with the threshold midway."""
    classifier_hid_dim: int = Field(256, gt=0, le=MAX_WIDTH)
    """The width of hidden layers and of the spans' projections."""
    classifier_dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout after each hidden layer."""
    class_weight: Literal["balanced"] | None = None
    """With `balanced`, each class weighs the same in the loss, as in scikit-learn."""


class ScoringSettings(Settings):
    metric: Annotated[str, OneOf((*OF_CLASSES, *OF_TWO_CLASSES, *OF_VALUES))] | None = None
    """The main metric, which chooses layers and gets intervals. Unset: `f1` for spans, `accuracy`
    for sentences, `auroc` in a token task, `micro_f1` with `exclude_labels`, and `pearson` for real
    values."""
    positive_label: str | None = None
    """Of two classes, the one to detect. `average_precision` and `recall_at_1pct_fpr` need it,
    unless the labels are such as 0 and 1, false and true, or no and yes. Unset, a probe's `weight`
    points to the last of the sorted labels. Of more classes, the one that `steering` goes to."""
    breakdowns: tuple[str, ...] = ()
    """Scores for each bin of a word's `frequency` in training, the `distance` between two spans, a
    sentence's `length`, or a column's values."""


class LabellingSettings(KindSettings, LanguageSettings, ClassifierSettings, ScoringSettings):
    of_scoring = {"positive_label", "breakdowns", "exclude_labels", ASK}  # noqa: RUF012

    label_type: Literal["class", "real"] = "class"
    """With `real`, labels are numbers: the loss is the squared error, and the scores are `mse` and
    `pearson`. Labels that look like scores, or like several in a cell, are refused until it is
    set."""
    exclude_labels: tuple[str, ...] = ()
    """Labels left out of `micro_f1`, which becomes the main metric, and of `macro_f1`. They are
    still trained on and predicted."""
    _bare_none: str | None = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _remember_bare_none(cls, values: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        settings = build(values)
        if isinstance(values, dict) and values.get("exclude_labels") in ("none", "null"):
            settings._bare_none = values["exclude_labels"]
        return settings

    @property
    def bare_none(self) -> str | None:
        """The word, if `exclude_labels` was set to `none` or `null`, which may be labels too."""
        return self._bare_none

    @field_validator("exclude_labels", mode="before")
    @classmethod
    def _keep_capitals(cls, value: Any) -> Any:
        """`None` is a common label. In lower case it means no labels, as for every key."""
        return [value] if is_none(value) and value != value.lower() else value

    @property
    def stated_label_type(self) -> str | None:
        """None unless the user has set it, which settles labels that may or may not be classes."""
        return self.label_type if "label_type" in self.model_fields_set else None

    def why_not_linear(self) -> str | None:
        return None if self.is_linear else f"its classifier is {self.classifier}"

    @property
    def is_linear(self) -> bool:
        return self.classifier in ("log_reg", "mass_mean")

    @property
    def needs_exact(self) -> bool:
        return self.classifier == "mass_mean"

    def structure(self) -> dict[str, Any]:
        unread = {"exclude_labels", "classifier_dropout", "src_lang", "class_weight", ASK}
        return self.model_dump(mode="json", exclude={*unread, *ScoringSettings.model_fields})

    def borrowing(self, lender: Self) -> Self:
        of_the_borrower = {
            "metric": self.metric or lender.metric,
            "positive_label": self.positive_label or lender.positive_label,
            "exclude_labels": self.exclude_labels or lender.exclude_labels,
            "src_lang": self.src_lang,
            "breakdowns": self.breakdowns,
        }
        return lender.model_copy(update=of_the_borrower)


class StartSettings(Settings):
    start_token: bool = True
    """A decoder's first vector is many times the size of the others. So where its tokenizer puts
    nothing before a text, the start token goes there, or else the end-of-text token. A chat gets
    none. A saved probe remembers its own value."""


class TextSettings(LabellingSettings, StartSettings):
    """What edge and sentence tasks share."""


class EdgeSettings(TextSettings):
    """An `EdgeTask`'s `self.settings`. A subclass's field, as `rank: int = 8`, is a config key."""

    span_classifier_loss_fn: Literal["auto", "sigmoid", "softmax"] = "auto"
    """`auto` is `softmax` when every training target has exactly one label, else `sigmoid`."""
    classifier_span_pooling: str = "mean"
    """`attn`, `mean`, `max`, an endpoint combination such as `x,y`, or the import path of an
    extractor with AllenNLP's interface."""
    edgeprobe_cnn_context: int = Field(0, ge=0, le=MAX_COUNT)
    """How many pieces on each side the projection sees."""
    edgeprobe_symmetric: bool = False
    """Share the projection and the extractor between the two spans."""

    @field_validator("classifier_span_pooling")
    @classmethod
    def _check_pooling(cls, value: str) -> str:
        return span_options.checked(value)

    def why_not_linear(self) -> str | None:
        pooling = self.classifier_span_pooling
        if pooling == "attn" or not span_options.is_linear(pooling):
            return f"with classifier_span_pooling = {pooling}, its spans' vectors are learnt"
        if self.edgeprobe_cnn_context:
            return "with edgeprobe_cnn_context, its spans' vectors are learnt"
        return super().why_not_linear()


class Ask(Settings):
    """The block `ask`."""

    prompt: str = "{text}"
    answers: dict[str, str]
    """By label."""
    chat: bool = False
    """Whether a text's prompt is put to the model as the user's turn of a chat."""

    @model_validator(mode="before")
    @classmethod
    def _check_block(cls, block: Any) -> Any:
        example = 'ask { prompt = "{text} Is it so?", answers { yes = " Yes", no = " No" } }'
        if not isinstance(block, dict) or not isinstance(block.get("answers"), dict):
            raise ValueError(f"should be a block with `answers`, such as {example}")
        if unknown := sorted(block.keys() - cls.model_fields.keys()):
            raise ValueError(f"should have only prompt, answers and chat, and not {unknown[0]}")
        answers = flattened(block["answers"], example) or {}
        texts = [text for text in answers.values() if isinstance(text, str) and text.strip()]
        if len(answers) != 2 or len(set(texts)) != 2:
            raise ValueError(f"should have a different answer for each of two labels: {example}")
        return block | {"answers": answers}


class WholeTextSettings(TextSettings):
    """How a row's text or chat becomes pieces, and which of those are read."""

    pool_over: Literal["auto", "all", "content", "user", "assistant", "span"] = "auto"
    """The pieces that are pooled. `auto` is `all`, less a decoder's first position. `content` also
    leaves out special pieces; `user` and `assistant` are those of that role's messages; `span`
    those of `span_column`'s range."""
    template: str | None = None
    """Text around each row's, such as `"Claim: {text} True or false?"`. `{pair}` is the second."""
    special_tokens: Literal["auto", "text", "parse"] = "auto"
    """With `parse`, a special token that is spelt in a text is read as that token, and with `text`
    as its characters. `auto` parses just the texts that the model's chat template has written."""
    max_seq_len: int | None = Field(None, gt=0)
    """Sentences are cut to this many pieces, special ones included."""
    long_texts: Literal["auto", "cut"] = "auto"
    """Under `auto`, `pool_type = final` keeps a long text's end. Unless `max_seq_len` cuts it,
    `mean` and `max` read it in windows, and the others refuse it. `cut` always drops its end."""

    @field_validator("template")
    @classmethod
    def _check_template(cls, value: str | None) -> str | None:
        if value is not None and value.count("{text}") != 1:
            raise ValueError("should have {text} once, where each row's text goes")
        return value


class SentenceSettings(WholeTextSettings):
    """A `SentenceTask`'s `self.settings`. A subclass's field, as `k: int = 8`, is a config key."""

    pool_type: Literal["auto", "mean", "max", "first", "final", "attn"] = "auto"
    """`auto` is `first` for BERT-like models, `final` for decoders, and `mean` for encoders with
    no leading special token (T5). It is `mean` wherever `pool_over` is neither `auto` nor `all`.
    `attn` is a learnt attention."""
    d_proj: int = Field(0, ge=0, le=MAX_WIDTH)
    """The width of a linear projection between a frozen encoder and an MLP; 0 for none."""
    ask: Ask | None = None
    """For two labels, also score the model's own answers: `ask { prompt = "{text} True or false?",
    answers { yes = " True", no = " False" } }`. With `chat = 1` in that block, the prompt is the
    user's turn of a chat."""

    def borrowing(self, lender: Self) -> Self:
        return super().borrowing(lender).model_copy(update={ASK: self.ask})

    def why_not_linear(self) -> str | None:
        is_learnt = self.pool_type == "attn"
        return (
            "with pool_type = attn, its vectors are learnt"
            if is_learnt
            else super().why_not_linear()
        )


class TokenSettings(WholeTextSettings):
    of_scoring = {*LabellingSettings.of_scoring, "aggregate", "window"}  # noqa: RUF012

    pool_over: Literal["auto", "all", "content", "user", "assistant", "span"] = "auto"
    """The pieces that are probed, never with a decoder's first position. `auto` is `assistant` for
    a chat, and `all` for a text. `content` leaves out special pieces, and `user` is that role's
    messages. `span` is refused: see `spans_column`."""
    long_texts: Literal["auto", "cut"] = "auto"
    """Under `auto`, a text over the model's limit is read in windows. `cut` drops its end."""
    aggregate: Literal["auto", "max", "mean", "rolling"] = "auto"
    """How the pieces' logits give their row's. `rolling` is the greatest mean over `window`
    neighbouring pieces. `auto` is `mean`, or `max` with `spans_column`."""
    window: int = Field(16, gt=0, le=MAX_COUNT)
    """For `aggregate = rolling`. A row with fewer pieces has the mean of them all."""

    def structure(self) -> dict[str, Any]:
        return {k: v for k, v in super().structure().items() if k not in ("aggregate", "window")}


class VectorsSettings(LabellingSettings):
    """Given vectors are pooled already, so the kind has no keys of its own."""


class StructuralSettings(KindSettings, LanguageSettings, StartSettings):
    rank: int = Field(128, gt=0, le=MAX_WIDTH)
    """The number of dimensions in which squared distances are to be those of the tree."""

    def why_not_linear(self) -> str:
        return "a structural probe's loss is not convex"

    def structure(self) -> dict[str, Any]:
        return {"rank": self.rank, "start_token": self.start_token}


class PairsSettings(KindSettings):
    breakdowns: tuple[str, ...] = ()
    """Accuracy and margin for each bin of the good sentence's `length`, or for each of a column's
    values, such as an experiment's conditions."""
    mask_rest_of_word: bool = False
    """For a masked model: as each piece is masked, mask the later pieces of its word too (Kauf and
    Ivanova 2023). Without it, words of several pieces are overrated."""
