"""Files and decoded media against browsers and the system's FFmpeg."""

import json
from functools import partial

import pytest
import trio

import trio_rtc
from tests.lab.requirements import require_program
from tests.lab.signalling import connect
from tests.lab.waiting import eventually
from tests.media import samples
from trio_rtc import media

from .media_tools import poll, side_by_side
from .sound import HEARD_PITCH

ENCODERS = {
    "VP8": "libvpx -deadline realtime",
    "VP9": "libvpx-vp9 -deadline realtime -cpu-used 8",
    "AV1": "libaom-av1 -usage realtime -cpu-used 8",
}

SEND = """async pc => {
  const wanted = {audio: true, video: {width: 320, height: 240}};
  const stream = await navigator.mediaDevices.getUserMedia(wanted);
  stream.getTracks().forEach(track => pc.addTrack(track, stream));
}"""
SHOW = """pc => pc.addEventListener("track", ({track}) => {
  const element = document.body.appendChild(document.createElement(track.kind));
  Object.assign(element, {srcObject: new MediaStream([track]), autoplay: true, muted: true});
})"""


def only(*names):
    return [c for c in trio_rtc.DEFAULT_CODECS if c.mime_type.partition("/")[2] in names]


async def ffmpeg(arguments, path):
    await trio.run_process([require_program("ffmpeg"), "-v", "error", *arguments.split(), path])


async def probe(path):
    """Each stream as ffprobe decodes it, which must be without complaint."""
    command = ["-v", "error", "-count_frames", "-show_streams", "-of", "json"]
    result = await trio.run_process(
        [require_program("ffprobe"), *command, path], capture_stdout=True, capture_stderr=True
    )
    assert result.stderr == b""
    return json.loads(result.stdout)["streams"]


async def accept_tracks(pc):
    return sorted([await pc.accept_track() for _ in range(2)], key=lambda track: track.kind)


async def frames_decoded(peer):
    return sum(entry.get("framesDecoded", 0) for entry in await peer.stats("inbound-rtp"))


async def check_recording(peer, name, ogg, ivf):
    async def record(track, opener, path, count):
        async with opener(path) as writer:
            for _ in range(count):
                await writer.send(await track.frames.receive())

    await peer.call(SEND)
    async with trio_rtc.open_peer_connection(codecs=only("opus", name)) as pc:
        await connect(pc, peer, we_offer=False)
        audio, video = await accept_tracks(pc)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(record, audio, media.open_ogg_writer, ogg, 55)
            nursery.start_soon(record, video, media.open_ivf_writer, ivf, 20)
    await peer.close()
    (sound,), (pictures,) = await probe(ogg), await probe(ivf)
    assert (pictures["codec_name"], pictures["nb_read_frames"]) == (name.lower(), "20")
    assert sound["codec_name"] == "opus"
    assert int(sound["nb_read_frames"]) >= 55


@pytest.mark.parametrize(
    ("browser", "names"), [("chromium", "VP8 VP9 AV1 H264"), ("firefox", "VP8 VP9 AV1")]
)
async def test_a_browsers_stream_decodes_whole_in_ffmpeg(open_peer, tmp_path, browser, names):
    cases = [
        (await open_peer(browser), name, tmp_path / f"{name}.ogg", tmp_path / f"{name}.ivf")
        for name in names.split()
    ]
    await side_by_side(check_recording, cases)


class OneAtATime:
    """Each picture once the last is decoded: after a stall, Firefox skips part of a burst."""

    def __init__(self, reader, peer):
        self.reader, self.peer, self.given = reader, peer, 0

    def __aiter__(self):
        return self

    async def __anext__(self):
        await eventually(partial(frames_decoded, self.peer), lambda count: count == self.given)
        self.given += 1
        return await anext(self.reader)


async def check_playing(peer, ogg, ivf):
    async def play_sound(sender):
        async with media.open_ogg_reader(ogg) as reader:
            await media.play_frames(reader, sender)

    await peer.call(SHOW)
    async with trio_rtc.open_peer_connection() as pc, trio.open_nursery() as nursery:
        audio, video = pc.add_track("audio"), pc.add_track("video")
        await connect(pc, peer, we_offer=True)
        nursery.start_soon(play_sound, audio)
        await poll(
            partial(peer.stats, "inbound-rtp"), lambda all: any(s["packetsReceived"] for s in all)
        )
        async with media.open_ivf_reader(ivf) as reader:
            await media.play_frames(OneAtATime(reader, peer), video)
        assert await frames_decoded(peer) == 25
        if peer.kind == "chromium":
            await eventually(partial(peer.call, HEARD_PITCH), lambda pitch: abs(pitch - 440) < 15)
        else:
            await poll(
                partial(peer.stats, "inbound-rtp"),
                lambda all: any(entry.get("totalAudioEnergy") for entry in all),
            )
        nursery.cancel_scope.cancel()


