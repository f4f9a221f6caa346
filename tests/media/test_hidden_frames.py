"""Two-pass VP8, whose hidden frames Chromium can't take."""

import functools
import random
import sys

import attrs
import pytest
import trio

from trio_rtc import EncodedFrame, media

from . import samples
from .conftest import collect, each


@functools.cache
def frames(hidden_at):
    """Clearing a frame's show_frame bit changes nothing for those after it (RFC 6386 9.1)."""
    found = []
    for index, frame in enumerate(samples.video_frames("VP8")):
        data = bytes([frame.data[0] & ~(0x10 * (index == hidden_at))]) + frame.data[1:]
        found.append(EncodedFrame(data=data, timestamp=frame.timestamp, codec=frame.codec))
    return found


@pytest.mark.parametrize("hidden_at", [1, 14])
@pytest.mark.parametrize("as_file", [False, True])
async def test_video_is_transcoded_from_its_first_hidden_frame(
    open_link, tmp_path, hidden_at, as_file
):
    async with open_link("opus", "VP8") as link, trio.open_nursery() as nursery:
        received = collect(nursery, link.video_track.frames)
        if as_file:
            shown, hidden = samples.video_frames("VP8")[hidden_at], frames(hidden_at)[hidden_at]
            path = tmp_path / "film.ivf"
            path.write_bytes(samples.video_file("VP8").replace(shown.data, hidden.data))
            await media.play_file(path, video=link.video)
        else:
            await media.play_frames(each(frames(hidden_at)), link.video)
        await link.hang_up()
    assert all(frame.data[0] & 0x10 for frame in received)
    indexes = list(map(samples.index_of, samples.decode_video("VP8", received)))
    assert indexes == [index for index in range(25) if index != hidden_at]
    times = [(frame.timestamp - received[0].timestamp) / 3600 for frame in received]
    assert times == pytest.approx(indexes, abs=0.1)


async def test_without_pyav_it_is_sent_as_it_is_with_a_warning(open_link, monkeypatch, caplog):
    sent = frames(1)
    monkeypatch.setitem(sys.modules, "av", None)
    async with open_link("opus", "VP8") as link, trio.open_nursery() as nursery:
        received = collect(nursery, link.video_track.frames)
        await media.play_frames(each(sent), link.video)
        await link.hang_up()
    assert [frame.data for frame in received] == [frame.data for frame in sent]
    assert caplog.text.count("Chromium will freeze at this video's hidden frames") == 1


async def send_directly(open_link, sent, as_packets):
    packetizer = media.Packetizer.create(max_payload_size=100)
    async with open_link("opus", "VP8") as link:
        for frame in sent:
            for packet in packetizer.packetize(frame) if as_packets else ():
                link.video.send_rtp(packet)
            if not as_packets:
                link.video.send_frame(frame)
            await trio.sleep(0.04)


@pytest.mark.parametrize("as_packets", [False, True])
async def test_a_sender_that_is_given_them_warns_once(open_link, caplog, as_packets):
    await send_directly(open_link, frames(1)[:10] + frames(14)[10:], as_packets)
    [said] = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "hidden frames" in said
    assert "-auto-alt-ref 0" in said


@pytest.mark.parametrize("as_packets", [False, True])
@pytest.mark.parametrize("encrypted", [False, True])
async def test_other_video_is_not_mistaken_for_them(open_link, caplog, as_packets, encrypted):
    sent, noise = frames(None), random.Random(0)
    if encrypted:
        sent = [attrs.evolve(frame, data=noise.randbytes(len(frame.data))) for frame in sent]
    await send_directly(open_link, sent, as_packets)
    assert "hidden frames" not in caplog.text
