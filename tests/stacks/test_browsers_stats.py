"""`PeerStats.to_w3c` beside the `getStats()` of Chromium at the other end of the same call."""

import pytest
import trio

import trio_rtc
from tests.interop.media_tools import add_capture, echo, only, wait_for_stats
from tests.lab.signalling import connect
from tests.lab.waiting import eventually
from trio_rtc import media

REPORT = "async pc => Object.fromEntries(await pc.getStats())"
STALL = """async pc => {
  const sender = pc.getSenders().find(each => each.track.kind == "video"), track = sender.track;
  await sender.replaceTrack(null);
  await new Promise(resolve => setTimeout(resolve, 1000));
  await sender.replaceTrack(track);
}"""
# W3C defines these, but Chromium gives them only for one kind, while media flows, or with FlexFEC.
ONLY_OURS = {"framesPerSecond", "fecPacketsReceived", "nackCount", "packetsDiscarded"}
STOP = "pc => Promise.all(pc.getSenders().map(sender => sender.replaceTrack(null)))"


def find(report, type, kind=None):
    (entry,) = [e for e in report.values() if e["type"] == type and e.get("kind") == kind]
    return entry


def pick(entry, *names):
    return [entry.get(name) for name in names]


async def listen(track):
    async with media.open_audio_decoder(track) as decoder:
        async for _ in decoder:
            pass


def has_reports(stats):
    return all(each.last_report for each in (*stats.inbound_rtp, *stats.outbound_rtp))


def check_shapes(ours, theirs):
    """Whatever we report, Chromium reports too, as the same type of value."""
    assert len({entry["type"] for entry in ours.values()}) == 12
    for entry in ours.values():
        same = [
            e for e in theirs.values() if pick(e, "type", "kind") == pick(entry, "type", "kind")
        ]
        known = {name: type(value) for each in same for name, value in each.items()}
        assert entry["timestamp"] == pytest.approx(same[0]["timestamp"], abs=10_000)
        for name, value in entry.items():
            if name in known or name not in ONLY_OURS:
                assert name in known, (entry["type"], name)
                assert {type(value), known[name]} in ({known[name]}, {int, float}), name


def check_transport(ours, theirs):
    near, far = find(ours, "transport"), find(theirs, "transport")
    names = "dtlsState", "tlsVersion", "dtlsCipher", "srtpCipher"
    assert pick(near, *names) == pick(far, *names)
    assert {near["dtlsRole"], far["dtlsRole"]} == {"client", "server"}
    assert {near["iceRole"], far["iceRole"]} == {"controlling", "controlled"}
    assert near["bytesReceived"] == pytest.approx(far["bytesSent"], rel=0.03)
    assert near["packetsSent"] == pytest.approx(far["packetsReceived"], rel=0.03)
    pairs = ours[near["selectedCandidatePairId"]], theirs[far["selectedCandidatePairId"]]
    for one, other in (("local", "remote"), ("remote", "local")):
        certificates = ours[near[f"{one}CertificateId"]], theirs[far[f"{other}CertificateId"]]
        names = "fingerprint", "fingerprintAlgorithm"
        assert pick(certificates[0], *names) == pick(certificates[1], *names)
        ends = ours[pairs[0][f"{one}CandidateId"]], theirs[pairs[1][f"{other}CandidateId"]]
        assert pick(ends[0], "port", "protocol") == pick(ends[1], "port", "protocol")
    near, far = find(ours, "data-channel"), find(theirs, "data-channel")
    names = "label", "protocol", "dataChannelIdentifier", "state"
    assert pick(near, *names, "messagesSent", "bytesSent") == pick(
        far, *names, "messagesReceived", "bytesReceived"
    )
    names = "dataChannelsOpened", "dataChannelsClosed"
    assert pick(find(ours, "peer-connection"), *names) == pick(
        find(theirs, "peer-connection"), *names
    )


def check_stream(sending, receiving, kind, sent_probes=False):
    sent, got = find(sending, "outbound-rtp", kind), find(receiving, "inbound-rtp", kind)
    names = "ssrc", "mid", "frameWidth", "frameHeight", "pliCount"
    assert pick(sent, *names) == pick(got, *names)
    assert sent["nackCount"] == got.get("nackCount", 0)
    names = "mimeType", "payloadType", "clockRate", "channels"
    assert pick(sending[sent["codecId"]], *names) == pick(receiving[got["codecId"]], *names)
    assert sent.get("framesSent") == got.get("framesReceived")
    # Chromium's figures for video include the packets with which either side probes for bandwidth.
    for unit in ("packets", "bytes"):
        first_sent = sent[f"{unit}Sent"] - sent[f"retransmitted{unit.title()}Sent"]
        first_got = got[f"{unit}Received"] - got.get(f"retransmitted{unit.title()}Received", 0)
        assert first_sent >= first_got > 0 if sent_probes else first_sent == first_got
    assert sending[sent["remoteId"]]["packetsLost"] == got["packetsLost"] == 0
    assert 0 < receiving[got["remoteId"]]["packetsSent"] <= sent["packetsSent"]


@pytest.mark.parametrize("codec", ["VP8", "H264"])
async def test_chromium_has_the_same_names_and_figures(open_peer, codec):
    peer = await open_peer("chromium")
    await add_capture(peer)
    async with trio_rtc.open_peer_connection(codecs=only(codec)) as pc, echo(pc, "frames"):
        channel = pc.create_data_channel("chat", protocol="json")
        await connect(pc, peer, we_offer=True)
        await channel.send("héllo")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen, pc.transceivers[0].remote_track.clone())
            for type in ("remote-inbound-rtp", "remote-outbound-rtp"):
                for kind in ("audio", "video"):
                    await wait_for_stats(peer, type, kind)
            await eventually(pc.get_stats, has_reports)
            await peer.call(STALL)
            await wait_for_stats(
                peer, "inbound-rtp", "video", lambda s: s["totalFreezesDuration"] > 0.8
            )
            await peer.call(STOP)
            await trio.sleep(1)
            ours, theirs = pc.get_stats().to_w3c(), await peer.call(REPORT)
            nursery.cancel_scope.cancel()
    check_shapes(ours, theirs)
    check_transport(ours, theirs)
    # The stall came back to Chromium in the echo. Its jitter buffer may hide short freezes.
    frozen = [find(each, "inbound-rtp", "video")["totalFreezesDuration"] for each in (ours, theirs)]
    assert frozen[0] == pytest.approx(frozen[1], abs=0.7)
    heard = find(ours, "inbound-rtp", "audio")
    assert heard["totalSamplesReceived"] == round(48_000 * heard["totalSamplesDuration"]) > 48_000
    for kind in ("audio", "video"):
        check_stream(ours, theirs, kind)
        check_stream(theirs, ours, kind, sent_probes=kind == "video")
