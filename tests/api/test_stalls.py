"""Our own loop stands still, which a jump of the virtual clock stands for."""

import pytest
import trio

import trio_rtc
from tests.lab.hooks import add_relay, addresses, capture, tap
from tests.lab.logs import warnings
from tests.lab.media_kit import open_flow, play, vp8_frame
from tests.lab.peers import assert_echoes, exchange, open_connected_pair, open_pair
from trio_rtc.testing import connect


def stall(seconds):
    trio.lowlevel.current_clock().jump(seconds)


async def stall_soon(delay, seconds):
    await trio.sleep(delay)
    stall(seconds)


async def collect(channel, received):
    async for message in channel:
        received.append(message)


async def note_states(pc, states):
    async for state in pc.watch_state():
        states.add(state.connection_state)


@pytest.mark.parametrize("seconds", [4.99, 6, 45, 3600])
@pytest.mark.parametrize("closing", ["a", "channel_a"])
async def test_a_graceful_close_outlasts_a_stall(net, nursery, caplog, seconds, closing):
    async with open_connected_pair(net) as pair:
        messages, received = [bytes([number]) * 10_000 for number in range(60)], []
        nursery.start_soon(collect, pair.channel_b, received)
        for message in messages:
            await pair.channel_a.send(message)
        nursery.start_soon(stall_soon, 0.05, seconds)
        await getattr(pair, closing).aclose()
        pair.a.close()
        await trio.sleep(1)
        assert received == messages
        assert pair.a.undelivered_messages == 0
        assert warnings(caplog) == []


@pytest.mark.parametrize("graceful", [True, False])
async def test_a_close_says_what_it_left_undelivered(net, caplog, graceful):
    async with open_connected_pair(net) as pair:
        await pair.channel_a.send("arrives")
        await pair.channel_a.wait_flushed()
        with tap(net, lambda packet: True):
            for _ in range(3):
                await pair.channel_a.send("does not")
            assert pair.a.undelivered_messages == 0
            await pair.a.aclose() if graceful else pair.a.close()
        assert pair.a.undelivered_messages == 3
        told = [text for text in warnings(caplog) if "acknowledged 3 messages" in text]
        assert len(told) == graceful


@pytest.mark.parametrize("seconds", [8, 29, 45, 3600])
@pytest.mark.parametrize("at", [0, 2, 4.5])
async def test_a_stall_is_not_taken_for_an_outage(net, nursery, seconds, at):
    async with open_connected_pair(net) as pair:
        states = set()
        for pc in pair.a, pair.b:
            nursery.start_soon(note_states, pc, states)
        await stall_soon(at, seconds)
        await assert_echoes(pair.a, pair.b)
        await trio.sleep(60)
        assert states == {"connected"}


async def test_consent_must_be_renewed_after_a_long_stall(net):
    async with open_connected_pair(net) as pair:
        await trio.sleep(1)
        with capture(net) as sent, tap(net, lambda packet: True):
            stall(31)
            await trio.sleep(0.01)
            await pair.channel_a.send("must wait")
            await trio.sleep(2)
        assert sent and all(packet.data[0] < 4 for packet in sent)  # STUN
        assert await pair.channel_b.receive() == "must wait"


async def test_media_sent_straight_after_a_long_stall_needs_consent(net):
    async with open_flow(net, pacing=False) as flow:
        await play(flow.sender, map(vp8_frame, range(5)))
        await trio.sleep(1)
        with capture(net) as sent, tap(net, lambda packet: True):
            stall(60)
            flow.sender.send_frame(vp8_frame(5, 20_000))
            await trio.sleep(1)
        assert sent and all(packet.data[0] < 4 for packet in sent)  # STUN
        await flow.sender.wait_ready()


async def test_an_answer_from_before_a_long_stall_gives_no_consent(net):
    def note_answer(packet):
        if packet.data.startswith(b"\x01\x01") and packet.source[0] in addresses(pair.host_b):
            answered.set()

    async with open_connected_pair(net) as pair:
        await trio.sleep(1)
        answered = trio.Event()
        with tap(net, note_answer):
            await answered.wait()
        with capture(net) as sent, tap(net, lambda packet: True):
            stall(3600)
            await trio.sleep(0.1)
            await pair.channel_a.send("must wait")
            await trio.sleep(2)
        assert sent and all(packet.data[0] < 4 for packet in sent)  # STUN
        assert await pair.channel_b.receive() == "must wait"


async def test_a_peer_that_has_gone_is_noticed_between_stalls(net, nursery):
    async def keep_stalling():
        while True:
            await stall_soon(0.01, 0.5)

    async with open_connected_pair(net) as pair:
        nursery.start_soon(keep_stalling)
        with tap(net, lambda packet: True), trio.fail_after(200):
            assert await pair.a.wait_ended() == "failed"


