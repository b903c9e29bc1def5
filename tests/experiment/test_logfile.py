"""The log file gets every line, and the caller's handlers only those that they asked for."""

import logging
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest

from probing.experiment.logfile import recording

logger = logging.getLogger("probing.example")


@pytest.mark.parametrize("owner", ["", "probing"])
@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (logging.WARNING, ["early"]),
        (logging.INFO, ["early", "news"]),
        (logging.DEBUG, ["early", "news", "detail"]),
    ],
)
def test_each_gets_its_own_lines(owner, level, expected, tmp_path, caplog, monkeypatch):
    caplog.set_level(level, owner)
    handler = BufferingHandler(capacity=100)
    monkeypatch.setattr(logging.getLogger(owner), "handlers", [handler])
    path = tmp_path / "run" / "log.log"
    with recording() as open_file:
        logger.warning("early")
        open_file(path)
        logger.info("news")
        logger.debug("detail")
    assert [record.msg for record in handler.buffer] == expected
    logger.warning("late")
    lines = path.read_text().splitlines()
    assert [line.split()[-1] for line in lines] == ["early", "news", "detail"]
    assert logger.getEffectiveLevel() == level
    assert handler.filters == []


def test_a_crash_leaves_its_traceback(tmp_path):
    with pytest.raises(KeyError), recording() as open_file:
        open_file(tmp_path / "log.log")
        raise KeyError("lost")
    assert "Traceback" in (tmp_path / "log.log").read_text()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_left_for_others_to_report(capsys):
    with recording() as open_file:
        open_file(Path("/dev/full"))
        logger.debug("detail")
    assert capsys.readouterr().err == ""
