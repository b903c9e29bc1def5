"""Settings of translation."""

from typing import Literal

from pydantic import Field

from probing.data.limits import MAX_COUNT
from probing.training.settings import KindSettings, LanguageSettings


class TranslationSettings(KindSettings, LanguageSettings):
    tgt_lang: str | None = None
    """The translations' language, as `src_lang` is the sources'."""
    max_seq_len: int | None = Field(None, gt=0)
    """Sources and targets are cut to this many pieces. Unset: the model's limit."""
    source_prefix: str = ""
    """Put before each source, such as T5's `translate English to German:`. Unset: what the model
    was trained with here, if anything. A space stands for no prefix at all."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The share of each target's probability that is spread over the vocabulary."""
    beam_size: int = Field(4, gt=0, le=MAX_COUNT)
    """The width of the search; 1 is greedy."""
    length_penalty: float = 1.0
    """A translation's log probability is divided by its length to this power."""
    bleu_tokenizer: Literal["auto", "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"] = (
        "auto"
    )
    """sacreBLEU's `tokenize`, which divides text into BLEU's words. `auto` goes by the references:
    `zh` for Chinese, `char` for other text without spaces, and else `13a`."""
