"""Edits of a user's own model, and which of them are in use.

A probe runs a copy of the model, which hooks on the user's don't reach. So it asks which edits are
in use, and repeats them on its copy.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from probing.encoder.editing import Change, hook
from probing.encoder.towers import Tap
from probing.errors import UserError


@dataclass(frozen=True, eq=False)
class ModelEdit:
    model_type: str
    """Of the model that it was fitted on."""
    tap: Tap
    """Its module is named from the model's body."""
    change: Change
    spares_first: bool
    """Whether it leaves each text's first position alone."""

    def hooked(self, body: nn.Module) -> AbstractContextManager[None]:
        return hook(body, self.tap, self.change, spares_first=self.spares_first)

    @contextmanager
    def applied(self, model: Any, taken_for: "Original | None" = None) -> Iterator[None]:
        """Edit a user's model, with or without a head, while this is in use."""
        body = _body_of(model)
        its_type = getattr(getattr(body, "config", None), "model_type", type(model).__name__)
        if its_type != self.model_type or self.tap.module not in dict(body.named_modules()):
            raise UserError(
                f"this was fitted on a {self.model_type} model, at {self.tap.module}, and `model` "
                f"({its_type}) has no such place; give the run's model, as transformers loads it"
            )
        use = _Use(self, body, taken_for)
        # Compiled code would go on without the hooks that are added, and with those removed.
        with torch.compiler.set_stance("force_eager"), self.hooked(body):
            _uses.append(use)
            try:
                yield
            finally:
                _uses.remove(use)


@dataclass(frozen=True, eq=False)
class _Use:
    edit: ModelEdit
    body: nn.Module
    """Of the model that is edited."""
    taken_for: "Original | None"
    """That of the probe which made the edit, if a probe did."""


_uses: list[_Use] = []
"""In the order in which they were entered."""


class Original:
    """The user's model that a probe's copy stands for: the one that it was loaded with or, if it
    loaded its own, the one that it is editing."""

    def __init__(self, model: Any) -> None:
        self._body = _body_of(model)
        # A copy of an edited model has those edits already.
        self._copied = [use for use in _uses if use.body is self._body]

    @contextmanager
    def repeated_on(self, copy: nn.Module) -> Iterator[None]:
        """Give the copy of its body the edits that are in use on it."""
        body = self._body
        if body is None:
            body = next((use.body for use in _uses if use.taken_for is self), None)
        with ExitStack() as hooks:
            for use in _uses:
                if use.body is body and use not in self._copied:
                    hooks.enter_context(use.edit.hooked(copy))
            yield


def _body_of(model: Any) -> Any:
    """A transformers model without its head, or any wrapper of PEFT's. None for anything else."""
    bare = model.get_base_model() if hasattr(model, "get_base_model") else model
    return getattr(bare, "base_model", None)
