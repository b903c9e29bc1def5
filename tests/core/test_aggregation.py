import numpy as np
import pytest

from probing.core.aggregation import Aggregation


@pytest.mark.parametrize(
    ("aggregation", "running"),
    [
        (Aggregation("max"), [1, 1, 4, 4, 4]),
        (Aggregation("mean"), [1, -1, 2 / 3, 1, -0.2]),
        (Aggregation("rolling", 2), [1, -1, 0.5, 3, 3]),
        (Aggregation("rolling", 9), [1, -1, 2 / 3, 1, -0.2]),
    ],
)
def test_a_text_has_the_score_of_its_pieces_so_far(aggregation, running):
    scores = np.array([1.0, -3, 4, 2, -5])
    assert aggregation.running(scores) == pytest.approx(running)
    both = aggregation.by_text(np.append(scores, 7), np.array([0, 5, 6]))
    assert both == pytest.approx([running[-1], 7])


def test_the_greatest_is_the_positive_classs():
    logits = np.array([[0.0, 1], [0, -3]])
    assert Aggregation("max").of_logits(logits, np.array([0, 2]), 1).tolist() == [[0, 1]]
    assert Aggregation("max").of_logits(logits, np.array([0, 2]), 0).tolist() == [[3, 0]]
