"""However a file was saved it gives the clean file's records; however damaged, our own error."""

import bz2
import gzip
import json
import logging
import lzma
import random
import subprocess
import sys
import threading

import pytest

from probing.data import textfile
from probing.data.formats.json_objects import json_objects
from probing.data.limits import MAX_LINE, MAX_MENTIONS, MAX_NESTING, MAX_WORDS
from probing.data.locate import find
from probing.data.textfile import TextFile
from probing.errors import UserError
from tests.data.examples import EXAMPLES, read

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {
    ".gz": gzip.compress,
    ".zst": zstd.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: zstd.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "blank lines": lambda text: "\n \n" + text.replace("\n\n", "\n\n\t\n\n") + "\n\n",
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "trailing tabs": lambda text: text.replace("\n", "\t\n") if "," not in text[:9] else text,
    "no final line end": lambda text: text.rstrip("\n"),
}
every_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
every_compression = pytest.mark.parametrize("suffix", COMPRESSORS)


@every_example
def test_savings_give_the_clean_result(example, tmp_path):
    for name, save in SAVINGS.items():
        assert example.read(tmp_path, save(example.text)) == example.expected, name
    legacy = example.text.encode("cp1252")
    assert example.read(tmp_path, legacy, encoding="cp1252") == example.expected
    wide = example.text.encode("utf-32")
    assert example.read(tmp_path, wide, encoding="utf-32") == example.expected


@every_example
def test_chunk_boundaries_change_nothing(example, tmp_path, monkeypatch):
    for size in (1, 7, 50):
        monkeypatch.setattr(textfile, "CHUNK", size)
        assert example.read(tmp_path, format=example.format) == example.expected


@pytest.mark.parametrize("indent", [None, 2])
def test_json_as_an_array_or_indented(indent, tmp_path):
    example = EXAMPLES["edge-json"]
    records = [json.loads(line) for line in example.text.splitlines()]
    assert example.read(tmp_path, json.dumps(records, indent=indent)) == example.expected
    records[2]["targets"][0]["span1"] = [0, 9]
    text = json.dumps(records, indent=indent)
    line = text.count("\n", 0, text.rindex("{", 0, text.index("NA null"))) + 1
    with pytest.raises(UserError, match=f":{line}: span1"):
        example.read(tmp_path, text)


def test_json_records_are_jsons_own_wherever_a_chunk_ends(tmp_path, monkeypatch):
    records = [{"a": [-1.5e-30, float("-inf"), None], "b": "}{\n😀" * n} for n in range(4)]
    texts = [json.dumps(records[0]), json.dumps(records[1], indent=1), json.dumps(records[2:])]
    (tmp_path / "a").write_text("\n".join(texts))
    last_line = 3 + texts[1].count("\n")
    for size in range(1, 40):
        monkeypatch.setattr(textfile, "CHUNK", size)
        objects = list(json_objects(TextFile(tmp_path / "a")))
        assert objects == list(zip([1, 2, last_line, last_line], records, strict=True))


def test_the_limit_on_a_json_record_is_none_on_its_file(tmp_path):
    records = [{"text": "a" * 2**20}] * 20
    (tmp_path / "a").write_text(json.dumps(records))
    assert [record for _, record in json_objects(TextFile(tmp_path / "a"))] == records
    (tmp_path / "a").write_text('{}\n{"text": oops}\n' + json.dumps(records) * 3)
    with pytest.raises(UserError, match=r"a:2: invalid JSON near .*oops"):
        list(json_objects(TextFile(tmp_path / "a")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", ": the file is empty"),
        (b"a\tO\ncaf\xe9\tB-X\n", ":2: byte 0xe9 is not UTF-8 .* `encoding = cp1252`"),
        ("a\tB-X\n".encode("utf-16-le"), ":1: a NUL .* `encoding = utf-16-le`"),
        (gzip.compress(b"a\tB-X\n" * 50)[:-12], ": damaged compressed file"),
        ("é\tB-X\n".encode("utf-32"), ":1: a NUL .* `encoding = utf-32`"),
        ("\ufeffé\tB-X\n".encode("utf-32-be"), ":1: a NUL .* `encoding = utf-32`"),
        ("a\tO\nb".encode("utf-16")[:-1], ":2: byte 0x62 is not UTF-16-LE text"),
        (b"PK\x03\x04....", ": this is a zip archive or a spreadsheet"),
        (b"Dear reader,\nhello.\n", ": cannot tell the format .* set `format` to one of edge-json"),
    ],
    ids=range(9),
)
def test_unreadable_file_names_the_cause(content, message, tmp_path):
    with pytest.raises(UserError, match="data.txt" + message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("format", "annotation", "make"),
    [
        ("bio", None, lambda: "a" * (MAX_LINE + 1)),
        ("bio", None, lambda: "a\tO\n" * (MAX_WORDS + 1)),
        ("bio", None, lambda: gzip.compress((b" " * 9999 + b"\n") * 4000, 6)),
        ("edge-json", None, lambda: '{"text": "' + "a" * (MAX_LINE + 1)),
        ("edge-json", None, lambda: '{"a": ' + "[" * MAX_NESTING + "]" * MAX_NESTING + "}"),
        ("edge-json", None, lambda: '{"a": ' + "[" * 100_000),
        ("ptb", "pos", lambda: "(S " * (MAX_NESTING + 1)),
        ("conll-2012", "coref", lambda: "0\ta\t(1)\n" * (MAX_MENTIONS + 1)),
    ],
    ids=["line", "words", "gzip", "record", "nesting", "deep nesting", "tree", "mentions"],
)
def test_limits(format, annotation, make, tmp_path):
    with pytest.raises(UserError, match=r"data.txt:\d+: .*limit"):
        read(tmp_path, make(), format=format, annotation=annotation)


