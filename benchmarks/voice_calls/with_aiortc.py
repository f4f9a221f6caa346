"""The aiortc server, on default settings. It answers each offer, and echoes the caller."""

import asyncio
from collections import deque

import aiortc
import av

from ..commands import read_command, reply


class Echo(aiortc.MediaStreamTrack):
    kind = "audio"

    def __init__(self, source: aiortc.MediaStreamTrack) -> None:
        super().__init__()
        self._source = source
        self._resampler = av.AudioResampler("s16", "mono", 16_000)
        self._frames: deque[av.AudioFrame] = deque()

    async def recv(self) -> av.AudioFrame:
        while not self._frames:
            self._frames += self._resampler.resample(await self._source.recv())
        return self._frames.popleft()


async def echo(offer: str) -> aiortc.RTCPeerConnection:
    # The default would be a public STUN server.
    pc = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
    pc.on("track", lambda track: pc.addTrack(Echo(track)))
    await pc.setRemoteDescription(aiortc.RTCSessionDescription(offer, "offer"))
    await pc.setLocalDescription(await pc.createAnswer())
    reply(sdp=pc.localDescription.sdp)
    return pc


async def serve() -> None:
    connections = []
    reply()
    while command := await asyncio.to_thread(read_command):
        connections.append(await echo(command["sdp"]))
    await asyncio.gather(*(pc.close() for pc in connections))


if __name__ == "__main__":
    asyncio.run(serve())
