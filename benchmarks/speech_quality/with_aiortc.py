"""aiortc as the speaker or the listener of several calls. `calls` has the commands."""

import asyncio
import time
from collections.abc import Iterator

import aiortc
import av
from aiortc.mediastreams import MediaStreamError

from ..commands import read_command, reply
from .sound import Ear, Speech, microphone


class Mouth(aiortc.MediaStreamTrack):
    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self.frames = asyncio.Future[Iterator[tuple[float, av.AudioFrame]]]()

    async def recv(self) -> av.AudioFrame:
        for due, frame in await self.frames:
            await asyncio.sleep(due - time.monotonic())
            return frame
        return await asyncio.Future()  # the call stays up, as trio_rtc's does


def new_connection() -> aiortc.RTCPeerConnection:
    # The default would be a public STUN server.
    return aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))


async def listen(track: aiortc.MediaStreamTrack, ear: Ear) -> None:
    try:
        while True:
            ear.hear(await track.recv())
    except MediaStreamError:
        pass


async def main() -> None:
    connections: list[aiortc.RTCPeerConnection] = []
    mouths: list[Mouth] = []
    ears: list[Ear] = []
    async with asyncio.TaskGroup() as tasks:
        reply()
        while command := await asyncio.to_thread(read_command):
            match command:
                case {"op": "offer"}:
                    connections.append(pc := new_connection())
                    mouths.append(Mouth())
                    pc.addTrack(mouths[-1])
                    await pc.setLocalDescription(await pc.createOffer())
                    reply(sdp=pc.localDescription.sdp)
                case {"op": "answer", "sdp": sdp}:
                    connections.append(pc := new_connection())
                    await pc.setRemoteDescription(aiortc.RTCSessionDescription(sdp, "offer"))
                    await pc.setLocalDescription(await pc.createAnswer())
                    ears.append(Ear())
                    tasks.create_task(listen(pc.getReceivers()[0].track, ears[-1]))
                    reply(sdp=pc.localDescription.sdp)
                case {"op": "accept", "sdp": sdp}:
                    await pc.setRemoteDescription(aiortc.RTCSessionDescription(sdp, "answer"))
                    changed = asyncio.Event()
                    pc.on("connectionstatechange", changed.set)
                    while pc.connectionState != "connected":
                        await changed.wait()
                        changed.clear()
                    reply()
                case {"op": "speak", "file": file, "starts": starts}:
                    speech = Speech.load(file)
                    for mouth, start in zip(mouths, starts, strict=True):
                        mouth.frames.set_result(microphone(speech, start))
                    reply()
                case {"op": "save", "files": files}:
                    for ear, file in zip(ears, files, strict=True):
                        ear.save(file)
                    reply()
        await asyncio.gather(*(each.close() for each in connections))


if __name__ == "__main__":
    asyncio.run(main())
