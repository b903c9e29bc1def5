"""Whole runs on a GPU, each of which must give the CPU's numbers.

    python -m tests.devices.scenarios [NAME...]

runs them on the simulated one, which can't be uninstalled, and prints a line of JSON for each.
"""

import contextlib
import io
import json
import random
import sys
import tempfile
import threading
import traceback
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from torch.optim.optimizer import register_optimizer_step_post_hook

import probing
from probing.activations import audit, frozen
from probing.activations.cloze import Cloze, left_to_right
from probing.activations.forward import Forward, Residence
from probing.activations.frozen import Activations
from probing.activations.language import LanguageModel
from probing.activations.placed_edits import AtPieces
from probing.activations.reruns import Untouched
from probing.activations.tree_walk import TreeWalk
from probing.cli import main as command
from probing.core.site import Site
from probing.devices.placement import Placement
from probing.encoder import lazy, loading
from probing.estimators.leace import Whitening
from probing.experiment import order
from probing.experiment.scheduler import Scheduler
from tests import decoders, tiny
from tests.devices import simulated
from tests.tasks.test_structural import random_heads, write_trees

_CUES = ("cat", "dog", "bird"), ("run", "walk", "jump"), ("red", "blue", "green")
_FILLERS = "the", "a", "and", "of", "in", "on", "with", "unremarkably"
_SIZES = {"train": 48, "val": 16, "test": 16}


def write_data(folder):
    """Small, learnable files. Returns their task blocks, by name."""
    rng = random.Random(0)
    for split, size in _SIZES.items():
        files = {
            name: [] for name in ("tags.jsonl", "pairs.jsonl", "long.jsonl", "txt", "src", "tgt")
        }
        files |= {"classes.csv": ["text,label"], "values.csv": ["text,label"]}
        paragraphs = []
        for i in range(size):
            words, group = rng.choices(_FILLERS, k=rng.randint(5, 9)), i % 3
            place = rng.randrange(len(words) - 1)
            words[place] = cue = rng.choice(_CUES[group])
            text = " ".join(words)
            tags = [
                {"span1": [j, j + 1], "label": "NVA"[group] if j == place else "O"}
                for j in range(len(words))
            ]
            pair = {"span1": [place, place + 2], "span2": [0, 3], "label": list("NVA"[: group + 1])}
            files["tags.jsonl"].append(json.dumps({"text": text, "targets": tags}))
            files["pairs.jsonl"].append(json.dumps({"text": text, "targets": [pair]}))
            longer = text + " the" * 80 * (i == 0)  # beyond the model's 64 pieces
            files["long.jsonl"].append(json.dumps({"text": longer, "targets": tags}))
            files["classes.csv"].append(f"{text},{'NVA'[group]}")
            files["values.csv"].append(f"{text},{group + 0.1 * len(words)}")
            files["txt"].append(f"{text}\n{cue} {text}\n{text} {cue}\n")
            numbers = sorted(rng.sample(range(6), 4))
            files["src"].append(" ".join("abcdef"[n] for n in numbers))
            files["tgt"].append(" ".join("uvwxyz"[n] for n in numbers))
            answers = [{"text": cue, "answer_start": text.index(cue)}] if i % 4 else []
            question = {"id": f"{split}{i}", "question": "what", "answers": answers}
            paragraphs.append({"context": text, "qas": [question | {"is_impossible": not answers}]})
        files["json"] = [json.dumps({"data": [{"paragraphs": paragraphs}]})]
        for name, lines in files.items():
            (folder / f"{split}.{name}").write_text("\n".join(lines) + "\n")

    def block(kind, name, **more):
        return {"kind": kind, **{split: f"{split}.{name}" for split in _SIZES}, **more}

    return {
        "tags": block("edge", "tags.jsonl"),
        "pairs": block("edge", "pairs.jsonl", span_classifier_loss_fn="sigmoid"),
        "long": block("edge", "long.jsonl"),
        "classes": block("sentence", "classes.csv"),
        "values": block("sentence", "values.csv", label_type="real"),
        "mlm": block("mlm", "txt", max_seq_len=24, next_sentence=1, overlap="keep"),
        "qa": block("qa", "json", max_seq_len=12),
        "mt": {"kind": "translation", "overlap": "keep"}
        | {s: [f"{s}.src", f"{s}.tgt"] for s in _SIZES},
    }


