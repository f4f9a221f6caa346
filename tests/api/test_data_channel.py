"""One call at a time: arguments, properties, errors, cancellation and order."""

import pytest
import trio
import trio.testing

import trio_rtc
from trio_rtc.testing import connect

from ..lab.peers import assert_echoes, open_connected_pair, open_pair, start_blocked

TIGHT = trio_rtc.Limits(max_message_size=2000, receive_buffer_size=4000, send_buffer_size=4000)


async def fill(channel):
    """Send until the peer's window and our buffer are both full. Returns how many that took."""
    count = 0
    with trio.move_on_after(5):
        while True:
            await channel.send(bytes(1000))
            count += 1
    return count


async def test_text_binary_and_empty_messages_keep_their_type(net):
    async with open_connected_pair(net) as pair:
        buffer = bytearray(b"mutable")
        for message in ["text ☃", b"binary", "", b"", buffer, memoryview(b"abcdef")[::2]]:
            await pair.channel_a.send(message)
        buffer[:] = b"changed"
        received = [await pair.channel_b.receive() for _ in range(6)]
        assert received == ["text ☃", b"binary", "", b"", b"mutable", b"ace"]
        assert {type(message) for message in received} == {str, bytes}
        (sent,), (got,) = pair.a.get_stats().data_channels, pair.b.get_stats().data_channels
        assert (sent.messages_sent, sent.bytes_sent) == (6, 24)
        assert (got.messages_received, got.bytes_received, got.bytes_unread) == (6, 24, 0)
        assert pair.channel_a.buffered_amount == 0


@pytest.mark.parametrize(
    "options",
    [{"ordered": False}, {"max_retransmits": 0}, {"max_packet_lifetime": 0.25, "protocol": "é"}],
)
async def test_the_peer_sees_the_channels_properties(net, options):
    async with open_pair(net) as pair:
        ours = pair.a.create_data_channel("label ☃", **options)
        assert (ours.state, ours.id, ours.max_message_size) == ("connecting", None, None)
        await connect(pair.a, pair.b)
        theirs = await pair.b.accept_data_channel()
        usual = {"ordered": True, "max_retransmits": None, "max_packet_lifetime": None}
        expected = usual | {"label": "label ☃", "protocol": "", "max_message_size": 262_144}
        for name, value in (expected | options).items():
            assert getattr(ours, name) == getattr(theirs, name) == value
        assert (ours.id, ours.state) == (theirs.id, theirs.state)
        assert repr(ours) == f"<trio_rtc.DataChannel 'label ☃', id {ours.id}, open>"


async def test_ids_have_the_parity_of_the_dtls_role_and_avoid_negotiated_ones(net):
    async with open_pair(net) as pair:
        first = pair.a.create_data_channel("first")
        pair.a.create_data_channel("agreed", negotiated_id=1)
        await connect(pair.a, pair.b)
        assert pair.a.get_stats().dtls.role == "server"
        assert (first.id, pair.b.create_data_channel("theirs").id) == (3, 0)
        await assert_echoes(pair.a, pair.b, negotiated_id=65534)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"label": b"x"}, TypeError, "label"),
        ({"label": "é" * 40_000}, ValueError, "80000 bytes"),
        ({"protocol": "\ud800"}, ValueError, "protocol"),
        ({"ordered": 1}, TypeError, "ordered"),
        ({"max_retransmits": -1}, ValueError, "max_retransmits"),
        ({"max_retransmits": 1.5}, TypeError, "max_retransmits"),
        ({"max_packet_lifetime": 3000}, ValueError, "seconds"),
        ({"max_packet_lifetime": float("nan")}, ValueError, "seconds"),
        ({"max_packet_lifetime": "1"}, TypeError, "seconds"),
        ({"max_retransmits": 1, "max_packet_lifetime": 1}, ValueError, "not both"),
        ({"negotiated_id": 65535}, ValueError, "negotiated_id"),
    ],
)
async def test_a_bad_argument_is_named_and_creates_nothing(net, arguments, error, words):
    async with trio_rtc.open_peer_connection(network=net.add_host()) as connection:
        with pytest.raises(error, match=words):
            connection.create_data_channel(**{"label": "x"} | arguments)
        assert connection.get_stats().data_channels == ()


