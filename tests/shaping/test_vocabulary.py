"""`probing vocab`, and SentencePiece's own files as tokenizers."""

import math
import random
from collections import Counter

import pytest
import sentencepiece
import transformers as hf

from probing import UserError
from probing.cli import main
from probing.encoder.pieces import PieceEncoder
from probing.encoder.tokenizer import load_tokenizer
from probing.shaping.mlm.sampling import Sampler
from tests import tiny

SYLLABLES = ["ka", "to", "Mi", "ré", "zu", "ßo", "λα", "7", "n", "sh", "<x>"]
HARD = ["  two   spaces ", "ﬁne ＡＢ", "unseen 漢字 here", "ka<x>to", "a\u00a0b\tc"]


def sentences(count, seed=0):
    generator = random.Random(seed)
    words = ["".join(generator.choices(SYLLABLES, k=generator.randint(1, 4))) for _ in range(200)]
    return [" ".join(generator.choices(words, k=generator.randint(2, 9))) for _ in range(count)]


def train(tmp_path, **options):
    options = {"vocab_size": 60, "minloglevel": 2, "model_prefix": str(tmp_path / "own")} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(sentences(400)), **options)
    return tmp_path / "own.model"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_type": "bpe"},
        {"model_type": "char", "hard_vocab_limit": False},
        {"model_type": "word"},
        {"byte_fallback": True, "vocab_size": 320},
        {"byte_fallback": True, "vocab_size": 320, "model_type": "bpe"},
        {"user_defined_symbols": ["<x>"]},
        {"user_defined_symbols": ["<x>"], "model_type": "bpe"},
        {"normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        {"normalization_rule_name": "nmt_nfkc_cf"},
        {"add_dummy_prefix": False},
    ],
    ids=str,
)
def test_any_model_keeps_its_ids_and_its_splits(tmp_path, options):
    path = train(tmp_path, **options)
    theirs, tokenizer = sentencepiece.SentencePieceProcessor(str(path)), load_tokenizer(str(path))
    size, pieces = len(theirs), PieceEncoder(tokenizer)
    appended = tokenizer.convert_ids_to_tokens(range(size, len(tokenizer)))
    assert appended == ["[CLS]", "[SEP]", "[MASK]", "[PAD]"]
    texts = sentences(100, seed=1) + (HARD[1:] if "add_dummy_prefix" in options else HARD)
    if options.get("model_type") == "word":
        texts = [text for text in sentences(100) if theirs.unk_id() not in theirs.encode(text)]
    assert texts
    for text, ours in zip(texts, pieces.encode_texts(texts, [None] * len(texts), 999), strict=True):
        assert ours.ids == [size, *theirs.encode(text), size + 1], text


def test_a_model_that_cannot_be_reproduced_is_refused(tmp_path):
    with pytest.raises(UserError, match="can't be reproduced"):
        load_tokenizer(str(train(tmp_path, treat_whitespace_as_suffix=True)))


@pytest.mark.parametrize("content", [b"", b"not a model", None])
def test_other_files_are_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "a.model").write_bytes(content)
    with pytest.raises(UserError, match=r"a\.model: .*probing vocab"):
        load_tokenizer(str(tmp_path / "a.model"))


@pytest.mark.parametrize(
    ("config", "before", "after"),
    [(hf.LlamaConfig(), [1], []), (hf.T5Config(eos_token_id=2), [], [2])],
)
def test_a_pretrained_model_gets_its_own_frame(tmp_path, config, before, after):
    pieces = PieceEncoder(load_tokenizer(str(train(tmp_path)), config=config))
    assert (list(pieces.prefix), list(pieces.suffix)) == (before, after)


@pytest.mark.parametrize("nbest", [3, -1])
def test_splits_are_sampled_by_their_probability_to_the_power_alpha(tmp_path, nbest):
    theirs, text = sentencepiece.SentencePieceProcessor(str(train(tmp_path))), "kato Mi漢zu"
    splits = list(map(tuple, theirs.nbest_encode(text, nbest_size=512 if nbest < 0 else nbest)))
    assert 2 < len(splits) < 512
    weights = [math.exp(0.3 * sum(map(theirs.get_score, split))) for split in splits]
    found = Counter(
        map(tuple, Sampler(tmp_path / "own.model", nbest, 0.3).encode([text] * 5000, 0))
    )
    assert set(found) <= set(splits)
    expected = [weight / sum(weights) for weight in weights]
    assert [found[split] / 5000 for split in splits] == pytest.approx(expected, abs=0.02)


def test_merge_dropout_runs_from_the_best_split_to_characters(tmp_path):
    path, texts = train(tmp_path, model_type="bpe"), sentences(50, seed=1)
    theirs = sentencepiece.SentencePieceProcessor(str(path))
    never, some, always = (Sampler(path, -1, alpha).encode(texts, 0) for alpha in (0, 0.3, 1))
    assert never == theirs.encode(texts)
    assert theirs.decode(some) == theirs.decode(always) == texts
    assert sum(map(len, never)) < sum(map(len, some)) < sum(map(len, always))
    assert list(map(len, always)) == [len(text) + 1 for text in texts]


def test_a_models_own_file_is_refused_if_its_tokenizer_renumbers_the_pieces(tmp_path):
    path = train(tmp_path)
    ids = load_tokenizer(str(path)).get_vocab()
    pieces = sorted(ids, key=ids.get)
    folder = tiny.save_model("bert", tmp_path / "model")
    tiny.tokenizer(pieces).save_pretrained(folder)
    assert tiny.load(folder, tokenizer=str(path)).tokenizer.get_vocab() == ids
    tiny.tokenizer(["<pad>", *pieces]).save_pretrained(folder)
    with pytest.raises(UserError, match="set tokenizer = auto"):
        tiny.load(folder, tokenizer=str(path))


@pytest.fixture
def text(tmp_path):
    lines = sentences(400)
    (tmp_path / "a.txt").write_text("\n".join(lines[:200]), encoding="utf-8")
    (tmp_path / "b.txt").write_text(" ".join(lines[200:]) + " qq", encoding="utf-8")
    return f"{tmp_path}/a.t*,{tmp_path}/b.txt"


def test_a_trained_vocabulary_is_repeatable_and_probes(text, tmp_path, run):
    for name in "ab":
        command = ["vocab", text, "--size", "60", "--lowercase"]
        assert main([*command, "--output", f"{tmp_path}/{name}.model"]) == 0
    assert (tmp_path / "a.model").read_bytes() == (tmp_path / "b.model").read_bytes()
    tokenizer = load_tokenizer(str(tmp_path / "a.model"))
    assert len(tokenizer) == 60
    assert tokenizer.encode("MI q") == tokenizer.encode("mi q")
    assert tokenizer.unk_token_id not in tokenizer.encode("q"), "the long line was skipped"
    assert tiny.scores(run(target_tasks="edges-dpr", tokenizer=tmp_path / "a.model"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "99999"], "use at most"),
        (["--size", "8"], "use at least"),
        (["--output", "taken.model"], "add --force"),
        (["--output", "vocab.txt"], "end its name with .model"),
        (["--coverage", "0.5"], "0.98 to 1"),
    ],
)
def test_mistakes(text, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.model").write_text("mine")
    assert main(["vocab", text, "--output", "new.model", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.glob("*.model")] == ["mine"]
