"""However a file was saved it gives the clean file's records; however damaged, our own error."""

import gzip
import json
import logging
import random

import pytest

from probing.data import textfile
from probing.data.limits import MAX_LINE, MAX_MENTIONS, MAX_NESTING, MAX_WORDS
from probing.errors import UserError
from tests.data.examples import EXAMPLES, read

SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "blank lines": lambda text: "\n \n" + text.replace("\n\n", "\n\n\t\n\n") + "\n\n",
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "trailing tabs": lambda text: text.replace("\n", "\t\n") if "," not in text[:9] else text,
    "no final line end": lambda text: text.rstrip("\n"),
}
every_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)


@every_example
def test_savings_give_the_clean_result(example, tmp_path):
    for name, save in SAVINGS.items():
        assert example.read(tmp_path, save(example.text)) == example.expected, name
    legacy = example.text.encode("cp1252")
    assert example.read(tmp_path, legacy, encoding="cp1252") == example.expected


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


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", ": the file is empty"),
        (b"a\tO\ncaf\xe9\tB-X\n", ":2: byte 0xe9 is not UTF-8 .* `encoding = cp1252`"),
        ("a\tB-X\n".encode("utf-16-le"), ":1: a NUL .* `encoding = utf-16-le`"),
        (gzip.compress(b"a\tB-X\n" * 50)[:-12], ": damaged gzip file"),
        (b"PK\x03\x04....", ": this is a zip archive or a spreadsheet"),
        (b"Dear reader,\nhello.\n", ": cannot tell the format .* set `format` to one of edge-json"),
    ],
    ids=range(6),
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
