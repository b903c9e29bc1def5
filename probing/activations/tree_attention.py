"""A pass of a decoder over some nodes of a prefix tree, in which each sees only its ancestors.

All of a transformer but attention treats each piece by itself. So the nodes are given to the model
in any rows, each with its own position, and only attention has to know the tree. transformers lets
a program register its own. Ours gathers the keys that each block of nodes may see, and calls the
model's usual attention on those. Its cost grows with the nodes times the length of a text, and not
with the square of the nodes.

A convolution, a recurrent layer or ALiBi does depend on the rows, and such a model can't be run
this way: `activations/audit.py` finds that out.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from probing.activations.prefix_tree import PrefixTree
from probing.encoder.arithmetic import EQUAL_ATTENTION
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch

ROW = 8
"""The model is given the nodes in rows of so many."""
_NAME = "probing_prefix_tree"
_BLOCK = 64
"""The fewest nodes that attend together. Under long texts it is more, so that the beginning which
they share is gathered less often."""
_LONG = 1024
"""Beyond so many keys, blocks attend one by one, which bounds memory and needs no padding."""
_ALIGNMENT = 16
"""CUDA's fused attention wants a multiple of this many keys."""
_KEPT = -1
"""The copy that a kept node belongs to."""

Rule = Callable[..., Tensor]
"""The model's own rule for which positions see which, such as a sliding window."""
_Call = tuple[nn.Module, int]
"""An attention module, and how often it has attended before in the pass."""

_running: ContextVar["TreePass"] = ContextVar("running")


def tree_limit(encoder: Encoder) -> int:
    """The longest text that might go in a tree; 0 if the model is known to take none."""
    is_plain = (
        encoder.windows.causal
        and encoder.batching.together == "all"
        and encoder.attention in EQUAL_ATTENTION
        # A user's hook may count on each row's being one text.
        and not encoder.alterations.code
        and not any(isinstance(module, nn.Conv1d) for module in encoder.backbone.modules())
    )
    return min([encoder.windows.size, *encoder.batching.switches]) if is_plain else 0


