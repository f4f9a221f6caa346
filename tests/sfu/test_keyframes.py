"""Joining late, and asking for keyframes."""

import pytest
import trio

from .studio import PLAIN, Camera, M, open_studio, sleep


@pytest.mark.parametrize(
    ("age", "bitrate", "pacing"),
    [(4, 0.2 * M, False), pytest.param(8.5, 1.5 * M, True, marks=pytest.mark.slow)],
)
async def test_a_late_viewer_of_a_camera_has_a_picture_within_a_second(net, age, bitrate, pacing):
    async with open_studio(net, pacing=pacing) as studio:
        _, (sender,), (video,) = await studio.add_publisher("video")
        layers = {None: (bitrate, 1280)}
        studio.start(Camera(sender, layers, interval=10, answers=False, key_factor=8))
        began = await sleep(age)
        screen = (await studio.add_viewer(video, bitrate=5 * M)).screen
        await trio.sleep(4)
        first, last = screen.frames[0], screen.frames[-1]
        assert first.frame.keyframe and first.time < began + age + 1
        assert screen.is_decodable() and screen.longest_freeze(first.time) < 0.5
        assert last.time - began - last.number / 15 < 0.3  # It has caught up.
        # The replay takes no time of its own, so the viewer's clock stays with the camera's.
        played = (last.frame.timestamp - first.frame.timestamp) / 90000
        assert played == pytest.approx(last.time - first.time, abs=0.6)
        assert last.frame.captured_at == pytest.approx(began + last.number / 15, abs=0.1)


async def test_a_keyframe_too_old_to_catch_up_from_is_a_still_picture(net):
    async with open_studio(net) as studio:
        _, video = studio.add_camera(PLAIN, interval=40, answers=False, rate=2)
        await trio.sleep(37)
        screen = (await studio.add_viewer(video)).screen
        await trio.sleep(4.3)
        assert [each.number for each in screen.frames] == [0, 80, 81, 82]


async def test_viewers_who_join_together_share_a_keyframe(net):
    async with open_studio(net) as studio, trio.open_nursery() as nursery:
        camera, video = studio.add_camera(PLAIN)
        await trio.sleep(2)
        viewers = []

        async def join():
            viewers.append(await studio.add_viewer(video))

        for _ in range(5):
            nursery.start_soon(join)
        await trio.sleep(2)
        assert len(camera.requests) == 1
        assert all(len(each.screen.frames) > 20 and each.screen.is_decodable() for each in viewers)


async def test_a_source_that_answers_never_shows_an_old_picture(net):
    async with open_studio(net) as studio:
        _, video = studio.add_camera(PLAIN)
        for _ in range(2):
            await trio.sleep(2)
            joined, screen = trio.current_time(), (await studio.add_viewer(video)).screen
        await trio.sleep(1)
        assert screen.frames[0].number >= joined * 15


@pytest.mark.parametrize("answers", [True, False])
async def test_a_viewer_that_asks_gets_a_keyframe(net, answers):
    async with open_studio(net) as studio:
        _, video = studio.add_camera(PLAIN, answers=answers)
        screen = (await studio.add_viewer(video)).screen
        await trio.sleep(2)
        screen.track.request_keyframe()
        asked = await sleep(3)
        (keyframe,) = [each for each in screen.since(asked) if each.frame.keyframe]
        assert keyframe.time - asked < (0.3 if answers else 1.5)
        assert screen.is_decodable() and screen.frames[-1].number > 15 * (asked + 2.5)


async def test_a_flood_of_requests_costs_the_others_few_keyframes(net):
    async with open_studio(net) as studio:
        camera, video = studio.add_camera(PLAIN, rate=5)
        rude, other = [(await studio.add_viewer(video)).screen for _ in range(2)]
        await trio.sleep(1)
        for _ in range(60):
            rude.track.request_keyframe()
            await trio.sleep(0.5)
        assert 4 <= len(camera.requests) <= 8
        assert other.is_decodable() and len(other.frames) >= 150
        other.track.request_keyframe()
        assert any(each.frame.keyframe for each in other.since(await sleep(1)))
