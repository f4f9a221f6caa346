"""Which layer each viewer gets, and when."""

import pytest
import trio

from trio_rtc._engine.forwarding.viewer import Viewer
from trio_rtc.testing import connect

from .studio import LAYERS, THIN, Camera, M, open_studio, sleep

WIDTHS = {5 * M: 1280, 0.9 * M: 640, 0.3 * M: 320}


async def wait_for_width(screen, width, seconds=5):
    with trio.fail_after(seconds):
        while not screen.frames or screen.frames[-1].width != width:  # noqa: ASYNC110
            await trio.sleep(0.1)


@pytest.mark.slow
async def test_viewers_get_the_layer_that_fits_follow_their_links_and_do_not_flap(net):
    async with open_studio(net) as studio:
        _, (sender,), (video,) = await studio.add_publisher("video", rids=["q", "h", "f"])
        studio.start(Camera(sender, LAYERS))
        _, audio = studio.add_microphone()
        links = list(WIDTHS)
        viewers = [await studio.add_viewer(video, audio, bitrate=link) for link in links]
        for order in ((0, 1, 2), (1, 2, 0), (0, 1, 2)):
            for viewer, index in zip(viewers, order, strict=True):
                studio.set_link(viewer, links[index])
            changed = await sleep(10)
            settled = await sleep(10)
            for viewer, index in zip(viewers, order, strict=True):
                picture, sound = viewer.screens
                assert picture.widths(settled) == [WIDTHS[links[index]]]
                assert picture.subscription.rid == "fhq"[index]
                widths = picture.widths(changed)
                assert widths in (sorted(widths), sorted(widths, reverse=True))
                assert picture.is_decodable(settled) and picture.longest_freeze(settled) < 0.3
                assert sound.longest_freeze(changed) < 0.5


async def test_a_cap_on_size_switches_at_a_keyframe_with_no_gap(net):
    async with open_studio(net) as studio:
        _, video = studio.add_camera(THIN)
        viewer = await studio.add_viewer(video)
        screen = viewer.screen
        await wait_for_width(screen, 1280)
        began = trio.current_time()
        for cap, width in (({"height": 360}, 640), ({"width": 10}, 320), ({}, 1280)):
            screen.subscription.set_max_size(**cap)
            await wait_for_width(screen, width, 1)
        assert screen.is_decodable() and screen.longest_freeze(began) < 0.15
        assert not any(each.frame.follows_gap for each in screen.frames)
        stamps = [each.frame.timestamp for each in screen.frames]
        assert stamps == sorted(set(stamps))
        assert viewer.far.get_stats().inbound_rtp[0].packets_lost == 0


async def test_a_publisher_that_is_still_speeding_up_does_not_lure_a_narrow_viewer(net):
    def speed_up(tenths):
        """As a browser's encoder does, while its own estimate grows."""
        camera.layers = {rid: (LAYERS[rid][0] * tenths / 10, LAYERS[rid][1]) for rid in "qh"}

    async with open_studio(net) as studio:
        camera, video = studio.add_camera({rid: LAYERS[rid] for rid in "qh"})
        speed_up(2)
        narrow, wide = [
            (await studio.add_viewer(video, bitrate=link)).screen for link in (0.4 * M, 2 * M)
        ]
        for tenths in range(3, 11):
            await trio.sleep(0.5)
            speed_up(tenths)
        assert wide.widths() == [320, 640]
        await trio.sleep(6)
        assert narrow.widths() == [320] and wide.widths() == [320, 640]
        assert narrow.longest_freeze(narrow.frames[0].time) < 0.3


@pytest.mark.interpreted
async def test_settings_that_change_nothing_cost_no_planning(net, monkeypatch):
    async with open_studio(net) as studio:
        _, video = studio.add_camera(THIN)
        subscription = (await studio.add_viewer(video)).screen.subscription
        plans = []
        monkeypatch.setattr(Viewer, "changed", lambda viewer: plans.append(viewer))
        for _ in range(3):
            subscription.set_paused(False)
            subscription.set_max_size(width=640)
        assert len(plans) == 1


