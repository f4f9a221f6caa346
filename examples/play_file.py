"""Play a file, or anything else that FFmpeg opens, to each browser that asks.

It is sent without transcoding when the browser accepts its codecs.
"""

import argparse
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import serving
import trio

from trio_rtc import media
from trio_rtc.whip import Request


async def watch(args: argparse.Namespace, request: Request) -> None:
    # Tracks of one stream are played in sync.
    audio = request.connection.add_track("audio")
    video = request.connection.add_track("video")
    await request.accept()
    try:
        await media.play_file(args.source, audio=audio, video=video, live=args.live)
    except (OSError, media.MediaFileError) as error:
        print(error, file=sys.stderr)
    await trio.sleep(0.5)  # Let the browser show what it has buffered.


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("source", help="a file or a URL, such as film.mp4 or rtsp://camera/live")
    parser.add_argument("--live", action="store_true", help="the source keeps its own pace")
    args = parser.parse_args()
    if not find_spec("av"):
        raise SystemExit("This example needs the extra 'av': pip install 'trio-rtc[av]'")
    if ":" not in args.source and not Path(args.source).exists():
        parser.error(f"there is no file {args.source}")
    serving.run(args, "play_file.html", {"/watch": partial(watch, args)})
