"""Real sockets on loopback, with and without GSO and GRO, and the trouble that they meet."""

import errno
import socket
import sys

import pytest
import trio

from trio_rtc._runtime.lag import current_lag
from trio_rtc._runtime.net import host_of, open_udp_port
from trio_rtc._runtime.net.real import without_offload
from trio_rtc._runtime.net.udp import MAX_BATCH, UdpSocket

from ...lab.ports import Owner, udp

LOOPBACK = "127.0.0.1"
NETWORKS = {"offload": None, "plain": without_offload()}


class Troubled:
    """Stands in for a port's socket, and raises ``error`` from the first calls of one method."""

    def __init__(self, owner, method, error, times=1000):
        self._sock, owner.port._socket._sock = owner.port._socket._sock, self
        self._method, self._error, self._times = method, error, times
        self.raised = 0

    def __getattr__(self, name):
        if not name.startswith(self._method) or self.raised >= self._times:
            return getattr(self._sock, name)

        def fail(*args):
            if self.raised >= self._times:
                return getattr(self._sock, name)(*args)
            self.raised += 1
            raise self._error

        return fail


@pytest.mark.parametrize("sending", NETWORKS)
@pytest.mark.parametrize("receiving", NETWORKS)
async def test_batches_keep_their_boundaries(sending, receiving):
    sizes = [*[1184] * 60, 90, 90, 1184, 1, 500, 500, 499, 498, 0, 0, *[20] * 70, 9000, 9000]
    datagrams = [bytes([index]) * size for index, size in enumerate(sizes)]
    async with udp(NETWORKS[sending], LOOPBACK) as a, udp(NETWORKS[receiving], LOOPBACK) as b:
        for batch in datagrams[:66], datagrams[66:]:
            assert a.port.send(batch, b.port.address) == 0
            expected = [(data, a.port.address) for data in batch if data]
            assert await b.take(len(expected)) == expected
    assert max(b.batches) > 1


async def test_a_flood_is_read_in_bounded_batches():
    async with udp(None, LOOPBACK) as a, udp(NETWORKS["plain"], LOOPBACK) as b:
        a.port.send([b"x"] * (MAX_BATCH + 20), b.port.address)
        await b.take(MAX_BATCH + 20)
    assert max(b.batches) <= MAX_BATCH


@pytest.mark.interpreted
@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize(("senders", "batches"), [(1, 1), (20, 3)])
async def test_a_shared_socket_reads_on_for_a_crowd_alone(monkeypatch, offload, senders, batches):
    monkeypatch.setattr("trio_rtc._runtime.net.udp.MAX_BATCH", 20)
    monkeypatch.setattr("trio_rtc._runtime.net.udp.MAX_SHARED_BATCHES", 3)
    shared = UdpSocket(LOOPBACK, 0, shared=True, offload=offload)
    others = [UdpSocket(LOOPBACK, 0, shared=False, offload=False) for _ in range(senders)]
    for index in range(100):
        others[index % senders].send([b"x"], shared.address)
    received = []

    def deliver(datagrams, _source):
        received.extend(datagrams)
        one_turn.cancel()

    with trio.CancelScope() as one_turn:
        await shared.run(deliver)
    for sock in shared, *others:
        sock.close()
    assert len(received) == 20 * batches


@pytest.mark.interpreted
@pytest.mark.parametrize("offload", [False, True])
async def test_a_strained_loop_reads_a_socket_to_the_end(monkeypatch, offload):
    monkeypatch.setattr("trio_rtc._runtime.net.udp.MAX_BATCH", 10)
    reader, writer = (UdpSocket(LOOPBACK, 0, shared=True, offload=offload) for _ in "rw")
    for _ in range(100):
        writer.send([b"x"], reader.address)
    received = []

    def deliver(datagrams, _source):
        received.extend(datagrams)
        one_turn.cancel()

    current_lag().note(trio.current_time() - 1, trio.current_time())
    with trio.CancelScope() as one_turn:
        await reader.run(deliver)
    reader.close()
    writer.close()
    assert len(received) == 100


