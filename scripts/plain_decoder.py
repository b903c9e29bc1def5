"""A decoder's scores, edited or not, by transformers and a hook alone: one text a pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Change = Callable[[Tensor], Tensor]
_FOR_TEXT_ALONE = {
    **dict.fromkeys(("blip-2", "instructblip", "instructblipvideo"), "language_model"),
    **dict.fromkeys(("kosmos-2", "kosmos-2.5"), "text_model"),
    "blip": "text_decoder",
}
"""These want an image, but have a whole language model of this name."""


class Place(NamedTuple):
    module: nn.Module
    is_input: bool


class PlainDecoder:
    def __init__(self, model: Any, ids: list[int]) -> None:
        """Raises whatever the model does if it can't run on the `ids` of a text alone."""
        self.model = model
        self._language_model = model
        if model.config.model_type in _FOR_TEXT_ALONE:
            self._language_model = getattr(model, _FOR_TEXT_ALONE[model.config.model_type])
        self._outputs: dict[nn.Module, list[Any]] = {}
        """Of each module that ran on that text, in the order in which they finished."""
        with ExitStack() as hooks:
            for module in model.modules():
                hooks.enter_context(module.register_forward_hook(self._note))
            logits = self._run(ids).logits
        if logits.shape[:-1] != (1, len(ids)) or not logits.isfinite().all():
            raise ValueError("it has no finite logits for each piece")
        # A few models' logits move with later pieces, and sum to no probability.
        other = self._run([*ids[:-1], ids[-1] + 1]).logits
        self.is_causal = torch.allclose(logits[0, :-1], other[0, :-1], atol=1e-4)

    def _note(self, module: nn.Module, _: Any, output: Any) -> None:
        first = _first(output)
        self._outputs.setdefault(module, []).append(
            first.clone() if isinstance(first, Tensor) else None
        )

    def _run(self, ids: list[int]) -> Any:
        tensor = torch.tensor([ids])
        mask = torch.ones_like(tensor)
        return self._language_model(
            input_ids=tensor, attention_mask=mask, use_cache=False, return_dict=True
        )

    def score(self, ids: list[int]) -> float:
        """The log probability of the pieces after the first."""
        logits = self._run(ids).logits[0, :-1].double()
        return float(logits.log_softmax(dim=-1).gather(1, torch.tensor(ids[1:])[:, None]).sum())

    def generated(self, ids: list[int]) -> Tensor:
        """The logits of three steps of `generate`, with its cache."""
        tensor = torch.tensor([ids])
        output = self._language_model.generate(
            input_ids=tensor,
            attention_mask=torch.ones_like(tensor),
            **{"min_new_tokens": 3, "max_new_tokens": 3, "do_sample": False, "num_beams": 1},
            **{"use_cache": True, "output_logits": True, "return_dict_in_generate": True},
        )
        return torch.cat(output.logits)

    def places(self, states: list[Tensor]) -> dict[int, Place]:
        """By layer, where to hook: the first block's input, each block's output, and for the last
        layer whatever gives it, which is usually a final norm. `states` are the first text's. A
        layer is left out if no module gives it alone, as when blocks run several times."""
        places = {}
        for layer, state in enumerate(states):
            if giving := [module for module in self._outputs if self._gives(module, state)]:
                places[layer] = Place(giving[-1], is_input=False)
        for blocks in self.model.modules():
            if isinstance(blocks, nn.ModuleList):
                ran = [block for block in blocks if block in self._outputs]
                is_block = all(list(block.children()) for block in ran)  # XLM lists its norms.
                are_layers = all(map(self._gives, ran[:-1], states[1:]))
                if len(ran) == len(states) - 1 and is_block and are_layers:
                    places[0] = Place(ran[0], is_input=True)
                    places |= {i: Place(block, False) for i, block in enumerate(ran[:-1], 1)}
        return places

    def _gives(self, module: nn.Module, state: Tensor) -> bool:
        output, *later = self._outputs[module]
        if later or output is None or output.numel() != state.numel():
            return False
        return torch.allclose(output.reshape(state.shape), state, rtol=1e-4, atol=1e-5)


@contextmanager
def edited(place: Place, change: Change) -> Iterator[None]:
    """Change each piece's vector but a text's first. A pass over one piece continues a text."""

    def after_first(vectors: Tensor) -> Tensor:
        rows = vectors.reshape(-1, vectors.shape[-1])
        spared = 1 if len(rows) > 1 else 0
        return torch.cat([rows[:spared], change(rows[spared:])]).reshape(vectors.shape)

    def on_input(_: nn.Module, args: Any, kwargs: Any) -> Any:
        if args:
            return (after_first(args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": after_first(kwargs["hidden_states"])}

    def on_output(_: nn.Module, __: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return after_first(output)
        return getattr(output, "_make", type(output))([after_first(output[0]), *output[1:]])

    if place.is_input:
        handle = place.module.register_forward_pre_hook(on_input, with_kwargs=True)
    else:
        handle = place.module.register_forward_hook(on_output)
    with handle:
        yield


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output
