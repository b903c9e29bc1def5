"""The ways to lay out one chat. Templates disagree on which they read, and omit the others."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from probing.data.messages import REASONING_FIELDS, Message, content_text


def layouts(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """The chat as it is given, and then each other layout of the same words: at most 32."""
    known = [list(messages)]
    yield known[0]
    changes: tuple[Callable[[Message], Message], ...] = (
        _content_as_text,
        _reasoning_under_every_name,
        _arguments_in_the_other_form,
        _no_content_beside_calls,
        _content_as_parts,
    )
    for change in changes:
        for layout in known[:]:
            changed = list(map(change, layout))
            if changed not in known:
                known.append(changed)
                yield changed


def quotes_arguments(messages: Sequence[Message], text: str) -> bool:
    """Whether their rendering has a call's JSON as a string of JSON, with escaped quotation marks.
    A template that expects an object writes it so."""
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    return any(
        isinstance(_other_form(arguments), dict)
        and json.dumps(arguments, ensure_ascii=False) in text
        for arguments in (call["function"]["arguments"] for call in calls)
    )


def _content_as_text(message: Message) -> Message:
    return message | {"content": content_text(message)}


def _content_as_parts(message: Message) -> Message:
    if not isinstance(message["content"], str):
        return message
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _reasoning_under_every_name(message: Message) -> Message:
    reasoning = next(filter(None, map(message.get, REASONING_FIELDS)), None)
    return dict.fromkeys(REASONING_FIELDS, reasoning) | message if reasoning else message


def _no_content_beside_calls(message: Message) -> Message:
    is_silent = "tool_calls" in message and not message["content"]
    return message | {"content": None} if is_silent else message


def _arguments_in_the_other_form(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = _other_form(call["function"]["arguments"])
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": calls}


def _other_form(arguments: Any) -> Any:
    """An object for its JSON, and JSON for an object."""
    if not isinstance(arguments, str):
        return json.dumps(arguments, ensure_ascii=False, default=str)
    with suppress(ValueError, RecursionError):
        return json.loads(arguments)
    return arguments
