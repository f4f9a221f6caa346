"""Two-pass VP8, whose hidden frames Chromium can't take."""

import functools
import sys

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