SCENARIOS = {}
TUNE = {"transfer_paradigm": "finetune", "lr": 1e-3, "max_epochs": 2, "encoder_dropout": 0}


class Bench:
    def __init__(self, data, blocks, folder, cuda):
        self.data, self.blocks, self.folder, self.cuda = data, blocks, folder, cuda
        self.model = str(data / "bert")
        self.placement = Placement(() if cuda == -1 else (cuda,))

    def keywords(self, tasks, settings):
        return {
            **{"model": self.model, "tasks": {name: self.blocks[name] for name in tasks.split()}},
            **{"data_dir": self.data, "project_dir": self.folder, "cuda": self.cuda},
            **{"max_epochs": 3, "batch_size": 16, "classifier_hid_dim": 16, "write_preds": "val"},
            **{"classifier": "mlp", "classifier_dropout": 0},
            **{"solver": "sgd", "target_train_val_interval": 3},
            **settings,
        }

    def run(self, tasks, **settings):
        return probing.run(**self.keywords(tasks, settings))


def scores(results):
    values = [value for row in results.results for value in row["metrics"].values()]
    assert values, "the run has no scores"
    return np.array(values, float)


def scenario(name, tolerance=1e-3):
    def register(function):
        SCENARIOS[name] = function, tolerance
        return function

    return register


def simple(name, tasks, tolerance=1e-3, **settings):
    scenario(name, tolerance)(lambda bench: scores(bench.run(tasks, **settings)))


simple("edge sweep, log_reg", "tags", layers="all", classifier="log_reg")
simple("edge sweep, mlp", "pairs", layers="all", classifier="mlp", classifier_span_pooling="attn")
simple("edge max pooling, cnn", "pairs", classifier_span_pooling="max", edgeprobe_cnn_context=1)
simple("edge endpoints, grid", "pairs", classifier_span_pooling="x,y,x*y", lr_grid=[0.01, 0.001])
simple("long texts in windows", "long", classifier="log_reg")
simple("sentence sweep", "classes", layers="all", classifier="log_reg", pool_type="mean")
simple("sentence regression", "values", pool_type="max")
simple("control + mdl", "tags", layers=[1, 2], classifier="log_reg", analyses=["control", "mdl"])
simple("baselines + cumulative", "tags", classifier="log_reg", analyses=["baselines", "cumulative"])
simple("scalar mix", "pairs", transformers_output_mode="mix")
simple("fine-tuning", "tags", **TUNE)
simple("fine-tuning, LAMB", "classes", **TUNE, optimizer="lamb", accumulation_steps=2)
simple("masked LM", "mlm", **TUNE)
simple("question answering", "qa", **TUNE)
# Half precision has only to run: the CPU's autocast has other rules.
for _half in "bf16", "fp16":
    simple(f"{_half} sweep", "pairs classes", None, layers=[1], precision=_half)
    simple(
        f"{_half} fine-tuning", "pairs qa mlm", None, **TUNE | {"max_epochs": 1}, precision=_half
    )


@scenario("fine-tuning without the Hub", None)
def _(bench):
    """On a machine with no network, asking for a kernel is an error."""
    simulated.fetched.clear()
    found = scores(bench.run("tags", **TUNE | {"max_epochs": 1}))
    assert not simulated.fetched, (
        f"on CUDA this downloads and runs {', '.join(sorted(simulated.fetched))}"
    )
    return found


