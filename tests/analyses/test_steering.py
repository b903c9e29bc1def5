"""Steering, margins and `ask`, against a plain script with hooks that takes a text at a time."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

import probing
from probing.core.site import Site
from probing.experiment import order
from tests import decoders, tiny
from tests.activations import plain

TRAIN = [
    {"text": f"w{i} {'the cat' if i % 3 else 'of'} {('red', 'dog')[i % 2]}", "label": "ny"[i % 2]}
    for i in range(24)
]
VAL = [
    {"text": f"w{i} {'and ' * (i % 3)}{('red', 'dog')[i % 2]}", "label": "ny"[i % 2], "id": f"r{i}"}
    for i in range(97, 101)
]
ASK = {"prompt": "the {text} and", "answers": {"y": " run", "n": ", walk xq"}}
PAIRS = [
    {"before": "the cat", "good": " run", "bad": ", jump of w1"},
    {"before": "w12 and the red dog", "good": " the bird", "bad": " the w3"},
    {"before": "of", "good": " w1", "bad": " w2"},
]
UNPROMPTED = [
    {"good": "the cat run", "bad": "the cat walk and w7"},
    {"good": "w1 of w2 w3", "bad": "w1 of w2 w4"},
]
STEERING = {"analyses": ["steering"], "controls": 2, "l2": 0.1}


@pytest.fixture
def unreported(linear, monkeypatch):
    monkeypatch.setattr(order, "write_report", lambda *_, **__: None)
    return linear


def tokenizer_of(family):
    return tiny.tokenizer() if family == "bert" else decoders.tokenizer()


def ids_of(family, text):
    return [*([] if family == "bert" else [0]), *tokenizer_of(family)(text).input_ids]


@torch.no_grad()
def margin(family, prompt, good, bad, site=None, shift=None, positions="all"):
    """Without a prompt, `last` is the last piece that the sentences share."""
    sentences = [ids_of(family, prompt + each) for each in (good, bad)]
    first_scored = len(ids_of(family, prompt)) - (family == "bert")
    shared = next(i for i, pieces in enumerate(zip(*sentences, strict=False)) if len({*pieces}) > 1)

    def logits(ids, last):
        def change(vectors):
            edited = vectors.clone()
            everywhere = slice(0 if family == "bert" else 1, None)
            edited[everywhere if positions == "all" else last] += shift
            return edited

        return plain.logits(family, ids, site, change).log_softmax(-1)

    def score(ids):
        if family != "bert":
            read = logits(ids, (first_scored if prompt else shared) - 1)
            return sum(float(read[i - 1, ids[i]]) for i in range(first_scored, len(ids)))
        masked = ((i, [*ids[:i], 4, *ids[i + 1 :]]) for i in range(first_scored, len(ids) - 1))
        return sum(float(logits(given, i)[i, ids[i]]) for i, given in masked)

    return score(sentences[0]) - score(sentences[1])


def gap_along(weight, family, site, rows):
    """The probe's unit direction, times the gap between the class means along it."""
    pieces = (plain.vectors(family, ids_of(family, row["text"]), [site])[site] for row in rows)
    pooled = torch.stack([each[family != "bert" :].mean(0) for each in pieces])
    is_positive = torch.tensor([row["label"] == "y" for row in rows])
    unit = torch.tensor(weight / np.linalg.norm(weight)).float()
    return unit * ((pooled[is_positive].mean(0) - pooled[~is_positive].mean(0)) @ unit)


def pairs_task(rows, **block):
    numbered = [{"id": f"p{i}"} | row for i, row in enumerate(rows)]
    columns = {"good_column": "good", "bad_column": "bad", "breakdowns": ["id"]}
    return {"kind": "pairs", "val": numbered, **columns, **block}


def margins_in(row):
    return [own["metrics"]["margin"] for own in row["breakdowns"]["id"]]


