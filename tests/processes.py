"""Starting the program, and its several processes, on loopback."""

import gc
import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from probing.api.keywords import _plain
from probing.hocon.parse import dump

ROOT = Path(__file__).resolve().parents[1]

# These take six seconds to import, so a server imports them once and is forked. The package
# itself is not among them: each process imports it afresh.
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [
        "torch._dynamo",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.bert.modeling_bert",
    ]
)


def arguments(settings):
    return ["--config", "base.conf", "--overrides", dump(_plain(settings))]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def environment(**more):
    loopback = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
    return {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(ROOT), **more}


def rank_environment(rank, port):
    """What torchrun sets, for one of two machines."""
    ranks = {"RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    return environment(**ranks, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))


def _run_script(command, env, cwd, output):
    gc.freeze()
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, path in enumerate(output, start=1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).resolve().parent))
    runpy.run_path(command[0], run_name="__main__")


class Script:
    """`python SCRIPT ARGUMENTS` in a process of its own, which has torch imported already."""

    def __init__(self, command, env=None, cwd=ROOT):
        self.command = [str(word) for word in command]
        self.folder = tempfile.TemporaryDirectory()
        self.output = [Path(self.folder.name, name) for name in ("stdout", "stderr")]
        for path in self.output:
            path.touch()
        self.process = _SERVER.Process(
            target=_run_script, args=(self.command, env or environment(), cwd, self.output)
        )

    def __enter__(self):
        self.process.start()
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.join()
        print(*(path.read_text() for path in self.output))  # pytest shows it if the test fails
        self.folder.cleanup()

    def wait(self, timeout=800):
        self.process.join(timeout)
        if (status := self.process.exitcode) is None:
            raise subprocess.TimeoutExpired(self.command, timeout)
        texts = (path.read_text() for path in self.output)
        return subprocess.CompletedProcess(self.command, status, *texts)


def run_script(command, env=None, cwd=ROOT):
    with Script(command, env, cwd) as script:
        return script.wait()
