"""An analysis, an edit and a solver are each one class and one table entry."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
import transformers

import probing
from probing.analyses import ANALYSES, Listing
from probing.analyses.base import Analysis
from probing.analyses.edits import EditAnalysis
from probing.analyses.measurements import Measure
from probing.analyses.settings import EditSettings
from probing.core.edit import Edit
from probing.core.splitter import Subset
from probing.core.work import Label
from probing.experiment.kinds import KINDS
from probing.hocon.schema import Settings
from probing.probes.descent import GradientDescent
from probing.probes.recipe import outcome_of
from probing.probes.settings import SOLVERS
from tests import decoders, tiny
from tests.work import forbid_work

pytestmark = pytest.mark.quick


class FewSettings(Settings):
    few: int = 10
    """How many training targets the probes learn from."""


class Few(Analysis):
    """Probes that learn from the first few targets, and a row that counts their weights."""

    def jobs(self):
        setup = self.setup
        seed = setup.seeds[0]
        (usual,) = setup.splitter.partitions(seed)
        partition = replace(usual, fit=Subset("train", usual.fit.rows[: self.settings.few]))
        for reading in setup.readings:
            yield setup.job(Label("few", reading.site, seed), reading, partition)

    def rows(self, jobs, outcomes):
        yield from super().rows(jobs, outcomes)
        (job,) = jobs
        size = outcomes[job.key].weights["head.classifier.weight"].numel()
        label = job.label._replace(condition="size")
        yield Measure("train", label, len(job.fit.rows), {"weights": size}, jobs)


def test_a_toy_analysis_with_a_setting_of_its_own(linear, monkeypatch):
    settings = linear | {"target_tasks": "generated-pos", "layers": [1], "analyses": ["few"]}
    with pytest.raises(probing.UserError, match="few"):
        probing.run(**settings)
    monkeypatch.setitem(ANALYSES, "few", Listing(Few, FewSettings))
    runs = {few: probing.run(**settings, few=few) for few in (20, 2000)}
    scores = {few: tiny.scores(results, "test", "few")[1] for few, results in runs.items()}
    assert scores[20] < scores[2000] <= tiny.scores(runs[20], "test")[1] + 0.02
    assert tiny.rows(runs[20], "few")[0]["interval"]
    (size,) = tiny.rows(runs[20], "size", "train")
    labels = runs[20].tasks["generated-pos"]["labels"]
    assert (size["n"], size["metrics"]) == (20, {"weights": 32 * len(labels)})
    with pytest.raises(probing.UserError, match=r"few .* should be a whole number"):
        probing.run(**settings, few="some")
    forbid_work(monkeypatch)  # Its setting is in params.conf, and its jobs were saved.
    assert (
        probing.run(runs[20].folder / "params.conf", write_preds="val").results == runs[20].results
    )


@dataclass(frozen=True, eq=False)
class Scaled(Edit):
    factor: float

    def __call__(self, vectors):
        return self.factor * vectors


class Scaling(EditAnalysis):
    def edits(self):
        for site in self.sites:
            yield Label("scaled", site, self.setup.seeds[0]), Scaled(site, -0.5)


@pytest.mark.parametrize("site", ["residual", "heads"])
def test_a_toy_edit_gives_what_a_plain_hook_gives(linear, llama, monkeypatch, site):
    monkeypatch.setitem(ANALYSES, "scaling", Listing(Scaling, EditSettings))
    rows = decoders.statements(24)
    tasks = tiny.sentences(rows, val=rows[:12], pool_type="mean")
    results = probing.run(**linear, tasks=tasks, layers=[2], sites=[site], analyses=["scaling"])

    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)

    def bits():
        ids = [tokenizer(f"<s>{row['text']}", return_tensors="pt").input_ids for row in rows[:12]]
        nats = [model(each, labels=each).loss.item() * (each.shape[1] - 1) for each in ids]
        return sum(nats) / sum(each.shape[1] - 1 for each in ids) / np.log(2)

    def but_first(vectors, factors):
        return torch.cat([vectors[:, :1], factors * vectors[:, 1:]], dim=1)

    untouched = bits()
    block = model.model.layers[1]
    if site == "residual":
        block.register_forward_hook(lambda _, __, output: but_first(output, -0.5))
    else:
        width = block.self_attn.head_dim
        factors = torch.ones(block.self_attn.o_proj.in_features)
        factors[width : 2 * width] = -0.5
        block.self_attn.o_proj.register_forward_pre_hook(
            lambda _, given: but_first(given[0], factors)
        )
    (row,) = tiny.rows(results, "scaled", head=1 if site == "heads" else None)
    assert abs(bits() - untouched) > 1e-4
    assert row["metrics"]["loss_bits"] == pytest.approx(bits(), abs=1e-5)
    assert row["against_untouched"]["difference"] == pytest.approx(bits() - untouched, abs=1e-5)


class Commonest(GradientDescent):
    """Every probe answers with the commonest training label."""

    name = "commonest"

    @classmethod
    def fit(cls, jobs, workplace):
        outcomes = {}
        for job in workplace.world.portion(jobs):
            recipe = job.estimator.recipe
            probe = recipe.untrained(job.label, job.reading, None, frozen=True)
            bias = probe.head.classifier[0].bias
            labels = torch.from_numpy(job.fit.targets.labels.values)
            bias.data = labels.bincount(minlength=len(bias)).float()
            outcome = replace(outcome_of(probe), notices=("a toy",))
            outcomes[job] = recipe.pack(job.label, job.reading, outcome, job.fit.features.encoder)
        yield outcomes


def test_a_toy_solver(run, monkeypatch):
    with pytest.raises(probing.UserError, match="solver"):
        run(solver="commonest")
    monkeypatch.setitem(SOLVERS, "commonest", f"{__name__}:Commonest")
    settings = {"classifier": "log_reg", "solver": "commonest", "analyses": ["baselines"]}
    results = run(target_tasks="generated-pos", layers=[1], **settings)
    scores = {row["condition"]: row["f1"] for row in results.table() if row["split"] == "test"}
    assert scores["probe"] == scores["majority"] < scores["word_majority"]
    assert "a toy" in results.tasks["generated-pos"]["notices"]


class NarrowSettings(probing.SentenceSettings):
    features: int = 16


class NarrowTask(probing.SentenceTask):
    """The manual's own kind: a probe that sees only the first few features."""

    def build_head(self, input_dim, frozen):
        kept = self.settings.features
        head = super().build_head(kept, frozen)
        head.register_forward_pre_hook(lambda _, given: (given[0][..., :kept], given[1]))
        return head


