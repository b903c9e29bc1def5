"""Settings of the analyses. They are apart from their code, which imports torch."""

from pydantic import Field

from probing.hocon.schema import Settings

OWN_LOSS = "lm"


class EditSettings(Settings):
    """Of an analysis that edits the model's vectors."""

    behaviours: tuple[str, ...] = (OWN_LOSS,)
    """What `erasure` measures: `pairs` tasks or groups of them, which needn't be target tasks; or
    `lm`, the model's own loss on the task's validation text."""
    controls: int = Field(3, ge=2, le=1000)
    """How many control tasks `erasure` draws, and erases in the concept's place. The test against
    them needs two to see their spread; more give it more power, and each costs a pass a layer."""
    edit_first_position: bool = False
    """Let `erasure` fit, whiten and edit a decoder's first position too. Its vectors are many times
    the usual size, so any edit there harms the model."""
