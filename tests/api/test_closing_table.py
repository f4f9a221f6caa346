"""Each cell of the table in docs/closing.md: a blocked call meets each kind of end.

The rows for senders and tracks are with the media tests.
"""

import pytest
import trio

from trio_rtc import ClosedError, ConnectionFailedError, Limits, PeerClosedError
from trio_rtc.testing import connect

from ..lab.peers import (
    DELAY,
    Call,
    exchange,
    open_connected_pair,
    open_pair,
    start_blocked,
    wait_for_state,
)

SMALL = Limits(max_message_size=4096, receive_buffer_size=8192, send_buffer_size=4096)
WAITS = object()


async def we_close(pair, net):
    pair.a.close()


async def they_close(pair, net):
    pair.b.close()
    await wait_for_state(pair.a, dtls_state="closed")


async def ice_fails(pair, net):
    net.set_link(pair.host_b, loss=1)
    await wait_for_state(pair.a, ice_state="failed")
    await trio.sleep(SMALL.recovery_time / 2)


async def session_fails(pair, net):
    net.set_link(pair.host_b, loss=1)
    await wait_for_state(pair.a, dtls_state="failed")


ENDS = (we_close, they_close, ice_fails, session_fails)


async def fill(channel):
    """Send until the peer's window and our buffer are both full."""
    while True:
        with trio.move_on_after(1) as scope:
            await channel.send(bytes(4096))
        if scope.cancelled_caught:
            return


async def receive(pair):
    return pair.channel_a.receive


async def send(pair):
    await fill(pair.channel_a)
    return lambda: pair.channel_a.send(bytes(4096))


async def wait_flushed(pair):
    await fill(pair.channel_a)
    return pair.channel_a.wait_flushed


async def accept_data_channel(pair):
    return pair.a.accept_data_channel


async def accept_track(pair):
    return pair.a.accept_track


async def wait_ended(pair):
    return pair.a.wait_ended


TABLE = {
    receive: (ClosedError, trio.EndOfChannel, WAITS, ConnectionFailedError),
    send: (ClosedError, PeerClosedError, WAITS, ConnectionFailedError),
    wait_flushed: (ClosedError, PeerClosedError, WAITS, ConnectionFailedError),
    accept_data_channel: (ClosedError, PeerClosedError, WAITS, ConnectionFailedError),
    accept_track: (ClosedError, PeerClosedError, WAITS, ConnectionFailedError),
    wait_ended: ("closed", "peer-closed", WAITS, "failed"),
}


def cells(table):
    return [
        pytest.param(row, end, expected, id=f"{row.__name__}-{end.__name__}")
        for row, results in table.items()
        for end, expected in zip(ENDS, results, strict=True)
    ]


async def check(call, expected):
    if expected is WAITS:
        assert call.blocked
    elif isinstance(expected, str):
        assert await call.result() == expected
    else:
        with pytest.raises(expected):
            await call.result()


@pytest.mark.parametrize(("row", "end", "expected"), cells(TABLE))
async def test_a_blocked_call_and_a_later_one(net, nursery, row, end, expected):
    async with open_connected_pair(net, limits=SMALL) as pair:
        function = await row(pair)
        call = await start_blocked(nursery, function)
        await end(pair, net)
        await check(call, expected)
        if expected is not WAITS:
            await check(Call(nursery, function), expected)


@pytest.mark.parametrize(
    ("end", "expected"),
    list(zip(ENDS, (ClosedError, PeerClosedError, WAITS, ConnectionFailedError), strict=True)),
)
async def test_wait_open(net, nursery, end, expected):
    async with open_pair(net, limits=SMALL) as pair:
        pair.a.add_transceiver("audio")
        await connect(pair.a, pair.b)
        channel = pair.a.create_data_channel("never offered")
        call = await start_blocked(nursery, channel.wait_open)
        await end(pair, net)
        await check(call, expected)


async def test_wait_connected_when_we_close(net, nursery):
    async with open_pair(net) as pair:
        call = await start_blocked(nursery, pair.a.wait_connected)
        pair.a.close()
        await check(call, ClosedError)


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (we_close, ClosedError),
        (they_close, PeerClosedError),
        (ice_fails, ConnectionFailedError),
        (session_fails, ConnectionFailedError),
    ],
)
async def test_wait_connected_after_each_end(net, end, expected):
    async with open_connected_pair(net) as pair:
        await end(pair, net)
        with pytest.raises(expected):
            await pair.a.wait_connected()


