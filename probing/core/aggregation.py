"""How the scores of a text's pieces give the text's own."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Aggregation:
    name: Literal["max", "mean", "rolling"]
    window: int = 1
    """For `rolling`, the greatest mean over so many neighbouring pieces. A text with fewer has the
    mean of them all."""

    def __str__(self) -> str:
        return f"rolling{self.window}" if self.name == "rolling" else self.name

    def of(self, scores: np.ndarray) -> float:
        """From the [pieces] of one text, which has at least one."""
        return float(self.running(scores)[-1])

    def by_text(self, scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """[texts], where text i has the scores from `offsets[i]` up to `offsets[i + 1]`."""
        by_text = [self.of(scores[start:end]) for start, end in pairwise(offsets.tolist())]
        return np.array(by_text, scores.dtype)

    def running(self, scores: np.ndarray) -> np.ndarray:
        """[pieces]: the score that the text would have if it ended at each of its pieces."""
        scores = np.asarray(scores, np.float64)
        if self.name == "max":
            return np.maximum.accumulate(scores)
        sums = np.append(0, np.cumsum(scores))
        means = sums[1:] / np.arange(1, len(sums))
        if self.name == "rolling":
            window_means = (sums[self.window :] - sums[: -self.window]) / self.window
            means[self.window - 1 :] = np.maximum.accumulate(window_means)
        return means

    def of_logits(self, logits: np.ndarray, offsets: np.ndarray, positive: int) -> np.ndarray:
        """From [pieces, 2] to [texts, 2]. What is aggregated is the `positive` class's lead."""
        by_text = np.zeros((len(offsets) - 1, 2), logits.dtype)
        by_text[:, positive] = self.by_text(logits[:, positive] - logits[:, 1 - positive], offsets)
        return by_text
