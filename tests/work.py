"""Watching what a run does, whichever solver it uses."""

import threading

import pytest

from probing.activations.forward import Forward
from probing.activations.language import LanguageModel
from probing.encoder.encoder import Encoder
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


def watch_texts(monkeypatch, note=lambda encoder, ids: ids):
    """Returns a list, which gets a note of each text in a padded batch. The audit's few are left
    out: tests/activations/test_trees.py bounds those."""
    seen, forward, run = [], Encoder.forward, Forward.run
    thread = threading.local()

    def noting_audits(*args, unrounded=False):
        thread.is_auditing = unrounded
        return run(*args, unrounded=unrounded)

    def noting(self, batch, sites):
        if not getattr(thread, "is_auditing", False):
            pairs = zip(batch["input_ids"], batch["attention_mask"], strict=True)
            seen.extend(note(self, tuple(ids[mask].tolist())) for ids, mask in pairs)
        return forward(self, batch, sites)

    monkeypatch.setattr(Encoder, "forward", noting)
    monkeypatch.setattr(Forward, "run", noting_audits)
    return seen


def forbid_work(monkeypatch):
    """From now on, fitting anything or running a language model fails the test."""

    def fail(*_):
        pytest.fail("work that was done is being done again")

    monkeypatch.setattr(Scheduler, "_shelve", fail)
    monkeypatch.setattr(LanguageModel, "answer", fail)
