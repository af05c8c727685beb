"""Keeps page faults out of the times.

glibc returns large blocks to the system, or not, by what was allocated before. Faulting them in
again can take ten times as long as a pool, and would fall on one contender or another by chance.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from <malloc.h>


def keep_freed_memory() -> None:
    """For all libraries in the process. Call it before any starts its threads."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_TRIM_THRESHOLD, -1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)
