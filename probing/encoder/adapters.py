"""A checkpoint with a PEFT adapter, such as LoRA."""

import re
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from probing.encoder.library import explained
from probing.encoder.quantisation import is_quantised
from probing.encoder.seeding import seeded
from probing.encoder.spread import input_device, is_spread
from probing.encoder.tokenizer import load_tokenizer
from probing.errors import UserError

_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.")


class Adapted(NamedTuple):
    model: Any
    """With the head that the adapter was trained under."""
    apart: dict[str, Any] | None
    """The adapter's settings, if it stays apart since the model is offloaded or quantised."""
    untrained: set[str]
    """The names of the head's weights that have random rows, for new tokens."""


def read_adapted(name: str, adapter: str, config: Any, options: dict[str, Any]) -> Adapted:
    """`options` are for `from_pretrained`."""
    import transformers

    try:
        import peft
    except ImportError as error:
        raise UserError("`adapter` needs peft; install lm-probing with the extra `peft`") from error
    with explained("adapter", adapter), warnings.catch_warnings(action="ignore"):
        settings = peft.PeftConfig.from_pretrained(adapter)
        check_within_modules(settings, f"adapter {adapter!r}")
        saved = peft.load_peft_weights(adapter, device="cpu")
        # With resized embeddings, PEFT saves them under further names, which it can't load.
        saved = {key: weight for key, weight in saved.items() if not _SPARE_COPY.search(key)}
        saved_as = (settings.auto_mapping or {}).get("base_model_class", "AutoModel")
        loader = getattr(transformers, _CLASSES.get(settings.task_type or "", saved_as))
        model = loader.from_pretrained(name, config=config, **options)
        untrained = _resize_vocabulary(model, saved, adapter)
        offloaded = {key for key, weight in model.named_parameters() if weight.is_meta}
        # Inserted by hand: PEFT's own loading would spread the model anew, without its limits.
        adapted = peft.PeftModel(model, settings, low_cpu_mem_usage=True)
        # PEFT only warns of weights that don't fit, and leaves the adapter without effect.
        expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        lacking = [key for key, weight in expected.items() if key not in saved]
        _check_none_replaced(offloaded, expected, adapter)
        # A classifier of another size is of no account, as only the body and its words are read.
        body = "base_model.model." + ("" if model.base_model is model else model.base_model_prefix)
        skipped = [
            key
            for key in expected.keys() & saved.keys()
            if key.startswith(body) and expected[key].shape != saved[key].shape
        ]
        report: Any = peft.set_peft_model_state_dict(
            adapted,
            {key: weight.to(model.dtype) for key, weight in saved.items()},
            low_cpu_mem_usage=True,
            ignore_mismatched_sizes=bool(settings.modules_to_save),
        )
        if misfits := [*lacking, *skipped, *report.unexpected_keys]:
            raise UserError(
                f"adapter {adapter!r} doesn't fit {name}, as in {misfits[0]}; name the model that "
                f"it was trained on, {settings.base_model_name_or_path}, as input_module"
            )
        if is_spread(model) or is_quantised(model):  # Merging would round the adapter away.
            _bring_in(adapted, saved, model.dtype)
            described = settings.to_dict().items()
            kept = {key: sorted(v) if isinstance(v, set) else v for key, v in described}
            return Adapted(adapted.get_base_model(), kept, untrained)
        return Adapted(adapted.merge_and_unload(), None, untrained)


def check_within_modules(settings: Any, name: str) -> None:
    """Refuse an adapter that acts only through PEFT's wrapper, which a run doesn't call."""
    if settings.is_prompt_learning:
        cause = "adds a prompt, and no weights"
    elif getattr(settings, "alora_invocation_tokens", None):
        cause = "acts only after its invocation tokens"
    elif settings.peft_type in ("XLORA", "POLY"):
        cause = "chooses among its weights for each text"
    else:
        return
    raise UserError(f"{name} {cause}, which can't be probed; use one like plain LoRA")


def adapters_tokenizer(adapter: str, base_tokenizer: Any) -> Any:
    """The one that was saved with the adapter, if it adds tokens or the only chat template."""
    import transformers

    lenient = {
        "_raise_exceptions_for_missing_entries": False,
        "_raise_exceptions_for_connection_errors": False,
    }
    if transformers.utils.cached_file(adapter, "tokenizer_config.json", **lenient) is None:
        return base_tokenizer
    own = load_tokenizer(adapter)
    adds_template = own.chat_template and not base_tokenizer.chat_template
    return own if len(own) > len(base_tokenizer) or adds_template else base_tokenizer


def _resize_vocabulary(model: Any, saved: dict[str, torch.Tensor], adapter: str) -> set[str]:
    """To the size that the adapter was trained with, as PEFT skips a table of another size.
    Returns the names of the weights whose new rows the adapter lacks."""
    embeddings = model.get_input_embeddings()
    output = model.get_output_embeddings()
    size = _saved_rows(model, embeddings, saved)
    output_size = _saved_rows(model, output, saved)
    if {size, output_size} <= {None, len(embeddings.weight)}:
        return set()
    if size is None:
        raise UserError(
            f"adapter {adapter!r} predicts {output_size:,} tokens and the model "
            f"{len(embeddings.weight):,}, but it lacks their input embeddings; save it with "
            "save_embedding_layers=True"
        )
    if any(table.weight.is_meta for table in (embeddings, output) if table is not None):
        raise UserError(
            f"adapter {adapter!r} resizes the model's embeddings, which are offloaded; keep them "
            "in memory with device_map or max_memory"
        )
    is_tied = output is None or output.weight is embeddings.weight
    is_whole = is_tied or output_size == size or size < len(embeddings.weight)
    with seeded(0):
        model.resize_token_embeddings(size, mean_resizing=False)
    return set() if is_whole else {"lm_head.weight"}


def _check_none_replaced(offloaded: set[str], trained: Iterable[str], adapter: str) -> None:
    """An offloaded weight is read from the checkpoint each time, whatever is put in its place."""
    names = (key.removeprefix("base_model.model.").replace(".base_layer", "") for key in trained)
    if replaced := offloaded.intersection(names):
        raise UserError(
            f"adapter {adapter!r} replaces {min(replaced)}, which is offloaded; keep it in memory "
            "with device_map or max_memory, or name the merged model as input_module"
        )


def _saved_rows(model: Any, table: Any, saved: dict[str, torch.Tensor]) -> int | None:
    """Of the adapter's copy of one of the model's tables of tokens, if it has one."""
    names = (
        name for name, module in model.named_modules(remove_duplicate=False) if module is table
    )
    for name in names:
        for wrapper in "", ".base_layer", ".token_adapter.base_layer":
            if (weight := saved.get(f"base_model.model.{name}{wrapper}.weight")) is not None:
                return len(weight)
    return None


def _bring_in(adapted: Any, saved: dict[str, torch.Tensor], dtype: torch.dtype) -> None:
    """PEFT puts an adapter where its layer's weights are, which for an offloaded layer is nowhere.
    It goes to the device on which that layer runs."""
    for prefix, layer in adapted.named_modules():
        if hasattr(layer, "base_layer") and layer.get_base_layer().weight.is_meta:
            own = {
                name: saved[key].to(input_device(layer.base_layer), dtype)
                for name in layer.state_dict()
                if (key := f"{prefix}.{name}".replace(".default", "")) in saved
                and not name.startswith("base_layer.")
            }
            layer.load_state_dict(own, strict=False, assign=True)
