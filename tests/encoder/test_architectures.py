"""Architectures that once misled, by the script that checks them all against transformers."""

import importlib

import pytest

from tests.processes import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("check_architectures")


def test_a_model_that_hides_its_decoder_is_read_at_its_encoder(script):
    assert script.judge(("diffusion_gemma", "vectors"))[0] == "right"


def test_what_a_model_keeps_for_generating_is_no_alteration(script):
    assert script.judge(("qwen2_5_omni_thinker", "vectors"))[0] == "right"


@pytest.mark.parametrize(
    "model_type",
    [
        "xlm",  # It has no blocks, but a list for each of their parts.
        "reformer",  # Its blocks give named tuples, and its cache has a name of its own.
        "blip-2",  # Only its language model runs without an image.
    ],
)
def test_a_decoders_pairs_erasure_and_steering_are_a_plain_scripts(script, model_type):
    assert script.judge((model_type, "decoders"))[:2] == ("right", "")
