"""One reader per format. Each streams the records of one file."""

from collections.abc import Callable, Iterator

from probing.data.readers import conllu, edge_json, senteval
from probing.data.readers.datafile import DataFile
from probing.data.records import Record

READERS: dict[str, Callable[[DataFile], Iterator[Record]]] = {
    "edge-json": edge_json.read,
    "conllu": conllu.read,
    "senteval": senteval.read,
}
