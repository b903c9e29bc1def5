"""Edits of a user's own model, and which of them are in use.

A probe runs a copy of the model, which hooks on the user's don't reach. So it asks which edits are
in use, and repeats them on its copy.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from probing.encoder import towers
from probing.encoder.editing import Change, hook
from probing.encoder.library import quiet
from probing.encoder.positions import Positions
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
    positions: Positions = "all"

    def hooked(self, model: Any) -> AbstractContextManager[None]:
        """For a model with or without a head. One that lacks the place is refused."""
        holder, module = place_in(model, self.model_type, self.tap)
        tap = self.tap._replace(module=module)
        return hook(
            holder, tap, self.change, spares_first=self.spares_first, positions=self.positions
        )

    @contextmanager
    def applied(self, model: Any, taken_for: "Original | None" = None) -> Iterator[None]:
        """Edit a user's model, with or without a head, while this is in use."""
        use = _Use(self, _body_of(model), taken_for)
        # Compiled code would go on without the hooks that are added, and with those removed.
        with torch.compiler.set_stance("force_eager"), self.hooked(model):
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


def place_in(model: Any, model_type: str, tap: Tap) -> tuple[nn.Module, str]:
    """A part of a user's model, and the name within it of the tap's module."""
    if (body := _body_of(model)) is not None:
        whole = unwrapped(model)
        text_model = body.get_submodule(towers.text_model(body))
        # What transformers calls a body differs between some classes of one checkpoint.
        places = [
            (holder, tap.module)
            for holder in (body, whole, text_model)
            if holder.config.model_type == model_type
        ]
        if _share_a_text_model(model_type, whole.config):
            places += [(text_model, module) for module in _endings(tap.module)]
        for holder, module in places:
            if module in dict(holder.named_modules()):
                return holder, module
    its_type = type(model).__name__ if body is None else body.config.model_type
    raise UserError(
        f"this was fitted on a {model_type} model, at {tap.module}, and `model` "
        f"({its_type}) has no such place; give the run's model, as transformers loads it"
    )


def unwrapped(model: Any) -> Any:
    """Without any wrapper of PEFT's."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _body_of(model: Any) -> Any:
    """A transformers model without its head or wrapper. None for anything else."""
    body = getattr(unwrapped(model), "base_model", None)
    return body if hasattr(body, "config") else None


def _share_a_text_model(model_type: str, config: Any) -> bool:
    """Whether a model of that type and one of this config are a multimodal model and its text
    model, in either order. AutoModelForCausalLM loads only the latter of some checkpoints."""
    import transformers

    if config.is_encoder_decoder:
        return False
    if towers.is_composite(config):
        return model_type in (config.model_type, towers.text_config(config).model_type)
    with suppress(ValueError, TypeError, ImportError):  # Some types have no default config.
        with quiet():
            usual = transformers.AutoConfig.for_model(model_type)
        if towers.is_composite(usual) and not usual.is_encoder_decoder:
            return towers.text_config(usual).model_type == config.model_type
    return False


def _endings(module: str) -> Iterator[str]:
    """A module's name, and then that without more and more of the models around it. A block's
    number is never dropped."""
    parts = module.split(".")
    for start, part in enumerate(parts):
        if part.isdigit():
            return
        yield ".".join(parts[start:])
