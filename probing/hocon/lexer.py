"""Rewrites HOCON as people type it into a strict form that pyhocon can't misread.

Every scalar is quoted, so that `10d` stays text. Includes are inlined and comments dropped. Keys
become numbers into a table, which keeps each assignment apart and remembers where it was made.
"""

import re
from dataclasses import dataclass, field
from typing import NoReturn

from probing.errors import UserError
from probing.hocon.files import ConfigText, find_configs, read_source

MAX_DEPTH = 12
MAX_INCLUDE_DEPTH = 100
MAX_INCLUDES = 1_000

_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_SEGMENT = rf"(?:{_QUOTED}|[\w/-]+)"
_KEY = rf"{_SEGMENT}(?:\.{_SEGMENT})*"
_BLANK = r"(?:[^\S\n]|\\\n)"
_NEXT_KEY = rf"{_KEY}{_BLANK}*(?:\+?=|\{{|:(?![/\\]))"
_INCLUDE = rf'include{_BLANK}*(?="|\w+\s*\()'
_COMMENT = r"(?:#|//)[^\n]*"
# Inside a word, as in run#1 or data//a, these marks are text.
_COMMENT_IN_VALUE = rf'(?:(?:{_BLANK}+|(?<="))(?:#|//)|(?:#|//)(?!\S))'
# A comma belongs to the value, as in cuda=0,1, unless the next setting or nothing follows.
_LAST_COMMA = rf",(?:{_BLANK}|,)*(?:{_NEXT_KEY}|{_INCLUDE}|[\n}}#]|//|\Z)"
_END_OF_VALUE = rf"(?={_COMMENT_IN_VALUE}|{_BLANK}*(?:[\n}}\]]|\Z|{_LAST_COMMA}))"
_END_OF_ITEM = rf"(?={_END_OF_VALUE}|{_BLANK}*,)"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {mark: mark for mark in '\\"/=#!'}


@dataclass(frozen=True)
class Key:
    path: tuple[str, ...]
    place: str
    appends: bool
    scope: tuple[str, ...]
    """The block that the key's file was included in."""


@dataclass
class StrictText:
    """The rewritten text of any number of sources, in order."""

    pieces: list[str] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    includes: int = 0

    def add(self, source: ConfigText) -> None:
        _Lexer(source, self, includers=(), depth=0).document()


def split_path(text: str) -> tuple[str, ...]:
    """The segments of a key such as `a."b.c"`."""
    segments = re.findall(_SEGMENT, text)
    return tuple(_unquote(segment) if segment[0] == '"' else segment for segment in segments)


def quote(text: str) -> str:
    """A quoted string, with only the escapes that pyhocon knows."""
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    return '"' + text.translate(str.maketrans(escapes)) + '"'


def doubtful_escape(quoted: str) -> str | None:
    """The first of `\\t`, `\\n` and `\\r` in a quoted string that looks like a Windows path."""
    single = quoted.replace("\\\\", "")
    control = re.search(r"\\[tnr](?=\w)", single)
    starts_as_path = re.match(r'"(?:[A-Za-z]:|\.\.?)\\', single)
    has_folder = re.search(r"\\(?![tnr]|u[0-9a-fA-F]{4})\w", single)
    return control[0] if control and (starts_as_path or has_folder) else None


def with_code_points(quoted: str) -> str:
    """The same string, with its tabs and line ends in a form that no path has."""
    return re.sub(
        r"\\(.)",
        lambda match: f"\\u{ord(_ESCAPES[match[1]]):04x}" if match[1] in "tnr" else match[0],
        quoted,
    )


