"""Settings of the analyses. They are apart from their code, which imports torch."""

from probing.hocon.schema import Settings

OWN_LOSS = "lm"


class EditSettings(Settings):
    """Of an analysis that edits the model's vectors."""

    behaviours: tuple[str, ...] = (OWN_LOSS,)
    """What `erasure` measures: `pairs` tasks or groups of them, which needn't be target tasks; or
    `lm`, the model's own loss on the task's validation text."""
