"""What a viewer sees of a source that follows the estimate, on links of many kinds."""

import pytest
import trio

from ..lab import hooks
from ..lab.calls import M, Video, link, run_calls

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("bitrate", "round_trip", "seconds"), [(8 * M, 0.05, 7), (8 * M, 0.3, 4), (M, 0.01, 10)]
)
async def test_the_rate_is_found_in_two_seconds_and_the_queue_stays_short(
    autojump_clock, bitrate, round_trip, seconds
):
    run = await run_calls({0: link(bitrate, round_trip)}, seconds, video := Video())
    assert video.reaches(0.8 * bitrate) <= 2
    assert video.delay(2, seconds) <= round_trip / 2 + 0.06
    assert run.queue_delay(2, seconds) < 0.03
    assert video.bitrate(2, seconds - 1) > 0.8 * bitrate


@pytest.mark.parametrize("round_trip", [0.01, 0.05, 0.3])
async def test_a_call_starts_smoothly_on_a_narrow_link(autojump_clock, round_trip):
    await run_calls({0: link(0.3 * M, round_trip)}, 20, video := Video())
    assert video.frozen(0, 20) <= 1
    assert video.delay(0, 20) <= 0.5
    assert video.bitrate(5, 19) > 0.75 * 0.3 * M


@pytest.mark.parametrize(("round_trip", "at"), [(0.05, 3), (0.01, 3.02), (0.3, 3.51)])
async def test_a_steep_fall_is_a_short_freeze_and_the_rate_comes_back(
    autojump_clock, round_trip, at
):
    wide, narrow = link(4 * M, round_trip), link(0.6 * M, round_trip)
    await run_calls({0: wide, at: narrow, 11: wide}, 17, video := Video())
    assert video.frozen(at, 11) <= 1
    assert video.bitrate(7, 11) > 0.7 * 0.6 * M
    assert video.reaches(3.2 * M, 11) <= 6


@pytest.mark.parametrize("seed", [1, 2])
async def test_random_loss_costs_little_bitrate_and_hardly_a_freeze(autojump_clock, seed):
    await run_calls({0: link(4 * M, loss=0.05)}, 16, video := Video(), seed=seed)
    assert video.bitrate(6, 15) >= 0.65 * 4 * M
    assert video.frozen(2, 16) <= 0.25


async def test_heavy_random_loss_is_not_taken_for_congestion(autojump_clock):
    await run_calls({0: link(4 * M, loss=0.15)}, 15, video := Video())
    assert video.bitrate(6, 14) >= 0.4 * 4 * M


async def test_bursts_of_loss_are_not_taken_for_congestion(autojump_clock):
    await run_calls({0: link(2 * M, loss=0.03, loss_burst=8)}, 20, video := Video())
    assert video.bitrate(5, 19) >= 0.65 * 2 * M


async def test_a_policer_that_drops_without_a_queue_is_taken_for_congestion(autojump_clock):
    sent, dropped = [], []

    async def police(net, run):
        tokens, last = 30_000, run.start

        def drop(packet):
            nonlocal tokens, last
            if len(packet.data) < 200:
                return False
            now = trio.current_time()
            tokens, last = min(30_000, tokens + (now - last) * M / 8), now
            over = tokens < len(packet.data)
            tokens -= 0 if over else len(packet.data)
            (dropped if over else sent).append(now - run.start)
            return over

        with hooks.tap(net, drop):
            await trio.sleep_forever()

    await run_calls({0: link(5 * M)}, 35, video := Video(), beside=police)
    assert video.bitrate(15, 34) > 0.65 * M
    assert sum(time > 15 for time in dropped) < 0.08 * sum(time > 15 for time in sent)


@pytest.mark.parametrize("jitter", [0.01, 0.04])
async def test_jitter_is_not_taken_for_a_queue(autojump_clock, jitter):
    run = await run_calls({0: link(2 * M, jitter=jitter)}, 15, video := Video())
    assert video.bitrate(5, 14) >= 0.7 * 2 * M
    assert run.queue_delay(5, 15) < 0.03 + jitter


@pytest.mark.parametrize(("before", "after"), [(0.05, 0.25), (0.25, 0.05)])
async def test_a_new_route_is_not_taken_for_a_queue(autojump_clock, before, after):
    await run_calls({0: link(2 * M, before), 4: link(2 * M, after)}, 13, video := Video())
    assert video.bitrate(4, 9) >= 0.55 * 2 * M
    assert video.bitrate(9, 12) >= 0.75 * 2 * M


