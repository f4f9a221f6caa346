"""A process with more packets than time. Each packet that is decrypted moves the virtual clock."""

from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import attrs
import pytest
import trio

from tests.lab.hooks import tap
from tests.lab.media_kit import drain, open_flow, packet, play, vp8_frame
from tests.lab.peers import open_connected_pair, open_pair
from trio_rtc import EncodedFrame, Limits
from trio_rtc._engine.media.ingress import RtpIngress
from trio_rtc._proto.dtls import DtlsEndpoint
from trio_rtc.testing import connect

CALLS, RATE, VIDEO_PACKETS = 8, 10, 5
PACKET_RATE = CALLS * RATE * (VIDEO_PACKETS + 1)


class Server:
    """``load`` is the share of its time that all the calls' packets would take."""

    def __init__(self):
        self.load = 0.0
        self.pairs = []
        self.good = Counter()  # frames that were fresh and could be decoded, by kind and call
        self.states = set()

    async def shares(self, seconds):
        """Of the audio and the video that was sent in so long, how much was good."""
        self.good.clear()
        began = trio.current_time()
        await trio.sleep(seconds)
        sent = (trio.current_time() - began) * RATE * CALLS
        return [sum(self.good[kind, n] for n in range(CALLS)) / sent for kind in ("audio", "video")]

    def total(self, counter):
        return sum(getattr(s, counter) for p in self.pairs for s in p.b.get_stats().inbound_rtp)

    async def send(self, audio, video, began):
        async def take_requests():
            nonlocal keyframe
            while True:
                await video.wait_keyframe_request()
                keyframe = True

        keyframe, number = True, 0
        async with trio.open_nursery() as nursery:
            nursery.start_soon(take_requests)
            while True:
                await trio.sleep_until(began + number / RATE)
                # A sender in another process would not have been held up.
                while (due := began + number / RATE) <= trio.current_time():
                    stamp, frame = b" %f" % due, vp8_frame(0, 5000, keyframe=keyframe)
                    audio.send_frame(EncodedFrame(data=b"\xfc" + stamp, timestamp=number * 4800))
                    video.send_frame(
                        attrs.evolve(frame, data=frame.data + stamp, timestamp=number * 9000)
                    )
                    keyframe, number = False, number + 1

    async def read(self, track, call):
        decodable = False
        async for frame in track.frames:
            decodable = frame.keyframe or (decodable and not frame.follows_gap)
            fresh = trio.current_time() - float(frame.data.rpartition(b" ")[2]) < 0.5
            self.good[track.kind, call] += fresh and (decodable or track.kind == "audio")

    async def watch(self, pc):
        async for state in pc.watch_state():
            self.states.add(state.connection_state)


@asynccontextmanager
async def open_server(net, monkeypatch):
    server, clock, receive = Server(), trio.lowlevel.current_clock(), RtpIngress._receive_rtp

    def slowly(*arguments):
        clock.jump(server.load / PACKET_RATE)
        receive(*arguments)

    monkeypatch.setattr(RtpIngress, "_receive_rtp", slowly)
    async with AsyncExitStack() as stack:
        for _ in range(CALLS):
            server.pairs.append(
                pair := await stack.enter_async_context(open_pair(net, pacing=False))
            )
            for host in pair.host_a, pair.host_b:
                net.set_link(host, delay=0.0005)
            for kind in "audio", "video":
                pair.a.add_track(kind).set_bitrate_range(0, 1)  # Probes would add to the load.
            await connect(pair.a, pair.b)
        async with trio.open_nursery() as nursery:
            for call, pair in enumerate(server.pairs):
                senders = [each.sender for each in pair.a.transceivers]
                nursery.start_soon(server.send, *senders, trio.current_time() + call / CALLS / RATE)
                for pc in pair.a, pair.b:
                    nursery.start_soon(server.watch, pc)
                    nursery.start_soon(server.read, await pair.b.accept_track(), call)
            await trio.sleep(1)
            yield server
            nursery.cancel_scope.cancel()


@pytest.mark.interpreted
async def test_a_busy_loop_catches_up_after_a_stall_and_sheds_nothing(net, monkeypatch):
    async with open_server(net, monkeypatch) as server:
        server.load = 0.5
        trio.lowlevel.current_clock().jump(2)
        await trio.sleep(3)
        assert min(await server.shares(3)) > 0.95
        assert server.total("packets_dropped") == server.total("pli_count") == 0


@pytest.mark.interpreted
@pytest.mark.slow
@pytest.mark.parametrize(("load", "least_video"), [(1.3, 0.25), (3, 0.02)])
async def test_overload_sheds_video_and_keeps_audio(net, monkeypatch, load, least_video):
    async with open_server(net, monkeypatch) as server:
        server.load = load
        await trio.sleep(2)
        audio, video = await server.shares(8)
        assert audio > 0.75 and least_video < video < 1 / load
        server.load = 0.5
        await trio.sleep(4)
        assert min(await server.shares(3)) > 0.95
        assert server.states == {"connected"}
        dropped = server.total("packets_dropped")
        assert server.total("nack_count") < dropped / 50
        assert server.total("packets_lost") == 0
        assert not any(s.packets_lost for p in server.pairs for s in p.a.get_stats().outbound_rtp)
        assert server.total("pli_count") < 15 * CALLS / 1.5


