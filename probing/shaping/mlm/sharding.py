"""From raw text to shards, a block at a time, in any number of processes.

A block's shards depend on its text, its number and the seed, and not on who makes them.
"""

import multiprocessing
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from probing.data.formats.shards import SUFFIX, write_shard
from probing.encoder.pieces import PieceEncoder
from probing.shaping.mlm.instances import Block, Cutter
from probing.shaping.mlm.masking import Vocabulary, mask
from probing.shaping.mlm.sampling import Sampler
from probing.shaping.mlm.settings import MaskingSettings


@dataclass(frozen=True)
class ShardMaker:
    pieces: PieceEncoder
    vocabulary: Vocabulary
    settings: MaskingSettings
    sampler: Sampler | None
    lowercase: bool
    duplicates: int
    seed: int

    def make(self, block: Block, folder: Path) -> Counter[str]:
        """Write the block's shards, one for each duplicate, and count what is in them."""
        counts: Counter[str] = Counter()
        cutter = Cutter(self.pieces, self.vocabulary, self.settings)
        for duplicate in range(self.duplicates):
            random = np.random.default_rng([self.seed, block.number, duplicate])
            examples = []
            sentences = []
            for instance in cutter.cut(block, partial(self._encode, random), random):
                masked = mask(instance.ids, self.vocabulary, self.settings, random)
                examples.append(instance.with_masks(masked))
                sentences.append(instance.sentences)
            order = [i for i in random.permutation(len(examples)) if len(examples[i].masked.gold)]
            usable = [examples[i] for i in order]
            counts["instances left out for having only unknown pieces"] += len(examples) - len(
                usable
            )
            if usable:
                path = folder / f"part-{block.number:06d}-{duplicate:03d}{SUFFIX}"
                write_shard(
                    path,
                    usable,
                    self.vocabulary.digest,
                    self.vocabulary.pad_id,
                    pairs=self.settings.next_sentence,
                    lowercase=self.lowercase,
                    sentences=[sentences[i] for i in order],
                )
                counts.update(shards=1, instances=len(usable))
                counts["pieces"] += sum(len(example.masked.ids) for example in usable)
                counts["predictions"] += sum(len(example.masked.gold) for example in usable)
                counts["random pairs"] += sum(example.is_random for example in usable)
        return counts

    def _encode(self, random: np.random.Generator, sentences: Sequence[str]) -> list[list[int]]:
        sentences = [each.lower() for each in sentences] if self.lowercase else sentences
        if self.sampler:
            return self.sampler.encode(sentences, int(random.integers(2**31)))
        return self.pieces.encode_running(sentences)


def make_shards(
    maker: ShardMaker, blocks: Iterator[Block], folder: Path, workers: int
) -> Iterator[Counter[str]]:
    """Each block's counts, as it is done."""
    if workers == 1:
        yield from (maker.make(block, folder) for block in blocks)
        return
    # Forking a process that has used the tokenizer's threads can hang.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _adopt, (maker,)) as pool:
        pending: deque[Future[Counter[str]]] = deque()
        for block in blocks:
            pending.append(pool.submit(_make, block, folder))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


_worker: list[ShardMaker] = []


def _adopt(maker: ShardMaker) -> None:
    _worker.append(maker)


def _make(block: Block, folder: Path) -> Counter[str]:
    return _worker[0].make(block, folder)
