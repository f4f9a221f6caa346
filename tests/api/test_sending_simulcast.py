"""A sender with rids: routing, repair and feedback for each layer, and which layers are sent."""

import itertools
import re
from contextlib import asynccontextmanager
from functools import partial

import attrs
import pytest
import trio

from trio_rtc import SenderReport, SessionDescription, open_peer_connection
from trio_rtc.testing import connect

from ..lab.media_kit import drain, packet, returns, vp8_frame
from ..lab.peers import add_host, open_pair
from ..lab.scheduling import seeded_scheduling

RIDS = ("q", "h", "f")
RATE = 10  # frames a second
BITRATES = {"q": 50_000, "h": 150_000, "f": 450_000}


def frame(rid, number, keyframe=None):
    made = vp8_frame(number, BITRATES[rid] // 8 // RATE, keyframe=keyframe)
    return attrs.evolve(made, rid=rid, timestamp=number * 90000 // RATE)


async def negotiate(a, b, pattern="^", replacement=""):
    a.set_local_description()
    b.set_remote_description(await a.wait_gathering_complete())
    b.set_local_description()
    sdp = re.sub(pattern, replacement, (await b.wait_gathering_complete()).sdp)
    a.set_remote_description(SessionDescription("answer", sdp))


@asynccontextmanager
async def open_layers(net, *edit, rids=RIDS, **options):
    async with open_pair(net, **options) as pair:
        sender = pair.a.add_transceiver("video", direction="sendonly", rids=rids).sender
        await negotiate(pair.a, pair.b, *edit)
        await sender.wait_ready()
        yield pair, sender, await pair.b.accept_track()


async def play(sender, numbers):
    for number in numbers:
        for rid in RIDS:
            sender.send_frame(frame(rid, number))
        await trio.sleep(1 / RATE)


def by_rid(streams, name):
    return {stream.rid: getattr(stream, name) for stream in streams}


async def requests(sender):
    waits = {rid: partial(sender.wait_keyframe_request, rid=rid) for rid in RIDS}
    return [rid for rid, wait in waits.items() if await returns(wait, 0.2)]


class Call:
    """A camera with fixed layers that makes keyframes when asked, and what a viewer can decode."""

    def __init__(self, nursery, sender, track):
        self.start, self.shown = trio.current_time(), {rid: [] for rid in RIDS}
        self._wanted = set(RIDS)
        nursery.start_soon(self._send, sender)
        nursery.start_soon(self._view, track)
        for rid in RIDS:
            nursery.start_soon(self._listen, sender, rid)

    async def until(self, time):
        await trio.sleep_until(self.start + time)

    def spells(self, rid):
        """When each unbroken run of pictures began and ended."""
        times = self.shown[rid]
        gaps = [pair for pair in itertools.pairwise(times) if pair[1] - pair[0] > 1.5]
        edges = [times[0], *itertools.chain(*gaps), times[-1]]
        return list(zip(edges[::2], edges[1::2], strict=True))

    async def _send(self, sender):
        for number in range(200 * RATE):
            await self.until(number / RATE)
            for rid in RIDS:
                sender.send_frame(frame(rid, number, rid in self._wanted))
            self._wanted.clear()

    async def _listen(self, sender, rid):
        while True:
            await sender.wait_keyframe_request(rid=rid)
            self._wanted.add(rid)

    async def _view(self, track):
        broken = dict.fromkeys(RIDS, True)
        async for each in track.frames:
            broken[each.rid] = (broken[each.rid] or each.follows_gap) and not each.keyframe
            if not broken[each.rid]:
                self.shown[each.rid].append(trio.current_time() - self.start)


@asynccontextmanager
async def open_call(sender, track):
    with seeded_scheduling(1):
        async with trio.open_nursery() as nursery:
            yield Call(nursery, sender, track)
            nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("kind", "rids", "error", "text"),
    [
        ("audio", ["a"], ValueError, "only video"),
        ("video", "qhf", TypeError, "sequence of strings"),
        ("video", {"q", "h"}, TypeError, "sequence of strings"),
        ("video", [1], TypeError, "must be a string"),
        ("video", ["q", "q"], ValueError, "repeated"),
        ("video", list(map(str, range(17))), ValueError, "at most 16"),
        *(("video", [rid], ValueError, "letters") for rid in ("", "a;b", "~a", "a\n", "x" * 17)),
    ],
)
async def test_bad_rids_add_nothing(net, kind, rids, error, text):
    async with open_peer_connection(network=net.add_host()) as pc:
        with pytest.raises(error, match=text):
            pc.add_transceiver(kind, rids=rids)
        assert pc.transceivers == ()


async def test_each_layer_is_a_stream_of_its_own(net):
    async with open_layers(net) as (pair, sender, track):
        assert sender.rids == track.rids == RIDS
        await play(sender, range(15))
        frames = await drain(track.frames)
        for rid in RIDS:
            got = [each.data for each in frames if each.rid == rid]
            assert got == [frame(rid, number).data for number in range(15)]
        sent, received = pair.a.get_stats().outbound_rtp, pair.b.get_stats().inbound_rtp
        assert by_rid(sent, "ssrc") == by_rid(received, "ssrc")
        assert len({each.ssrc for each in sent}) == 3
        assert all(each.round_trip_time == pytest.approx(0.04, abs=0.01) for each in sent)
        messages = await drain(track.transceiver.rtcp)
        reports = [each for each in messages if isinstance(each, SenderReport)]
        assert by_rid(reports, "packets") == by_rid(sent, "packets")
        sender.transceiver.stop()
        assert by_rid(pair.a.get_stats().outbound_rtp, "packets") == by_rid(sent, "packets")


@pytest.mark.parametrize("without", ["nothing", "repaired-rtp-stream-id"])
async def test_every_layer_is_repaired(net, without):
    async with open_layers(net, f"a=extmap.*{without}\r\n") as (pair, sender, track):
        track.set_latency(2)
        await play(sender, range(5))
        net.set_link(pair.host_a, delay=0.01, loss=0.1, direction="up")
        await play(sender, range(5, 45))
        net.set_link(pair.host_a, delay=0.01)
        await play(sender, range(45, 50))
        frames = await drain(track.frames)
        assert [sum(each.rid == rid for each in frames) for rid in RIDS] == [50] * 3


async def test_a_keyframe_request_reaches_only_its_layer(net):
    async with open_layers(net) as (pair, sender, track):
        await play(sender, range(3))
        track.request_keyframe(rid="h")
        assert await requests(sender) == ["h"]
        assert by_rid(pair.a.get_stats().outbound_rtp, "pli_count") == {"q": 0, "h": 1, "f": 0}
        track.request_keyframe()
        await play(sender, range(3, 10))
        await sender.wait_keyframe_request()
        assert await requests(sender) == []


async def test_an_unknown_rid_raises_unless_a_peer_chose_it(net):
    async with open_layers(net) as (pair, sender, track):
        with pytest.raises(ValueError, match=r"no layer 'x'; its rids are \('q', 'h', 'f'\)"):
            sender.send_rtp(packet(0, rid="x"))
        for each in (sender, pair.a.add_track("video")):
            with pytest.raises(ValueError, match="no layer 'x'"):
                await each.wait_keyframe_request(rid="x")
        sender.send_frame(attrs.evolve(vp8_frame(0), rid="x", received_at=trio.current_time()))
        sender.send_frame(vp8_frame(0))
        assert [each.rid for each in await drain(track.frames)] == ["q"]
        assert pair.a.get_stats().outbound_rtp[0].packets_dropped == 1


async def test_a_paused_layer_is_dropped_and_resumes_at_a_keyframe(net):
    async with open_layers(net, "recv q;h;f", "recv q;~h") as (pair, sender, track):
        assert sender.rids == ("q",)
        await play(sender, range(3))
        assert {each.rid for each in await drain(track.frames)} == {"q"}
        dropped = by_rid(pair.a.get_stats().outbound_rtp, "packets_dropped")
        assert dropped == {"q": 0, "h": 3, "f": 3}
        await negotiate(pair.a, pair.b)
        assert await requests(sender) == ["h", "f"]
        for keyframe in (False, True):
            sender.send_frame(frame("h", 3 + keyframe, keyframe))
        assert [(each.rid, each.keyframe) for each in await drain(track.frames)] == [("h", True)]


async def test_a_new_peer_may_take_simulcast_where_the_last_declined(net):
    async with open_pair(net) as pair, open_peer_connection(network=add_host(net)) as other:
        sender = pair.a.add_transceiver("video", rids=RIDS).sender
        pair.a.set_local_description()
        sdp = re.sub("a=(rid|simulcast).*\n", "", (await pair.a.wait_gathering_complete()).sdp)
        pair.b.set_remote_description(SessionDescription("offer", sdp))
        pair.b.set_local_description()
        pair.a.set_remote_description(await pair.b.wait_gathering_complete())
        await sender.wait_ready()
        await play(sender, range(2))
        frames = await drain((await pair.b.accept_track()).frames)
        assert [(each.rid, each.data) for each in frames] == [
            (None, frame("q", number).data) for number in range(2)
        ]
        pair.a.restart_ice(new_peer=True)
        await connect(pair.a, other)
        assert await requests(sender) == list(RIDS)
        await play(sender, [0])
        frames = await drain((await other.accept_track()).frames)
        assert {each.rid for each in frames} == set(RIDS)


@pytest.mark.parametrize("rids", [RIDS, RIDS[::-1]])
async def test_the_largest_layers_follow_the_link_without_flapping(net, rids):
    async with open_layers(net, rids=rids) as (pair, sender, track):
        async with open_call(sender, track) as call:
            for time, bitrate in {0: 2_000_000, 3: 400_000, 23: 130_000, 33: 2_000_000}.items():
                await call.until(time)
                net.set_link(pair.host_a, delay=0.01, bits_per_second=bitrate)
            await call.until(45)
        assert len(call.spells("q")) == 1
        for rid, narrowed in (("h", 23), ("f", 3)):
            (began, ended), (resumed, last) = call.spells(rid)
            assert began < 1 and narrowed - 0.2 < ended < narrowed + 3
            assert 33 < resumed < 43 and last > 44.5


async def test_a_layer_comes_back_on_a_path_that_cannot_be_probed(net):
    async with open_layers(net, feedback=["nack", "pli", "twcc"]) as (pair, sender, track):
        async with open_call(sender, track) as call:
            net.set_link(pair.host_a, delay=0.01, bits_per_second=400_000)
            await call.until(6)
            net.set_link(pair.host_a, delay=0.01, bits_per_second=2_000_000)
            await call.until(25)
        assert not any(5 < time < 6 for time in call.shown["f"])
        resumed, last = call.spells("f")[-1]
        assert resumed < 20 and last > 24.5


async def test_a_layer_comes_back_into_what_another_sender_leaves(net):
    async def trickle(sender):
        for number in range(20 * RATE):
            sender.send_frame(frame("q", number))
            await trio.sleep(1 / RATE)

    async with open_layers(net) as (pair, sender, track):
        other = pair.a.add_track("video")
        await negotiate(pair.a, pair.b)
        net.set_link(pair.host_a, delay=0.01, bits_per_second=1_100_000)
        sender.set_bitrate_range(maximum=100_000)
        async with open_call(sender, track) as call, trio.open_nursery() as nursery:
            nursery.start_soon(trickle, other)
            await call.until(5)
            sender.set_bitrate_range()
        resumed, last = call.spells("f")[-1]
        assert 5 < resumed < 15 and last > 19.5


@pytest.mark.parametrize("unit", ["packets", "frames"])
async def test_a_relayed_layer_stops_and_resumes_with_no_loss(net, unit):
    async def forward():
        async for item in getattr(track, unit):
            (relay.send_rtp if unit == "packets" else relay.send_frame)(item)

    async def pass_requests(rid):
        while True:
            await relay.wait_keyframe_request(rid=rid)
            track.request_keyframe(rid=rid)

    async with (
        open_layers(net) as (_, camera, track),
        open_layers(net, rids=track.rids) as (down, relay, viewed),
        open_call(camera, viewed) as call,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(forward)
        for rid in track.rids:
            nursery.start_soon(pass_requests, rid)
        await call.until(2)
        relay.set_bitrate_range(maximum=300_000)
        await call.until(5)
        relay.set_bitrate_range()
        await call.until(9)
        nursery.cancel_scope.cancel()
        received = down.b.get_stats().inbound_rtp
    assert [len(call.spells(rid)) for rid in RIDS] == [1, 1, 2]
    assert [(each.packets_lost, each.nack_count) for each in received] == [(0, 0)] * 3
