"""A text's vectors at each layer, by transformers alone."""

from copy import deepcopy
from typing import Any

import torch

TOWERS = ("text_model", "language_model", "text_encoder", "text_encoder_model", "text_decoder")
RECURRENT = {"mamba", "mamba2", "falcon_mamba", "rwkv", "xlstm"}
"""Their first block takes the bare embeddings. In some, `hidden_states` lacks those, and has the
last block's output both before and after its norm."""


@torch.no_grad()
def own_states(model: Any, ids: list[int]) -> list[torch.Tensor] | None:
    """transformers' hidden states for one text, [pieces, width] each; None if they aren't so."""
    model_type = model.config.model_type
    if hasattr(model, "set_attention_type") or "bigbird" in model_type:
        model = deepcopy(model)  # a short text changes it for good
    if model.config.is_encoder_decoder or model_type == "diffusion_gemma":
        model = model.get_encoder()
    else:
        model.config.get_text_config().use_cache = False
    tensor = torch.tensor([ids])
    inputs = {"input_ids": tensor, "attention_mask": torch.ones_like(tensor)}
    errors = []
    for part in model, *(getattr(model, name) for name in TOWERS if hasattr(model, name)):
        try:
            found = part(**inputs, output_hidden_states=True, return_dict=True).hidden_states
            # Pegasus-X's last state comes with its global tokens, and its others with padding.
            states = [each[0] if isinstance(each, tuple) else each for each in found]
        except Exception as error:
            errors.append(error)
            continue
        if any(each.ndim != 3 or len(each) != 1 or each.shape[1] < len(ids) for each in states):
            return None
        if model_type in RECURRENT:
            embeddings = part.get_input_embeddings()(tensor)
            if not torch.equal(embeddings, states[0]):
                states = [embeddings, *states[:-2], states[-1]]
        return [each[0, : len(ids)] for each in states]
    raise errors[-1]
