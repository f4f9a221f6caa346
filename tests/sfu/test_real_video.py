"""Real streams go through the router, and FFmpeg decodes what the viewer gets."""

import functools
import itertools
from fractions import Fraction

import attrs
import av
import pytest
import trio

from trio_rtc import DEFAULT_CODECS, EncodedFrame, RtpPacket, media

from ..media import samples
from ..media.conftest import no_threads  # noqa: F401
from ..media.samples import RATE, VIDEO
from .studio import open_studio

pytestmark = pytest.mark.slow

PATTERN = (0, 2, 1, 2)
THREE_LAYERS = (
    "ts_number_layers=3:ts_target_bitrate=150,250,400:ts_rate_decimator=4,2,1:ts_periodicity=4"
    ":ts_layer_id=0,2,1,2:ts_layering_mode=3"
)
LAYERED = {
    "VP8": {"ts-parameters": THREE_LAYERS, "error-resilient": "1"},
    "VP9": {"ts-parameters": THREE_LAYERS, "error-resilient": "1"},
    "H265": {"x265-params": f"{samples.X265}:bframes=3:b-adapt=0:temporal-layers=3"},
}


@functools.cache
def encode(name, count, layered=False):
    """With one keyframe."""
    context = av.CodecContext.create(samples.ENCODERS[name][0], "w")
    context.width, context.height, context.pix_fmt = 160, 120, "yuv420p"
    context.time_base, context.framerate = Fraction(1, RATE), RATE
    context.bit_rate = 0 if name == "AV1" else 400_000
    context.options = samples.ENCODERS[name][1] | {"g": "999"} | (LAYERED[name] if layered else {})
    packets = []
    for index in range(count):
        picture = samples.picture(index, noise=12)
        picture.pts = index
        packets += context.encode(picture)
    return [
        EncodedFrame(data=bytes(each), timestamp=each.pts * 90000 // RATE, codec=VIDEO[name])
        for each in packets + context.encode(None)
    ]


def layered_packets(name, frames):
    """Each frame's packets, with the descriptors of RFC 7741 4.2 or RFC 9628 4.2."""
    numbers = itertools.count(65000)
    for index, frame in enumerate(frames):
        layer, picture = PATTERN[index % 4], (0x8000 | 32700 + index & 0xFFFF).to_bytes(2)
        pieces = [frame.data[at : at + 900] for at in range(0, len(frame.data), 900)]
        packets = []
        for at, piece in enumerate(pieces):
            first, last, base = at == 0, at == len(pieces) - 1, index // 4 % 256
            if name == "VP8":
                sync = 0x20 * (index % 4 in (1, 2))
                head = (
                    bytes([0x80 | 0x10 * first, 0xE0]) + picture + bytes([base, layer << 6 | sync])
                )
            else:
                flags = 0xA0 | 0x40 * (index > 0) | 8 * first | 4 * last
                head = bytes([flags]) + picture + bytes([layer << 5 | 0x10 * (not layer), base])
            packets.append(
                RtpPacket(
                    payload=head + piece,
                    sequence_number=next(numbers) % 2**16,
                    timestamp=frame.timestamp,
                    marker=last,
                    codec=frame.codec,
                )
            )
        yield packets


async def play(sender, frames, name=None):
    for item in layered_packets(name, frames) if name in ("VP8", "VP9") else frames:
        if isinstance(item, list):
            for packet in item:
                sender.send_rtp(packet)
        else:
            sender.send_frame(item)
        await trio.sleep(1 / RATE)


def pictures(name, frames):
    return [each.to_ndarray().tobytes() for each in samples.decode_video(name, frames)]


@pytest.mark.parametrize("name", VIDEO)
async def test_a_late_viewer_decodes_every_picture_from_the_only_keyframe(net, name):
    frames = encode(name, 100)
    async with open_studio(net) as studio:
        guest, (sender,), (video,) = await studio.add_publisher("video")
        studio.set_link(guest, None, jitter=0.01, loss=0.02)
        studio.nursery.start_soon(play, sender, frames)
        await trio.sleep(2)
        joined, screen = trio.current_time(), (await studio.add_viewer(video)).screen
        await trio.sleep(1.5)
        studio.set_link(guest, None)
        await trio.sleep(1.5)
    assert screen.frames[0].time - joined < 1
    assert pictures(name, [each.frame for each in screen.frames]) == pictures(name, frames)


async def test_a_cameras_parameter_sets_that_came_only_once_reach_a_late_viewer(net):
    frames = samples.video_frames("H264")
    async with open_studio(net) as studio:
        source, video = studio.router.add_source("video")
        packetizer = media.Packetizer.create()
        packets = [packet for frame in frames for packet in packetizer.packetize(frame)]
        aggregate = 24
        kept = [
            each for n, each in enumerate(packets) if not n or each.payload[0] & 31 != aggregate
        ]
        assert len(kept) < len(packets)
        for number, packet in enumerate(kept):
            source.send_rtp(attrs.evolve(packet, sequence_number=number, codec=VIDEO["H264"]))
        screen = (await studio.add_viewer(video)).screen
        await trio.sleep(1)
    assert pictures("H264", [each.frame for each in screen.frames]) == pictures("H264", frames[20:])


@pytest.mark.parametrize(("name", "loss"), [("VP8", 0), ("VP8", 0.03), ("VP9", 0), ("H265", 0)])
async def test_temporal_layers_are_dropped_and_regained_without_harm(net, name, loss):
    frames = encode(name, 250, layered=True)
    bitrate = 8 * sum(len(frame.data) for frame in frames) * RATE // len(frames)
    async with open_studio(net) as studio:
        guest, (sender,), (video,) = await studio.add_publisher("video")
        viewer = await studio.add_viewer(video)
        screen, rates = viewer.screen, []
        studio.nursery.start_soon(play, sender, frames, name)
        studio.set_link(guest, None, loss=loss, jitter=loss / 3)
        for maximum in (None, int(0.7 * bitrate), None):
            screen.sender.set_bitrate_range(maximum=maximum)
            await trio.sleep(1)
            count = len(screen.frames)
            await trio.sleep(2)
            rates.append((len(screen.frames) - count) / 2)
        studio.set_link(guest, None)
        await trio.sleep(2)
        assert viewer.far.get_stats().inbound_rtp[0].packets_lost == 0
    assert rates[0] > 22 and 5 < rates[1] < 15 and rates[2] > 22
    assert not any(each.frame.follows_gap for each in screen.frames)
    seen = pictures(name, [each.frame for each in screen.frames])
    assert len(seen) == len(screen.frames) and set(seen) < set(pictures(name, frames))


@pytest.mark.usefixtures("no_threads")
async def test_a_file_is_played_once_for_all(net, tmp_path):
    samples.write_file(str(path := tmp_path / "film.mp4"), video="H264", audio="aac")
    async with open_studio(net) as studio:
        (video, picture), (audio, sound) = map(studio.router.add_source, ("video", "audio"))
        viewers = [await studio.add_viewer(picture, sound) for _ in range(2)]
        await media.play_file(path, audio=audio, video=video)
        await trio.sleep(0.5)
    for viewer in viewers:
        seen, heard = ([each.frame for each in screen.frames] for screen in viewer.screens)
        assert list(map(samples.index_of, samples.decode_video("H264", seen))) == list(range(RATE))
        assert samples.pitch(samples.decode_audio(heard)) == pytest.approx(440, abs=5)


@pytest.mark.parametrize("rids", [(), ("small", "large")])
@pytest.mark.usefixtures("no_threads")
async def test_an_encoder_makes_its_layers_once_for_all(net, rids):
    async with open_studio(net) as studio:
        source, video = studio.router.add_source("video", rids=rids, codecs=DEFAULT_CODECS)
        large, small = [(await studio.add_viewer(video)).screen for _ in range(2)]
        small.subscription.set_max_size(height=200)
        async with media.open_video_encoder(source, max_bitrate=800_000) as encoder:
            for index in range(40):
                await encoder.send(samples.scene(index, (480, 360)))
                await trio.sleep(0.1)
    for screen, width in ((large, 480), (small, 240 if rids else 480)):
        decoded = samples.decode_video("VP8", [each.frame for each in screen.frames])
        assert len(decoded) > 30 and decoded[-1].width == width
