"""Publications and subscriptions: how they begin, change and end, and whom that disturbs."""

import gc
import logging
import weakref

import attrs
import pytest
import trio

from trio_rtc import DEFAULT_CODECS, ClosedError, EncodedFrame, InvalidStateError, sfu
from trio_rtc.testing import connect

from ..lab.media_kit import drain, returns
from ..lab.peers import add_host, task_names
from .studio import PLAIN, Camera, Microphone, Screen, open_studio, sleep


async def stop(studio, guest):
    guest.far.transceivers[0].stop()
    await connect(guest.far, guest.near)


async def close(studio, guest):
    guest.far.close()


async def close_ours(studio, guest):
    guest.near.close()


async def stall(studio, guest):
    studio.set_link(guest, None, loss=1)


@pytest.mark.parametrize("mishap", [stop, close, close_ours, stall])
async def test_what_a_viewer_does_disturbs_nobody(net, mishap):
    async with open_studio(net) as studio:
        camera, video = studio.add_camera(PLAIN)
        first, other = [await studio.add_viewer(video) for _ in range(2)]
        await trio.sleep(2)
        began = trio.current_time()
        await mishap(studio, first)
        await trio.sleep(3)
        assert not first.screen.subscription.sending
        assert other.screen.is_decodable() and other.screen.longest_freeze(began) < 0.1
        assert not [time for time, _ in camera.requests if time > began]
        first.screen.subscription.set_paused(False)
        first.screen.subscription.close()


async def test_a_viewer_with_no_codec_in_common_gets_nothing_and_asks_for_nothing(net, caplog):
    caplog.set_level(logging.INFO, "trio_rtc.media")
    async with open_studio(net) as studio:
        camera, video = studio.add_camera(PLAIN)
        codecs = [codec for codec in DEFAULT_CODECS if codec.mime_type == "video/VP9"]
        screen = (await studio.add_viewer(video, codecs=codecs)).screen
        await trio.sleep(3)
        assert not screen.frames and not camera.requests and not screen.subscription.sending
        assert caplog.text.count("doesn't accept") == 1


async def test_a_new_peer_starts_at_a_keyframe(net):
    async with open_studio(net) as studio:
        _, video = studio.add_camera(PLAIN, answers=False)
        guest = await studio.add_viewer(video)
        await trio.sleep(1)
        successor = await studio.open_connection(add_host(net))
        successor.add_transceiver("video", direction="recvonly")
        await connect(successor, guest.near)
        screen = Screen(None, None)
        studio.nursery.start_soon(screen.run, await successor.accept_track())
        await trio.sleep(2)
        assert screen.frames[0].frame.keyframe and screen.is_decodable()
        assert screen.frames[-1].number > 40


async def test_a_pause_and_a_change_of_source_leave_one_stream_without_gaps(net):
    async with open_studio(net) as studio:
        (_, first), (_, sound) = studio.add_camera(PLAIN), studio.add_microphone()
        _, second = studio.add_camera({None: (100_000, 320)})
        guest = await studio.add_viewer(first, sound)
        picture, voice = guest.screens
        await trio.sleep(1)
        for paused in (True, False):
            for screen in guest.screens:
                screen.subscription.set_paused(paused)
            await trio.sleep(0.6)
            began = await sleep(0.5)
            assert bool(picture.since(began)) == bool(voice.since(began)) == (not paused)
        picture.subscription.set_source(second)
        assert picture.subscription.publication is second
        await trio.sleep(1)
        second.close()
        assert not picture.subscription.sending
        picture.subscription.set_source(first)
        await trio.sleep(1)
        assert picture.widths() == [640, 320, 640] and picture.is_decodable()
        assert [each.packets_lost for each in guest.far.get_stats().inbound_rtp] == [0, 0]


async def test_a_publisher_can_watch_itself_and_its_track_can_still_be_read(net):
    async with open_studio(net) as studio:
        guest, (sender,), (video,) = await studio.add_publisher("video")
        track = guest.near.transceivers[0].remote_track
        screen = Screen(studio.router.subscribe(video, guest.near.add_track("video")), None)
        await connect(guest.near, guest.far)
        studio.nursery.start_soon(screen.run, await guest.far.accept_track())
        studio.start(Camera(sender, PLAIN))
        await trio.sleep(1)
        assert await returns(track.frames.receive)
        await trio.sleep(1)
        assert len(screen.frames) > 25 and screen.is_decodable()
        guest.far.close()
        assert await returns(video.wait_ended) and video.ended
        assert studio.router.publish(track).ended


