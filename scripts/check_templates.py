"""Put seven kinds of chat through every Jinja template in a folder, such as trl's `chat_templates`.

A chat that is read must give the ids of `apply_chat_template`, with all of its words, and each
role's pieces must be those of its own words. One that is refused must be one that
`apply_chat_template` refuses too, or of which it omits words. No model is loaded.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

from probing.data.messages import Message, chat_in
from probing.encoder.chat import Markup, overlapping
from probing.encoder.chat_layouts import layouts
from probing.encoder.chat_template import TODAY
from probing.errors import UserError

# Each word says whose it is: the system's, the user's, the assistant's or a tool's.
WORD = re.compile(r"zq([suat])[a-z]+|73519")
FUNCTION = {"name": "zqafetch", "arguments": {"zqacity": "zqaoslo", "zqadays": 73519}}
CALL = {"id": "call12345", "type": "function", "function": FUNCTION}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}}
TOOL = {"name": "forecast", "description": "Tells the weather.", "parameters": SCHEMA}
ASKS = {"role": "user", "content": "zquone zqutwo"}
ANSWERS = {"role": "assistant", "content": "zqaone zqatwo"}
CHATS: dict[str, list[Message]] = {
    "plain": [ASKS, ANSWERS],
    "system": [{"role": "system", "content": "zqsone"}, ASKS, ANSWERS],
    "multi-turn": [ASKS, ANSWERS, {"role": "user", "content": " zquthree\n"}],
    "parts": [ASKS, {"role": "assistant", "content": [{"type": "text", "text": "zqaone"}]}],
    "tool": [
        ASKS,
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "name": "forecast", "tool_call_id": "call12345", "content": "zqtone"},
        ANSWERS,
    ],
    "reasoning": [ASKS, ANSWERS | {"reasoning_content": "zqathought"}],
    "think tags": [ASKS, {"role": "assistant", "content": "<think>\nzqathought\n</think>\nzqaone"}],
}


def words(text: str) -> set[str]:
    return {found[0] for found in WORD.finditer(text)}


def plain_renderings(tokenizer: Any, chat: tuple[Message, ...], args: dict[str, Any]) -> list[str]:
    """What transformers makes of each layout, if that has all the words and tools."""
    texts = []
    for layout in layouts(chat):
        asks = chat[-1]["role"] == "user"
        try:
            text = tokenizer.apply_chat_template(
                layout, tokenize=False, add_generation_prompt=asks, **args
            )
        except Exception:
            continue
        is_printed_list = re.search(r"""['"]type['"]: ['"]text""", text)
        has_tools = not args or TOOL["description"] in text
        if words(text) == words(str(chat)) and has_tools and not is_printed_list:
            texts.append(text)
    return texts


def outcome(tokenizer: Any, markup: Markup, kind: str) -> str:
    chat = chat_in(CHATS[kind], kind)
    args = {"tools": [{"type": "function", "function": TOOL}]} if kind == "tool" else {}
    whole = plain_renderings(tokenizer, chat, args)
    try:
        rendered = markup.template.render(chat, args, kind)
        passages = rendered.passages()
    except UserError as error:
        return f"WRONG: {error}" if whole else "refused"

    ids, offsets = markup.encode(rendered.text)
    if not whole or ids != tokenizer(whole[0], add_special_tokens=False).input_ids:
        return "WRONG: other ids"
    for role in "user", "assistant":
        own = [passage for passage in passages if chat[passage.message]["role"] == role]
        pooled = overlapping(offsets, [each for passage in own for each in passage.extent])
        text = tokenizer.decode([piece for piece, kept in zip(ids, pooled, strict=True) if kept])
        # A call's range has the template's own punctuation between its name and its arguments.
        text = re.sub(r"(?s)(?<=zqafetch).*?(?=zqacity)|(?<=zqacity).*?(?=zqaoslo)", "", text)
        text = re.sub(r"(?s)(?<=zqaoslo).*?(?=zqadays)|(?<=zqadays).*?(?=73519)", "", text)
        said = str([message for message in chat if message["role"] == role])
        expected = sorted("".join(words(said)))
        if sorted(re.sub(r"\s|</?think>", "", text)) != expected:
            return f"WRONG: {role} is {text!r}"
    return "read"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.glob("*.jinja"))
    of_bytes = ByteLevelBPETokenizer()
    of_bytes.train_from_iterator([], special_tokens=["<s>", "</s>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=of_bytes._tokenizer, bos_token="<s>", eos_token="</s>"
    )
    counts: Counter[tuple[str, str]] = Counter()
    for path in paths:
        source = path.read_text(encoding="utf-8")
        # Transformers would give today's date.
        dated = r"""strftime_now\(["'](.*?)["']\)"""
        tokenizer.chat_template = re.sub(dated, lambda m: repr(TODAY.strftime(m[1])), source)
        ours = PreTrainedTokenizerFast(
            tokenizer_object=of_bytes._tokenizer, bos_token="<s>", eos_token="</s>"
        )
        ours.chat_template = source
        markup = Markup(ours, None)  # type: ignore[arg-type]
        for kind in CHATS:
            result = outcome(tokenizer, markup, kind)
            counts[kind, result.partition(":")[0]] += 1
            if result.startswith("WRONG"):
                print(f"{path.stem}, {kind}: {result}")
    print(f"{len(paths)} templates\n| Chat | Read | Refused | Wrong |\n|---|---|---|---|")
    for kind in CHATS:
        read, refused, wrong = (counts[kind, each] for each in ("read", "refused", "WRONG"))
        print(f"| {kind} | {read} | {refused} | {wrong} |")
    return int(not paths or any(result == "WRONG" for _, result in +counts))


if __name__ == "__main__":
    sys.exit(main())
