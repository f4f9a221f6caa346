"""Measures the memory that a block of a test takes."""

import gc
import tracemalloc
from contextlib import contextmanager

MIB = 1 << 20


class Usage:
    """Bytes allocated since the block began, and not freed. Set when it ends."""

    held = peak = None


@contextmanager
def traced():
    usage = Usage()
    tracemalloc.start()
    try:
        yield usage
        gc.collect(1)
        usage.held, usage.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
