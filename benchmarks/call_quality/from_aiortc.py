"""The aiortc sender. It answers one offer, and sends for so many seconds."""

import asyncio
import itertools
import json

import aiortc
import av

from . import clip


class Camera(aiortc.VideoStreamTrack):
    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count()

    async def recv(self) -> av.VideoFrame:
        await self.next_timestamp()
        return clip.frame(next(self._numbers))


async def send(sdp: str, seconds: float) -> None:
    # The default would be a public STUN server.
    pc = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
    await pc.setRemoteDescription(aiortc.RTCSessionDescription(sdp, "offer"))
    pc.addTrack(Camera())
    await pc.setLocalDescription(await pc.createAnswer())
    print(json.dumps({"sdp": pc.localDescription.sdp}), flush=True)
    await asyncio.sleep(seconds)
    await pc.close()


if __name__ == "__main__":
    clip.pictures()
    print("{}", flush=True)
    command = json.loads(input())
    asyncio.run(send(command["sdp"], command["seconds"]))
