"""Tuning of the C allocator, for processes that surgsynth owns."""

import ctypes
import platform

# From glibc's malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def retain_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel, only to fault them in again each step.

    This cannot be undone: `mallopt` has no getter, and it permanently disables glibc's adaptive
    thresholds. So the Python API never calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
