"""Values that a release pickled load in every later one.

``data/released/<commit>.pickle`` holds `samples` as that release pickled them. At a release, add
its file with ``python -m tests.test_pickles <commit>``.
"""

import pickle
import sys
from pathlib import Path

import attrs
import pytest

import trio_rtc as rtc
from trio_rtc.media import MediaFileError
from trio_rtc.whip import HttpError

from .surface import exports

RELEASED = Path(__file__).parent / "data" / "released"


def stats():
    candidate = rtc.CandidateStats(
        type="relay", address="192.0.2.1", port=5, protocol="udp", relay_protocol="tls"
    )
    pair = rtc.CandidatePairStats(
        local=candidate, remote=candidate, state="succeeded", nominated=True, round_trip_time=0.1
    )
    ice = rtc.IceStats(
        state="completed",
        role="controlled",
        packets_sent=1,
        packets_received=2,
        packets_dropped=3,
        bytes_sent=4,
        bytes_received=5,
        local_candidates=(candidate,),
        remote_candidates=(),
        pairs=(pair,),
        selected_pair=pair,
        server_errors={"stun:example.org": "no answer"},
    )
    dtls = rtc.DtlsStats(
        state="connected",
        role="client",
        version="1.3",
        cipher_suite="TLS_AES_128_GCM_SHA256",
        key_exchange="x25519",
        srtp_profile=None,
        remote_fingerprint="sha-256 AB",
    )
    sctp = rtc.SctpStats(round_trip_time=0.2, congestion_window=12_000, retransmissions=6)
    channel = rtc.DataChannelStats(
        id=1,
        label="chat",
        state="open",
        messages_sent=7,
        messages_received=8,
        bytes_sent=9,
        bytes_received=10,
        bytes_unread=11,
    )
    stream = rtc.RtpStreamStats(
        mid="0",
        kind="video",
        ssrc=12,
        rid="h",
        packets=13,
        payload_bytes=14,
        packets_lost=15,
        packets_dropped=16,
        jitter=0.3,
        round_trip_time=None,
        nack_count=17,
        pli_count=18,
    )
    peer = rtc.PeerStats(
        timestamp=1.5,
        ice=ice,
        dtls=dtls,
        sctp=sctp,
        data_channels=(channel,),
        inbound_rtp=(stream,),
        outbound_rtp=(),
    )
    return [candidate, pair, ice, dtls, sctp, channel, stream, peer]


def samples():
    codec = rtc.Codec("audio/opus", 48000, channels=2, parameters={"stereo": "1"})
    values = [
        *stats(),
        rtc.ProcessStats(
            connections={"connected": 1},
            connections_opened=2,
            failures={"no-path": 3},
            drops={"late": 4},
            packets_sent=5,
            packets_received=6,
            bytes_sent=7,
            bytes_received=8,
            lag_time=0.5,
        ),
        codec,
        rtc.EncodedFrame(data=b"frame", timestamp=960, codec=codec, keyframe=True),
        rtc.RtpPacket(payload=b"p", sequence_number=1, timestamp=2, extensions={"urn:x": b"\1"}),
        rtc.SessionDescription("offer", "v=0\r\n"),
        rtc.IceCandidate("", sdp_mid="0", sdp_mline_index=0, username_fragment="ufrag"),
        rtc.IceCredentials("ufrag", "password"),
        rtc.IceServer(["turn:example.org", "stun:example.org"], username="u", credential="c"),
        rtc.Limits(linger_time=2.5),
        rtc.IceAgentState(ice_state="checking", gathering_state="complete", generation=1),
        rtc.PeerState(
            connection_state="connected",
            signaling_state="stable",
            gathering_state="complete",
            ice_state="completed",
            dtls_state="connected",
            ice_generation=1,
            session=2,
        ),
        rtc.TrackState(muted=True, ended=False),
        rtc.DtmfEvent(tone="#", duration=0.1),
        rtc.Goodbye(ssrc=1, rid="l"),
        rtc.KeyframeRequest(ssrc=1, type="fir"),
        rtc.Nack(ssrc=1, sequence_numbers=(2, 3)),
        rtc.Remb(ssrcs=(1,), bitrate=300_000),
        rtc.ReceiverReport(
            ssrc=1, fraction_lost=0.5, packets_lost=2, jitter=0.01, round_trip_time=0.1
        ),
        rtc.SenderReport(
            ssrc=1, rid=None, wall_clock_time=1.7e9, timestamp=2, packets=3, payload_bytes=4
        ),
        rtc.RtcError("why"),
        rtc.ClosedError("why"),
        rtc.ConnectionFailedError("why"),
        rtc.InvalidStateError("why"),
        rtc.MessageTooLargeError("why"),
        rtc.NegotiationError("why"),
        rtc.PeerClosedError("why"),
        MediaFileError("why"),
        HttpError(503, "busy", retry_after=5),
    ]
    return {type(value).__name__: value for value in values}


def content(value):
    return (type(value), value.args, vars(value)) if isinstance(value, Exception) else value


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*.pickle")), ids=lambda file: file.stem)
def test_values_that_a_release_pickled_load_whole(file):
    loaded, expected = pickle.loads(file.read_bytes()), samples()
    assert len(loaded) >= 35
    for name, value in loaded.items():
        assert content(value) == content(expected[name])


def test_a_pickle_names_public_modules_only():
    for value in samples().values():
        data = pickle.dumps(value)
        assert b"._" not in data, value
        assert content(pickle.loads(data)) == content(value)


def test_every_public_value_and_error_has_a_sample():
    classes = [each for _, each in exports() if isinstance(each, type)]
    values = {each.__name__ for each in classes if attrs.has(each) or issubclass(each, Exception)}
    assert values - set(samples()) == {"IceOptions"}  # it holds functions and a mux


if __name__ == "__main__":
    (RELEASED / f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(samples(), protocol=4))
