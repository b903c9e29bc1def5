"""Streams the text of a file however it was saved: compressed, in UTF-16, with any line ends."""

import codecs
import io
import locale
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import webencodings
from xopen import xopen

from probing.data.limits import FREE_EXPANSION, MAX_EXPANSION, MAX_LINE
from probing.errors import UserError

Line = tuple[int, str]
"""A line's number, from 1, and its text without the line end."""

CHUNK = 2**18
COMPRESSED_SUFFIXES = (".gz", ".zst", ".bz2", ".xz")
_CHECKED_AHEAD = 2**25
"""The bytes of a compressed file whose expansion is checked before any of it is parsed."""
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "an old or a locked spreadsheet",
    b"PAR1": "a Parquet file",
    b"version https://git-lfs": "a Git LFS pointer",
}


def shown(value: object) -> str:
    """A value as messages quote it: on one line, and cut if long."""
    text = repr(value)
    return text if len(text) <= 70 else f"{text[:66]}..."


def uncompressed_name(name: str) -> str:
    """`a.csv` for `a.csv.gz`, and for `a.csv`."""
    if name.endswith(COMPRESSED_SUFFIXES):
        return name.rpartition(".")[0]
    return name


class TextFile:
    def __init__(self, path: Path, encoding: str | None = None, table: str | None = None) -> None:
        self.path = path
        self.table = table
        """The name of the table in memory that the file is a copy of, a row a line."""
        self.name = table or str(path)
        """What messages about the content call it."""
        self._encoding = encoding

    def place(self, line: int) -> str:
        if self.table:
            return f"{self.table}, row {line - 1}"
        return f"{self.path}:{line}"

    def line_of(self, place: str) -> int:
        """The inverse of `place`."""
        if self.table:
            return int(place.rpartition(" ")[2]) + 1
        return int(place.rpartition(":")[2])

    def error(self, line: int, message: str) -> UserError:
        return UserError(f"{self.place(line)}: {message}")

    def lines(self, *, any_line_end: bool = True) -> Iterator[Line]:
        return chain.from_iterable(self._lines_by_chunk(any_line_end))

    def _lines_by_chunk(self, any_line_end: bool) -> Iterator[Iterable[Line]]:
        number = 1
        unfinished = ""
        for chunk in self.chunks(any_line_end=any_line_end):
            lines = (unfinished + chunk).split("\n")
            self._check_length(lines[0], number)
            unfinished = lines.pop()
            yield enumerate(lines, number)
            number += len(lines)
        if unfinished:
            yield [(number, unfinished)]

    def lines_with_ends(self) -> Iterator[Line]:
        """The same lines as `lines` gives, each with its line end as it is written."""
        number = 1
        unfinished = ""
        for chunk in self.chunks(any_line_end=False):  # none ends between a \r and its \n
            lines = io.StringIO(chunk, newline="").readlines()
            lines[0] = unfinished + lines[0]
            self._check_length(lines[0].rstrip("\r\n"), number)
            unfinished = "" if chunk.endswith(("\r", "\n")) else lines.pop()
            yield from enumerate(lines, number)
            number += len(lines)
        if unfinished:
            yield number, unfinished

    def _check_length(self, text: str, line: int) -> None:
        if len(text) > MAX_LINE:
            raise self.error(
                line, f"the line is over the limit of {MAX_LINE:,} characters; split it"
            )

    def segments(self) -> Iterator[Line]:
        """The lines of a file that is aligned with another. As for `wc -l` and sacreBLEU, a stray
        carriage return ends none; in a file whose lines all end so, each does."""
        start = self.start(any_line_end=False)
        return self.lines(any_line_end=start.count("\r") > 2 * start.count("\n"))

    def head(self, count: int) -> list[Line]:
        """The first lines that are not blank."""
        lines = (line for line in self.lines() if line[1].strip())
        with closing(lines):
            return list(islice(lines, count))

    def start(self, *, any_line_end: bool = True) -> str:
        """The first `CHUNK` characters that are not all blank. They may all be one line."""
        text = ""
        with closing(self.chunks(any_line_end=any_line_end)) as chunks:
            for chunk in chunks:
                text += chunk
                if len(text) < CHUNK:
                    continue
                if not text[:CHUNK].isspace():
                    break
                text = text[CHUNK:]
        return text[:CHUNK]

    def size(self, limit: int) -> int:
        """How many bytes of text there are, or some number over `limit` if there are more."""
        with self._opened() as (stored, stream):
            if stream is stored:
                return self.path.stat().st_size
            size = 0
            for block in self._blocks(stored, stream):
                size += len(block)
                if size > limit:
                    break
            return size

    def check_expansion(self) -> None:
        """Refuse a compressed file that is over the limit, without the time that parsing takes."""
        with self._opened() as (stored, stream):
            if stream is stored:
                return
            for _ in self._blocks(stored, stream):
                if stored.tell() > _CHECKED_AHEAD:
                    break

    def chunks(self, *, any_line_end: bool = True) -> Generator[str, None, None]:
        """The text in pieces of no particular size, none of them empty. With `any_line_end`,
        `\\r\\n` and `\\r` become `\\n`."""
        line_ends = io.IncrementalNewlineDecoder(None, translate=any_line_end)
        line = 1
        with self._opened() as (stored, stream):
            try:
                for text in _decoded(self._blocks(stored, stream), self._encoding or "utf-8"):
                    chunk = line_ends.decode(text)
                    self._check_characters(chunk, line)
                    line += chunk.count("\n")
                    if chunk:
                        yield chunk
            except UnicodeDecodeError as error:
                # A byte order mark may have chosen the encoding, in place of the key.
                is_unicode = error.encoding.startswith("utf")
                encoding = error.encoding.upper() if is_unicode else self._encoding or "UTF-8"
                before = error.object[: error.start].decode(encoding, errors="replace")
                before = line_ends.decode(before, final=True)
                self._check_characters(before, line)
                raise self.error(
                    line + before.count("\n"),
                    f"byte 0x{error.object[error.start]:02x} is not {encoding} text; save the file "
                    "as UTF-8. A key such as `encoding = cp1252` covers all the task's files, so "
                    "set it only if none of them is UTF-8",
                ) from None
            except UnicodeError as error:
                raise UserError(f"{self.path}: {error}; save the file as UTF-8") from None
        if last_line_end := line_ends.decode("", final=True):
            yield last_line_end

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """The file as it is stored, and decompressed: the same object if it isn't compressed."""
        try:
            with (
                self.path.open("rb") as named,
                # Given no name, xopen goes by the content, so a wrong suffix does no harm.
                open(named.fileno(), "rb", closefd=False) as stored,
                xopen(stored, "rb", threads=0) as stream,
            ):
                yield stored, stream
        except OSError as error:
            raise UserError(f"{self.path}: cannot be read ({error.strerror})") from None

    def _blocks(self, stored: BinaryIO, stream: BinaryIO) -> Iterator[bytes]:
        """The decompressed bytes, in pieces."""
        size = 0
        line = 1
        while block := self._read(stream):
            for mark, what in _NOT_TEXT.items():
                if size == 0 and block.startswith(mark):
                    raise UserError(
                        f"{self.path}: this is {what}; give the data as text, which may be "
                        "compressed with gzip, zstd, bzip2 or xz. A table of sentences may also be "
                        "a file whose name ends in .xlsx or .parquet"
                    )
            size += len(block)
            if stream is not stored:
                if size > FREE_EXPANSION and size > MAX_EXPANSION * stored.tell():
                    raise self.error(
                        line,
                        f"the file grows to over {MAX_EXPANSION} times its compressed size, "
                        "which is the limit; if it is sound, decompress it first",
                    )
                line += block.count(b"\n")
            yield block

    def _read(self, stream: BinaryIO) -> bytes:
        try:
            return stream.read(CHUNK)
        except Exception as error:  # the decompressors' errors have no other base in common
            if isinstance(error, OSError) and error.errno:
                raise  # the disk's fault, and not the content's
            raise UserError(
                f"{self.path}: damaged compressed file ({error}); fetch it again"
            ) from None

    def _check_characters(self, text: str, line: int) -> None:
        """Refuse what decodes but is no text. `text` starts on `line`."""
        if (position := text.find("\0")) >= 0:
            raise self.error(
                line + text.count("\n", 0, position),
                "a NUL character is no text; remove it, or if the file is UTF-16 with no byte "
                "order mark, set `encoding = utf-16-le`; if it is UTF-32, `encoding = utf-32`",
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:  # as from `unicode_escape`, which lets surrogates by
            raise self.error(
                line + text.count("\n", 0, error.start),
                f"{shown(text[error.start])} is half of a character; save the file as UTF-8",
            ) from None


def _decoded(blocks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """`encoding` is one of Python's names. A UTF-8 or UTF-16 byte order mark wins over it."""
    if encoding == "locale":  # a name that `open` knows, and `codecs` doesn't
        encoding = locale.getencoding()
    codec = codecs.lookup(encoding)
    if codec.name.startswith("utf-32"):  # webencodings would take its mark for UTF-16's
        texts = codecs.iterdecode(blocks, encoding)
        return chain([next(texts, "").removeprefix("\ufeff")], texts)
    # A label would be read as on the web, where latin-1 means cp1252.
    unmarked = webencodings.Encoding(codec.name, codec)
    return webencodings.iter_decode(blocks, unmarked, errors="strict")[0]
