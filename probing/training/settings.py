"""Settings of the gradient loop, and the bases of each task kind's settings."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from probing.hocon.schema import Settings


class TrainingSettings(Settings):
    batch_size: int = Field(64, gt=0)
    """Sentences per batch, over all devices together."""
    batch_tokens: int | None = Field(None, gt=0)
    """When the encoder is trained, in place of `batch_size`: a batch is filled while its sentences
    times its longest one's pieces stay within this."""
    accumulation_steps: int = Field(1, gt=0)
    """Batches per optimizer step."""
    optimizer: Literal["adamw", "adam", "bert_adam", "sgd", "lamb"] = "adamw"
    """`adam` is AMSGrad and `bert_adam` is AdamW with warm-up and linear decay, as in jiant."""
    lr: float | None = Field(None, gt=0)
    """The peak learning rate. Unset: 3e-5 for a pretrained encoder and 5e-4 for a new one; for a
    linear probe, 1e-3 times the root of the number of targets in a step, up to 3e-2; for other
    probes, 2e-3."""
    weight_decay: float | None = Field(None, ge=0)
    """Never applied to biases and norms. Unset: 0.01 for `bert_adam` and `lamb`, else 0."""
    l2: float | None = Field(None, ge=0)
    """An L2 penalty in the loss: this times half the squared norm of the weights, less biases and
    norms. Unset: 0, but the exact solver chooses it."""
    lr_schedule: Literal["auto", "constant", "linear", "inverse_sqrt"] = "auto"
    """The rate's course after warm-up. `auto` is `constant` for `adam` and `sgd`, else `linear`."""
    warmup: float | None = Field(None, ge=0)
    """Linear warm-up: a share of all steps if below 1, else a number of steps. Unset: 0.1 for
    `bert_adam`, `lamb`, `inverse_sqrt` and a new encoder, else none."""
    max_grad_norm: float | None = Field(5.0, ge=0)
    """Each probe's gradient is clipped to this norm; 0 or `none` turns clipping off."""
    lr_patience: int | None = Field(None, ge=0)
    """The rate decays after this many validations without progress, plus one. Unset: 1 under the
    `constant` schedule, never under the others."""
    lr_decay_factor: float = Field(0.5, gt=0, le=1)
    """What that decay multiplies the rate by."""
    scheduler_threshold: float = Field(1e-4, ge=0)
    """The least gain that counts as progress for `lr_patience`."""
    min_lr: float = Field(1e-6, ge=0)
    """Training stops once that decay takes the rate below this."""
    patience: int = Field(5, ge=0)
    """Training stops after this many validations without a new best score, plus one."""
    max_epochs: int | None = Field(None, ge=-1)
    """Passes over the training data; -1 or 0 for no limit. With this and `max_vals` both unset, a
    linear probe gets 4 passes and at least 750 steps, another probe 5 and 1,500, a pretrained
    encoder 3 passes, and a new one 10."""
    max_vals: int | None = Field(None, ge=0)
    """The most validations. As a global key, for pretraining only; target training takes the task
    block's value, else `target_train_max_vals`."""
    val_interval: int | None = Field(None, gt=0)
    """Steps between validations. As a global key, for pretraining only; target training takes the
    task block's value, else `target_train_val_interval`. Unset: a fifth of the training, or 500
    steps when `max_vals` sets its length."""
    val_data_limit: int = Field(5000, ge=-1)
    """Validations during training read a seeded sample of this many sentences; -1 for all."""
    training_data_fraction: float = Field(1.0, gt=0, le=1)
    """In a task block: the share of the training set to use. The global keys are
    `pretrain_data_fraction` and `target_train_data_fraction`."""


class KindSettings(Settings):
    of_scoring: ClassVar[set[str]] = set()
    """Its keys that change how a head is scored, and nothing of its training."""

    def why_not_linear(self) -> str | None:
        """What keeps the head from being linear in fixed vectors, if anything does."""
        return "its head is not a probe"

    @property
    def needs_exact(self) -> bool:
        """Whether gradient descent can't fit the head."""
        return False

    def structure(self) -> dict[str, Any]:
        """The settings that a trained head can't be used without."""
        return {}

    def borrowing(self, lender: Self) -> Self:
        """These settings, for a task that is scored with the head of the lender's task."""
        return self.model_copy(update=lender.structure())


class LanguageSettings(Settings):
    src_lang: str | None = None
    """The texts' language, for a tokenizer that marks it: `deu_Latn` for NLLB's, `de_DE` for
    mBART's, `de` for M2M-100's. Unset: the code that the tokenizer was saved with."""
