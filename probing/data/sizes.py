"""How much there is of a corpus that has no labels to count."""

from collections import Counter
from typing import Any

from probing.data.corpus import Corpus
from probing.data.records import Passage, QuestionRecord, Record, TranslationRecord, text_of


def measure(corpus: Corpus) -> dict[str, Counter[str]]:
    """By split, what it holds."""
    sizes: dict[str, Counter[str]] = {split: Counter() for split in corpus.splits}
    trained: set[int] = set()
    for split, counts in sizes.items():
        last = None
        for record in corpus.read(split):
            counts.update(_contents(record, continues=record.place == last))
            last = record.place
            if isinstance(record, Record) and split == "train":
                trained.add(hash(text_of(record)))
            elif isinstance(record, Record) and trained:
                counts["of those, with a text that train has"] += hash(text_of(record)) in trained
    return sizes


def _contents(record: Any, *, continues: bool) -> dict[str, int]:
    match record:
        case QuestionRecord():
            return {"unanswerable": int(not record.answers), "questions": 1}
        case TranslationRecord():
            words = len(record.source.split()), len(record.target.split())
            return {"source words": words[0], "target words": words[1], "pairs": 1}
        case Passage():
            size = sum(len(sentence.split()) for sentence in record.sentences)
            return {"words": size, "lines": len(record.sentences), "documents": int(not continues)}
    return {"shards": 1, "instances": len(record.lengths), "pieces": int(record.lengths.sum())}
