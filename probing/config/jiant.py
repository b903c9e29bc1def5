"""What jiant 1.x's configs can say that has no counterpart here."""

import re
from collections.abc import Callable
from pathlib import Path

from probing.hocon.document import Setting
from probing.hocon.schema import is_none

OLD_NAMES = {
    "pytorch_transformers_output_mode": "transformers_output_mode",
    "pytorch_transformers_max_layer": "transformers_max_layer",
}

# jiant's defaults.conf refers to these variables; here they need not be set.
VARIABLES = {"JIANT_PROJECT_PREFIX": "runs", "JIANT_DATA_DIR": ".", "WORD_EMBS_FILE": ""}

EDGE_TEMPLATE = "edges-tmpl"
"""A block of jiant's defaults.conf, and of ours, which every config of jiant's includes."""

_KEYS_WITHOUT_EFFECT = """
    allow_missing_task_map allow_untrained_encoder_parameters bidirectional char_embs
    char_filter_sizes cove cove_fine_tune d_char d_hid d_hid_attn d_word dec_val_scale dropout_embs
    elmo_weight_file_path embeddings_train force_include_wsj_vocabulary global_ro_exp_dir idropout
    max_char_v_size max_targ_word_v_size max_word_v_size n_char_filters n_layers_enc
    n_layers_highway n_lookback n_slots onlstm_chunk_size onlstm_dropconnect onlstm_dropouth
    onlstm_dropouti onlstm_tying pair_attn rdropout reindex_tasks reload_data reload_indexing
    reload_tasks reload_vocab remote_log_name res resolution sent_enc sep_embs_for_skip
    shared_pair_attn skip_embs track_batch_utilization trainer_type word_embs_file
    write_strict_glue_format
"""
KEYS_WITHOUT_EFFECT = frozenset(_KEYS_WITHOUT_EFFECT.split())

_MISSING_TASKS = """
    glue superglue cola sst mrpc sts-b sts-b-alt qqp qqp-alt mnli mnli-alt qnli qnli-alt rte wnli
    snli glue-diagnostic boolq commitbank copa multirc record rte-superglue wic
    winograd-coreference broadcoverage-diagnostic winogender-diagnostic
"""
MISSING_TASKS = frozenset(_MISSING_TASKS.split())


def _is_on(value: str) -> bool:
    return not is_none(value) and value.lower() not in ("0", "false", "no", "off")


def _is_word_embedding(value: str) -> bool:
    names = r"scratch|glove|fasttext|elmo(-chars-only)?"
    return bool(re.fullmatch(names, value.lower())) and not Path(value).is_dir()


_PICKLE = (
    lambda value: value.endswith(".th"),
    "is a pickle of jiant's, which is never loaded; name a run's folder",
)
_REFUSALS: dict[str, tuple[Callable[[str], bool], str]] = {
    "input_module": (
        _is_word_embedding,
        "is not available; name a Hugging Face model, such as bert-base-uncased, or scratch-bert",
    ),
    "sent_enc": (_is_on, "is not available: probes read the model itself; set sent_enc = none"),
    "cove": (_is_on, "asks for CoVe, which is not available; set cove = 0"),
    "char_embs": (_is_on, "asks for character embeddings, which are not available; set it to 0"),
    "n_layers_highway": (_is_on, "asks for highway layers, which are not available; set it to 0"),
    "tokenizer": (
        lambda value: value in ("MosesTokenizer", "SplitChars"),
        "is not available; set tokenizer = auto for the model's own",
    ),
    "trainer_type": (lambda value: value != "sampling", "is not available; remove the key"),
    "load_target_train_checkpoint": _PICKLE,
    "load_eval_checkpoint": _PICKLE,
}


def refuse_missing_features(look_up: Callable[[str], Setting | None]) -> None:
    for key, (asks_for_it, problem) in _REFUSALS.items():
        entry = look_up(key)
        if entry and asks_for_it(str(entry.value)):
            raise entry.error(problem)
