"""What the media tests against other implementations share."""

from contextlib import asynccontextmanager, suppress

import trio

import trio_rtc

_CAPTURE = """async (pc, video) => {
  const stream = await navigator.mediaDevices.getUserMedia({audio: true, video});
  for (const track of [...stream.getAudioTracks(), ...stream.getVideoTracks()])
    pc.addTrack(track, stream);
  pc.addEventListener("track", ({track}) => {
    const player = document.createElement(track.kind);
    Object.assign(player, {srcObject: new MediaStream([track]), autoplay: true});
    document.body.append(player);
  });
}"""


async def add_capture(peer):
    """The browser sends its fake microphone and camera, and plays what it receives."""
    await peer.call(_CAPTURE, {"width": 320, "height": 240})


def only(video_codec):
    wanted = ("audio/opus", f"video/{video_codec}")
    return [codec for codec in trio_rtc.DEFAULT_CODECS if codec.mime_type in wanted]


async def stream_stats(peer, stats_type, kind):
    return next((entry for entry in await peer.stats(stats_type) if entry["kind"] == kind), {})


@asynccontextmanager
async def echo(pc, unit):
    """Yields an audio and a video sender, which return the peer's "packets" or "frames"."""

    async def copy(track, sender):
        await sender.wait_ready()
        send = sender.send_rtp if unit == "packets" else sender.send_frame
        with suppress(trio_rtc.ClosedError):  # the peer stopped the transceiver
            async for item in getattr(track, unit):
                send(item)

    async def pass_requests(track, sender):
        with suppress(trio_rtc.ClosedError):
            while True:
                await sender.wait_keyframe_request()
                track.request_keyframe()

    async def accept():
        while True:
            track = await pc.accept_track()
            nursery.start_soon(copy, track, track.transceiver.sender)
            nursery.start_soon(pass_requests, track, track.transceiver.sender)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(accept)
        yield [t.sender for t in pc.transceivers] or [pc.add_track("audio"), pc.add_track("video")]
        nursery.cancel_scope.cancel()