@scenario("pretraining, then probes")
def _(bench):
    phases = {"pretrain_tasks": ["mlm", "classes"], "target_tasks": ["tags"], "encoder_dropout": 0}
    phases |= {"pretraining": {"max_epochs": 1}, "keep_all_checkpoints": 1}
    bench.blocks = bench.blocks | {
        "classes": bench.blocks["classes"] | {"transfer_paradigm": "finetune"}
    }
    return scores(bench.run("mlm classes tags", **phases))


@scenario("frozen, then masked LM")
def _(bench):
    """The head is built on an encoder that is already on the device."""
    return scores(bench.run("tags mlm", encoder_dropout=0, max_epochs=1))


@scenario("translation")
def _(bench):
    size = {"model_width": 32, "max_positions": 12, "encoder_layers": 1, "decoder_layers": 1}
    new = {"model": "scratch-transformer", "tokenizer": bench.model, "attention_heads": 2, **size}
    results = bench.run("mt", **new, **TUNE | {"lr": 0.01, "max_epochs": 4}, beam_size=2)
    output = bench.folder / "translations"
    files = ["--input", str(bench.data / "val.src"), "--output", str(output)]
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = command(["translate", str(results.folder), *files, f"--cuda={bench.cuda}"])
    assert status == 0, said.getvalue()
    return np.array([*scores(results), *output.read_bytes()])


def resumed(bench, **settings):
    """With dropout, a run that is interrupted after a checkpoint ends as an unbroken one does."""
    settings |= {"classifier_dropout": 0.2, "classifier": "mlp"}
    whole = bench.run("pairs", **settings, run_name="whole")
    steps = 0

    def interrupt(*_):
        nonlocal steps
        if (steps := steps + 1) == 5:
            raise KeyboardInterrupt

    with register_optimizer_step_post_hook(interrupt), contextlib.suppress(KeyboardInterrupt):
        bench.run("pairs", **settings, run_name="broken")
    again = bench.run("pairs", **settings, run_name="broken")
    assert "continuing from step 3" in (again.folder / "log.log").read_text()
    first, second = ((r.folder / "pairs_val.json").read_text() for r in (whole, again))
    assert first == second, "the predictions differ from an unbroken run's"
    return scores(again)


# The device draws other dropout masks than the CPU.
scenario("resume a sweep", None)(resumed)
scenario("resume fine-tuning", None)(lambda bench: resumed(bench, transfer_paradigm="finetune"))
scenario("resume LAMB", None)(lambda bench: resumed(bench, optimizer="lamb"))


@scenario("get_vectors", 1e-2)
def _(bench):
    found = (probing.get_vectors(t, "val", **bench.keywords(t, {})) for t in ("pairs", "classes"))
    return np.concatenate([layer.ravel() for each in found for layer in each.layers.values()])


@scenario("load_probe")
def _(bench):
    found = []
    for name, settings in ("frozen", {}), ("tuned", TUNE):
        folder = bench.run("tags", **settings, run_name=name).folder
        for cuda in bench.cuda, -1:  # what a GPU trained must load without one
            probe = probing.load_probe(folder, "tags", cuda=cuda)
            question = ["the cat and a dog"], [[(1, 2), (2, 3)]]
            assert len(probe.predict(*question)) == 2
            found.append(probe.predict_proba(*question))
    return np.concatenate(found).ravel()


@scenario("a model in memory")
def _(bench):
    """It starts on the device that the run doesn't use, and must stay there."""
    device = Placement((0,)).device if bench.cuda == -1 else torch.device("cpu")
    model = transformers.AutoModel.from_pretrained(bench.model).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(bench.model)
    results = bench.run("tags", model=model, tokenizer=tokenizer)
    assert {p.device for p in model.parameters()} == {device}
    return scores(results)


