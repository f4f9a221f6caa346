"""IVF and Ogg files that a release wrote open whole in every later one.

``data/released/<commit>-<codec>.<suffix>`` is what that release wrote for some frames, and
``<commit>-frames.json`` describes the frames that it read back. At a release, add its files with
``python -m tests.test_released_files <commit>``.
"""

import json
import sys
import zlib
from pathlib import Path

import attrs
import pytest
import trio

from trio_rtc import media

RELEASED = Path(__file__).parent / "data" / "released"
FILES = sorted(file for file in RELEASED.iterdir() if file.suffix in (".ivf", ".ogg"))


async def describe_frames(file):
    opener = media.open_ivf_reader if file.suffix == ".ivf" else media.open_ogg_reader
    async with opener(file) as reader:
        return [
            f"{frame.codec.mime_type} {frame.timestamp} {frame.keyframe} {zlib.crc32(frame.data)}"
            async for frame in reader
        ]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
async def test_a_file_that_a_release_wrote_opens_whole(file):
    commit = file.name.partition("-")[0]
    expected = json.loads((RELEASED / f"{commit}-frames.json").read_text())
    assert await describe_frames(file) == expected[file.name]


def test_every_release_has_both_kinds_of_file():
    for release in RELEASED.glob("*.txt"):
        found = {file.suffix for file in FILES if file.name.startswith(release.stem)}
        assert found == {".ivf", ".ogg"}


async def write_files(commit):
    from .media import samples

    sound = samples.encode_audio(samples.voice(1.2), b="8000")  # over a second makes two pages
    first = samples.opus_frames()[0]
    opus = [attrs.evolve(first, data=data, timestamp=960 * n) for n, data in enumerate(sound)]
    streams = {"opus.ogg": (media.open_ogg_writer, opus[:5] + opus[8:])}
    for name in ("VP8", "VP9", "AV1", "H264"):
        frames = samples.coded_frames(name, 0, 11, (64, 64))
        streams[f"{name.lower()}.ivf"] = media.open_ivf_writer, frames[:3] + frames[10:]
    described = {}
    for name, (opener, frames) in streams.items():
        async with opener(file := RELEASED / f"{commit}-{name}") as writer:
            for frame in frames:
                await writer.send(frame)
        described[file.name] = await describe_frames(file)
    (RELEASED / f"{commit}-frames.json").write_text(json.dumps(described, indent=1) + "\n")


if __name__ == "__main__":
    trio.run(write_files, sys.argv[1])
