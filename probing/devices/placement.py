"""Devices, processes and precision, applied to a module from outside."""

import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from probing.core.world import SOLO, World, joined
from probing.data.notices import log_notices
from probing.devices.modes import own_modes
from probing.devices.settings import DeviceSettings
from probing.encoder.arithmetic import coarse_products
from probing.encoder.inputs import Batch
from probing.encoder.spread import Spread, is_spread, move_around
from probing.errors import UserError
from probing.notice_table import Notice

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_ASSUMED_SPARE = 2**30
"""On a device that doesn't say what it has."""


class Autocast(nn.Module):
    """Enters autocast inside `forward`, as DataParallel's threads don't inherit its dtype."""

    def __init__(self, module: nn.Module, device_type: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.module = module
        self.device_type = device_type
        self.dtype = dtype

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(self.device_type, self.dtype):
            return self.module(*args, **kwargs)


class FrozenParallel(nn.DataParallel):
    """For a module that doesn't change: it is copied to each device once, not for every batch."""

    _replicas: Sequence[nn.Module] = ()

    def replicate(self, module: Any, device_ids: Any) -> list[Any]:
        if not self._replicas:
            with torch.no_grad():
                self._replicas = super().replicate(module, self.device_ids)
        return list(self._replicas[: len(device_ids)])


@dataclass(frozen=True)
class Placement:
    gpus: tuple[int, ...] = ()
    """This process's GPUs; none for the CPU."""
    precision: str = "fp32"
    world: World = SOLO
    """The processes that share each batch."""
    is_mps: bool = False
    """Whether its one GPU is Apple's. That lacks float64 and much linear algebra, so it runs only
    the encoder, and frozen probes are fitted on the CPU."""
    encode_tokens: int | None = None

    @property
    def device(self) -> torch.device:
        kind = "mps" if self.is_mps else "cuda"
        return torch.device(kind, self.gpus[0]) if self.gpus else torch.device("cpu")

    @property
    def arithmetic(self) -> str:
        """For keys: the precision, and that of fp32 products if the caller has lowered it."""
        coarse = coarse_products(self.device)
        return f"{self.precision}, {coarse} products" if coarse else self.precision

    def alone(self) -> "Placement":
        """For work that isn't split: one device of this process."""
        return replace(self, gpus=self.gpus[:1], world=SOLO)

    def for_probes(self) -> "Placement":
        """Where frozen probes are fitted and scored."""
        return Placement() if self.is_mps else self.alone()

    def describe(self) -> str:
        devices = "mps" if self.is_mps else ", ".join(f"cuda:{gpu}" for gpu in self.gpus) or "cpu"
        if self.world.size > 1:
            return f"{self.world.size} processes, {self.device.type}"
        return devices

    def spare_bytes(self) -> int:
        """How much more may be kept on its first GPU, leaving room to work."""
        if self.device.type != "cuda":
            return _ASSUMED_SPARE
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return (torch.cuda.mem_get_info(self.device)[0] + cached) // 2

    def move(self, batch: Batch) -> Batch:
        if not self.gpus:
            return batch
        if self.is_mps:
            batch = {k: v.float() if v.dtype == torch.float64 else v for k, v in batch.items()}
        return {key: self.send(value) for key, value in batch.items()}

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy on the device. Apple's GPU is waited for, since it would read the source later,
        when that may have been freed."""
        return tensor.to(self.device, non_blocking=not self.is_mps)

    def autocast(self) -> AbstractContextManager[Any]:
        """Its precision, for a module that isn't wrapped."""
        if self.precision not in HALF_TYPES:
            return nullcontext()
        return torch.autocast(self.device.type, HALF_TYPES[self.precision])

    def wrap(self, module: nn.Module, *, frozen: bool = False) -> nn.Module:
        """The module on its devices and in its precision. Pass it other arguments than the batch
        as scalars or by a `functools.partial`; DataParallel would split a tensor."""
        is_split = len(self.gpus) > 1 and not is_spread(module)
        move_around(module, self.device)
        if self.precision in HALF_TYPES:
            module = Autocast(module, self.device.type, HALF_TYPES[self.precision])
        parallel = FrozenParallel if frozen else nn.DataParallel
        return parallel(module, list(self.gpus)) if is_split else module

    def synchronize(self, wrapped: nn.Module) -> nn.Module:
        """For training: average the gradients over the processes."""
        if self.world.size == 1:
            return wrapped
        # torch 2.13 has a new name for the switch, and warns of the old one.
        is_new = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        buffers: Any = {"forward_sync_buffers" if is_new else "broadcast_buffers": False}
        # Unused: the heads whose turn it isn't, and any layers above the last one probed.
        return DistributedDataParallel(
            wrapped, list(self.gpus) or None, find_unused_parameters=True, **buffers
        )

    def build_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")

    def seed(self, seed: int) -> None:
        """Like `torch.manual_seed` for these devices, and cheap enough for every step."""
        torch.default_generator.manual_seed(seed)
        if self.is_mps:
            torch.mps.manual_seed(seed)
        for place, gpu in enumerate(() if self.is_mps else self.gpus):
            torch.cuda.default_generators[gpu].manual_seed(seed + place)


@contextmanager
def placed(settings: DeviceSettings) -> Iterator[Placement]:
    """Choose the devices and join the other processes. The caller's random state is kept."""
    if (is_mps := settings.cuda == "mps") and not torch.backends.mps.is_available():
        raise UserError("cuda = mps, but torch sees no Apple GPU here; use cuda=auto")
    gpus = () if is_mps else _started_gpus(settings)
    precision = "fp32" if settings.precision == "auto" else settings.precision
    placement = Placement((0,) if is_mps else gpus, precision, SOLO, is_mps, settings.encode_tokens)
    with (
        joined(placement.device) as world,
        torch.random.fork_rng(devices=gpus),
        own_modes(),
    ):
        yield replace(placement, world=world)


def spread_of(settings: DeviceSettings, placement: Placement, folder: Path) -> Spread | None:
    """How to load a model that the settings spread. What is offloaded goes into `folder`."""
    if not (settings.device_map or settings.max_memory):
        return None
    from accelerate.utils import get_max_memory

    def plain(text: str) -> str | int:
        return int(text) if text.isdecimal() else text

    # In capitals, as accelerate takes a small b for bits.
    limits = {plain(key): plain(size.upper()) for key, size in (settings.max_memory or {}).items()}
    if not limits:  # only the GPUs that `cuda` names
        usable = ("mps",) if placement.is_mps else ("cpu", *placement.gpus)
        limits = {key: size for key, size in get_max_memory().items() if key in usable}
    chosen: Any = settings.device_map or "auto"
    if isinstance(chosen, dict):
        chosen = {name: plain(device) for name, device in chosen.items()}
    return Spread(chosen, limits, folder)


def _started_gpus(settings: DeviceSettings) -> tuple[int, ...]:
    """torch counts a GPU even if it can't start it, as under a driver that is too old."""
    if not (gpus := _choose_gpus(settings)):
        return gpus
    try:
        torch.cuda.set_device(gpus[0])
    except RuntimeError as error:
        said = str(error).partition("\n")[0]
        problem = f"torch can't start GPU {gpus[0]} ({said})"
        if settings.cuda != "auto" or torch.cuda.is_available():
            raise UserError(
                f"{problem}; name another with `cuda`, or use cuda=-1 for the CPU"
            ) from None
        log_notices([Notice.UNUSABLE_GPU(problem=problem)])
        return ()
    return gpus


def _choose_gpus(settings: DeviceSettings) -> tuple[int, ...]:
    present = torch.cuda.device_count()
    gpus = tuple(range(present)) if isinstance(settings.cuda, str) else settings.cuda
    if absent := [gpu for gpu in gpus if gpu >= present]:
        choices = f"ids 0 to {present - 1}" if present else "no GPU"
        raise UserError(
            f"cuda names GPU {absent[0]}, but torch sees {choices} here; "
            "use cuda=auto, or cuda=-1 for the CPU"
        )
    if not gpus or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return gpus
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if processes > len(gpus):
        raise UserError(
            f"torchrun started {processes} processes on this machine for {len(gpus)} GPU(s); "
            "start one per GPU, or use cuda=-1"
        )
    return (gpus[int(os.environ.get("LOCAL_RANK", "0"))],)