@pytest.mark.parametrize("at", [0.01, 0.05, 0.09, 0.13, 0.17])
async def test_a_handshake_outlasts_a_stall(net, at):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("first", negotiated_id=9)
        await exchange(pair.a, pair.b)
        await stall_soon(at, 300)
        await pair.a.wait_connected()
        await assert_echoes(pair.a, pair.b)


@pytest.mark.parametrize("at", [0.005, 0.025, 0.045])
async def test_an_allocation_outlasts_a_stall(net, nursery, at):
    options = trio_rtc.IceOptions(transport_policy="relay")
    servers = [add_relay(net).describe()]
    async with open_pair(net, ice_servers=servers, ice_options=options) as pair:
        pair.a.create_data_channel("first", negotiated_id=9)
        nursery.start_soon(stall_soon, at, 50)
        await connect(pair.a, pair.b)
        await assert_echoes(pair.a, pair.b)


@pytest.mark.parametrize("seconds", [6, 50])
@pytest.mark.parametrize("at", [0.005, 0.025, 0.045, 0.065])
async def test_gathering_over_tcp_outlasts_a_stall(net, nursery, at, seconds):
    relay, options = add_relay(net), trio_rtc.IceOptions(transport_policy="relay")
    relay.listen()
    async with open_pair(net, ice_servers=[relay.describe("tcp")], ice_options=options) as pair:
        pair.a.create_data_channel("first", negotiated_id=9)
        nursery.start_soon(stall_soon, at, seconds)
        await connect(pair.a, pair.b)
        await assert_echoes(pair.a, pair.b)


@pytest.mark.parametrize(("seconds", "wait"), [(6, 0), (20, 1)])
async def test_stale_data_is_acknowledged_once_the_peer_has_had_time_to_recover(net, seconds, wait):
    async with open_connected_pair(net) as pair:
        await trio.sleep(1)
        await pair.channel_a.send("stale")
        stall(seconds)
        resumed = trio.current_time()
        await pair.channel_a.wait_flushed()
        assert wait <= trio.current_time() - resumed < wait + 0.2
        assert await pair.channel_b.receive() == "stale"


async def test_data_flows_between_long_stalls(net, nursery):
    async def keep_stalling():
        while True:
            await stall_soon(0.5, 20)

    async with open_connected_pair(net) as pair:
        nursery.start_soon(keep_stalling)
        await trio.sleep(1)
        with trio.fail_after(100):
            await pair.channel_a.send("arrives")
            assert await pair.channel_b.receive() == "arrives"


@pytest.mark.parametrize("at", [0.01, 0.03, 0.05, 0.07])
async def test_ice_tcp_outlasts_a_stall(net, at):
    async with open_pair(net, ice_options=trio_rtc.IceOptions(protocols=["tcp"])) as pair:
        pair.a.create_data_channel("first", negotiated_id=9)
        await exchange(pair.a, pair.b)
        await stall_soon(at, 12)
        await pair.a.wait_connected()
        await assert_echoes(pair.a, pair.b)


@pytest.mark.parametrize("method", ["receive", "__anext__"])
async def test_a_reader_keeps_up_beside_a_handler_that_blocks(net, method):
    async def send_all():
        for number in range(200):
            if (due := began + number / 20) > trio.current_time():
                await trio.sleep_until(due)
            pair.channel_a.send_nowait(str(number))

    async def block():
        while True:
            stall(0.1)
            await trio.lowlevel.checkpoint()

    async with open_connected_pair(net) as pair, trio.open_nursery() as nursery:
        began = trio.current_time()
        nursery.start_soon(send_all)
        nursery.start_soon(block)
        for number in range(200):
            assert await getattr(pair.channel_b, method)() == str(number)
            stall(0.00001)  # A turn is measured by the clock, so reading must take some time.
        assert trio.current_time() - began < 13
        nursery.cancel_scope.cancel()


async def test_a_round_trip_that_jumps_is_not_taken_for_a_stall(net):
    async with open_connected_pair(net) as pair, trio.open_nursery() as nursery:
        for _ in range(20):
            await pair.channel_a.send(bytes(5000))
            await pair.channel_b.receive()
        for host in pair.host_a, pair.host_b:
            net.set_link(host, delay=0.75)
        nursery.start_soon(collect, pair.channel_b, received := [])
        with trio.fail_after(150):
            for _ in range(100):
                await pair.channel_a.send(bytes(10_000))
            await pair.channel_a.wait_flushed()
        nursery.cancel_scope.cancel()
        assert len(received) == 100
        assert pair.a.get_stats().sctp.round_trip_time == pytest.approx(3, rel=0.1)
