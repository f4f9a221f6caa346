"""Windows ends a wait only at its next tick, 15.6 ms apart, unless a process asks for finer ones.

The pacers of video and of SCTP wake every few milliseconds, and may catch up only so far after a
late turn. So we ask while a connection is open. Windows counts the requests.
"""

import ctypes
import functools
import sys
from typing import Any

_PERIOD = 1  # milliseconds


@functools.cache
def _winmm() -> Any:
    if sys.platform == "win32":
        try:
            return ctypes.WinDLL("winmm")
        except OSError:  # Nano Server has none.
            pass
    return None


class FineTimers:
    """A context manager, which does nothing on other systems."""

    __slots__ = ()

    def __enter__(self) -> None:
        if (library := _winmm()) is not None:
            library.timeBeginPeriod(_PERIOD)

    def __exit__(self, *_: object) -> None:
        if (library := _winmm()) is not None:
            library.timeEndPeriod(_PERIOD)