EXACT = {"classifier": "log_reg", "solver": "exact", "layers": "all", "l2": 0.01}
simple("exact sweep", "tags pairs classes values", **EXACT, pool_type="mean")
simple("exact, l2 chosen", "tags values", 2e-2, **EXACT | {"l2": None}, pool_type="mean")
simple("exact, control + mdl", "tags", 2e-2, **EXACT, analyses=["control", "mdl", "baselines"])
simple("mass mean", "classes", **EXACT | {"classifier": "mass_mean"}, pool_type="mean")
simple(
    "folds, balanced",
    "folded",
    **EXACT,
    class_weight="balanced",
    metric="balanced_accuracy",
    pool_type="mean",
)
simple("sites", "tags", **EXACT, sites=["attention", "mlp", "mlp_hidden", "heads"])
simple(
    "attention pooling", "classes", pool_type="attn", pool_over="content", class_weight="balanced"
)
simple(
    "conditional + ranking",
    "tags",
    **EXACT,
    analyses=["conditional", "ranking"],
    breakdowns=["frequency"],
)
simple("transfer", "tags long", **EXACT, analyses=["transfer"])
simple("structural", "trees depths", 2e-2, layers=[0, 2])


@scenario("pairs")
def _(bench):
    return np.concatenate(
        [scores(bench.run("agree", model=bench.data / x)) for x in ("llama", "mlm")]
    )


@scenario("swaps", 5e-3)
def _(bench):
    """In a decoder's tree, and in a masked model's padded batches."""
    found = []
    for model, labels in ("llama", (".", ",")), ("mlm", ("run", "walk")):
        rows = [
            {"base": f"the cat|of w{n}", "src": f"red w{n + 20} dog|of w{n}"}
            | dict(zip(("base_label", "src_label"), labels, strict=True))
            | {"base_type": "a", "src_type": "b"}
            for n in range(10)
        ]
        block = {"kind": "swap", "train": rows[:6], "val": rows[6:], "das_steps": 2, "l2": 0.1}
        block |= {"directions": ["probe", "mean", "random", "das"], "layers": [0, 2]}
        block["sites"] = ["residual", "heads"] if model == "mlm" else ["residual"]
        where = {"project_dir": bench.folder, "cuda": bench.cuda, "model": bench.data / model}
        with noting(Untouched, "under") as reruns, patch.object(order, "write_report"):
            results = probing.run(tasks={"t": block}, **where)
        assert {untouched.values.device for untouched, _ in reruns} == {bench.placement.device}
        assert reruns[-1][0]._way.is_tree == (model == "llama")
        found += list(scores(results))
    return np.array(found)


@scenario("erasure, then steering", 5e-3)
def _(bench):
    settings = EXACT | {"model": bench.data / "llama", "target_tasks": ["tags", "chats"]}
    settings |= {"analyses": ["erasure"], "behaviours": ["agree", "lm"], "layers": [1, 3]}
    results = bench.run("tags chats agree", **settings)
    network = decoders.model().to("cpu" if bench.cuda == -1 else Placement((0,)).device)
    probe = probing.load_probe(results.folder, "chats", 3, cuda=bench.cuda)
    eraser = probing.load_eraser(results.folder, "tags", 1)
    with probe.steer(network, 2, label="N"), eraser.applied(network), torch.no_grad():
        logits = network(torch.tensor([[5, 6]], device=network.device)).logits.cpu().numpy()
    by_token = probe.score(["the cat"], per_token=True)[0]
    return np.array([*scores(results), *logits.ravel(), *by_token.ravel()])


@contextlib.contextmanager
def noting(owner, name):
    """Yields a list, which gets the arguments of each call of that method."""
    plain = getattr(owner, name)
    calls = []

    def run(*arguments, **options):
        calls.append(arguments)
        return plain(*arguments, **options)

    with patch.object(owner, name, run):
        yield calls


@contextlib.contextmanager
def in_a_tree():
    """An audit that fails only leaves its shortcut, and the plain path gives the same numbers."""

    def holds(shortcut, agrees):
        assert agrees(), f"the audit refuses {shortcut}"
        return True

    with noting(Forward, "run") as runs, patch.object(audit, "holds", holds):
        yield
    _, _, _, _, route, *_ = runs[-1]
    assert route.decoder is not None, "the texts weren't encoded in a tree"


