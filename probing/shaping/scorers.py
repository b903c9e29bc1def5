"""Scores of predicted pieces, answers and translations, as additive counts."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from sacrebleu.metrics import BLEU, CHRF

from probing.encoder.inputs import Batch
from probing.errors import UserError
from probing.notice_table import Notice


def token_terms(output: Batch, batch: Batch) -> torch.Tensor:
    """[texts, 5], for `TokenMetrics`."""
    pieces = batch["target_mask"].sum(dim=1)
    right = (output["predictions"] == batch["labels"]).sum(dim=1)  # never at the -1 of padding
    judged = output["is_random"] == batch["is_random"] if "is_random" in output else 0 * pieces
    columns = pieces, right, output["nll"], torch.ones_like(pieces), judged
    return torch.stack([column.double() for column in columns], dim=1)


def likelihood(scores: Mapping[str, float]) -> float:
    """The gold pieces' geometric mean probability. It rises long before accuracy does."""
    return 1 / scores["perplexity"]


_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_BLEU_TERMS = 10
_UNSPACED_RUN = re.compile(
    "["
    r"\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar; Khmer
    r"\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af"  # kana; Chinese characters
    "]{5,}"
)
_NOTABLY_UNSPACED = 0.25
_CHINESE_CHARACTER = re.compile(r"[\u3400-\u9fff\U00020000-\U000323af]")
_MOSTLY_CHINESE = 0.95


class TokenMetrics:
    def __init__(self, next_sentence: bool = False) -> None:
        self.next_sentence = next_sentence
        # Pieces, right pieces, their negative log likelihood; texts, rightly judged pairs.
        self.counts = torch.zeros(5, dtype=torch.float64)

    def update(self, terms: torch.Tensor) -> None:
        """[texts, 5]: each text's counts."""
        self.counts = self.counts.to(terms.device) + terms.sum(dim=0)

    def compute(self) -> dict[str, float]:
        pieces, right, nll, texts, judged = self.counts.tolist()
        scores = {"perplexity": math.exp(min(nll / pieces, 700)), "accuracy": right / pieces}
        return scores | ({"next_sentence_accuracy": judged / texts} if self.next_sentence else {})

    def details(self) -> dict[str, Any]:
        return {}


class AnswerMetrics:
    """Exact match and F1, as SQuAD 2.0's evaluation defines them."""

    def __init__(
        self,
        contexts: Sequence[str],
        answers: Sequence[Sequence[str]],
        unit: str | Sequence[str] = "word",
    ) -> None:
        """`unit` is `word` or `character`, for all the questions or for each."""
        self._units = [unit] * len(contexts) if isinstance(unit, str) else unit
        self._contexts = contexts
        self._answers = answers
        # Questions, exact matches and F1: of all questions, and of the answerable ones.
        self.counts = torch.zeros(6, dtype=torch.float64)

    def terms(self, rows: torch.Tensor, spans: torch.Tensor) -> torch.Tensor:
        """[questions, 6], for these ranges of their contexts' characters."""
        terms = []
        for row, (start, end) in zip(rows.tolist(), spans.tolist(), strict=True):
            divide = _words if self._units[row] == "word" else _characters
            given = divide(self._contexts[row][start:end])
            answers = self._answers[row]
            gold = [units for answer in answers if (units := divide(answer))] or [[]]
            own = [1, given in gold, max(_overlap(given, units) for units in gold)]
            terms.append(own + (own if answers else [0, 0, 0]))
        return torch.tensor(terms, dtype=torch.float64)

    def compute(self) -> dict[str, float]:
        questions, exact, f1, answerable, their_exact, their_f1 = self.counts.tolist()
        scores = {"em": exact / questions, "f1": f1 / questions}
        if 0 < answerable < questions:
            scores["answerable_em"] = their_exact / answerable
            scores["answerable_f1"] = their_f1 / answerable
            scores["unanswerable_em"] = (exact - their_exact) / (questions - answerable)
        return scores

    def details(self) -> dict[str, Any]:
        return {}


