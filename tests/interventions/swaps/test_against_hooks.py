"""Every direction's scores, against a plain script that hooks the model for one text at a time."""

from functools import cache

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cross_entropy, normalize

from probing.core.site import Site
from probing.files import archive
from probing.interventions.swaps import das
from probing.interventions.swaps.settings import DIRECTIONS
from tests import decoders, tiny
from tests.activations import plain

SEED = 1234
L2 = 0.05
STEPS = 3
RATE = 0.05
TRAIN = [
    (["cat", " of the", " red"], ["w1 w2", " of the", " red"]),
    (["the dog", " and", " w9"], ["w3", " and", " w9"]),
]
VAL = [
    (["the bird", " of", " w7 and"], ["w4", " of the green", " w7 and"]),
    (["cat", "", " walk"], ["the w5 w6", " of", " walk"]),
    (["the", " red dog", " w8"], ["the", " w8", " w8"]),
]


class Script:
    def __init__(self, family):
        self.family = family
        self.is_masked = family == "bert"
        self.tokenizer = (tiny if self.is_masked else decoders).tokenizer()
        self.labels = {"a": "run", "b": "jump"} if self.is_masked else {"a": ".", "b": ","}
        self.vector = cache(self.vector)
        self.logits = cache(self.logits)

    def rows(self, pairs):
        """Only the first has its mirror. A masked model's last region ends with the mask."""
        end = " [MASK]" if self.is_masked else ""
        texts = [[(*text[:-1], text[-1] + end) for text in pair] for pair in pairs]
        listed = [(*pair, "a", "b") for pair in texts] + [(*texts[0][::-1], "b", "a")]
        return [
            {"base": base, "src": src, "base_type": own, "src_type": other}
            | {"base_label": self.labels[own], "src_label": self.labels[other]}
            for base, src, own, other in listed
        ]

    def ids(self, regions):
        ids = self.tokenizer("".join(regions)).input_ids
        return ids if self.is_masked else [self.tokenizer.bos_token_id, *ids]

    def end(self, regions, region):
        return len(self.ids(regions[: region + 1])) - 1 - self.is_masked

    def piece(self, word):
        (piece,) = self.tokenizer(word, add_special_tokens=False).input_ids
        return piece

    def columns(self, site):
        heads = plain.network(self.family).config.num_attention_heads
        return site.columns(32 if site.head is None else 32 // heads)

    def vector(self, regions, site, region):
        vectors = plain.vectors(self.family, self.ids(regions), [site])[site]
        return vectors[self.end(regions, region), self.columns(site)]

    @torch.no_grad()
    def logits(self, regions):
        return plain.logits(self.family, self.ids(regions))[-1 - self.is_masked]

    def swapped(self, row, site, region, unit):
        def change(vectors):
            place = self.end(row["base"], region), self.columns(site)
            gap = source - vectors[place]
            changed = vectors.clone()
            changed[place] = vectors[place] + (gap if unit is None else gap @ unit * unit)
            return changed

        source = self.vector(row["src"], site, region)
        return plain.logits(self.family, self.ids(row["base"]), site, change)[-1 - self.is_masked]

    def training_vectors(self, site, region):
        """Each text once, with whether it is of the second class."""
        texts = {row[x]: row[f"{x}_type"] for row in self.rows(TRAIN) for x in ("base", "src")}
        vectors = torch.stack([self.vector(text, site, region) for text in texts])
        return vectors.double().numpy(), np.array([*texts.values()]) == "b"

    def unit(self, results, row, site, region):
        direction = row["direction"]
        vectors, classes = self.training_vectors(site, region)
        if direction == "whole":
            return None
        if direction == "random":
            return das.random_units("swap", SEED, site, 3, vectors.shape[1])[region]
        if direction == "das":
            return learnt(results, site, row["condition"] == "swapped_control")[region]
        weight = vectors[classes].mean(axis=0) - vectors[~classes].mean(axis=0)
        if direction == "probe":
            scaler = StandardScaler().fit(vectors)
            probe = LogisticRegression(C=1 / (L2 * len(vectors)), tol=1e-10)
            weight = probe.fit(scaler.transform(vectors), classes).coef_[0] / scaler.scale_
        return normalize(torch.from_numpy(weight).float(), dim=0)


def learnt(results, site, is_control):
    name = f"{'control_' * is_control}fit-das_{site.name}_seed{SEED}.safetensors"
    return archive.load(results.folder / "jobs/t" / name, "outcome")["weights"]["units"]


@pytest.fixture
def run(sweep, tmp_path):
    def run_family(script, **block):
        plain.network(script.family).save_pretrained(tmp_path / "model")
        script.tokenizer.save_pretrained(tmp_path / "model")
        block |= {"train": script.rows(TRAIN), "val": script.rows(VAL), "l2": L2}
        return sweep({"model": tmp_path / "model"}, das_steps=STEPS, das_lr=RATE, **block)

    return run_family


@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "hybrid", "bert"])
def test_every_direction_and_its_control_equal_plain_hooks(run, family):
    script = Script(family)
    last = plain.network(family).config.num_hidden_layers
    # The hybrid's last block is a convolution, which has no heads.
    inner = run(script, directions=DIRECTIONS, layers=[last - 1], sites=["residual", "heads"])
    top = run(script, directions=DIRECTIONS, layers=[last])
    control_words = top.tasks["t"]["swaps"]["control_words"]
    compared = 0
    for results in inner, top:
        for row in results.results:
            if "direction" not in row or row.get("head", 1) != 1:
                continue
            site = Site.of(row)
            region = row["region"]
            unit = script.unit(results, row, site, region)
            words = script.labels if row["condition"] == "swapped" else control_words
            before = []
            after = []
            for pair in script.rows(VAL):
                if pair["base"][region] and pair["src"][region]:
                    own, other = (script.piece(words[pair[f"{x}_type"]]) for x in ("base", "src"))
                    with torch.no_grad():
                        logits = script.swapped(pair, site, region, unit)
                    after.append(float(logits[other] - logits[own]))
                    logits = script.logits(pair["base"])
                    before.append(float(logits[other] - logits[own]))
            expected = {"log_odds": np.mean(after) - np.mean(before)}
            expected["flipped"] = np.mean(np.array(after) > 0)
            assert row["metrics"] == pytest.approx(expected, abs=1e-3), row
            assert row["n"] == len(after) == (3 if region == 1 else 4)
            compared += abs(expected["log_odds"]) > 0.01
    assert compared >= 20

    (untouched,) = tiny.rows(top, "untouched")
    margins = []
    for pair in script.rows(VAL):
        own, other = (script.piece(pair[f"{x}_label"]) for x in ("base", "src"))
        margins.append(float(script.logits(pair["base"])[own] - script.logits(pair["base"])[other]))
    expected = {"accuracy": np.mean(np.array(margins) > 0), "margin": np.mean(margins)}
    assert untouched["metrics"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_das_learns_what_a_plain_loop_learns_for_one_cell(run, family, monkeypatch):
    script = Script(family)
    rows = script.rows(TRAIN)
    batches = []
    draw = das._batches

    def noting(job):
        numbers = job.swapper.questions.of_split["train"].tolist()
        batches[:] = [[rows[numbers.index(pair)] for pair in batch] for batch in draw(job)]
        return draw(job)

    monkeypatch.setattr(das, "_batches", noting)
    results = run(script, directions=["das"], layers=[0, 1])
    assert {row.get("direction") for row in results.results} == {None, "whole", "das"}
    site = Site(1)
    for is_control, region in (False, 0), (True, 2):
        words = results.tasks["t"]["swaps"]["control_words"] if is_control else script.labels
        start = das.random_units("das", SEED, site, 3, 32)[region]
        weight = start.clone().requires_grad_()
        optimizer = torch.optim.Adam([weight])
        for step, batch in enumerate(batches):
            logits = [script.swapped(row, site, region, weight / weight.norm()) for row in batch]
            gold = torch.tensor([script.piece(words[row["src_type"]]) for row in batch])
            (weight.grad,) = torch.autograd.grad(cross_entropy(torch.stack(logits), gold), weight)
            optimizer.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
            optimizer.step()
        expected = normalize(weight.detach(), dim=0)
        assert (expected - start).norm() > 0.1
        assert torch.allclose(learnt(results, site, is_control)[region], expected, atol=1e-3)


def test_the_rate_warms_up_for_a_tenth_and_then_falls():
    assert [das._rate(step, 100) for step in (0, 5, 10, 55, 100)] == [0, 0.5, 1, 0.5, 0]
