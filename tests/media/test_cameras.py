"""H.264 and H.265 that don't look like a browser's: received, forwarded and decoded."""

import itertools
import math
import random
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from trio_rtc import Codec, EncodedFrame, SessionDescription, media
from trio_rtc.testing import connect

from ..lab import cameras, hooks
from ..lab.cameras import QUIRKY, TICKS, UNUSUAL, Camera
from ..lab.media_kit import VP8, drain, open_flow, vp8_frame
from ..lab.peers import open_pair
from . import samples
from .conftest import collect

ALL = QUIRKY | UNUSUAL


def each(table):
    return pytest.mark.parametrize("camera", table.values(), ids=table)


def assemble(packets):
    buffer = media.JitterBuffer.create()
    frames = [frame for packet in packets for frame in buffer.push(packet, now=0)]
    return frames + buffer.expire(now=math.inf)


def shown(camera, frames):
    return list(map(cameras.index_of, samples.decode_video(camera.name, frames)))


def check_whole(camera, frames):
    start = frames[0].timestamp
    found = [(f.timestamp - start, camera.slices(cameras.units_of(f.data))) for f in frames]
    assert found == [(index * TICKS, camera.slices(units)) for index, units in camera.pictures]
    assert not any(frame.follows_gap for frame in frames)
    assert shown(camera, frames) == list(range(camera.count))


def check_as_browsers_need(camera, packets):
    """Each picture has one timestamp and one marker, and each keyframe has its sets."""
    first = packets[0].sequence_number - 100
    packets = sorted(packets, key=lambda packet: (packet.sequence_number - first) % 2**16)
    steps = {
        (b.sequence_number - a.sequence_number) % 2**16 for a, b in itertools.pairwise(packets)
    }
    assert steps == {1}
    packets = [attrs.evolve(p, codec=Codec(p.codec.mime_type, 90000)) for p in packets if p.payload]
    groups = [list(group) for _, group in itertools.groupby(packets, lambda p: p.timestamp)]
    for group in groups:
        assert [packet.marker for packet in group] == [False] * (len(group) - 1) + [True]
    frames = list(map(media.depacketize, groups))
    check_whole(camera, frames)
    sets = list(filter(camera.is_set, camera.pictures[0][1]))
    keyframes = [cameras.units_of(frame.data) for frame in frames if frame.keyframe]
    assert [set(units) >= set(sets) for units in keyframes] == [True] * 3


@asynccontextmanager
async def open_camera(net, camera):
    async with open_flow(net, codecs=[Codec(f"video/{camera.name}", 90000)]) as flow:
        yield flow


async def send(sender, bursts):
    for burst in bursts:
        for packet in burst:
            sender.send_rtp(packet)
        await trio.sleep(0.04)


@each(ALL)
def test_packets_become_whole_pictures(camera):
    frames = assemble(camera.packets())
    check_whole(camera, frames)
    assert sum(frame.keyframe for frame in frames) == 3


@each(ALL)
async def test_forwarded_packets_are_as_browsers_need_them(net, camera):
    async with open_camera(net, camera) as flow:
        await send(flow.sender, camera.bursts())
        check_as_browsers_need(camera, await drain(flow.track.packets))


@each({key: camera for key, camera in QUIRKY.items() if camera.name == "H264"})
async def test_late_packets_are_mended_too(net, camera):
    bursts = camera.bursts()
    for number in (4, 8, 13, 19, 24):
        late = bursts[number].pop(random.Random(number).randrange(len(bursts[number])))
        bursts[number + 2].append(late)
    async with open_camera(net, camera) as flow:
        await send(flow.sender, bursts)
        check_as_browsers_need(camera, await drain(flow.track.packets))


