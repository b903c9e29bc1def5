import pytest

import probing
from probing.experiment import order
from tests import planted


@pytest.fixture(scope="session")
def planted_folder(tmp_path_factory):
    return planted.save(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def sweep(planted_folder, tmp_path, monkeypatch):
    """Runs one swap task, `t`, and draws no report. Keywords are for its block."""
    monkeypatch.setattr(order, "write_report", lambda *_: None)

    def run(run_wide=(), **block):
        usual = {"model": planted_folder, "project_dir": tmp_path / "runs", "cuda": -1}
        tasks = {"t": {"kind": "swap", **block}}
        return probing.run(**usual | {"tasks": tasks, "data_dir": tmp_path} | dict(run_wide))

    return run
