"""Whether a run on one decoder gives the numbers of a plain script with hooks.

One run scores pairs, and erases a task's labels at every layer under two behaviours. Its stored
vectors, its erasers on the user's own model, and its probe's steering are then compared too.
"""

import json
import math
import re
import string
from functools import partial
from itertools import groupby
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers as hf
from encoder_check import (
    NEEDS_MORE_THAN_TEXT,
    NO_PACKAGE,
    NO_VECTORS,
    NOT_BUILT,
    NOT_TEXT,
    RIGHT,
    WRONG,
)
from plain_decoder import Place, PlainDecoder, edited
from plain_states import own_states
from run_inputs import LABELS, PAIRS, SENTENCES, run_settings, stored_difference, task_on_words
from small_models import build_small, language_model_class
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import probing
from probing.encoder.library import one_line
from probing.files import archive

TOLERANCE = 1e-3
"""In nats, for a sentence."""
LEAST_EFFECT = 5 * TOLERANCE
"""An edit that moves no sentence by this much couldn't be told from none."""
MOST_LAYERS = 8
"""The time grows with the square of their number."""

NOT_CAUSAL, SOME_LAYERS = "refused: no decoder", "right, but some layers' edits are refused"
REASONS = {
    "no single vector": NO_VECTORS,
    "can't run on text alone": NOT_TEXT,
    "gives a sentence no probability": NOT_CAUSAL,
}
"""What a refusal says, and its verdict. It is right only if the plain script fails too."""
UNSCORED = {*NEEDS_MORE_THAN_TEXT, "diffusion_gemma"}
"""The plain script is known to fail on these. DiffusionGemma's logits are those of its canvas."""
REFUSED = {"evolla", "prophetnet"}
"""The plain script scores these. But transformers' auto classes don't find Evolla's language model,
and ProphetNet's predicts from streams that are no layers."""
UNEDITED = {"blt"}
"""Its layers are of several stacks, so an edit of one needn't reach those above."""


class DifferenceError(Exception):
    pass


def make_tokenizer(start: str = "<s>") -> Any:
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *string.ascii_lowercase]
    backend = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(
        f"{start} $A", special_tokens=[(start, pieces.index(start))]
    )
    roles = ("bos_token", "pad_token", "eos_token", "unk_token")
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, **dict(zip(roles, pieces, strict=False))
    )


TOKENIZER = make_tokenizer()
IDS = {sentence: TOKENIZER(sentence).input_ids for sentence in SENTENCES}
FIRST_IDS = IDS[SENTENCES[0]]


@torch.no_grad()
def judge_decoder(model_type: str, folder: str) -> tuple[str, str]:
    """A verdict, and its details."""
    plain, failure, is_saved = None, "", False
    try:
        maker = language_model_class(model_type)
    except ImportError as error:
        return NO_PACKAGE, one_line(error)
    for model in build_small(model_type, maker, folder):
        try:
            if isinstance(model, Exception):
                raise model
            is_saved = True
            plain = PlainDecoder(model, FIRST_IDS)
            break
        except ImportError as error:
            return NO_PACKAGE, one_line(error)
        except Exception as error:
            failure = failure or f"{type(error).__name__}: {one_line(error)}"
            if is_saved and model_type in UNSCORED:
                break
    if plain is None and not (is_saved and model_type in UNSCORED):
        return NOT_BUILT, failure
    # CPM-Ant takes id 0 for padding, whatever the mask says.
    tokenizer = make_tokenizer("</s>") if model_type == "cpmant" else TOKENIZER
    tokenizer.save_pretrained(f"{folder}/tokenizer")
    try:
        if model_type in REFUSED:
            return _refusal(folder)
        if not (plain and plain.is_causal and (states := own_states(plain.model, FIRST_IDS))):
            return _refusal(folder)
        if len(states) - 1 > MOST_LAYERS:
            return NOT_BUILT, f"it still has {len(states) - 1} layers"
        return _compare(plain, states, folder)
    except DifferenceError as error:
        return WRONG, str(error)


def _run(folder: str, layers: list[int]) -> Any:
    """It scores the pairs, and erases at those layers."""
    rows = [{"sentence_good": good, "sentence_bad": bad} for good, bad in PAIRS]
    tasks: dict[str, Any] = {"pairs": {"kind": "pairs", "val": rows}}
    if layers:
        tasks["words"] = task_on_words(folder) | {"layers": layers, "l2": 1.0, "controls": 2}
        tasks["words"] |= {"analyses": ["erasure"], "behaviours": ["pairs", "lm"]}
    with patch("probing.experiment.order.write_report"):  # Drawing would take most of the time.
        return probing.run(tasks=tasks, write_preds="val", **run_settings(folder))


def _refusal(folder: str) -> tuple[str, str]:
    """For a model that the plain script can't score."""
    try:
        _run(folder, [])
    except probing.UserError as error:
        verdicts = (verdict for words, verdict in REASONS.items() if words in str(error))
        return next(verdicts, WRONG), str(error).replace(folder, "")
    return WRONG, "it has scores, though the plain script has none"


