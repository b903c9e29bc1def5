"""A GPT-2 whose weights are set by hand: it uses a noun's number, and only carries its colour.

A text is `the NOUN near the PLACE`. A noun such as `redcats` has its number and its colour in its
embedding. Block `COPYING_BLOCK` copies both to the pieces after it, and no other block does
anything. The output layer then reads the number alone: `are` and `yes` follow a plural, and `is`
and `no` a singular. The words `red` and `blue` stay equally likely.

So both can be decoded at the noun in every layer, and after it from layer `COPYING_BLOCK` up. But
only the number is used: at the noun below that layer, and at the last piece from it on.
"""

import itertools
import random

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

LAYERS = 3
COPYING_BLOCK = 2
NOUN_REGION = 1
LAST_REGION = 3
WIDTH = 256
STEMS = ("cat", "cow", "hen", "owl", "pig", "rat", "ant", "bee", "elk", "yak")
PLACES = ("barn", "pond", "tree", "gate", "hill", "road", "wall", "well")
VERBS = {"singular": "is", "plural": "are"}
COLOURS = ("red", "blue")
NOUNS = {
    (stem, colour, number): f"{colour}{stem}{'s' * (number == 'plural')}"
    for stem, colour, number in itertools.product(STEMS, COLOURS, VERBS)
}
WORDS = ["<s>", "<unk>", "the", "near", "is", "are", "no", "yes", "dog", "give"]
WORDS += [*COLOURS, *PLACES, *NOUNS.values()]

# Each feature is a pair of neighbouring coordinates, x and -x, so that a layer norm only scales it.
_NUMBER, _COLOUR, _IS_NOUN, _BALLAST = 0, 2, 4, 6
_FIRST_FREE = 8


def tokenizer():
    own = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    own.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"bos_token": "<s>", "eos_token": "<s>", "unk_token": "<unk>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=own, **special)


@torch.no_grad()
def model():
    sizes = {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": 4, "n_inner": 4, "n_positions": 32}
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(vocab_size=len(WORDS), tie_word_embeddings=False, **sizes, **ends)
    network = hf.GPT2LMHeadModel(config).eval()
    for name, weight in network.named_parameters():
        weight.fill_("ln_" in name and name.endswith("weight"))

    # Each word has a code of its own, and a constant that keeps every vector's length alike.
    embeddings = network.transformer.wte.weight
    codes = torch.randn(len(WORDS), WIDTH, generator=torch.Generator().manual_seed(0))
    codes = codes[:, _FIRST_FREE:]
    embeddings[:, _FIRST_FREE:] = 0.02 * (codes - codes.mean(dim=1, keepdim=True))
    _set(embeddings, _BALLAST, (WIDTH / 2) ** 0.5)
    for (stem, colour, number), noun in NOUNS.items():
        vector = embeddings[WORDS.index(noun)]
        vector[:] = embeddings[WORDS.index(NOUNS[stem, COLOURS[0], "singular"])]
        _set(vector, _NUMBER, 1 if number == "plural" else -1)
        _set(vector, _COLOUR, 1 if colour == COLOURS[1] else -1)
        _set(vector, _IS_NOUN, 1)

    # Head 0 attends to the noun. Its first two values are the noun's number and colour.
    attention = network.transformer.h[COPYING_BLOCK - 1].attn
    queries, keys, values = attention.c_attn.weight.split(WIDTH, dim=1)
    queries[_BALLAST, 0] = 4
    keys[_IS_NOUN, 0] = 4
    for column, feature in enumerate((_NUMBER, _COLOUR)):
        values[feature, column] = 1
        _set(attention.c_proj.weight[column], feature, 1)

    for word, sign in {"are": 1, "yes": 1, "is": -1, "no": -1}.items():
        _set(network.lm_head.weight[WORDS.index(word)], _NUMBER, sign)
    return network


def _set(vectors, feature, value):
    vectors[..., feature] = value
    vectors[..., feature + 1] = -value


def save(folder):
    model().save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def sentences():
    """Every text, with its `number`, its `colour`, and the `good` and the `bad` verb."""
    return [
        {"text": f"the {noun} near the {place}", "number": number, "colour": colour}
        | {"good": VERBS[number], "bad": VERBS[_other(number, VERBS)]}
        for (_, colour, number), noun in NOUNS.items()
        for place in PLACES
    ]


def swaps(feature):
    """Rows of a swap task in which the `number` differs, or the `colour`. Each is followed by its
    mirror, and no other row has either text."""
    rows = []
    for stem, place, held in itertools.product(STEMS, PLACES, range(2)):
        texts = []
        for varied in range(2):
            colour, number = (held, varied) if feature == "number" else (varied, held)
            noun = NOUNS[stem, COLOURS[colour], list(VERBS)[number]]
            kind = list(VERBS)[number] if feature == "number" else COLOURS[colour]
            texts.append(
                (["the", f" {noun}", " near", f" the {place}"], VERBS.get(kind, kind), kind)
            )
        rows.append([_row(*texts), _row(*texts[::-1])])
    random.Random(0).shuffle(rows)
    return [row for mirrors in rows for row in mirrors]


def _row(base, src):
    row = {}
    for side, (regions, label, kind) in {"base": base, "src": src}.items():
        row |= {side: regions, f"{side}_label": f" {label}", f"{side}_type": kind}
    return row


def _other(value, both):
    return next(each for each in both if each != value)
