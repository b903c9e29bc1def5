"""The language model that an encoder is the body of, from the encoder's checkpoint.

A multimodal checkpoint's is of another auto class than a text model's. transformers may also give a
body under its head another class than it has alone, and then the two share only the part for text.
"""

from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any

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
            f"transformers' auto classes load this {encoder.model.config.model_type} model "
            "neither as a decoder nor as a masked language model, so it gives a sentence no "
            "probability; use one that they do"
        )
    for auto, origin in product(autos, encoder.origins):
        with quiet():
            found = origin(auto, deepcopy(encoder.model.config), light=True)
        if found is None:
            continue
        model, missing = found
        place, part = _shared_part(model, encoder)
        if all(name.startswith(f"{place}.") for name in missing):
            name = _for_text_alone(model, place) if _needs_more_than_text(encoder) else ""
            model.set_submodule(place, nn.Identity())
            return LanguageHead(model.get_submodule(name), place[len(name) :].lstrip("."), part)
    raise UserError(
        "the model has no trained language-model head, so its probabilities would be random; "
        f"name a checkpoint that has one, or load a model in memory with {autos[0].__name__}"
    )


def _auto_classes(encoder: Encoder) -> list[Any]:
    """Those that may load its checkpoint as a language model, the likeliest first."""
    import transformers

    config = encoder.model.config
    if config.is_encoder_decoder:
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


def _needs_more_than_text(encoder: Encoder) -> bool:
    """Whether its model as a whole wants more, such as an image, so only a part is probed."""
    model = encoder.model
    has_two_inputs = towers.takes(model, "decoder_input_ids")
    return has_two_inputs or encoder.tower_name != towers.candidates(model)[0]


def _shared_part(model: Any, encoder: Encoder) -> tuple[str, str]:
    """The names, within the model and within the encoder's, of the most that the two share."""
    text_model = towers.text_model(encoder.model)
    for part in [text_model] if _needs_more_than_text(encoder) else ["", text_model]:
        kind = type(encoder.model.get_submodule(part))
        for place, module in model.named_modules():
            if place and type(module) is kind:
                return place, part
    raise UserError(
        f"the body of a {type(model).__name__} is not the {type(encoder.model).__name__} that "
        "is probed; save its language model alone, and name that"
    )


def _for_text_alone(model: Any, place: str) -> str:
    """The name of a whole language model within the model, around the text model at `place`."""
    for name, module in model.named_modules():
        is_around = name and place.startswith(f"{name}.") and hasattr(module, "base_model_prefix")
        if is_around and module.get_output_embeddings() is not None:
            return name
    raise UserError(
        f"a {type(model).__name__} predicts no next piece from text alone, so it gives a sentence "
        "no probability; name a decoder or a masked language model"
    )
