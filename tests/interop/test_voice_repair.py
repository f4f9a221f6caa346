"""Speech through loss with real peers: RED, in-band FEC and the audio level, both ways."""

import itertools
from contextlib import AsyncExitStack, asynccontextmanager

import attrs
import av
import numpy as np
import pytest
import trio
from aiortc import AudioStreamTrack

import trio_rtc
import trio_rtc.media
from tests.lab.signalling import connect, negotiate
from tests.lab.waiting import eventually
from trio_rtc.media._sound import opus

from .media_tools import poll, side_by_side, wait_for_stats

RED = trio_rtc.Codec("audio/red", 48000, channels=2)
LEVEL = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"
MOST_PACKETS = 50 * 60
MOST_TRIES = 6

# Sends a buzz, and plays what comes. The buzz swells to -19 dBov and dies away five times a second,
# because Opus takes a steady one for noise and gives that no FEC.
BUZZ = """async (pc, names) => {
  const context = new AudioContext();
  const voice = new OscillatorNode(context, {type: "sawtooth", frequency: 140});
  const swell = new OscillatorNode(context, {frequency: 5});
  const volume = new GainNode(context, {gain: 0.1});
  const output = context.createMediaStreamDestination();
  swell.connect(new GainNode(context, {gain: 0.1})).connect(volume.gain);
  voice.connect(volume).connect(output);
  voice.start(), swell.start();
  pc.addTrack(output.stream.getTracks()[0]);
  const {codecs} = RTCRtpReceiver.getCapabilities("audio");
  pc.getTransceivers()[0].setCodecPreferences(
    names.map(name => codecs.find(codec => codec.mimeType == name)));
  pc.addEventListener("track", ({track, receiver}) => {
    receiver.jitterBufferTarget = 120;  // or it would also conceal packets that are only late
    const player = document.createElement("audio");
    Object.assign(player, {srcObject: new MediaStream([track]), autoplay: true});
    document.body.append(player);
  });
}"""
MICROPHONE = """async pc => {
  pc.addTrack((await navigator.mediaDevices.getUserMedia({audio: true})).getTracks()[0]);
}"""
HEARD_LEVEL = "pc => pc.getReceivers()[0].getSynchronizationSources()[0]?.audioLevel"


def tone_packets():
    """A second of Opus with no FEC of its own, so that all the peer's repairs are RED's."""
    encoder = av.CodecContext.create("libopus", "w")
    encoder.sample_rate, encoder.layout, encoder.format = 48000, "mono", "s16"
    encoder.bit_rate = 32_000
    samples = (8000 * np.sin(2 * np.pi * 440 * np.arange(48000) / 48000)).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
    frame.sample_rate = 48000
    return [bytes(packet) for packet in encoder.encode(frame)]


async def send_tone(sender):
    """Its stated level, -40 dBov, is not its true one, which a browser could have measured."""
    payloads, start = tone_packets(), trio.current_time()
    for n in range(MOST_PACKETS):
        await trio.sleep_until(start + n * 0.02)
        payload, extensions = payloads[n % len(payloads)], {LEVEL: bytes([0x80 | 40])}
        sender.send_rtp(
            trio_rtc.RtpPacket(
                payload=payload, sequence_number=n, timestamp=n * 960, extensions=extensions
            )
        )


@attrs.define
class Call:
    pc: trio_rtc.PeerConnection
    peer: object
    sender: trio_rtc.RtpSender
    packets: list = attrs.Factory(list)

    @property
    def inbound(self):
        return self.pc.get_stats().inbound_rtp[0]

    @property
    def recovered(self):
        """Only a packet that came by itself has a level."""
        return [
            packet for packet in self.packets if packet.payload and LEVEL not in packet.extensions
        ]

    async def collect(self):
        async for packet in (await self.pc.accept_track()).packets:
            self.packets.append(packet)

    async def heard_through(self, losses):
        """By how much the peer's counters grow while it loses this many packets."""
        before = await wait_for_stats(self.peer, "inbound-rtp", "audio")
        lost = before["packetsLost"] + losses
        after = await wait_for_stats(
            self.peer, "inbound-rtp", "audio", lambda stats: stats["packetsLost"] >= lost
        )
        return {k: v - before[k] for k, v in after.items() if type(v) is int and k in before}


@asynccontextmanager
async def open_call(peer, we_offer, codecs):
    async with trio_rtc.open_peer_connection(codecs=codecs) as pc, trio.open_nursery() as nursery:
        call = Call(pc, peer, pc.add_track("audio"))
        await connect(pc, peer, we_offer=we_offer)
        nursery.start_soon(call.collect)
        nursery.start_soon(send_tone, call.sender)
        yield call
        nursery.cancel_scope.cancel()


