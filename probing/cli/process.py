"""Settings of the whole process, which suit a batch job and which a library must leave alone."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # torch and transformers make a million objects that live to the end. Collecting less often,
    # and not at exit, saves over a second.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc gives each large tensor back to the kernel, and the next layer pays
        # for its pages again: about a tenth of an encoder's time on a CPU.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