def prompted_vectors(bench, task, **settings):
    keywords = bench.keywords(task, {"model": bench.data / "llama", "encode_tokens": 64} | settings)
    with in_a_tree():
        found = probing.get_vectors(task, "val", **keywords, layers="all")
    return np.concatenate([layer.ravel() for layer in found.layers.values()])


for _task, _kind in ("prompted", "pooled"), ("prompted_tags", "by piece"):
    scenario(f"a tree, {_kind}", 5e-3)(partial(prompted_vectors, task=_task))

    @scenario(f"a tree, {_kind}, bf16", None)
    def _(bench, task=_task):
        rounded = prompted_vectors(bench, task, precision="bf16")
        exact = prompted_vectors(bench, task, cuda=-1)
        assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
        return rounded


@scenario("pairs and erasure in a tree", 5e-3)
def _(bench):
    """With the erasers' decompositions and the edits' maps on the device too."""
    settings = EXACT | {"model": bench.data / "llama", "layers": [1, 2], "analyses": ["erasure"]}
    settings |= {"behaviours": ["prompted_pairs"], "controls": 2}
    with (
        in_a_tree(),
        noting(LanguageModel, "answer") as batches,
        noting(Whitening, "concept") as decomposed,
    ):
        results = bench.run("prompted prompted_pairs", **settings)
    assert all(way.is_tree and way.skips for *_, way in batches)
    maps = [each.edit.reads for *_, edits, _ in batches for each in edits]
    crosses = [cross for _, cross in decomposed]
    assert maps and crosses
    assert {tensor.device for tensor in maps + crosses} == {bench.placement.device}
    return scores(results)


def rising_batch(bench):
    """An untouched pass in a tree, edits at four layers, and the shifts that those add."""
    model = LanguageModel(tiny.load(bench.data / "llama"), bench.placement, Residence())
    rows = [[5, 6, 7, 8, 9, 10 + i, 20 + i, 30] for i in range(4)]
    cloze = Cloze.of((left_to_right(row, i) for i, row in enumerate(rows)), len(rows))
    shifts = torch.linspace(-1, 1, 4 * 32).view(4, 32).to(bench.placement.device).requires_grad_()
    edits = [
        AtPieces(Site(k), lambda v, _, k=k: v + shifts[k], np.arange(4), np.full(4, 5))
        for k in range(4)
    ]
    way = model.way_for(cloze, edits)
    assert way.is_tree and way.skips
    (batch,) = model.batches(cloze, np.arange(4), way)
    return model.untouched(cloze, batch, way), edits, shifts


@scenario("a rising batch of edits, with gradients")
def _(bench):
    untouched, edits, shifts = rising_batch(bench)
    values = untouched.under(edits)
    values.sum().backward()
    assert shifts.grad.abs().amax(dim=1).min() > 0
    return torch.cat([values.detach().flatten(), shifts.grad.flatten()]).cpu().numpy()


@scenario("no block above the last one read")
def _(bench):
    """Later tasks of the run get the blocks that they need, and the store is the whole model's."""
    settings = EXACT | {"model": bench.data / "llama", "layers": [1]}
    whole = decoders.model().model
    with noting(Placement, "wrap") as placed:
        lower = bench.run("prompted", **settings, run_name="lower")
    sizes = {sum(weight.numel() for weight in module.parameters()) for _, module in placed}
    upper = sum(weight.numel() for weight in whole.layers[1:].parameters())
    assert sizes == {whole.num_parameters() - upper * (bench.cuda != -1)}
    settings |= {"sites": ["mlp"], "layers": [2]}
    inner = bench.run("prompted prompted_pairs", **settings, run_name="inner")
    assert len(list(bench.folder.glob("_cache/*/store.json"))) == 1
    return np.array([*scores(lower), *scores(inner)])


