"""Minimal pairs, against a plain script that scores each sentence alone."""

import json

import pytest
import torch
import transformers as hf

import probing
from tests import decoders, tiny

PAIRS = [
    ("the cat and the dog", "the cat of the dog"),
    ("red bird", "blue bird"),
    ("the dog", "the dog run"),
    ("cat xyz run", "cat"),
    ("the bird", "the bird"),
]
ROWS = [{"sentence_good": good, "sentence_bad": bad} for good, bad in PAIRS]


def scored(linear, **settings):
    tasks = {"t": {"kind": "pairs", "val": ROWS, **settings.pop("block", {})}}
    results = probing.run(**linear | settings, tasks=tasks, write_preds="val")
    lines = (results.folder / "t_val.json").read_text().splitlines()
    return results, [score for line in lines for score in json.loads(line)["preds"].values()]


@torch.no_grad()
@pytest.mark.parametrize("adds_start", [False, True])
@pytest.mark.parametrize("family", ["llama", "gpt2", "bloom", "opt"])
def test_a_decoder_sums_log_probabilities_after_one_start_token(linear, family, adds_start):
    network, expected = decoders.model(family), []
    for text in (text for pair in PAIRS for text in pair):
        ids = torch.tensor([[0, *decoders.tokenizer()(text).input_ids]])
        expected.append(-float(network(ids, labels=ids).loss) * (ids.shape[1] - 1))
    results, found = scored(linear, model=network, tokenizer=decoders.tokenizer(adds_start))
    assert found == pytest.approx(expected, abs=1e-3)
    (row,) = results.results
    wins = sum(good > bad for good, bad in zip(expected[::2], expected[1::2], strict=True))
    assert (row["layer"], row["metrics"]["accuracy"]) == ("top", (wins + 0.5) / 5)
    assert any("1 of 5 pairs are ties" in notice for notice in results.tasks["t"]["notices"])


@torch.no_grad()
@pytest.mark.parametrize("rest_of_word", [False, True])
def test_a_masked_model_sums_each_piece_masked_in_turn(linear, tmp_path, rest_of_word):
    torch.manual_seed(0)
    network, tokenizer = hf.BertForMaskedLM(tiny.CONFIGS["bert"]()).eval(), tiny.tokenizer()
    network.save_pretrained(tmp_path / "mlm")
    tokenizer.save_pretrained(tmp_path / "mlm")
    expected = []
    for text in (text for pair in PAIRS for text in pair):
        encoded, total = tokenizer(text), 0
        words = encoded.word_ids()
        for i in range(1, len(words) - 1):
            ids = torch.tensor([encoded.input_ids])
            hidden = [j for j in range(i, len(words)) if words[j] == words[i]]
            ids[0, hidden if rest_of_word else i] = tokenizer.mask_token_id
            total += float(network(ids).logits[0, i].log_softmax(0)[encoded.input_ids[i]])
        expected.append(total)
    results, found = scored(
        linear, model=tmp_path / "mlm", block={"mask_rest_of_word": rest_of_word}
    )
    assert found == pytest.approx(expected, abs=1e-4)
    assert f"scoring:pll-{'word' if rest_of_word else 'piece'}" in results.results[0]["signature"]


def test_half_precision_leaves_the_scores_alone(linear):
    assert scored(linear, precision="bf16")[1] == scored(linear)[1]


def test_a_model_without_its_head_is_refused(linear, bert):
    with pytest.raises(probing.UserError, match="no trained language-model head"):
        scored(linear, model=bert)
