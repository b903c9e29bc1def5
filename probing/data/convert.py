"""Writes a corpus as edge JSON."""

import json
from contextlib import ExitStack
from pathlib import Path

from probing.data.corpus import Corpus
from probing.errors import UserError
from probing.files import atomic
from probing.files.ownership import check_output


def write_edge_json(corpus: Corpus, folder: Path, *, replace: bool = False) -> dict[Path, int]:
    """Write `<split>.json` for every split, or for none. Returns each file's number of records."""
    paths = {split: folder / f"{split}.json" for split in corpus.splits}
    for path in paths.values():
        check_output(path, force=replace)
    counts = dict.fromkeys(paths.values(), 0)
    try:
        with ExitStack() as unfinished:
            for split, path in paths.items():
                temporary = unfinished.enter_context(atomic.replacing(path))
                with temporary.open("w", encoding="utf-8") as file:
                    for record in corpus.read(split):
                        file.write(json.dumps(record.to_json(), ensure_ascii=False) + "\n")
                        counts[path] += 1
    except OSError as error:
        raise UserError(
            f"{folder}: cannot be written ({error.strerror}); choose another --output"
        ) from None
    return counts