@scenario("upper blocks left in their file")
def _(bench):
    folder = bench.folder / "in-bf16"
    decoders.model().bfloat16().save_pretrained(folder)
    decoders.tokenizer().save_pretrained(folder)
    settings = EXACT | {"model": folder, "layers": [1, 2], "precision": "fp32"}
    with patch.object(loading, "_LARGE", 0), noting(lazy, "load_encoder") as wholes, in_a_tree():
        results = bench.run("prompted", **settings)
    assert not wholes
    return scores(results)


@scenario("steering at the last piece, and asking", 5e-3)
def _(bench):
    rows = decoders.statements(24)
    ask = {"prompt": "{text}?", "answers": {"yes": " Yes", "no": " No"}}
    settings = EXACT | {"model": bench.data / "llama", "layers": [1, 3], "final_norm": 0}
    settings |= {"analyses": ["steering"], "strengths": [2], "controls": 2, "positions": "last"}
    task = {"kind": "sentence", "train": rows, "folds": 2, "ask": ask}
    results = probing.run(**bench.keywords("", settings) | {"tasks": {"asked": task}})
    margins = [row["metrics"]["margin"] for row in results.results if "margin" in row["metrics"]]
    network = decoders.model().to("cpu" if bench.cuda == -1 else Placement((0,)).device)
    ids = torch.tensor([[5, 6, 7]], device=network.device)
    probe = probing.load_probe(results.folder, "asked", 1, cuda=bench.cuda)
    with probe.steer(network, 2, positions=[1, -1]), torch.no_grad():
        logits = network(ids).logits.cpu().numpy()
    return np.array([*margins, *logits.ravel()])


@scenario("a function of each piece", 5e-3)
def _(bench):
    """A plain function gets its vectors on the device, and a module where it is: on the host."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.ReLU())
    features = {1: torch.relu, 2: module}
    tasks = tiny.sentences(decoders.statements(24), pool_type="max", folds=2)
    settings = EXACT | {"model": bench.data / "llama", "l2": 0.1}
    results = probing.run(**bench.keywords("", settings) | {"tasks": tasks}, features=features)
    assert module[0].weight.device.type == "cpu"
    return np.array([results.probe(layer=x, cuda=bench.cuda).score(["a B c"]) for x in features])


@scenario("a probe on each piece of a reply", 5e-3)
def _(bench):
    chats = []
    for number, row in enumerate(decoders.statements(24)):
        turns = [("system", "Answer briefly, and in small letters."), ("assistant", row["text"])]
        messages = [{"role": role, "content": text} for role, text in turns]
        chats.append({"messages": messages, "spans": [[4, 5]] * (number % 2)})
    spans = {"kind": "token", "train": chats, "spans_column": "spans", "folds": 2}
    # Texts that share no beginning are padded, where the chats go in a tree.
    rows = {"kind": "token", "train": decoders.statements(24), "classifier": "mass_mean"}
    tasks = {"spans": spans, "rows": rows | {"folds": 2, "analyses": ["ranking"]}}
    settings = EXACT | {"model": bench.data / "llama", "layers": [2], "class_weight": "balanced"}
    results = probing.run(**bench.keywords("", settings) | {"tasks": tasks})
    aurocs = [row["metrics"]["piece_auroc"] for row in results.rows("spans", "val")]
    probes = [probing.load_probe(results.folder, name, cuda=bench.cuda) for name in tasks]
    logits = [probe.score([chats[1]["messages"]])[0, 0] for probe in probes]
    return np.array([*aurocs, *logits])


@scenario("a monitor", 5e-3)
def _(bench):
    """It scans on the run's device, and watches a model there, with a function on the host."""
    torch.manual_seed(0)
    features = {2: torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.ReLU())}
    tasks = {"t": {"kind": "token", "train": decoders.statements(24), "folds": 2}}
    settings = EXACT | {"model": bench.data / "llama", "layers": [1, 2], "l2": 0.1}
    with patch.object(order, "write_report"):
        results = probing.run(**bench.keywords("", settings) | {"tasks": tasks}, features=features)
    benign = [row["text"] for row in decoders.statements(9, ["no"], seed=1)]
    network = decoders.model().to(bench.placement.device)
    ids = torch.tensor([[1, 0, 5, 6], [0, 7, 8, 9]], device=network.device)
    found = []
    for layer in 2, 1:
        monitor = results.probe(layer=layer, cuda=bench.cuda).calibrate(benign, fpr=0.1)
        with monitor.watch(network, stop=True) as watch:
            network.generate(ids, attention_mask=(ids != 1).long(), max_new_tokens=4)
        assert all(map(len, watch.scores))
        found += [[watch.threshold], watch.totals, *watch.scores, monitor.scan(["a B c"]).scores]
    monitor.export(bench.folder / "exported")
    return np.concatenate(found)


