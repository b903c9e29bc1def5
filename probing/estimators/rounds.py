"""Jobs on the same vectors, cut into rounds that fit in memory and shared among the processes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from probing.core.features import ArrayFeatures
from probing.core.job import Job, Sample
from probing.core.site import Site
from probing.core.world import World


def in_rounds(
    jobs: Sequence[Job], world: World, readings_at_once: Callable[[int], int]
) -> Iterator[tuple[list[Job], int]]:
    """For each round: this process's jobs, and how many all the processes have.

    Jobs that read the same sites stay together. `readings_at_once` says how many such sets of
    sites, of a given width, a process can take in one round.
    """
    by_sites: dict[tuple[Site, ...], list[Job]] = {}
    for job in jobs:
        by_sites.setdefault(job.reading.sources, []).append(job)

    def width(sites: tuple[Site, ...]) -> int:
        return sum(map(jobs[0].fit.features.width, sites))

    cores = torch.get_num_threads()
    for common_width, alike in groupby(sorted(by_sites, key=width), width):
        readings = list(alike)
        size = max(1, readings_at_once(common_width))
        if size > cores:  # so that no core is left idle at the end of a round
            size -= size % cores
        size *= world.size
        for start in range(0, len(readings), size):
            in_round = readings[start : start + size]
            mine = [job for sites in world.portion(in_round) for job in by_sites[sites]]
            yield mine, sum(len(by_sites[sites]) for sites in in_round)


def rows_in_use(samples: Sequence[Sample]) -> np.ndarray:
    """The rows that any of these samples of one split has, ascending."""
    is_used = np.zeros(len(samples[0].split_targets), bool)
    for sample in samples:
        is_used[sample.rows] = True
    return np.flatnonzero(is_used)


def hold(jobs: Sequence[Job], sample: Sample, rows: np.ndarray) -> ArrayFeatures:
    """Those rows of the sample's split, at every site that the jobs read."""
    sites = list(dict.fromkeys(site for job in jobs for site in job.reading.sources))
    return sample.features.hold(sites, rows)