async def test_red_and_the_level_go_both_ways_with_chromium(open_peer, packet_loss):
    async def check_clean(we_offer, asker):
        call = calls[we_offer, asker]
        assert call.sender.codec.mime_type == "audio/opus"
        await negotiate(call.pc, call.peer, we_offer=not we_offer)
        level = await poll(lambda: call.peer.call(HEARD_LEVEL))
        assert level == pytest.approx(0.01, rel=0.01)
        await eventually(lambda: len(call.packets) > 25)
        await eventually(lambda: 0.07 < call.inbound.audio_level < 0.15)

    async def check_lossy(we_offer, asker):
        call = calls[we_offer, asker]
        await call.heard_through(8)
        # Redundancy pauses while the estimator tests whether we cause the loss.
        for _ in range(MOST_TRIES):
            grown = await call.heard_through(30)
            if grown["concealmentEvents"] < grown["packetsLost"] / 3:
                break
        # Chromium's FEC counters leave RED out. A block that it does not need is a discard.
        assert grown["packetsDiscarded"] > grown["packetsReceived"] / 2
        assert grown["concealmentEvents"] < grown["packetsLost"] / 3
        assert grown["fecPacketsReceived"] == 0
        recovered = call.recovered
        assert len(recovered) > 10 if asker else not recovered
        sounds = [packet for packet in call.packets if packet.payload]
        assert {packet.codec.mime_type for packet in sounds} == {"audio/opus"}
        first = sounds[0].sequence_number
        sounds.sort(key=lambda packet: (packet.sequence_number - first) % 2**16)
        steps = {(b.timestamp - a.timestamp) % 2**32 for a, b in itertools.pairwise(sounds)}
        assert min(steps) == 960
        assert max(steps) < 48000

    cases = [(False, None), (True, None), (False, "us"), (True, "us"), (False, "page")]
    calls = {}
    async with AsyncExitStack() as stack:
        for we_offer, asker in cases:
            peer = await open_peer("chromium")
            await peer.call(BUZZ, ["audio/red", "audio/opus"] if asker == "page" else [])
            codecs = [RED] * (asker == "us") + [*trio_rtc.DEFAULT_CODECS]
            opening = open_call(peer, we_offer, codecs)
            calls[we_offer, asker] = await stack.enter_async_context(opening)
        await side_by_side(check_clean, cases)
        with packet_loss(0.1):
            await side_by_side(check_lossy, cases)


async def test_in_band_fec_goes_both_ways_with_chromium_without_red(
    open_peer, packet_loss, monkeypatch
):
    async def speak():
        time = np.arange(48000) / 48000
        buzz = 0.1 * (1 + np.sin(10 * np.pi * time)) * (2 * (140 * time % 1) - 1)
        async with trio_rtc.media.open_audio_encoder(call.sender) as encoder:
            for _ in range(MOST_PACKETS // 50):
                await encoder.send_pcm(buzz, sample_rate=48000)

    async def listen():
        async with trio_rtc.media.open_audio_decoder(await pc.accept_track()) as decoder:
            async for _ in decoder:
                pass

    def decode(self, packet, count, fec=False):
        samples = real_decode(self, packet, count, fec)
        if fec:
            mended.append(np.frombuffer(samples, np.int16).std() / 2**15)
        return samples

    mended, real_decode = [], opus.Decoder.decode
    monkeypatch.setattr(opus.Decoder, "decode", decode)
    peer = await open_peer("chromium")
    await peer.call(BUZZ, ["audio/opus"])
    async with trio_rtc.open_peer_connection() as pc, trio.open_nursery() as nursery:
        call = Call(pc, peer, pc.add_track("audio"))
        await connect(pc, peer, we_offer=False)
        assert "red/" not in pc.local_description.sdp
        nursery.start_soon(speak)
        nursery.start_soon(listen)
        clean = await wait_for_stats(
            peer, "inbound-rtp", "audio", lambda stats: stats.get("packetsReceived", 0) > 20
        )
        await poll(lambda: peer.call(HEARD_LEVEL), lambda level: 0.07 < level < 0.15)
        assert (clean["fecPacketsReceived"], mended) == (0, [])
        with packet_loss(0.3):  # At less, Chromium takes many seconds to begin its FEC.
            await call.heard_through(12)
            grown = await call.heard_through(45)
            await eventually(lambda: len(mended) >= 5)
        nursery.cancel_scope.cancel()
    assert grown["fecPacketsReceived"] - grown["fecPacketsDiscarded"] > grown["packetsLost"] / 3
    assert 0.03 < max(mended) < 0.2


@pytest.mark.parametrize("kind", ["firefox", "aiortc"])
async def test_a_peer_without_red_gets_plain_opus_though_we_ask(open_peer, kind):
    async def check(we_offer):
        peer = peers[we_offer]
        async with open_call(peer, we_offer, [RED, *trio_rtc.DEFAULT_CODECS]) as call:
            await wait_for_stats(
                peer, "inbound-rtp", "audio", lambda stats: stats.get("packetsReceived", 0) > 20
            )
            await eventually(lambda: len(call.packets) > 20)
            assert call.sender.codec.mime_type == "audio/opus"
            assert RED not in [attrs.evolve(each, parameters={}) for each in call.sender.codecs]
            assert call.inbound.audio_level is not None
            if kind == "firefox":
                assert await poll(lambda: peer.call(HEARD_LEVEL)) == pytest.approx(0.01, rel=0.01)

    peers = {we_offer: await open_peer(kind) for we_offer in (True, False)}
    for peer in peers.values():
        if kind == "firefox":
            await peer.call(MICROPHONE)
        else:
            await peer.call(lambda pc: pc.addTrack(AudioStreamTrack()))
    await side_by_side(check, zip(peers))
