"""Many real sockets on loopback, most of which are read by one task."""

import contextvars
import os
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio
import trio.testing

from trio_rtc._runtime.net import poller, udp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs epoll")

COUNT = poller.MAX_ALONE + 6
owner = contextvars.ContextVar("owner")


class Reader:
    def __init__(self, offload=True):
        self.socket = udp.UdpSocket("127.0.0.1", 0, shared=False, offload=offload)
        self.scope, self.ended = trio.CancelScope(), trio.Event()
        self.batches, self.error, self.on_batch = [], None, lambda: None
        self._lot = trio.lowlevel.ParkingLot()

    async def run(self):
        owner.set(self)
        try:
            with self.scope:
                await self.socket.run(self.deliver)
        except ZeroDivisionError as error:
            self.error = error
        finally:
            self.socket.close()
            self.ended.set()

    def deliver(self, datagrams, _source):
        assert owner.get() is self
        self.batches.append(datagrams)
        self._lot.unpark_all()
        self.on_batch()

    async def wait_for(self, count):
        while sum(map(len, self.batches)) < count:
            await self._lot.park()

    def send(self, *datagrams):
        for datagram in datagrams:
            assert self.socket.send([datagram], self.socket.address) == 0


@asynccontextmanager
async def open_readers(offload=True):
    readers = [Reader(offload) for _ in range(COUNT)]
    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            for reader in readers:
                nursery.start_soon(reader.run)
                await trio.testing.wait_all_tasks_blocked()
            yield nursery, readers[poller.MAX_ALONE :]
            nursery.cancel_scope.cancel()


async def check_all_hear(readers):
    for reader in readers:
        reader.batches.clear()
        reader.send(b"hello")
    for reader in readers:
        await reader.wait_for(1)
    assert [reader.batches for reader in readers] == [[[b"hello"]]] * len(readers)


@pytest.mark.parametrize("offload", [False, True])
async def test_each_socket_gets_its_own_bounded_batches_and_nothing_stays_open(offload):
    files = len(os.listdir("/proc/self/fd"))
    async with open_readers(offload) as (_, readers):
        assert all(reader.socket.poller for reader in readers)
        sent = [[bytes([n]) for n in range(count)] for count in (1, 2, 0, 1, 150, 5)]
        for reader, datagrams in zip(readers, sent, strict=True):
            reader.send(*datagrams)
        for reader, datagrams in zip(readers, sent, strict=True):
            await reader.wait_for(len(datagrams))
    for reader, datagrams in zip(readers, sent, strict=True):
        pieces = range(0, len(datagrams), udp.MAX_BATCH)
        assert reader.batches == [datagrams[at : at + udp.MAX_BATCH] for at in pieces]
    assert len(os.listdir("/proc/self/fd")) == files


@pytest.mark.parametrize("which", [0, 3], ids=["leader", "follower"])
@pytest.mark.parametrize("how", ["close", "cancel", "raise", "close itself", "closed by another"])
async def test_one_reader_s_end_leaves_the_others_reading(which, how):
    async with open_readers() as (nursery, readers):
        leaving = readers.pop(which)
        if how == "close":
            leaving.socket.close()
        elif how == "cancel":
            leaving.scope.cancel()
        elif how == "closed by another":
            readers[1].on_batch = leaving.socket.close
        else:
            leaving.on_batch = leaving.socket.close if how == "close itself" else lambda: 1 / 0
        if how != "close":
            leaving.send(b"last")
        readers.append(Reader())  # It may get the file descriptor that has just been closed.
        nursery.start_soon(readers[-1].run)
        await check_all_hear(readers)
        await leaving.ended.wait()
        await check_all_hear(readers)
    assert (leaving.error is not None) == (how == "raise")
    assert not any(reader.error for reader in readers)


async def test_sockets_read_alone_when_there_can_be_no_poller(monkeypatch):
    def refuse():
        raise OSError("too many open files")

    monkeypatch.setattr(poller, "_new_epoll", refuse)
    async with open_readers() as (_, readers):
        await check_all_hear(readers)


async def test_patient_sockets_are_read_in_rounds_and_lose_nothing_as_they_change(monkeypatch):
    monkeypatch.setattr(poller, "PATIENCE", 1000)
    alone = Reader()
    async with trio.open_nursery() as outer, AsyncExitStack() as stack:
        outer.start_soon(alone.run)
        stack.callback(outer.cancel_scope.cancel)
        await trio.testing.wait_all_tasks_blocked()
        _, (pooled, other, *_) = await stack.enter_async_context(open_readers())
        for reader in (alone, pooled):  # One that reads alone moves after its next batch.
            reader.socket.set_patient(True)
            reader.send(b"first")
            await reader.wait_for(1)
        await trio.testing.wait_all_tasks_blocked()
        for reader in (alone, pooled, other):
            reader.send(b"second")
        await other.wait_for(1)
        await trio.testing.wait_all_tasks_blocked()
        assert alone.batches == pooled.batches == [[b"first"]]
        for reader in (alone, pooled):
            reader.socket.set_patient(False)
            await reader.wait_for(2)
            assert reader.batches == [[b"first"], [b"second"]]
