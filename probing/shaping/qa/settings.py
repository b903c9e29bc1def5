"""Settings of question answering."""

from typing import Literal

from pydantic import Field

from probing.training.settings import KindSettings, LanguageSettings


class QaSettings(KindSettings, LanguageSettings):
    max_seq_len: int | None = Field(None, gt=0)
    """The pieces in a window: the question, part of the context, and special ones. Unset: the
    model's limit."""
    window_overlap: int = Field(128, ge=0)
    """How many of the context's pieces a window shares with the next; at most half of them."""
    max_question_len: int = Field(64, gt=0)
    """Questions are cut to this many pieces, or to half a window."""
    max_answer_len: int = Field(30, gt=0)
    """The most pieces in a predicted answer."""
    null_threshold: float = 0.0
    """If the data has unanswerable questions: no answer is given where its score exceeds the best
    span's by more than this."""
    answer_unit: Literal["auto", "word", "character"] = "auto"
    """What an answer's `em` and `f1` count. `character` leaves out Unicode punctuation. `auto` is
    `character` where the context has no spaces between words, else `word`."""
