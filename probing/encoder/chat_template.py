"""A chat as the tokenizer's template writes it, with every message in it, or else refused."""

import inspect
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError

from probing.core.ragged import common_length
from probing.data.messages import Message
from probing.encoder.chat_layouts import layouts, quotes_arguments
from probing.encoder.chat_marks import Found, Marks, Passage, Range
from probing.errors import UserError

TODAY = datetime(2025, 1, 1)
"""What a template is told, if it asks: a text that changed daily would change the scores."""
_ANOTHER_DAY = datetime(2026, 2, 3)
_SAMPLE = ({"role": "user", "content": "{asked}"}, {"role": "assistant", "content": "{answered}"})


class Rendered(NamedTuple):
    text: str
    found: Found
    place: str

    def passages(self) -> list[Passage]:
        if not self.found.is_exact:
            raise UserError(
                f"{self.place}: the model's chat template rewrites it so that its messages can't "
                "be told from the rest; set pool_over = auto and special_tokens = parse"
            )
        return self.found.passages

    def quoted(self) -> list[Range]:
        """The characters that are the messages' own, and not the template's."""
        return [each for passage in self.passages() for each in passage.quoted]


class _Unfit(Exception):
    """The template refuses one layout of a chat, or omits some of it."""

    def __init__(self, why: str, omitted: float = float("inf")) -> None:
        super().__init__(why)
        self.omitted = omitted


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._words = set(re.findall(r"\w+", _sources(getattr(tokenizer, "chat_template", None))))
        self._may_ask_date = "strftime_now" in self._words
        self.was_dated = False
        self.dropped_reasoning = ""
        """The place of the first chat in which the template omitted an earlier turn's."""

    def render(
        self,
        messages: Sequence[Message],
        args: Mapping[str, Any] | None,
        place: str,
        *,
        asks: bool = False,
    ) -> Rendered:
        """With the generation prompt, if it `asks` or the last turn is the user's. `args` are the
        template's own variables, `tools` among them."""
        if not self._tokenizer.chat_template:
            raise UserError(
                f"{place}: it is a chat, and the tokenizer has no chat template; use a chat model, "
                "or write the chats out as texts"
            )
        args = {name: value for name, value in (args or {}).items() if value not in (None, "", [])}
        for name in args:
            if name in self._reserved or (name != "tools" and name not in self._words):
                raise UserError(
                    f"{place}: the model's chat template has no variable `{name}`; correct it in "
                    f"`template_args`, or set template_args {{ {name} = null }} to go without"
                )
        args["add_generation_prompt"] = asks or messages[-1]["role"] == "user"
        failures = []
        quoted_twice = []
        for layout in layouts(messages):
            try:
                rendered = self._whole(layout, args, place)
            except _Unfit as failure:
                failures.append(failure)
                continue
            if not quotes_arguments(layout, rendered.text):
                return rendered
            quoted_twice.append(rendered)
        if quoted_twice:  # The template takes no object, so it means to write them so.
            return quoted_twice[0]
        nearest = min(failures, key=lambda failure: failure.omitted)
        raise UserError(f"{place}: the model's chat template {nearest}") from nearest.__cause__

    def wrote(self, text: str) -> bool:
        """Whether the text has what this template puts between a question and its reply."""
        return bool(self._seams) and self._seams[0] in text

    def with_ending(self, text: str) -> str:
        """A rendered chat that has been stripped, with the line break that it ended in."""
        for ending in self._seams[1:]:
            if ending.strip() and text.endswith(ending.strip()):
                return text + ending[len(ending.rstrip()) :]
        return text

    @cached_property
    def _seams(self) -> tuple[str, ...]:
        """What stands between a question and any reply, after a last question, and after a last
        reply. Empty without a template."""
        was_dated = self.was_dated
        try:
            asked, answered = (self.render(_SAMPLE[:n], None, "").text for n in (1, 2))
        except UserError:
            return ()
        finally:
            self.was_dated = was_dated
        prompt = asked.rpartition("{asked}")[2]
        between, _, ending = answered.rpartition("{asked}")[2].rpartition("{answered}")
        shared = prompt[: common_length(prompt, between)].strip()
        return (shared, prompt, ending) if shared else ()

    def _whole(self, messages: list[Message], args: dict[str, Any], place: str) -> Rendered:
        text = self._apply(messages, args)
        for tight in False, True:
            marks = Marks(messages, text, tight=tight)
            found = marks.find(self._apply(marks.messages, args))
            omitted = [passage for passage in found.passages if not passage.quoted]
            if found.is_exact and not omitted:
                break
        if found.prints_parts:
            raise _Unfit("prints a list of parts as it stands; give each content as a text")

        # Reasoning models are trained without the reasoning of their earlier turns.
        last = len(messages) - 1
        lost = [each for each in omitted if each.kind != "reasoning" or each.message == last]
        if lost:
            raise _Unfit(_omission(lost[0], messages[lost[0].message]["role"]), len(lost))
        if "tools" in args and text == self._apply(messages, args | {"tools": None}):
            raise _Unfit(
                "leaves out its `tools`; describe them in a message, use a model that takes "
                "tools, or set template_args { tools = [] } to go without",
                omitted=0,
            )
        if self._may_ask_date and not self.was_dated:
            self.was_dated = text != self._apply(messages, args, _ANOTHER_DAY)
        if omitted:
            self.dropped_reasoning = self.dropped_reasoning or place
        return Rendered(text, found, place)

    def _apply(self, messages: list[Message], args: dict[str, Any], day: datetime = TODAY) -> str:
        try:
            source = self._tokenizer.get_chat_template(tools=args.get("tools"))
            dated = _clock(day) + source if self._may_ask_date else source
            return self._tokenizer.apply_chat_template(
                messages, chat_template=dated, tokenize=False, **args
            )
        except (TemplateError, ValueError, TypeError, LookupError, AttributeError) as error:
            roles = ", ".join(dict.fromkeys(message["role"] for message in messages))
            raise _Unfit(
                f"refuses it: {error}; mend the chat, or rename one of its roles ({roles}) by "
                "`roles`"
            ) from error

    @cached_property
    def _reserved(self) -> set[str]:
        """The names that `apply_chat_template` takes for itself."""
        own = set(inspect.signature(self._tokenizer.apply_chat_template).parameters)
        return (own | {"messages", "strftime_now"}) - {"tools", "documents"}


def _sources(template: str | dict[str, str] | None) -> str:
    """A tokenizer may have several templates, as one for chats with tools."""
    return " ".join(template.values()) if isinstance(template, dict) else template or ""


@cache
def _clock(day: datetime) -> str:
    """A `strftime_now` that stays at that day, to go before a template. It is in Jinja, as
    transformers passes a template no functions."""
    values = {f"%{code}": day.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpSTuUwWxXyYzZ"}
    values |= {f"%-{code}": values[f"%{code}"].lstrip("0") or "0" for code in "dHIjmMS"}
    filters = "".join(f" | replace({code!r}, {value!r})" for code, value in values.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"


def _omission(passage: Passage, role: str) -> str:
    which = f"message {passage.message + 1}, whose role is {role!r}"
    if passage.kind == "reasoning":
        remedy = "put it in the content without its tags, or remove it"
    elif passage.kind == "tool call":
        remedy = "write it into the content, or use a model that takes tools"
    elif role in ("user", "assistant"):
        remedy = "move its words to another message, or use another model"
    else:
        other = "system" if role == "developer" else "user"
        remedy = f"give it a role that the template knows, as by roles {{ {role} = {other} }}"
    return f"leaves out the {passage.kind} of {which}; {remedy}"
