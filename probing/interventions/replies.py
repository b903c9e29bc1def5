"""The pieces of a minimal pair whose sentences both follow a chat."""

from collections.abc import Sequence

from probing.data.messages import Message
from probing.data.records import SentenceRecord
from probing.encoder.chat import Markup


def after_chat(
    markup: Markup, messages: Sequence[Message], replies: Sequence[str], record: SentenceRecord
) -> list[list[int]]:
    """For each reply, the chat's pieces and then its own, with nothing to end its turn. A special
    token that a message or a reply spells is read as text."""
    rendered = markup.template.render(messages, record.template_args, record.place)
    chat, spelt = rendered.text, markup.spelt_in(messages, rendered)
    return [
        markup.encode(chat + reply, [*spelt, (len(chat), len(chat + reply))])[0]
        for reply in replies
    ]
