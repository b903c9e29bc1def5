"""Whether one architecture's vectors are those that transformers gives each text alone.

It is loaded by name and from memory. A refusal is right only where transformers itself has no
vector for each piece, needs more than text, or lacks a package.
"""

import string
from typing import Any

import numpy as np
import torch
import transformers as hf
from plain_states import own_states
from run_inputs import stored_difference
from small_models import VOCABULARY_SIZE, build_small, decoder_architectures, model_class

from probing.core.ragged import RaggedBuilder
from probing.core.site import LEXICAL, Site
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.encoder.library import one_line
from probing.encoder.loading import adopt_encoder, load_encoder
from probing.encoder.settings import EncoderSettings
from probing.errors import UserError

TOLERANCE = 1e-3
"""Of a layer's largest value."""
LENGTHS = (5, 9, 9, 30)
LONGEST = 150
"""One more text is as long as the model's limit, or as this."""
NEEDS_MORE_THAN_TEXT = {
    *("bros", "fastspeech2_conformer", "fastspeech2_conformer_with_hifigan", "grounding-dino"),
    *("idefics", "kyutai_speech_to_text", "lxmert", "mm-grounding-dino", "pi0", "pi05"),
    *("tvp", "udop", "vilt", "gemma4_assistant", "gemma4_unified_assistant", "voxtral_realtime"),
}
"""Any other model that transformers can't run was shrunk badly, and counts as not built."""

RIGHT, NOT_BUILT, WRONG = "right", "not built", "WRONG"
NO_VECTORS, NOT_TEXT, NO_PACKAGE = (
    f"refused: {why}" for why in ("no vector a piece", "needs more than text", "missing package")
)
REASONS = {NO_VECTORS: "no single vector", NOT_TEXT: "can't run on text alone"}
"""What a refusal must say."""


def make_tokenizer() -> Any:
    pieces = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *string.ascii_lowercase]
    return hf.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)})


def text(length: int, seed: int) -> list[int]:
    return [0, *np.random.default_rng(seed).integers(5, VOCABULARY_SIZE // 2, length - 2), 2]


@torch.no_grad()
def difference(encoder: Encoder, texts: list[list[int]], truth: list[Any]) -> str | None:
    """How the encoder's vectors for one padded batch differ from each text's own, if they do."""
    if encoder.depth != len(truth[0]) - 1:
        return f"{encoder.depth + 1} layers, and not {len(truth[0])}"
    rows = RaggedBuilder()
    for ids in texts:
        rows.append(ids)
    batch = Texts(rows.build()).batch(np.arange(len(texts)))
    for layers in range(encoder.depth + 1), [0]:  # the second stops early
        found = encoder(batch, [LEXICAL, *map(Site, layers)])
        for layer in layers:
            for row, states in enumerate(truth):
                own = states[layer]
                error = (found[Site(layer).name][row, : len(own)] - own).abs().max()
                if not error <= TOLERANCE * own.abs().max():
                    share = error / own.abs().max()
                    return f"layer {layer} of a text of {len(own)} is off by {share:.2%}"
    return None


def judge_encoder(model_type: str, folder: str) -> tuple[str, str]:
    """A verdict, and its details."""
    texts = [text(length, seed) for seed, length in enumerate(LENGTHS)]
    model, expected, failure = None, NOT_BUILT, ""
    for model in build_small(model_type, model_class(model_type), folder):
        try:
            if isinstance(model, Exception):
                raise model
            states = own_states(model, texts[-1])
            if states and not all(each.isfinite().all() for each in states):
                raise ValueError("its own vectors aren't finite")
            expected = RIGHT if states else NO_VECTORS
            break
        except Exception as error:
            failure = failure or f"{type(error).__name__}: {one_line(error)}"
            if isinstance(error, ImportError):
                return NO_PACKAGE, failure
            if model_type in NEEDS_MORE_THAN_TEXT and error is not model:
                expected = NOT_TEXT
                break
    if expected == NOT_BUILT:
        return NOT_BUILT, failure

    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(f"{folder}/tokenizer")
    try:
        named = load_encoder(EncoderSettings(input_module=folder, tokenizer=f"{folder}/tokenizer"))
    except UserError as error:
        is_due = expected != RIGHT and REASONS[expected] in str(error)
        return expected if is_due else WRONG, str(error).replace(folder, "")
    if expected != RIGHT:
        return WRONG, f"it should be {expected}"
    texts.append(text(min(named.windows.size, LONGEST), len(texts)))
    truth = [own_states(model, ids) for ids in texts]
    adopted = adopt_encoder(model, tokenizer)
    if wrong := difference(named, texts, truth) or difference(adopted, texts[:2], truth[:2]):
        return WRONG, wrong
    has_its_own_run = named.windows.causal and decoder_architectures([model_type])
    if not has_its_own_run and (wrong := stored_difference(model, tokenizer, folder)):
        return WRONG, wrong
    if notices := [*named.notices, *adopted.notices]:
        return WRONG, f"a stock model has the notice: {notices[0]}"
    for found in named.alterations, adopted.alterations:
        if altered := [*found.described, *found.code]:
            return WRONG, f"a stock model counts as altered: {altered[0]}"
    together = named.batching.together
    return RIGHT, "" if together == "all" else f"texts in one pass: {together}"
