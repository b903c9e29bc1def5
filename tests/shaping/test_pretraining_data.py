"""`probing pretraining-data`. Shards are read here with safetensors alone."""

import gzip
import random
from collections import Counter

import numpy as np
import pytest
import sentencepiece
import transformers as hf
from safetensors.numpy import load_file

from probing.cli import main
from probing.data.formats import plain_text as text_reader
from probing.shaping.mlm import instances as passages
from tests import tiny
from tests.samples import shared_data
from tests.shaping.test_vocabulary import sentences

CLS, SEP, MASK = 2, 3, 4


def make(source, tokenizer, output, *options):
    command = ["pretraining-data", source, "--tokenizer", tokenizer, "--output", output, *options]
    return main(list(map(str, command)))


def instances(folder):
    """Each with its masks undone, and its segments apart."""
    for path in sorted(folder.iterdir()):
        shard = load_file(path)
        for i, length in enumerate(shard["valid_lengths"]):
            real = shard["masked_lm_weights"][i] == 1
            positions, gold = shard["masked_lm_positions"][i][real], shard["masked_lm_ids"][i][real]
            ids = shard["input_ids"][i, :length].copy()
            shown, ids[positions] = ids[positions], gold
            second = shard["segment_ids"][i, :length] == 1
            yield {
                "ids": ids,
                "a": ids[~second][1:-1].tolist(),
                "b": ids[second][:-1].tolist(),
                "is_random": shard["next_sentence_labels"][i],
                **{"positions": positions, "gold": gold, "shown": shown},
            }


