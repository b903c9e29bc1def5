"""Run a command again and again, with SIGKILL at random moments, until it finishes.

Each attempt is a fork, which saves importing torch. Where each died goes to a log.
"""

import os
import random
import signal
import sys
from pathlib import Path

import transformers.models.bert.modeling_bert  # noqa: F401

import probing.experiment.order  # noqa: F401
from probing.activations import frozen as frozen
from probing.activations.forward import Forward
from probing.cli import main
from probing.files import archive
from probing.training.learner import Learner


def die(place):
    os.write(report, f"{place}\n".encode())
    os.kill(os.getpid(), signal.SIGKILL)


def arm(place, owner, name, calls):
    """Die within the nth call: after its work, or with its file half-written."""
    original = getattr(owner, name)

    def wrapper(*args, **kwargs):
        nonlocal calls
        result = original(*args, **kwargs)
        calls -= not kwargs.get("unrounded")  # An audit's passes store nothing to go on from.
        if calls == 0:
            if name == "save_file":
                os.truncate(args[1], args[1].stat().st_size // 2)
            die(place)
        return result

    setattr(owner, name, wrapper)


PLACES = {
    "extraction": (Forward, "run", 4),
    "training": (Learner, "step", 60),
    "saving": (archive, "save_file", 14),
    "renaming": (os, "replace", 24),
}
seed, log, *command = sys.argv[1:]
generator, report = random.Random(seed), os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
frozen._CHUNK_BATCHES = 1
for attempt in range(300):
    generator.random()
    if (child := os.fork()) == 0:
        if seed != "never":
            for place, (owner, name, most) in PLACES.items():
                calls = random.Random(f"{seed}{attempt}{place}").randint(1, most + attempt)
                # The first death in each place is certain: by chance alone, one could be missed.
                arm(place, owner, name, calls if place in Path(log).read_text() else 1)
            signal.signal(signal.SIGALRM, lambda *_: die("timer"))
            signal.setitimer(signal.ITIMER_REAL, generator.uniform(0.1, 2 + attempt))
        os._exit(main(command))
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
sys.exit("it never finished")