@dataclass
class Kept:
    """The keys and values of nodes that were computed before."""

    nodes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    states: dict[_Call, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """[nodes, heads, width] each."""

    def take(self, places: np.ndarray) -> "Kept":
        index = _OnDevices(torch.from_numpy(places))
        states = {
            call: (keys[index.on(keys.device)], values[index.on(keys.device)])
            for call, (keys, values) in self.states.items()
        }
        return Kept(self.nodes[places], states)


class Nodes(NamedTuple):
    """What a pass computes. A node may be there several times, as under several edits."""

    nodes: np.ndarray
    copies: np.ndarray
    """Which copy of the tree each belongs to. Within a copy, ancestors come first."""
    starts: np.ndarray
    """Each sees the kept ancestors before this position, and those in its own copy."""

    @classmethod
    def plain(cls, nodes: np.ndarray) -> "Nodes":
        return cls(nodes, np.zeros_like(nodes), np.full_like(nodes, np.iinfo(nodes.dtype).max))


class _OnDevices:
    """A tensor that is sent once to each device that needs it."""

    def __init__(self, tensor: Tensor) -> None:
        self.host = tensor
        self._copies: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            self._copies[device] = self.host.to(device, non_blocking=device.type != "mps")
        return self._copies[device]


class _Blocks(NamedTuple):
    """Blocks of nodes that attend in one call."""

    queries: np.ndarray
    """[blocks, size]: places among the pass's nodes."""
    keys: _OnDevices
    """[blocks, keys]: places among the kept nodes and then the pass's."""
    is_ancestor: Tensor
    """[blocks, 1, size, keys]."""


class TreePass:
    def __init__(self, tree: PrefixTree, computed: Nodes, kept: Kept, *, keeps: bool) -> None:
        """With `keeps`, its `states` will be those of the kept nodes and then of its own."""
        self._tree = tree
        self._computed = computed
        self._kept = kept
        self._keeps = keeps
        self._count = len(computed.nodes)
        self.states = Kept(np.append(kept.nodes, computed.nodes))
        self._calls: Counter[nn.Module] = Counter()
        """How often each module attended."""
        self._key_copies = np.append(np.full(len(kept.nodes), _KEPT), computed.copies)
        self._blocks = self._divide()
        self._masks: dict[tuple[Any, ...], list[Tensor]] = {}
        self._usual = ""

    def inputs(self) -> Batch:
        """The model's arguments. The last node fills the last row."""
        nodes = self._computed.nodes[self._in_rows(ROW)]
        ids = torch.from_numpy(self._tree.ids[nodes])
        positions = torch.from_numpy(self._tree.positions[nodes])
        return {"input_ids": ids, "position_ids": positions, "attention_mask": torch.ones_like(ids)}

    @contextmanager
    def running(self, model: Any) -> Iterator[None]:
        """Meanwhile the model attends by the tree, so no other thread may run it."""
        _register()
        self._usual = usual = model.config._attn_implementation
        model.config._attn_implementation = _NAME
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)
            model.config._attn_implementation = usual

    def check_depth(self, depth: int) -> None:
        """After a pass through so many blocks. One that didn't attend may mix pieces otherwise."""
        if len(self._calls) < depth:
            raise NotImplementedError("some of its blocks don't use transformers' attention")

    def attend(
        self,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        rule: Rule,
        **options: Any,
    ) -> Tensor:
        """From [rows, heads, ROW, width] each, to [rows, ROW, heads, width]."""
        rows = len(query)
        query, key, value = (each.transpose(1, 2).flatten(0, 1) for each in (query, key, value))
        key, value = self._after_kept(module, key[: self._count], value[: self._count])
        filling = sum(blocks.queries.size for blocks in self._blocks) - len(query)
        query = nn.functional.pad(query, (0, 0, 0, 0, 0, filling))
        queries = query.split([blocks.queries.size for blocks in self._blocks])
        attention = self._usual_attention(module)
        options.pop("position_ids", None)
        outputs = []
        for blocks, its_queries, mask in zip(
            self._blocks, queries, self._masks_for(rule, query), strict=True
        ):
            places = blocks.keys.on(key.device)
            gathered = (each.index_select(0, places.flatten()) for each in (key, value))
            by_block = (each.unflatten(0, (len(places), -1)) for each in (its_queries, *gathered))
            output, _ = attention(
                module, *(each.transpose(1, 2) for each in by_block), mask, **options
            )
            outputs.append(output.flatten(0, 1))
        joined = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return joined[: rows * ROW].unflatten(0, (rows, ROW))

    def _usual_attention(self, module: nn.Module) -> Callable[..., Any]:
        import transformers

        if self._usual == "eager":  # Each architecture has its own, beside its modules.
            return sys.modules[type(module).__module__].eager_attention_forward
        return transformers.AttentionInterface()[self._usual]

    def _after_kept(self, module: nn.Module, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        call = module, self._calls[module]
        self._calls[module] += 1
        if len(self._kept.nodes):
            kept_key, kept_value = self._kept.states[call]
            key = torch.cat([kept_key, key])
            value = torch.cat([kept_value, value])
        if self._keeps:
            # Contiguous, or a view would keep all of a fused projection's output alive.
            self.states.states[call] = key.contiguous(), value.contiguous()
        return key, value

    def _masks_for(self, rule: Rule, query: Tensor) -> list[Tensor]:
        """To add to the logits of attention, for each of the `_blocks`."""
        name = rule, query.device, query.dtype
        if name not in self._masks:
            positions = self._tree.positions
            first = torch.zeros(1, 1, 1, 1, dtype=torch.long)
            self._masks[name] = []
            for blocks in self._blocks:
                of_queries = torch.from_numpy(positions[self._computed.nodes[blocks.queries]])
                of_keys = torch.from_numpy(positions[self.states.nodes[blocks.keys.host.numpy()]])
                allowed = rule(first, first, of_queries[:, None, :, None], of_keys[:, None, None])
                is_seen = _OnDevices(blocks.is_ancestor & allowed).on(query.device)
                mask = query.new_full(is_seen.shape, torch.finfo(query.dtype).min)
                self._masks[name].append(mask.masked_fill_(is_seen, 0))
        return self._masks[name]

    def _in_rows(self, size: int) -> np.ndarray:
        """The places of the pass's nodes, as [rows, size]."""
        rows = -(-self._count // size)
        return np.arange(rows * size).clip(max=self._count - 1).reshape(rows, size)

    def _divide(self) -> list[_Blocks]:
        longest = int(self._tree.positions[self._computed.nodes].max()) + 1
        size = _BLOCK * int(np.clip(longest // (4 * _BLOCK), 1, 8))
        queries = self._in_rows(min(size, self._in_rows(ROW).size))
        calls = np.split(queries, len(queries)) if longest > _LONG else [queries]
        return [self._together(blocks) for blocks in calls]

    def _together(self, queries: np.ndarray) -> _Blocks:
        by_block = [self._ancestors(block) for block in queries]
        counts = np.array([len(ancestors) for ancestors in by_block])
        most = -(-counts.max() // _ALIGNMENT) * _ALIGNMENT
        is_real = np.arange(most) < counts[:, None]
        keys = np.zeros(is_real.shape, np.int64)
        keys[is_real] = np.concatenate(by_block)

        query_node, query_copy, start = (each[queries][:, :, None] for each in self._computed)
        key_node = self.states.nodes[keys][:, None]
        key_copy = self._key_copies[keys][:, None]
        is_ancestor = (key_node <= query_node) & (query_node < self._tree.ends[key_node])
        is_before_copy = (key_copy == _KEPT) & (self._tree.positions[key_node] < start)
        is_ancestor &= is_real[:, None] & (is_before_copy | (key_copy == query_copy))
        return _Blocks(
            queries, _OnDevices(torch.from_numpy(keys)), torch.from_numpy(is_ancestor)[:, None]
        )

    def _ancestors(self, block: np.ndarray) -> np.ndarray:
        """The places of the keys that some node of the block may see."""
        nodes = np.sort(self._computed.nodes[block])
        copies = self._computed.copies[block]
        so_far = len(self._kept.nodes) + block[-1] + 1
        key_copies = self._key_copies[:so_far]
        is_near = (copies.min() <= key_copies) & (key_copies <= copies.max())
        is_kept = key_copies == _KEPT
        is_kept &= (
            self._tree.positions[self.states.nodes[:so_far]] < self._computed.starts[block].max()
        )
        places = np.flatnonzero(is_near | is_kept)
        keys = self.states.nodes[places]
        has_descendant = nodes.searchsorted(keys) < nodes.searchsorted(self._tree.ends[keys])
        return places[has_descendant]


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Rule,
    **options: Any,
) -> tuple[Tensor, None]:
    return _running.get().attend(module, query, key, value, attention_mask, **options), None


def _rule(*, mask_function: Rule, **_: Any) -> Rule:
    """Called by the model to make its mask, which it then hands to `_attend`."""
    return mask_function


@cache
def _register() -> None:
    """Not on import: these classes are slow to import, and a run with a filled store needs none."""
    import transformers

    transformers.AttentionInterface.register(_NAME, _attend)
    transformers.AttentionMaskInterface.register(_NAME, _rule)