async def receive_with_late_start(net, camera, lost, lateness):
    """The first packets are lost, and so are their repairs for ``lateness`` seconds."""
    async with open_camera(net, camera) as flow, trio.open_nursery() as nursery:
        frames, ips = collect(nursery, flow.track.frames), hooks.addresses(flow.host_a)
        await trio.sleep(0.1)
        numbers, end = [], trio.current_time() + lateness

        def lose(sent):
            if sent.source[0] not in ips or sent.data[0] < 128 or 192 <= sent.data[1] < 224:
                return False
            numbers.append(sent.data[8:12])
            is_repair = numbers[-1] != numbers[0]
            return len(numbers) <= lost or (is_repair and trio.current_time() < end)

        with hooks.tap(net, lose):
            await send(flow.sender, camera.bursts())
            await trio.sleep(1)
        await flow.a.aclose()
    return frames


@pytest.mark.parametrize(("name", "lost"), [("H264", 1), ("H264", 2), ("H265", 1), ("H265", 3)])
@pytest.mark.parametrize("lateness", [0, 0.1])
async def test_the_first_keyframe_waits_for_the_repair_of_its_sets(net, name, lost, lateness):
    camera = Camera(name)
    check_whole(camera, await receive_with_late_start(net, camera, lost, lateness))


@pytest.mark.parametrize(("name", "lost"), [("H264", 2), ("H265", 3)])
async def test_a_picture_whose_sets_are_never_repaired_is_no_keyframe(net, name, lost):
    camera = Camera(name)
    frames = await receive_with_late_start(net, camera, lost, math.inf)
    assert [n for n, frame in enumerate(frames) if frame.keyframe] == [10, 20]
    assert frames[0].follows_gap


@pytest.mark.parametrize(("name", "count"), [("H264", 2), ("H265", 3)])
async def test_the_only_sets_serve_later_keyframes_however_late_they_come(net, name, count):
    camera = Camera(name, sets="once")
    bursts = camera.bursts()
    bursts[7] += bursts[0][:count]
    del bursts[0][:count]
    assert shown(camera, assemble(itertools.chain(*bursts))[10:]) == list(range(10, 30))
    async with open_camera(net, camera) as flow:
        await send(flow.sender, bursts)
        packets = await drain(flow.track.packets)
    later = [p for p in packets if (p.timestamp - packets[0].timestamp) % 2**32 >= 10 * TICKS]
    assert shown(camera, assemble(later)) == list(range(10, 30))


@pytest.mark.parametrize("name", ["H264", "H265"])
async def test_sei_before_the_sets_delays_nothing(net, name):
    camera = Camera(name)
    bursts = camera.bursts()[:2]
    sei = b"\x06\x05\x01x\x80" if name == "H264" else b"\x4e\x01\x05\x01x\x80"
    first = bursts[0][0]
    bursts[0].insert(0, attrs.evolve(first, payload=sei, sequence_number=first.sequence_number - 1))
    async with open_camera(net, camera) as flow, trio.open_nursery() as nursery:
        frames = collect(nursery, flow.track.frames)
        await send(flow.sender, bursts)
        await trio.sleep(0.1)
        assert [(f.keyframe, f.follows_gap) for f in frames] == [(True, False), (False, False)]
        await flow.a.aclose()


async def test_right_markers_delay_only_the_end_of_the_first_keyframe(net):
    camera = Camera()
    async with open_camera(net, camera) as flow:
        sent = 0
        for number, burst in enumerate(camera.bursts()):
            await send(flow.sender, [burst])
            await trio.sleep(0.1)
            sent += len(burst)
            assert flow.outbound.packets == sent - (number == 0)
    buffer = media.JitterBuffer.create()
    counts = [sum(len(buffer.push(p, now=0)) for p in burst) for burst in camera.bursts()]
    assert counts == [0, 2, *[1] * 28]


async def test_a_sender_keeps_the_sets_through_a_new_offer(net):
    camera = Camera(sets="once")
    async with open_camera(net, camera) as flow:
        await send(flow.sender, camera.bursts()[:5])
        flow.b.add_track("video")
        await connect(flow.b, flow.a)
        await send(flow.sender, camera.bursts()[5:])
        check_as_browsers_need(camera, await drain(flow.track.packets))


