"""The part of a transformers model that reads text, with its word embeddings and length limit."""

import inspect
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import nn

_DEFAULT_LIMIT = 512
_LIMIT_KEYS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
_AFTER_EMBEDDINGS = (
    "embeddings.LayerNorm",  # BERT and its relatives
    "embeddings.norm",  # ModernBERT
    "layernorm_embedding",  # BART
    "word_embeddings_layernorm",  # BLOOM
    "embeddings_project",  # ELECTRA
    "encoder.embedding_hidden_mapping_in",  # ALBERT
    "decoder.project_in",  # OPT
)


class Tap(NamedTuple):
    """Where a site's vectors pass: into or out of the module of this name."""

    module: str
    is_input: bool
    width: int


def candidates(model: Any) -> list[str]:
    """The names of the submodules that may read text alone, the likeliest first. The model's own
    name is empty. Of an encoder-decoder only the encoder counts."""
    whole = model
    # DiffusionGemma doesn't say that it is one, and its own states are those of a random canvas.
    if model.config.is_encoder_decoder or takes(model, "decoder_input_ids"):
        whole = model.get_encoder()
    elif model.get_output_embeddings() is not None:
        whole = model.base_model
    found = [whole]
    config = getattr(whole, "config", model.config)
    if (text := text_config(config)) is not config:
        # As in CLIP, whose own forward pass wants an image too.
        towers = (m for m in whole.modules() if type(getattr(m, "config", None)) is type(text))
        found += [tower for tower in towers if takes(tower, "input_ids")]
    names = {module: name for name, module in model.named_modules()}
    return [names[module] for module in found]


def text_config(config: Any) -> Any:
    """The part of a config that describes the text tower; usually all of it."""
    with suppress(ValueError):  # there are several
        return config.get_text_config()
    return config


def text_model(model: Any) -> str:
    """The name of the innermost transformers model that reads text, such as a multimodal model's
    language model without its head. Empty if there is none within."""
    kind = type(text_config(model.config))
    found = ""
    for name, module in model.named_modules():
        is_model = hasattr(module, "base_model_prefix") and takes(module, "input_ids")
        if is_model and type(module.config) is kind and (not found or name.startswith(f"{found}.")):
            found = name
    return found


def is_composite(config: Any) -> bool:
    """Whether the text model is only one of the parts that it describes."""
    return text_config(config) is not config


def takes(module: nn.Module, argument: str) -> bool:
    return argument in inspect.signature(module.forward).parameters


def word_embeddings(tower: Any) -> Any:
    with suppress(NotImplementedError, AttributeError):
        if (table := tower.get_input_embeddings()).weight.ndim == 2:
            return table
    for table in tower.modules():  # DPR, for one, doesn't say which it is
        if isinstance(table, nn.Embedding):
            return table
    raise ValueError("it has no word embeddings")


def lexical_steps(tower: Any, ids: torch.Tensor) -> list[str]:
    """The names of the embedding norm and projection, if the word embeddings fit them."""
    steps: list[str] = []
    for name in _AFTER_EMBEDDINGS:
        # Most are absent, and MobileBERT's norm is for vectors of another width.
        with suppress(AttributeError, RuntimeError):
            lexical(tower, [*steps, name], ids)
            steps.append(name)
    return steps


def lexical(tower: Any, steps: list[str], ids: torch.Tensor) -> torch.Tensor:
    """Word embeddings without positions, through those of `lexical_steps`."""
    vectors = ids
    for module in word_embeddings(tower), *map(tower.get_submodule, steps):
        vectors = leading(module(vectors))
    return vectors


def leading(output: Any) -> Any:
    """The pieces' vectors, from an output that may have more after them."""
    return output[0] if isinstance(output, tuple | list) else output


def length_limit(tower: Any, config: Any, tokenizer: Any) -> int:
    """The most pieces that the tower takes, special ones included."""
    for name, table in tower.named_modules():
        reserved = getattr(table, "padding_idx", None)
        if f".{name}".endswith(".embeddings.position_embeddings") and reserved is not None:
            return len(table.weight) - reserved - 1  # RoBERTa: 514 hold 512
    configs = config, text_config(config)
    stated = [getattr(each, key, None) for each in configs for key in _LIMIT_KEYS]
    for limit in *stated, tokenizer.model_max_length:
        if limit and 0 < limit < 10**8:
            return int(limit)
    return _DEFAULT_LIMIT
