"""A decoder's vectors from a tree of shared beginnings, against each text's own pass."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from probing.activations import tree_attention
from probing.activations.chunk import Selection
from probing.activations.forward import Forward, Residence, Route
from probing.activations.frozen import Activations, VectorRequest
from probing.activations.prefix_tree import PrefixTree, branches, prefix_order
from probing.activations.routes import route_for
from probing.core.site import POINTS, Site
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from tests.activations import plain

SITES = [Site(0), Site(3), *(Site(2, point) for point in POINTS)]
POOLINGS = {
    None: lambda vectors, _: vectors,
    "first": lambda vectors, read: vectors[read][:1],
    "final": lambda vectors, read: vectors[read][-1:],
    "mean": lambda vectors, read: vectors[read].mean(dim=0, keepdim=True),
    "max": lambda vectors, read: vectors[read].amax(dim=0, keepdim=True),
}


@st.composite
def related_texts(draw):
    """Each begins with some, none or all of an earlier one, and may add nothing."""
    texts = [draw(st.lists(st.integers(2, 6), min_size=1, max_size=90))]
    for _ in range(draw(st.integers(1, 6))):
        earlier = draw(st.sampled_from(texts))
        shared = draw(st.sampled_from([0, len(earlier) // 2, len(earlier)]))
        own = draw(st.lists(st.integers(2, 6), min_size=0 if shared else 1, max_size=25))
        texts.append(earlier[:shared] + own)
    return texts


def prompted(count, prompt=20, own=6):
    random = np.random.default_rng(0)
    start = random.integers(2, 200, prompt).tolist()
    return [start + random.integers(2, 200, 1 + row % own).tolist() for row in range(count)]


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert ((found - expected).norm(dim=-1) <= 1e-4 * expected.norm(dim=-1)).all()


@given(related_texts())
@settings(max_examples=30, derandomize=True, deadline=None)
def test_a_tree_has_a_node_for_each_distinct_beginning(rows):
    texts = plain.ragged(rows)
    texts = texts.take(prefix_order(texts))
    tree = PrefixTree.of(texts)
    assert len(tree) == len({tuple(row[: i + 1]) for row in rows for i in range(len(row))})
    assert tree.ids[tree.paths.values].tolist() == texts.values.tolist()
    for text in range(len(texts)):
        last = tree.paths[text][-1]
        ancestors = np.flatnonzero((np.arange(len(tree)) <= last) & (last < tree.ends))
        assert ancestors.tolist() == tree.paths[text].tolist()


def test_the_batches_that_remain_are_those_that_would_have_come():
    costs = np.random.default_rng(0).integers(0, 9, 60)
    whole = branches(np.arange(60), costs, np.full(60, 20))
    rest = np.concatenate(whole[1:3] + whole[5:])
    again = branches(rest, costs[rest], np.full(len(rest), 20))
    assert [*map(list, again)] == [*map(list, whole[1:3] + whole[5:])]


@pytest.mark.parametrize("family", ["llama", "gpt2", "neox", "opt", "sliding", "alternating"])
@given(related_texts(), st.sampled_from([1, 30, 500]), st.sampled_from([40, 1024]))
@settings(max_examples=6, derandomize=True, deadline=None)
def test_every_site_and_pooling_is_as_in_the_texts_own_pass(encoder_of, family, rows, pieces, long):
    """The route is given, so no audit can hide a fault by taking another."""
    encoder = encoder_of(family)
    assert encoder.inner_sites
    forward = Forward(encoder, Placement(), "fp32", Residence())
    route = Route(encoder.batching, decoder=encoder.copy(), tree_limit=1000)
    is_read = [
        [(i + j) % 3 > 0 or j == len(row) // 2 for j in range(len(row))]
        for i, row in enumerate(rows)
    ]
    texts = Texts(plain.ragged(rows), pooled=plain.ragged(is_read))
    selections = [Selection(pooling, (site,)) for pooling in POOLINGS for site in SITES]
    batches = route.batches(texts, pieces, selections)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree_attention, "_LONG", long)
        output = forward.run(texts, batches, selections, route)
    order = np.concatenate(batches)
    alone = [plain.vectors(family, rows[row], SITES) for row in order]
    for (pooling, (site,)), found in output.items():
        pooled = (
            POOLINGS[pooling](own[site], is_read[row])
            for row, own in zip(order, alone, strict=True)
        )
        assert_close(found[:, 0], torch.cat([*pooled]))


def stored(encoder, rows, folder, site=Site(3), **placement):  # noqa: B008
    """Each text's vectors, as a run stores and reads them."""
    activations = Activations(encoder, "tiny", Placement(**placement), folder, "fp32")
    request = VectorRequest(Texts(plain.ragged(rows)), Selection(None, (site,)))
    activations.prepare([request])
    (vectors,) = activations.vectors(request)
    return [
        vectors.read(np.full(len(row), i), np.arange(len(row)))[:, 0] for i, row in enumerate(rows)
    ]


