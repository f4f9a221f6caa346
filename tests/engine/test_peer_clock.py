"""Sender reports from peers whose clocks are not like a browser's."""

import pytest

from trio_rtc._engine.media.peer_clock import PeerClocks, SourceClock
from trio_rtc._proto.rtcp import SenderInfo

EPOCH = 3_900_000_000  # the peer's clock when ours reads 0
RATE = 1000


def report(clocks, clock, captured, arrives, *, epoch=EPOCH, stream="s"):
    """A report about the media of the moment ``captured``, whose timestamp wraps at 1 s."""
    info = SenderInfo(int((epoch + captured) * 2**32), timestamp(captured), 0, 0)
    clocks.set(clock, (stream,), info, arrives)


def timestamp(moment):
    return round((moment - 1) * RATE) % 2**32


def error(clock, moment):
    return clock.moment_of(timestamp(moment), RATE) - moment


def test_reports_that_are_dated_by_the_last_frame_or_queued_keep_the_tracks_together():
    clocks, audio, video = PeerClocks(), SourceClock(), SourceClock()
    for second in range(200):
        if second % 5 == 0:
            report(clocks, audio, second, second + 0.02 + 0.1 * (second % 3))
        report(clocks, video, second, second + 0.32)
        assert error(audio, second + 1.5) == pytest.approx(0.02, abs=1e-3)
        assert error(video, second - 0.5) == pytest.approx(0.02, abs=1e-3)


@pytest.mark.parametrize(("stream", "apart"), [("other", 3), ("s", 3600), ("s", -3600)])
def test_publishers_behind_one_server_have_their_own_clocks(stream, apart):
    clocks, one, other = PeerClocks(), SourceClock(), SourceClock()
    for second in range(5):
        report(clocks, one, second, second)
        report(clocks, other, second, second, epoch=EPOCH + apart, stream=stream)
    assert [error(one, 5), error(other, 5)] == pytest.approx([0, 0], abs=1e-3)


@pytest.mark.parametrize("drift", [-1e-4, 1e-4])
def test_a_drifting_clock_is_followed(drift):
    clocks, clock = PeerClocks(), SourceClock()
    for second in range(3600):
        report(clocks, clock, second, second, epoch=EPOCH + second * drift)
    assert error(clock, 3600) == pytest.approx(0, abs=0.01)


def test_a_sender_with_no_wall_clock_dates_nothing():
    clock = SourceClock()
    PeerClocks().set(clock, (), SenderInfo(0, 7, 0, 0), 1.0)
    assert clock.moment_of(7, RATE) is None
