"""A user's function of the vectors: what tells it from others, and how it is called."""

import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

from probing import UserError
from probing.core.site import Site
from probing.encoder.feature_functions import (
    FeatureFunction,
    GivenFunction,
    check_same_functions,
    given_functions,
)

CEILING = 50.0


@dataclass
class Options:
    k: int = 3


def capped(values):
    return values.clamp(max=CEILING)


class TopK(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Linear(4, 12)
        self.dropout = nn.Dropout(0.5)
        self.options = Options()
        self.register_buffer("scale", torch.ones(()), persistent=False)

    @torch.no_grad()
    def encode(self, vectors):
        values = self.dropout(self.linear(vectors * self.scale))
        return capped(values * (values >= values.topk(self.options.k).values[:, -1:]))

    def forward(self, vectors):
        return vectors


def tried(function):
    return FeatureFunction(GivenFunction.of(function), Site(1), 4, torch.device("cpu"))


CHANGES = {
    "a weight": lambda module, _: module.linear.bias.data[5].add_(1e-6),
    "an option": lambda module, _: setattr(module.options, "k", 4),
    "an unsaved buffer": lambda module, _: module.scale.mul_(2),
    "a global": lambda _, patch: patch.setitem(globals(), "CEILING", 60.0),
    "a helper": lambda _, patch: patch.setitem(globals(), "capped", lambda values: values),
    "a submodule": lambda module, _: setattr(module, "dropout", nn.ReLU()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_modules_key_follows_all_that_decides_its_output(change, monkeypatch):
    module = TopK()
    before = GivenFunction.of(module.encode)
    assert before.is_fingerprinted
    assert before.key == GivenFunction.of(TopK().eval().encode).key != GivenFunction.of(module).key
    CHANGES[change](module, monkeypatch)
    assert GivenFunction.of(module.encode).key != before.key


def test_what_cannot_be_looked_into_equals_nothing():
    hooked = TopK()
    hooked.linear.register_forward_hook(lambda *_: None)
    locked = TopK()
    locked.lock = threading.Lock()
    for function in hooked.encode, locked.encode, capped:
        assert GivenFunction.of(function).key != GivenFunction.of(function).key


def test_the_module_is_evaluated_in_its_own_type_and_left_as_it_was():
    module = TopK().double()
    module.linear.eval()
    vectors = torch.randn(2, 5, 4)
    outputs = tried(module.encode)(vectors)
    assert [each.training for each in module.modules()] == [True, False, True]
    assert all(each.requires_grad and each.grad is None for each in module.parameters())
    expected = module.eval().encode(vectors.flatten(0, 1).double()).float()
    assert torch.equal(outputs, expected.view(2, 5, 12))


def test_a_function_that_writes_in_place_spoils_nothing():
    vectors = -torch.ones(3, 4)
    assert not tried(torch.relu_)(vectors).any()
    assert (vectors == -1).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (nn.Linear(5, 2), r"features\[1\] \(Linear\) failed on vectors of shape \[40, 4\]"),
        (lambda x: x.topk(2), "gave a topk; give one tensor"),
        (lambda x: x.sum(dim=1), r"gave the shape \[40\]"),
        (lambda x: x - x.mean(dim=0), "other features in another call or batch"),
        (lambda x: nn.functional.dropout(x), "other features in another call or batch"),
        (torch.log, "NaN or infinity"),
    ],
)
def test_a_function_that_gives_no_features_of_each_piece_is_refused(function, message):
    with pytest.raises(UserError, match=message):
        tried(function)(-torch.ones(2, 4))


@pytest.mark.parametrize("features", [torch.relu, {"12": torch.relu}, {-1: torch.relu}, {1: 5}])
def test_the_keyword_is_a_dict_of_functions_by_layer(features):
    with pytest.raises(UserError, match="features"):
        given_functions(features)


def test_a_saved_probe_knows_its_function_again():
    def check(saved, given):
        recorded = {"layer1": tried(saved).record()} if saved else {}
        functions = {Site(1): tried(given)} if given else {}
        check_same_functions(Path("probe"), [Site(1)], recorded, functions)

    other_k, other_weight = TopK(), TopK()
    other_k.options.k = 4
    other_weight.linear.bias.data[5] += 1e-6
    check(TopK().encode, TopK().encode)
    check(lambda x: x.relu(), lambda x: x.clamp(min=0))
    for saved, given, message in [
        (TopK().encode, None, "give that function as features"),
        (None, TopK().encode, "trained on the raw vectors"),
        (TopK().encode, other_k.encode, "gives other outputs"),
        (TopK().encode, other_weight.encode, "other weights"),
        (lambda x: x.relu(), lambda x: x.clamp(0, 500), "gives other outputs"),
    ]:
        with pytest.raises(UserError, match=message):
            check(saved, given)