def assert_stored_as_alone(family, encoder, rows, folder, **options):
    site = Site(encoder.depth)
    for row, found in zip(rows, stored(encoder, rows, folder, site, **options), strict=True):
        assert_close(found, plain.vectors(family, row, [site])[site])


def counting_pieces(monkeypatch):
    counts = []
    one_pass = Encoder._contextual

    def counted(self, sites, inputs):
        counts.append(inputs["input_ids"].numel())
        return one_pass(self, sites, inputs)

    monkeypatch.setattr(Encoder, "_contextual", counted)
    return counts


def test_a_shared_prompt_is_computed_once_though_it_outlasts_a_batch(
    encoder_of, tmp_path, monkeypatch
):
    rows = prompted(200, prompt=100)
    counts = counting_pieces(monkeypatch)
    activations = Activations(
        encoder_of("llama"), "tiny", Placement(encode_tokens=64), tmp_path, "fp32"
    )
    activations.prepare([VectorRequest(Texts(plain.ragged(rows)), Selection("mean", (Site(3),)))])
    assert len(counts) > 10
    assert sum(counts) < 0.1 * sum(map(len, rows))  # with the audit's


def test_the_audit_adds_a_few_percent_to_the_pieces(encoder_of, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = [random.integers(5, 300, 5 + row % 30).tolist() for row in range(900)]
    counts = counting_pieces(monkeypatch)
    forward = Forward(encoder_of("bert"), Placement(), "fp32", Residence())
    with route_for(forward, [Texts(plain.ragged(rows))], [Site(2)]):
        assert 2 * 34 < sum(counts) < 0.02 * sum(map(len, rows))


@pytest.mark.parametrize("family", ["llama", "sliding", "mixtral", "bloom", "hybrid"])
def test_only_a_model_that_can_follow_a_tree_is_given_one(encoder_of, tmp_path, family):
    rows = prompted(12)
    forward = Forward(encoder_of(family), Placement(), "fp32", Residence())
    with route_for(forward, [Texts(plain.ragged(rows))], [Site(3)]) as route:
        assert (route.decoder is not None) == (family not in ("bloom", "hybrid"))
    assert_stored_as_alone(family, encoder_of(family), rows, tmp_path)


def test_a_text_beyond_the_models_limit_is_read_in_windows_beside_a_tree(encoder_of, tmp_path):
    rows = [*prompted(8), *prompted(1, prompt=300)]
    *short, long = stored(encoder_of("llama"), rows, tmp_path)
    assert_close(long[:256], plain.vectors("llama", rows[-1][:256], [Site(3)])[Site(3)])
    assert_close(short[5], plain.vectors("llama", rows[5], [Site(3)])[Site(3)])


def test_a_tree_that_is_wrong_only_for_long_texts_stores_nothing(encoder_of, tmp_path, monkeypatch):
    inputs = tree_attention.TreePass.inputs

    def broken(self):
        return inputs(self) | {"position_ids": inputs(self)["position_ids"].clamp(max=60)}

    monkeypatch.setattr(tree_attention.TreePass, "inputs", broken)
    rows = prompted(60)
    rows[17] = rows[17] + [7, 8, 9] * 15
    assert_stored_as_alone("llama", encoder_of("llama"), rows, tmp_path)


@pytest.mark.parametrize("fault", ["padding", "neighbours"])
def test_batches_that_are_wrong_only_for_long_texts_store_nothing(
    encoder_of, tmp_path, monkeypatch, fault
):
    one_pass = Encoder._contextual

    def broken(self, sites, inputs):
        rows, width = inputs["input_ids"].shape
        if width > 40 and fault == "padding":
            inputs = inputs | {"attention_mask": torch.ones(rows, width)}
        if width > 40 and fault == "neighbours" and rows > 1:
            inputs = inputs | {"input_ids": inputs["input_ids"].roll(1, dims=1)}
        return one_pass(self, sites, inputs)

    monkeypatch.setattr(Encoder, "_contextual", broken)
    random = np.random.default_rng(0)
    rows = [random.integers(5, 300, size).tolist() for size in [*range(3, 20), 45, 50, 50]]
    assert_stored_as_alone("bert", encoder_of("bert"), rows, tmp_path)


def test_a_tree_goes_on_in_smaller_passes_when_memory_runs_out(encoder_of, tmp_path, monkeypatch):
    one_pass = Encoder.one_pass
    refused = []

    def cramped(self, inputs, sites):
        if inputs["input_ids"].numel() > 64:
            refused.append(inputs)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return one_pass(self, inputs, sites)

    monkeypatch.setattr(Encoder, "one_pass", cramped)
    rows = prompted(40)
    assert_stored_as_alone("llama", encoder_of("llama"), rows + rows[:9], tmp_path)
    assert refused