@scenario("an offloaded model")
def _(bench):
    own = "cpu" if bench.cuda == -1 else str(Placement((0,)).device)
    away = "disk" if bench.cuda == -1 else "cpu"
    spread = {"embed_tokens": own, "rotary_emb": own, "layers": away, "norm": own}
    return scores(bench.run("tags", **EXACT, model=bench.data / "llama", device_map=spread))


def prepare(folder):
    """The models, and the task blocks by name."""
    blocks, generator = write_data(folder), np.random.default_rng(0)
    tiny.save_model("bert", folder / "bert")
    decoders.save("llama", folder / "llama")
    transformers.BertForMaskedLM(tiny.CONFIGS["bert"]()).save_pretrained(folder / "mlm")
    tiny.tokenizer().save_pretrained(folder / "mlm")
    words = generator.choice(tiny.WORDS, (30, 7)).tolist()
    trees = [(each, random_heads(generator, 7), ["X"] * 7) for each in words]
    blocks["trees"] = write_trees(folder / "trees.conllu", trees)["t"] | {"overlap": "keep"}
    chats = [
        {"messages": [{"role": "user", "content": row["text"]}], "label": row["label"]}
        for row in decoders.statements(30, "NVA")
    ]
    pairs = [{"sentence_good": f"the {a} {b}", "sentence_bad": f"the {c}"} for a, b, c, *_ in words]
    prompt = "the same long beginning and "
    statements = [row | {"text": prompt + row["text"]} for row in decoders.statements(36, "NVA")]
    tags = [
        {"text": row["text"], "targets": [{"span1": [6, 7], "label": row["label"]}]}
        for row in statements
    ]
    prompted_pairs = [{key: prompt + text for key, text in pair.items()} for pair in pairs[:8]]
    return blocks | {
        "prompted": {"kind": "sentence", "train": statements[:24], "val": statements[24:]}
        | {"pool_type": "mean"},
        "prompted_tags": {"kind": "edge", "train": tags[:24], "val": tags[24:]},
        "prompted_pairs": {"kind": "pairs", "val": prompted_pairs},
        "depths": blocks["trees"] | {"annotation": "depth"},
        "folded": {"kind": "sentence", "train": "train.classes.csv", "folds": 3},
        "chats": {"kind": "sentence", "train": chats, "val": chats, "overlap": "keep"}
        | {"pool_over": "user"},
        "agree": {"kind": "pairs", "val": pairs},
    }


