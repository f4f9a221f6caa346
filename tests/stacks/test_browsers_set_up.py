"""Browsers take our first message a round trip early, and bear the loss of what leads up to it."""

import contextlib
import itertools
import re

import pytest
import trio

import trio_rtc
from tests.lab.namespace import ADDRESS

DELAY = 0.05
DATA_EPOCH = b"\x2f"  # how a DTLS 1.3 record begins under the first keys for application data
ECHO = """pc => pc.addEventListener("datachannel", ({channel}) =>
    channel.addEventListener("message", ({data}) => channel.send(data)))"""

pytestmark = pytest.mark.parametrize("kind", ["chromium", "firefox"])


def without_candidates(description, extra=""):
    sdp = re.sub(r"a=(candidate:|end-of-candidates).*\r\n", "", description.sdp)
    return trio_rtc.SessionDescription(description.type, sdp + extra)


async def relay(sock, ours, passes):
    """Delay datagrams. ``passes(heard)`` judges ours of data by how many such we have been sent."""
    theirs, heard = None, 0
    queue, waiting = trio.open_memory_channel(1000)

    async def deliver():
        nonlocal heard
        async for due, datagram, destination in waiting:
            await trio.sleep_until(due)
            heard += destination == ours and datagram.startswith(DATA_EPOCH)
            await sock.sendto(datagram, destination)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(deliver)
        for _ in range(1000):
            datagram, source = await sock.recvfrom(2048)
            if source != ours:
                theirs = source
            elif datagram.startswith(DATA_EPOCH) and not passes(heard):
                continue
            destination = theirs if source == ours else ours
            queue.send_nowait((trio.current_time() + DELAY, datagram, destination))


@contextlib.asynccontextmanager
async def open_channel(peer, passes):
    """A channel that we offer through the relay, and that the browser echoes."""
    await peer.call(ECHO)
    with trio.socket.socket(type=trio.socket.SOCK_DGRAM) as sock, trio.fail_after(20):
        await sock.bind((ADDRESS, 0))
        async with trio.open_nursery() as nursery, trio_rtc.open_peer_connection() as pc:
            channel = pc.create_data_channel("first")
            pc.set_local_description()
            offer = await pc.wait_gathering_complete()
            port = int(re.search(rf"udp \d+ {ADDRESS} (\d+)", offer.sdp)[1])
            nursery.start_soon(relay, sock, (ADDRESS, port), passes)
            via = f"a=candidate:1 1 udp 2113937151 {ADDRESS} {sock.getsockname()[1]} typ host\r\n"
            answer = await peer.answer(without_candidates(offer, via))
            pc.set_remote_description(without_candidates(answer))
            yield channel
            pc.close()
            nursery.cancel_scope.cancel()


async def test_our_answer_to_its_init_is_all_that_a_browser_needs_to_echo(open_peer, kind):
    async with open_channel(await open_peer(kind), lambda heard: heard == 1) as channel:
        await channel.send("ping")
        assert await channel.receive() == "ping"


@pytest.mark.parametrize("lost", [0, 1], ids=["INIT ACK", "early ACK"])
async def test_either_packet_of_that_answer_may_be_lost(open_peer, kind, lost):
    numbers = itertools.count()

    def passes(heard):
        return not heard or next(numbers) != lost

    async with open_channel(await open_peer(kind), passes) as channel:
        for message in "ping", "again":
            await channel.send(message)
            assert await channel.receive() == message
