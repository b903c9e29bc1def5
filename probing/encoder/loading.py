"""Encoders from the Hub, from a folder, from scratch or from memory."""

import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache

from probing.encoder import origins
from probing.encoder.adapters import adapters_tokenizer, check_within_modules, read_adapted
from probing.encoder.alterations import find_alterations, skipped_code
from probing.encoder.checkpoint import accepted, count_parameters, own_tokenizer_code, read_body
from probing.encoder.encoder import Encoder, is_dropout_key
from probing.encoder.hub_kernels import (
    NO_REMOTE_CODE,
    fetching_no_kernel,
    has_default_kernels,
    without_kernels,
)
from probing.encoder.library import explained, quiet
from probing.encoder.quantisation import (
    check_runs_without_kernels,
    expand_on_loading,
    keep_unpacked,
    retype_expanded,
)
from probing.encoder.recorders import record_last
from probing.encoder.scratch import new_model
from probing.encoder.seeding import seeded
from probing.encoder.settings import SCRATCH_MODELS, EncoderSettings
from probing.encoder.spread import (
    Spread,
    input_device,
    is_spread,
    sharing_weights,
    unfetchable,
)
from probing.encoder.tokenizer import check_numbering, in_usual_form, load_tokenizer
from probing.errors import UserError
from probing.notice_table import Notice

IN_MEMORY = "in-memory-"
"""How `input_module` begins for a model that the Python API was handed."""
_LARGE = 10**9
"""From this many parameters on, a frozen model's weights follow a half `precision`."""


@fetching_no_kernel()
def load_encoder(
    settings: EncoderSettings,
    frozen_precision: str = "fp32",
    device: torch.device | None = None,
    seed: int = 0,
    spread: Spread | None = None,
) -> Encoder:
    """The encoder, on the CPU unless it is `spread`. If it is never trained, `frozen_precision` is
    the `precision` setting, and a large one may load in half precision so as to fit on `device`.
    `seed` is for a model from scratch."""
    import transformers

    name, revision = settings.input_module, settings.revision
    if name in SCRATCH_MODELS:
        tokenizer = load_tokenizer(settings.tokenizer)
        with quiet(), seeded(seed):
            encoder = Encoder(new_model(settings, tokenizer), tokenizer)
            return encoder if settings.final_norm else encoder.before_final_norm()
    if name.startswith(IN_MEMORY) and not Path(name).exists():
        raise UserError(f"{name} was a model in memory; pass it again as `model` and `tokenizer`")
    with quiet(), explained("input_module", name):
        config = transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        _set_dropout(config, settings.encoder_dropout)
        is_expanded = expand_on_loading(config)
        dtype = weight_dtype(config, frozen_precision, device or torch.device("cpu"))
        options = {"revision": revision, "dtype": dtype, **NO_REMOTE_CODE}
        options |= spread.arguments() if spread else {}
        model, departures = read_body(name, config, options)
        notices = accepted(departures, settings.accept_checkpoint)
        origin, apart = origins.saved(name, revision), None
        if settings.adapter:
            del model  # it has shown that the checkpoint is whole
            whole, apart, untrained = read_adapted(name, settings.adapter, config, options)
            model = whole.base_model
            origin = origins.lacking(origins.in_memory(whole), untrained)
    if settings.tokenizer == "auto":
        tokenizer = load_tokenizer(name, revision, config)
        if settings.adapter:
            tokenizer = adapters_tokenizer(settings.adapter, tokenizer)
    else:
        tokenizer = load_tokenizer(settings.tokenizer, None, config)
        check_numbering(tokenizer, settings.tokenizer, name, revision)
    notices += accepted(own_tokenizer_code(tokenizer), settings.accept_checkpoint)
    if is_expanded:
        retype_expanded(model, dtype)
    keep_unpacked(model)
    with quiet():
        encoder = Encoder(model, tokenizer, [origin])
        if not settings.final_norm:
            encoder = encoder.before_final_norm()
    encoder.alterations.described += [apart] if apart else []
    encoder.notices += notices
    if dtype != torch.float32:
        encoder.unrounded = lambda: load_encoder(settings)
    if frozen_precision == "auto" and dtype != torch.float32:
        encoder.notices.append(Notice.WEIGHTS_IN_BF16())
    return encoder


