"""Both DTLS versions, in both roles, carry data and media with Chromium, Firefox and aiortc."""

import aiortc
import pytest
from aiortc.mediastreams import AudioStreamTrack

import trio_rtc
from tests.lab.signalling import connect
from tests.lab.waiting import eventually
from trio_rtc._engine import session
from trio_rtc._proto.dtls import key_update, profile
from trio_rtc._proto.dtls.hello import ClientOpening
from trio_rtc._proto.dtls.wire import DTLS_1_2

from .media_tools import stream_stats

KINDS = ("chromium", "firefox", "aiortc")
FIREFOX_1_2 = {"media.peerconnection.dtls.version.max": 771}
OPUS_SILENCE = b"\xf8\xff\xfe"
ADD_MICROPHONE = """async pc => {
  const stream = await navigator.mediaDevices.getUserMedia({audio: true});
  pc.addTrack(stream.getAudioTracks()[0], stream);
}"""


def hold_aiortc_to_1_2(monkeypatch):
    create = aiortc.RTCCertificate._create_ssl_context

    def create_for_1_2(*args, **kwargs):
        context = create(*args, **kwargs)
        context.set_max_proto_version(DTLS_1_2)
        return context

    monkeypatch.setattr(aiortc.RTCCertificate, "_create_ssl_context", create_for_1_2)


async def assert_carries_data_and_media(peer, we_offer, version, key_exchange, rounds=1):
    is_aiortc = peer.kind == "aiortc"
    await peer.call((lambda pc: pc.addTrack(AudioStreamTrack())) if is_aiortc else ADD_MICROPHONE)
    await peer.create_channel("chat", negotiated=True, id=0)
    async with trio_rtc.open_peer_connection() as pc:
        channel = pc.create_data_channel("chat", negotiated_id=0)
        sender = pc.add_track("audio")
        await connect(pc, peer, we_offer=we_offer)
        stats = pc.get_stats().dtls
        assert stats.role == ("server" if we_offer else "client")
        assert (stats.version, stats.key_exchange) == (version, key_exchange)

        for number in range(rounds):
            message = bytes([number]) * 20_000
            await channel.send(message)
            assert await peer.receive("chat") == message
            await peer.send("chat", message)
            assert await channel.receive() == message

        track = await pc.accept_track()
        assert (await track.packets.receive()).codec.mime_type == "audio/opus"
        await sender.wait_ready()
        for number in range(10):
            sender.send_frame(trio_rtc.EncodedFrame(data=OPUS_SILENCE, timestamp=960 * number))
        await eventually(
            lambda: stream_stats(peer, "inbound-rtp", "audio"),
            lambda stream: stream.get("packetsReceived", 0) >= 10,
        )


@pytest.fixture
def first_hellos(monkeypatch):
    """For each handshake that we begin, whether its ClientHello had key shares."""
    hellos, start = [], ClientOpening.start

    def note(self, *, may_fragment):
        hellos.append(may_fragment)
        start(self, may_fragment=may_fragment)

    monkeypatch.setattr(ClientOpening, "start", note)
    return hellos


@pytest.mark.parametrize("kind", KINDS)
async def test_1_3_with_post_quantum_key_exchange(open_peer, kind, we_offer, first_hellos):
    await assert_carries_data_and_media(await open_peer(kind), we_offer, "1.3", "X25519MLKEM768")
    assert first_hellos == ([] if we_offer else [kind != "aiortc"])


@pytest.mark.interpreted
@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_a_browser_that_we_do_not_recognise_asks_for_the_hybrid(open_peer, kind, monkeypatch):
    monkeypatch.setattr(session, "joins_hello_fragments", lambda *_: False)
    await assert_carries_data_and_media(await open_peer(kind), False, "1.3", "X25519MLKEM768")


@pytest.mark.parametrize("kind", KINDS)
async def test_1_2(open_peer, kind, we_offer, monkeypatch):
    if kind == "chromium":  # It has no setting for this, so we are the one held back.
        monkeypatch.setattr(profile, "VERSIONS", (DTLS_1_2,))
    elif kind == "aiortc":
        hold_aiortc_to_1_2(monkeypatch)
    peer = await open_peer(kind, **({"prefs": FIREFOX_1_2} if kind == "firefox" else {}))
    await assert_carries_data_and_media(peer, we_offer, "1.2", "x25519")


@pytest.mark.interpreted
@pytest.mark.parametrize("kind", KINDS)
async def test_hello_retry_request_and_key_updates(open_peer, kind, we_offer, monkeypatch):
    monkeypatch.setattr(profile, "GROUPS", (profile.SECP256R1,))
    monkeypatch.setattr(profile, "FIRST_KEY_SHARES", ())
    monkeypatch.setattr(key_update, "RECORDS_PER_KEY", 20)
    epochs = []
    updated = key_update.Writer13.updated
    monkeypatch.setattr(
        key_update.Writer13,
        "updated",
        lambda writer: epochs.append(writer.epoch) or updated(writer),
    )
    await assert_carries_data_and_media(await open_peer(kind), we_offer, "1.3", "secp256r1", 12)
    assert len(epochs) > 4  # The header's two epoch bits have wrapped.