async def test_closing_a_channel_makes_room_under_the_limit(net):
    async with open_connected_pair(net, limits=trio_rtc.Limits(max_data_channels=1)) as pair:
        with pytest.raises(trio_rtc.InvalidStateError, match="max_data_channels"):
            pair.a.create_data_channel("one too many")
        await pair.channel_a.aclose()
        await assert_echoes(pair.a, pair.b)


async def test_a_refused_message_leaves_the_channel_usable(net):
    async with open_connected_pair(net, limits=TIGHT) as pair:
        with pytest.raises(trio_rtc.MessageTooLargeError, match=r"2002 bytes.*2000"):
            await pair.channel_a.send("é" * 1001)
        with pytest.raises(TypeError, match="int"):
            pair.channel_a.send_nowait(5)
        await pair.channel_a.send(bytes(2000))
        assert await pair.channel_b.receive() == bytes(2000)


async def test_an_empty_send_buffer_takes_any_legal_message(net):
    async with open_connected_pair(net, limits=trio_rtc.Limits(send_buffer_size=1)) as pair:
        pair.channel_a.send_nowait(bytes(200_000))
        assert pair.channel_a.buffered_amount > 100_000
        with pytest.raises(trio.WouldBlock):
            pair.channel_a.send_nowait(b"")
        assert len(await pair.channel_b.receive()) == 200_000


async def test_send_waits_for_the_channel_to_open(net, nursery):
    async with open_pair(net) as pair:
        channel = pair.a.create_data_channel("early")
        with pytest.raises(trio.WouldBlock):
            channel.send_nowait("not yet")
        call = await start_blocked(nursery, channel.send, "early")
        await connect(pair.a, pair.b)
        await call.result()
        assert await (await pair.b.accept_data_channel()).receive() == "early"


async def test_a_channel_closed_before_it_opens_is_never_announced(net):
    async with open_pair(net) as pair:
        unwanted = pair.a.create_data_channel("unwanted")
        await unwanted.aclose()
        assert unwanted.state == "closed"
        pair.a.create_data_channel("wanted")
        await connect(pair.a, pair.b)
        assert (await pair.b.accept_data_channel()).label == "wanted"


async def test_every_async_call_is_a_checkpoint(net):
    async with open_connected_pair(net) as pair:
        ours, theirs = pair.channel_a, pair.channel_b
        await theirs.send("waiting")
        await theirs.wait_flushed()
        calls = [ours.wait_open, ours.wait_flushed, ours.receive, lambda: ours.send("x")]
        for call in [*calls, ours.aclose, ours.aclose]:
            with trio.testing.assert_checkpoints():
                await call()


async def test_cancelled_calls_have_done_nothing(net):
    async with open_connected_pair(net) as pair:
        await pair.channel_b.send("kept")
        await pair.channel_b.wait_flushed()
        for call in (pair.channel_a.receive, lambda: pair.channel_a.send("never")):
            with trio.CancelScope() as scope:
                scope.cancel()
                await call()
            assert scope.cancelled_caught
        await trio.sleep(1)
        assert pair.channel_a.receive_nowait() == "kept"
        with pytest.raises(trio.WouldBlock):
            pair.channel_b.receive_nowait()


async def test_waiting_senders_and_readers_are_served_in_order(net, nursery):
    async with open_connected_pair(net, limits=TIGHT) as pair:
        count = await fill(pair.channel_a)
        messages = [bytes(2000), b"small", b"smaller"]
        for message in messages:
            await start_blocked(nursery, pair.channel_a.send, message)
        with pytest.raises(trio.WouldBlock):
            pair.channel_a.send_nowait(b"")
        received = [await pair.channel_b.receive() for _ in range(count + 3)]
        assert received[count:] == messages

        readers = [await start_blocked(nursery, pair.channel_b.receive) for _ in messages]
        for message in messages:
            await pair.channel_a.send(message)
        assert [await reader.result() for reader in readers] == messages