@pytest.mark.interpreted
@pytest.mark.slow
async def test_calls_outlast_a_load_that_leaves_no_time_even_for_audio(net, monkeypatch):
    async with open_server(net, monkeypatch) as server:
        server.load = 30
        await trio.sleep(40)
        server.load = 0.5
        await trio.sleep(4)
        assert min(await server.shares(3)) > 0.95
        assert server.states == {"connected"}


async def block_again_and_again(blocked=0.3, free=0.02):
    while True:
        trio.lowlevel.current_clock().jump(blocked)
        await trio.sleep(free)


@pytest.mark.parametrize(("blocked", "free"), [(0.12, 0.21), (0.2, 0.4)])
async def test_a_loop_that_is_mostly_free_repairs_a_long_gap(net, nursery, blocked, free):
    async with open_flow(net, pacing=False) as flow:
        nursery.start_soon(block_again_and_again, blocked, free)
        await play(flow.sender, map(vp8_frame, range(60)))
        with tap(net, lambda sent: len(sent.data) > 500):
            flow.sender.send_frame(vp8_frame(60, 20_000))
        await play(flow.sender, map(vp8_frame, range(61, 70)))
        assert len(await drain(flow.track.frames)) == 70


@pytest.mark.parametrize("overloaded", [False, True])
async def test_an_overloaded_loop_does_not_ask_for_a_long_gap(net, nursery, overloaded):
    async with open_flow(net, pacing=False) as flow:
        if overloaded:
            nursery.start_soon(block_again_and_again)
        await play(flow.sender, map(vp8_frame, range(20)))
        with tap(net, lambda packet: len(packet.data) > 500):
            flow.sender.send_frame(vp8_frame(20, 20_000))
        await play(flow.sender, map(vp8_frame, range(21, 30)))
        assert bool(flow.inbound.nack_count) != overloaded


async def test_a_reader_keeps_up_when_each_pass_is_slow(net, nursery):
    async def slow_passes():
        while True:
            clock.jump(0.1)
            await trio.lowlevel.checkpoint()

    clock = trio.lowlevel.current_clock()
    async with open_flow(net, pacing=False) as flow:
        await play(flow.sender, map(vp8_frame, range(20)))
        nursery.start_soon(slow_passes)
        began = trio.current_time()
        for _ in range(60):
            await flow.track.packets.receive()
            clock.jump(0.0001)
        assert trio.current_time() - began < 1.5
        nursery.cancel_scope.cancel()


@pytest.mark.interpreted
@pytest.mark.slow
async def test_uploads_that_are_too_fast_are_slowed_and_arrive_whole(net, monkeypatch):
    clock, receive = trio.lowlevel.current_clock(), DtlsEndpoint.receive
    messages = [bytes([number]) * 10_000 for number in range(60)]

    def slowly(self, datagrams, now):
        clock.jump(len(datagrams) * 0.002)
        return receive(self, datagrams, now)

    async def upload(pair):
        for message in messages:
            await pair.channel_a.send(message)
        assert [await pair.channel_b.receive() for _ in messages] == messages

    async def dropped_in_uploads():
        async with trio.open_nursery() as nursery:
            for pair in pairs:
                nursery.start_soon(upload, pair)
        return sum(pair.b.get_stats().ice.packets_dropped for pair in pairs)

    async with AsyncExitStack() as stack:
        pairs = [await stack.enter_async_context(open_connected_pair(net)) for _ in range(5)]
        await trio.sleep(0.2)  # The windows that the first uploads leave depend on how they begin.
        assert await dropped_in_uploads() == 0
        monkeypatch.setattr(DtlsEndpoint, "receive", slowly)
        dropped = await dropped_in_uploads()
        assert 0 < dropped < 5 * 60 * 9  # fewer than the packets that the uploads take
        monkeypatch.undo()
        assert await dropped_in_uploads() == dropped


@pytest.mark.interpreted
async def test_what_piled_up_in_a_stall_is_all_delivered(net, monkeypatch):
    clock, receive = trio.lowlevel.current_clock(), RtpIngress._receive_rtp

    def slowly(*arguments):
        clock.jump(20e-6)
        receive(*arguments)

    monkeypatch.setattr(RtpIngress, "_receive_rtp", slowly)
    async with open_flow(net, "audio") as flow:
        for number in range(2000):
            flow.sender.send_rtp(packet(number))
        await trio.sleep(1)
        assert flow.inbound.packets == 2000


async def test_huge_datagrams_do_not_pile_up(net):
    async with open_connected_pair(net, limits=Limits(max_memory=8 << 20)) as pair:
        session = pair.b._driver.connection.session
        for _ in range(10):
            session.queue_records([bytes(60_000)] * 20 + [bytes(1000)] * 30)
        assert sum(map(len, session.inbox)) < 1 << 20
        assert pair.b.get_stats().drops["backlog-full"] == 500 - 256
