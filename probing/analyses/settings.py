"""Settings of the analyses. They are apart from their code, which imports torch."""

from typing import Annotated, Literal

from pydantic import Field

from probing.hocon.schema import AS_SET, DISTINCT, Settings

OWN_LOSS = "lm"


class EditSettings(Settings):
    """Of an analysis that edits the model's vectors."""

    behaviours: tuple[str, ...] = (OWN_LOSS,)
    """What `erasure` and `steering` measure: `pairs` tasks or groups of them, which needn't be
    target tasks; `ask`, which is the default for a task that has that key; or `lm`, the model's own
    loss on the task's validation text."""
    controls: int = Field(3, ge=2, le=1000)
    """How many control tasks `erasure` erases in the concept's place, and how many random
    directions `steering` adds. The test against them needs two to see their spread; more give it
    more power, and each costs as many passes as the edit itself."""
    positions: Literal["all", "last"] = "all"
    """Where `erasure` and `steering` act: at `all` pieces, or at the `last` one before the answer.
    That is the prompt's last, or else the last that a pair's sentences share. In a masked model it
    is the mask."""
    edit_first_position: bool = False
    """Edit a decoder's first position too, and let `erasure` fit and whiten it. Its vectors are
    many times the usual size, so any edit there harms the model."""


class SteeringSettings(EditSettings):
    strengths: Annotated[
        tuple[Annotated[float, Field(ge=-1000, le=1000)], ...], DISTINCT, AS_SET
    ] = (-2.0, -1.0, 1.0, 2.0)
    """How far `steering` goes along the probe's direction, in gaps between the class means along
    it. A positive one is towards `positive_label`."""
