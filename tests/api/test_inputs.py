"""Descriptions and candidates as real peers and devices send them."""

import json

import pytest
import trio

import trio_rtc
from tests.proto.sdp.samples import DATA, OFFERS, PASTED, sample
from trio_rtc import EncodedFrame, IceCandidate, NegotiationError, SessionDescription

from ..lab.peers import add_host, open_pair

EXPECTED = json.loads((DATA / "field" / "expected.json").read_text())


@pytest.fixture
async def pc(net):
    async with trio_rtc.open_peer_connection(network=add_host(net)) as connection:
        yield connection


def answer(pc, text):
    pc.set_remote_description(SessionDescription("offer", text))
    return pc.set_local_description().sdp


def accepted(sdp):
    return [line.split()[1] != "0" for line in sdp.splitlines() if line.startswith("m=")]


def remote_ports(pc):
    return [candidate.port for candidate in pc.get_stats().ice.remote_candidates]


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("variant", ["lf", "bom"])
async def test_a_field_offer_gets_its_answer(pc, name, variant):
    text = PASTED[variant](sample(name))
    if EXPECTED[name] is not None:
        assert accepted(answer(pc, text)) == EXPECTED[name]
        return
    with pytest.raises(NegotiationError, match=r"line \d+ .*(no a=fingerprint|not SDP)"):
        answer(pc, text)
    assert (pc.signaling_state, pc.remote_description) == ("stable", None)


@pytest.mark.parametrize("name", OFFERS)
async def test_a_captured_offer_has_every_live_section_accepted(pc, name):
    expected = [True] * len(accepted(sample(name)))
    if "stopped-video" in name:
        expected[1] = False
    assert accepted(answer(pc, sample(name))) == expected


@pytest.mark.parametrize("name", ["chromium-answer-av-data", "firefox-answer-av-data"])
async def test_a_captured_answer_is_applied(pc, name):
    audio, video = pc.add_track("audio"), pc.add_track("video")
    pc.create_data_channel("chat")
    pc.set_local_description()
    pc.set_remote_description(SessionDescription("answer", sample(name)))
    assert (audio.codec.mime_type, video.codec.mime_type) == ("audio/opus", "video/VP8")


async def test_a_section_with_no_common_codec_leaves_the_bundle(pc):
    assert "a=group:BUNDLE 1\r\n" in answer(pc, sample("no-common-audio-codec"))
    assert (await anext(pc.local_candidates())).sdp_mid == "1"


async def test_an_offer_with_no_mid_gets_its_profile_back(pc):
    pc.add_track("audio")
    sdp = answer(pc, sample("no-mid-no-direction"))
    assert " RTP/SAVPF 111 101\r\n" in sdp
    assert "a=sendrecv" in sdp
    assert "a=mid" not in sdp and "BUNDLE" not in sdp


@pytest.mark.parametrize(
    ("formats", "dropped", "reply"),
    [
        ("webrtc-datachannel", "nothing", "a=sctp-port:5000"),
        ("webrtc-datachannel", "a=sctp-port:5000", "a=sctpmap:5000 webrtc-datachannel"),
        ("5000", "a=sctp-port:5000", "DTLS/SCTP 5000\r\n"),
        ("5000", "a=sctpmap:5000 webrtc-datachannel 65535", "DTLS/SCTP 5000\r\n"),
    ],
)
async def test_each_sctp_syntax_is_answered_in_kind_and_the_new_is_offered(
    pc, formats, dropped, reply
):
    text = sample("mixed-sctp-syntax").replace("SCTP webrtc-datachannel", f"SCTP {formats}")
    sdp = answer(pc, text.replace(dropped, ""))
    assert accepted(sdp) == [True]
    assert reply in sdp
    assert "UDP/DTLS/SCTP webrtc-datachannel" in pc.create_offer().sdp


@pytest.mark.parametrize(("name", "port"), [("empty-foundation", 19305), ("junk-candidate", 40000)])
async def test_the_good_candidate_beside_an_odd_one_is_used(pc, name, port):
    answer(pc, sample(name))
    assert remote_ports(pc) == [port]


async def test_a_junk_candidate_trickled_alone_is_refused(pc):
    with pytest.raises(NegotiationError, match="port"):
        pc.add_ice_candidate(IceCandidate(sample("junk-candidate").splitlines()[-1]))


async def test_a_candidate_is_the_same_with_any_prefix_and_an_empty_one_ends_them(pc):
    answer(pc, sample("empty-fmtp"))
    for prefix in ("", "candidate:", "a=candidate:", " a=candidate:"):
        pc.add_ice_candidate(IceCandidate(f"{prefix}1 1 udp 9 192.0.2.1 7 typ host\r\n"))
    pc.add_ice_candidate(IceCandidate("", sdp_mid="0"))
    assert remote_ports(pc) == [7]
    assert pc.remote_description.sdp.endswith(" 7 typ host\r\na=end-of-candidates\r\n")


@pytest.mark.parametrize("unsaid", [("a=ssrc",), ("a=ssrc", "a=extmap")])
async def test_media_arrives_after_an_answer_with_no_ssrc(net, unsaid):
    async with open_pair(net) as pair:
        pair.a.add_transceiver("audio", direction="recvonly")
        sender = pair.b.add_track("audio")

        def stripped(description):
            lines = description.sdp.splitlines(keepends=True)
            text = "".join(line for line in lines if not line.startswith(unsaid))
            return SessionDescription(description.type, text)

        pair.b.set_remote_description(stripped(pair.a.set_local_description()))
        pair.b.set_local_description()
        pair.a.set_remote_description(stripped(await pair.b.wait_gathering_complete()))
        await sender.wait_ready()
        await trio.sleep(1)
        sender.send_frame(EncodedFrame(data=b"sound", timestamp=0))
        assert (await (await pair.a.accept_track()).frames.receive()).data == b"sound"
