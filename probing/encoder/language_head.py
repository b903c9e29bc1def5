"""The language model that an encoder is the body of, from the encoder's checkpoint.

A multimodal checkpoint's is of another auto class than a text model's. transformers may also give a
body under its head another class than it has alone, and then the two share only the part for text.
"""

from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any

import transformers
from torch import nn

from probing.encoder import towers
from probing.encoder.encoder import Encoder
from probing.encoder.library import quiet
from probing.errors import UserError

_MULTIMODAL = ("AutoModelForImageTextToText", "AutoModelForMultimodalLM", "AutoModelForSeq2SeqLM")
"""The last has some decoders that hear, though they are no encoder-decoders."""


@dataclass(frozen=True)
class LanguageHead:
    model: Any
    """A language model, with nothing in its body's `place` until it is given one."""
    place: str
    part: str
    """The name, within the encoder's model, of what belongs there. Usually that is all of it."""

    def put_on(self, encoder: Encoder) -> None:
        """From now on the model runs that encoder's own modules, with any hooks on them."""
        self.model.set_submodule(self.place, encoder.model.get_submodule(self.part))


def language_head(encoder: Encoder) -> LanguageHead:
    """Refuses an encoder that has no trained one."""
    autos = _auto_classes(encoder)
    if not autos:
        raise UserError(
            "transformers has no language model whose body is this "
            f"{encoder.model.config.model_type} model, as a decoder or as a masked model, so it "
            "gives a sentence no probability; name a checkpoint that has one"
        )
    for auto, origin in product(autos, encoder.origins):
        with quiet():
            found = origin(auto, deepcopy(encoder.model.config), light=True)
        if found is None:
            continue
        model, missing = found
        head = _around(model, encoder)
        if all(name.startswith(f"{head.place}.") for name in missing):
            model.set_submodule(head.place, nn.Identity())
            return head
    raise UserError(
        "the model has no trained language-model head, so its probabilities would be random; "
        f"name a checkpoint that has one, or load a model in memory with {autos[0].__name__}"
    )


def _auto_classes(encoder: Encoder) -> list[Any]:
    """Those that may load its checkpoint as a language model, the likeliest first."""
    config = encoder.model.config
    if config.is_encoder_decoder or towers.takes(encoder.model, "decoder_input_ids"):
        return []
    names = [*_MULTIMODAL, "AutoModelForCausalLM"]
    if not encoder.windows.causal:
        names = ["AutoModelForMaskedLM"]
    autos = (getattr(transformers, name) for name in names)
    fitting = [auto for auto in autos if type(config) in auto._model_mapping]
    # Its own class shares only the text model with it, and would bring a second image tower.
    return sorted(
        fitting, key=lambda auto: auto._model_mapping[type(config)] is type(encoder.model)
    )


def _around(model: Any, encoder: Encoder) -> LanguageHead:
    """Where the model has a module of the encoder's class, or else of its text model's."""
    for part in "", towers.text_model(encoder.model):
        kind = type(encoder.model.get_submodule(part))
        for place, module in model.named_modules():
            if place and type(module) is kind:
                return LanguageHead(model, place, part)
    raise UserError(
        f"the body of a {type(model).__name__} is not the {type(encoder.model).__name__} that "
        "is probed; save its language model alone, and name that"
    )
