"""ICE-TCP's connections, framing and bounds on strangers."""

import errno
import os
import socket

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._runtime.net import host_of, open_tcp_port, tcp_connection, tcp_peers, tcp_port

from ...lab import hooks
from ...lab.descriptors import no_descriptors_left
from ...lab.ports import check, running

LOOPBACK = "127.0.0.1"


def tcp(host, tcp_type):
    ip = hooks.addresses(host)[0] if host else LOOPBACK
    return running(lambda owner: open_tcp_port(host_of(host), ip, None, owner, tcp_type))


def framed(data):
    return len(data).to_bytes(2) + data


async def dial(host, owner):
    return await host_of(host).connect_tcp(hooks.addresses(host)[0], owner.port.address)


async def join(active, passive):
    """Connect and confirm, and return the address that the passive side sees."""
    request = check()
    assert active.port.send([request], passive.port.address) == 0
    [(received, source)] = await passive.take()
    assert received == request
    passive.port.confirm(source)
    active.port.confirm(passive.port.address)
    return source


@settings(derandomize=True)
@given(st.lists(st.binary(max_size=300), max_size=8), st.integers(1, 400))
def test_frames_may_be_cut_anywhere(datagrams, step):
    stream, deframer = b"".join(map(framed, datagrams)), tcp_peers.Deframer()
    pieces = [deframer.feed(stream[at : at + step]) for at in range(0, len(stream), step)]
    assert [frame for piece in pieces for frame in piece] == [data for data in datagrams if data]


async def test_real_sockets_carry_a_burst_and_drop_whole_datagrams_past_the_backlog():
    async with tcp(None, "passive") as passive:
        async with tcp(None, "active") as active:
            source = await join(active, passive)
            datagrams = [number.to_bytes(4) * 250 for number in range(20_000)]
            taken = [data for data in datagrams if not passive.port.send([data], source)]
            assert tcp_connection.MAX_BACKLOG < 1002 * len(taken) < 1002 * len(datagrams)
            request = check()
            assert passive.port.send([request], source) == 0
            await active.until(lambda: active.received and active.received[-1][0] == request)
            assert active.data == [*taken, request]
        await passive.until(lambda: source in passive.failed_paths)
        assert passive.port.send([b"x"], source) == 1


async def test_a_refused_connection_fails_the_path():
    async with tcp(None, "passive") as gone:
        pass
    async with tcp(None, "active") as active:
        active.port.send([check()], gone.port.address)
        await active.until(lambda: active.failed_paths)
        assert "refused" in active.failed_paths[gone.port.address]


async def test_only_a_check_opens_a_connection_and_few_are_pending(net):
    async with tcp(net.add_host(), "active") as active:
        assert active.port.send([b"data"], ("198.18.9.9", 1)) == 1
        dropped = sum(active.port.send([check()], ("198.18.9.9", port)) for port in range(1, 101))
        assert dropped == 100 - tcp_port.MAX_STRANGERS
        await active.until(lambda: len(active.failed_paths) == tcp_port.MAX_STRANGERS, 11)


@pytest.mark.parametrize(
    ("opening", "seconds"),
    [
        (b"", tcp_peers.STRANGER_TIME),
        (framed(check()), tcp_peers.STRANGER_TIME),
        (framed(b"not STUN"), 0),
        (b"GET / HTTP/1.1\r\n\r\n", 0),
    ],
    ids=["silent", "unauthenticated", "junk", "http"],
)
async def test_strangers_are_turned_away(net, opening, seconds):
    async with tcp(net.add_host(), "passive") as passive:
        stream = await dial(net.add_host(), passive)
        stream.send_nowait(opening)
        assert await stream.receive_some() == b""
        assert trio.current_time() == seconds


async def test_idle_strangers_neither_pile_up_nor_lock_a_peer_out(net):
    server, crowd = net.add_host(), net.add_host()
    async with tcp(server, "passive") as passive, tcp(net.add_host(), "active") as active:
        for _ in range(100):
            await dial(crowd, passive)
        await trio.sleep(1)
        assert hooks.count_sockets(server) == 1 + tcp_port.MAX_STRANGERS
        source = await join(active, passive)
        for _ in range(100):
            await dial(crowd, passive)
        await trio.sleep(60)
        assert hooks.count_sockets(server) == 2
        active.port.send([b"still here"], passive.port.address)
        assert await passive.take() == [(b"still here", source)]
    assert hooks.count_sockets(server) == 0


async def test_even_a_real_peer_gets_only_so_many_connections(net):
    server, client = net.add_host(), net.add_host()
    async with tcp(server, "passive") as passive:
        for _ in range(100):
            (await dial(client, passive)).send_nowait(framed(check()))
            [(_, source)] = await passive.take()
            passive.port.confirm(source)
        assert hooks.count_sockets(server) == 1 + tcp_port.MAX_CONFIRMED


async def test_with_no_descriptors_a_listener_waits_and_recovers():
    async with tcp(None, "passive") as passive:
        with socket.socket() as client:
            client.connect(passive.port.address)
            client.send(framed(request := check()))
            with no_descriptors_left():
                for _ in range(10_000):
                    await trio.lowlevel.checkpoint()
                    if passive.port.last_error:
                        break
            assert passive.port.last_error == os.strerror(errno.EMFILE)
            assert await passive.take() == [(request, client.getsockname())]