async def test_a_lone_message_leaves_at_once_and_a_burst_is_bundled(net):
    async with open_connected_pair(net) as pair:
        await trio.sleep(1)
        before = pair.a.get_stats().ice.packets_sent
        pair.channel_a.send_nowait("lone")
        assert pair.a.get_stats().ice.packets_sent == before + 1
        for _ in range(100):
            await pair.channel_a.send("burst")
        await pair.channel_a.wait_flushed()
        assert pair.a.get_stats().ice.packets_sent < before + 10


async def test_wait_flushed_covers_earlier_sends_only(net, nursery):
    async with open_connected_pair(net, limits=TIGHT) as pair:
        await pair.channel_a.send("early")
        flushing = await start_blocked(nursery, pair.channel_a.wait_flushed)
        await fill(pair.channel_a)
        assert not flushing.blocked
        later = await start_blocked(nursery, pair.channel_a.wait_flushed)
        pair.b.close()
        with pytest.raises(trio_rtc.PeerClosedError):
            await later.result()


async def test_wait_flushed_tells_how_a_closed_channels_queue_fared(net):
    async with open_connected_pair(net) as pair:
        await pair.channel_a.send(bytes(200_000))
        pair.channel_a.close()
        await pair.channel_a.wait_flushed()
        assert pair.channel_b.receive_nowait() == bytes(200_000)
        for call in (pair.channel_a.receive, pair.channel_a.wait_open):
            with pytest.raises(trio_rtc.ClosedError):
                await call()


async def test_closing_frees_the_window_that_unread_messages_held(net):
    async with open_connected_pair(net, limits=TIGHT) as pair:
        other = pair.a.create_data_channel("other")
        other_end = await pair.b.accept_data_channel()
        await fill(pair.channel_a)
        await other.send("held up")
        await trio.sleep(5)
        unread = {stats.label: stats.bytes_unread for stats in pair.b.get_stats().data_channels}
        assert unread["test"] >= 3000
        pair.channel_b.close()
        with trio.fail_after(0.5):
            assert await other_end.receive() == "held up"
        with pytest.raises(trio_rtc.PeerClosedError):
            await pair.channel_a.wait_flushed()


async def test_a_channel_closed_by_the_peer_before_it_is_accepted_keeps_its_messages(net):
    async with open_connected_pair(net) as pair:
        async with pair.a.create_data_channel("brief") as brief:
            await brief.send("only")
        await trio.sleep(1)
        theirs = await pair.b.accept_data_channel()
        assert (theirs.state, [message async for message in theirs]) == ("closed", ["only"])
        assert (theirs.closed_cleanly, brief.closed_cleanly) == (True, False)


async def test_aclose_gives_up_after_linger_time_without_progress(net):
    async with open_connected_pair(net, limits=TIGHT) as pair:
        await fill(pair.channel_a)
        start = trio.current_time()
        await pair.channel_a.aclose()
        assert trio.current_time() - start == pytest.approx(TIGHT.linger_time)
        assert pair.channel_a.state == "closing"


async def test_leaving_the_block_by_an_exception_does_not_wait(net):
    async with open_connected_pair(net) as pair:
        start = trio.current_time()
        with pytest.raises(KeyError):
            async with pair.channel_a:
                raise KeyError
        assert (trio.current_time(), pair.channel_a.state) == (start, "closing")


async def test_aclose_outlasts_linger_time_for_a_slow_reader(net, nursery):
    async def read_slowly(channel):
        async for _ in channel:
            await trio.sleep(3)

    async with open_connected_pair(net, limits=TIGHT) as pair:
        await fill(pair.channel_a)
        nursery.start_soon(read_slowly, pair.channel_b)
        start = trio.current_time()
        await pair.channel_a.aclose()
        assert trio.current_time() - start > TIGHT.linger_time
        assert (pair.channel_a.state, pair.channel_b.closed_cleanly) == ("closed", True)
        nursery.cancel_scope.cancel()
