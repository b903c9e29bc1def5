"""Targets' pooled vectors, a layer at a time, for a solver that passes over them often."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import IO

import numpy as np
import torch
from torch import Tensor, nn

from probing.activations.frozen import Activations
from probing.encoder.inputs import Batch
from probing.estimators.linear import ArraySource
from probing.probes.examples import Examples
from probing.probes.heads import EdgeHead, Probe, SentenceHead
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Sweep

_IN_MEMORY = 64 * 2**20
"""More bytes than these go to files beside the store, so that memory doesn't grow with the data."""


@torch.no_grad()
def pool_targets(
    sweep: Sweep, activations: Activations, examples: Examples, specs: Sequence[ProbeSpec]
) -> list[ArraySource]:
    """For each spec, [targets, width] of what its linear classifier reads, in the stored type. If
    the task's probes learn how to pool, it is `represent`, which is a mean."""
    feed, placement = sweep.feed(activations, examples, specs), activations.placement.for_probes()
    pools = [_pooling(sweep, spec, activations) for spec in specs]
    parts: list[list[torch.Tensor]] = [[] for _ in specs]
    files: list[IO[bytes]] = []
    with ExitStack() as stack:
        for rows in feed.scoring_batches(sweep.training):
            batch = feed.batch(rows)
            found = [pool(batch).to(feed.dtype) for pool in pools]
            if not (files or parts[0]):
                size = examples.count() * sum(each[0].nbytes for each in found)
                stays = size <= (placement.spare_bytes() if placement.gpus else _IN_MEMORY)
                if not stays and (folder := activations.scratch(size)):
                    with suppress(OSError):  # a filled store may be read-only
                        files = [
                            stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in specs
                        ]
            for i, each in enumerate(found):
                if files:
                    files[i].write(each.cpu().contiguous().numpy().data)
                else:
                    parts[i].append(each if stays else each.cpu())
        if not files:
            return [ArraySource(torch.cat(each)) for each in parts]
        dtype = torch.empty(0, dtype=feed.dtype).numpy().dtype
        for file in files:
            file.flush()
        mapped = (np.memmap(file, dtype, "r+").reshape(examples.count(), -1) for file in files)
        return [ArraySource(torch.from_numpy(each)) for each in mapped]


def _pooling(sweep: Sweep, spec: ProbeSpec, activations: Activations) -> Callable[[Batch], Tensor]:
    probe = fixed_probe(sweep, spec, activations)
    if type(probe.head) in (EdgeHead, SentenceHead) and not [*probe.parameters()]:
        return probe.features
    return lambda batch: sweep.probed.represent(probe.view(batch), batch).flatten(0, 1)


def fixed_probe(sweep: Sweep, spec: ProbeSpec, activations: Activations) -> Probe:
    """A linear probe's parts up to its classifier, which have nothing to learn."""
    probe = sweep.new_module(spec, activations.encoder, frozen=True)
    assert isinstance(probe, Probe)
    probe.make_linear(nn.Identity())
    return probe.eval()
