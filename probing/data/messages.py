"""A chat's messages: the layouts that they come in, and the words that each one holds."""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from probing.data.limits import MAX_CHAT_NESTING
from probing.data.nesting import is_deeper
from probing.errors import UserError

Message = dict[str, Any]
"""It has a `role`, a `content` that is a text or a list of parts, and whatever else a chat
template may read."""

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
"""Each family of models has its own name for it."""
_TEXT_PARTS = ("text", "input_text", "output_text")
_SHAREGPT_FIELDS = {"from": "role", "value": "content"}
_USUAL_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "observation": "tool"}


def chat_in(value: Any, place: str) -> tuple[Message, ...]:
    """The messages in transformers' layout, under the roles that they were written with."""
    check_nesting(value, place)
    if not isinstance(value, list | tuple) or not value:
        raise _no_message(value, place)
    return tuple(_message(each, place) for each in value)


def check_nesting(value: Any, place: str) -> None:
    """For a chat, or anything else that its template is given."""
    if is_deeper(value, MAX_CHAT_NESTING):
        raise UserError(
            f"{place}: the chat is nested over the limit of {MAX_CHAT_NESTING} levels; flatten it"
        )


def with_roles(
    messages: Iterable[Message], roles: Mapping[str, str] | None, place: str
) -> tuple[Message, ...]:
    """Under the roles that templates know. `roles` are the user's own renamings."""
    names = _USUAL_ROLES | dict(roles or {})
    renamed = []
    for message in messages:
        written = str(names.get(message["role"], message["role"]))
        renamed.append(message | {"role": written})
        role = unicodedata.normalize("NFKC", written).strip().rstrip(".:").casefold()
        role = role if role == written else _USUAL_ROLES.get(role, role)
        is_meant = (roles or {}).get(message["role"]) == message["role"]
        if role != written and not is_meant and role in ("system", "user", "assistant"):
            raise UserError(
                f"{place}: a message's role is {written!r}, which neither a chat template nor "
                f'`pool_over` takes for {role!r}; spell it so, or set roles {{ "{written}" = '
                f"{role} }}"
            )
    return tuple(renamed)


def content_text(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def function_of(call: Mapping[str, Any]) -> Any:
    """A tool call's `name` and `arguments`, which most layouts put under `function`."""
    return call.get("function") or call


def words_of(message: Message) -> str:
    """All that it says: its reasoning, its content and its tool calls."""
    said = [message[field] for field in REASONING_FIELDS if field in message]
    said.append(content_text(message))
    for function in map(function_of, message.get("tool_calls", ())):
        said += [function["name"], _json(function.get("arguments", {}))]
    return " ".join(filter(None, said))


def chat_text(messages: Iterable[Message], template_args: Mapping[str, Any] | None = None) -> str:
    """Two rows with one such text are copies, so it has their tools too."""
    lines = [f"{name}: {_json(value)}" for name, value in (template_args or {}).items()]
    return "\n".join([*lines, *(f"{each['role']}: {words_of(each)}" for each in messages)])


def _message(written: Any, place: str) -> Message:
    if not isinstance(written, Mapping):
        raise _no_message(written, place)
    message = _without_nulls(written)
    if "role" not in message:
        message = {_SHAREGPT_FIELDS.get(key, key): value for key, value in message.items()}
    if "function_call" in message:  # the former name for a single call
        message.setdefault("tool_calls", [{"function": message.pop("function_call")}])
    if calls := message.pop("tool_calls", None):
        listed = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [_call(call, place) for call in listed]
    reasoning = [message[field] for field in REASONING_FIELDS if field in message]
    if calls or reasoning:
        message.setdefault("content", "")

    content = message.get("content")
    has_texts = all(isinstance(each, str) for each in (message.get("role"), *reasoning))
    if not has_texts or not isinstance(content, str | list):
        raise _no_message(written, place)
    if isinstance(content, list):
        message["content"] = [_part(part, place) for part in content]
    return message


def _part(part: Any, place: str) -> dict[str, Any]:
    match part:
        case str() as text:
            return {"type": "text", "text": text}
        case {"text": str() as text} if part.get("type", "text") in _TEXT_PARTS:
            return {"type": "text", "text": text}
    raise UserError(
        f"{place}: a message has the part {repr(part)[:80]}, and only text is read; give parts "
        "such as {type: text, text: ...}, and any reasoning as the message's `reasoning_content`"
    )


def _call(call: Any, place: str) -> dict[str, Any]:
    function = function_of(call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise UserError(
            f"{place}: a message has the tool call {repr(call)[:80]}; give "
            "{type: function, function: {name, arguments}}"
        )
    function = {"name": function["name"], "arguments": {}} | _without_nulls(function)
    if not call.get("function"):
        return {"type": "function", "function": function} | _without_nulls({"id": call.get("id")})
    return {"type": "function"} | _without_nulls(call) | {"function": function}


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A table gives every message the keys that any has."""
    return {key: value for key, value in fields.items() if value is not None}


def _json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _no_message(value: Any, place: str) -> UserError:
    return UserError(
        f"{place}: a chat has {repr(value)[:80]}; give a list of messages, each with a `role` and "
        "a `content` or `tool_calls`"
    )
