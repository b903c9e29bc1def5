"""Raw text, a sentence a line: documents with a blank line between them, or texts to probe."""

from collections.abc import Iterator

from probing.data.formats.datafile import DataFile
from probing.data.records import Passage, SentenceRecord

_PASSAGE = 100_000
"""A document of more characters than this comes in several passages."""


def read_texts(file: DataFile) -> Iterator[SentenceRecord]:
    """Their label is the file's, if it has one."""
    for number, line in file.lines():
        if text := line.strip():
            text = text if file.settings.trims_texts else line
            yield SentenceRecord(text, None, file.place(number))


def read(file: DataFile) -> Iterator[Passage]:
    sentences: list[str] = []
    size, start = 0, 0
    for number, line in file.lines():
        if text := line.strip():
            start = start or number
            sentences.append(text)
            size += len(text)
        if sentences and (not text or size >= _PASSAGE):
            yield Passage(tuple(sentences), file.place(start))
            sentences, size = [], 0
        if not text:
            start = 0
    if sentences:
        yield Passage(tuple(sentences), file.place(start))
