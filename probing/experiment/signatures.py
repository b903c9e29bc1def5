"""What a paper should quote beside a score, in the manner of sacreBLEU's signatures."""

from collections.abc import Iterable, Mapping
from typing import Any

from probing.experiment.workspace import Workspace
from probing.hashing import digest
from probing.results import Row
from probing.version import VERSION

_NOT_THE_PROBES = {"train", "val", "test", "file", "data_dir", "seeds", "layers", "analyses"}
"""Settings that a signature leaves out, as they don't change what one probe does with its data."""


def weights_mark(space: Workspace) -> str:
    return f"|weights:{space.fingerprint[:8]}|"


def sign(
    rows: Iterable[Row], space: Workspace, data: list[str], settings: Mapping[str, Any]
) -> None:
    """`data` has the digest of each split, and `settings` are those of the probes' task."""
    neutral = {k: v for k, v in settings.items() if k not in _NOT_THE_PROBES}
    head = settings.get("classifier", settings["kind"])
    shared = (
        f"model:{space.encoder_name}{weights_mark(space)}data:{digest(data)[:8]}"
        f"|probe:{head}-{settings['transfer_paradigm']}-{digest(neutral)[:8]}"
    )
    for row in rows:
        row["signature"] = f"{shared}|seed:{row['seed']}|version:{VERSION}"
