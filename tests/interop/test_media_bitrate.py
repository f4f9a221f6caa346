"""Other stacks obey the REMB that we send, and speed up again when it is lifted."""

import aiortc
import av
import numpy as np
import pytest
import trio

import trio_rtc
from tests.lab.signalling import connect

from .media_tools import only

# A picture of moving noise, which can use any bitrate.
_SEND_NOISE = """(pc, count) => {
  const canvas = Object.assign(document.createElement("canvas"), {width: 320, height: 240});
  const context = canvas.getContext("2d"), image = context.createImageData(320, 240);
  const timer = setInterval(() => {
    if (pc.signalingState == "closed") clearInterval(timer);
    for (let at = 0; at < image.data.length; at++)
      image.data[at] = at % 4 == 3 ? 255 : 112 + 32 * Math.random();
    context.putImageData(image, 0, 0);
  }, 50);
  for (let n = 0; n < count; n++) pc.addTrack(canvas.captureStream().getTracks()[0]);
}"""


class Noise(aiortc.VideoStreamTrack):
    def __init__(self):
        super().__init__()
        self._random = np.random.default_rng(1)

    async def recv(self):
        stamp = await self.next_timestamp()
        planes = self._random.integers(122, 134, (270, 240), np.uint8)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts, frame.time_base = stamp
        return frame


async def wait_for_bitrate(pc, accept):
    def received():
        return sum(stream.payload_bytes for stream in pc.get_stats().inbound_rtp)

    rates = []
    while not rates or not accept(rates[-1]):
        assert len(rates) < 60, rates
        before, start = received(), trio.current_time()
        await trio.sleep(1)
        rates.append(8 * (received() - before) / (trio.current_time() - start))


@pytest.mark.parametrize(("kind", "count"), [("chromium", 2), ("aiortc", 1)])
async def test_a_limit_is_obeyed_and_lifted(open_peer, nursery, kind, count):
    async def read(track):
        async for _ in track.packets:
            pass

    peer = await open_peer(kind)
    if kind == "aiortc":
        await peer.call(lambda pc: pc.addTrack(Noise()))
    else:
        await peer.call(_SEND_NOISE, count)
    async with trio_rtc.open_peer_connection(codecs=only("VP8")) as pc:
        await connect(pc, peer, we_offer=False)
        tracks = [await pc.accept_track() for _ in range(count)]
        for track in tracks:
            nursery.start_soon(read, track)
        # aiortc starts at 500 kbit/s, and goes beyond that only if our estimate tells it to.
        await wait_for_bitrate(pc, lambda rate: rate > 700_000)
        for track in tracks:
            track.set_max_bitrate(300_000 // count)
        for _ in range(2):
            await wait_for_bitrate(pc, lambda rate: 180_000 < rate < 330_000)
        for track in tracks:
            track.set_max_bitrate(None)
        await wait_for_bitrate(pc, lambda rate: rate > 450_000)
        nursery.cancel_scope.cancel()