@pytest.mark.parametrize(
    ("family", "site", "positions", "behaviours"),
    [
        ("gpt2", Site(3), "all", ["ask", "whole"]),
        ("gpt2", Site(2, "heads", 1), "last", ["after"]),
        ("neox", Site(3), "last", ["after", "whole"]),
        ("neox", Site(2, "heads", 3), "all", ["after"]),
        ("llama", Site(3), "all", ["after"]),
        ("llama", Site(2, "heads", 2), "last", ["ask"]),
        ("hybrid", Site(3), "all", ["after"]),
        ("hybrid", Site(2, "heads", 0), "last", ["whole"]),
        ("bert", Site(2), "all", ["ask", "whole"]),
        ("bert", Site(1, "heads", 1), "last", ["after"]),
    ],
    ids=str,
)
def test_each_margin_is_a_plain_scripts(unreported, family, site, positions, behaviours):
    asking = {"ask": ASK, "breakdowns": ["id"]} if "ask" in behaviours else {}
    tasks = tiny.sentences(TRAIN, val=VAL, pool_type="mean", **asking)
    tasks |= {"after": pairs_task(PAIRS, prompt_column="before"), "whole": pairs_task(UNPROMPTED)}
    results = probing.run(
        **unreported | {"model": plain.network(family), "tokenizer": tokenizer_of(family)},
        **STEERING | {"tasks": tasks, "target_tasks": ["t"], "strengths": [-3]},
        **{"layers": [site.layer], "sites": [site.point], "positions": positions},
        behaviours=behaviours,
    )
    weight = results.probe("t", site.layer, head=site.head).weight[0]
    shift = -3 * gap_along(weight, family, site.whole, TRAIN)
    texts = {
        "ask": [(f"the {row['text']} and", " run", ", walk xq") for row in VAL],
        "after": [tuple(row.values()) for row in PAIRS],
        "whole": [("", *row.values()) for row in UNPROMPTED],
    }
    for behaviour in behaviours:
        rows = texts[behaviour]
        (untouched,) = tiny.rows(results, "untouched", behaviour=behaviour)
        (steered,) = tiny.rows(results, "steered", behaviour=behaviour, head=site.head)
        before = [margin(family, *row) for row in rows]
        after = [margin(family, *row, site.whole, shift, positions) for row in rows]
        assert np.abs(np.subtract(after, before)).max() > 0.01
        assert margins_in(untouched) == pytest.approx(before, abs=1e-3)
        assert margins_in(steered) == pytest.approx(after, abs=1e-3)
        assert steered["metrics"]["margin"] == pytest.approx(np.mean(after), abs=1e-3)
        change = np.mean(after) - np.mean(before)
        assert steered["against_untouched"]["difference"] == pytest.approx(change, abs=1e-3)
    controls = tiny.rows(results, "steered_control", behaviour=behaviours[0], head=site.head)
    assert [row["norm"] for row in controls] == pytest.approx([float(shift.norm())] * 2, rel=1e-3)
    assert len({row["metrics"]["margin"] for row in controls}) == 2


