"""The token kind, against transformers and scikit-learn. The tokenizer has a piece for each byte,
so the tests know each piece's character without it."""

import json
import random

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import probing
from probing import UserError
from probing.activations.chunk import Chunk
from probing.activations.tree_walk import TreeWalk
from tests import decoders, tiny

L2 = 0.05
LAYER = 2
SYSTEM = {"role": "system", "content": "Answer briefly, and in any script that you like."}
WORDS = ["ab", "né", "да", "cd", "ef"]
PLANTED = ["Łż", "東", "🙂"]
TOKENIZER = decoders.tokenizer()


def marked(count, seed):
    """Texts with spaces around them. Every other one has a planted word, which is its span."""
    generator = random.Random(seed)
    for number in range(count):
        text = "  " + " ".join(generator.choices(WORDS, k=generator.randint(1, 6))) + " "
        word = generator.choice(PLANTED) * (number % 2)
        spans = [[len(text), len(text) + len(word)]] * (number % 2)
        yield f"{text}{word} {seed}{number}\n", spans


def chats(count, seed):
    rows = []
    for text, spans in marked(count, seed):
        turns = [("user", "東?"), ("assistant", "да"), ("user", "and"), ("assistant", text)]
        messages = [SYSTEM, *({"role": role, "content": content} for role, content in turns)]
        rows.append({"messages": messages, "spans": spans})
    return rows


def pieces_of(row, network):
    """The vectors and the labels of the pieces that a probe should read."""
    text = row["messages"][-1]["content"] if "messages" in row else row["text"]
    labels = [
        any(start <= i < end for start, end in row.get("spans", ()))
        for i, letter in enumerate(text.rstrip())
        if i >= 2
        for _ in letter.encode()
    ]
    if "messages" not in row:
        return decoders.states(network, [0, *TOKENIZER.encode(text.strip())])[LAYER, 1:], labels
    ids = TOKENIZER.encode(TOKENIZER.apply_chat_template(row["messages"], tokenize=False))
    states = decoders.states(network, ids)[LAYER]
    earlier = np.flatnonzero(np.equal(ids, 1))[2]  # where the first reply, of 4 bytes, ends
    vectors = np.concatenate([states[earlier - 4 : earlier], states[-2 - len(labels) : -2]])
    return vectors, [False] * 4 + labels


def fitted(examples):
    vectors, labels = (np.concatenate(part) for part in zip(*examples, strict=True))
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for _, each in examples])
    scaler = StandardScaler().fit(vectors, sample_weight=weights)
    model = LogisticRegression(C=1 / (L2 * len(examples)), tol=1e-9, max_iter=1000)
    model.fit(scaler.transform(vectors), labels, weights)
    return lambda new: model.decision_function(scaler.transform(new))


@pytest.fixture(scope="module")
def network():
    return decoders.model()


def test_spans_of_chats_and_their_transfer_to_texts(linear, network, monkeypatch):
    train, val = chats(24, 1), chats(12, 2)
    texts = [{"text": text, "spans": spans} for text, spans in marked(12, 3)]
    kind = {"kind": "token", "spans_column": "spans"}
    tasks = {"t": kind | {"train": train, "val": val, "analyses": ["transfer"]}}
    tasks["texts"] = kind | {"val": texts, "use_classifier": "t"}
    walked = []
    walk = TreeWalk.vectors

    def noting(self, start, stop, selections):
        walked.extend(each.pooling for each in selections)
        return walk(self, start, stop, selections)

    monkeypatch.setattr(TreeWalk, "vectors", noting)
    results = probing.run(**linear, tasks=tasks, layers=[LAYER], l2=L2, write_preds="val")
    examples = [pieces_of(row, network) for row in train]
    reference = fitted(examples)
    probe = results.probe("t")
    read = sum(len(labels) for _, labels in examples)
    for name, rows in ("texts", texts), ("t", val):
        vectors, labels = zip(*(pieces_of(row, network) for row in rows), strict=True)
        read += sum(map(len, labels))
        wanted = list(map(reference, vectors))
        given = [row.get("messages") or row["text"] for row in rows]
        scores = probe.score(given, per_token=True)
        assert np.concatenate(scores)[:, 0] == pytest.approx(np.concatenate(wanted), abs=0.01)
        greatest = list(map(max, wanted))
        assert probe.score(given)[:, 0] == pytest.approx(greatest, abs=0.01)
        assert probe.predict(given) == [str(int(score > 0)) for score in greatest]
        by_piece = roc_auc_score(np.concatenate(labels), np.concatenate(wanted))
        for row in tiny.rows(results, task=name) + tiny.rows(results, "transfer", task=name):
            assert row["metrics"]["auroc"] == pytest.approx(roc_auc_score([0, 1] * 6, greatest))
            assert row["metrics"]["piece_auroc"] == pytest.approx(by_piece, abs=1e-3)
    assert len(results.results) == 3
    assert results.best("t")["metric"] == "auroc"
    assert "piece_auroc" in str(results)
    (selected,) = results.tasks["t"]["cross_selected"]["val"]  # of one layer and one l2
    assert selected["metrics"]["piece_auroc"] == pytest.approx(by_piece, abs=1e-3)
    lines = (results.folder / "t_val.json").read_text().splitlines()
    predicted = [json.loads(line)["preds"]["score"] for line in lines]
    assert predicted == pytest.approx(greatest, abs=0.01)
    assert "".join(probe.pieces(given)[1]) == "да" + given[1][-1]["content"].strip()

    chunks = map(Chunk.open, linear["project_dir"].glob("_cache/*/*.safetensors"))
    assert sum(len(stored) for chunk in chunks for stored in chunk.vectors.values()) == read
    assert "each" in walked