@pytest.mark.parametrize(
    ("content", "encoding", "text"),
    [
        (b"\x80\xe9", "latin-1", "\x80é"),
        (b"\x80\xe9", "cp1252", "€é"),
        (b"\x82", "cp437", "é"),
        (b"e", "locale", "e"),
        ("é".encode("utf-8-sig"), "cp1252", "é"),
        ("é".encode("utf-16"), "cp1252", "é"),
        ("é".encode("utf-16-be"), "utf-16-be", "é"),
        ("\ufeffé".encode("utf-32-be"), "utf-32", "é"),
        ("\ufeffé".encode("utf-32-le"), "utf-32-le", "é"),
        ("é".encode("utf-32-le"), "utf-32-le", "é"),
    ],
)
def test_encodings_have_pythons_names_and_yield_to_a_mark(content, encoding, text, tmp_path):
    (tmp_path / "a").write_bytes(content)
    assert list(TextFile(tmp_path / "a", encoding).lines()) == [(1, text)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("saved_as", "fault", "encoding"),
    [
        ("utf-8-sig", b"\xff", None),
        ("utf-8", b"\xc3", None),
        ("utf-16", b"\x00\xdc", None),
        ("cp1252", b"\x81", "cp1252"),
        ("unicode_escape", b"\\ud83d", "unicode_escape"),
    ],
)
def test_a_bad_byte_is_given_its_line(saved_as, fault, encoding, line_end, tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(f"café{line_end}".encode(saved_as) + fault)
    with pytest.raises(UserError, match="a:2: "):
        list(TextFile(tmp_path / "a", encoding).lines())
    (tmp_path / "a").write_bytes((f"café{line_end}" * 40).encode(saved_as) + fault)
    for size in (1, 7, 50, 1000):
        monkeypatch.setattr(textfile, "CHUNK", size)
        with pytest.raises(UserError, match="a:41: "):
            list(TextFile(tmp_path / "a", encoding).lines())


@every_compression
def test_compression_is_told_by_content_and_undone_in_this_thread(suffix, tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess.Popen, "__init__")
    monkeypatch.delattr(threading.Thread, "start")
    compress = COMPRESSORS[suffix]
    for content in (b"a\nb\n", compress(b"a\nb\n"), compress(b"a\n") + compress(b"b\n")):
        for name in ("a", "a.gz", f"a{suffix}"):
            (tmp_path / name).write_bytes(content)
            assert list(TextFile(tmp_path / name).lines()) == [(1, "a"), (2, "b")]


@every_compression
def test_a_compressed_file_is_found_and_counts_once(suffix, tmp_path):
    for name in ("a.csv", f"a.csv{suffix}", f"b.csv{suffix}", "b.csv.xz"):
        (tmp_path / name).touch()
    first = tmp_path / "a.csv"
    second = tmp_path / f"b.csv{suffix}"
    assert find("b.csv", tmp_path) == find("b.csv.gz", tmp_path) == [second]
    assert find("*.csv", tmp_path) == find("*", tmp_path) == [first, second]


@every_compression
def test_a_damaged_compressed_file_is_our_error(suffix, tmp_path):
    sound = COMPRESSORS[suffix](str(list(range(2000))).encode())
    for content in (sound[:-12], sound[:10] + b"\xff" * 200 + sound[210:]):
        (tmp_path / "a").write_bytes(content)
        with pytest.raises(UserError, match="a: damaged compressed file"):
            list(TextFile(tmp_path / "a").lines())


@every_compression
def test_a_bomb_is_refused_before_it_is_parsed(suffix, tmp_path):
    (tmp_path / "a").write_bytes(COMPRESSORS[suffix](b"a\tO\n\n" * 50_000) * 4000)
    with pytest.raises(UserError, match=r"a:\d+: .* 200 times its compressed size"):
        TextFile(tmp_path / "a").check_expansion()


SCRAPS = [
    *(bytes([byte]) for byte in b'\t\n\r "(),;|[]{}#*_-:=\\0129\x00\xff'),
    *(b"\n\n", b"null", b"[]", b"1e999", b"9" * 5000, b"\\ud800", b"<e1>", b"B-", b"label"),
    *(character.encode() for character in "\u00a0\u2028\ufeff²٣\x1c"),
]


def mutated(content, generator):
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(content) + 1)
        end = start + generator.choice([0, 0, 1, 1, 3, 12, 60, len(content)])
        other = generator.randrange(len(content) + 1)
        scrap = generator.choice([b"", content[other : other + 25], *generator.sample(SCRAPS, 3)])
        content = content[:start] + scrap + content[end:]
    return content


@every_example
def test_mutated_file_gives_sound_records_or_our_error(example, tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    generator = random.Random(example.text)
    outcomes = set()
    for _ in range(150):
        content = mutated(example.text.encode(), generator)
        if generator.random() < 0.1:
            content = mutated(gzip.compress(content, mtime=0), generator)
        try:
            records = example.read(
                tmp_path, content, format=generator.choice([example.format, None])
            )
        except UserError as error:
            assert example.name in str(error)
            outcomes.add("refused")
            continue
        outcomes.add("read")
        json.dumps(records, ensure_ascii=False).encode()
        for words, targets in records if example.kind == "edge" else ():
            assert all(words)
            for target in targets:
                ends = [value for value in target if isinstance(value, int)]
                spans = zip(ends[::2], ends[1::2], strict=True)
                assert all(0 <= start < end <= len(words) for start, end in spans)
                assert "" not in target
    assert outcomes == {"read", "refused"}