def test_under_folds_a_row_is_steered_by_a_probe_that_has_not_seen_it(unreported):
    """Each group is a fold. The labels are arbitrary, so the two folds' directions differ."""
    rows = [
        row | {"id": f"r{i}", "half": i % 4 // 2}
        for i, row in enumerate(decoders.statements(12, "ny"))
    ]
    block = {"folds": 2, "group_column": "half", "pool_type": "mean", "breakdowns": ["id"]}
    keywords = STEERING | {"layers": [2], "strengths": [2], "classifier": "mass_mean"}
    del keywords["l2"]
    results = probing.run(**unreported | keywords, tasks=tiny.sentences(rows, **block, ask=ASK))
    expected = []
    for row in rows:
        others = [other for other in rows if other["half"] != row["half"]]
        ids = (ids_of("llama", other["text"]) for other in others)
        pooled = torch.stack(
            [plain.vectors("llama", x, [Site(2)])[Site(2)][1:].mean(0) for x in ids]
        )
        shift = 2 * (pooled[1::2].mean(0) - pooled[::2].mean(0))
        prompt = f"the {row['text']} and"
        expected.append(margin("llama", prompt, " run", ", walk xq", Site(2), shift))
    (steered,) = tiny.rows(results, "steered")
    assert margins_in(steered) == pytest.approx(expected, abs=1e-3)


def test_copies_of_the_pairs_sentences_dont_fit_the_direction(unreported):
    def run(copied):
        pairs = [{"good": row["text"].upper(), "bad": row["text"] + "s"} for row in TRAIN[:copied]]
        tasks = tiny.sentences(TRAIN, val=VAL, pool_type="mean") | {"p": pairs_task(pairs)}
        keywords = {"analyses": ["steering"], "controls": 2, "classifier": "mass_mean"}
        keywords |= {"layers": [1], "strengths": [1], "behaviours": ["p"], "target_tasks": ["t"]}
        return probing.run(**unreported | keywords, tasks=tasks)

    ids = (ids_of("llama", row["text"]) for row in TRAIN[6:])
    pooled = torch.stack([plain.vectors("llama", x, [Site(1)])[Site(1)][1:].mean(0) for x in ids])
    gap = pooled[1::2].mean(0) - pooled[::2].mean(0)
    (steered,) = tiny.rows(run(6), "steered")
    assert steered["norm"] == pytest.approx(float(gap.norm()), rel=1e-4)
    with pytest.raises(probing.UserError, match=r"13 of its 24 training rows.*overlap = keep"):
        run(13)


@torch.no_grad()
def reply_odds(chat, yes, no):
    tokenizer = decoders.tokenizer()
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    scores = []
    for answer in yes, no:
        ids = tokenizer(prompt + answer).input_ids
        read = plain.logits("llama", ids).log_softmax(-1)
        scores.append(sum(float(read[i - 1, ids[i]]) for i in range(-len(answer), 0)))
    return scores[0] - scores[1]


@pytest.mark.parametrize("form", ["text", "question", "dialogue"])
def test_asked_is_the_models_own_log_odds_and_braces_stay_text(unreported, form):
    def turn(role, content):
        return {"role": role, "content": content}

    texts = [f"{{text}} {{pair}} {'q' * i}{{0}}" for i in range(16)]
    given = {
        "text": lambda text: text,
        "question": lambda text: [turn("system", "Be"), turn("user", text)],
        "dialogue": lambda text: [turn("user", "Hi"), turn("assistant", text)],
    }[form]
    put = {
        "text": lambda text: [turn("user", f"{text} {{so}}?")],
        "question": lambda text: [turn("system", "Be"), turn("user", f"{text} {{so}}?")],
        "dialogue": lambda text: [*given(text), turn("user", "{so}?")],
    }[form]
    rows = [{"text": given(text), "label": i % 2 == 0} for i, text in enumerate(texts)]
    ask = {"prompt": "{text} {so}?", "answers": {True: "Yes", False: "Nah"}, "chat": form == "text"}
    tasks = tiny.sentences(rows[:4], val=rows[4:10], test=rows[10:], ask=ask, metric="auroc")
    results = probing.run(**unreported, tasks=tasks, layers=[1], l2=1)
    for split, own in ("val", texts[4:10]), ("test", texts[10:]):
        odds = np.array([reply_odds(put(text), "Yes", "Nah") for text in own])
        gold = np.arange(6) % 2 == 0
        (row,) = tiny.rows(results, "asked", split)
        assert row["metrics"]["margin"] == pytest.approx(odds.mean(), abs=1e-3)
        assert row["metrics"]["auroc"] == pytest.approx(roc_auc_score(gold, odds))
        assert row["metrics"]["accuracy"] == pytest.approx(np.mean((odds > 0) == gold))


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"ask": {"prompt": "{text}"}}, "should be a block with `answers`"),
        ({"ask": {"answers": {"y": "a", "n": "a"}}}, "a different answer for each"),
        ({"ask": ASK | {"answers": {"y": "a", "maybe": "b"}}}, r"labels are \['n', 'y'\]"),
        ({"ask": ASK | {"prompt": "So?"}}, r"row 0.*put \{text\}"),
        ({"ask": ASK, "transfer_paradigm": "finetune"}, "needs a frozen encoder"),
        (STEERING | {"behaviours": ["ask"]}, "no sentence task with that key"),
        (STEERING | {"positions": "last"}, "lm has none; set `behaviours`"),
        ({"analyses": ["steering"], "classifier": "mlp"}, "no direction to steer along"),
    ],
)
def test_what_cant_be_asked_or_steered_is_refused(linear, block, message):
    del linear["classifier"]
    with pytest.raises(probing.UserError, match=message):
        probing.run(**linear, tasks=tiny.sentences(TRAIN, val=VAL, layers=[1], **block))


