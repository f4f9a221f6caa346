"""A call from the wrong thread or the wrong event loop names the remedy, and changes nothing."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import trio

import trio_rtc
from trio_rtc import media, sfu
from trio_rtc.testing import connect

from ..lab.peers import add_host, open_connected_pair


def in_a_thread(function):
    """Trio waits meanwhile, so that nothing else can change."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def calls_of(thing):
    """Each public method, with None for each argument that it needs."""
    for name, method in inspect.getmembers(type(thing), inspect.isfunction):
        if not name.startswith("_") or name == "__anext__":
            _, *parameters = inspect.signature(method).parameters.values()
            needed = [each for each in parameters if each.default is each.empty]
            keywords = {each.name: None for each in needed if each.kind is each.KEYWORD_ONLY}
            yield partial(method, thing, *[None] * (len(needed) - len(keywords)), **keywords)


async def test_no_method_works_from_another_thread(net):
    async with (
        open_connected_pair(net) as pair,
        trio_rtc.open_ice_agent(role="controlling", network=add_host(net)) as agent,
        sfu.open_router() as router,
    ):
        sender = pair.a.add_track("video")
        await connect(pair.a, pair.b)
        track = await pair.b.accept_track()
        publication = router.publish(track.clone())
        things = [net, pair.a, pair.channel_a, agent, sender, sender.transceiver, track]
        things += [track.frames, pair.a.watch_state(), pair.a.local_candidates()]
        things += [router, publication, router.subscribe(publication, sender)]
        things.append(router.watch_speaker())
        before = pair.a.get_stats(), pair.a.create_offer(), agent.get_stats()
        assert_refused(things)
        assert (pair.a.get_stats(), pair.a.create_offer(), agent.get_stats()) == before


def assert_refused(things):
    for call in (call for thing in things for call in calls_of(thing)):
        is_async = inspect.iscoroutinefunction(call.func)
        with pytest.raises(RuntimeError, match=r"trio\.from_thread"):
            in_a_thread(partial(trio.run, call) if is_async else call)
        if is_async:
            with pytest.raises(RuntimeError, match=r"trio\.from_thread"):
                in_a_thread(lambda call=call: asyncio.run(call()))


async def test_nor_does_one_of_a_codec_or_a_file(net, tmp_path):
    async with open_connected_pair(net) as pair:
        audio, video = pair.a.add_track("audio"), pair.a.add_track("video")
        await connect(pair.a, pair.b)
        async with (
            media.open_audio_encoder(audio) as voice,
            media.open_video_encoder(video) as screen,
            media.open_audio_decoder(await pair.b.accept_track()) as ear,
            media.open_video_decoder(await pair.b.accept_track()) as eye,
            media.open_ivf_writer(tmp_path / "film.ivf") as writer,
        ):
            assert_refused([voice, screen, ear, eye, writer])


async def test_a_refused_message_is_not_sent_and_one_that_is_handed_over_is(net):
    def thread(channel):
        with pytest.raises(RuntimeError):
            channel.send_nowait("refused")
        trio.from_thread.run_sync(channel.send_nowait, "handed over")

    async with open_connected_pair(net) as pair:
        trio.lowlevel.current_clock().autojump_threshold = float("inf")
        await trio.to_thread.run_sync(thread, pair.channel_a)
        trio.lowlevel.current_clock().autojump_threshold = 0
        assert await pair.channel_b.receive() == "handed over"


async def test_any_thread_may_read_a_closed_connection(net):
    async with open_connected_pair(net) as pair:
        pair.a.close()
        assert in_a_thread(pair.a.get_stats) == pair.a.get_stats()
        assert in_a_thread(partial(trio.run, pair.a.wait_ended)) == "closed"
        in_a_thread(pair.a.close)
        with pytest.raises(trio_rtc.ClosedError):
            in_a_thread(partial(pair.channel_a.send_nowait, "late"))