async def test_a_held_packet_goes_before_those_of_the_next_codec(net):
    camera = Camera()
    async with open_flow(net, codecs=[camera.codec, VP8]) as flow:
        [burst] = camera.bursts()[:1]
        other = attrs.evolve(burst[-1], payload=b"\x10" + vp8_frame(0, 50).data, codec=VP8, ssrc=1)
        await send(flow.sender, [[*burst, other]])
        received = await drain(flow.track.packets)
    assert [p.codec.mime_type for p in received] == ["video/H264"] * len(burst) + ["video/VP8"]


async def test_one_picture_that_was_cut_short_delays_no_others(net):
    camera = Camera()
    bursts = camera.bursts()
    bursts[5][-1] = attrs.evolve(bursts[5][-1], marker=False)
    async with open_camera(net, camera) as flow:
        await send(flow.sender, bursts)
        assert flow.outbound.packets == sum(map(len, bursts))


@pytest.mark.parametrize("name", ["H264", "H265"])
@pytest.mark.parametrize("camera_offers", [True, False])
@pytest.mark.parametrize("unit", ["packets", "frames"])
async def test_sets_in_the_sdp_reach_a_viewer(net, name, camera_offers, unit):
    camera = Camera(name, sets="sdp")
    sets = "".join(f"{k}={v};" for k, v in camera.codec.parameters.items() if "sprop" in k)
    first = "level-asymmetry" if name == "H264" else "level-id"
    async with (
        open_pair(net, codecs=[Codec(f"video/{name}", 90000)]) as pair,
        open_camera(net, camera) as viewing,
    ):
        sender = pair.a.add_track("video")
        if not camera_offers:
            pair.b.add_transceiver("video", direction="recvonly")
        for pc, other in [(pair.a, pair.b), (pair.b, pair.a)][:: 1 if camera_offers else -1]:
            pc.set_local_description()
            description = await pc.wait_gathering_complete()
            sdp = description.sdp.replace(first, sets + first) if pc is pair.a else description.sdp
            other.set_remote_description(SessionDescription(description.type, sdp))
        await sender.wait_ready()
        await send(sender, [[attrs.evolve(p, codec=None) for p in b] for b in camera.bursts()])
        forward = viewing.sender.send_rtp if unit == "packets" else viewing.sender.send_frame
        for item in await drain(getattr(await pair.b.accept_track(), unit)):
            forward(item)
        check_as_browsers_need(camera, await drain(viewing.track.packets))


async def test_an_encoder_makes_slices_that_fit_for_mode_0(net, no_threads):
    async with open_flow(net, codecs=[Camera(mode="0", profile="42e01f").codec]) as flow:
        async with media.open_video_encoder(flow.sender) as encoder:
            for index in range(5):
                await encoder.send(samples.picture(index, (320, 240)))
                await trio.sleep(0.2)
        packets = await drain(flow.track.packets)
    assert len(packets) > 10
    assert {packet.payload[0] & 31 for packet in packets} <= {1, 5, 6, 7, 8}
    assert list(map(samples.index_of, samples.decode_video("H264", assemble(packets)))) == [
        *range(5)
    ]


@pytest.mark.parametrize("closes", [False, True])
async def test_a_lone_picture_is_not_held_for_good(net, closes):
    camera = Camera()
    async with open_camera(net, camera) as flow:
        await send(flow.sender, camera.bursts()[:1])
        if closes:
            await flow.a.aclose()
        assert shown(camera, await drain(flow.track.frames)) == [0]


def test_a_picture_that_lost_a_slice_is_dropped():
    camera = QUIRKY["H264-marked-slices"]
    for lost in range(4):
        bursts = camera.bursts()
        del bursts[5][lost]
        frames = assemble(itertools.chain(*bursts))
        assert all(len(camera.slices(cameras.units_of(frame.data))) == 4 for frame in frames)
        assert [frame.timestamp for frame in frames if frame.follows_gap] == [90000 + 6 * TICKS]


