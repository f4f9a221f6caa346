"""Record each browser's camera and microphone to a file, without transcoding where possible."""

import argparse
import secrets
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import serving

from trio_rtc import media
from trio_rtc.whip import HttpError, Request


async def record(args: argparse.Namespace, request: Request) -> None:
    if sorted(each.kind for each in request.connection.transceivers) != ["audio", "video"]:
        raise HttpError(422, "send one audio and one video track")
    await request.accept()
    tracks = [await request.connection.accept_track() for _ in range(2)]
    audio, video = sorted(tracks, key=lambda track: track.kind)
    path = args.folder / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.{args.format}"
    print(f"Recording to {path}", flush=True)
    try:
        await media.record_file(path, audio=audio, video=video)
    finally:  # The file is whole even when a hang-up or Ctrl-C cancels this.
        print(f"Finished {path}", flush=True)


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("--folder", type=Path, default=Path(), help="where the files go")
    parser.add_argument("--format", choices=["webm", "mp4"], default="webm")
    args = parser.parse_args()
    if not find_spec("av"):
        raise SystemExit("This example needs the extra 'av': pip install 'trio-rtc[av]'")
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    serving.run(args, "record_file.html", {"/record": partial(record, args)})
