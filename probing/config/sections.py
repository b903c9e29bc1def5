"""The parts of a config that need more than validation: the encoder, pretraining's block, and
overrides that don't do what they seem to."""

from collections.abc import Iterator, Mapping

from probing.config import keys
from probing.config.given import Given, renamed, unknown_setting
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
        given.notices.append(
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
    block, allowed = given.document.block(keys.PRETRAINING_BLOCK), {*TrainingSettings.model_fields}
    for key, entry in block.items():
        if key in keys.global_keys() - allowed:
            raise entry.error(f"is not a training key; set {key} outside this block")
        if key not in allowed:
            raise unknown_setting(entry, key, allowed)
    for name in given.other_names():
        if name.startswith("pretrain") and not given.defines(name):
            stray = given.document.entry(name)
            if stray and isinstance(stray.value, dict):
                given.notices.append(
                    f"{stray.place}: the block {name!r} is ignored; did you mean 'pretraining'?"
                )
    trained_again = phases.target_tasks if phases.do_target_task_training else ()
    for name in (name for name in phases.pretrain_tasks if name not in trained_again):
        if unused := sorted(given.block(name).keys() & allowed):
            given.notices.append(
                f"{name} is only pretrained on, so these keys of its block have no effect: "
                f"{', '.join(unused)}; pretraining reads the block `pretraining`, and global keys"
            )
    return validate(
        TrainingSettings, {**entries, **renamed(entries, keys.PRETRAINING_NAMES), **block}
    )


def shadowed_overrides(given: Given, phases: PhaseSettings) -> Iterator[str]:
    """A notice for each global override that a file's task block beats, or that is for a
    pretraining which the run doesn't have."""
    entries = given.entries(keys.global_keys())
    # A key that something refers to takes effect there.
    unreferenced = (name for name in entries if name not in given.document.referenced)
    overridden = [name for name in unreferenced if is_override(entries[name].place)]
    in_block = {name: key for key, name in keys.TARGET_TRAINING_NAMES.items()}
    blocks = {task: given.block(task) for task in phases.target_tasks}
    for name in overridden:
        if name in keys.TARGET_TRAINING_NAMES:
            if not phases.pretrain_tasks:
                yield (
                    f"{name} is for pretraining, which this run doesn't have; for target tasks, "
                    f"set <task>.{name} or {keys.TARGET_TRAINING_NAMES[name]}"
                )
            continue
        key = in_block.get(name, name)
        for task, block in blocks.items():
            own = block.get(key) or block.get(name)
            if own and not is_override(own.place) and own.value != entries[name].value:
                yield (
                    f"the override of {name} has no effect on {task}, whose block has {key} = "
                    f"{own.value} ({own.place}); override {task}.{key}"
                )
