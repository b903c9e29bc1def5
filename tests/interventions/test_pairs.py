"""Minimal pairs, against a plain script that scores each sentence alone."""

import json

import pytest
import torch
import transformers as hf

import probing
from probing.activations.language import LanguageModel
from probing.activations.tree_attention import TreePass
from probing.encoder import loading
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


@torch.no_grad()
def alone(network, pairs):
    """Each sentence's score, by transformers."""
    tokenizer = decoders.tokenizer(adds_start=True)
    sentences = [torch.tensor([tokenizer(text).input_ids]) for pair in pairs for text in pair]
    return [-float(network(ids, labels=ids).loss) * (ids.shape[1] - 1) for ids in sentences]


def scores_of(linear, pairs, **settings):
    rows = [{"sentence_good": good, "sentence_bad": bad} for good, bad in pairs]
    return scored(linear, block={"val": rows}, **settings)[1]


def test_no_ending_leaks_into_the_other_through_a_convolution(linear):
    """Only one pair has two endings. It is neither long nor short, nor drawn at random."""
    pairs = [(f"{'o' * size}a", f"{'o' * size}b") for size in range(1, 40)]
    pairs[7] = ("we sing it", "we hum it")
    torch.manual_seed(0)
    config = hf.Lfm2Config(**decoders.GATED, layer_types=["conv", "full_attention", "conv"])
    network = hf.Lfm2ForCausalLM(config).eval()
    found = scores_of(linear, pairs, model=network, tokenizer=decoders.tokenizer())
    assert found == pytest.approx(alone(network, pairs), abs=1e-3)


@pytest.mark.parametrize("broken_beyond", [30, 1000])
def test_a_shortcut_is_left_if_it_fails_for_long_rows(linear, monkeypatch, broken_beyond):
    pairs = [(f"{'o' * size} up a", f"{'o' * size} on") for size in range(1, 20)]
    pairs[7] = ("o" * 40 + "a", "o" * 40 + "b")
    inputs, answer, ways = TreePass.inputs, LanguageModel.answer, []

    def broken(self):
        given = inputs(self)
        given["position_ids"].clamp_(max=broken_beyond)
        return given

    monkeypatch.setattr(TreePass, "inputs", broken)
    monkeypatch.setattr(LanguageModel, "answer", lambda *a: ways.append(a[-1]) or answer(*a))
    assert scores_of(linear, pairs) == pytest.approx(alone(decoders.model(), pairs), abs=1e-3)
    assert {way.is_tree for way in ways} == {broken_beyond == 1000}


def test_a_sentence_keeps_the_rotary_frequencies_of_its_own_length(linear):
    """With its start token, a sentence of 32 letters is the first beyond the switch."""
    pairs = [("a cat", "an owl"), ("o" * 31, "o" * 30 + "ab"), ("so " * 14 + "on", "so it is")]
    network = decoders.switching()
    found = scores_of(linear, pairs, model=network, tokenizer=decoders.tokenizer())
    assert found == pytest.approx(alone(network, pairs), abs=1e-3)


def test_weights_that_were_rounded_on_loading_are_read_again(linear, monkeypatch):
    monkeypatch.setattr(loading, "_LARGE", 1)
    expected = alone(decoders.model(), PAIRS)
    assert scored(linear, precision="bf16")[1] == pytest.approx(expected, abs=1e-3)


def test_a_model_without_its_head_is_refused(linear, bert):
    with pytest.raises(probing.UserError, match="no trained language-model head"):
        scored(linear, model=bert)