def _unquote(quoted: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match["units"]:
            units = bytes.fromhex(match["units"].replace("\\u", ""))
            return units.decode("utf-16-be", errors="surrogatepass")
        return _ESCAPES.get(match["mark"], match[0])

    return re.sub(r"(?P<units>(?:\\u[0-9a-fA-F]{4})+)|\\(?P<mark>.)", unescape, quoted[1:-1])


@dataclass
class _Lexer:
    source: ConfigText
    output: StrictText
    includers: tuple[ConfigText, ...]
    depth: int
    scope: tuple[str, ...] = ()
    """The block that this file is included in."""
    keys: tuple[str, ...] = ()
    """The path, within this file, of the setting that is being read."""
    position: int = 0

    def document(self) -> None:
        self._skip_separators()
        if self._take(r"\{"):
            self._settings_in_braces()
        self._settings()
        if self.position < len(self.source.text):
            self._fail("this '}' closes nothing; remove it")

    def _settings(self) -> None:
        while self._skip_separators() and not self._sees(r"\}"):
            if self._take(_INCLUDE):
                self._include()
            else:
                self._setting()

    def _settings_in_braces(self) -> None:
        start = self.position
        self._settings()
        if not self._take(r"\}"):
            self._fail("this '{' is never closed; add a '}'", start)

    def _setting(self) -> None:
        place = self.source.place(self.position)
        key = self._take(rf"({_KEY})(?:\s|{_COMMENT}\n)*?(?:(\+?=|:)|(?=\{{))")
        if not key:
            self._fail(f"expected 'key = value' or 'key {{ ... }}', not {self._excerpt()}")
        path = split_path(key[1])
        self._check_depth(len(path))
        self._emit(f"{len(self.output.keys)}=")
        self.output.keys.append(Key(path, place, key[2] == "+=", self.scope))
        outer, self.keys = self.keys, self.keys + path
        if not key[2]:
            self._container()
        else:
            # The value may start on a later line; the next setting there leaves it empty.
            self._take(rf"(?:\s|{_COMMENT})*\n\s*+(?!{_NEXT_KEY}|{_INCLUDE}|[}}#]|//|\Z)")
            self._value(_END_OF_VALUE)
        self._emit("\n")
        self.keys = outer

    def _value(self, end: str) -> None:
        """Emit a run of texts, substitutions, blocks and lists."""
        text = ""
        has_text = has_container = has_substitution = False
        while not self._sees(end):
            if blank := self._take(f"{_BLANK}+"):
                if (has_text or has_substitution) and not has_container:
                    text += blank[0].replace("\\\n", "")
            elif self._sees(r"[{\[]"):
                if has_text:
                    self._fail_mixture()
                text, has_container = "", True
                self._container()
            elif self._sees(r"\$\{"):
                self._emit((quote(text) if text else "") + self._substitution())
                text, has_substitution = "", True
            elif has_container:
                self._fail_mixture()
            else:
                text, has_text = text + self._text(), True
        if text or not (has_container or has_substitution):
            # pyhocon drops "" from a list, and keeps null.
            self._emit(quote(text) if text else "null")

    def _container(self) -> None:
        self.depth += 1
        self._check_depth(self.depth)
        if self._take(r"\{"):
            self._emit("{")
            self._settings_in_braces()
            self._emit("}")
        else:
            self._list()
        self.depth -= 1

    def _list(self) -> None:
        start = self.position
        self.position += 1
        self._emit("[")
        while self._skip_separators() and not self._sees(rf"[\]}}]|{_KEY}{_BLANK}*=\s"):
            self._value(_END_OF_ITEM)
            self._emit(",")
        if not self._take(r"\]"):
            self._fail("this '[' is never closed; add a ']'", start)
        self._emit("]")

    def _substitution(self) -> str:
        match = self._take(rf"\$\{{ *(\??) *({_KEY}) *\}}")
        if not match or "}" in match[2]:
            self._fail(f"expected '${{name}}' or '${{?name}}' near {self._excerpt()}")
        self._check_depth(len(split_path(match[2])))
        return f"${{{match[1]}{match[2]}}}"

    def _text(self) -> str:
        start = self.position
        if match := self._take(r'(?s)"""(.*?"*)"""'):
            text = match[1]
        elif match := self._take(_QUOTED):
            text = self._unquoted(match[0])
        elif self._sees('"'):
            self._fail(f"the quote in {self._excerpt()} is never closed")
        elif self._sees(rf'(?<=[\s"]){_KEY}{_BLANK}*\+?=') and not self._follows_operator():
            self._fail(f"put a comma before {self._excerpt()}, or quote the value it belongs to")
        elif self._sees("[“”‘’]"):
            self._fail(f'{self._excerpt()} has a typographic quote; use "')
        else:
            # Brackets straight after a character are a glob's, as in part[0-9].txt.
            match = self._take(r"(?:\w+|.)(?:(?<!,)\[[^\]\s,]+\])*")
            text = match[0] if match else ""
        if "\ufffd" in self.source.text[start : self.position]:
            self._fail("this value is not valid UTF-8; save the file as UTF-8", start)
        return text

    def _unquoted(self, quoted: str) -> str:
        """The string's text, unless it is a Windows path whose `\\t` would become a tab."""
        if escape := doubtful_escape(quoted):
            self._fail(
                f"in {quoted}, {escape} is a control character; write a path with /, "
                f"or that character as {with_code_points(escape)}"
            )
        return _unquote(quoted)

    def _include(self) -> None:
        place = self.source.place(self.position)
        match = self._take(rf"((?:\w+\s*\(\s*)*)({_QUOTED})(?:{_BLANK}*\))*")
        if not match:
            self._fail('write an include as: include "file.conf"')
        name = self._unquoted(match[2])
        if set(re.findall(r"\w+", match[1])) - {"required", "file"} or "://" in name:
            self._fail(f'only local files can be included, not {match[0]}; use include "file.conf"')
        chain = (*self.includers, self.source)
        for path in find_configs(name, place, self.source.path, self.output.notices):
            if any(source.path and path.samefile(source.path) for source in chain):
                circle = " -> ".join(str(source.path) for source in chain if source.path)
                self._fail(f"the includes form a circle: {circle} -> {path}; remove one")
            self.output.includes += 1
            if len(chain) > MAX_INCLUDE_DEPTH or self.output.includes > MAX_INCLUDES:
                self._fail(
                    f"includes are over the limit of {MAX_INCLUDE_DEPTH} levels or "
                    f"{MAX_INCLUDES:,} in all; merge some of the files"
                )
            scope = self.scope + self.keys
            _Lexer(read_source(path), self.output, chain, self.depth, scope).document()

    def _skip_separators(self) -> bool:
        """Pass blanks, commas and comments, and say whether any text is left."""
        while match := self._take(rf"(?:[\s,\ufeff]|\\\n)+|({_COMMENT})"):
            if self.source.path is None and re.search(rf",\s*{_NEXT_KEY}", match[1] or ""):
                self._fail(f"the comment {match[1]!r} would hide settings; quote a value with it")
        return self.position < len(self.source.text)

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._fail(f"blocks and lists are nested more than the limit of {MAX_DEPTH} deep")

    def _follows_operator(self) -> bool:
        return self.source.text[: self.position].rstrip().endswith(("=", ":", ",", "["))

    def _sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.source.text, self.position)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if match := self._sees(pattern):
            self.position = match.end()
        return match

    def _emit(self, text: str) -> None:
        self.output.pieces.append(text)

    def _excerpt(self) -> str:
        return repr(self.source.text[self.position :].partition("\n")[0][:60])

    def _fail_mixture(self) -> NoReturn:
        self._fail(
            f"text is joined to a block or a list at {self._excerpt()}; "
            "put a comma between settings, or quote the value"
        )

    def _fail(self, message: str, position: int | None = None) -> NoReturn:
        place = self.source.place(self.position if position is None else position)
        raise UserError(f"{place}: {message}")
