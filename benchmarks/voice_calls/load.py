"""Puts one server under so many calls, and takes its figures."""

import math
import os
import statistics
import time
from contextlib import ExitStack, closing
from pathlib import Path

from ..rig import REPOSITORY, EndpointError, Process, candidate_port
from . import voice
from .timing import Capture, lateness, share_on_time, share_returned

_WARM_UP = 3  # seconds, or the window's length if that is less
_GRACE = 0.5  # how long after the window a packet may still come
_CORES = sorted(os.sched_getaffinity(0))
_SERVER_CORE, _CALLERS_CORE = _CORES[-1], _CORES[0]


def _start(stack: ExitStack, module: str, core: int, tree: Path = REPOSITORY) -> Process:
    """This process moves to the core too, as that is how the program comes to inherit it."""
    os.sched_setaffinity(0, {core})
    return stack.enter_context(closing(Process(module, tree=tree, package=__package__)))


def measure_codec(seconds: float) -> float:
    os.sched_setaffinity(0, {_SERVER_CORE})
    return voice.codec_cost(loops=math.ceil(seconds))


def measure(library: str, tree: Path, calls: int, seconds: float) -> dict[str, float | None]:
    warm_up, ports = min(_WARM_UP, seconds), []
    with ExitStack() as stack:
        server = _start(stack, f"with_{library}", _SERVER_CORE, tree)
        callers = _start(stack, "callers", _CALLERS_CORE)
        server.wait_ready()
        callers.wait_ready()
        for _ in range(calls):
            answer = server.call("answer", sdp=callers.call("offer")["sdp"])["sdp"]
            callers.call("accept", sdp=answer)
            ports.append(candidate_port(answer))
        callers.call("speak", seconds=warm_up + seconds + 2 * _GRACE)
        with closing(Capture()) as capture:
            capture.run_for(warm_up)
            start, cpu_before, callers_before = time.time(), server.cpu(), callers.cpu()
            capture.run_for(seconds)
            end, cpu_after, callers_after = time.time(), server.cpu(), callers.cpu()
            capture.run_for(_GRACE)
            if missed := capture.missed():
                raise EndpointError(f"the capture missed {missed} packets; raise net.core.rmem_max")
        heard = callers.call("check", start=start, end=end)
    late, callers_late = (
        sorted(each for port in ports for each in lateness(streams[port], start, seconds))
        for streams in (capture.sent_by, capture.sent_to)
    )
    worst = late[math.ceil(0.999 * len(late)) - 1]
    return {
        "core_per_call": (cpu_after - cpu_before) / (end - start) / calls,
        "returned": statistics.mean(share_returned(capture.sent_by[port], end) for port in ports),
        "on_time": share_on_time(late),
        "lateness_p999_ms": 1000 * worst if math.isfinite(worst) else None,
        "voice": heard["voiced"] / max(1, heard["received"]),
        "callers_on_time": share_on_time(callers_late),
        "callers_core": (callers_after - callers_before) / (end - start),
    }
