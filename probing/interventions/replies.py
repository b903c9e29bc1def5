"""The pieces of a minimal pair whose sentences both follow a chat."""

from collections.abc import Sequence

from probing.data.records import Message
from probing.encoder.chat import Markup


def after_chat(
    markup: Markup, messages: Sequence[Message], replies: Sequence[str], place: str
) -> list[list[int]]:
    """For each reply, the chat's pieces and then its own, with nothing to end its turn. A special
    token that a message or a reply spells is read as text."""
    chat = markup.render(messages, place)
    spelt = [
        markup.content_range(messages, number, chat, place)
        for number, message in enumerate(messages)
        if markup.special_token_in(message["content"])
    ]
    return [
        markup.encode(chat + reply, [*spelt, (len(chat), len(chat + reply))])[0]
        for reply in replies
    ]
