"""Run a command, noting each batch that the language model is asked, and perhaps die at one.

pass_worker.py LOG BATCHES_BEFORE_DYING ARGUMENTS...
"""

import os
import signal
import sys
from pathlib import Path

from probing.activations.language import LanguageModel
from probing.cli import main
from probing.interventions import saver

log, most, *command = sys.argv[1:]
answer = LanguageModel.answer
asked = 0


def noting(self, cloze, rows, edits, way):
    global asked
    if edits:
        if asked == int(most):
            os.kill(os.getpid(), signal.SIGKILL)
        asked += 1
        with Path(log).open("a") as file:
            file.write(f"{cloze.slots} {' '.join(map(str, rows))}\n")
    return answer(self, cloze, rows, edits, way)


LanguageModel.answer = noting
saver._CHECKPOINT_SECONDS = 0
sys.exit(main(command))
