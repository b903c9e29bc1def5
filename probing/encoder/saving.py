"""A trained encoder to a Hugging Face folder, and that folder's weights back into an encoder."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import torch

from probing.encoder import origins
from probing.encoder.encoder import Encoder, in_pooler
from probing.encoder.library import quiet
from probing.encoder.loading import load_encoder
from probing.encoder.settings import EncoderSettings
from probing.encoder.sites import library_states
from probing.encoder.task_module import TaskModule
from probing.errors import UserError
from probing.files.atomic import replacing
from probing.files.hashing import digest

Weights = dict[str, torch.Tensor]


class SavedWeights(NamedTuple):
    """What one process reads from a folder for all of them."""

    backbone: Weights
    model: Weights
    """With a decoder's too, if there is one."""
    vocabulary: str
    heads: int | None
    sample: torch.Tensor


def save_encoder(encoder: Encoder, modules: Sequence[TaskModule], folder: Path) -> None:
    """Write a folder that `input_module` can name, with the head of the first module that is
    transformers' own."""
    models = (each.exported for each in modules if each.exported is not None)
    # Under another prefix, as in Llama's question answering, AutoModel wouldn't find the weights.
    fitting = (m for m in models if m.base_model_prefix == encoder.model.base_model_prefix)
    if getattr(encoder.model, "layers_are_rescaled", False):
        # RWKV divides its weights in place for evaluation, and would again once loaded.
        encoder.model.train()._rescale_layers()
        encoder.model.eval()
    with quiet(), replacing(folder) as temporary:
        next(fitting, encoder.model).save_pretrained(temporary)
        encoder.tokenizer.save_pretrained(temporary)


def read_weights(folder: Path) -> SavedWeights:
    # Only its weights are taken, and `load_weights` checks those against the run's own encoder.
    saved = load_encoder(EncoderSettings(input_module=str(folder), accept_checkpoint=True))
    weights = saved.backbone.state_dict(), saved.model.state_dict()
    return SavedWeights(*weights, _vocabulary(saved), _heads(saved), _sample(saved))


def load_weights(encoder: Encoder, saved: SavedWeights, folder: Path) -> Encoder:
    """A copy of the encoder, with what `read_weights` found in the folder."""
    if _vocabulary(encoder) != saved.vocabulary:
        raise UserError(
            f"{folder} was trained with another vocabulary than this config's; name that folder "
            "as `tokenizer` too"
        )
    encoder = deepcopy(encoder)
    if unrounded := encoder.unrounded:
        encoder.unrounded = lambda: load_weights(unrounded(), saved, folder)
    encoder.origins = [origins.saved(str(folder.resolve())), *encoder.origins]
    for module, weights in (encoder.model, saved.model), (encoder.backbone, saved.backbone):
        if _shapes(module.state_dict()) == _shapes(weights) and _heads(encoder) == saved.heads:
            module.load_state_dict(weights, strict=False)
            # Weights of the same shapes may still be used otherwise, as by another activation.
            tolerance = 1e-3 if encoder.model.dtype == torch.float32 else 0.2
            if not (_sample(encoder) - saved.sample).norm() > tolerance * saved.sample.norm():
                return encoder
    raise UserError(f"{folder} has another architecture than input_module; name it there")


def _shapes(weights: Weights) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items() if not in_pooler(name)}


def _vocabulary(encoder: Encoder) -> str:
    return digest(encoder.tokenizer.get_vocab())


def _heads(encoder: Encoder) -> int | None:
    return getattr(encoder.config, "num_attention_heads", None)


@torch.no_grad()
def _sample(encoder: Encoder) -> torch.Tensor:
    """The top layer as transformers lists it, for a few ids."""
    ids = torch.arange(5, 9, device=encoder.model.device)[None] % encoder.vocabulary_size
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids, dtype=torch.bool)}
    with encoder.eval().batching.guarding(encoder.model):
        return library_states(encoder.backbone, encoder.inputs(batch))[-1].float().cpu()