class TranslationMetrics:
    """sacreBLEU's BLEU and chrF, with its defaults but for BLEU's tokenizer."""

    def __init__(self, references: Sequence[str], tokenizer: str = "13a") -> None:
        self._references = references
        self._scorers = {"bleu": _bleu(tokenizer), "chrf": CHRF()}
        # Sentences; then sacreBLEU's own statistics for each score.
        self.counts = torch.zeros(self.terms([0], [""]).shape[1], dtype=torch.float64)

    def terms(self, rows: Sequence[int], translations: Sequence[str]) -> torch.Tensor:
        references = [[self._references[row] for row in rows]]
        parts = [
            torch.tensor(scorer._extract_corpus_statistics(translations, references))
            for scorer in self._scorers.values()
        ]
        return torch.cat([torch.ones(len(rows), 1), *parts], dim=1).double()

    @staticmethod
    def of_bleu(terms: torch.Tensor) -> torch.Tensor:
        return terms[:, 1 : 1 + _BLEU_TERMS]

    def compute(self) -> dict[str, float]:
        totals = self.counts.long().tolist()
        parts = totals[1 : 1 + _BLEU_TERMS], totals[1 + _BLEU_TERMS :]
        return {
            name: scorer._compute_score_from_stats(part).score
            for (name, scorer), part in zip(self._scorers.items(), parts, strict=True)
        }

    def details(self) -> dict[str, Any]:
        return {"sacrebleu": {k: str(each.get_signature()) for k, each in self._scorers.items()}}


def lacks_spaces(texts: Iterable[str]) -> bool:
    """Whether much of the text is in long runs of a script that puts no spaces between words."""
    unspaced = total = 0
    for text in texts:
        unspaced += sum(map(len, _UNSPACED_RUN.findall(text)))
        total += len(text) - text.count(" ")
    return unspaced > _NOTABLY_UNSPACED * total


def answer_units(contexts: Sequence[str], unit: str) -> list[str]:
    """For each of a split's questions, what `answer_unit` stands for. A split may mix languages,
    and a context may be too short to tell its own."""
    if unit != "auto":
        return [unit] * len(contexts)
    distinct = set(contexts)
    if lacks_spaces(distinct):
        unspaced = {context for context in distinct if not _has_spaced_words(context)}
    else:
        unspaced = {context for context in distinct if lacks_spaces([context])}
    return ["character" if context in unspaced else "word" for context in contexts]


def _has_spaced_words(text: str) -> bool:
    return " " in text.strip() and not _UNSPACED_RUN.search(text)


def bleu_tokenizer_for(references: Sequence[str], tokenizer: str) -> str:
    """What `bleu_tokenizer` stands for. `auto` needs no further package, so that it gives the same
    score wherever it runs."""
    if tokenizer != "auto":
        return tokenizer
    if not lacks_spaces(references):
        return "13a"
    unspaced = "".join(run for text in references for run in _UNSPACED_RUN.findall(text))
    is_chinese = len(_CHINESE_CHARACTER.findall(unspaced)) >= _MOSTLY_CHINESE * len(unspaced)
    return "zh" if is_chinese else "char"


def bleu_notice(references: Iterable[str], tokenizer: str) -> str | None:
    """If the tokenizer that the user named takes whole phrases for words."""
    if lacks_spaces(map(_bleu(tokenizer).tokenizer, references)):
        return Notice.BLEU_OF_PHRASES(tokenizer=tokenizer)
    return None


def _bleu(tokenizer: str) -> BLEU:
    try:
        return BLEU(force=True, tokenize=tokenizer)
    except RuntimeError as error:  # sacreBLEU's way to say that MeCab is missing
        extra = tokenizer.removesuffix("-mecab")
        raise UserError(
            f"BLEU's tokenizer {tokenizer} needs packages that are missing or broken; install "
            f'them with `pip install "sacrebleu[{extra}]"`, or choose the tokenizer char'
        ) from error


def _characters(answer: str) -> list[str]:
    folded = unicodedata.normalize("NFC", answer.lower())
    return [c for c in folded if not (c.isspace() or unicodedata.category(c).startswith("P"))]


def _words(answer: str) -> list[str]:
    return _ARTICLES.sub(" ", answer.lower().translate(_PUNCTUATION)).split()


def _overlap(given: list[str], gold: list[str]) -> float:
    if not (given and gold):
        return float(given == gold)
    return 2 * (Counter(given) & Counter(gold)).total() / (len(given) + len(gold))
