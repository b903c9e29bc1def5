"""Tiny random models, and tasks on them, that need no download."""

import json
import string

import torch
import transformers as hf

from probing.config.build import load_config
from probing.encoder.loading import load_encoder
from probing.encoder.settings import EncoderSettings
from probing.experiment.building import build_tasks
from probing.experiment.preflight import preflight
from probing.hocon.parse import dump
from probing.probes.recipe import build_probe

WORDS = ["cat", "dog", "bird", "run", "walk", "jump", "red", "blue", "green", "the", "and", "of"]
WORDS += [f"w{number}" for number in range(300)]
_CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *_CHARACTERS]
VOCABULARY += [f"##{character}" for character in _CHARACTERS]

_SIZE = {"vocab_size": len(VOCABULARY), "pad_token_id": 1}
_BERT = _SIZE | {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_BERT |= {"intermediate_size": 48, "max_position_embeddings": 64}
_ENDS = {"decoder_start_token_id": 2, "eos_token_id": 3}
CONFIGS = {
    "bert": lambda: hf.BertConfig(**_BERT),
    "roberta": lambda: hf.RobertaConfig(**_BERT | {"max_position_embeddings": 66}),
    "albert": lambda: hf.AlbertConfig(**_BERT, embedding_size=16),
    "electra": lambda: hf.ElectraConfig(**_BERT, embedding_size=16),
    "distilbert": lambda: hf.DistilBertConfig(
        **_SIZE, dim=32, n_layers=2, n_heads=2, hidden_dim=48, max_position_embeddings=64
    ),
    "gpt2": lambda: hf.GPT2Config(
        vocab_size=len(VOCABULARY), n_embd=32, n_layer=2, n_head=2, n_positions=64
    ),
    "llama": lambda: hf.LlamaConfig(**_BERT),
    "t5": lambda: hf.T5Config(
        **_SIZE, **_ENDS, d_model=32, d_kv=16, d_ff=48, num_layers=2, num_heads=2
    ),
    "bart": lambda: hf.BartConfig(
        **_SIZE,
        **_ENDS,
        **dict.fromkeys(("encoder_layers", "decoder_layers"), 2),
        **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2),
        **dict.fromkeys(("d_model", "encoder_ffn_dim", "decoder_ffn_dim"), 32),
        max_position_embeddings=64,
    ),
}


def tokenizer(vocabulary=VOCABULARY, **options):
    ids = {piece: i for i, piece in enumerate(vocabulary)}
    return hf.BertTokenizer(vocab=ids, model_max_length=64, **options)


def model(family="bert", seed=0):
    torch.manual_seed(seed)
    return hf.AutoModel.from_config(CONFIGS[family]()).eval()


def save_model(family, folder, seed=0):
    model(family, seed).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def load(folder, **settings):
    return load_encoder(EncoderSettings(input_module=str(folder), **settings))


def task_and_probe(folder, data_dir, name, overrides="", frozen=True):
    """A task, a probe on it with random weights and no dropout, and the encoder."""
    paths = dump({"input_module": str(folder), "data_dir": str(data_dir), "target_tasks": name})
    quiet = "classifier=mlp, classifier_dropout=0, classifier_hid_dim=8, encoder_dropout=0"
    config = load_config(["base.conf"], [paths, quiet, overrides.replace("MODEL", str(folder))])
    encoder, view = load_encoder(config.encoder), config.tasks[name].view
    task = build_tasks(config, preflight(config), encoder, {})[name]
    reading = task.readings(view, encoder)[-1]
    probe = build_probe(task, reading, 1, view, encoder.width, encoder, frozen)
    torch.manual_seed(0)
    for parameter in probe.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return task, probe, encoder


def write_edges(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def tagged(words, labels):
    """An edge JSON record with a label on each word."""
    targets = [{"span1": [i, i + 1], "label": label} for i, label in enumerate(labels)]
    return {"text": " ".join(words), "targets": targets}


def sentences(train, **more):
    """The keyword `tasks`, for one sentence task called t."""
    return {"t": {"kind": "sentence", "train": train, **more}}


def rows(results, condition="probe", split="val", **fields):
    wanted = {"condition": condition, "split": split, **fields}.items()
    return [row for row in results.results if all(row.get(k) == v for k, v in wanted)]


def scores(results, split="val", condition="probe", metric="f1"):
    """By layer, for a run with one task and one seed."""
    rows = (r for r in results.results if (r["split"], r["condition"]) == (split, condition))
    return {row["layer"]: row["metrics"][metric] for row in rows}