@pytest.fixture(scope="module")
def ffmpegs_files(tmp_path_factory):
    """An Ogg file, and an IVF file in each codec."""
    folder = tmp_path_factory.mktemp("ffmpeg")
    ogg, ivfs = folder / "sine.ogg", [folder / f"{name}.ivf" for name in ENCODERS]
    sine = "-f lavfi -i sine=frequency=440:duration=30"
    trio.run(ffmpeg, f"{sine} -c:a libopus -compression_level 0", ogg)
    source = "-f lavfi -i testsrc2=size=320x240:rate=25:duration=1 -pix_fmt yuv420p"
    for ivf in ivfs:
        trio.run(ffmpeg, f"{source} -b:v 600k -g 10 -c:v {ENCODERS[ivf.stem]}", ivf)
    return ogg, ivfs


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
async def test_ffmpegs_files_play_in_a_browser(open_peer, ffmpegs_files, browser):
    ogg, ivfs = ffmpegs_files
    await side_by_side(check_playing, [(await open_peer(browser), ogg, ivf) for ivf in ivfs])


@pytest.mark.parametrize(
    "encoder",
    [
        f"{ENCODERS['VP9']} -pix_fmt yuv420p10le",
        f"{ENCODERS['VP9']} -pix_fmt yuv444p12le",
        f"{ENCODERS['AV1']} -aom-params timing-info=constant",
        f"{ENCODERS['AV1']} -aom-params timing-info=model",
    ],
)
async def test_a_copy_of_an_unusual_stream_states_its_size(tmp_path, encoder):
    original, copy = tmp_path / "original.ivf", tmp_path / "copy.ivf"
    await ffmpeg(f"-f lavfi -i testsrc2=size=202x76 -frames:v 2 -c:v {encoder}", original)
    async with media.open_ivf_reader(original) as reader, media.open_ivf_writer(copy) as writer:
        async for frame in reader:
            await writer.send(frame)
    assert writer.frames_skipped == 0
    assert copy.read_bytes()[8:16] == original.read_bytes()[8:16]


async def check_encoding(peer, name, audio_name):
    await peer.call(SHOW)
    async with trio_rtc.open_peer_connection(codecs=only(name, audio_name)) as pc:
        audio, video = pc.add_track("audio"), pc.add_track("video")
        await connect(pc, peer, we_offer=True)
        async with (
            media.open_audio_encoder(audio) as voice,
            media.open_video_encoder(video) as screen,
        ):
            await voice.send(samples.tone(700, 30, 22050))
            for index in range(20):
                await screen.send(samples.picture(index))
                await eventually(partial(frames_decoded, peer), lambda count, n=index: count > n)
            await eventually(partial(peer.call, HEARD_PITCH), lambda pitch: abs(pitch - 700) < 15)
            voice.clear()


async def test_chromium_plays_what_we_encode(open_peer):
    cases = [("VP8", "opus"), ("VP9", "G722"), ("H264", "PCMU"), ("AV1", "PCMA")]
    await side_by_side(check_encoding, [(await open_peer("chromium"), *case) for case in cases])


async def check_scaling(peer, name):
    async def shown_heights():
        return [entry.get("frameHeight") for entry in await peer.stats("inbound-rtp")]

    await peer.call(SHOW)
    async with trio_rtc.open_peer_connection(codecs=only(name)) as pc:
        video = pc.add_track("video")
        await connect(pc, peer, we_offer=True)
        async with media.open_video_encoder(video, max_bitrate=60_000) as screen:
            indexes = iter(range(1500))

            async def film_until(is_done, pictures):
                for index in indexes:
                    await screen.send(pictures(index))
                    await trio.sleep(1 / 30)
                    if is_done(await shown_heights()):
                        return
                raise AssertionError(f"{name} stayed at {await shown_heights()} lines")

            still = samples.picture(0, (320, 240), noise=0)
            await film_until(lambda heights: heights == [240], lambda _: still)
            await film_until(
                lambda heights: heights[0] < 240, partial(samples.blocks, size=(320, 240))
            )
            await film_until(lambda heights: heights == [240], lambda _: still)


async def test_chromium_follows_our_changes_of_resolution(open_peer):
    cases = [(await open_peer("chromium"), name) for name in ("VP8", "VP9", "H264", "AV1")]
    await side_by_side(check_scaling, cases)


async def check_container(peer, name, path):
    await peer.call(SEND)
    async with trio_rtc.open_peer_connection(codecs=only("opus", name)) as pc:
        await connect(pc, peer, we_offer=False)
        audio, video = await accept_tracks(pc)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(media.record_file, path, audio=audio, video=video))
            await poll(
                partial(peer.stats, "outbound-rtp"),
                lambda all: any(entry.get("framesSent", 0) > 30 for entry in all),
            )
            await peer.close()
    sound, pictures = await probe(path)
    assert (sound["codec_name"], pictures["codec_name"]) == ("opus", name.lower())
    assert int(pictures["nb_read_frames"]) >= 30
    ends = [samples.decode_file(path, kind)[-1].time for kind in ("audio", "video")]
    assert ends[0] == pytest.approx(ends[1], abs=0.5)


async def test_chromium_is_recorded_to_a_container(open_peer, tmp_path):
    cases = [("H264", tmp_path / "call.mp4"), ("AV1", tmp_path / "call.webm")]
    await side_by_side(check_container, [(await open_peer("chromium"), *case) for case in cases])
