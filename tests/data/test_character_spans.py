"""The cells of `spans_column`, as each kind of table saves them."""

import json

import numpy as np
import pandas as pd
import pytest

from probing import UserError
from probing.data.opening import open_corpus
from probing.data.settings import DataSettings

TEXTS = ["  Łódź,\r\n東京 🙂", "nothing here", "a b"]
SPANS = [((2, 6), (9, 11)), (), ((2, 3),)]


def read(path, split="val", **settings):
    data = DataSettings(**{split: [str(path)]}, spans_column="spans", **settings)
    return list(open_corpus("t", "sentence", data, path.parent).read(split))


def written(folder, *rows):
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("suffix", "cell"),
    [
        ("csv", json.dumps),
        ("csv", lambda spans: list(spans) or None),
        ("csv", np.array),
        ("parquet", lambda spans: [{"start": start, "end": end} for start, end in spans]),
    ],
)
def test_a_table_gives_its_texts_whole_with_their_spans(tmp_path, suffix, cell):
    table = pd.DataFrame({"reply": TEXTS, "spans": map(cell, SPANS)})
    getattr(table, f"to_{suffix}")(path := tmp_path / f"rows.{suffix}", index=False)
    records = read(path)
    assert [record.label for record in records] == ["1", "0", "1"]
    spanned = [[record.text[slice(*span)] for span in record.spans] for record in records]
    assert spanned == [["Łódź", "東京"], [], ["b"]]


def test_a_row_may_lack_the_field_and_a_test_set_the_column(tmp_path):
    rows = {"text": "a b", "label": "x"}, {"text": "c d", "label": "x", "spans": [0, 1]}
    assert [record.label for record in read(written(tmp_path, *rows))] == ["0", "1"]
    assert read(written(tmp_path, rows[0]), "test")[0].label is None
    with pytest.raises(UserError, match="`spans_column` names 'spans'"):
        read(written(tmp_path, rows[0]))
    with pytest.raises(UserError, match="`label_column` isn't read beside `spans_column`"):
        read(written(tmp_path, *rows), label_column="label")


@pytest.mark.parametrize(
    "spans",
    [[[0, 3]], [[-1, 1]], [[1, 1]], [[2, 1]], [[0, 1.5]], [[0, 1, 2]], "no", [[0, 1], 1], 0],
)
def test_a_bad_span_is_refused_with_its_place(tmp_path, spans):
    chat = [
        {"role": "user", "content": "a long question"},
        {"role": "assistant", "content": "東京"},
    ]
    path = written(
        tmp_path, {"messages": chat, "spans": [[0, 2]]}, {"messages": chat, "spans": spans}
    )
    with pytest.raises(UserError, match=r"rows.jsonl:2: spans .*\[start, end\]"):
        read(path)