@pytest.mark.parametrize("direction", ["both", "down"])
@pytest.mark.parametrize("seconds", [1, 3])
async def test_it_backs_off_while_feedback_stops_and_comes_straight_back(
    autojump_clock, direction, seconds
):
    links = {0: link(2 * M), 4: link(2 * M, loss=1, direction=direction), 4 + seconds: link(2 * M)}
    await run_calls(links, 10, video := Video())
    assert video.estimate(4.9) < 0.25 * 2 * M
    assert video.reaches(0.7 * 2 * M, 4 + seconds) <= 2
    assert video.frozen(3, 10) <= seconds + 1


@pytest.mark.parametrize("round_trip", [0.05, 0.3])
async def test_probes_find_room_that_a_small_layer_does_not_use(autojump_clock, round_trip):
    run = await run_calls({0: link(5 * M, round_trip)}, 20, video := Video(cap=0.15 * M))
    assert video.reaches(2 * M) <= 3
    assert video.estimate(19) < 5 * M
    assert 8 * run.queue.bytes_passed(run.start + 4) / 16 < 0.15 * M + 0.02 * 5 * M


@pytest.mark.parametrize(("bitrate", "round_trip"), [(4 * M, 0.05), (2.5 * M, 0.2)])
async def test_a_camera_with_large_keyframes_is_shown_whole(autojump_clock, bitrate, round_trip):
    camera = Video(fixed=1.55 * M, key_every=60, key_size=18)
    run = await run_calls({0: link(bitrate, round_trip)}, 11.9, camera)
    assert len(camera.shown) >= 0.97 * 11.9 * 30
    assert [time for time, _ in run.queue.dropped if time > run.start + 3] == []


@pytest.mark.parametrize("round_trip", [0.01, 0.05, 0.3])
async def test_an_upload_takes_what_the_video_leaves(autojump_clock, round_trip):
    video = Video(cap=1.5 * M)
    run = await run_calls({0: link(3 * M, round_trip)}, 12, video, upload="low")
    assert video.bitrate(5, 11) >= 1.2 * M
    assert video.delay(5, 12) <= round_trip / 2 + 0.095
    assert run.upload_bitrate(0, 12) >= 0.8 * M


async def test_an_upload_keeps_a_part_by_its_priority_beside_video_that_wants_everything(
    autojump_clock,
):
    parts = []
    for priority in ("low", "high"):
        run = await run_calls({0: link(2 * M)}, 10, video := Video(), upload=priority)
        parts.append(run.upload_bitrate(4, 10) / (2 * M))
        assert video.bitrate(4, 9) + run.upload_bitrate(4, 9) > 0.8 * 2 * M
    assert 0.08 < parts[0] < 0.2 and 0.25 < parts[1] < 0.45


@pytest.mark.parametrize(("round_trip", "begin"), [(0.05, 0), (0.05, 6), (0.2, 6), (0.01, 6)])
async def test_two_calls_share_a_link(autojump_clock, round_trip, begin):
    videos = Video(), Video(begin=begin, connection=1)
    await run_calls({0: link(1.5 * M, round_trip)}, 30, *videos)
    less, more = sorted(video.bitrate(15, 29) for video in videos)
    assert more < 2 * less and less + more > 0.75 * 1.5 * M


@pytest.mark.parametrize(
    ("round_trip", "queue_time", "begin"), [(0.05, 0.05, 0), (0.05, 0.3, 4), (0.2, 0.2, 4)]
)
async def test_a_call_keeps_a_quarter_beside_a_loss_based_flow(
    autojump_clock, round_trip, queue_time, begin
):
    alone = link(2 * M, round_trip, queue_time=queue_time)
    links = {0: alone, begin: alone | {"competing_flows": 1}, 30: alone}
    run = await run_calls(links, 36, video := Video())
    assert video.bitrate(begin + 4, 30) >= 2 * M / 4
    assert 8 * run.competing_bytes / (30 - begin) >= 2 * M / 3
    assert video.reaches(0.75 * 2 * M, 30) <= 6


@pytest.mark.parametrize("without", [("rtx",), ("twcc",), ("twcc", "remb")])
async def test_it_follows_the_link_with_less_feedback(autojump_clock, without):
    feedback = {"nack", "rtx", "pli", "remb", "twcc"}.difference(without)
    links = {0: link(2 * M), 20: link(M)}
    await run_calls(links, 40, video := Video(), feedback=sorted(feedback))
    assert video.bitrate(8, 20) > 0.6 * 2 * M
    assert 0.5 * M < video.bitrate(27, 39) < M
    assert video.frozen(27, 40) < 1