def check(name, data, blocks, folder):
    function, tolerance = SCENARIOS[name]
    found = function(Bench(data, blocks, folder / "device", 0))
    assert np.isfinite(found).all(), "a result isn't finite"
    if tolerance is not None:
        expected = function(Bench(data, blocks, folder / "host", -1))
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def counted_sweep(bench):
    """What the device does in each phase of a linear sweep, with several encoding batches."""
    found = {}

    def counting(owner, name):
        plain = getattr(owner, name)

        def run(*arguments):
            before = simulated.counts.copy()
            result = plain(*arguments)
            found[name] = (
                found.get(name, Counter()) + (simulated.counts - before) + Counter(calls=1)
            )
            return result

        return patch.object(owner, name, run)

    with (
        counting(Activations, "prepare"),
        counting(Scheduler, "run"),
        counting(Forward, "_on_device"),
    ):
        bench.run("tags", **EXACT, encode_tokens=64)
    stored = sum(path.stat().st_size for path in bench.folder.glob("_cache/*/*.safetensors"))
    return found | {"stored": stored}


def counted_trees(bench):
    """The waits within each of a tree's batches, and within a rising batch with its gradients."""
    waits = []
    on_device = Forward._on_device

    def counting(*arguments):
        before = simulated.counts["syncs"]
        walked = len(in_tree)
        finish = on_device(*arguments)
        if len(in_tree) > walked:
            waits.append(simulated.counts["syncs"] - before)
        return finish

    # One chunk at a time, or another thread's waits would be counted.
    with (
        patch.object(Forward, "_on_device", counting),
        patch.object(frozen, "_chunks_at_once", lambda _: 1),
        noting(TreeWalk, "vectors") as in_tree,
    ):
        prompted_vectors(bench, "prompted_tags")
    untouched, edits, _ = rising_batch(bench)
    untouched.under(edits)  # which finds the taps
    before = simulated.counts["syncs"]
    untouched.under(edits).sum().backward()
    return {"waits": waits, "rising": simulated.counts["syncs"] - before}


def overlapping_sweep(bench):
    """For each chunk of one batch, whether the next batch began while its copy was under way. The
    copy here lasts until then, so a sweep that waits for it first is held up, and says so."""
    begun = threading.Condition()
    events = []
    overlapped = []
    record = simulated.Stream.record_event
    finish = simulated.Event.synchronize

    def recording(stream):
        event = record(stream)
        if threading.current_thread() is not threading.main_thread():  # which runs the audit
            with begun:
                events.append(event)
                begun.notify_all()
        return event

    def slow(event):
        with begun:
            if event in events[: len(chunks[0][0]) - 1 if chunks else 0]:
                patience = 20 if all(overlapped) else 0
                overlapped.append(begun.wait_for(lambda: event is not events[-1], patience))
        finish(event)

    with (
        patch.object(frozen, "_CHUNK_BYTES", 1),
        noting(frozen, "_chunks_at_once") as chunks,
        patch.object(simulated.Stream, "record_event", recording),
        patch.object(simulated.Event, "synchronize", slow),
    ):
        probing.get_vectors("tags", "val", **bench.keywords("tags", EXACT | {"encode_tokens": 32}))
    return {"chunks": len(chunks[0][0]), "batches": len(events), "overlapped": overlapped}


def main(names):
    simulated.install()
    simulated.check_the_device()
    with tempfile.TemporaryDirectory() as temporary:
        blocks = prepare(data := Path(temporary))

        def outcome(name, folder):
            simulated.counts.clear()
            try:
                check(name, data, blocks, folder)
                assert simulated.counts["ops"], "nothing ran on the device"
            except Exception:
                return traceback.format_exc()
            return None

        for number, name in enumerate(names or SCENARIOS):
            print(json.dumps({name: outcome(name, data / str(number))}), flush=True)
        with patch.object(Placement, "move", lambda _, batch: batch):
            print(json.dumps({"unmoved": outcome("exact sweep", data / "unmoved")}))
        print(json.dumps({"counts": counted_sweep(Bench(data, blocks, data / "counted", 0))}))
        print(json.dumps({"trees": counted_trees(Bench(data, blocks, data / "trees", 0))}))
        print(json.dumps({"overlap": overlapping_sweep(Bench(data, blocks, data / "overlap", 0))}))


if __name__ == "__main__":
    main(sys.argv[1:])
