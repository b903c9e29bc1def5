"""Asking the model itself: a sentence task's rows as prompts, with an answer for each label."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from probing.core.scoring import labels_called
from probing.data.messages import Message, content_text
from probing.data.records import SentenceRecord
from probing.encoder.chat import Markup
from probing.encoder.encoder import Encoder
from probing.errors import UserError
from probing.files.hashing import digest
from probing.interventions.pair_pieces import PairEncoder
from probing.interventions.pairs import Preference, credit_terms
from probing.probes.settings import ASK, Ask

_FIELDS = re.compile(r"\{text\}|\{pair\}")


@dataclass(frozen=True, eq=False)
class Asked(Preference):
    """Each pair is a row's prompt, with the positive label's answer and then the other's. So its
    margin is the log odds of the positive label."""

    answers: np.ndarray = field()
    """For each row: 1 if its label is the positive one, -1 if the other, and 0 if neither."""
    units: np.ndarray

    @property
    def unit_keys(self) -> np.ndarray:
        return self.units

    @property
    def key(self) -> str:
        """Its labels change no output, but its rows' signatures quote this."""
        return digest(super().key, self.answers)

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), answers=self.answers[rows], units=self.units[rows])

    def terms(self, outputs: np.ndarray) -> np.ndarray:
        return credit_terms(np.where(self.answers, self.answers * self.margins(outputs), -1.0))


def asked(task: Any, split: str, encoder: Encoder) -> Asked:
    """For a sentence task that has `ask`."""
    settings = task.settings
    positive = task.scheme.positive
    answers = _answers(task)
    encoder = encoder.loaded.in_language(settings.src_lang)
    if settings.start_token:
        encoder = encoder.with_start_token()
    markup = Markup(encoder.tokenizer, encoder.pieces)
    parses = partial(_is_parsed, markup, settings.special_tokens)
    pair_encoder = PairEncoder(task.name, encoder, task.notify, parses=parses)

    def as_pair(record: SentenceRecord) -> SentenceRecord:
        prompt = _prompt(record, settings.ask, strips=task.corpus.strips)
        if isinstance(prompt, str) and task.corpus.strips and parses(prompt):
            prompt = markup.template.with_ending(prompt)
        place = f"{record.place}, under `ask`"
        good, bad = answers[positive], answers[1 - positive]
        return replace(record, text=good, pair=bad, prompt=prompt, place=place)

    pairs = pair_encoder.encode(map(as_pair, task.corpus.read(split)))
    if pairs.good.keys[0] == pairs.bad.keys[0]:
        raise UserError(
            f"{task.name}: the tokenizer can't tell ask's answers {answers} apart; choose others"
        )
    targets = task.targets[split]
    labels = targets.labels.values
    signs = (labels == positive).astype(np.int64) - (labels == 1 - positive)
    scoring = pair_encoder.scoring
    return Asked(ASK, pairs, scoring, pair_encoder.mask_id, False, signs, targets.unit_keys())


def _answers(task: Any) -> list[str]:
    """In the order of the task's labels."""
    labels = task.labels
    if task.scheme.positive is None:
        raise UserError(
            f"{task.name}: `ask` is for two labels, of which each row has one, and this task has "
            f"{labels or 'real values'}; keep two with `where`, or set ask = none for it"
        )
    given = task.settings.ask.answers
    by_label = {label: given[name] for name in given for label in labels_called(name, labels)}
    if by_label.keys() != {*labels}:
        raise UserError(
            f"{task.name}: ask's `answers` are for {list(given)}, but the labels are {labels}; "
            "give an answer for each label"
        )
    return [by_label[label] for label in labels]


def _is_parsed(markup: Markup, special_tokens: str, prompt: str) -> bool:
    """By the rule for the task's own texts."""
    if special_tokens == "text" or not markup.special_token_in(prompt):
        return False
    return special_tokens == "parse" or markup.template.wrote(prompt)


def _prompt(record: SentenceRecord, ask: Ask, *, strips: bool) -> str | tuple[Message, ...]:
    if ("{pair}" in ask.prompt) != (record.pair is not None):
        raise UserError(
            f"{record.place}: ask's prompt should have {{pair}} just if a row has two texts"
        )
    if record.messages:
        return _chat_prompt(record, record.messages, ask.prompt)
    text = record.text.strip() if strips else record.text
    pair = (record.pair or "").strip() if strips else record.pair or ""
    prompt = _filled(ask.prompt, text, pair, record.place)
    return ({"role": "user", "content": prompt},) if ask.chat else prompt


def _chat_prompt(
    record: SentenceRecord, messages: tuple[Message, ...], prompt: str
) -> tuple[Message, ...]:
    """If the user spoke last, `{text}` is that turn. Otherwise the rest of the prompt is a new
    turn of the user's."""
    last = messages[-1]
    if last["role"] == "user":
        content = _filled(prompt, content_text(last), "", record.place)
        return (*messages[:-1], last | {"content": content})
    if not (question := prompt.replace("{text}", "").strip()):
        raise UserError(
            f"{record.place}: the chat ends with the {last['role']}'s turn, so it asks nothing; "
            "put a question in ask's `prompt`"
        )
    return (*messages, {"role": "user", "content": question})


def _filled(prompt: str, text: str, pair: str, place: str) -> str:
    """In one pass, so that any other braces, and those in a row's texts, stay as they are."""
    if "{text}" not in prompt:
        raise UserError(f"{place}: ask's prompt leaves this row out; put {{text}} where it goes")
    return _FIELDS.sub(lambda match: text if match[0] == "{text}" else pair, prompt)