def test_markers_that_turn_wrong_cost_one_picture():
    right, wrong = (Camera(settings="slices=4", markers=m).bursts() for m in ("picture", "slice"))
    frames = assemble(itertools.chain(*right[:5], *wrong[5:]))
    assert [frame.follows_gap for frame in frames] == [n == 6 for n in range(30)]
    assert shown(Camera(), frames[10:]) == list(range(10, 30))


@each(ALL)
async def test_pictures_are_decoded_in_order_and_at_their_times(net, no_threads, camera):
    async with (
        open_camera(net, camera) as flow,
        media.open_video_decoder(flow.track) as decoder,
        trio.open_nursery() as nursery,
    ):
        pictures = collect(nursery, decoder)
        await send(flow.sender, camera.bursts()[:1])
        await trio.sleep(0.1)  # for the pacer, as a decoder gives only the newest of a burst
        await send(flow.sender, camera.bursts()[1:])
        await trio.sleep(0.5)
        await flow.a.aclose()
    indexes = list(map(cameras.index_of, pictures))
    assert [round(picture.time * 25, 3) for picture in pictures] == indexes == list(range(30))


@each(UNUSUAL)
@pytest.mark.parametrize("missed", [slice(0, 3), slice(5, 7)], ids=["start", "middle"])
async def test_a_decoder_starts_at_any_kind_of_keyframe(net, no_threads, camera, missed):
    bursts = attrs.evolve(camera, count=50).bursts()
    del bursts[missed]
    async with (
        open_camera(net, camera) as flow,
        media.open_video_decoder(flow.track) as decoder,
        trio.open_nursery() as nursery,
    ):
        flow.track.set_latency(0.05)
        pictures = collect(nursery, decoder)
        await send(flow.sender, bursts)
        await trio.sleep(0.5)
        await flow.a.aclose()
    indexes = list(map(cameras.index_of, pictures))
    assert None not in indexes
    assert indexes == sorted(set(indexes))
    # Intra refresh makes the picture whole only by the end of its sweep.
    assert set(range(20 if "refresh" in camera.settings else 12, 50)) <= set(indexes)


@pytest.mark.parametrize("name", ["H264", "H265"])
async def test_frames_are_given_the_sets_that_their_codec_names(net, name):
    camera = Camera(name, sets="sdp")
    async with open_camera(net, camera) as flow:
        for index, units in camera.pictures:
            data = cameras.annex_b(unit for unit in units if not camera.is_set(unit))
            frame = EncodedFrame(data=data, timestamp=index * TICKS, codec=camera.codec)
            flow.sender.send_frame(frame)
            await trio.sleep(0.04)
        check_as_browsers_need(camera, await drain(flow.track.packets))


@pytest.mark.parametrize(
    ("profile", "mode", "chosen"),
    [
        ("42e028", "1", "42e01f"),
        ("42e028", "0", "4d001f"),
        ("640028", "1", "4d001f"),
        ("6e0028", "1", None),
    ],
)
async def test_a_profile_that_was_not_negotiated_goes_under_the_best(net, profile, mode, chosen):
    codecs = [Camera(profile=each).codec for each in ("42e01f", "4d001f")]
    async with open_flow(net, codecs=codecs) as flow:
        camera = Camera(settings="slice-max-size=900", profile=profile, mode=mode)
        await send(flow.sender, camera.bursts()[:2])
        frames = await drain(flow.track.frames)
    expected = [chosen] * 2 if chosen else []
    assert [frame.codec.parameters["profile-level-id"] for frame in frames] == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["H264", "H265"])
async def test_a_keyframe_of_two_megabytes_arrives(net, name):
    camera = Camera(name)
    *units, last = camera.pictures[0][1]
    units.append(last + b"\x55" * 2_000_000)
    async with open_camera(net, camera) as flow:
        flow.sender.send_frame(EncodedFrame(data=cameras.annex_b(units), timestamp=0))
        with trio.fail_after(60):
            assert cameras.units_of((await flow.track.frames.receive()).data) == units
