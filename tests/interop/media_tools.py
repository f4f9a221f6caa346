"""What the media tests against other implementations share."""

from contextlib import asynccontextmanager, suppress

import trio

import trio_rtc
from tests.lab.waiting import eventually

UNITS = ("packets", "frames")
_POLL_SECONDS = 0.05  # a browser's getStats() costs more than the small media that it counts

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


async def poll(probe, accept=bool):
    """`eventually`, for a probe that makes a browser work."""

    async def probe_later():
        await trio.sleep(_POLL_SECONDS)
        return await probe()

    return await eventually(probe_later, accept)


async def wait_for_stats(peer, stats_type, kind, accept=bool):
    return await poll(lambda: stream_stats(peer, stats_type, kind), accept)


async def side_by_side(check, cases):
    """Run ``check(*case)`` for all cases at once, as each mostly waits for real-time media."""

    async def run(case):
        try:
            await check(*case)
        except BaseException as error:
            error.add_note(f"in the case {case}")
            raise

    async with trio.open_nursery() as nursery:
        for case in cases:
            nursery.start_soon(run, case)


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