async def test_a_layer_that_dies_is_left_and_taken_up_again(net):
    async with open_studio(net) as studio:
        camera, video = studio.add_camera(THIN)
        screen = (await studio.add_viewer(video)).screen
        await wait_for_width(screen, 1280)
        del camera.layers["f"]
        await wait_for_width(screen, 640, 2)
        camera.layers["f"] = THIN["f"]
        await wait_for_width(screen, 1280)
        assert screen.is_decodable()


async def test_priority_decides_who_gets_the_larger_layer(net):
    async with open_studio(net) as studio:
        videos = [studio.add_camera(THIN)[1] for _ in range(2)]
        viewer = await studio.add_viewer(*videos, bitrate=0.6 * M)
        for first, second in (viewer.screens, viewer.screens[::-1]):
            first.sender.set_bitrate_range(priority="high")
            second.sender.set_bitrate_range(priority="very-low")
            await trio.sleep(5)
            assert first.subscription.rid == "f"
            assert second.subscription.rid in ("q", "h")
        second.sender.set_bitrate_range(maximum=50_000)
        first.subscription.set_paused(True)
        await trio.sleep(1)
        assert (first.subscription.rid, second.subscription.rid) == (None, "q")


async def test_video_is_paused_for_audio_and_probes_bring_it_back(net):
    async with open_studio(net) as studio:
        (camera, video), (_, audio) = studio.add_camera({None: THIN["f"]}), studio.add_microphone()
        viewer = await studio.add_viewer(video, audio, bitrate=M)
        picture, sound = viewer.screens
        await trio.sleep(2)
        studio.set_link(viewer, 0.15 * M)
        await trio.sleep(3)
        requests, paused = len(camera.requests), await sleep(6)
        assert not picture.subscription.sending and not picture.since(paused)
        assert len(sound.since(paused)) >= 295 and sound.longest_freeze(paused) < 0.15
        assert len(camera.requests) == requests
        studio.set_link(viewer, M)
        resumed = await sleep(6)
        assert picture.since(resumed)[0].frame.keyframe and picture.is_decodable(resumed)


@pytest.mark.slow
@pytest.mark.parametrize("feedback", [["nack", "pli"], ["nack", "pli", "remb"], ["pli", "twcc"]])
async def test_a_path_that_cannot_be_probed_is_tried(net, feedback):
    async with open_studio(net) as studio:
        _, video = studio.add_camera()
        viewer = await studio.add_viewer(video, bitrate=5 * M, feedback=feedback)
        await wait_for_width(viewer.screen, 1280, 15)
        studio.set_link(viewer, 0.3 * M)
        await wait_for_width(viewer.screen, 320, 10)


async def test_a_viewers_own_limit_is_kept(net):
    async with open_studio(net) as studio:
        _, video = studio.add_camera(THIN)
        screen = (await studio.add_viewer(video)).screen
        await wait_for_width(screen, 1280)
        screen.track.set_max_bitrate(150_000)
        await wait_for_width(screen, 640, 2)
        assert screen.widths(await sleep(5)) == [640]


async def test_only_a_content_viewer_that_sends_nothing_but_reports_is_heard_late(net, monkeypatch):
    def are_patient():
        ports = (viewer.near.get_stats().ice.selected_pair.local.port for viewer in viewers)
        return [patient.get(port, False) for port in ports]

    patient = {}
    monkeypatch.setattr(
        "trio_rtc.testing._host.VirtualSocket.set_patient",
        lambda socket, value: patient.update({socket.address[1]: value}),
    )
    async with open_studio(net) as studio:
        _, video = studio.add_camera(THIN)
        viewers = [await studio.add_viewer(video) for _ in range(5)]
        await sleep(6)
        assert are_patient() == [True] * 5
        _, narrowed, lossy, chatting, leaving = viewers
        studio.set_link(narrowed, 0.15 * M)
        studio.set_link(lossy, None, loss=0.05)
        chatting.far.create_data_channel("chat")
        await connect(chatting.far, chatting.near)
        leaving.screen.subscription.close()
        await sleep(4)
        assert are_patient() == [True, False, False, False, False]
        studio.router.close()
        await sleep(0.1)
        assert are_patient() == [False] * 5
