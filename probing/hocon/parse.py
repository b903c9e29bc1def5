"""Reading and writing HOCON. Every scalar is read as the text that was typed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyhocon import ConfigFactory
from pyhocon.config_tree import ConfigQuotedString, ConfigSubstitution, ConfigValues

from probing.hocon.document import Assignment, Block, Document, KeyPath, Reference, merge
from probing.hocon.files import ConfigText, find_configs, place_of, read_source
from probing.hocon.lexer import (
    Key,
    StrictText,
    doubtful_escape,
    quote,
    split_path,
    with_code_points,
)


def read(
    files: Sequence[str | Path],
    overrides: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Document:
    """The files, then the overrides, as one document. `aliases` maps old key names to new."""
    strict = StrictText()
    for name in files:
        for path in find_configs(str(name), place_of(name, "--config"), None, strict.notices):
            strict.add(read_source(path))
    for text in overrides:
        strict.add(ConfigText(text))
    tree = ConfigFactory.parse_string("".join(strict.pieces), resolve=False)
    converter = _Converter(strict.keys, aliases or {})
    root = converter.block(tree)
    return Document(root, frozenset(converter.referenced), strict.notices)


def dump(tree: Mapping[str, Any]) -> str:
    """HOCON text with no substitutions, which reads back to the same values."""
    return "".join(f"{line}\n" for line in _lines(tree))


@dataclass
class _Converter:
    """From pyhocon's tree of numbered keys to assignments by name."""

    keys: Sequence[Key]
    aliases: Mapping[str, str]
    referenced: set[str] = field(default_factory=set)

    def block(self, tree: Mapping[str, Any]) -> Block:
        return merge([self._setting(self.keys[int(number)], tree[number]) for number in tree])

    def _setting(self, key: Key, node: Any) -> Block:
        *outer, name = self._renamed(key.path)
        block = {name: [self._assignment(node, key, key.appends)]}
        for name in reversed(outer):
            block = {name: [Assignment((block,), key.place)]}
        return block

    def _assignment(self, node: Any, key: Key, appends: bool = False) -> Assignment:
        tokens = node.tokens if isinstance(node, ConfigValues) else [node]
        return Assignment(tuple(self._part(token, key) for token in tokens), key.place, appends)

    def _part(self, token: Any, key: Key) -> str | Reference | list[Assignment] | Block:
        if isinstance(token, ConfigSubstitution):
            path = self._renamed(split_path(token.variable))
            self.referenced.add(path[0])
            return Reference(path, token.optional, self._renamed(key.scope))
        if isinstance(token, ConfigQuotedString):
            return token.value
        if isinstance(token, dict):
            return self.block(token)
        if isinstance(token, list):
            return [self._assignment(item, key) for item in token]
        return token if isinstance(token, str) else ""

    def _renamed(self, path: KeyPath) -> KeyPath:
        return tuple(self.aliases.get(name, name) for name in path)


def _lines(tree: Mapping[str, Any]) -> Iterator[str]:
    for key, value in tree.items():
        name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _literal(key)
        if isinstance(value, Mapping):
            yield f"{name} {{"
            yield from (f"  {line}" for line in _lines(value))
            yield "}"
        else:
            yield f"{name} = {_literal(value)}"


def _literal(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return repr(value).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    quoted = quote(str(value))
    if doubtful_escape(quoted):
        quoted = with_code_points(quoted)
    unwritable = "[\0-\x1f\ud800-\udfff\ufffd]"
    return re.sub(unwritable, lambda match: f"\\u{ord(match[0]):04x}", quoted)
