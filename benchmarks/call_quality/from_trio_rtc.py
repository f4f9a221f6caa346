"""The trio_rtc sender, on default settings. It answers one offer, and sends for so many seconds."""

import json

import trio

import trio_rtc
import trio_rtc.media

from . import clip


async def send(sdp: str, seconds: float) -> None:
    async with trio_rtc.open_peer_connection() as pc:
        pc.set_remote_description(trio_rtc.SessionDescription("offer", sdp))
        sender = pc.add_track("video")
        pc.set_local_description()
        print(json.dumps({"sdp": (await pc.wait_gathering_complete()).sdp}), flush=True)
        async with trio_rtc.media.open_video_encoder(sender) as encoder:
            start = trio.current_time()
            for number in range(int(seconds * clip.FPS)):
                await trio.sleep_until(start + number / clip.FPS)
                await encoder.send(clip.frame(number))


if __name__ == "__main__":
    clip.pictures()
    print("{}", flush=True)
    command = json.loads(input())
    trio.run(send, command["sdp"], command["seconds"])
