"""Tokenizers that `tokenizers` doesn't back, language codes, and offsets."""

import base64
import io
import json
from itertools import pairwise

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import probing
from probing.data.corpus import GivenCorpus
from probing.data.records import TranslationRecord
from probing.devices.settings import DeviceSettings
from probing.encoder.pieces import PieceEncoder
from probing.encoder.saving import save_encoder
from probing.encoder.tokenizer import load_tokenizer
from probing.errors import UserError
from probing.shaping.translation.decode import translate
from probing.shaping.translation.settings import TranslationSettings
from probing.shaping.translation.task import TranslationTask
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")

SOURCES = ["the owl sees a badger", "a red dog runs", "seven birds watch the cat"]
TARGETS = ["die eule sieht einen dachs", "ein roter hund rennt", "sieben voegel sehen die katze"]
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.5}
SIZES |= {f"{s}_{key}": 2 for s in ("encoder", "decoder") for key in ("attention_heads", "ffn_dim")}


def byt5(_):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return hf.ByT5Tokenizer(), hf.T5Config(vocab_size=384, decoder_start_token_id=0, **sizes)


def opus_mt(folder):
    pieces = ["</s>", "<unk>", "<pad>"]
    for name, lines in ("source", SOURCES), ("target", TARGETS):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            vocab_size=45,
            model_type="bpe",
            num_threads=1,
            minloglevel=2,
        )
        (folder / f"{name}.spm").write_bytes(model.getvalue())
        pieces += sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).id_to_piece(
            list(range(3, 45))
        )
    ids = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
    (folder / "ids.json").write_text(json.dumps(ids))
    tokenizer = hf.MarianTokenizer(
        *(str(folder / f) for f in ("source.spm", "target.spm", "ids.json"))
    )
    ends = {"pad_token_id": 2, "decoder_start_token_id": 2, "eos_token_id": 0}
    return tokenizer, hf.MarianConfig(vocab_size=len(ids), **ends, **SIZES)


def nllb(_):
    tokenizer = hf.NllbTokenizer(vocab={piece: i for i, piece in enumerate(PIECES)}, merges=[])
    return tokenizer, hf.M2M100Config(vocab_size=len(tokenizer), **SIZES)


def mbart(_):
    tokenizer = hf.MBartTokenizer(vocab=[(piece, -1.0) for piece in PIECES])
    return tokenizer, hf.MBartConfig(vocab_size=len(tokenizer), **SIZES)


CASES = [
    (byt5, {}),
    (opus_mt, {}),
    (nllb, {"src_lang": "deu_Latn", "tgt_lang": "ces_Latn"}),
    (mbart, {"src_lang": "de_DE", "tgt_lang": "cs_CZ"}),
]


def saved(make, folder, **languages):
    tokenizer, config = make(folder)
    torch.manual_seed(0)
    model = hf.AutoModelForSeq2SeqLM.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, hf.AutoTokenizer.from_pretrained(folder, **languages)


def sentence_task(folder, **settings):
    rows = (f"{text},{i % 2}\n" for i, text in enumerate(SOURCES))
    (path := folder / "texts.csv").write_text("text,label\n" + "".join(rows))
    task = {"kind": "sentence", "train": path, "val": path, "overlap": "keep"}
    task |= {"pool_type": "mean", **settings}
    return {"model": folder, "tasks": {"t": task}, "project_dir": folder / "runs", "cuda": -1}


@pytest.mark.parametrize(("make", "languages"), CASES)
def test_a_sentence_has_transformers_own_vectors(make, languages, tmp_path):
    model, tokenizer = saved(make, tmp_path, **languages)
    task = sentence_task(tmp_path, src_lang=languages.get("src_lang", "none"))
    found = probing.get_vectors("t", **task, cache_dtype="fp32").layers[1]
    for text, vector in zip(SOURCES, found, strict=True):
        own = model.get_encoder()(**tokenizer(text, return_tensors="pt")).last_hidden_state
        np.testing.assert_allclose(vector, own[0].mean(dim=0).detach(), atol=1e-4)


