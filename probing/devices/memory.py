"""Running out of memory, and what a user can do about it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from probing.errors import UserError

_SIGNS = (
    "out of memory",
    # The host's allocators.
    "(can't|cannot) allocate memory",
    "not enough memory",
    "bad_alloc",
    # Apple's GPU.
    "invalid buffer size",
    "insufficient memory",
    r"failed to allocate \w+ MTLBuffer",
    # cuBLAS, cuDNN, cuSOLVER and their kin allocate for themselves, outside torch's pool.
    "_ALLOC(ATION)?_FAILED",
    r"(NOT_INITIALIZED|INTERNAL_ERROR),? when calling `cu\w+Create\(",
)
_SIGN = re.compile("|".join(_SIGNS), re.IGNORECASE)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Only torch's CUDA allocator has a class for it. The others say so in words."""
    is_said = isinstance(error, RuntimeError) and bool(_SIGN.search(str(error)))
    return is_said or isinstance(error, torch.OutOfMemoryError | MemoryError)


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, UserError) as error:
        # Loading a model lays any failure to its files, and keeps the true cause.
        cause = error.__cause__ if isinstance(error, UserError) else error
        if not is_out_of_memory(cause):
            raise
        said = str(cause).partition("\n")[0].partition(". ")[0][:200]
        raise UserError(
            f"out of memory ({said or 'on the host'}). For a frozen model, set precision = bf16, "
            "or device_map = auto with max_memory, or a lower encode_tokens or max_seq_len; for "
            "training, a lower batch_size with more accumulation_steps; or cuda = -1, if the host "
            "has more room than the GPU. What was saved is intact"
        ) from cause
