"""Watching what a run does, whichever solver it uses."""

import pytest

from probing.activations.language import LanguageModel
from probing.experiment.scheduler import Scheduler


def watch_work(monkeypatch):
    """Returns a list, which gets the task and name of each piece of work whose outcome is made."""
    done = []
    shelve = Scheduler._shelve

    def noting(self, ready, shares):
        done.extend(
            (ready[number].task, ready[number].name) for share in shares for number in share
        )
        shelve(self, ready, shares)

    monkeypatch.setattr(Scheduler, "_shelve", noting)
    return done


def forbid_work(monkeypatch):
    """From now on, fitting anything or running a language model fails the test."""

    def fail(*_):
        pytest.fail("work that was done is being done again")

    monkeypatch.setattr(Scheduler, "_shelve", fail)
    monkeypatch.setattr(LanguageModel, "answer", fail)
