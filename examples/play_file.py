"""Play a file, or anything else that FFmpeg opens, once for all the browsers that ask.

It starts with the first viewer, and later ones join where it has got to. It is sent without
transcoding if it is in a codec that all browsers accept.
"""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

import serving
import trio
from notices import Notices

from trio_rtc import media, sfu
from trio_rtc.whip import Request

# The error itself may hold a camera's address and password.
FAILED = "The source could not be played. The server's terminal says why."


class Cinema:
    def __init__(self, router: sfu.Router, args: argparse.Namespace) -> None:
        self.router, self.args = router, args
        self.has_failed = False
        self.prepare()

    def prepare(self) -> None:
        self.audio, sound = self.router.add_source("audio")
        self.video, picture = self.router.add_source("video")
        self.showing, self.wanted = [sound, picture], trio.Event()

    async def project(self) -> None:
        source, live = self.args.source, self.args.live
        while True:
            await self.wanted.wait()
            self.has_failed = False
            try:
                await media.play_file(source, audio=self.audio, video=self.video, live=live)
            except (OSError, media.MediaFileError) as error:
                print(error, file=sys.stderr)
                self.has_failed = True
            for publication in self.showing:
                publication.close()
            self.prepare()

    async def watch(self, request: Request) -> None:
        senders = [request.connection.add_track(each.kind) for each in self.showing]
        page = Notices(request)
        await request.accept()
        await page.wait_connected()
        for publication, sender in zip(self.showing, senders, strict=True):
            self.router.subscribe(publication, sender)
        self.wanted.set()
        await publication.wait_ended()
        failed = self.has_failed
        await trio.sleep(0.5)  # Let the browser show what it has buffered.
        await page.say_last(FAILED if failed else "That was the end.", failed=failed)


async def main(args: argparse.Namespace) -> None:
    async with sfu.open_router() as router:
        cinema = Cinema(router, args)
        await serving.serve(args, "play_file.html", {"/watch": cinema.watch}, beside=cinema.project)


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("source", help="a file or a URL, such as film.mp4 or rtsp://camera/live")
    parser.add_argument("--live", action="store_true", help="the source keeps its own pace")
    args = parser.parse_args()
    if not find_spec("av"):
        raise SystemExit("This example needs the extra 'av': pip install 'trio-rtc[av]'")
    if ":" not in args.source and not Path(args.source).exists():
        parser.error(f"there is no file {args.source}")
    trio.run(main, args)
