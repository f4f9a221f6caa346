"""Takes back the real-time priority that SVT-AV1 gives itself when it runs as root on Linux.

SVT-AV1 raises the priority of the thread that opens it, and of the threads that it starts. The
opening thread goes on to other work, and an encoder that spins while it waits, as libvpx does, can
then starve the whole machine.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def _threads() -> set[int]:
    try:
        return set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return set()


@contextmanager
def keep_priority() -> Iterator[None]:
    """If the block changes this thread's policy, restore it here and in the threads it started."""
    if sys.platform != "linux":
        yield
        return
    policy, parameters, earlier = os.sched_getscheduler(0), os.sched_getparam(0), _threads()
    try:
        yield
    finally:
        if (raised := os.sched_getscheduler(0)) != policy:
            for thread in (*_threads() - earlier, threading.get_native_id()):
                with suppress(OSError):  # it has ended
                    if os.sched_getscheduler(thread) == raised:
                        os.sched_setscheduler(thread, policy, parameters)
