"""Record each browser's camera and microphone to a file, without transcoding where possible."""

import argparse
import os
import secrets
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import serving
import trio
from notices import Notices

from trio_rtc import ConnectionFailedError, media
from trio_rtc.whip import HttpError, Request


async def record(args: argparse.Namespace, request: Request) -> None:
    if sorted(each.kind for each in request.connection.transceivers) != ["audio", "video"]:
        raise HttpError(422, "send one audio and one video track")
    page = Notices(request)
    await request.accept()
    tracks = [await request.connection.accept_track() for _ in range(2)]
    audio, video = sorted(tracks, key=lambda track: track.kind)
    await page.wait_connected()
    path = args.folder / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.{args.format}"
    print(f"Recording to {path}", flush=True)
    page.say(f"Recording to {path.name}.")
    error = None
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(page.cancel_on_stop, nursery.cancel_scope)
            await media.record_file(path, audio=audio, video=video)
            nursery.cancel_scope.cancel()
    except* ConnectionFailedError:
        pass  # The caller has vanished, but what came before is saved.
    except* Exception as errors:  # noqa: BLE001
        error = errors.exceptions[0]
    finally:  # The file is whole even when a hang-up or Ctrl-C cancels this.
        saved, text = report(path, error)
    await page.say_last(text, failed=not saved)


def report(path: Path, error: BaseException | None) -> tuple[bool, str]:
    """Print how it went. Returns whether all was saved, and the words for the page."""
    has_content = os.path.isfile(path) and os.path.getsize(path) > 0
    if error is None and has_content:
        print(f"Finished {path}", flush=True)
        return True, f"The recording is saved as {path.name}."
    print(f"Failed to record {path}: {error or 'no sound or picture arrived'}", flush=True)
    if error is None:
        return False, "Nothing was recorded, because no sound or picture arrived."
    cause = error.strerror if isinstance(error, OSError) else "the server's terminal says why"
    kept = f"What came before is in {path.name}." if has_content else "Nothing was saved."
    return False, f"The recording failed: {cause}. {kept}"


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
