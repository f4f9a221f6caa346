"""The media examples, each run as a program and driven through its page in Chromium."""

from functools import partial

import pytest

from tests.interop.media_tools import poll
from tests.interop.sound import HEARD_PITCH, SCRIPTED_MICROPHONE
from tests.interop.web import CLOSED, EXAMPLES, keep_screenshot
from tests.lab.waiting import eventually
from tests.media import samples

from .examples import NOTICE, STAT, hear

# The mean grey level of the picture that has come from Python, and its largest colour difference.
REMOTE_PICTURE = """() => {
  const canvas = new OffscreenCanvas(320, 180).getContext("2d");
  canvas.drawImage(document.querySelector("#remote"), 0, 0, 320, 180);
  const {data} = canvas.getImageData(0, 0, 320, 180);
  let [sum, brightest, colour] = [0, 0, 0];
  for (let at = 0; at < data.length; at += 4) {
    sum += data[at + 1];
    brightest = Math.max(brightest, data[at + 1]);
    colour = Math.max(colour, Math.abs(data[at] - data[at + 1]));
  }
  return {mean: sum / (320 * 180), brightest, colour};
}"""

ENDLESS_MODEL = """
import numpy

async def drone(speech):
    second = 8000 * numpy.sin(2 * numpy.pi * 1000 * numpy.arange(16000) / 16000)
    for _ in range(120):
        yield second.astype(numpy.int16)
"""


async def test_the_voice_agent_repeats_each_turn(open_example):
    async with open_example("voice_agent", before=SCRIPTED_MICROPHONE) as (_, page):
        for frequency in (440, 660):
            await page.call("frequency => say(frequency, 1.5)", frequency)
            await hear(page, frequency)
        await keep_screenshot(page, "voice_agent")


async def test_the_voice_agent_takes_a_model_and_can_be_interrupted(open_example, tmp_path):
    (tmp_path / "model.py").write_text(ENDLESS_MODEL)
    options = "--model", "model.py:drone"
    async with open_example("voice_agent", *options, before=SCRIPTED_MICROPHONE) as (_, page):
        await page.call("() => say(440, 0.5)")
        await hear(page, 1000)
        await page.call("() => void say(440, 100)")
        await eventually(partial(page.call, HEARD_PITCH), lambda pitch: pitch == 0, seconds=15)
        await page.click("#stop")


def test_the_voice_agent_is_short():
    assert len((EXAMPLES / "voice_agent.py").read_text().splitlines()) < 100


async def test_the_video_filter_returns_edges(open_example):
    async with open_example("video_filter") as (_, page):
        await poll(partial(page.call, STAT, "framesDecoded"), lambda count: count >= 20)
        picture = await page.call(REMOTE_PICTURE)
        await keep_screenshot(page, "video_filter")
    # The fake camera shows a figure on plain green.
    assert picture["mean"] < 20 < 100 < picture["brightest"]
    assert picture["colour"] < 10


async def test_a_file_is_played(open_example, tmp_path):
    samples.write_file(str(tmp_path / "film.mp4"), video="H264", audio="aac", seconds=15, crf="35")
    async with open_example("play_file", "film.mp4") as (_, page):
        await poll(partial(page.call, STAT, "framesDecoded"), lambda count: count >= 25)
        await hear(page, 440)
        assert await page.call(STAT, "frameWidth") == 160
        assert (await page.call(REMOTE_PICTURE))["mean"] > 20
        await keep_screenshot(page, "play_file")


@pytest.mark.parametrize(("suffix", "ending"), [("webm", "stop"), ("mp4", "Ctrl-C")])
async def test_a_call_is_recorded(open_example, tmp_path, suffix, ending):
    async with open_example("record_file", "--format", suffix) as (server, page):
        await poll(partial(page.call, STAT, "framesSent"), lambda count: count >= 35)
        await keep_screenshot(page, "record_file")
        if ending == "stop":
            await page.click("#stop")
            await page.wait_for(CLOSED)
            await keep_screenshot(page, "record_file-saved")
    (path,) = tmp_path.glob(f"*.{suffix}")
    assert f"Finished {path.name}" in server.output()
    told = {"stop": f"is saved as {path.name}", "Ctrl-C": "terminal says whether the recording"}
    assert told[ending] in await page.call(NOTICE)
    pictures = samples.decode_file(path, "video")
    assert len(pictures) >= 20
    red, green, _ = pictures[-1].to_ndarray(format="rgb24").mean(axis=(0, 1))
    assert green > red + 50
    assert abs(samples.mono(samples.decode_file(path, "audio"))).max() > 1000  # its beep


async def test_keys_are_heard(open_example):
    async with open_example("dtmf") as (server, page):
        await page.wait_for("() => !document.querySelector('#keys').disabled")
        for key in "1100*":
            await page.click(f"button[value='{key}']")
        await page.command("Input.dispatchKeyEvent", type="keyDown", key="#")
        await page.wait_for("() => document.querySelector('#heard').textContent == '1100*#'")
        await keep_screenshot(page, "dtmf")
    assert "Key # for 1" in server.output()
