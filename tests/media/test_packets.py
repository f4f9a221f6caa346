import math

import attrs
import pytest

from trio_rtc import media

from . import samples


@pytest.mark.parametrize("name", samples.VIDEO)
def test_a_switch_of_source_decodes_without_a_break(name):
    rewriter, buffer = media.StreamRewriter.create(), media.JitterBuffer.create()
    received, ssrcs = [], set()
    for part in (samples.video_frames(name)[:5], samples.video_frames(name)[20:]):
        packetizer = media.Packetizer.create(max_payload_size=300)
        packets = [packet for frame in part for packet in packetizer.packetize(frame)]
        assert media.starts_keyframe(packets[0])
        packets = [rewriter.rewrite(packet, now=0) for packet in packets]
        ssrcs |= {packet.ssrc for packet in packets}
        for packet in packets[:1] + packets[:0:-1]:
            received += buffer.push(packet, now=0)
    assert len(ssrcs) == 1
    assert not any(frame.follows_gap for frame in received)
    pictures = samples.decode_video(name, received)
    assert list(map(samples.index_of, pictures)) == [*range(5), *range(20, 25)]


def test_the_buffer_gives_up_at_its_deadline():
    packetizer, buffer = media.Packetizer.create(), media.JitterBuffer.create(latency=0.5)
    first, _, third = map(packetizer.packetize, samples.video_frames("VP8")[:3])
    assert sum(len(buffer.push(packet, now=1)) for packet in first + third) == 1
    assert buffer.deadline == 1.5
    assert [frame.follows_gap for frame in buffer.expire(now=math.inf)] == [True]
    assert buffer.needs_keyframe


def test_depacketize_takes_exactly_one_frame():
    packetizer = media.Packetizer.create(max_payload_size=100)
    frames = samples.video_frames("VP8")[:2]
    first, second = map(packetizer.packetize, frames)
    assert media.depacketize(first) == frames[0]
    for packets in ([], first[1:], first[:1] + first[2:], first + second):
        with pytest.raises(ValueError, match=r"frame|missing"):
            media.depacketize(packets)


def test_an_audio_frame_is_one_packet():
    frame = samples.opus_frames()[3]
    (packet,) = media.Packetizer.create().packetize(frame)
    assert (packet.payload, packet.marker) == (frame.data, False)
    assert media.depacketize([packet]) == frame
    with pytest.raises(ValueError, match="needs a codec"):
        media.starts_keyframe(attrs.evolve(packet, codec=None))


@pytest.mark.parametrize(
    ("create", "argument"),
    [
        (media.Packetizer.create, {"max_payload_size": 3}),
        (media.JitterBuffer.create, {"latency": math.nan}),
        (media.JitterBuffer.create, {"max_packets": 0}),
    ],
)
def test_bad_settings_are_named(create, argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        create(**argument)
