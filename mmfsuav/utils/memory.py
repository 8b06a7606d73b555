"""Tuning of glibc's allocator. PyTorch caches freed GPU memory, but not freed CPU memory."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_C_INT_MAX = 2**31 - 1


def disable_malloc_trim() -> None:
    """Make glibc reuse large freed blocks, which avoids page faults for every feature map.

    The setting is process-wide, so entry points call this and importing the package does not.
    """
    if platform.libc_ver()[0] == 'glibc':
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _C_INT_MAX)


def trim_heap() -> None:
    """Return freed heap memory to the operating system."""
    if platform.libc_ver()[0] == 'glibc':
        ctypes.CDLL(None).malloc_trim(0)