async def test_refused_gso_falls_back_for_good():
    async with udp(None, LOOPBACK) as a, udp(None, LOOPBACK) as b:
        device = Troubled(a, "sendmsg", OSError(errno.EIO, "no checksum offload"))
        for _ in range(2):
            assert a.port.send([b"ab", b"cd", b"ef"], b.port.address) == 0
            assert [data for data, _ in await b.take(3)] == [b"ab", b"cd", b"ef"]
    assert device.raised == (sys.platform == "linux")


async def test_a_bad_destination_is_counted_and_leaves_gso_on():
    async with udp(None, LOOPBACK) as a:
        assert a.port.send([b"ab", b"cd"], (LOOPBACK, 0)) == 2
        assert a.port.send([b"ab"], ("::1", 9)) == 1
        assert a.port.send([bytes(70_000)] * 2, a.port.address) == 2
        assert a.port._socket._gso == (sys.platform == "linux")


@pytest.mark.parametrize("network", NETWORKS)
async def test_a_full_send_buffer_is_a_counted_drop(network):
    async with udp(NETWORKS[network], LOOPBACK) as a:
        Troubled(a, "send", BlockingIOError(errno.EAGAIN, "try again"))
        assert a.port.send([b"ab"] * 5, a.port.address) == 5
        assert a.port.last_error == "the send buffer is full"


async def test_icmp_errors_do_not_stop_the_reader():
    async with udp(None, LOOPBACK) as a:
        async with udp(None, LOOPBACK) as gone:
            pass
        a.port.send([b"anybody there?"], gone.port.address)
        windows = Troubled(a, "recv", ConnectionResetError(errno.ECONNRESET, "reset"), times=2)
        a.port.send([b"still here"], a.port.address)
        assert await a.take() == [(b"still here", a.port.address)]
    assert windows.raised == 2


def test_close_works_after_trio_has_ended():
    async def start():
        return open_udp_port(host_of(None), LOOPBACK, None, Owner())

    port = trio.run(start)
    port.close()
    port.close()
    assert port.send([b"x"], port.address) == 1
    with socket.socket(type=socket.SOCK_DGRAM) as successor:
        successor.bind(port.address)


async def test_a_used_up_port_range_says_what_to_do():
    async with udp(None, LOOPBACK) as holder:
        number = holder.port.address[1]
        with pytest.raises(OSError, match=f"port_range {number}-{number} is used up.*widen"):
            open_udp_port(host_of(None), LOOPBACK, range(number, number + 1), Owner())
    port = open_udp_port(host_of(None), LOOPBACK, range(number, number + 1), Owner())
    port.close()
    assert port.address == (LOOPBACK, number)


async def test_an_address_that_is_not_ours_is_not_blamed_on_the_range():
    with pytest.raises(OSError) as caught:
        open_udp_port(host_of(None), "192.0.2.1", range(40000, 40010), Owner())
    assert caught.value.errno == errno.EADDRNOTAVAIL


async def test_addresses_and_names(namespace):
    host = host_of(None)
    assert {LOOPBACK, "10.77.0.2"} <= set(map(str, host.interface_addresses()))
    assert host.source_address("10.77.0.9") == "10.77.0.2"
    assert await host.resolve("2001:db8::1") == ["2001:db8::1"]
    assert LOOPBACK in await host.resolve("localhost")
    for name in "nowhere.invalid", "a" * 70:
        with pytest.raises(OSError):
            await host.resolve(name)


def test_network_must_be_a_network():
    with pytest.raises(TypeError, match="add_host"):
        host_of("eth0")


@pytest.mark.parametrize("offload", [False, True])
async def test_a_burst_after_lone_datagrams_is_read_as_one_batch(offload):
    reader, writer = (UdpSocket(LOOPBACK, 0, shared=False, offload=offload) for _ in "rw")
    bursts = [*([bytes([number])] for number in range(20)), [b"burst"] * 30]
    batches, received = trio.open_memory_channel(50)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(reader.run, lambda datagrams, _: batches.send_nowait(datagrams))
        for burst in bursts:
            for datagram in burst:
                writer.send([datagram], reader.address)
            assert await received.receive() == burst
        reader.close()
    writer.close()
