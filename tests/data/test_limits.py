"""Input that is over a limit is refused, with the limit named, and input within it is read."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from probing.api.keywords import configure
from probing.data.formats import parquet
from probing.data.frames import save_table
from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.errors import UserError
from probing.experiment.preflight import preflight


def opened(path):
    return open_corpus("t", "sentence", DataSettings(test=(str(path),)), path.parent)


def saved(folder, texts, **columns):
    path = folder / "t.parquet"
    table = pa.table({"text": texts, "label": ["yes"] * len(texts), **columns})
    pq.write_table(table, path, compression="zstd")
    return path


def nested(levels):
    value = "core"
    for _ in range(levels):
        value = {"inner": value}
    return value


def test_a_parquet_file_that_grows_too_much_is_refused_by_its_index(tmp_path, monkeypatch):
    path = saved(tmp_path, ["a long row " * 2**21, "a short one"])
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(UserError, match=r"t\.parquet: the file grows to over 200 times"):
        opened(path)


def test_a_cell_that_is_stored_once_counts_in_every_row(tmp_path):
    path = saved(tmp_path, ["the same words " * 5000] * 300)
    assert pq.read_metadata(path).row_group(0).total_byte_size < 10**6
    with pytest.raises(UserError, match="grows to over 200 times"):
        list(opened(path).read("test"))


def test_a_text_that_fills_one_row_many_times_is_refused_before_it_is_unpacked(
    tmp_path, monkeypatch
):
    def write(times):
        chat = [{"role": "user", "content": "once more " * 1000}] * times
        table = pa.table({"messages": [chat, chat[:1]], "label": [0, 1]})
        pq.write_table(table, tmp_path / "t.parquet", row_group_size=1)
        return tmp_path / "t.parquet"

    assert [len(record.messages) for record in opened(write(30)).read("test")] == [30, 1]
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(UserError, match="grows to over 200 times"):
        opened(write(2000))


def test_a_long_row_of_parquet_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_LINE", 100)
    texts = [f"row {number} " * 5 for number in range(40)]
    assert [record.text for record in opened(saved(tmp_path, texts)).read("test")] == [
        text.strip() for text in texts
    ]
    texts[21] *= 3
    with pytest.raises(UserError, match=r"t\.parquet:22: the row is over the limit of 100 bytes"):
        list(opened(saved(tmp_path, texts)).read("test"))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([0, 2**60], pa.timestamp("us")),
        pa.array([0, 2**30], pa.date32()),
        pa.array([[0], [2**60]], pa.list_(pa.duration("s"))),
        pa.array([b"fine", b"\xff"]).view(pa.string()),
    ],
    ids=["time", "date", "durations", "bytes"],
)
def test_a_parquet_cell_that_python_has_no_value_for_is_named(tmp_path, column):
    with pytest.raises(UserError, match=r"t\.parquet:2: odd has a value of type .* remove the"):
        list(opened(saved(tmp_path, ["one", "two"], odd=column)).read("test"))


def test_a_fault_in_the_first_records_needs_no_model_to_be_found(tmp_path):
    chats = [[{"role": "user", "content": "a", "x": nested(n)}] for n in (1, 2, 3, 4, 5, 200)]
    rows = (json.dumps({"label": 1, "messages": chat}) for chat in chats)
    (tmp_path / "t.jsonl").write_text("\n".join(rows))
    tasks = {"t": {"kind": "sentence", "train": tmp_path / "t.jsonl"}}
    config, _ = configure("base.conf", "", None, None, tasks, {"project_dir": tmp_path})
    with pytest.raises(UserError, match=r"t\.jsonl:6: the chat is nested"):
        preflight(config)


def test_a_deep_row_in_memory_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"t\.train has a row .* limit of 500 levels"):
        save_table([{"text": "a", "label": 1, "more": nested(50_000)}], "t.train", tmp_path)


@pytest.mark.parametrize("column", ["messages", "tools"])
def test_a_deep_chat_is_refused(tmp_path, column):
    def write(levels):
        call = {"name": "f", "arguments": nested(levels)}
        row = {"label": 1, "messages": [{"role": "user", "content": "go"}]}
        row[column] = [{"role": "assistant", "tool_calls": [call]}]
        (tmp_path / "t.jsonl").write_text(json.dumps(row))
        return opened(tmp_path / "t.jsonl")

    assert next(write(90).read("test")).text.count("inner") == 90
    with pytest.raises(UserError, match=r"t\.jsonl:1: .* over the limit of 100 levels"):
        list(write(110).read("test"))


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"layers": ",".join(f"{i}00-{i}99" for i in range(1, 200))}, "2,048 items"),
        ({"layers": "0-99999999999999999999"}, "2,048 items"),
        ({"layers": range(10**20)}, "2,048 items"),
        ({"seeds": ",".join(map(str, range(2049)))}, "2,048 items"),
        ({"l2_grid": ",".join(map(str, range(1, 2050)))}, "2,048 items"),
        ({"where": nested(5000)}, "12 levels"),
    ],
)
def test_a_long_or_deep_setting_is_refused_in_a_short_message(settings, limit):
    with pytest.raises(UserError, match=f"limit of {limit}") as refusal:
        configure("base.conf", "", None, None, None, settings)
    assert len(str(refusal.value)) < 500