def _compare(plain: PlainDecoder, states: list[torch.Tensor], folder: str) -> tuple[str, str]:
    untouched = _scores(plain)
    places = plain.places(states)
    runs: dict[int, Any] = {}
    # One run reads layers of one width.
    for _, of_one_width in groupby(range(len(states)), lambda layer: states[layer].shape[-1]):
        results, layers = _run_where_editable(plain, places, list(of_one_width), folder)
        runs |= dict.fromkeys(layers, results)
        lines = (results.folder / "pairs_val.json").read_text().splitlines()
        scores = [[json.loads(line)["preds"][side] for side in ("good", "bad")] for line in lines]
        _expect("pair scores", scores, _by_pair(untouched))
    if wrong := stored_difference(plain.model, TOKENIZER, folder):
        raise DifferenceError(wrong)
    if unchecked := sorted(runs.keys() - places.keys()):
        return WRONG, f"layers {unchecked} are edited, though the plain script has no hook there"
    for layer, results in runs.items():
        _compare_erasure(plain, results, layer, places[layer], untouched)
    remark = ""
    if runs:
        layer = list(runs)[len(runs) // 2]
        scale = float(states[layer].norm(dim=-1).median())
        probe = runs[layer].probe("words", layer)
        remark = _compare_steering(plain, probe, places[layer], scale, folder)
    if len(runs) < len(states):
        return SOME_LAYERS, f"of layers 0 to {len(states) - 1}, {[*runs]} can be edited. {remark}"
    return RIGHT, remark


def _run_where_editable(
    plain: PlainDecoder, places: dict[int, Place], layers: list[int], folder: str
) -> tuple[Any, list[int]]:
    """A run, and those of the layers that it erased. Only one without a place may be refused."""
    while True:
        try:
            return _run(folder, layers), layers
        except probing.UserError as error:
            refused = re.search(r"gives layer (\d+) alone", str(error))
            is_known = plain.model.config.model_type in UNEDITED
            if not refused or (int(refused[1]) in places and not is_known):
                raise
            layers = [layer for layer in layers if layer != int(refused[1])]


def _compare_erasure(
    plain: PlainDecoder, results: Any, layer: int, place: Place, untouched: dict[str, float]
) -> None:
    eraser = probing.load_eraser(results.folder, "words", layer)
    with edited(place, eraser):
        erased = _scores(plain)
    what = f"erasure at layer {layer}"
    _expect_effect(what, list(erased.values()), list(untouched.values()))

    (row,) = (
        row
        for row in results.results
        if (row["condition"], row.get("behaviour"), row["layer"]) == ("erased", "lm", layer)
    )
    nats = row["metrics"]["loss_bits"] * row["n"] * math.log(2)
    _expect(f"the loss under {what}", -nats / len(erased), np.mean(list(erased.values())))
    # The row of a few pairs has only an accuracy. The job has their scores, less what both share.
    (job,) = results.folder.glob(f"jobs/words/erased-pairs_layer{layer}_*")
    scores = archive.load(job, "outcome")["weights"]["outputs"].numpy()
    _expect(f"the pairs under {what}", np.diff(scores), np.diff(_by_pair(erased)))
    with eraser.applied(plain.model):
        _expect(f"{what} of one's own model", plain.score(FIRST_IDS), erased[SENTENCES[0]])


def _compare_steering(
    plain: PlainDecoder, probe: Any, place: Place, scale: float, folder: str
) -> str:
    """In a pass and in `generate`, with a remark if transformers can't do the latter."""
    weight = torch.tensor(probe.weight[0]).float()
    by_hook = partial(edited, place, lambda vectors: vectors + scale * weight / weight.norm())
    with by_hook():
        steered = plain.score(FIRST_IDS)
    _expect_effect("steering", steered, plain.score(FIRST_IDS))
    with probe.steer(plain.model, scale, label=LABELS[0]):
        _expect("steering", plain.score(FIRST_IDS), steered)

    # Of some multimodal checkpoints, AutoModelForCausalLM loads the language model alone.
    mapping, kind = hf.AutoModelForCausalLM._model_mapping, type(plain.model.config)
    if kind in mapping and not isinstance(plain.model, mapping[kind]):
        text_only, report = hf.AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True
        )
        if not report["missing_keys"]:
            with probe.steer(text_only, scale, label=LABELS[0]):
                found = PlainDecoder(text_only, FIRST_IDS).score(FIRST_IDS)
            _expect("steering of its language model alone", found, steered)

    prompt = FIRST_IDS[:4]
    try:
        with by_hook():
            logits = plain.generated(prompt)
    except Exception as error:
        return f"transformers can't generate with it: {type(error).__name__}: {one_line(error)}"
    with probe.steer(plain.model, scale, label=LABELS[0]):
        _expect("steering in generate", plain.generated(prompt), logits)
    return ""


def _scores(plain: PlainDecoder) -> dict[str, float]:
    return {sentence: plain.score(ids) for sentence, ids in IDS.items()}


def _by_pair(scores: dict[str, float]) -> list[list[float]]:
    return [[scores[good], scores[bad]] for good, bad in PAIRS]


def _expect(what: str, found: Any, expected: Any) -> None:
    if not (error := np.abs(np.asarray(found) - np.asarray(expected)).max()) <= TOLERANCE:
        raise DifferenceError(f"{what}: off by {error:.2g}")


def _expect_effect(what: str, scores: Any, untouched: Any) -> None:
    if not (effect := np.abs(np.subtract(scores, untouched)).max()) >= LEAST_EFFECT:
        raise DifferenceError(f"{what} moves no score by over {effect:.2g}, so it isn't checked")