async def test_each_publisher_has_a_stream_and_its_own_lip_sync(net, caplog):
    async def film_late(sender, delay):
        for number in range(1000):
            await trio.sleep(0.1)
            data, moment = b"\x10" + bytes(9), trio.current_time() - delay
            sender.send_frame(EncodedFrame(data=data, timestamp=number * 9000, captured_at=moment))

    async with open_studio(net) as studio:
        delays, publications = (0.0, 0.4), []
        for delay in delays:
            _, (audio, video), published = await studio.add_publisher("audio", "video")
            studio.start(Microphone(audio))
            studio.nursery.start_soon(film_late, video, delay)
            publications += published
        screens = (await studio.add_viewer(*publications)).screens
        await trio.sleep(4)
        streams = [screen.track.stream_ids for screen in screens]
        assert streams[0] == streams[1] != streams[2] == streams[3]
        lags = [each.frames[-1].time - each.frames[-1].frame.captured_at for each in screens]
        assert [lags[1] - lags[0], lags[3] - lags[2]] == pytest.approx(delays, abs=0.02)
    assert "default stream" not in caplog.text


async def test_the_speaker_is_who_talks_and_not_who_coughs_or_hums(net):
    async with open_studio(net) as studio:
        (ann, anns), (bob, bobs), _ = [studio.add_microphone(level) for level in (127, 127, 50)]
        heard = []

        async def watch():
            async for speaker in studio.router.watch_speaker():
                heard.append(speaker)

        studio.nursery.start_soon(watch)
        script = [(127, 127, 2, []), (30, 127, 1, [anns]), (127, 10, 0.2, []), (127, 127, 2, [])]
        script += [(30, 30, 2, []), (127, 30, 1, [bobs]), (20, 33, 1, [anns])]
        for ann.level, bob.level, seconds, expected in script:
            await trio.sleep(seconds)
            assert heard == expected
            heard.clear()
        assert await anext(studio.router.watch_speaker()) is anns
        anns.close()
        await trio.sleep(0.5)
        assert heard == [None, bobs]


async def test_closing_leaves_nothing_behind(net):
    async with open_studio(net) as studio:
        _, (sender,), (video,) = await studio.add_publisher("video")
        studio.start(Camera(sender, PLAIN))
        guest = await studio.add_guest()
        out = guest.near.add_track("video")
        await connect(guest.near, guest.far)
        track = await guest.far.accept_track()
        await trio.sleep(1)
        tasks = task_names()
        async with sfu.open_router() as router:
            publication = router.publish(video_track := studio.tracks[0])
            source, local = router.add_source("audio")
            subscription, speakers = router.subscribe(publication, out), router.watch_speaker()
            assert await returns(track.packets.receive)
        assert publication.ended and local.ended and not video_track.ended
        assert [each async for each in speakers] == []
        with pytest.raises(ClosedError):
            await source.wait_keyframe_request()
        with pytest.raises(ClosedError):
            router.publish(video_track)
        await drain(track.packets)
        assert task_names() == tasks
        again = studio.router.subscribe(video, out)
        assert await returns(track.packets.receive)
        guest.near.close()
        left = [weakref.ref(each) for each in (router, publication, subscription, again)]
        del router, publication, subscription, again, source, local, speakers
        await trio.sleep(0.2)
        gc.collect()
        assert [each() for each in left] == [None] * 4


async def test_mistakes_are_named(net, caplog):
    async with open_studio(net) as studio, sfu.open_router() as other:
        router, connection = studio.router, (await studio.add_guest()).near
        (source, video), (_, audio) = (
            router.add_source("video", rids=["a"]),
            other.add_source("audio"),
        )
        sender = connection.add_track("video")
        subscription = router.subscribe(video, sender)
        frame = EncodedFrame(data=b"\1", timestamp=0, rid="a")
        for error, mistake in [
            (InvalidStateError, lambda: router.subscribe(video, sender)),
            (InvalidStateError, lambda: other.subscribe(other.add_source("video")[1], sender)),
            (ValueError, lambda: router.subscribe(video, connection.add_track("audio"))),
            (ValueError, lambda: router.subscribe(audio, connection.add_track("audio"))),
            (ValueError, lambda: subscription.set_max_size(width=0)),
            (ValueError, lambda: router.add_source("text")),
            (ValueError, lambda: router.add_source("audio", rids=["a"])),
            (ValueError, lambda: router.add_source("video", codecs=DEFAULT_CODECS[:1])),
            (ValueError, lambda: source.send_frame(attrs.evolve(frame, rid="b"))),
            (TypeError, lambda: source.send_frame(attrs.evolve(frame, data="text"))),
            (TypeError, lambda: router.publish(sender)),
            (TypeError, lambda: subscription.set_source(source)),
        ]:
            with pytest.raises(error):
                mistake()
        source.send_frame(attrs.evolve(frame, codec=source.codecs[-1]))
        assert "Annex B" in caplog.text
        sender.transceiver.stop()
        assert not router.subscribe(video, sender).sending


@pytest.mark.parametrize("how", ["leaves", "is closed"])
async def test_the_router_goes_on_after_a_watched_video_ends(net, how):
    async with open_studio(net) as studio:
        guest, (sender,), (video,) = await studio.add_publisher("video")
        studio.start(Camera(sender, PLAIN))
        viewer = await studio.add_viewer(video, studio.add_camera(PLAIN)[1])
        await sleep(2)
        guest.far.close() if how == "leaves" else video.close()
        await video.wait_ended()
        await studio.add_viewer(video)
        assert viewer.screens[1].longest_freeze(await sleep(2)) < 0.2
