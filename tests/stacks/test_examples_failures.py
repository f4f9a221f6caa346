"""What single examples say and do when a call, a device or a file fails."""

import errno
import os
import shutil
from pathlib import Path

import trio_rtc
from tests.interop.web import EXAMPLES, open_server
from tests.lab.firewall import dropping
from tests.lab.requirements import require_program
from tests.lab.waiting import eventually
from tests.media import samples

from .example_page import open_rigged

STATS = "() => [...document.querySelectorAll('dd')].map(value => value.textContent)"
SOUND_FOR_VIDEO = """() => {
  rig.capture = navigator.mediaDevices.getUserMedia;
  navigator.mediaDevices.getUserMedia = () => rig.capture({audio: true});
}"""
SEND_NOTHING = """() => {
  const {addTrack} = RTCPeerConnection.prototype;
  RTCPeerConnection.prototype.addTrack = function (...both) {
    const sender = addTrack.apply(this, both);
    sender.replaceTrack(null);
    sender.__defineGetter__("track", () => both[0]);
  };
}"""


async def test_echo_runs_without_the_examples_and_shows_nothing_stale(
    open_browser, tmp_path, monkeypatch
):
    # `python -m` takes the package from the current folder.
    shutil.copytree(Path(trio_rtc.__file__).parent, tmp_path / "trio_rtc")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    async with open_rigged(await open_browser("chromium"), tmp_path, "echo") as (server, page):
        blank = await page.call(STATS)
        for faults, words in (
            ({"audio": "NotAllowedError", "video": "NotAllowedError"}, "Only chat is echoed"),
            ({"video": "NotReadableError"}, "sound and chat are echoed. Your camera could not"),
            ({"audio": "NotFoundError"}, "video and chat are echoed. No microphone was found"),
        ):
            await page.break_devices(**faults)
            await page.connect()
            await page.is_told(words)
            await page.click(page.stop)
        await page.break_devices()
        await page.connect()
        assert await page.notice() == ""
        await eventually(lambda: page.call(STATS), lambda values: blank[0] not in values[2:])
        await page.click(page.stop)
        assert await page.call(STATS) == blank
        await page.call("() => navigator.__defineGetter__('mediaDevices', () => undefined)")
        await page.connect()
        await page.is_told("only on localhost or over HTTPS")
        await server.interrupt()


async def test_a_blocked_path_and_a_crash_are_told_apart_and_can_be_retried(open_browser, tmp_path):
    require_program("nft")
    async with open_rigged(await open_browser("chromium"), tmp_path, "dtmf") as (server, page):
        with dropping("meta l4proto udp"):
            await page.click(page.start)
            await page.wait_for("() => !!pc.remoteDescription")
            await page.run_out_of_time()
        await page.is_told("A firewall may be blocking")
        await page.is_at_rest()
        await page.connect()
    await page.run_out_of_time()
    await page.is_told("connection to the server was lost")
    await page.is_at_rest()
    async with open_server(tmp_path, EXAMPLES / "chat.py", port=server.port):
        await page.click(page.start)
        await page.is_told("running something else now")
    async with open_server(tmp_path, EXAMPLES / "dtmf.py", port=server.port):
        await page.connect()
        assert await page.notice() == ""


async def test_a_recording_that_fails_or_is_empty_says_so_and_the_server_goes_on(
    open_browser, tmp_path
):
    browser, folder = await open_browser("chromium"), tmp_path / "films"
    folder.mkdir()
    async with open_rigged(browser, tmp_path, "record_file", "--folder", folder) as (server, page):
        folder.rmdir()
        await page.click(page.start)
        await page.is_told(f"failed: {os.strerror(errno.ENOENT)}. Nothing was saved.")
        await page.is_at_rest()
        folder.mkdir()
        await page.call(SEND_NOTHING)
        await page.connect()
        await page.is_told("Recording to")
        await page.click(page.stop)
        await page.is_told("Nothing was recorded")
        await page.is_at_rest()
        await server.interrupt()
    assert server.output().count("Failed to record") == 2
    assert "Finished" not in server.output()
    assert list(folder.iterdir()) == []


async def test_a_damaged_source_and_the_end_of_one_without_video_are_told(open_browser, tmp_path):
    browser, source = await open_browser("chromium"), tmp_path / "film.webm"
    source.write_text("This is no film.")
    async with open_rigged(browser, tmp_path, "play_file", source) as (server, page):
        await page.click(page.start)
        await page.is_told("could not be played")
        await page.is_at_rest()
        samples.write_file(str(source), video=None, audio="libopus", seconds=1)
        await page.call("() => { remote.onplaying = () => (rig.hasPlayed = true) }")
        await page.click(page.start)
        await page.is_told("That was the end")
        assert await page.call("() => rig.hasPlayed")
        await server.interrupt()


async def test_an_error_in_a_handler_ends_one_call_and_not_the_server(open_browser, tmp_path):
    browser = await open_browser("chromium")
    async with open_rigged(browser, tmp_path, "video_filter") as (server, page):
        await page.call(SOUND_FOR_VIDEO)
        await page.click(page.start)
        await eventually(lambda: "a call has failed" in server.output())
        await page.click(page.stop)
        await page.is_at_rest()
        await page.call("() => { navigator.mediaDevices.getUserMedia = rig.capture }")
        await page.connect()
        await page.wait_for("() => document.querySelector('#remote').videoWidth > 0")
        server.forget_output()
        await server.interrupt()
