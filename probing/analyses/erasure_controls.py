"""The labels that erasure's controls remove: a control task's (Hewitt and Liang 2019).

They follow the words and the concept's distribution, as the concept does, but they mean nothing.
"""

from dataclasses import replace

import numpy as np

from probing.core.targets import Targets

_WORDS_A_LABEL = 8
"""With fewer distinct words for each label, a draw would often be much like the concept itself."""


def control_labels(train: Targets, words: np.ndarray, rows: np.ndarray, seed: int) -> Targets:
    """`train`, where each word of these `rows` has the labels of one of them, drawn at random.

    `words` has a number for each of train's rows, which equal words share. Where they are few, as
    in texts from one template, each row counts as a word of its own. Every label is given to some
    word, so that the control takes as many directions as the concept.
    """
    random = np.random.default_rng(seed)
    examples = rows[_one_of_each_label(train.take(rows))]
    distinct, word_of_row = np.unique(words[rows], return_inverse=True)
    sources = np.arange(len(train))
    if len(distinct) < _WORDS_A_LABEL * max(len(examples), 2):
        sources[rows] = random.permutation(rows)
    else:
        drawn = random.choice(rows, len(distinct))
        drawn[random.choice(len(distinct), len(examples), replace=False)] = examples
        sources[rows] = drawn[word_of_row]
    return replace(train, labels=train.labels.take(sources))


def _one_of_each_label(targets: Targets) -> np.ndarray:
    """The first row with each label. For real values, the rows with each one's extremes."""
    if targets.label_values is not None:
        values = targets.gold_rows().numpy()
        return np.union1d(values.argmin(axis=0), values.argmax(axis=0))
    owners = np.repeat(np.arange(len(targets)), targets.labels.lengths)
    _, firsts = np.unique(targets.labels.values, return_index=True)
    return np.unique(owners[firsts])
