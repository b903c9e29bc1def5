import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from probing.core.ragged import RaggedBuilder
from probing.core.site import LEXICAL, Site
from probing.encoder import loading
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.encoder.settings import EncoderSettings
from probing.encoder.view import pool
from probing.encoder.windows import Windows
from probing.errors import UserError
from tests import tiny

every_family = pytest.mark.parametrize("family", tiny.CONFIGS)


def batch_of(*lengths):
    """Texts that depend on their length alone."""
    rows = RaggedBuilder()
    for length in lengths:
        rows.append([2, *np.random.default_rng(length).integers(5, 300, length - 2).tolist(), 3])
    return Texts(rows.build()).batch(np.arange(len(lengths)))


def library_states(family, ids):
    model = tiny.model(family)
    backbone = model.get_encoder() if model.config.is_encoder_decoder else model
    return backbone(input_ids=ids, output_hidden_states=True).hidden_states


@every_family
def test_layers_are_the_librarys_hidden_states_however_few_are_asked_for(family, tmp_path):
    encoder, batch = tiny.load(tiny.save_model(family, tmp_path)), batch_of(9)
    assert (encoder.depth, encoder.windows.size) == (2, 64)
    assert encoder.windows.causal == (family in ("gpt2", "llama"))
    for layer, expected in enumerate(library_states(family, batch["input_ids"])):
        torch.testing.assert_close(encoder(batch, [Site(layer)])[f"layer{layer}"], expected)


@every_family
def test_a_text_has_the_same_vectors_beside_longer_ones(family):
    encoder = Encoder(tiny.model(family), tiny.tokenizer(padding_side="left", pad_token=None))
    together = batch_of(7, 64, 150, 30)
    states = encoder(together, [LEXICAL, Site(0), Site(2)])
    for row, length in enumerate((7, 64, 150, 30)):
        alone = batch_of(length)
        for key, expected in encoder(alone, [LEXICAL, Site(0), Site(2)]).items():
            torch.testing.assert_close(states[key][row, :length], expected[0], atol=2e-5, rtol=0)
            for pooling in ("mean", "max", "first", "final"):
                torch.testing.assert_close(
                    pool(states[key], together["attention_mask"], pooling)[row],
                    pool(expected, alone["attention_mask"], pooling)[0],
                    atol=2e-5,
                    rtol=0,
                )


def test_poolings_by_hand():
    hidden = torch.tensor([[[1.0, -4], [3, -6], [99, 99]]])
    mask = torch.tensor([[True, True, False]])
    expected = {"mean": [2, -5], "max": [3, -4], "first": [1, -4], "final": [3, -6]}
    assert {name: pool(hidden, mask, name)[0, 0].tolist() for name in expected} == expected
    assert all(pool(hidden.half(), mask & False, name).isfinite().all() for name in expected)


def test_layers_above_the_last_one_needed_do_not_run(bert):
    encoder, calls = tiny.load(bert), []
    for number, block in enumerate(encoder.model.encoder.layer, start=1):
        block.register_forward_hook(lambda *_, number=number: calls.append(number))
    encoder(batch_of(5), [Site(0), Site(1)])
    encoder(batch_of(5), [LEXICAL])
    assert calls == [1]


def test_the_lexical_layer_has_no_positions():
    batch = batch_of(9)
    bert, gpt2 = tiny.model("bert"), tiny.model("gpt2")
    expected = bert.embeddings.LayerNorm(bert.embeddings.word_embeddings(batch["input_ids"]))
    assert torch.equal(Encoder(bert, tiny.tokenizer())(batch, [LEXICAL])["lexical"], expected)
    found = Encoder(gpt2, tiny.tokenizer())(batch, [LEXICAL])["lexical"]
    assert torch.equal(found, gpt2.wte(batch["input_ids"]))


def test_a_long_texts_vectors_come_from_whole_windows(bert):
    batch = batch_of(140)
    ids, found = batch["input_ids"][0], tiny.load(bert)(batch, [Site(2)])["layer2"][0]
    # 138 pieces in windows of 62 that start at 0, 31, 62 and 76, each between [CLS] and [SEP].
    for start, position in (0, 0), (0, 20), (31, 60), (62, 92), (76, 130), (76, 139):
        window = torch.cat([ids[:1], ids[1 + start : 63 + start], ids[-1:]])
        expected = library_states("bert", window[None])[2][0, position - start]
        torch.testing.assert_close(found[position], expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("specials", [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_every_position_is_read_from_itself_with_context(causal, specials):
    for length in range(1, 70):
        positions, window, column = Windows(16, *specials, causal).split(length)
        assert positions.shape[1] <= 16
        assert positions[window, column].tolist() == list(range(length))
        assert (column >= torch.arange(length).clamp(max=7 if causal else 3)).all()


def test_the_fingerprint_follows_weights_and_not_names(bert, tmp_path):
    same = tiny.save_model("bert", tmp_path / "same")
    other = tiny.save_model("bert", tmp_path / "other", seed=1)
    fingerprint = tiny.load(bert).fingerprint()
    assert tiny.load(same, encoder_dropout=0.4).fingerprint() == fingerprint
    assert tiny.load(other).fingerprint() != fingerprint


@every_family
def test_encoder_dropout_replaces_every_inner_rate(family, tmp_path):
    folder, batch = tiny.save_model(family, tmp_path), batch_of(20)
    for rate in 0, 0.3:
        encoder = tiny.load(folder, encoder_dropout=rate).train()
        first, second = (encoder(batch, [Site(2)])["layer2"] for _ in range(2))
        assert torch.equal(first, second) == (rate == 0)


def test_a_saved_t5_encoder_loads_without_its_decoder(tmp_path):
    hf.T5EncoderModel(tiny.CONFIGS["t5"]()).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert tiny.load(tmp_path)(batch_of(5), [Site(2)])["layer2"].shape == (1, 5, 32)


def test_what_would_be_random_or_absent_is_refused(tmp_path):
    with pytest.raises(UserError, match="can't be loaded"):
        tiny.load(tmp_path)
    tiny.model().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="tokenizer"):
        tiny.load(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    kept = {name: w.clone() for name, w in weights.items() if "layer.1.output" not in name}
    save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="would be random"):
        tiny.load(tmp_path)


def test_large_frozen_models_load_in_half_precision(bert, monkeypatch):
    def dtype(precision):
        return loading.load_encoder(EncoderSettings(input_module=str(bert)), precision).model.dtype

    assert dtype("bf16") == torch.float32
    monkeypatch.setattr(loading, "_LARGE", 1000)
    assert [dtype(p) for p in ("bf16", "fp16", "auto")] == [
        torch.bfloat16,
        torch.float16,
        torch.float32,
    ]
    monkeypatch.setattr(loading, "device_memory", lambda _: 100_000)
    assert [dtype(p) for p in ("auto", "fp32")] == [torch.bfloat16, torch.float32]
