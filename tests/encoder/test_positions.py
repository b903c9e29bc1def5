"""Which pieces an edit changes in a user's model, under padding and a cache."""

import pytest
import torch

from probing.encoder.editing import hook
from probing.encoder.positions import checked_positions
from probing.encoder.towers import Tap
from probing.errors import UserError
from tests.activations import plain

# Of two prompts, of four pieces and of two, each followed by two that are generated.
EDITED = {
    "last": ([3, 4, 5], [1, 2, 3]),
    (-1,): ([3], [1]),
    (0, 3): ([0, 3], [0, 3]),
    (-3, 2, 4): ([1, 2, 4], [2]),
}


def moves(family, positions, run):
    """[texts, pieces]: whether each was edited, over all the passes."""
    body = plain.network(family).base_model
    seen = []
    with (
        body.layers[1].register_forward_hook(lambda _, __, output: seen.append(output)),
        hook(
            body,
            Tap("layers.1", False, 32),
            lambda x: x + 1,
            spares_first=True,
            positions=positions,
        ),
        body.layers[1].register_forward_hook(lambda _, __, output: seen.append(output)),
        torch.no_grad(),
    ):
        run(plain.network(family))
    passes = [
        (after - before).mean(-1) for before, after in zip(seen[::2], seen[1::2], strict=True)
    ]
    return torch.cat(passes, dim=1) > 0.5


@pytest.mark.parametrize("positions", EDITED, ids=str)
@pytest.mark.parametrize(
    ("family", "cache"), [("llama", "dynamic"), ("llama", "static"), ("hybrid", None)]
)
def test_positions_in_generate_under_left_padding(family, cache, positions):
    ids = torch.tensor([[70, 71, 72, 73], [1, 1, 74, 75]])
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "cache_implementation": cache}
    options["attention_mask"] = (ids != 1).long()
    long, short = moves(family, positions, lambda model: model.generate(ids, **options))
    assert (long.nonzero()[:, 0].tolist(), short[2:].nonzero()[:, 0].tolist()) == EDITED[positions]


@pytest.mark.parametrize("positions", ["last", (-1,)])
def test_the_last_piece_is_before_any_padding_on_the_right(positions):
    ids = torch.tensor([[70, 71, 72, 73], [74, 75, 1, 1]])
    edited = moves("llama", positions, lambda model: model(ids, attention_mask=(ids != 1).long()))
    assert edited.nonzero().tolist() == [[0, 3], [1, 1]]


def test_a_cache_without_a_mask_counts_its_pieces():
    def run(model):
        cache = model(torch.tensor([[70, 71]]), use_cache=True).past_key_values
        model.base_model(torch.tensor([[72, 73, 74]]), None, None, cache)

    assert moves("llama", (3,), run)[0].tolist() == [False, False, False, True, False]


@pytest.mark.parametrize("given", ["first", [], [1.5], None])
def test_other_positions_are_refused(given):
    with pytest.raises(UserError, match="give 'all', 'last', or a list"):
        checked_positions(given)
