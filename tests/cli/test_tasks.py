import re

import numpy as np

from probing.cli import main
from tests import samples


def listed(capsys, data_dir, *names):
    assert main(["tasks", *names, "-o", f'data_dir="{data_dir}"']) == 0
    return dict(re.findall(r"([\w-]+) +(?:edge|sentence) +(\w+)", capsys.readouterr().out))


def test_lists_the_catalogue_and_which_data_is_present(tmp_path, capsys):
    before = listed(capsys, tmp_path)
    assert before["generated-pos"] == "generated"
    assert before["edges-spr1"] == "missing"
    assert before["edges-spr2"] == before["ewt-upos"] == "downloadable"
    samples.write_catalogue_data(tmp_path)
    (tmp_path / "bigram_shift.txt").write_bytes(b"\xff")
    after = listed(capsys, tmp_path)
    assert after.pop("se-probing-bigram-shift") == "unreadable"
    present = {name for name, status in after.items() if status == "present"}
    assert present == set(samples.TASK_NAMES) - {"se-probing-bigram-shift"}


def test_lists_a_group(tmp_path, capsys):
    assert set(listed(capsys, tmp_path, "senteval")) == set(samples.TASK_NAMES[11:])


def test_lists_a_task_of_vectors(tmp_path, capsys):
    command = ["tasks", "mine", "-o", f'data_dir="{tmp_path}", mine {{kind=vectors, train=a.npz}}']
    assert main(command) == 0
    assert re.search("mine +vectors +missing", capsys.readouterr().out)
    np.savez(tmp_path / "a.npz", **{"0": np.eye(2), "labels": [0, 1]})
    assert main(command) == 0
    assert re.search("mine +vectors +present", capsys.readouterr().out)
