"""What a model is like, found by a few passes over tiny texts, so no list of models is needed."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from probing.encoder import sites, towers
from probing.encoder.arithmetic import coarse_products, rotary_switches
from probing.encoder.batching import Batching, restored, select
from probing.encoder.inputs import Batch
from probing.encoder.library import one_line
from probing.encoder.pieces import PieceEncoder
from probing.encoder.spread import input_device
from probing.errors import UserError

_TOLERANCE = 1e-4
"""Of a vector's length. Rounding in fp32 moves a vector by about a hundredth of this."""
_CHUNKED = ("reformer",)
"""Models in which padding shows only beyond a chunk of attention, which no tiny text fills."""


@dataclass(frozen=True)
class Findings:
    tower: str
    """The name of the submodule that reads text."""
    widths: list[int]
    """Of each layer from 0, and last of the lexical layer."""
    lexical_steps: list[str]
    limit: int
    pad_id: int
    causal: bool
    stops_early: bool
    """Whether `sites.states_up_to` can be used."""
    is_renumbered: bool
    """Whether transformers' own list of its layers lacks the embedding output."""
    batching: Batching


@torch.no_grad()
def examine(model: Any, tokenizer: Any, pieces: PieceEncoder) -> Findings:
    """Refuses a model that doesn't give one vector for each piece of a text."""
    failures = []
    for name in towers.candidates(model):
        try:
            with restored(model) as rebuilt:
                return _examine(model, name, tokenizer, pieces, rebuilt)
        except (UserError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # a model that lacks an input fails in any way at all
            failures.append(error)
    kind, cause = model.config.model_type, failures[0]
    if isinstance(cause, ImportError):
        problem = "needs a package that isn't installed; install it"
    else:
        problem = "can't run on text alone; name a text model, or this one's text part"
    raise UserError(f"this {kind} model {problem}. Trying it gave: {one_line(cause)}") from cause


def _examine(model: Any, name: str, tokenizer: Any, pieces: PieceEncoder, rebuilt: Any) -> Findings:
    tower = model.get_submodule(name)
    config = getattr(tower, "config", model.config)
    config.use_cache = False
    size = len(towers.word_embeddings(tower).weight)
    limit = towers.length_limit(tower, config, tokenizer)
    pad_id = getattr(config, "pad_token_id", None) or 0
    pad_id = pad_id if 0 <= pad_id < size else 0

    def twice(letters: str) -> Batch:
        """A text, and the same with another last piece."""
        ids = torch.tensor(
            [pieces.encode_words(letters)[0][:limit]] * 2, device=input_device(tower)
        )
        ids[1, -1] += 1
        return {"input_ids": ids % size, "attention_mask": torch.ones_like(ids)}

    short, long = twice("ab"), twice("abcdefghi")
    length = max(1, long["input_ids"].shape[1] - 4)
    long["input_ids"][1, length:], long["attention_mask"][1, length:] = pad_id, 0
    padded = _per_piece(model, tower, long)
    expected = _per_piece(model, tower, short)
    before, after = expected[-1][:, 0].float()
    causal = not (before - after).norm() > 1e-5 * before.norm()

    if rebuilt() or config.model_type in _CHUNKED:  # how it runs depends on a batch's length
        batching = Batching("one length", rebuilt())
    else:
        batching = _batching(tower, long, padded, length, causal)
    # No tiny text reaches these, so they are read from the config.
    switches = rotary_switches(towers.text_config(config))
    batching = replace(batching, switches=tuple(each for each in switches if each < limit))
    steps = towers.lexical_steps(tower, short["input_ids"])
    widths = [s.shape[-1] for s in (*expected, towers.lexical(tower, steps, short["input_ids"]))]
    stops_early = sites.install_hooks(tower, short, expected)
    is_renumbered = not stops_early and sites.starts_after_a_block(tower, short, expected)
    if is_renumbered:
        stops_early = sites.number_from_embeddings(tower, short, expected)
        if not stops_early:
            raise UserError(
                f"transformers lists this {model.config.model_type} model's layers from its first "
                "block's output, and its blocks' inputs don't match that list; name another model"
            )
    return Findings(
        name, widths, steps, limit, pad_id, causal, stops_early, is_renumbered, batching
    )


def _per_piece(model: Any, tower: Any, inputs: Batch) -> list[torch.Tensor]:
    found, shape = sites.library_states(tower, inputs), inputs["input_ids"].shape
    faults = [
        f"for {shape[0]} texts of {shape[1]} pieces, layer {layer} has the shape {[*state.shape]}"
        for layer, state in enumerate(found)
        if state.shape[:-1] != shape
    ]
    if faults or not found:
        raise UserError(
            f"this {model.config.model_type} model has no single vector for each piece: "
            f"{faults[0] if found else 'transformers gives none of its layers'}; name another model"
        )
    return found


def _batching(
    tower: Any, inputs: Batch, padded: list[torch.Tensor], length: int, causal: bool
) -> Batching:
    """`padded` has the states of `inputs`, whose second row has `length` pieces, then padding."""
    dtype = towers.word_embeddings(tower).weight.dtype
    tolerance, layers = _TOLERANCE, len(padded)
    if dtype.itemsize < 4 or coarse_products(inputs["input_ids"].device):
        # Coarse rounding grows with depth, and would be taken for an effect of padding.
        if causal:
            return Batching()
        tolerance, layers = 4 * torch.finfo(dtype if dtype.itemsize < 4 else torch.half).eps, 2
    rows = torch.arange(2, device=inputs["input_ids"].device)
    alone = sites.library_states(tower, select(inputs, rows[1:], length))[:layers]

    def differs(together: list[torch.Tensor]) -> bool:
        pairs = (
            (a[0].float(), b[1, :length].float()) for a, b in zip(alone, together, strict=False)
        )
        return any(((a - b).norm(dim=-1) > tolerance * a.norm(dim=-1)).any() for a, b in pairs)

    if not differs(padded):
        return Batching()
    unpadded = sites.library_states(tower, select(inputs, rows, length))
    return Batching("none" if differs(unpadded) else "one length")
