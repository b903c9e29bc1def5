"""The parts of a config that need more than validation: the encoder, and pretraining's block."""

from collections.abc import Iterator, Mapping

from probing.config import keys
from probing.config.given import Given, renamed, unknown_setting, wins_over
from probing.config.paths import is_local, made_absolute
from probing.encoder.settings import (
    DECODER_KEYS,
    GIVEN_VECTORS,
    SCRATCH_BERT,
    SCRATCH_MODELS,
    SIZE_KEYS,
    EncoderSettings,
)
from probing.errors import UserError, did_you_mean
from probing.experiment.settings import PhaseSettings
from probing.hocon.document import Setting
from probing.hocon.files import is_override
from probing.hocon.schema import is_none
from probing.hocon.validation import validate
from probing.training.settings import TrainingSettings


def read_encoder(given: Given, entries: Mapping[str, Setting], is_needed: bool) -> EncoderSettings:
    model = entries.get("input_module")
    if model is None or is_none(model.value):
        if not is_needed:
            return EncoderSettings(input_module=GIVEN_VECTORS)
        raise UserError(
            f"{model.place if model else 'the config'}: input_module is not set; name a Hugging "
            "Face model or its folder, as in input_module=bert-base-uncased"
        )
    local = [key for key in ("input_module", "tokenizer", "adapter") if key in entries]
    paths = {key: made_absolute(entries[key]) for key in local if is_local(entries[key].value)}
    encoder = validate(EncoderSettings, {**entries, **paths})
    name, unused = encoder.input_module, [*SIZE_KEYS, *DECODER_KEYS]
    if name in SCRATCH_MODELS:
        if encoder.tokenizer == "auto":
            raise model.error("has no vocabulary; set `tokenizer`, as to a file of `probing vocab`")
        unused = ["revision", "adapter", *(DECODER_KEYS if name == SCRATCH_BERT else ())]
    elif name.startswith("scratch") and "/" not in name:
        raise model.error(
            f"should be {' or '.join(SCRATCH_MODELS)}{did_you_mean(name, SCRATCH_MODELS)}"
        )
    defaults = {key: EncoderSettings.model_fields[key].default for key in unused}
    if changed := [key for key, value in defaults.items() if getattr(encoder, key) != value]:
        given.remarks.append(
            f"with input_module = {name}, these have no effect: {', '.join(changed)}"
        )
    return encoder.model_copy(
        update=defaults | ({"tokenizer": "auto"} if encoder.tokenizer == name else {})
    )


def read_pretraining(
    given: Given, entries: Mapping[str, Setting], phases: PhaseSettings
) -> TrainingSettings:
    own = given.document.entry(keys.PRETRAINING_BLOCK)
    if own and not isinstance(own.value, dict):
        raise own.error("should be a block; write pretraining.<key> = ...")
    block = dict(given.document.block(keys.PRETRAINING_BLOCK))
    allowed = {*TrainingSettings.model_fields}
    for key, entry in block.items():
        if key in keys.global_keys() - allowed:
            raise entry.error(f"is not a training key; set {key} outside this block")
        if key not in allowed:
            raise unknown_setting(entry, key, allowed)
    shared = {**entries, **renamed(entries, keys.PRETRAINING_NAMES)}
    has_targets = phases.do_target_task_training and phases.target_tasks
    for key in block.keys() & shared.keys():
        # An override that target training reads too is taken to be meant for that.
        is_only_for_pretraining = key in keys.TARGET_TRAINING_NAMES or not has_targets
        if is_only_for_pretraining and wins_over(shared[key], block[key]):
            block[key] = shared[key]
        elif phases.pretrain_tasks and wins_over(shared[key], block[key]):
            given.remarks.append(
                f"the override of {key} is for the target tasks; {block[key].key} stays "
                f"{block[key].value}"
            )
    if not phases.pretrain_tasks:
        given.remarks.extend(_idle_overrides(given, shared))
    return validate(TrainingSettings, {**shared, **block})


def _idle_overrides(given: Given, shared: Mapping[str, Setting]) -> Iterator[str]:
    """For a run without pretraining: the overrides that are for that, and seem to be for any."""
    for key, name in keys.TARGET_TRAINING_NAMES.items():
        entry = shared.get(key)
        if entry and is_override(entry.place) and entry.key not in given.document.referenced:
            yield (
                f"{entry.key} is for pretraining, which this run doesn't have; target tasks "
                f"read <task>.{key} or {name}"
            )