@torch.no_grad()
def test_only_what_follows_a_prompt_or_a_chat_is_scored(linear):
    chat = [{"role": "user", "content": "Who naps?"}]
    rows = [
        {"question": "The one who naps is", "sentence_good": " the cat", "sentence_bad": "the owl"},
        {"question": chat, "sentence_good": "the cat", "sentence_bad": "an owl"},
    ]
    network, tokenizer = decoders.model(), decoders.tokenizer()
    rendered = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    expected = []
    for prompt, endings in (
        ("<s>The one who naps is", (" the cat", " the owl")),
        (rendered, ("the cat", "an owl")),
    ):
        for ending in endings:
            ids = torch.tensor([tokenizer(prompt + ending).input_ids])
            labels = ids.clone()
            labels[0, : -len(ending)] = -100  # a piece is a byte
            expected.append(-float(network(ids, labels=labels).loss) * len(ending))
    assert scored(linear, block={"val": rows})[1] == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def test_a_masked_model_sees_the_prompt_and_scores_what_follows(linear):
    torch.manual_seed(0)
    network, tokenizer = hf.BertForMaskedLM(tiny.CONFIGS["bert"]()).eval(), tiny.tokenizer()
    ids = tokenizer("the red [MASK]", return_tensors="pt").input_ids
    scores = network(ids).logits[0, -2].log_softmax(0)
    expected = scores[tokenizer.convert_tokens_to_ids(["cat", "dog"])].tolist()
    rows = [{"before": "the red", "sentence_good": "cat", "sentence_bad": "dog"}]
    block = {"val": rows, "prompt_column": "before"}
    _, found = scored(linear, model=network, tokenizer=tokenizer, block=block)
    assert found == pytest.approx(expected, abs=1e-4)


def test_pairs_are_selected_grouped_and_broken_down(linear):
    """Each item has five pairs that differ only in their endings, and `where` keeps four."""
    rows = [
        {
            "sentence_good": f"{good} {item}{ending}",
            "sentence_bad": f"{bad} {item}{ending}",
            "item": item,
            "side": "left" if item < 3 else "right",
            "kept": ending != "e",
        }
        for item, (good, bad) in enumerate([("a", "a long one"), ("a long one", "a")] * 3)
        for ending in "abcde"
    ]
    block = {"val": rows, "where": {"kept": True}, "breakdowns": ["side"]}
    (alone,) = scored(linear, block=block)[0].results
    (grouped,) = scored(linear, block=block | {"group_column": "item"})[0].results
    # The shorter sentence is the likelier one.
    assert (alone["n"], alone["metrics"]["accuracy"]) == (24, 0.5)
    bins = {x["bin"]: (x["n"], x["metrics"]["accuracy"]) for x in alone["breakdowns"]["side"]}
    assert bins == {"left": (12, pytest.approx(2 / 3)), "right": (12, pytest.approx(1 / 3))}
    assert grouped["interval"][0] < alone["interval"][0] - 0.1


@torch.no_grad()
def test_the_rest_of_a_word_ends_where_the_tokenizer_says(linear):
    """To BERT's tokenizer each Han character is a word, and a vowel sign doesn't end one."""
    pieces = ["猫", "跑", "了", "क", "##ा", "##म"]
    tokenizer = tiny.tokenizer([*tiny.VOCABULARY[:5], *pieces], do_lower_case=False)
    torch.manual_seed(0)
    config = tiny.CONFIGS["bert"]()
    config.initializer_range = 0.3
    network = hf.BertForMaskedLM(config).eval()

    def score(text, masks):
        ids = torch.tensor(tokenizer(text).input_ids)
        given = ids.where(~torch.tensor(masks).bool(), tokenizer.mask_token_id)
        return float(network(given).logits.log_softmax(-1)[[0, 1, 2], [1, 2, 3], ids[1:4]].sum())

    apart = score("猫跑了", [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]])
    together = score("काम", [[0, 1, 1, 1, 0], [0, 0, 1, 1, 0], [0, 0, 0, 1, 0]])
    block = {"val": [{"sentence_good": "猫跑了", "sentence_bad": "काम"}], "mask_rest_of_word": 1}
    _, found = scored(linear, model=network, tokenizer=tokenizer, block=block)
    assert found == pytest.approx([apart, together], abs=1e-4)


def test_without_a_start_token_a_pair_may_not_differ_in_its_first_piece(linear):
    tokenizer = decoders.tokenizer()
    tokenizer.bos_token = tokenizer.eos_token = None
    with pytest.raises(probing.UserError, match=r"row 1.*differ in their first piece"):
        scored(linear, model=decoders.model(), tokenizer=tokenizer)
