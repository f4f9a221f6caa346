"""Frames and freezes, for packets that come in any order or not at all."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._engine.media.frame_meter import ReceivedFrames
from trio_rtc._model.media import Codec, RtpPacket
from trio_rtc._proto.payload.vp9 import Vp9
from trio_rtc._proto.rtp.reception import Reception
from trio_rtc._proto.serial import ReplayWindow

from ..lab.cameras import QUIRKY, UNUSUAL
from ..lab.media_kit import VP8

KEY, DELTA, REST = bytes.fromhex("10 1000009d012a8002e001"), b"\x10\x11", b"\0\0"


def measure(arrivals):
    """``arrivals`` are pairs of a time and a packet. It spares the meter what a source would."""
    reception = Reception(arrivals[0][1].sequence_number)
    meter = ReceivedFrames(reception)
    for now, packet in arrivals:
        ahead = reception.admit(packet.sequence_number, False)
        if packet.timestamp != meter.timestamp or packet.marker or ahead != 1:
            meter.add(packet, ahead, now)
    return meter.stats(live=True)


def film(sizes, keys=(0,)):
    """The packets of each frame."""
    frames, number = [], 65500
    for index, size in enumerate(sizes):
        payloads = [KEY if index in keys else DELTA, *[REST] * (size - 1)]
        frames.append(
            [
                RtpPacket(
                    payload=payload,
                    sequence_number=(number + at) % 2**16,
                    timestamp=index * 3000,
                    marker=at == size - 1,
                    codec=VP8,
                )
                for at, payload in enumerate(payloads)
            ]
        )
        number += size
    return frames


@pytest.mark.parametrize(
    ("interval", "wait", "freezes"),
    [
        (0.02, 0.169, 0),
        (0.02, 0.171, 1),
        (0.1, 0.299, 0),
        (0.1, 0.301, 1),
        (1, 2.9, 0),
        (1, 3.1, 1),
    ],
)
def test_a_freeze_is_three_times_the_usual_wait_and_150_ms_more(interval, wait, freezes):
    times = [n * interval + (wait - interval) * (n >= 40) for n in range(50)]
    stats = measure([(time, frame[0]) for time, frame in zip(times, film([1] * 50), strict=True)])
    assert (stats["freezes"], stats["freeze_time"]) == (freezes, pytest.approx(wait * freezes))


@pytest.mark.parametrize("seed", range(150))
def test_it_agrees_with_one_who_knows_every_packet(seed):
    chance = random.Random(seed)
    keys = {0, *chance.sample(range(120), 5)}
    frames = film([chance.choice([1, 1, 2, 5]) for _ in range(120)], keys)
    loss, lateness = chance.choice([0, 0.01, 0.1]), chance.choice([0.01, 0.1, 0.4])
    arrivals, whole_at = [], {}
    for index, frame in enumerate(frames):
        came = [
            (index / 30 + chance.random() * 0.7 * (chance.random() < lateness), packet)
            for packet in frame
            if chance.random() >= loss
        ]
        arrivals += came
        if len(came) == len(frame):
            whole_at[index] = max(time for time, _ in came)
    ready, shown = {}, []
    for index, time in whole_at.items():
        if index in keys or index - 1 in ready:
            ready[index] = time if index in keys else max(time, ready[index - 1])
    for index, time in ready.items():  # A later keyframe that is ready first takes its place.
        if not any(key > index and ready.get(key, time) < time for key in keys):
            shown.append(time)
    freezes = []
    for at in range(6, len(shown)):
        recent = shown[max(at - 31, 0) : at]
        mean, wait = (recent[-1] - recent[0]) / (len(recent) - 1), shown[at] - recent[-1]
        freezes += [wait] * (wait >= max(3 * mean, mean + 0.15))
    stats = measure(sorted(arrivals, key=lambda arrival: arrival[0]))
    assert (stats["frames"], stats["keyframes"]) == (len(whole_at), len(keys & set(whole_at)))
    assert stats["last_frame_at"] == (shown[-1] if shown else None)
    assert (stats["freezes"], stats["freeze_time"]) == (len(freezes), pytest.approx(sum(freezes)))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", QUIRKY | UNUSUAL)
@pytest.mark.slow
def test_a_camera_s_quirks_change_no_count(name, shuffled):
    camera = (QUIRKY | UNUSUAL)[name]
    packets = camera.packets()
    for at in range(3, len(packets) - 5, 7) if shuffled else ():
        packets[at : at + 3] = packets[at + 2], packets[at], packets[at + 1]
    stats = measure([(0.0, packet) for packet in packets])
    assert stats["frames"] == camera.count - (camera.markers == "never")
    assert (stats["width"], stats["height"]) == (192, 128)
    if name in QUIRKY:
        kinds = [{camera.kind(unit) for unit in units} for _, units in camera.pictures]
        idr = {5} if camera.name == "H264" else {19, 20, 21}
        assert stats["keyframes"] == sum(bool(each & idr) for each in kinds)


def test_vp9_with_spatial_layers_has_the_size_of_the_largest():
    structure = bytes.fromhex("8a 05 30 0140 00b4 0280 0168")  # RFC 9628 4.2.1
    assert Vp9.size_in(structure + b"\x82") == (640, 360)


@given(
    st.sampled_from(["VP8", "VP9", "AV1", "H264", "H265", "unknown"]),
    st.lists(
        st.tuples(st.integers(0, 40), st.integers(0, 5), st.booleans(), st.binary(max_size=12)),
        min_size=1,
        unique_by=lambda fields: fields[0],
    ),
)
def test_junk_is_never_more_frames_than_packets(name, fields):
    codec = Codec(f"video/{name}", 90000)
    packets = [
        RtpPacket(sequence_number=number, timestamp=time, marker=marker, payload=data, codec=codec)
        for number, time, marker, data in fields
    ]
    stats = measure(list(enumerate(packets)))
    assert (
        stats == {} if name == "unknown" else stats["keyframes"] <= stats["frames"] <= len(packets)
    )


@given(st.sets(st.integers(0, 30)), st.integers(-3, 33), st.integers(0, 8))
def test_a_window_knows_whether_it_has_all_of_a_range(numbers, first, length):
    window = ReplayWindow(0, 64)
    for number in numbers:
        window.admit(number)
    wanted = range(first, first + length + 1)
    assert window.has_all(wanted[0], wanted[-1]) == numbers.issuperset(wanted)