@pytest.mark.parametrize(("make", "languages"), CASES)
def test_translation_has_transformers_own_loss_and_search(make, languages, tmp_path):
    model, tokenizer = saved(make, tmp_path, **languages)
    encoder = tiny.load(tmp_path)
    corpus = GivenCorpus([TranslationRecord(SOURCES[0], TARGETS[0], "")])
    task = TranslationTask("t", corpus, TranslationSettings(beam_size=1, **languages), encoder)
    assert not [notice for notice in task.notices if "_lang" in notice]
    translator = task.build_translator(encoder).eval()
    found = translator(task.batch(task.splits["test"], np.arange(1)), encoder)
    inputs = tokenizer(SOURCES[0], text_target=TARGETS[0], return_tensors="pt")
    torch.testing.assert_close(
        found["loss"][0], model(**inputs).loss * inputs.pop("labels").numel()
    )

    key = {nllb: "forced_bos_token_id", mbart: "decoder_start_token_id"}.get(make)
    start = {key: tokenizer.convert_tokens_to_ids(languages["tgt_lang"])} if key else {}
    own = model.generate(**inputs, **start, max_new_tokens=inputs["input_ids"].shape[1] + 50)
    sources = {key: inputs[key] for key in ("input_ids", "attention_mask")}
    assert translator.translate(sources, 512)[0, : own.shape[1] - 1].tolist() == own[0, 1:].tolist()
    save_encoder(encoder, [translator], tmp_path / "trained")  # which remembers its languages
    settings = TranslationSettings(beam_size=1), DeviceSettings(cuda=-1)
    (line,) = translate(str(tmp_path / "trained"), SOURCES[:1], *settings, 100)
    assert line.split() == tokenizer.decode(own[0], skip_special_tokens=True).split()


def test_texts_of_no_stated_language_are_refused(tmp_path):
    saved(nllb, tmp_path)

    def notices(**settings):
        results = probing.run(**sentence_task(tmp_path, **settings), max_epochs=1)
        return [notice for notice in results.tasks["t"]["notices"] if "src_lang" in notice]

    with pytest.raises(UserError, match="eng_Latn; set src_lang"):
        notices()
    assert notices(src_lang="deu_Latn") == []
    with pytest.raises(UserError, match="did you mean 'deu_Latn'"):
        notices(src_lang="deu_latin")


@pytest.mark.parametrize("make", [byt5, opus_mt])
def test_words_and_pairs_are_split_as_the_tokenizer_splits_them(make, tmp_path):
    tokenizer = make(tmp_path)[0]
    pieces, words = PieceEncoder(tokenizer), SOURCES[0].split()
    ids, bounds = pieces.encode_words(words)
    assert ids == tokenizer(SOURCES[0])["input_ids"]
    assert [tokenizer.decode(ids[a:b]).strip() for a, b in pairwise(bounds)] == words
    end = [tokenizer.eos_token_id]
    first, second = (tokenizer.encode(text, add_special_tokens=False) for text in SOURCES[:2])
    assert pieces.encode_texts(SOURCES[:1], SOURCES[1:2], 99)[0].ids == first + end + second + end
    assert tokenizer.eos_token_id not in pieces.encode_words(["a", "</s>"])[0][:-1]
    with pytest.raises(UserError, match="question answering"):
        pieces.encode_with_offsets("a")


@pytest.mark.parametrize("splits_first", [False, True])
def test_offsets_keep_a_words_first_letter(splits_first):
    backend, text = Tokenizer(models.BPE()), "the owl  sees a badger"
    steps = [pre_tokenizers.Whitespace()] * splits_first + [pre_tokenizers.ByteLevel()]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    backend.train_from_iterator(SOURCES, trainers.BpeTrainer(show_progress=False))
    backend.post_processor = processors.Sequence([processors.ByteLevel()] * (2 - splits_first))
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")
    _, offsets = PieceEncoder(tokenizer).encode_with_offsets(text)
    assert [text[start:end] for start, end in offsets if end > start] == text.split()


def test_mistral_commons_tokenizer_is_converted_and_keeps_its_ids(tmp_path, monkeypatch):
    specials = ["<unk>", "<s>", "</s>", "<pad>"]
    pieces = [*(bytes([byte]) for byte in range(256)), b"ow"]
    tekken = {
        "config": {"pattern": r" ?\w+", "version": "v7"},
        "special_tokens": [{"rank": i, "token_str": each} for i, each in enumerate(specials)],
        "vocab": [{"token_bytes": base64.b64encode(piece).decode()} for piece in pieces],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))

    class MistralCommonBackend:
        """What transformers gives where mistral-common is installed."""

        _tokenizer_path = tmp_path / "tekken.json"
        all_special_ids = range(4)

        def __len__(self):
            return 261

    monkeypatch.setattr(
        hf.AutoTokenizer, "from_pretrained", lambda *_, **__: MistralCommonBackend()
    )
    ids, _ = PieceEncoder(load_tokenizer(str(tmp_path))).encode_words(["owl"])
    assert list(ids) == [1, 4 + 256, 4 + ord("l")]
