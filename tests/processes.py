"""Starting the program, and its several processes, on loopback."""

import os
import socket
from pathlib import Path

from probing.api.arguments import _plain
from probing.settings.hocon import dump

ROOT = Path(__file__).resolve().parents[1]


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
