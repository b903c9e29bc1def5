"""Which of a masked language model's training text is also in the splits that it is scored on.

Instances that were made from one text differ in their cuts, masks and segmentations, so they are
compared by the sentences that they come from. Where a shard doesn't record those, an instance's
first pieces stand in for them. That finds only a part of the shared text: enough to tell that there
is some.
"""

from collections.abc import Iterator

import numpy as np

from probing.data.corpus import Corpus
from probing.data.formats.shards import as_arrays, sentence_keys
from probing.data.records import Passage
from probing.shaping.mlm.splits import MaskedTexts, Sharded

_OPENING = 12
"""Pieces."""
_ROWS_AT_ONCE = 4096


def knows_sentences(texts: MaskedTexts) -> bool:
    return not isinstance(texts, Sharded) or all(shard.checksum for shard in texts.shards)


def sentences_of(corpus: Corpus, split: str, texts: MaskedTexts) -> np.ndarray:
    """The `sentence_keys` of a split that `knows_sentences`."""
    if isinstance(texts, Sharded):
        return np.concatenate([shard.sentences().values for shard in texts.shards])
    return sentence_keys(line for passage in corpus.read(split) for line in passage.sentences)


def passages_without(corpus: Corpus, split: str, unwanted: set[int]) -> Iterator[Passage]:
    """The split's text, less the sentences that have these keys."""
    for passage in corpus.read(split):
        keys = sentence_keys(passage.sentences).tolist()
        pairs = zip(passage.sentences, keys, strict=True)
        if kept := tuple(sentence for sentence, key in pairs if key not in unwanted):
            yield Passage(kept, passage.place)


def instances_with(texts: Sharded, unwanted: np.ndarray) -> np.ndarray:
    """For each instance, whether it holds any part of a sentence that has one of these keys."""
    parts = []
    for shard in texts.shards:  # one at a time, as they may be beyond memory
        sentences = shard.sentences()
        is_unwanted = np.isin(sentences.values, unwanted)
        parts.append(np.logical_or.reduceat(is_unwanted, sentences.offsets[:-1]))
    return np.concatenate(parts)[texts.places]


def openings(texts: MaskedTexts, pad_id: int) -> np.ndarray:
    """For each instance, a hash of its first pieces before masking."""
    factors = np.random.default_rng(0).integers(2**62, size=_OPENING) * 2 + 1
    hashes = []
    for arrays in _padded_instances(texts, pad_id):
        ids = arrays["input_ids"].astype(np.int64)
        is_masked = arrays["masked_lm_weights"] > 0
        rows = is_masked.nonzero()[0]
        ids[rows, arrays["masked_lm_positions"][is_masked]] = arrays["masked_lm_ids"][is_masked]
        opening = ids[:, :_OPENING] - pad_id  # so that padding adds nothing
        hashes.append(opening @ factors[: opening.shape[1]])
    of_all = np.concatenate(hashes)
    return of_all[texts.places] if isinstance(texts, Sharded) else of_all


def _padded_instances(texts: MaskedTexts, pad_id: int) -> Iterator[dict[str, np.ndarray]]:
    if isinstance(texts, Sharded):
        yield from (shard.arrays() for shard in texts.shards)
        return
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        rows = range(start, min(start + _ROWS_AT_ONCE, len(texts)))
        yield as_arrays([texts[row] for row in rows], pad_id)
