"""The tasks that read UDP sockets. On Linux, one reads those of a server that has many.

Trio wakes a task for each readable socket, and then registers that socket with the kernel anew.
Here the sockets stay in one epoll set, and a second look at the set shows which of them have more.

Waking up costs several times what a viewer's report does. So sockets that are *patient*, as they
expect nothing else, have a poller of their own, which pauses after each round.
"""

import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

import trio
from trio.lowlevel import RunVar, Task

from ..crew import Crew

# The way through a second epoll set adds about a tenth to a round trip. So this many sockets are
# left to Trio, which is all of them in a program with a few connections.
MAX_ALONE = 8
PATIENCE = 0.03  # seconds: a third of the time between a browser's reports

_alone: RunVar[int] = RunVar("sockets outside the poller", 0)
_current: RunVar["Poller | None"] = RunVar("poller", None)
_patient: RunVar["Poller | None"] = RunVar("patient poller", None)


if sys.platform == "linux":
    _new_epoll, _EPOLLIN = select.epoll, select.EPOLLIN

    def _watch(fd: int) -> Callable[[int], object]:
        """A way to see if a socket has more, for much less than a read that fails."""
        poll = select.poll()
        poll.register(fd, select.POLLIN)
        return poll.poll

else:
    _EPOLLIN = 0

    def _watch(fd: int) -> Callable[[int], object]:
        return lambda timeout: True

    def _new_epoll() -> Any:
        raise OSError("there is no epoll")


class Reader(Protocol):
    closed: bool
    shared: bool
    patient: bool
    is_moving: bool  # to another way of being read
    poller: "Poller | None"

    def fileno(self) -> int: ...

    def read(self, room: int) -> None:
        """Add so many datagrams to the next batch."""

    def drain(self, more: bool) -> object:
        """Fill the batch if there is ``more`` to read, and deliver it."""


class Poller:
    """It lasts for as long as any task is in `serve`."""

    def __init__(self, pause: float = 0.0) -> None:
        self._epoll = _new_epoll()
        self._crew: Crew[Reader] = Crew(self._lead)
        self._served: dict[int, tuple[Task, trio.CancelScope]] = {}
        self._pause = pause
        self.users = 0

    async def serve(self, fd: int, reader: Reader) -> None:
        """Read until `forget` is called, which must be before the socket is closed."""
        self.users += 1
        entry = trio.lowlevel.current_task(), trio.CancelScope()
        try:
            self._epoll.register(fd, _EPOLLIN)
            self._served[fd] = entry
            with entry[1]:
                await self._crew.join(reader)
        finally:
            if self._served.get(fd) is entry:  # or else the number may be another socket's by now
                self.forget(fd)
            self.users -= 1
            if not self.users:
                self._epoll.close()

    def forget(self, fd: int) -> None:
        if (entry := self._served.pop(fd, None)) is not None:
            self._epoll.unregister(fd)
            entry[1].cancel()

    async def _lead(self) -> NoReturn:
        while True:
            await trio.lowlevel.wait_readable(self._epoll.fileno())
            self._read()
            if self._pause:
                await trio.sleep(self._pause)

    def _read(self) -> None:
        crew, served, poll = self._crew, self._served, self._epoll.poll
        ready = [
            (fd, task, reader)
            for fd, _ in poll(0, len(served) + 1)
            if (reader := crew.jobs.get(task := served[fd][0])) is not None
        ]
        if len(ready) == 1:
            _, task, reader = ready[0]
            reader.read(1)
            crew.call(task, reader.drain, bool(poll(0, 1)))
            return
        # The leader's own goes last, or what it raises would strand the others' datagrams.
        leader = trio.lowlevel.current_task()
        ready.sort(key=lambda entry: entry[1] is leader)
        for _, _, reader in ready:
            reader.read(1)
        more = dict(poll(0, len(served) + 1))
        for fd, task, reader in ready:
            crew.call(task, reader.drain, fd in more)


async def read_socket(reader: Reader) -> None:
    """Have the socket read until it is closed, by this task or by a poller."""
    await trio.lowlevel.checkpoint_if_cancelled()
    if reader.closed:
        return await trio.lowlevel.cancel_shielded_checkpoint()
    if reader.shared:
        return await _read_alone(reader)
    while not reader.closed:
        reader.is_moving = False
        with _choose_poller(reader.patient) as reader.poller:
            if reader.poller is None:
                await _read_alone(reader)
            else:
                await reader.poller.serve(reader.fileno(), reader)


async def _read_alone(reader: Reader) -> None:
    look = _watch(fd := reader.fileno())
    while not (reader.closed or reader.is_moving):
        try:
            await trio.lowlevel.wait_readable(fd)
        except trio.ClosedResourceError:
            return
        reader.read(1)
        reader.drain(bool(look(0)))
    await trio.lowlevel.cancel_shielded_checkpoint()


@contextmanager
def _choose_poller(patient: bool = False) -> Iterator[Poller | None]:
    """The poller that is to read a socket for now, or None if it is to read alone."""
    alone = _alone.get()
    if (patient or alone >= MAX_ALONE) and (poller := _find_poller(patient)) is not None:
        yield poller
        return
    _alone.set(alone + 1)
    try:
        yield None
    finally:
        _alone.set(_alone.get() - 1)


def _find_poller(patient: bool) -> Poller | None:
    variable = _patient if patient else _current
    poller = variable.get()
    if poller is None or not poller.users:
        try:
            variable.set(poller := Poller(PATIENCE if patient else 0.0))
        except OSError:  # This is not Linux, or file descriptors have run out.
            return None
    return poller
