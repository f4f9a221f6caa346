"""One budget: minimums, maximums, priorities, and the limits that the peer sets."""

import re

import pytest
import trio

from trio_rtc import ClosedError, SessionDescription
from trio_rtc.testing import connect

from ..lab.calls import M, Video, link, run_calls
from ..lab.media_kit import open_flow, play, vp8_frame
from ..lab.peers import open_connected_pair, open_pair


async def shares(*videos, bitrate=M):
    run = await run_calls({0: link(bitrate)}, 5, *videos)
    assert run.queue_delay(3, 5) < 0.04
    return [video.estimate(4.5) for video in videos]


async def test_each_step_of_priority_doubles_the_share(autojump_clock):
    high, low = await shares(Video(bitrate_range={"priority": "high"}), Video())
    assert high / low == pytest.approx(4, rel=0.1)
    assert 0.8 * M < high + low < M


async def test_a_minimum_comes_before_priority(autojump_clock):
    favoured, assured = await shares(
        Video(bitrate_range={"priority": "high"}), Video(bitrate_range={"minimum": 600_000})
    )
    assert assured >= 600_000 > favoured > 100_000


async def test_minimums_that_do_not_fit_never_overfill_the_path(autojump_clock):
    both = await shares(*(Video(bitrate_range={"minimum": M}) for _ in range(2)))
    assert 0.8 * M < sum(both) < M


@pytest.mark.parametrize("small", [{"bitrate_range": {"maximum": 100_000}}, {"cap": 100_000}])
async def test_what_one_cannot_use_goes_to_the_other(autojump_clock, small):
    _, other = await shares(Video(**small), Video())
    assert other > 0.7 * M


async def test_a_sender_that_follows_the_estimate_makes_way_for_a_camera(autojump_clock):
    camera, other = Video(fixed=0.6 * M), Video(bitrate_range={"priority": "high"})
    await run_calls({0: link(M)}, 10, camera, other)
    assert camera.delay(7, 10) < 0.2 and camera.frozen(7, 10) == 0
    assert 0.15 * M < other.bitrate(7, 9) < 0.3 * M


async def test_our_feedback_on_the_peers_video_is_allowed_for(net):
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        ours, theirs = Video(sender=pair.a.add_track("video")), Video(cap=3 * M)
        theirs.sender = pair.b.add_track("video")
        await connect(pair.a, pair.b)
        net.set_link(pair.host_a, delay=0.01, bits_per_second=200_000, direction="up")
        for video in (ours, theirs):
            nursery.start_soon(video.send, start := trio.current_time())
        nursery.start_soon(ours.view, await pair.b.accept_track(), start)
        await trio.sleep(6)
        nursery.cancel_scope.cancel()
    assert ours.delay(4, 6) < 0.12


async def test_the_path_is_not_probed_beyond_what_the_senders_want(autojump_clock):
    async def note(_, run):
        await trio.sleep(9)
        estimates.append(run.connections[0].estimated_bitrate)

    estimates, video = [], Video(bitrate_range={"maximum": 800_000})
    run = await run_calls({0: link(20 * M)}, 10, video, beside=note)
    assert video.estimate(2) == video.estimate(9) == 800_000
    assert 800_000 < estimates[0] < 3 * M
    assert 8 * run.queue.bytes_passed(run.start + 2) / 8 < 0.93 * 800_000 * 1.09


async def test_the_connections_estimate_is_the_whole_paths(net):
    async with open_flow(net) as flow:
        assert flow.a.estimated_bitrate is None
        net.set_link(flow.host_b, delay=0.01, bits_per_second=2 * M)
        await play(flow.sender, map(vp8_frame, range(45)))
        assert flow.sender.estimated_bitrate < flow.a.estimated_bitrate
        assert 0.9 * 2 * M < flow.a.estimated_bitrate < 2 * M
    assert flow.a.estimated_bitrate is None


async def test_an_upload_alone_gives_an_estimate_too(net):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_b, delay=0.01, bits_per_second=2 * M)
        await pair.channel_a.send("too little to tell")
        await pair.channel_a.wait_flushed()
        assert pair.a.estimated_bitrate is None
        for _ in range(50):
            await pair.channel_a.send(bytes(16384))
        await pair.channel_a.wait_flushed()
        assert 0.7 * 2 * M < pair.a.estimated_bitrate < 1.2 * 2 * M


@pytest.mark.parametrize("feedback", [("twcc", "nack", "rtx"), ()])
@pytest.mark.parametrize(
    ("after", "line", "each"),
    [("c=", "b=AS:100", 100_000), ("c=", "b=TIAS:90000", 90_000), ("s=", "b=AS:100", 50_000)],
)
async def test_the_peers_bandwidth_line_caps_each_section_or_all(net, feedback, after, line, each):
    async with open_pair(net, feedback=feedback) as pair:
        senders = [pair.a.add_track("video") for _ in range(2)]
        pair.a.set_local_description()
        pair.b.set_remote_description(await pair.a.wait_gathering_complete())
        pair.b.set_local_description()
        answer = (await pair.b.wait_gathering_complete()).sdp
        answer = re.sub(f"(?m)^({after}.*\n)", f"\\1{line}\r\n", answer)
        pair.a.set_remote_description(SessionDescription("answer", answer))
        await pair.a.wait_connected()
        async with trio.open_nursery() as nursery:
            for sender in senders:
                nursery.start_soon(play, sender, [vp8_frame(n, 200) for n in range(60)])
        assert [sender.estimated_bitrate for sender in senders] == [each, each]
        await connect(pair.a, pair.b)
        assert all(sender.estimated_bitrate > 2 * each for sender in senders)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"minimum": -1}, ValueError),
        ({"minimum": 2, "maximum": 1}, ValueError),
        ({"maximum": 0}, ValueError),
        ({"maximum": 10**400}, ValueError),
        ({"maximum": "1M"}, TypeError),
        ({"minimum": None}, TypeError),
        ({"priority": "urgent"}, ValueError),
    ],
)
async def test_a_bad_range_is_refused_and_changes_nothing(net, arguments, error):
    async with open_flow(net) as flow:
        flow.sender.set_bitrate_range(maximum=200_000)
        with pytest.raises(error, match=list(arguments)[-1]):
            flow.sender.set_bitrate_range(**arguments)
        await play(flow.sender, [vp8_frame(n, 500) for n in range(10)])
        assert flow.sender.estimated_bitrate == 200_000
    with pytest.raises(ClosedError):
        flow.sender.set_bitrate_range()
