"""Progress bars are drawn only where they are asked for and someone can watch them."""

import io
import logging
import re
import sys

import pytest

from probing import progress
from probing.cli.console import logging_to_stderr


class Terminal(io.StringIO):
    def isatty(self):
        return True


def work():
    with progress.bar("Counting", 10, 2) as advance:
        advance(3)


def test_a_bar_starts_at_what_is_done_and_ends_where_the_work_does(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.bars():
        work()
    shares = re.findall(r"Counting: +(\d+)%", sys.stderr.getvalue())
    assert (shares[0], shares[-1]) == ("20", "100")


@pytest.mark.parametrize(("stream", "rank"), [(io.StringIO, "0"), (Terminal, "1")])
def test_a_pipe_and_later_processes_get_no_bar(stream, rank, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setenv("RANK", rank)
    with progress.bars():
        work()
    assert sys.stderr.getvalue() == ""


def test_work_is_timed_even_with_no_bar(monkeypatch, caplog):
    monkeypatch.setattr(sys, "stderr", Terminal())
    caplog.set_level(logging.DEBUG, "probing")
    work()
    assert sys.stderr.getvalue() == ""
    assert re.fullmatch(r"Counting took \d+\.\d s", caplog.messages[0])


def test_a_note_does_not_run_on_from_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with logging_to_stderr(), progress.bars(), progress.bar("Counting", 10):
        logging.getLogger("probing").warning("look")
    assert "\rnote: look\n" in sys.stderr.getvalue()
