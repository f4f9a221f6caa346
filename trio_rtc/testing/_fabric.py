"""The core of the virtual network: its addresses, its names and its queue of timed events.

The library reaches the network only through the `Host` interface. `VirtualHost` (``_host``)
implements that interface in memory, so ICE, the TURN client and all above them run unchanged. Each
host has an access link in each direction (``_link``) and may have a NAT (``_nat``). The `Fabric`
joins the hosts, and adds no delay or loss itself.

Sending is a plain function call. It works out whether and when each datagram gets through the
sender's link, and puts an event for that time into the fabric's queue. That event does the same for
the receiver's link, and the datagram finally lands in a socket, whose reader is woken. One task
runs all the events, in order of time and then of creation. It waits on Trio's clock alone, so a
`MockClock` can skip the waits.

A link is made of ``_loss``, a ``_bottleneck``, and the ``_competition`` for that. TCP (``_tcp``) is
modelled as delayed bytes and not as segments. ``_ice_server`` is a STUN and TURN server that runs
on a virtual host, and ``_network`` is the public interface.
"""

import heapq
import ipaddress
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs
import trio

from .._runtime.alarm import Alarm
from .._runtime.lifetime import Background
from .._runtime.net.abc import Address
from .._runtime.timekeeping import run_alarm

# None of these is routed on the internet (RFC 2544, RFC 1918, RFC 3849).
_PUBLIC = ipaddress.ip_network("198.18.0.0/15")
_PRIVATE = ipaddress.ip_network("10.0.0.0/8")
_PUBLIC_V6 = ipaddress.ip_network("2001:db8::/32")


class Signal:
    """A reusable wake-up for one waiting task. A `wake` while no task waits has no effect."""

    __slots__ = ("_task",)

    def __init__(self) -> None:
        self._task: trio.lowlevel.Task | None = None

    def wake(self) -> None:
        if self._task is not None:
            task, self._task = self._task, None
            trio.lowlevel.reschedule(task)

    async def wait(self, *, unless: object) -> None:
        """Wait for `wake`. If ``unless`` is true, only pass a checkpoint."""
        if unless:
            await trio.lowlevel.checkpoint()
        else:
            self._task = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._abort)

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._task = None
        return trio.lowlevel.Abort.SUCCEEDED


if TYPE_CHECKING:
    from ._host import VirtualHost


@attrs.frozen
class Packet:
    """A UDP datagram as it leaves a socket, before any NAT or link."""

    source: Address
    destination: Address
    data: bytes


Tap: TypeAlias = Callable[[Packet], object]  # a true result drops the packet


class Fabric:
    def __init__(self, seed: int, scope: trio.CancelScope) -> None:
        self.seed = seed
        self.closed = False
        self.hosts: list[VirtualHost] = []
        self.routes: dict[str, VirtualHost] = {}  # by public address
        self.names: dict[str, tuple[list[str], float]] = {}  # addresses, and the time to answer
        self.taps: list[Tap] = []
        self.now = trio.lowlevel.current_clock().current_time
        self._scope = scope
        self._alarm = Alarm()
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._addresses = itertools.count(1)
        self._unstarted: list[Background] = []

    def new_ip(self, *, private: bool = False, ipv6: bool = False) -> str:
        return str(
            (_PUBLIC_V6 if ipv6 else _PRIVATE if private else _PUBLIC)[next(self._addresses)]
        )

    def call_at(self, when: float, function: Callable[..., None], *args: object) -> None:
        if not self.closed:
            heapq.heappush(self._events, (when, next(self._order), function, args))
            if when <= self.now():
                self._alarm.wake()
            else:
                self._alarm.arm(when)

    def start_soon(self, task: Background) -> None:
        self._unstarted.append(task)
        self._alarm.wake()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            await run_alarm(self._alarm, lambda: self._step(nursery))

    def _step(self, nursery: trio.Nursery) -> None:
        while self._unstarted:
            nursery.start_soon(self._unstarted.pop(0))
        events, now = self._events, self.now()
        while events and events[0][0] <= now:
            _, _, function, args = heapq.heappop(events)
            function(*args)
        if events:
            self._alarm.arm(events[0][0])

    def close(self) -> None:
        self.closed = True
        self._events.clear()
        self._scope.cancel()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()
