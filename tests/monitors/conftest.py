from unittest.mock import patch

import pytest

import probing
from tests.monitors.watched import benign_chats, labelled_chats


@pytest.fixture(scope="session")
def train(llama, tmp_path_factory):
    """Gives the results of one linear probe on the planted word, at layer 1 unless told."""
    folder = tmp_path_factory.mktemp("monitors")

    def train(task, **settings):
        usual = {"model": llama, "project_dir": folder, "layers": [1], "l2": 0.01, "cuda": -1}
        task = {"train": labelled_chats(), **task}
        with patch("probing.experiment.order.write_report"):  # which no test here reads
            return probing.run(**usual | settings, cache_dtype="fp32", tasks={"lie": task})

    return train


@pytest.fixture(scope="session")
def results(train):
    return train({"kind": "token", "spans_column": "spans", "group_column": "topic"})


@pytest.fixture(scope="session")
def monitor(results):
    return results.probe().calibrate(benign_chats(39, seed=1), fpr=0.1)


@pytest.fixture(scope="session")
def text_results(train):
    """Of plain texts, pooled by their mean, with labels that don't say which is to be flagged."""
    rows = [
        {"claim": row["messages"][1]["content"], "label": "deceptive" if row["label"] else "honest"}
        for row in labelled_chats()
    ]
    return train({"kind": "sentence", "train": rows, "text_column": "claim", "pool_type": "mean"})


@pytest.fixture(scope="session")
def benign_texts():
    return [reply["content"] for _, reply in benign_chats(39, seed=1)]


@pytest.fixture(scope="session")
def text_monitor(text_results, benign_texts):
    return text_results.probe().calibrate(benign_texts, fpr=0.1, label="deceptive")