def test_the_manuals_kind_gets_the_analyses(linear):
    """When it sees all 32 features, it is our own kind, and must give the same rows."""
    probing.register_kind("narrow", NarrowTask, NarrowSettings)
    rows = decoders.statements(60)
    settings = linear | {"layers": [1, 2], "solver": "sgd", "max_epochs": 2, "pool_type": "mean"}
    # `conditional` reads two layers' width.
    analyses = [name for name in ANALYSES if name not in ("conditional", "ranking", "steering")]

    def run(kind, **more):
        blocks = {"a": rows[:40], "b": rows[20:]}
        tasks = {name: {"kind": kind, "train": own, "folds": 2} for name, own in blocks.items()}
        return probing.run(**settings, tasks=tasks, breakdowns=["length"], **more)

    try:
        ours = run("sentence", analyses=analyses)
        theirs = run("narrow", analyses=analyses, features=32)
        conditional = run("narrow", analyses=["conditional"], features=32)
    finally:
        del KINDS["narrow"]
    assert {"mdl", "transfer", "guarded", "erased"} <= {r["condition"] for r in ours.results}
    for expected, row in zip(ours.results, theirs.results, strict=True):
        assert row["metrics"] == pytest.approx(expected["metrics"], abs=1e-4)
        assert row.keys() == expected.keys()
    assert theirs.tasks["a"].keys() == ours.tasks["a"].keys() >= {"projection", "cumulative"}
    assert len(tiny.rows(conditional, "conditional")) == 4


def test_ranking_takes_a_registered_kind_only_with_our_head(linear, monkeypatch):
    class OurHead(probing.SentenceTask):
        pass

    def top_features(kind):
        tasks = {"t": {"kind": kind, "train": decoders.statements(40), "folds": 2}}
        results = probing.run(**linear, tasks=tasks, analyses=["ranking"], max_epochs=1)
        return [row["features"] for row in tiny.rows(results, "top_k")]

    for name, task in ("narrow", NarrowTask), ("ours", OurHead):
        monkeypatch.setitem(KINDS, name, None)  # so that it is removed afterwards
        probing.register_kind(name, task, NarrowSettings)
    with pytest.raises(probing.UserError, match=r"a head of its own.*`analyses`"):
        top_features("narrow")
    assert top_features("ours") == top_features("sentence") != []
