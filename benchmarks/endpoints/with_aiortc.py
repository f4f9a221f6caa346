"""The aiortc endpoint. `--tuned` gives it uvloop and a large UDP receive buffer."""

import asyncio
import fractions
import json
import socket
import sys
import time

import aiortc
import av

from . import ECHO, HIGH_WATER, LOW_WATER, PAYLOAD_SIZE, vp8_keyframe

VIDEO_CLOCK_RATE = 90000
VP8_DESCRIPTOR_SIZE = 4
TUNED = "--tuned" in sys.argv


class EncodedTrack(aiortc.MediaStreamTrack):
    """Yields `av.Packet`, which aiortc packetizes without encoding."""

    kind = "video"

    def __init__(self):
        super().__init__()
        self._playing, self._index = asyncio.Event(), 0

    def play(self, data, fps):
        self._data, self._fps, self._start = data, fps, time.monotonic()
        self._playing.set()

    async def recv(self):
        await self._playing.wait()
        self._index += 1
        await asyncio.sleep(self._start + self._index / self._fps - time.monotonic())
        packet = av.Packet(self._data)
        packet.pts = self._index * VIDEO_CLOCK_RATE // self._fps
        packet.time_base = fractions.Fraction(1, VIDEO_CLOCK_RATE)
        return packet


def discard_frames(loop, frames, *rest):
    """Replaces aiortc's decoder thread, so that only transport is measured."""
    while frames.get() is not None:
        pass


class Endpoint:
    def __init__(self):
        self._connections, self._messages, self._bytes = [], 0, 0

    async def offer(self, media=False):
        self._open()
        if media:
            self._track = EncodedTrack()
            self._pc.addTransceiver(self._track, "sendonly")
        self._channel = self._pc.createDataChannel("bench")
        self._opened, self._echoes = asyncio.Event(), asyncio.Queue()
        self._channel.on("open", self._opened.set)
        self._channel.on("message", self._echoes.put_nowait)
        return await self._describe(await self._pc.createOffer())

    async def answer(self, sdp):
        self._open()
        self._pc.on("datachannel", self._serve)
        await self._pc.setRemoteDescription(aiortc.RTCSessionDescription(sdp, "offer"))
        return await self._describe(await self._pc.createAnswer())

    async def accept(self, sdp):
        await self._pc.setRemoteDescription(aiortc.RTCSessionDescription(sdp, "answer"))
        await self._opened.wait()
        await self.ping(1, 1)

    async def flood(self, size):
        async def run(channel, message):
            low = asyncio.Event()
            channel.bufferedAmountLowThreshold = LOW_WATER
            channel.on("bufferedamountlow", low.set)
            while channel.readyState == "open":
                channel.send(message)
                if channel.bufferedAmount > HIGH_WATER:
                    low.clear()
                    await low.wait()

        self._task = asyncio.create_task(run(self._channel, b"D" * size))

    async def ping(self, size, count):
        rtts, message = [], b"P" * size
        for _ in range(count):
            start = time.perf_counter()
            self._channel.send(message)
            await self._echoes.get()
            rtts.append(time.perf_counter() - start)
        return {"rtts": rtts}

    async def play(self, fps, packets):
        aiortc.codecs.vpx.PACKET_MAX = PAYLOAD_SIZE + VP8_DESCRIPTOR_SIZE
        self._track.play(vp8_keyframe(packets), fps)

    async def count(self):
        rtp = 0
        for receiver in self._pc.getReceivers():
            stats = (await receiver.getStats()).values()
            rtp += sum(entry.packetsReceived for entry in stats if entry.type == "inbound-rtp")
        now = time.monotonic()
        return {"time": now, "messages": self._messages, "bytes": self._bytes, "rtp": rtp}

    def _open(self):
        # The default would be a public STUN server.
        self._pc = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
        self._connections.append(self._pc)

    async def _describe(self, description):
        await self._pc.setLocalDescription(description)
        if TUNED:  # aiortc has no public setting for this
            for protocol in self._pc.sctp.transport.transport._connection._protocols:
                sock = protocol.transport.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        return {"sdp": self._pc.localDescription.sdp}

    def _serve(self, channel):
        @channel.on("message")
        def on_message(message):
            if message[0] == ECHO:
                channel.send(message)
            else:
                self._messages += 1
                self._bytes += len(message)


async def main():
    aiortc.rtcrtpreceiver.decoder_worker = discard_frames
    endpoint, stdin = Endpoint(), asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin
    )
    print("{}", flush=True)
    async for line in stdin:
        fields = json.loads(line)
        print(json.dumps(await getattr(endpoint, fields.pop("op"))(**fields) or {}), flush=True)


if __name__ == "__main__":
    if TUNED:
        import uvloop

        uvloop.run(main())
    else:
        asyncio.run(main())