async def test_wait_connected_when_ice_never_finds_a_path(net):
    async with open_pair(net) as pair:
        net.set_link(pair.host_b, loss=1)
        pair.a.create_data_channel("test")
        await exchange(pair.a, pair.b)
        with pytest.raises(ConnectionFailedError) as caught:
            await pair.a.wait_connected()
        assert (pair.a.ice_state, pair.a.connection_state) == ("failed", "failed")
        assert pair.a.failure_reason in str(caught.value)
        failed_at = trio.current_time()
        assert await pair.a.wait_ended() == "failed"
        assert trio.current_time() - failed_at == pytest.approx(Limits().recovery_time)


async def test_wait_connected_during_a_restart_that_is_never_answered(net, nursery):
    async with open_connected_pair(net) as pair:
        await ice_fails(pair, net)
        pair.a.restart_ice()
        pair.a.set_local_description()
        restarted_at = trio.current_time()
        call = await start_blocked(nursery, pair.a.wait_connected)
        await check(call, ConnectionFailedError)
        assert trio.current_time() - restarted_at == pytest.approx(Limits().recovery_time)
        assert await pair.a.wait_ended() == "failed"


@pytest.mark.parametrize(
    ("end", "error"), [(they_close, trio.EndOfChannel), (session_fails, ConnectionFailedError)]
)
async def test_what_was_buffered_or_queued_comes_before_the_end(net, end, error):
    async with open_connected_pair(net) as pair:
        await pair.channel_b.send("one")
        late = pair.b.create_data_channel("late")
        await late.send("two")
        await trio.sleep(20 * DELAY)
        await end(pair, net)
        accepted = await pair.a.accept_data_channel()
        assert [await pair.channel_a.receive(), await accepted.receive()] == ["one", "two"]
        for channel in (pair.channel_a, accepted):
            with pytest.raises(error):
                await channel.receive()
        with pytest.raises(trio.BrokenResourceError):
            await pair.a.accept_data_channel()


async def test_our_close_discards_what_was_buffered(net):
    async with open_connected_pair(net) as pair:
        await pair.channel_b.send("unread")
        await pair.channel_b.wait_flushed()
        pair.a.close()
        with pytest.raises(ClosedError):
            await pair.channel_a.receive()


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (we_close, ClosedError),
        (they_close, PeerClosedError),
        (session_fails, ConnectionFailedError),
    ],
)
async def test_create_data_channel_after_the_end(net, end, error):
    async with open_connected_pair(net) as pair:
        await end(pair, net)
        with pytest.raises(error):
            pair.a.create_data_channel("too late")


async def test_channels_made_and_messages_sent_while_ice_is_failed_go_out_after_a_restart(net):
    async with open_connected_pair(net) as pair:
        await ice_fails(pair, net)
        await pair.channel_a.send("queued")
        made_while_failed = pair.a.create_data_channel("made while failed")
        net.set_link(pair.host_b, delay=DELAY)
        pair.a.restart_ice()
        await connect(pair.a, pair.b)
        await made_while_failed.send("hello")
        assert await pair.channel_b.receive() == "queued"
        assert await (await pair.b.accept_data_channel()).receive() == "hello"
        assert pair.a.failure_reason is None


@pytest.mark.parametrize("end", ENDS[1:])
async def test_negotiation_works_after_any_end_but_our_own(net, end):
    async with open_connected_pair(net) as pair:
        await end(pair, net)
        transceiver = pair.a.add_transceiver("video")
        pair.a.restart_ice()
        assert "m=video" in pair.a.create_offer().sdp
        pair.a.set_local_description()
        pair.a.add_ice_candidate(None)
        assert pair.a.signaling_state == "have-local-offer"
        assert transceiver.direction == "sendrecv"


async def test_every_other_call_raises_after_our_close(net):
    async with open_connected_pair(net) as pair:
        a, offer = pair.a, pair.b.create_offer()
        a.close()
        for call in (
            a.create_offer,
            a.create_answer,
            a.set_local_description,
            lambda: a.set_remote_description(offer),
            lambda: a.add_ice_candidate(None),
            a.restart_ice,
            lambda: a.add_transceiver("audio"),
            lambda: a.add_track("audio"),
            a.local_candidates,
            lambda: pair.channel_a.send_nowait(b""),
            pair.channel_a.receive_nowait,
        ):
            with pytest.raises(ClosedError):
                call()
        for wait in (a.wait_gathering_complete, a.wait_negotiation_needed):
            with pytest.raises(ClosedError):
                await wait()