def test_conditions_have_intervals_by_item_and_chance_supports_no_claim(linear):
    """Each item has four pairs: two in each condition, which differ only in a final stop."""
    rows = [
        {"before": f"{item}{near}{stop}", "good": " is", "bad": " am", "item": item, "near": near}
        for item in "abcdefgh"
        for near in ("x", "yz")
        for stop in ("", ".")
    ]
    pairs = pairs_task(rows, prompt_column="before", group_column="item", breakdowns=["near"])
    results = probing.run(
        **linear | STEERING | {"analyses": ["erasure", "steering"], "strengths": [3]},
        **{"tasks": tiny.sentences(TRAIN, val=VAL, pool_type="mean") | {"p": pairs}},
        **{"layers": [2], "behaviours": ["p"], "positions": "last"},
    )
    eraser = probing.load_eraser(results.folder, "t", 2)
    shift = 3 * gap_along(results.probe("t").weight[0], "llama", Site(2), TRAIN)

    def by_item(edit):
        """[conditions, items]"""
        margins = []
        for row in rows:
            last = plain.vectors("llama", ids_of("llama", row["before"]), [Site(2)])[Site(2)][-1]
            margins.append(
                margin("llama", row["before"], " is", " am", Site(2), edit(last), "last")
            )
        return np.reshape(margins, (8, 2, 2)).mean(axis=2).T

    def assert_is_students(interval, values):
        """Ours may have fewer degrees of freedom, but no more."""
        low, high = stats.t.interval(0.95, 7, values.mean(), stats.sem(values))
        assert np.mean(interval) == pytest.approx(values.mean(), abs=1e-3)
        assert 0.999 < (interval[1] - interval[0]) / (high - low) < 1.6

    untouched = by_item(lambda vector: 0)
    (own,) = tiny.rows(results, task="p")
    assert own["metrics"]["margin"] == pytest.approx(untouched.mean(), abs=1e-3)
    for condition, values in zip(own["breakdowns"]["near"], untouched, strict=True):
        assert_is_students(condition["secondary"]["interval"], values)
    assert_is_students(condition["margin_against_first"]["interval"], untouched[1] - untouched[0])

    (erased,) = tiny.rows(results, "erased")
    (steered,) = tiny.rows(results, "steered")
    for row, edit in (erased, lambda x: eraser(x) - x), (steered, lambda x: shift):
        for condition, changes in zip(
            row["breakdowns"]["near"], by_item(edit) - untouched, strict=True
        ):
            of_margin = condition if row is steered else condition["secondary"]
            assert_is_students(of_margin["against_untouched"]["interval"], changes)

    assert own["interval"][0] < 0.5
    assert not erased["above_chance"]
    assert not {"against_untouched", "against_control"} & {*erased, *steered["secondary"]}
    page = (results.folder / "report.html").read_text()
    for shown in str(results), page:
        assert "no effect on its accuracy is claimed" in shown
        assert "concept is used at" not in shown and "no layer shows that it is used" not in shown
    assert 'class="conditions-margin-near"' in page and 'class="conditions-steered-p-near"' in page
    assert str(results).startswith("t: For p, steering towards y (strength 3) moves the margin at ")

    network = decoders.model()
    ids = torch.tensor([ids_of("llama", "a cat")])
    with eraser.applied(network), torch.no_grad():
        states = network(ids, output_hidden_states=True).hidden_states[2][0]
    clean = plain.vectors("llama", ids[0].tolist(), [Site(2)])[Site(2)]
    torch.testing.assert_close(states, torch.cat([clean[:-1], eraser(clean[-1:])]))
