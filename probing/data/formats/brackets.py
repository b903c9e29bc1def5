"""Bracketed trees, as in the Penn Treebank: tags and constituents."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from probing.data.formats.datafile import DataFile
from probing.data.limits import MAX_NESTING, MAX_WORDS
from probing.data.records import EdgeRecord, Span, Target
from probing.data.textfile import shown

_TOKEN = re.compile(r"[()]|[^() \t]+")
_FUNCTION_TAGS = re.compile(r"(?<=[^-])[-=|].+")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_ESCAPES |= {r"\/": "/", r"\*": "*"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


@dataclass
class _Node:
    line: int
    start: int
    atoms: list[str] = field(default_factory=list)
    """Its label, and then its word if it is a tag."""
    has_children: bool = False


def constituents(phrases: Iterable[tuple[Span, str]]) -> tuple[Target, ...]:
    """Targets without function tags and indices, from the left and from the outside in."""
    bare = {(span, _FUNCTION_TAGS.sub("", label)) for span, label in phrases}
    ordered = sorted(bare, key=lambda phrase: (phrase[0][0], -phrase[0][1], phrase[1]))
    return tuple(Target((span,), (label,)) for span, label in ordered)


def read(file: DataFile) -> Iterator[EdgeRecord]:
    stack: list[_Node] = []
    words: list[str] = []
    tags: list[Target] = []
    phrases: list[tuple[Span, str]] = []
    for line, token in _tokens(file):
        if token == "(":
            _open(stack, _Node(line, len(words)), file)
        elif not stack:
            raise file.error(line, f"{shown(token)} is outside any tree; check the brackets")
        elif token != ")":
            if stack[-1].has_children or len(stack[-1].atoms) == 2:
                raise file.error(line, f"the word {shown(token)} has no tag; write (TAG word)")
            stack[-1].atoms.append(token)
        else:
            node = stack.pop()
            if node.has_children:
                # A phrase of nothing but traces covers no words.
                if node.atoms and node.start < len(words):
                    phrases.append(((node.start, len(words)), node.atoms[0]))
            elif len(node.atoms) != 2:
                content = shown(f"({''.join(node.atoms)})")
                raise file.error(line, f"{content} is not (TAG word); write a bracket as -LRB-")
            elif node.atoms[0] != "-NONE-":
                tags.append(Target(((len(words), len(words) + 1),), (node.atoms[0],)))
                words.append(_ESCAPE.sub(lambda match: _ESCAPES[match[0]], node.atoms[1]))
            if not stack:
                is_pos = file.settings.annotation == "pos"
                targets = tuple(tags) if is_pos else constituents(phrases)
                yield EdgeRecord(tuple(words), targets, file.place(node.line))
                words, tags, phrases = [], [], []
    if stack:
        raise file.error(stack[0].line, f"the tree lacks {len(stack)} closing brackets; add them")


def _tokens(file: DataFile) -> Iterator[tuple[int, str]]:
    for line, text in file.lines():
        # The Penn Treebank's files open with a copyright notice in lines of this form.
        if not text.startswith(("*x*", "# ")) or ")" in text:
            for token in _TOKEN.findall(text):
                yield line, token


def _open(stack: list[_Node], node: _Node, file: DataFile) -> None:
    if stack:
        parent = stack[-1]
        if len(parent.atoms) == 2:
            raise file.error(node.line, f"{shown(' '.join(parent.atoms))} lacks its ); add it")
        if len(stack) >= MAX_NESTING or node.start >= MAX_WORDS:
            raise file.error(
                stack[0].line,
                f"the tree is over the limit of {MAX_NESTING} levels or {MAX_WORDS:,} words; "
                "look for a missing )",
            )
        parent.has_children = True
    stack.append(node)
