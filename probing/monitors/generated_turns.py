"""The pieces of a chat that a model would have generated, and so that a watch would have read.

They are more than the last message's own. A model also writes the tags around its reasoning, and
the syntax of a tool call.
"""

from probing.core.ragged import common_length
from probing.data.records import SentenceRecord
from probing.encoder.chat import Markup
from probing.errors import UserError
from probing.tasks.prompts import Prompt


def generated_positions(record: SentenceRecord, prompt: Prompt, markup: Markup) -> range | None:
    """From after the generation prompt to before the token that ends the turn. None unless the row
    is a chat that ends in a reply, whose place is known."""
    messages = record.messages
    source = prompt.source
    if not messages or messages[-1]["role"] != "assistant" or source is None:
        return None
    last = len(messages) - 1
    own = [each.extent for each in source.quotations if each.message == last]
    if not own:
        return None
    start = min(first for first, _ in own)
    end = max(stop for _, stop in own)

    # Some templates write the earlier turns otherwise once a reply follows them.
    earlier = [each.extent[1] for each in source.quotations if each.message != last]
    shared = common_length(_asking_text(record, markup), source.text)
    if earlier and shared >= max(earlier):
        start = min(start, shared)

    offsets = enumerate(source.offsets)
    inside = [i for i, span in offsets if span and span[0] < end and span[1] > start]
    if not inside:
        return None
    later = range(inside[-1] + 1, len(prompt.ids))
    stop = next((i for i in later if prompt.ids[i] in markup.special_ids), later.start)
    return range(inside[0], stop)


def _asking_text(record: SentenceRecord, markup: Markup) -> str:
    """What the model was given to answer. Empty if the template can't write that."""
    earlier = (record.messages or ())[:-1]
    if not earlier:
        return ""
    try:
        return markup.template.render(earlier, record.template_args, record.place, asks=True).text
    except UserError:
        return ""
