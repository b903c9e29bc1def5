"""The language codes that multilingual tokenizers, such as NLLB's and mBART's, put in a text."""

import logging
from copy import deepcopy
from typing import Any

from probing.errors import UserError, did_you_mean

logger = logging.getLogger(__name__)


def has_codes(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "set_src_lang_special_tokens")


def speaking(tokenizer: Any, key: str, code: str) -> Any:
    """A copy of a tokenizer that `has_codes`, with `src_lang` or `tgt_lang` set."""
    named = set(tokenizer.special_tokens_map.values())
    tokens = (token for token in tokenizer.all_special_tokens if token not in named)
    # M2M-100's token for `de` is `__de__`.
    codes = {each.strip("_") for each in getattr(tokenizer, "lang_code_to_id", None) or tokens}
    if code not in codes:
        raise UserError(
            f"{key} = {code} is none of the tokenizer's {len(codes)} language codes, which look "
            f"like {', '.join(sorted(codes)[:3])}{did_you_mean(code, sorted(codes))}"
        )
    copy = deepcopy(tokenizer)
    setattr(copy, key, code)
    return copy


def require_language(tokenizer: Any, key: str, code: str | None, task: str) -> None:
    """Refuse texts whose language is unknown, if the tokenizer marks each text's. `code` is the
    value of the setting `key`, which is `src_lang` or `tgt_lang`."""
    if code and not has_codes(tokenizer):
        logger.info("%s: %s has no effect, as the tokenizer has no language codes", task, key)
    if code or not has_codes(tokenizer):
        return
    texts = "texts" if key == "src_lang" else "translations"
    saved = getattr(tokenizer, key)
    default = f", and would give them all {saved}" if saved else ""
    raise UserError(
        f"{task}: the tokenizer marks {texts} with a code for their language{default}; set {key} "
        "to their language's code"
    )
