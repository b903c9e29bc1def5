"""A seeded validation split that needs no list of records in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterable

from probing.data.records import Record, text_of

_SEED = b"validation"


class Holdout:
    """Holds out the texts with the lowest hashes, so that copies of a text stay on one side."""

    def __init__(self, records: Iterable[Record], fraction: float) -> None:
        counts = Counter(map(_bucket, records))
        wanted = max(1, round(fraction * counts.total()))
        self._last = -1
        for bucket in sorted(counts)[:-1]:
            self._last = bucket
            wanted -= counts[bucket]
            if wanted <= 0:
                break

    def split_of(self, record: Record) -> str:
        return "val" if _bucket(record) <= self._last else "train"


def _bucket(record: Record) -> int:
    digest = hashlib.blake2b(text_of(record).encode(), digest_size=2, key=_SEED).digest()
    return int.from_bytes(digest)
