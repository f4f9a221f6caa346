"""Run a function on a browser's camera and send the result back. This one draws the edges."""

import serving
import trio

from trio_rtc import media
from trio_rtc.whip import Request

try:
    import av
    import numpy as np
except ModuleNotFoundError:
    raise SystemExit("This example needs the extra 'av': pip install 'trio-rtc[av]'") from None


def edges(picture: av.VideoFrame) -> av.VideoFrame:
    grey = picture.to_ndarray(format="gray").astype(np.int16)
    change = abs(grey - np.roll(grey, 2, axis=0)) + abs(grey - np.roll(grey, 2, axis=1))
    result = av.VideoFrame.from_ndarray((4 * change).clip(0, 255).astype(np.uint8), "gray")
    result.pts, result.time_base = picture.pts, picture.time_base
    return result


async def call(request: Request) -> None:
    sender = request.connection.add_track("video")
    await request.accept()
    track = await request.connection.accept_track()
    async with (
        media.open_video_decoder(track) as camera,
        media.open_video_encoder(sender) as screen,
    ):
        # However slow the function is, the next picture is the newest, so no delay builds up.
        async for picture in camera:
            await screen.send(await trio.to_thread.run_sync(edges, picture))


if __name__ == "__main__":
    serving.run(serving.parser(__doc__).parse_args(), "video_filter.html", {"/call": call})
