"""The transport in a real pipeline, in real time, with a client on the virtual network."""

import ast
import asyncio
import importlib.util
import time
from pathlib import Path

import numpy as np
import pytest
from pipecat.audio.mixers.base_audio_mixer import BaseAudioMixer
from pipecat.frames import frames
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams, VideoInSourceParams
from pipecat.utils.base_object import BaseObject

from examples import pipecat_webrtc
from tests.aio.loops import in_real_time
from trio_rtc import aio

from .bots import Puppet, colour_of, pitch_of, speech, tone, until
from .site import open_site


async def record(client):
    """All that the client hears, at 16 kHz, until the bot hangs up."""
    track = client.connection.transceivers[0].remote_track
    async with aio.media.open_audio_decoder(track, sample_rate=16_000) as ear:
        return np.concatenate([frame.to_ndarray()[0] async for frame in ear])


def seconds_of(pitch, sound):
    pieces = sound[: len(sound) // 800 * 800].reshape(-1, 800)
    return sum(pitch_of(piece, 16_000) == pitch for piece in pieces) / 20


def test_it_needs_neither_aiortc_nor_a_private_name():
    assert importlib.util.find_spec("aiortc") is None
    params = TransportParams()
    bases = {
        "input": BaseInputTransport(params),
        "output": BaseOutputTransport(params),
        "transport": BaseObject(),
    }
    for path in Path(pipecat_webrtc.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        own |= {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
        used = {node.attr for node in attributes}
        used |= {node.name for node in nodes if isinstance(node, ast.alias)}
        assert {name for name in used - own if name.startswith("_")} == set(), path
        overridden = own.intersection(dir(bases.get(path.stem))) - {"__init__"}
        assert {name for name in overridden if name.startswith("_")} == set(), path


@pytest.mark.parametrize(("rate", "channels"), [(8_000, 1), (44_100, 2)])
@in_real_time
async def test_sound_goes_both_ways_at_the_rates_of_the_pipeline(rate, channels):
    bot = Puppet(rates=(rate, rate), audio_in_channels=channels)
    async with open_site(bot) as site:
        client = await site.connect(kinds=["audio"])
        recording = asyncio.create_task(record(client))
        async with aio.media.open_audio_encoder(client.senders[0]) as voice:
            await voice.send_pcm(tone(300, 1), sample_rate=24_000)
            await until(lambda: bot.hears(channels - 1) == 300)
        await bot.worker.queue_frames([*speech(500, 1, 22_050), frames.EndFrame()])
        assert seconds_of(500, await recording) == pytest.approx(1, abs=0.15)
        heard = bot.frames(frames.InputAudioRawFrame)
        assert {(each.sample_rate, each.num_channels) for each in heard} == {(rate, channels)}


@in_real_time
async def test_what_is_said_before_the_client_connects_is_not_lost():
    hello = frames.OutputTransportMessageUrgentFrame({"hello": 1})
    bot = Puppet(first=[hello, *speech(500, 1), frames.EndFrame()])
    async with open_site(bot) as site:
        client = await site.add_client()
        response = await client.offer()
        await until(lambda: bot.frames(frames.EndFrame))
        await asyncio.sleep(0.5)
        await client.accept(response)
        assert seconds_of(500, await record(client)) == pytest.approx(1, abs=0.15)
        assert await client.receive() == {"hello": 1}
        await until(lambda: bot.finished)
        assert bot.event_names == ["connected"]


@in_real_time
async def test_an_interruption_spares_sound_that_is_marked_so():
    async with open_site(bot := Puppet()) as site:
        recording = asyncio.create_task(record(await site.connect()))
        said = speech(500, 1)
        said[1].interruptible = False
        await bot.worker.queue_frames(said)
        await until(lambda: bot.frames(frames.BotStartedSpeakingFrame))
        for _ in range(5):
            await asyncio.sleep(0.1)
            await bot.worker.queue_frame(frames.InterruptionFrame())
        await asyncio.sleep(0.2)
        await bot.worker.queue_frame(frames.EndFrame())
        assert seconds_of(500, await recording) == pytest.approx(1, abs=0.15)


@in_real_time
async def test_shutting_down_does_not_wait_for_the_last_words():
    async with open_site(bot := Puppet()) as site:
        recording = asyncio.create_task(record(await site.connect()))
        await bot.worker.queue_frames([*speech(500, 8), frames.EndFrame()])
        await until(lambda: bot.frames(frames.BotStartedSpeakingFrame))
        await asyncio.sleep(0.3)
    assert 0 < seconds_of(500, await recording) < 1
    assert bot.finished


@in_real_time
async def test_the_last_messages_come_before_the_news_that_the_client_left():
    async with open_site(bot := Puppet()) as site:
        client = await site.connect()
        await until(lambda: bot.events)
        sent = [{"label": "rtvi-ai", "type": "client-message", "id": "1", "data": {"t": "a"}}] * 200
        for message in sent:
            await client.send(message)
        await client.connection.aclose()
        await until(lambda: bot.finished)
        assert bot.events == [("connected", client.pc_id), ("disconnected", 200)]
        assert bot.messages == sent
        assert len(bot.frames(frames.ClientConnectedFrame)) == 1


@in_real_time
async def test_a_handler_may_fail_and_another_may_disconnect_the_client(logged):
    async with open_site(bot := Puppet()) as site:
        client = await site.connect()
        await until(lambda: bot.events)
        bot.transport.add_event_handler("on_app_message", lambda *_: 1 / 0)
        bot.transport.add_event_handler("on_app_message", lambda *_: bot.call.disconnect())
        await client.send(
            {"label": "rtvi-ai", "type": "client-message", "id": "", "data": {"t": ""}}
        )
        assert (await client.receive())["message"] == {"type": "peerLeft"}
        await until(lambda: bot.finished)
        assert bot.event_names == ["connected", "disconnected"]
    assert "ZeroDivisionError" in logged.pop()


@in_real_time
async def test_a_bot_whose_client_never_connects_is_told_even_while_it_waits_to_speak():
    async with open_site(bot := Puppet(first=speech(500, 5)), connect_time=0.5) as site:
        await (await site.add_client()).offer()
        await until(lambda: bot.finished, 4)
        assert bot.event_names == ["disconnected"]


@in_real_time
async def test_a_bot_that_starts_after_its_client_has_gone_is_told():
    bot = Puppet(video_out_enabled=True, video_in_enabled=True)

    async def late(call):
        await until(lambda: call.is_over)
        await bot(call)

    async with open_site(late) as site:
        await (await site.connect()).connection.aclose()
        await until(lambda: bot.finished)
        assert bot.event_names == ["connected", "disconnected"]


@in_real_time
async def test_a_client_with_no_media_can_still_talk(logged):
    unsendable = frames.OutputTransportMessageFrame({"a set": {1}})
    first = [*speech(500, 5), unsendable, frames.OutputTransportMessageFrame({"n": 1})]
    async with open_site(Puppet(first=first, video_out_enabled=True)) as site:
        assert await (await site.connect(kinds=[])).receive() == {"n": 1}
    assert logged and all("as JSON" in line for line in logged)
    logged.clear()


class Hum(BaseAudioMixer):
    mixed = 0

    async def start(self, sample_rate):
        pass

    async def stop(self):
        pass

    async def process_frame(self, frame):
        pass

    async def mix(self, audio):
        self.mixed += len(audio) / 2 / 24_000
        return audio


@in_real_time
async def test_a_mixer_keeps_to_real_time_even_if_the_client_will_not_listen():
    async with open_site(Puppet(audio_out_mixer=(hum := Hum()))) as site:
        client = await site.add_client()
        client.connection.transceivers[0].set_direction("sendonly")
        await client.connect()
        await until(lambda: hum.mixed)
        began = time.monotonic()
        await until(lambda: hum.mixed > 0.5)
        assert time.monotonic() - began > 0.25


async def film(sender, colour):
    async with aio.media.open_video_encoder(sender) as camera:
        for _ in range(600):
            await camera.send(np.full((48, 64, 3), colour, np.uint8))
            await asyncio.sleep(1 / 30)


@in_real_time
async def test_pictures_come_at_the_rate_asked_for_or_on_request():
    bot = Puppet(
        video_in_enabled=True, video_in_sources={"camera": VideoInSourceParams(framerate=4)}
    )
    results = []

    async def ask(source):
        async def note(result):
            results.append(result["error"])

        request = frames.UserImageRequestFrame("", "What?", True, source, result_callback=note)
        await bot.worker.queue_frame(request)
        return request

    async with open_site(bot) as site, asyncio.TaskGroup() as tasks:
        client = await site.connect()
        camera = tasks.create_task(film(client.senders[1], (255, 0, 0)))
        screen = tasks.create_task(film(client.senders[2], (0, 0, 255)))
        await until(lambda: len(bot.times(frames.UserImageRawFrame)) >= 6)
        times = bot.times(frames.UserImageRawFrame)
        assert times[5] - times[0] > 0.9
        assert not bot.sees("screenVideo")

        request = await ask("screenVideo")
        assert await until(lambda: bot.sees("screenVideo")) == ((64, 48), (0, 0, 255))
        (picture,) = (each for each in bot.frames(frames.UserImageRawFrame) if each.request)
        assert (picture.request, picture.text, picture.user_id) == (request, "What?", client.pc_id)

        camera.cancel()
        screen.cancel()
        await asyncio.sleep(0.5)
        await ask("camera")
        await ask("screenVideo")
        await ask("periscope")
        await until(lambda: results)
        off = {"type": "trackStatus", "receiver_index": 2, "enabled": False}
        await client.send({"type": "signalling", "message": off})
        await until(lambda: len(results) == 2)
        client.connection.close()
        await until(lambda: len(results) == 3)
        assert [each.split()[-1] for each in results] == ["periscope.", "screenVideo.", "camera."]


@pytest.mark.parametrize(
    ("mode", "pixel", "colour"),
    [("RGBA", [0, 255, 0, 255], (0, 255, 0)), ("L", [255], (255, 255, 255))],
)
@in_real_time
async def test_pictures_go_out_in_other_formats_than_rgb(mode, pixel, colour):
    picture = frames.OutputImageRawFrame(bytes(pixel) * 64 * 48, (64, 48), mode)
    bot = Puppet(first=[picture], video_out_enabled=True, video_out_width=64, video_out_height=48)
    async with open_site(bot) as site, asyncio.timeout(20):
        track = (await site.connect()).connection.transceivers[1].remote_track
        async with aio.media.open_video_decoder(track) as eye:
            assert colour_of((await eye.receive()).to_ndarray(format="rgb24")[9, 9]) == colour
