"""Video that no browser made, as browsers show it: from cameras, and from encoders that look ahead.

Such encoders code a later picture early and hide it, for the pictures before it to refer to.
"""

import itertools
import subprocess

import pytest
import trio

import trio_rtc
from tests.interop.media_tools import only, poll, side_by_side, wait_for_stats
from tests.lab.cameras import QUIRKY, vp8_partitions
from tests.lab.requirements import require_program
from tests.lab.signalling import connect
from tests.media import samples
from trio_rtc import media

COUNT = 96
TWO_PASS = "-b:v 150k -auto-alt-ref 1 -lag-in-frames 16 -cpu-used 4"
ENCODERS = {
    "svt.mp4": "libsvtav1 -crf 50",
    "aom.ivf": "libaom-av1 -cpu-used 6",
    "rav1e.mkv": "librav1e -speed 10",
    "vp8.webm": f"libvpx {TWO_PASS}",
    "vp8.ivf": f"libvpx {TWO_PASS}",
    "vp9.webm": f"libvpx-vp9 {TWO_PASS}",
    "vp9-show-existing.ivf": f"libvpx-vp9 {TWO_PASS} -auto-alt-ref 6",
}

WATCH = """pc => pc.addEventListener("track", ({track}) => {
  const video = document.body.appendChild(document.createElement("video"));
  Object.assign(video, {srcObject: new MediaStream([track]), autoplay: true, muted: true});
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  pc.greys = [];
  const look = () => {
    canvas.drawImage(video, 8, 8, 16, 16, 0, 0, 1, 1);
    pc.greys.push(canvas.getImageData(0, 0, 1, 1).data[1]);
    video.requestVideoFrameCallback(look);
  };
  video.requestVideoFrameCallback(look);
})"""


def numbered(index):
    """A moving scene, with a corner that gets lighter with each picture."""
    planes = samples.scene(index).to_ndarray()
    planes[:32, :32] = 24 + 2 * index
    return planes.tobytes()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    (folder / "raw").write_bytes(b"".join(map(numbered, range(COUNT))))
    source = "-v error -y -f rawvideo -s 192x128 -r 24 -i raw"
    for name, encoder in ENCODERS.items():
        for step in ("-pass 1", "-pass 2") if TWO_PASS in encoder else ("",):
            command = [require_program("ffmpeg"), *f"{source} -c:v {encoder} {step} {name}".split()]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return [folder / name for name in ENCODERS]


async def check(peer, path):
    await peer.call(WATCH)
    async with trio_rtc.open_peer_connection() as pc:
        video = pc.add_track("video")
        await connect(pc, peer, we_offer=True)
        await poll(peer.states, lambda states: states["connection"] == "connected")
        if path.suffix == ".ivf":
            async with media.open_ivf_reader(path) as frames:
                await media.play_frames(frames, video)
        else:
            await media.play_file(path, video=video)
        # An encoder may drop pictures on a busy machine. What is sent as it is loses none.
        least = COUNT // 2 if path.stem == "vp8" else COUNT
        stats = await wait_for_stats(
            peer, "inbound-rtp", "video", lambda stats: stats.get("framesDecoded", 0) >= least
        )
        assert stats["framesDecoded"] <= COUNT + stats["pliCount"]
        greys = await peer.call("pc => pc.greys")
        assert greys[-1] - greys[0] > 100
        assert not [(a, b) for a, b in itertools.pairwise(greys) if b < a - 10]


@pytest.mark.shows("Video to them")
@pytest.mark.parametrize("browser", ["chromium", "firefox"])
async def test_every_picture_of_a_file_is_shown_in_order(open_peer, files, browser):
    for some in (files[::2], files[1::2]):
        await side_by_side(check, [(await open_peer(browser), path) for path in some])


@pytest.mark.shows("Video to them")
@pytest.mark.parametrize("browser", ["chromium", "firefox"])
async def test_vp8_in_partitions_and_without_picture_ids_is_forwarded(open_peer, browser):
    peer, frames, numbers = await open_peer(browser), samples.video_frames("VP8"), itertools.count()
    await peer.call(WATCH)
    async with trio_rtc.open_peer_connection(codecs=only("VP8")) as pc:
        video = pc.add_track("video")
        await connect(pc, peer, we_offer=True)
        await poll(peer.states, lambda states: states["connection"] == "connected")
        for frame in frames:
            payloads = vp8_partitions(frame.data)
            for count, payload in enumerate(payloads, 1):
                fields = {"sequence_number": next(numbers), "marker": count == len(payloads)}
                video.send_rtp(
                    trio_rtc.RtpPacket(payload=payload, timestamp=frame.timestamp, **fields)
                )
            await trio.sleep(0.04)
        await wait_for_stats(
            peer, "inbound-rtp", "video", lambda s: s.get("framesDecoded") == len(frames)
        )


async def check_camera(peer, camera):
    await peer.call(WATCH)
    async with trio_rtc.open_peer_connection(codecs=only("H264")) as pc:
        video = pc.add_track("video")
        await connect(pc, peer, we_offer=True)
        await poll(peer.states, lambda states: states["connection"] == "connected")
        for burst in camera.bursts():
            for packet in burst:
                video.send_rtp(packet)
            await trio.sleep(0.04)
        stats = await wait_for_stats(
            peer, "inbound-rtp", "video", lambda s: s.get("framesDecoded") == camera.count
        )
        assert stats["framesReceived"] == camera.count


@pytest.mark.shows("Video to them")
async def test_chromium_decodes_every_picture_of_a_camera(open_peer):
    cameras = [camera for camera in QUIRKY.values() if camera.name == "H264"]
    for some in (cameras[::2], cameras[1::2]):
        await side_by_side(check_camera, [(await open_peer("chromium"), each) for each in some])