def check_rates(found, mask_id):
    for each in found:
        assert len(each["gold"]) == min(80, max(1, round(0.15 * len(each["ids"]))))
    gold, shown = (np.concatenate([each[key] for each in found]) for key in ("gold", "shown"))
    shares = np.mean(shown == mask_id), np.mean(shown == gold)
    assert shares == pytest.approx((0.8, 0.1), abs=0.015)
    assert np.mean([each["is_random"] for each in found]) == pytest.approx(0.5, abs=0.03)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Text in which no word repeats, so that a piece tells its document and its place."""
    folder, generator = tmp_path_factory.mktemp("numbered"), random.Random(0)
    documents, count = [], 0
    while count < 40_000:
        lines = []
        for _ in range(generator.choice([1, 1, 3, 30])):
            size = generator.choice([2, 5, 9, 70])
            lines.append(list(range(5 + count, 5 + count + size)))
            count += size
        documents.append(lines)
    vocabulary = tiny.VOCABULARY[:5] + [f"w{i}" for i in range(5, 5 + count)]
    tiny.tokenizer(vocabulary).save_pretrained(folder / "tokenizer")
    spelt = ("\n".join(" ".join(f"w{i}" for i in line) for line in each) for each in documents)
    (folder / "text.txt").write_text("\n\n".join(spelt))
    owners = {i: number for number, lines in enumerate(documents) for line in lines for i in line}
    return folder / "text.txt", folder / "tokenizer", owners


@pytest.mark.parametrize("block", [10**6, 500])
def test_instances_follow_the_recipe_and_lose_no_piece(numbered, tmp_path, monkeypatch, block):
    monkeypatch.setattr(passages, "_BLOCK", block)
    monkeypatch.setattr(text_reader, "_PASSAGE", block)
    text, tokenizer, owners = numbered
    assert make(text, tokenizer, tmp_path / "out", "--max-seq-len", 32, "--duplicates", 2) == 0
    found, used = list(instances(tmp_path / "out")), Counter()
    check_rates(found, MASK)
    for each in found:
        a, b = each["a"], each["b"]
        assert each["ids"].tolist() == [CLS, *a, SEP, *b, SEP]
        assert len(each["ids"]) <= 32
        assert min(*each["gold"], *each["shown"][each["shown"] != MASK], 5) == 5
        assert (owners[a[0]] != owners[b[0]]) == each["is_random"]
        for run in (a, b) if each["is_random"] else [a + b]:
            assert run == list(range(run[0], run[0] + len(run)))
            assert owners[run[0]] == owners[run[-1]]
        used.update(a if each["is_random"] else a + b)
    assert used == dict.fromkeys(owners, 2)


def test_the_output_depends_on_the_seed_and_not_on_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(passages, "_BLOCK", 2000)
    text, model = tmp_path / "text.txt", tmp_path / "a.model"
    text.write_text("\n\n".join(f"{a}\n{a}" for a in sentences(200)), encoding="utf-8")
    assert main(["vocab", str(text), "--size", "60", "--output", str(model)]) == 0
    ways = {"one": [], "two": ["--workers", 2], "other": ["--seed", 1], "plain": None}
    for name, options in ways.items():
        sampling = [] if options is None else ["--nbest", -1, "--alpha", 0.2, *options]
        assert make(text, model, tmp_path / name, "--no-pairs", *sampling) == 0
    one, two, other, plain = (
        [(each["a"], each["shown"].tolist()) for each in instances(tmp_path / name)]
        for name in ways
    )
    assert len(list((tmp_path / "one").iterdir())) > 3
    assert one == two != other
    decode = sentencepiece.SentencePieceProcessor(str(model)).decode
    sampled, best = ("".join(decode(a) for a, _ in each).replace(" ", "") for each in (one, plain))
    original = "".join(text.read_text(encoding="utf-8").split())
    assert Counter(sampled) == Counter(best) == Counter(original)
    assert sum(len(a) for a, _ in one) > 1.1 * sum(len(a) for a, _ in plain)


def test_whole_words_are_masked_whole(bert, tmp_path):
    (tmp_path / "a.txt").write_text("the abc cat xy of qrst\n" * 300)
    options = "--no-pairs", "--whole-word-masking", "--max-seq-len", 40
    assert make(tmp_path / "a.txt", bert, tmp_path / "out", *options) == 0
    inner = np.array([piece.startswith("##") for piece in tiny.VOCABULARY])
    found = list(instances(tmp_path / "out"))
    for each in found:
        chosen = np.isin(np.arange(len(each["ids"])), each["positions"])
        continues = np.flatnonzero(inner[each["ids"]][2:]) + 2
        assert (chosen[continues] == chosen[continues - 1]).all()
    assert inner[np.concatenate([each["gold"] for each in found])].mean() > 0.3


def test_lowercasing(tmp_path):
    tiny.tokenizer(do_lower_case=False).save_pretrained(tmp_path / "cased")
    (tmp_path / "a.txt").write_text("CAT dog")
    for name, options, ids in ("kept", [], [0, 6]), ("lower", ["--lowercase"], [5, 6]):
        assert (
            make(tmp_path / "a.txt", tmp_path / "cased", tmp_path / name, "--no-pairs", *options)
            == 0
        )
        assert [each["a"] for each in instances(tmp_path / name)] == [ids]


def test_wikitext(tmp_path):
    path = shared_data() / "wikitext2" / "valid.txt.gz"
    name = "google/bert_uncased_L-2_H-128_A-2"
    assert make(path, name, tmp_path / "out", "--max-seq-len", 128) == 0
    tokenizer, found = hf.AutoTokenizer.from_pretrained(name), list(instances(tmp_path / "out"))
    check_rates(found, tokenizer.mask_token_id)
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")
    pieces = Counter(i for ids in tokenizer(lines, add_special_tokens=False).input_ids for i in ids)
    assert pieces == Counter(i for e in found for i in e["a"] + ([] if e["is_random"] else e["b"]))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("none/*.txt", [], "no file matches 'none/*.txt'"),
        ("two.txt,none.txt", [], "no file matches 'none.txt'"),
        ("one.txt", [], "one.txt:1: the text is a single document"),
        ("empty.txt", [], "there is no text"),
        ("two.txt", ["--max-seq-len", 4], "leaves no room"),
        ("two.txt", ["--mask-rate", 2], "--mask-rate"),
        ("two.txt", ["--nbest", 8], "give a .model"),
        ("two.txt", ["--alpha", 0.5], "--alpha needs --nbest"),
        ("two.txt", ["--output", ".", "--force"], "holds the working directory"),
    ],
)
def test_mistakes_write_nothing(bert, tmp_path, monkeypatch, capsys, source, options, message):
    monkeypatch.chdir(tmp_path)
    files = {"one.txt": "the cat\nthe dog", "two.txt": "the cat\n\nthe dog", "empty.txt": "\n"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert make(source, bert, "out", *options) == 2
    assert message in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == set(files)
