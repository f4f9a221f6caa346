"""A browser's camera and microphone come back to it, and its stats show that it decodes them."""

import attrs
import pytest
import trio
from aiortc import AudioStreamTrack, VideoStreamTrack

import trio_rtc
from tests.lab.signalling import connect
from tests.lab.waiting import eventually

from .media_tools import UNITS, add_capture, echo, only, side_by_side, wait_for_stats

CASES = [
    *(("chromium", codec) for codec in ("VP8", "VP9", "AV1", "H264")),
    *(("firefox", codec) for codec in ("VP8", "VP9", "AV1")),
]


async def check_echo(peer, codec, unit, we_offer):
    await add_capture(peer)
    async with trio_rtc.open_peer_connection(codecs=only(codec)) as pc, echo(pc, unit):
        await connect(pc, peer, we_offer=we_offer)
        video = await wait_for_stats(
            peer, "inbound-rtp", "video", lambda stats: stats.get("framesDecoded", 0) >= 10
        )
        audio = await wait_for_stats(
            peer,
            "inbound-rtp",
            "audio",
            lambda s: s.get("totalSamplesReceived", 0) - s.get("concealedSamples", 0) >= 9600,
        )
        codecs = {entry["id"]: entry["mimeType"] for entry in await peer.stats("codec")}
        assert codecs[video["codecId"]] == f"video/{codec}"
        assert codecs[audio["codecId"]] == "audio/opus"
    await peer.close()


@pytest.mark.parametrize(("kind", "codec"), CASES)
async def test_a_browser_decodes_its_echo_by_packets_and_frames_whoever_offers(
    open_peer, kind, codec
):
    cases = [(unit, we_offer) for unit in UNITS for we_offer in (True, False)]
    await side_by_side(check_echo, [(await open_peer(kind), codec, *case) for case in cases])


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("codec", ["VP8", "H264"])
async def test_aiortc_decodes_its_echo(open_peer, codec, unit, we_offer):
    async def decode(_):
        audio, video = sorted(peer.tracks, key=lambda track: track.kind)
        pictures = [await video.recv() for _ in range(5)]
        return {(p.width, p.height) for p in pictures}, (await audio.recv()).sample_rate

    peer = await open_peer("aiortc")
    await peer.call(lambda pc: [pc.addTrack(AudioStreamTrack()), pc.addTrack(VideoStreamTrack())])
    async with trio_rtc.open_peer_connection(codecs=only(codec)) as pc, echo(pc, unit):
        await connect(pc, peer, we_offer=we_offer)
        with trio.fail_after(30):
            assert await peer.call(decode) == ({(640, 480)}, 48000)


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_reports_and_transport_feedback_are_understood_both_ways(open_peer, kind):
    peer = await open_peer(kind)
    await add_capture(peer)
    async with trio_rtc.open_peer_connection() as pc, echo(pc, "packets") as (audio, video):
        await connect(pc, peer, we_offer=False)
        await eventually(lambda: video.estimated_bitrate)
        await eventually(lambda: [s for s in pc.get_stats().outbound_rtp if s.round_trip_time])
        await wait_for_stats(peer, "remote-outbound-rtp", "audio")
        theirs = await wait_for_stats(
            peer, "remote-inbound-rtp", "video", lambda stats: "roundTripTime" in stats
        )
        assert (theirs["packetsLost"], theirs["roundTripTime"] < 5) == (0, True)
        while not isinstance(
            report := await audio.transceiver.rtcp.receive(), trio_rtc.SenderReport
        ):
            pass
        track = audio.transceiver.remote_track
        browser_time = await peer.call("() => Date.now() / 1000")
        assert track.wall_clock_time(report.timestamp) == pytest.approx(browser_time, abs=60)


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_a_browsers_dtmf_is_heard(open_peer, kind):
    peer = await open_peer(kind)
    await add_capture(peer)
    async with trio_rtc.open_peer_connection() as pc:
        await connect(pc, peer, we_offer=False)
        track = await pc.accept_track()
        await track.packets.receive()
        await peer.call("pc => pc.getSenders()[0].dtmf.insertDTMF('1#1', 100)")
        with trio.fail_after(30):
            assert [(await track.dtmf.receive()).tone for _ in range(3)] == list("1#1")


LOUDEST_TONES = """async pc => {
  const stream = new MediaStream(pc.tracks), context = new AudioContext();
  Object.assign(new Audio(), {srcObject: stream, muted: true}).play();
  const analyser = new AnalyserNode(context, {fftSize: 8192});
  context.createMediaStreamSource(stream).connect(analyser);
  const levels = new Float32Array(4096), bin = hz => Math.round(hz * 8192 / context.sampleRate);
  const loudest = tones => tones.reduce((a, b) => levels[bin(a)] > levels[bin(b)] ? a : b);
  await until(() => (analyser.getFloatFrequencyData(levels), Math.max(...levels) > -35));
  await context.close();
  return [loudest([697, 770, 852, 941]), loudest([1209, 1336, 1477, 1633])];
}"""


async def test_chromium_plays_our_dtmf(open_peer):
    peer = await open_peer("chromium")
    async with trio_rtc.open_peer_connection() as pc:
        sender = pc.add_track("audio")
        await connect(pc, peer, we_offer=True)
        silence = trio_rtc.EncodedFrame(data=bytes.fromhex("f8fffe"), timestamp=0)
        for number in range(10):
            sender.send_frame(attrs.evolve(silence, timestamp=960 * number))
            await trio.sleep(0.02)
        sender.send_dtmf("6" * 20, duration=1.0)
        assert await peer.call(LOUDEST_TONES) == [770, 1477]