def test_folds_keep_a_rows_pieces_together_and_weigh_rows_alike(linear, network):
    """Two groups are the two folds."""
    rows = [
        {"text": text, "label": "lie" if spans else "truth", "half": number // 12}
        for number, (text, spans) in enumerate(marked(24, 4))
    ]
    task = {"kind": "token", "train": rows, "folds": 2, "group_column": "half"}
    task |= {"aggregate": "rolling", "window": 3, "positive_label": "lie", "pool_over": "all"}
    task |= {"analyses": ["steering"], "strengths": [1], "controls": 2}
    results = probing.run(**linear, tasks={"t": task}, layers=[LAYER], l2=L2, write_preds="val")
    vectors = [pieces_of(row, network)[0] for row in rows]
    examples = [(each, [number % 2] * len(each)) for number, each in enumerate(vectors)]

    def rolling(reference, some):
        return [np.convolve(reference(each), np.ones(3) / 3, "valid").max() for each in some]

    halves = (
        rolling(fitted(examples[12:]), vectors[:12]),
        rolling(fitted(examples[:12]), vectors[12:]),
    )
    lines = (results.folder / "t_val.json").read_text().splitlines()
    predicted = [json.loads(line)["preds"]["score"] for line in lines]
    assert predicted == pytest.approx(np.concatenate(halves), abs=0.01)
    aurocs = [roc_auc_score([0, 1] * 6, half) for half in halves]
    assert results.best("t")["value"] == pytest.approx(np.mean(aurocs))
    scores = probing.load_probe(results.folder, "t").score([row["text"] for row in rows])
    assert scores[:, 0] == pytest.approx(rolling(fitted(examples), vectors), abs=0.01)

    # Steering goes by the gap between the class means, in which each row weighs the same.
    means = np.array([each.mean(axis=0) for each in vectors])
    gaps = []
    for part in slice(12), slice(12, 24):
        reference = fitted(examples[part])
        weight = reference(np.eye(32)) - reference(np.zeros((1, 32)))
        gap = means[part][1::2].mean(axis=0) - means[part][::2].mean(axis=0)
        gaps.append(gap @ weight / np.linalg.norm(weight))
    norm = tiny.rows(results, "steered")[0]["norm"]  # of the first fold's edit
    assert min(abs(np.subtract(gaps, norm))) < 0.01


def test_a_planted_word_is_found_on_its_own_pieces(linear, bert):
    generator = random.Random(0)
    rows = []
    for number in range(40):
        before, after = (
            " ".join(generator.sample(tiny.WORDS[:12], n)) for n in (1 + number % 5, 2)
        )
        start = len(before) + 1
        text = f"{before} {'Zq9' * (number % 2)} {after}"
        rows.append({"text": text, "spans": [[start, start + 3]] * (number % 2)})
    task = {"kind": "token", "train": rows, "val_fraction": 0.3, "spans_column": "spans"}
    results = probing.run(**linear | {"model": bert}, tasks={"t": task}, layers=[0, 1])
    assert results.best("t")["value"] == 1
    probe = results.probe()
    new = ["the dog Zq9 and blue"]
    scored = zip(probe.pieces(new)[0], probe.score(new, per_token=True)[0], strict=True)
    assert [piece for piece, score in scored if score > 0] == ["Z", "q", "9"]


BY_SPANS = {"spans_column": "spans"}
ROWS = [
    {"text": text, "spans": spans, "label": "ab"[number % 2], "third": number % 3}
    for number, (text, spans) in enumerate(marked(6, 5))
]
ASKED = [{"role": "assistant", "content": "so"}, {"role": "user", "content": "why"}]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"span_column": "spans"}, "span_column.*`spans_column`"),
        ({"kind": "sentence"} | BY_SPANS, "spans_column.*token task"),
        ({"pool_over": "span"}, "pool_over = span.*`spans_column`"),
        ({"label_type": "real"}, "needs two classes"),
        ({"window": 3}, "window.*aggregate = rolling"),
        ({"classifier": "mlp"}, "exact solver, but its classifier is mlp"),
        ({"analyses": ["mdl"]}, "token tasks have only"),
        ({"aggregate": "max"}, "set positive_label"),
        ({"label_column": "third"}, "one of two classes"),
        ({"train": ROWS[1::2]} | BY_SPANS, "every row has a span"),
        ({"max_seq_len": 3} | BY_SPANS, r"t.train, row 1: the span .* raise max_seq_len"),
        ({"val": [{"messages": ASKED, "spans": [0, 3]}]} | BY_SPANS, "'why'.*role is 'user'"),
    ],
)
def test_what_cannot_work_is_refused(linear, keys, message):
    task = {"kind": "token", "train": ROWS, "val": ROWS, "overlap": "keep"} | keys
    if "analyses" in task:  # as a global key, which other kinds pass over
        linear["analyses"] = task.pop("analyses")
    with pytest.raises(UserError, match=message):
        probing.run(**{k: v for k, v in linear.items() if k != "classifier"}, tasks={"t": task})
