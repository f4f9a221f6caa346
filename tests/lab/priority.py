"""Give up the right to real-time priority (Linux).

Under root, browsers' audio threads and SVT-AV1 take it. Where the kernel does not throttle such
threads, a few busy ones stop everything else on the machine, the watchdog included.
"""

import ctypes
import sys
from contextlib import suppress

from .namespace import libc

# linux/capability.h and linux/prctl.h
CAPABILITY_VERSION_3, CAP_SYS_NICE, PR_CAPBSET_DROP = 0x20080522, 23, 24


def give_up_real_time():
    """For the calling thread, and the threads and processes that it starts later, for good."""
    if sys.platform != "linux":
        return
    import resource  # Windows has none

    resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
    with suppress(PermissionError):  # only root regains capabilities when it starts a program
        libc("prctl", PR_CAPBSET_DROP, ctypes.c_ulong(CAP_SYS_NICE))
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    masks = (ctypes.c_uint32 * 6)()  # effective, permitted, inheritable: low words, then high
    libc("capget", header, masks)
    for index in range(3):
        masks[index] &= ~(1 << CAP_SYS_NICE)
    libc("capset", header, masks)
