"""Pipecat's own page and client in Chromium, judged by what it and the pipeline hear and see."""

import time

import pytest
from pipecat.frames import frames
from pipecat.processors.frameworks.rtvi import RTVIClientMessageFrame, RTVIServerMessageFrame
from pipecat.transports.base_transport import VideoInSourceParams

from tests.interop.web import EXAMPLES, open_server
from tests.lab.waiting import eventually

from .bots import Puppet, speech
from .stock_client import StockClient, open_bot_server

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
VIDEO = {
    "video_in_enabled": True,
    "video_in_sources": {"camera": VideoInSourceParams(), "screenVideo": VideoInSourceParams()},
    "video_out_enabled": True,
    "video_out_width": 192,
    "video_out_height": 108,
    "video_out_framerate": 10,
}


@pytest.fixture
async def browser(open_browser):
    return await open_browser("chromium")


def picture(colour):
    return frames.OutputImageRawFrame(bytes(colour) * 64 * 36, (64, 36), "RGB")


async def check_everything(server, bot, client, pitch, colour):
    """Sound, pictures and messages, each way."""
    await client.do(f"rig.say({pitch})")
    await eventually(lambda: bot.hears() == pitch)
    server.do(bot.worker.queue_frames([picture(colour), *speech(2 * pitch, 1)]))
    await client.wait_to_hear(2 * pitch)
    await client.wait_to_see((192, 108), colour)

    bot.seen.clear()
    await eventually(lambda: bot.sees("camera") == ((160, 120), RED))
    message = {"label": "rtvi-ai", "type": "client-message", "id": "1", "data": {"t": str(pitch)}}
    await client.page.call("message => rig.transport.sendMessage(message)", message)
    (frame,) = await eventually(lambda: bot.frames(RTVIClientMessageFrame))
    assert frame.type == str(pitch)
    assert message in bot.messages
    await client.do("rig.messages.length = 0")
    server.do(bot.worker.queue_frame(RTVIServerMessageFrame({"naïve": pitch})))
    assert (await client.wait_for_message("server-message"))["data"] == {"naïve": pitch}


@pytest.mark.parametrize("mode", ["#whole-offer", "#trickle"])
async def test_a_call_lasts_through_renegotiation_and_reconnection(browser, mode):
    async with open_bot_server(bot := Puppet(**VIDEO)) as server:
        client = await StockClient.open(browser, server.url + mode)
        await client.do("rig.transport.enableCam(true)")
        await check_everything(server, bot, client, 300, GREEN)

        await client.do("rig.transport.enableScreenShare(true)")
        await eventually(lambda: bot.sees("screenVideo") == ((320, 180), BLUE))
        await client.do("rig.transport.enableScreenShare(false)")
        await eventually(lambda: not bot.call.is_sending("screenVideo"))

        before = await client.do("rig.transport.pc.remoteDescription.sdp")
        server.loop.call_soon_threadsafe(bot.call.ask_to_renegotiate)
        await client.page.wait_for("old => rig.transport.pc.remoteDescription.sdp != old", before)
        await check_everything(server, bot, client, 400, BLUE)

        await client.wait_for_page_to_play()
        for _ in range(2):  # This is what the client does by itself when ICE fails.
            await client.do("(rig.devices.renew(), rig.transport.attemptReconnection(true))")
            await client.wait_for_page_to_play()
        await check_everything(server, bot, client, 500, GREEN)
        assert bot.event_names == ["connected"]

        await client.press("Disconnect")
        await eventually(lambda: bot.finished, seconds=5)
        assert bot.event_names == ["connected", "disconnected"]
        assert client.page.errors == []


async def test_speaking_frames_follow_the_sound_and_an_interruption_stops_it(browser):
    async with open_bot_server(bot := Puppet()) as server:
        client = await StockClient.open(browser, server.url)
        await client.page.wait_for("() => rig.heard.length > 50")
        server.do(bot.worker.queue_frames(speech(600, 2)))
        await client.wait_for_message("bot-stopped-speaking")
        await client.wait_for_silence()
        heard = await client.heard(600)
        (started,) = bot.times(frames.BotStartedSpeakingFrame)
        (stopped,) = bot.times(frames.BotStoppedSpeakingFrame)
        print(f"heard {heard[0] - started:.2f} s after the start, {heard[-1] - stopped:.2f} stop")
        assert len(heard) > 170
        # The frames are timed as they travel up the pipeline, so the sound may beat them.
        assert abs(heard[0] - started) < 0.6
        assert abs(heard[-1] - stopped) < 0.6

        server.do(bot.worker.queue_frames(speech(900, 20)))
        await client.wait_to_hear(900, 1)
        interrupted = time.time()
        server.do(bot.worker.queue_frame(frames.InterruptionFrame()))
        await client.wait_for_silence()
        delay = (await client.heard(900))[-1] - interrupted
        print(f"silent {delay:.2f} s after the interruption")
        assert delay < 0.6
        server.do(bot.worker.queue_frames(speech(1200, 0.5)))
        await client.wait_to_hear(1200)


@pytest.mark.parametrize("how", ["end", "cancel"])
async def test_only_an_end_frame_lets_the_last_words_play(browser, how):
    async with open_bot_server(bot := Puppet()) as server:
        client = await StockClient.open(browser, server.url)
        await client.page.wait_for("() => rig.heard.length > 50")
        server.do(bot.worker.queue_frames([*speech(600, 2), *speech(900, 0.2)]))
        await client.wait_to_hear(600)
        server.do(bot.worker.stop_when_done() if how == "end" else bot.worker.cancel())
        await client.page.wait_for("() => rig.transport.state == 'disconnected'", seconds=6)
        await eventually(lambda: bot.finished)
        if how == "end":
            assert len(await client.heard(900)) >= 15
        else:
            assert len(await client.heard(600)) < 100
            assert await client.heard(900) == []
        assert bot.event_names == ["connected"]


async def test_a_reloaded_page_ends_its_call_at_once_and_frees_its_place(browser):
    bots = [Puppet(), Puppet()]
    waiting = iter(bots)
    async with open_bot_server(lambda call: next(waiting)(call), max_calls=1) as server:
        client = await StockClient.open(browser, server.url)
        await client.page.command("Page.reload")
        await eventually(lambda: bots[0].finished, seconds=5)
        assert bots[0].event_names == ["connected", "disconnected"]
        await client.connect()
        assert bots[1].event_names == ["connected"]


async def test_a_browser_that_is_killed_is_noticed(browser):
    async with open_bot_server(bot := Puppet(), reconnect_time=0.1) as server:
        await StockClient.open(browser, server.url)
        browser.close()
        await eventually(lambda: bot.finished, seconds=15)
        assert bot.event_names == ["connected", "disconnected"]


async def test_the_example_chimes_repeats_mirrors_and_ends_on_ctrl_c(browser, tmp_path):
    async with open_server(tmp_path, EXAMPLES / "pipecat_bot.py") as server:
        client = await StockClient.open(browser, server.url)
        await client.wait_to_hear(660)
        await client.do("rig.say(400)")
        await client.wait_for_message("user-started-speaking")
        await client.do("new Promise(done => setTimeout(done, 600)).then(() => rig.say(0))")
        await client.wait_to_hear(400, 0.4)
        await client.do("rig.transport.enableCam(true)")
        await client.wait_to_see((640, 480), RED)
        await server.interrupt()
        await client.page.wait_for("() => rig.transport.state == 'disconnected'", seconds=3)
        assert "WARNING" not in server.output() and "ERROR" not in server.output()
