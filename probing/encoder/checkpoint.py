"""Reading a checkpoint's body, and accounting for each weight that it has or lacks."""

from typing import Any, NamedTuple

import torch

from probing.encoder.encoder import fixed_tables, in_pooler
from probing.encoder.seeding import seeded
from probing.errors import UserError
from probing.notice_table import Notice

_LANGUAGE_HEADS = ("cls.", "lm_head.")
"""Many checkpoints have one of these, although their config names the bare body."""


class Departure(NamedTuple):
    """A way in which what transformers loads differs from what was saved."""

    fact: str
    remedy: str


def accepted(departures: list[Departure], accept_checkpoint: bool) -> list[str]:
    """Their facts, as notices. Without `accept_checkpoint`, any departure is refused."""
    if departures and not accept_checkpoint:
        fact, remedy = departures[0]
        raise UserError(f"{fact}; {remedy}, or set accept_checkpoint = 1 to probe it as it loads")
    return [departure.fact for departure in departures]


def own_tokenizer_code(tokenizer: Any) -> list[Departure]:
    named = (tokenizer.init_kwargs.get("auto_map") or {}).get("AutoTokenizer") or ()
    if not (classes := [str(name) for name in named if name]):
        return []
    stock = type(tokenizer).__name__
    fact = Notice.OWN_CODE(source="the tokenizer", classes=", ".join(classes), stock=stock)
    return [Departure(fact, "load the model and the tokenizer yourself for probing.run")]


def read_body(name: str, config: Any, options: dict[str, Any]) -> tuple[Any, list[Departure]]:
    """The model, without its head if it can be saved so, and how it differs from the checkpoint.
    `options` are for `from_pretrained`."""
    import transformers

    refusals = []
    loaders = _classes_for(config)
    for loader in loaders:
        try:
            with seeded(0):  # for a pooler that the checkpoint lacks
                model, report = loader.from_pretrained(
                    name,
                    config=config,
                    output_loading_info=True,
                    ignore_mismatched_sizes=True,
                    **options,
                )
        except AttributeError:  # AutoModel's class for MusicGen takes only a part of its config
            if loader is loaders[-1]:
                raise
            continue
        if refusal := _mismatched(report["mismatched_keys"]) or _lacking(model, report):
            refusals.append(refusal)
            continue
        departures = _own_code(config, model)
        departures += _dropped(config, model, report["unexpected_keys"])
        body = model.base_model if loader is type(model) else model
        is_public = getattr(transformers, type(body).__name__, None) is type(body)
        return body if is_public else model, departures
    raise UserError(f"input_module {name!r} {refusals[0]}")


def count_parameters(config: Any) -> int:
    return empty_body(config).num_parameters()


def empty_body(config: Any) -> Any:
    """Its modules, with weights that take no memory."""
    import transformers

    loader = _classes_for(config)[0]
    with torch.device("meta"):
        if issubclass(loader, transformers.PreTrainedModel):
            return loader(config)
        return loader.from_config(config, trust_remote_code=False)


def _classes_for(config: Any) -> list[Any]:
    """What may load the checkpoint: an auto class, and then the class that saved it."""
    import transformers

    names = config.architectures or ()
    # AutoModel would give the saved encoder of a T5 a decoder too.
    if any(name.endswith("T5EncoderModel") for name in names):
        auto: Any = transformers.AutoModelForTextEncoding
    else:
        auto = transformers.AutoModel
    own = [getattr(transformers, name) for name in names if hasattr(transformers, name)]
    return [auto, *own] if type(config) in auto._model_mapping or not own else own


def _mismatched(weights: Any) -> str | None:
    if not weights:
        return None
    key, saved, wanted = min(weights, key=lambda each: each[0])
    return (
        f"has {len(weights)} weights of other shapes than its config.json says, such as {key}, "
        f"which is {list(saved)} and not {list(wanted)}; use the config.json that was saved with "
        "these weights"
    )


def _lacking(model: Any, report: dict[str, Any]) -> str | None:
    unread: tuple[str, ...] = ("decoder.",) if model.config.is_encoder_decoder else ()
    unread += tuple(f"{name}." for name, _ in fixed_tables(model))
    needed = [k for k in report["missing_keys"] if not in_pooler(k) and not k.startswith(unread)]
    if not needed:
        return None
    return (
        f"lacks {len(needed)} of its architecture's weights, such as {min(needed)}, and they "
        "would be random; save the whole model with save_pretrained"
    )


def _own_code(config: Any, model: Any) -> list[Departure]:
    classes = getattr(config, "auto_map", None) or {}
    if not (own := sorted({str(v) for k, v in classes.items() if k.startswith("AutoModel")})):
        return []
    stock = type(model).__name__
    fact = Notice.OWN_CODE(source="input_module", classes=", ".join(own), stock=stock)
    return [Departure(fact, "load the model yourself and pass it to probing.run")]


def _dropped(config: Any, model: Any, unexpected: set[str]) -> list[Departure]:
    """A head's weights are expected to be left over, and a body's are not."""
    body, prefix = model.base_model, f"{model.base_model_prefix}."
    parts = (prefix, *(f"{name}." for name, _ in body.named_children()))
    headless = (
        config.architectures == [type(body).__name__] and "Encoder" not in type(body).__name__
    )
    worked_out = {name for name, _ in body.named_buffers()}
    dropped = sorted(
        key
        for key in unexpected
        if (key.startswith(parts) or (headless and not key.startswith(_LANGUAGE_HEADS)))
        and not (in_pooler(key) or key.removeprefix(prefix) in worked_out)
        and ".lm_head." not in key  # LLaVA saves its head under its language model's name.
        and not key.endswith((".attn.bias", ".masked_bias", ".position_ids"))  # old constants
    )
    if not dropped:
        return []
    names = ", ".join(dropped[:3]) + (f" and {len(dropped) - 3} more" if dropped[3:] else "")
    fact = Notice.WEIGHTS_DROPPED(stock=type(body).__name__, names=names)
    return [Departure(fact, "use the config.json of these weights, merge any adapter into them")]
