"""Loading modules reads files, which would hold up a call that is under way."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys, threading, trio, trio_rtc
from trio_rtc import media, testing

class Watcher:
    def find_spec(name, *_):
        if name.startswith("trio_rtc.media.") and threading.get_ident() == trio_thread:
            print(name)

async def main():
    async with (
        testing.open_virtual_network() as net,
        trio_rtc.open_peer_connection(network=net.add_host()) as a,
        trio_rtc.open_peer_connection(network=net.add_host()) as b,
    ):
        audio, video = a.add_track("audio"), a.add_track("video")
        await testing.connect(a, b)
        heard, seen = await b.accept_track(), await b.accept_track()
        sys.meta_path.insert(0, Watcher)
        async with (
            media.open_audio_decoder(heard),
            media.open_audio_encoder(audio),
            media.open_video_decoder(seen),
            media.open_video_encoder(video),
        ):
            pass
        for call in (media.play_file(ABSENT, video=video), media.record_file(ABSENT, video=seen)):
            try:
                await call
            except FileNotFoundError:
                print("absent")

trio_thread, ABSENT = threading.get_ident(), sys.argv[1]
trio.run(main)
"""


@pytest.mark.slow
def test_no_module_is_loaded_on_trios_thread(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "absent" / "call.mp4"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True, timeout=60)
    assert output.split() == ["absent", "absent"]
