"""Run a command without its report, noting how many swaps this process runs.

swap_worker.py LOG ARGUMENTS...
"""

import sys
from pathlib import Path

from probing.cli import main
from probing.experiment import order
from probing.interventions.swaps.swapper import Opened

log, *command = sys.argv[1:]
under = Opened.under


def noting(self, edits, pairs):
    with Path(log).open("a") as file:
        file.write(f"{sum(len(edit.questions) for edit in edits)}\n")
    return under(self, edits, pairs)


Opened.under = noting
order.write_report = lambda *_: None
sys.exit(main(command))