def pinned_name(settings: EncoderSettings) -> str:
    """For a model that was just loaded from the Hub, `name@commit`; otherwise `input_module`."""
    name = settings.input_module
    if settings.adapter:
        return f"{pinned_name(settings.model_copy(update={'adapter': None}))}+{settings.adapter}"
    commit = commit_of(settings)
    return f"{name}@{commit[:12]}" if commit else name


def commit_of(settings: EncoderSettings) -> str | None:
    """Of a model that was just loaded from the Hub."""
    name = settings.input_module
    if Path(name).exists() or name.startswith(IN_MEMORY) or name in SCRATCH_MODELS:
        return None
    config = try_to_load_from_cache(name, "config.json", revision=settings.revision)
    return Path(config).parent.name if isinstance(config, str) else None


@fetching_no_kernel()
def adopt_encoder(model: Any, tokenizer: Any) -> Encoder:
    """From a model in memory, with or without a head. Its weights are shared, but the caller's
    object is neither moved, hooked, switched to evaluation nor trained."""
    import transformers

    outermost = model
    if adapter := getattr(model, "active_peft_config", None):  # It is PEFT's wrapper.
        check_within_modules(adapter, "the model's adapter")
        model = model.get_base_model()
    if not isinstance(model, transformers.PreTrainedModel) or tokenizer is None:
        raise UserError("`model` must be a transformers model, and come with its `tokenizer`")
    base = model.base_model
    if absent := unfetchable(base):
        raise UserError(
            f"`model` has {len(absent)} weights that are neither in memory nor offloaded, such as "
            f"{absent[0]}; load them, or give its name as `model`"
        )
    check_runs_without_kernels(model)
    with quiet():
        stock = without_kernels(sharing_weights(base)) if has_default_kernels(base) else base
        alterations = find_alterations(stock)
        # A patch may call the caller's own module, which evaluation mode on the copy can't reach.
        patched = (m for m in stock.modules() if alterations.code and "forward" in vars(m))
        if any(part.training for module in patched for part in module.modules()):
            raise UserError(
                "`model` has a patched module in training mode, whose dropout would make its "
                "vectors random; call model.eval() first"
            )
        is_rescaled = hasattr(base, "layers_are_rescaled")  # RWKV divides its weights as it runs
        own = deepcopy(base) if is_rescaled else sharing_weights(base, own_parameters=True)
        for module in own.modules():
            record_last(module)
        keep_unpacked(own)
        tokenizer = in_usual_form(tokenizer)
        encoder = Encoder(without_kernels(own), tokenizer, [origins.in_memory(model)], alterations)
    tower = base.get_submodule(encoder.tower_name)
    if skipped := skipped_code(outermost, tower):
        raise UserError(
            f"`model` has {skipped[0]}, which would never run, as layers are read from the "
            f"{type(tower).__name__} inside it; move it there, or remove it"
        )
    return encoder


@fetching_no_kernel()
def randomize(encoder: Encoder, seed: int) -> Encoder:
    """The same architecture and tokenizer, with the weights that training would start from."""
    with quiet(), seeded(seed):
        model = type(encoder.model)(deepcopy(encoder.model.config)).to(encoder.model.dtype)
        if is_spread(encoder.model) and (device := input_device(encoder.model)).type != "cpu":
            from accelerate import cpu_offload

            model = cpu_offload(model, device)
        untrained = Encoder(model, encoder.tokenizer)
        return untrained.before_final_norm() if encoder.is_before_final_norm else untrained


def _set_dropout(config: Any, rate: float | None) -> None:
    import transformers

    for key, value in config.to_dict().items():
        if key.endswith("layerdrop"):
            setattr(config, key, 0.0)  # a skipped layer would renumber those above it
        elif rate is not None and is_dropout_key(key) and type(value) in (int, float):
            setattr(config, key, rate)
        elif isinstance(part := vars(config).get(key), transformers.PreTrainedConfig):
            _set_dropout(part, rate)


def weight_dtype(config: Any, precision: str, device: torch.device) -> torch.dtype:
    if precision == "fp32":
        return torch.float32
    size = count_parameters(config)
    if not is_large(size):
        return torch.float32
    if precision == "auto" and fits_in_fp32(size, device):
        return torch.float32
    return torch.float16 if precision == "fp16" else torch.bfloat16


def is_large(parameters: int) -> bool:
    return parameters >= _LARGE


def fits_in_fp32(parameters: int, device: torch.device) -> bool:
    return not is_large(parameters) or 4 * parameters < 0.6 * device_memory(device)


def device_memory(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return float("inf")
