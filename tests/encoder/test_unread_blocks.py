"""A large model's blocks above the last one read stay in their file."""

import numpy as np
import pytest
import torch
import transformers

import probing
from probing.core.site import Site
from probing.encoder import lazy, loading
from probing.encoder.settings import EncoderSettings
from probing.encoder.spread import is_spread
from tests import decoders, tiny

ROWS = [row | {"text": f"a shared beginning {row['text']}"} for row in decoders.statements(24)]
TASK = {"kind": "sentence", "train": ROWS[:16], "val": ROWS[16:]}


def in_bf16(family, folder, **options):
    decoders.model(family).bfloat16().save_pretrained(folder, **options)
    decoders.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def large(monkeypatch):
    """Any model counts as large. The list gets each that is loaded whole."""
    monkeypatch.setattr(loading, "_LARGE", 0)
    wholes = []

    def load(*arguments):
        wholes.append(loading.load_encoder(*arguments))
        return wholes[-1]

    monkeypatch.setattr(lazy, "load_encoder", load)
    return wholes


@pytest.mark.parametrize("family", ["llama", "neox", "opt", "gemma"])
def test_the_lower_blocks_stand_for_the_whole_model_until_it_is_needed(family, large, tmp_path):
    folder = in_bf16(family, tmp_path / "model", max_shard_size="20KB")
    settings = EncoderSettings(input_module=str(folder))
    cpu = torch.device("cpu")
    encoder = lazy.open_frozen(settings, "fp32", cpu, 0, None, tmp_path / "cache", [Site(1)])
    whole = tiny.load(folder)
    assert encoder.fingerprint() == whole.fingerprint()
    lower = encoder.giving([Site(0), Site(1)])
    assert not large and not is_spread(lower)
    upper = [name for name, _ in whole.named_parameters() if "layers.1." in name or ".2." in name]
    assert {*dict(whole.named_parameters())} - {*dict(lower.named_parameters())} == {*upper}
    assert not any(path.is_file() for path in tmp_path.glob("cache/**/*"))
    batch = {"input_ids": torch.arange(5, 12)[None], "attention_mask": torch.ones(1, 7) > 0}
    for site in Site(1), Site(3):
        vectors = encoder.giving([site])(batch, [site])[site.name]
        assert torch.equal(vectors, whole(batch, [site])[site.name])
    assert len(large) == 1


def test_a_run_that_loads_only_them_has_the_whole_models_store_and_scores(
    large, tmp_path, monkeypatch
):
    folder = in_bf16("llama", tmp_path / "model")
    settings = {"model": folder, "tasks": {"t": TASK}, "cuda": -1, "precision": "fp32"}
    settings |= {"classifier": "log_reg", "layers": [2], "sites": ["residual", "mlp"], "l2": 0.1}
    lower = probing.run(**settings, project_dir=tmp_path / "lower")
    warm = probing.get_vectors(
        "t", **settings | {"layers": [1], "sites": ["heads"]}, project_dir=tmp_path / "lower"
    )
    assert not large
    monkeypatch.setattr(loading, "_LARGE", np.inf)
    whole = probing.run(**settings, project_dir=tmp_path / "whole")
    assert len(large) == 1
    assert lower.results == whole.results
    stores = [
        [p.parent.name for p in tmp_path.glob(f"{n}/_cache/*/store.json")]
        for n in ("lower", "whole")
    ]
    assert stores[0] == stores[1] != []
    plain = probing.get_vectors(
        "t", **settings | {"layers": [1], "sites": ["heads"]}, project_dir=tmp_path / "whole"
    )
    assert plain.layers.keys() == warm.layers.keys()
    assert all(np.array_equal(plain.layers[key], warm.layers[key]) for key in plain.layers)


def test_a_model_that_changes_its_weights_as_it_runs_is_loaded_whole(large, tmp_path):
    config = transformers.RwkvConfig(
        vocab_size=260, hidden_size=16, num_hidden_layers=3, rescale_every=1
    )
    transformers.RwkvForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    decoders.tokenizer().save_pretrained(tmp_path)
    settings = EncoderSettings(input_module=str(tmp_path))
    cpu = torch.device("cpu")
    encoder = lazy.open_frozen(settings, "fp32", cpu, 0, None, tmp_path / "cache", [Site(1)])
    assert encoder.fingerprint() == tiny.load(tmp_path).fingerprint()
