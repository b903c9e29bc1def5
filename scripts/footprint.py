"""The time and the peak memory of one Python process. Linux only."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Footprint(NamedTuple):
    seconds: float
    memory: float
    """The peak, in MiB, of what the process holds apart from mapped files."""
    output: str


def measure(*arguments: str, status: int = 0) -> Footprint:
    """Of a `probing` command."""
    return measure_python("-m", "probing", *arguments, status=status)


def measure_python(*arguments: str, status: int = 0) -> Footprint:
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(OSError):
                text = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", text))])
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        log.seek(0)
        if process.returncode != status:
            sys.exit(log.read())
        return Footprint(seconds, peak / 1024, log.read())
