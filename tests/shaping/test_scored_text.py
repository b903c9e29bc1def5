"""A masked language model trains on no text that it is scored on, and on no damaged shard."""

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from probing import UserError
from probing.cli import main
from probing.hocon.parse import dump
from tests import tiny

# Each sentence is one word four times, so a piece tells which sentence it is from.
SENTENCES = [" ".join([f"w{i}"] * 4) for i in range(20)]
SCORED = {"w3", "w11"}


def write(path, sentences):
    """As documents of two sentences."""
    documents = ("\n".join(sentences[i : i + 2]) for i in range(0, len(sentences), 2))
    path.write_text("\n\n".join(documents) + "\n", encoding="utf-8")
    return path


@pytest.fixture
def shards(bert, tmp_path):
    def make(name, sentences, *options, tokenizer=bert):
        command = ["pretraining-data", write(tmp_path / f"{name}.txt", sentences), *options]
        command += ["--tokenizer", tokenizer, "--output", tmp_path / name, "--max-seq-len", 12]
        assert main(list(map(str, command))) == 0
        (path,) = (tmp_path / name).iterdir()
        return path

    return make


@pytest.fixture
def task_of(bert, tmp_path):
    def read(model=bert, **block):
        block = {"kind": "mlm", **{key: str(value) for key, value in block.items()}}
        return tiny.task_and_probe(model, tmp_path, "t", dump({"t": block}))[0]

    return read


def words_in(texts):
    ids = set()
    for row in range(len(texts)):
        masked, positions, gold = texts[row].masked
        unmasked = masked.copy()
        unmasked[positions] = gold
        ids.update(unmasked.tolist())
    return {tiny.VOCABULARY[i] for i in ids} - {"[CLS]", "[SEP]"}


def without_records(path):
    """Rewrite a shard with only GluonNLP's arrays, and no checksum."""
    with safe_open(path, framework="np") as file:
        facts = {key: value for key, value in file.metadata().items() if key != "checksum"}
    arrays = {k: v.copy() for k, v in load_file(path).items() if not k.startswith("sentence_")}
    save_file(arrays, path, facts)
    return path


@pytest.mark.parametrize("held_out", ["text", "shards"])
@pytest.mark.parametrize("training", ["text", "shards"])
def test_copies_of_scored_sentences_dont_train(shards, task_of, tmp_path, training, held_out):
    def made(form, name, sentences):
        if form == "text":
            return write(tmp_path / f"{name}.txt", sentences)
        return shards(name, sentences, *([] if name == "train" else ["--no-pairs"]))

    files = {
        "train": made(training, "train", SENTENCES),
        "val": made(held_out, "val", ["W3  w3 w3 W3", "the cat"]),
        "test": made(held_out, "test", ["\uff5711 w11 w11 w11", "the dog"]),
    }
    task = task_of(**files)
    kept = task_of(**files, overlap="keep")
    everything = {sentence.split()[0] for sentence in SENTENCES}
    trained = words_in(task.splits["train"])
    assert not trained & SCORED
    assert len(trained) >= (18 if training == "text" else 14)
    assert words_in(kept.splits["train"]) == everything
    assert task.splits["val"].digest() == kept.splits["val"].digest()
    assert "are used all the same" in kept.notices[0]


def test_a_sample_of_shards_holds_no_scored_sentence(shards, task_of, tmp_path):
    train = shards("train", SENTENCES, "--no-pairs")
    val = write(tmp_path / "val.txt", [SENTENCES[3], SENTENCES[11]])
    assert len(task_of(train=train, val=val, overlap="keep").splits["train"]) > 8
    kept = task_of(train=train, val=val, max_examples=8, overlap="keep").splits["train"]
    trained = task_of(train=train, val=val, max_examples=8).splits["train"]
    clean = [row for row in range(8) if not words_in(kept.take([row])) & SCORED]
    assert len(kept) == 8 > len(clean)
    assert trained.index.tolist() == kept.index[clean].tolist()


def test_a_validation_sentence_that_is_in_test_is_scored_but_chooses_nothing(task_of, tmp_path):
    files = {"train": SENTENCES[:4], "val": SENTENCES[4:8], "test": SENTENCES[7:10]}
    files = {split: write(tmp_path / f"{split}.txt", lines) for split, lines in files.items()}
    task = task_of(**files)
    assert words_in(task.splits["val"]) == {"w4", "w5", "w6", "w7"}
    assert words_in(task.choosing()) == {"w4", "w5", "w6"}
    with pytest.raises(UserError, match="4 of the 4 sentences in val hold text of test"):
        task_of(**files | {"test": files["val"]})


@pytest.mark.parametrize("prepare", [lambda path: path, without_records], ids=["new", "plain"])
def test_shards_of_the_training_text_with_another_seed_are_refused(shards, task_of, prepare):
    train = prepare(shards("train", SENTENCES, "--no-pairs", "--seed", 1))
    same = prepare(shards("same", SENTENCES, "--no-pairs", "--seed", 2))
    fresh = prepare(shards("fresh", ["the cat", "the dog"], "--no-pairs"))
    with pytest.raises(UserError, match="set overlap = keep"):
        task_of(train=train, val=same)
    assert len(words_in(task_of(train=train, val=fresh).splits["train"])) == len(SENTENCES)


@pytest.mark.parametrize("prepare", [lambda path: path, without_records], ids=["new", "plain"])
@pytest.mark.parametrize("array", ["input_ids", "masked_lm_ids", "masked_lm_weights"])
def test_a_shard_with_a_zeroed_block_is_refused(shards, task_of, tmp_path, prepare, array):
    path = prepare(shards("val", SENTENCES, "--no-pairs"))
    block = load_file(path)[array].tobytes()
    path.write_bytes(path.read_bytes().replace(block, bytes(len(block))))
    with pytest.raises(UserError, match="make it again"):
        task_of(train=write(tmp_path / "a.txt", ["the cat"]), val=path)


def test_a_masking_key_is_refused_where_all_is_masked_already(shards, task_of):
    files = {"train": shards("train", SENTENCES[:10]), "val": shards("val", SENTENCES[10:])}
    with pytest.raises(UserError, match="make them with --mask-rate"):
        task_of(**files, mask_rate=0.4)


def test_lowercased_shards_dont_train_a_model_that_reads_capitals(shards, task_of, tmp_path):
    cased = tiny.save_model("bert", tmp_path / "cased")
    tiny.tokenizer(do_lower_case=False).save_pretrained(cased)
    files = {"train": shards("train", SENTENCES, "--lowercase", tokenizer=cased)}
    files["val"] = write(tmp_path / "a.txt", ["the cat"])
    with pytest.raises(UserError, match="again without --lowercase"):
        task_of(cased, **files)
    assert len(words_in(task_of(**files).splits["train"])) == len(SENTENCES)
