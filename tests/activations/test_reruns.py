"""A language model's answers under edits, against a plain script with hooks."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from probing.activations.cloze import Cloze, left_to_right
from probing.activations.forward import Residence
from probing.activations.language import LanguageModel
from probing.activations.layouts import Padded
from probing.activations.output_layer import OutputLayer
from probing.activations.placed_edits import AtPieces, Everywhere
from probing.activations.reruns import Way
from probing.activations.stretches import Blocks
from probing.core.edit import AffineEdit
from probing.core.site import POINTS, Site
from probing.devices.placement import Placement
from probing.encoder.batching import Batching
from tests.activations import plain
from tests.activations.test_trees import prompted, related_texts

TREE = Way(Batching(), is_tree=True, skips=True)
PADDED = Way(Batching(), skips=True)
CASES = [(family, TREE) for family in ("llama", "gpt2", "neox", "opt", "alternating")]
CASES += [(family, PADDED) for family in ("bloom", "hybrid", "bert")]


@pytest.fixture(scope="module")
def language_model(encoder_of):
    return cache(lambda family: LanguageModel(encoder_of(family), Placement(), Residence()))


def cloze_of(rows, **options):
    """Each piece of a row predicts the next, and its last predicts piece 9."""
    return Cloze.of(
        (left_to_right([*row, 9], i) for i, row in enumerate(rows)), len(rows), **options
    )


def sites_of(family):
    depth = plain.network(family).config.num_hidden_layers
    inner = [] if family == "hybrid" else [Site(2, point) for point in POINTS[1:]]
    return [Site(layer) for layer in range(depth + 1)] + inner


def shifts(count, width):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(0))


def expected(family, row, site=None, shift=None, positions=(), *, normalised=True):
    def change(vectors):
        return vectors.index_add(
            0, torch.tensor(positions).long(), shift.expand(len(positions), -1)
        )

    logits = plain.logits(family, row, site, change)
    logits = logits.log_softmax(dim=1) if normalised else logits
    return logits[range(len(row)), [*row[1:], 9]]


def answers(model, cloze, edits, way):
    """For each question: [1 + edits, its reads]."""
    by_slot = {}
    for batch in model.batches(cloze, np.arange(len(cloze.ids)), way):
        slots, values = model.answer(cloze, batch, edits, way)
        by_slot |= {slot: values[:, slots == slot] for slot in set(slots)}
    return [by_slot[slot] for slot in range(cloze.slots)]


@pytest.mark.parametrize(("family", "way"), CASES)
@given(rows=related_texts())
@settings(max_examples=3, derandomize=True, deadline=None)
@torch.no_grad()
def test_edits_that_share_a_batch_give_what_each_gives_alone(
    language_model, encoder_of, family, way, rows
):
    """The way is given, so no audit can hide a fault by taking another."""
    rows = [row[:40] for row in rows[:4]]
    middles = np.array([len(row) // 2 for row in rows])
    edited = np.arange(1, len(rows))
    edits = []
    wanted = [[expected(family, row)] for row in rows]
    for number, site in enumerate(sites_of(family)):
        shift = shifts(len(rows), encoder_of(family).width(site))
        first = number % 2
        edits.append(Everywhere(AffineEdit.steering(site, shift[0]), first))
        edits.append(AtPieces(site, lambda v, i, s=shift: v + s[1 + i], edited, middles[edited]))
        for i, row in enumerate(rows):
            wanted[i].append(expected(family, row, site, shift[0], range(first, len(row))))
            wanted[i].append(expected(family, row, site, shift[i], [middles[i]] * (i > 0)))
    found = answers(language_model(family), cloze_of(rows), edits, way)
    for its_values, its_wanted in zip(found, wanted, strict=True):
        assert its_values == pytest.approx(torch.stack(its_wanted).numpy(), abs=1e-3)


@pytest.mark.parametrize(("family", "way"), [CASES[0], CASES[4], CASES[-1]])
@torch.no_grad()
def test_one_head_is_edited_and_read_and_logits_need_no_softmax(
    language_model, encoder_of, family, way
):
    rows = prompted(3, prompt=6)
    site = Site(2, "heads", 1)
    width = encoder_of(family).width(site)
    edit = AtPieces(site, lambda v, _: v + 1, np.array([2, 2]), np.array([7, 3]))
    cloze = cloze_of(rows, normalised=False)
    shift = torch.zeros(encoder_of(family).width(site.whole))
    shift[width : 2 * width] = 1
    wanted = expected(family, rows[2], site, shift, [3, 7], normalised=False)
    model = language_model(family)
    assert answers(model, cloze, [edit], way)[2][1] == pytest.approx(wanted.numpy(), abs=1e-4)
    (batch,) = model.batches(cloze, np.arange(3), way)
    seen = model.untouched(cloze, batch, way, sites=[site]).at(site, edit.questions, edit.positions)
    assert torch.allclose(
        seen, plain.vectors(family, rows[2], [site])[site][[7, 3], width : 2 * width], atol=1e-5
    )


@pytest.mark.parametrize(("family", "way"), [CASES[2], CASES[-2]])
def test_gradients_reach_every_edit_of_a_rising_batch(language_model, family, way):
    rows = prompted(3, prompt=6)
    cloze = cloze_of(rows)
    model = language_model(family)
    (batch,) = model.batches(cloze, np.arange(3), way)
    ours, theirs = (shifts(4, 32).requires_grad_() for _ in range(2))
    edits = [
        AtPieces(Site(layer), lambda v, _, k=layer: v + ours[k], np.arange(3), np.full(3, 4))
        for layer in (3, 0, 2, 1)
    ]
    model.untouched(cloze, batch, way).under(edits).sum().backward()
    total = sum(
        expected(family, row, Site(k), theirs[k], [4]).sum() for row in rows for k in range(4)
    )
    assert torch.allclose(ours.grad, torch.autograd.grad(total, theirs)[0], atol=1e-4)


def test_an_edit_reruns_only_the_blocks_above_it_and_the_pieces_after_it(encoder_of, monkeypatch):
    run = Blocks._forward
    computed = []

    def noting(self, number, forward, *args, **kwargs):
        def noted(vectors, *others, **options):
            computed.append((number, vectors.shape[:2].numel()))
            return forward(vectors, *others, **options)

        return run(self, number, noted, *args, **kwargs)

    monkeypatch.setattr(Blocks, "_forward", noting)
    model = LanguageModel(encoder_of("llama"), Placement(), Residence())
    untouched = model.untouched(cloze_of(prompted(1, prompt=99)), np.arange(1), TREE)
    computed.clear()
    untouched.under(
        [AtPieces(Site(k), lambda v, _: -v, np.array([0]), np.array([92])) for k in (1, 2, 3)]
    )
    assert computed == [(1, 8), (2, 16)]


@pytest.mark.parametrize(
    ("family", "is_tree"), [("llama", True), ("mixtral", True), ("bloom", False), ("hybrid", False)]
)
def test_the_audit_keeps_the_shortcuts_that_hold(language_model, family, is_tree):
    edits = [Everywhere(AffineEdit.steering(Site(k), torch.ones(32)), 1) for k in range(4)]
    way = language_model(family).way_for(cloze_of(prompted(9)), edits)
    assert way == Way(Batching(), is_tree, skips=True)


def test_skipping_blocks_is_left_if_it_fails_for_long_texts(language_model, monkeypatch):
    joined = Padded.joined
    monkeypatch.setattr(
        Padded, "joined", lambda self, *a: joined(self, *a) * (1 + (self.width > 50))
    )
    edits = [Everywhere(AffineEdit.steering(Site(1), torch.zeros(32)))]
    short = prompted(30)
    assert language_model("hybrid").way_for(cloze_of(short), edits).skips
    short[11] = short[11] * 3
    assert not language_model("hybrid").way_for(cloze_of(short), edits).skips


@torch.no_grad()
def test_answers_go_on_in_smaller_batches_when_memory_runs_out(encoder_of, monkeypatch):
    run = OutputLayer.run
    limit = 40

    def cramped(self, inputs):
        if inputs["input_ids"].numel() > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(self, inputs)

    monkeypatch.setattr(OutputLayer, "run", cramped)
    model = LanguageModel(encoder_of("llama"), Placement(), Residence())
    rows = prompted(12)
    edits = [Everywhere(AffineEdit.steering(Site(k), shifts(1, 32)[0])) for k in range(4)]
    for row, found in zip(rows, answers(model, cloze_of(rows), edits, TREE), strict=True):
        wanted = expected("llama", row, Site(2), shifts(1, 32)[0], range(len(row)))
        assert found[3] == pytest.approx(wanted.numpy(), abs=1e-3)
    limit = 8
    with pytest.raises(torch.OutOfMemoryError):
        answers(model, cloze_of(rows), edits, TREE)
