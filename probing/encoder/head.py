"""A transformers model with a head of its own, whose body is the encoder that all tasks share."""

from collections.abc import Mapping
from contextvars import ContextVar
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from probing.encoder.arithmetic import keep_soft_cap
from probing.encoder.batching import gather, select
from probing.encoder.encoder import Encoder, anchor_replica, in_pooler
from probing.encoder.hub_kernels import fetching_no_kernel
from probing.encoder.inputs import Batch
from probing.encoder.library import quiet
from probing.encoder.task_module import TaskModule
from probing.errors import UserError

_LOGITS_BY_POSITION = ("logits", "prediction_logits", "start_logits", "end_logits")
# Per thread, since DataParallel's replicas share their hooks.
_wanted: ContextVar[torch.Tensor | None] = ContextVar("wanted", default=None)


class PretrainedHead(TaskModule):
    def __init__(self, auto: Any, encoder: Encoder) -> None:
        """`auto` is an auto class. The head is that of the newest checkpoint that has one."""
        super().__init__()
        with quiet():
            self.model, missing = with_head(auto, encoder)
        keep_soft_cap(self.model)
        self.batching = encoder.batching
        # A pooler is kept with the head, as a saved encoder may go without one.
        shared = {id(p) for name, p in encoder.model.named_parameters() if not in_pooler(name)}
        _tie(self.model, encoder.model)
        state = self.model.state_dict(keep_vars=True)
        # Of the names of one tied tensor, the last.
        names = {id(tensor): name for name, tensor in state.items() if id(tensor) not in shared}
        self._own = list(names.values())
        # Loading the encoder has vouched for its own weights, but not for a decoder's.
        doubtful = {*self._own, *(name for name in state if "decoder." in name), "lm_head.weight"}
        lacking = set(self._own) if missing is None else missing & doubtful
        learnt = (n for n, p in state.items() if isinstance(p, nn.Parameter) and p.requires_grad)
        self.fresh_weights = [name for name in learnt if name in lacking]
        if (output := self.model.get_output_embeddings()) is not None:
            output.register_forward_pre_hook(_select)

    @property
    def exported(self) -> Any:
        return self.model

    def own_weights(self) -> dict[str, torch.Tensor]:
        state = self.model.state_dict()
        return {name: state[name] for name in self._own}

    def load_own_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        if set(weights) != set(self._own):
            raise UserError("the saved head is for another architecture than input_module")
        self.model.load_state_dict(weights, strict=False)

    def run(self, inputs: Batch, wanted: torch.Tensor | None = None, **options: Any) -> Any:
        """With `wanted`, a mask over the positions, logits over the vocabulary are worked out only
        there, as [wanted, vocabulary], if the texts can share a pass."""
        anchor_replica(self.model)
        if not self.batching.takes_whole(inputs["input_ids"].shape[1]):
            return self._run_in_groups(inputs, options)
        token = _wanted.set(wanted)
        try:
            return self.model(**inputs, **options, return_dict=True)
        finally:
            _wanted.reset(token)

    def _run_in_groups(self, inputs: Batch, options: dict[str, Any]) -> Any:
        """All of the model's logits, from a pass for each group of texts that can share one."""
        groups, outputs = self.batching.groups(inputs["attention_mask"]), []
        targets = {key: each for key, each in options.items() if isinstance(each, torch.Tensor)}
        with self.batching.guarding(self.model):
            for rows, length in groups:
                own = options | select(targets, rows, None) | select(inputs, rows, length)
                outputs.append(self.model(**own, return_dict=True))
        positions = targets.get("decoder_input_ids", inputs["input_ids"]).shape[1]
        logits = {}
        for key in outputs[0].keys() & {*_LOGITS_BY_POSITION, "seq_relationship_logits"}:
            width = positions if key in _LOGITS_BY_POSITION else 2
            logits[key] = gather([output[key] for output in outputs], groups, width)
        return SimpleNamespace(**logits)


def token_losses(
    logits: torch.Tensor, gold: torch.Tensor, wanted: torch.Tensor, smoothing: float | None
) -> Batch:
    """For `PretrainedHead.run`'s logits and padded `gold`. `smoothing` is for training; without it,
    there are also each text's `nll` and, where `wanted`, the `predictions`."""
    if logits.ndim == 3:
        logits = logits[wanted]  # they were worked out at every position
    losses = nn.functional.cross_entropy(
        logits.float(), gold[wanted], reduction="none", label_smoothing=smoothing or 0.0
    )
    output = {"loss": losses.sum().reshape(1)}
    if smoothing is None:
        output["nll"] = losses.new_zeros(gold.shape).masked_scatter(wanted, losses).sum(dim=1)
        output["predictions"] = torch.full_like(gold, -1).masked_scatter(wanted, logits.argmax(-1))
    return output


def _select(_: nn.Module, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    wanted = _wanted.get()
    return args if wanted is None else (args[0][wanted],)


@fetching_no_kernel()
def with_head(auto: Any, encoder: Encoder, *, light: bool = False) -> tuple[Any, set[str] | None]:
    """Also the names of the weights that are random; None for all."""
    best = None
    for origin in encoder.origins:
        found = origin(auto, deepcopy(encoder.model.config), light=light)
        if found and (best is None or len(found[1]) < len(best[1])):
            best = found
        if best and not best[1]:
            break
    return best or (auto.from_config(deepcopy(encoder.model.config)), None)


def _tie(model: Any, body: Any) -> None:
    """Give the model the body's very parameters, wherever it uses its copies of them."""
    ours = dict(body.named_parameters(remove_duplicate=False))
    theirs = dict(model.base_model.named_parameters(remove_duplicate=False))
    replacements = {id(theirs[name]): ours[name] for name in theirs.keys() & ours.keys()}
    if id(model.get_input_embeddings().weight) not in replacements:
        raise UserError(f"{type(model).__name__} can't share its weights with the encoder")
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if id(parameter) in replacements:
                setattr(module, name, replacements[id(parameter)])
