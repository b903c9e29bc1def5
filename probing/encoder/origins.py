"""The checkpoints that an encoder's weights came from, which may also hold a task's head."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol

import torch

from probing.encoder.hub_kernels import NO_REMOTE_CODE, without_kernels
from probing.encoder.quantisation import quantised_as
from probing.encoder.spread import sharing_weights

Loaded = tuple[Any, set[str]]


class Origin(Protocol):
    def __call__(self, auto: Any, config: Any, *, light: bool = False) -> Loaded | None:
        """The checkpoint as that auto class, with the names of the weights that it lacks. If it is
        `light`, it won't be trained, so its weights may stay as and where they are."""


def saved(name: str, revision: str | None = None) -> Origin:
    import transformers

    def load(auto: Any, config: Any, *, light: bool = False) -> Loaded | None:
        if Path(name).is_absolute() and not Path(name).exists():
            return None  # a run's folder on another machine, whose process shares its weights
        stored = transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        # In their stored type, weights are mapped from their file, and take no memory until read.
        dtype = (stored.dtype if light else None) or torch.float32
        model, report = auto.from_pretrained(
            name,
            revision=revision,
            config=quantised_as(stored, config),
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **NO_REMOTE_CODE,
        )
        missing = {*report["missing_keys"], *(each[0] for each in report["mismatched_keys"])}
        # T5 v1.1 has an output layer of its own. Where that wasn't saved, transformers puts the
        # embeddings in its place and says nothing.
        output = model.get_output_embeddings()
        untied = not getattr(config, "scale_decoder_outputs", True)
        if untied and output is not None and output.weight is model.get_input_embeddings().weight:
            missing.add("lm_head.weight")
        return model, missing

    return load


def in_memory(model: Any) -> Origin:
    def load(auto: Any, config: Any, *, light: bool = False) -> Loaded | None:
        if not isinstance(model, auto._model_mapping[type(config)]):
            return None
        copy = sharing_weights(model, own_parameters=True) if light else deepcopy(model).float()
        return without_kernels(copy), set()

    return load


def lacking(origin: Origin, names: set[str]) -> Origin:
    """The same checkpoint, in which these weights count as untrained."""

    def load(auto: Any, config: Any, *, light: bool = False) -> Loaded | None:
        loaded = origin(auto, config, light=light)
        return loaded and (loaded[0], loaded[1] | names)

    return load
