"""Encoders from the Hub or a folder, and back to a folder."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from probing.atomic import replacing
from probing.errors import UserError
from probing.models.encoder import Encoder, is_dropout_key
from probing.models.settings import EncoderSettings

logger = logging.getLogger(__name__)

_LARGE = 10**9
"""From this many parameters on, a frozen model's weights follow a half `precision`."""


def load_encoder(
    settings: EncoderSettings, frozen_precision: str = "fp32", device: torch.device | None = None
) -> Encoder:
    """The encoder, on the CPU. If it is never trained, `frozen_precision` is the `precision`
    setting, and a large one may load in half precision so as to fit on `device`."""
    name, revision = settings.input_module, settings.revision
    with _quiet(), _explained("input_module", name):
        config = transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        _set_dropout(config, settings.encoder_dropout)
        dtype = _weight_dtype(config, frozen_precision, device or torch.device("cpu"))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for a pooler that the checkpoint lacks
            model, report = transformers.AutoModel.from_pretrained(
                name, revision=revision, config=config, dtype=dtype, output_loading_info=True
            )
    _refuse_random_weights(name, model, report["missing_keys"])
    own = settings.tokenizer == "auto"
    source = name if own else settings.tokenizer
    with _quiet(), _explained("tokenizer", source):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source, revision=revision if own else None, trust_remote_code=False
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        # This is what transformers makes of a folder with no tokenizer files.
        raise UserError(f"{source}: no tokenizer vocabulary is there; name one with `tokenizer`")
    with _quiet():
        return Encoder(model, tokenizer)


def save_encoder(encoder: Encoder, folder: Path) -> None:
    """Write a Hugging Face folder that `input_module` can name."""
    with _quiet(), replacing(folder) as temporary:
        encoder.model.save_pretrained(temporary)
        encoder.tokenizer.save_pretrained(temporary)


def _set_dropout(config: Any, rate: float | None) -> None:
    for key, value in config.to_dict().items():
        if key.endswith("layerdrop"):
            setattr(config, key, 0.0)  # a skipped layer would renumber those above it
        elif rate is not None and is_dropout_key(key) and type(value) in (int, float):
            setattr(config, key, rate)


def _weight_dtype(config: Any, precision: str, device: torch.device) -> torch.dtype:
    if precision == "fp32":
        return torch.float32
    with torch.device("meta"):
        size = transformers.AutoModel.from_config(config, trust_remote_code=False).num_parameters()
    if size < _LARGE:
        return torch.float32
    if precision == "auto":
        if 4 * size < 0.6 * _memory(device):
            return torch.float32
        logger.warning(
            "loading the model's %.1f billion parameters in bf16, to fit; "
            "precision=fp32 forbids this",
            size / 1e9,
        )
    return torch.float16 if precision == "fp16" else torch.bfloat16


def _memory(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return float("inf")


def _refuse_random_weights(name: str, model: Any, missing: set[str]) -> None:
    unread = ("decoder.",) if model.config.is_encoder_decoder else ()
    needed = sorted(key for key in missing if "pooler" not in key and not key.startswith(unread))
    if needed:
        raise UserError(
            f"input_module {name!r} lacks {len(needed)} of its architecture's weights, such as "
            f"{needed[0]}, and they would be random; save the whole model with save_pretrained"
        )


@contextmanager
def _explained(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"{key} {name!r} can't be loaded; it must be a Hugging Face folder, or a name (and "
            f"`revision`) on the Hub that this machine can reach. transformers says: {cause}"
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Without transformers' load reports; what matters in them is checked here."""
    log = transformers.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()
