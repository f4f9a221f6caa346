"""When negotiation leaves something unable to flow, one warning gives the cause and the remedy."""

import re

import pytest
import trio

import trio_rtc
from trio_rtc import SessionDescription
from trio_rtc.testing import connect

from ..lab.media_kit import VP8, VP9, open_flow, play, vp8_frame
from ..lab.peers import add_host, assert_echoes, open_connected_pair, open_pair
from ..proto.sdp.samples import renumbered, sample

NO_BUNDLE = ("a=group:BUNDLE.*\n", "")


def edited(description, edit):
    if edit is None:
        return description
    text, count = re.subn(*edit, description.sdp)
    assert count
    return SessionDescription(description.type, text)


async def negotiate(a, b, *, offer=None, answer=None):
    """One round, with a pattern and its replacement for either description."""
    a.set_local_description()
    b.set_remote_description(edited(await a.wait_gathering_complete(), offer))
    b.set_local_description()
    a.set_remote_description(edited(await b.wait_gathering_complete(), answer))


async def answer_twice(pc, text):
    for _ in range(2):
        pc.set_remote_description(SessionDescription("offer", text))
        pc.set_local_description()


async def test_an_offer_without_bundle_names_the_policy(net, caplog):
    async with trio_rtc.open_peer_connection(network=add_host(net)) as pc:
        await answer_twice(pc, re.sub(*NO_BUNDLE, sample("chromium-offer-av-data")))
    (warning,) = caplog.messages
    assert "bundle-policy=max-bundle" in warning
    assert re.findall(r"the (\w+) section", warning) == ["video", "application"]


async def test_an_answer_without_bundle_names_the_policy(net, caplog):
    async with open_pair(net) as pair:
        pair.a.add_track("audio")
        pair.a.add_track("video")
        await negotiate(pair.a, pair.b, answer=NO_BUNDLE)
    (warning,) = caplog.messages
    assert "the video section" in warning and "bundle-policy=max-bundle" in warning


async def test_both_sides_name_the_codecs_that_did_not_meet(net, caplog):
    async with (
        trio_rtc.open_peer_connection(network=add_host(net), codecs=[VP8]) as a,
        trio_rtc.open_peer_connection(network=add_host(net), codecs=[VP9]) as b,
    ):
        a.create_data_channel("chat")
        for _ in range(2):
            a.add_track("video")
            await connect(a, b)
        await trio.sleep(60)
    by_answerer, by_offerer = caplog.messages
    assert "the peer has VP8/90000, and we have VP9/90000" in by_answerer
    assert "the peer rejected the video section" in by_offerer and "VP8/90000" in by_offerer


@pytest.mark.parametrize("kinds", [["video"], ["audio", "video"]])
async def test_a_section_answered_with_other_codecs_costs_only_itself(net, caplog, kinds):
    async with open_pair(net, codecs=[trio_rtc.DEFAULT_CODECS[0], VP8]) as pair:
        senders = [pair.a.add_track(kind) for kind in kinds]
        pair.a.create_data_channel("chat")
        await negotiate(pair.a, pair.b, answer=("VP8", "Theora"))
        await pair.b.accept_data_channel()
        assert senders[-1].transceiver.direction == "stopped"
        await connect(pair.a, pair.b)
        await assert_echoes(pair.a, pair.b)
    (warning,) = caplog.messages
    assert "the peer has Theora/90000, and we have VP8/90000" in warning


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ((r"m=application \d+", "m=application 0"), "the peer rejected the data section"),
        (("sctp-port:5000", "sctp-port:0"), "the peer rejected the data section"),
        (NO_BUNDLE, "bundle-policy=max-bundle"),
    ],
)
async def test_a_data_section_that_is_left_out_is_named(net, caplog, edit, cause):
    async with open_pair(net) as pair:
        pair.a.add_track("audio")
        pair.a.create_data_channel("chat")
        await negotiate(pair.a, pair.b, answer=edit)
    (warning,) = caplog.messages
    assert cause in warning


async def test_an_unknown_profile_is_named(net, caplog):
    text = sample("chromium-offer-av-data").replace("UDP/DTLS/SCTP", "UDP/BFCP")
    async with trio_rtc.open_peer_connection(network=add_host(net)) as pc:
        await answer_twice(pc, text)
    (warning,) = caplog.messages
    assert "whose profile is UDP/BFCP" in warning


@pytest.mark.parametrize(
    ("offered", "answered", "expected"),
    [
        ("sendonly", "sendonly", ["will not be sent", "will not be sent"]),
        ("sendonly", "inactive", ["will not be sent"]),
        ("recvonly", "recvonly", ["offer says recvonly", "answer says inactive"]),
        ("sendrecv", "inactive", ["answer says inactive"]),
        ("sendrecv", "recvonly", []),
        ("sendrecv", "sendonly", []),
        ("inactive", "sendonly", []),
    ],
)
async def test_directions_that_do_not_meet_are_named(net, caplog, offered, answered, expected):
    async with open_pair(net) as pair:
        pair.a.add_transceiver("video", direction=offered)
        pair.b.set_remote_description(pair.a.set_local_description())
        pair.b.transceivers[0].set_direction(answered)
        pair.a.set_remote_description(pair.b.set_local_description())
        await connect(pair.a, pair.b)
    assert len(caplog.messages) == len(expected)
    assert all(part in text for part, text in zip(expected, caplog.messages, strict=True))


@pytest.mark.parametrize("carried", ["video", "data"])
async def test_a_server_need_not_have_all_that_a_viewer_asks_for(net, caplog, carried):
    async with open_pair(net) as pair:
        for kind in ("audio", "video"):
            pair.a.add_transceiver(kind, direction="recvonly")
        pair.b.add_track("video") if carried == "video" else pair.a.create_data_channel("chat")
        await connect(pair.a, pair.b)
        await trio.sleep(60)
    assert caplog.messages == []


async def test_offers_that_collide_are_no_warning(net, caplog):
    async with open_connected_pair(net) as pair:
        for pc in (pair.a, pair.b):
            pc.add_track("audio")
            for direction in ("recvonly", "sendonly"):
                pc.add_transceiver("video", direction=direction)
        pair.b.set_local_description()
        await connect(pair.a, pair.b)
        await connect(pair.b, pair.a)
        await trio.sleep(60)
    assert caplog.messages == []


@pytest.mark.parametrize(("final", "warnings"), [("recvonly", 0), ("inactive", 1)])
async def test_only_the_final_answer_is_judged(net, caplog, final, warnings):
    async with open_pair(net) as pair:
        pair.a.add_track("audio")
        pair.b.set_remote_description(pair.a.set_local_description())
        for kind, direction in (("pranswer", "inactive"), ("answer", final)):
            assert caplog.messages == []
            pair.b.transceivers[0].set_direction(direction)
            answer = SessionDescription(kind, pair.b.create_answer().sdp)
            pair.a.set_remote_description(pair.b.set_local_description(answer))
    assert len(caplog.messages) == warnings


async def test_an_answer_in_a_mode_that_we_lack_rejects_its_section(net, caplog):
    async with open_pair(net, codecs=[trio_rtc.Codec("video/H264", 90000)]) as pair:
        sender = pair.a.add_track("video")
        pair.a.create_data_channel("chat")
        await negotiate(pair.a, pair.b, answer=("packetization-mode=1", "packetization-mode=2"))
        assert sender.transceiver.direction == "stopped"
    (warning,) = caplog.messages
    assert "no codec in common" in warning and "packetization-mode=2" in warning


@pytest.mark.parametrize("change", ["pause", "stop"])
@pytest.mark.parametrize("side", ["a", "b"])
async def test_what_is_paused_or_stopped_on_purpose_is_no_warning(net, caplog, side, change):
    async with open_connected_pair(net) as pair, trio.open_nursery() as nursery:
        sender = pair.a.add_track("video")
        await connect(pair.a, pair.b)
        await play(sender, map(vp8_frame, range(10)))
        if side == "b":
            nursery.start_soon(play, sender, map(vp8_frame, range(10, 200)))
        changer, other = (pair.a, pair.b) if side == "a" else (pair.b, pair.a)
        (transceiver,) = changer.transceivers
        transceiver.stop() if change == "stop" else transceiver.set_direction("inactive")
        await trio.sleep(15)
        await connect(changer, other)
        await connect(other, changer)
        await trio.sleep(15)
    assert caplog.messages == []


@pytest.mark.parametrize("offered", [None, "sendrecv", "sendonly", "recvonly"])
async def test_a_track_that_was_never_offered_is_named(net, caplog, offered):
    async with open_connected_pair(net) as pair:
        if offered:  # The track then takes a section that was answered without it.
            pair.a.add_transceiver("audio", direction=offered)
            await connect(pair.a, pair.b)
        pair.b.add_track("audio")
        await trio.sleep(5)
        assert caplog.messages == []
        await trio.sleep(60)
    (warning,) = caplog.messages
    assert "our audio track is not being sent" in warning


async def test_a_late_track_that_is_negotiated_is_no_warning(net, caplog):
    async with open_connected_pair(net) as pair:
        pair.a.add_transceiver("audio", direction="recvonly")
        await connect(pair.a, pair.b)
        await trio.sleep(60)
        pair.b.add_track("audio")
        await connect(pair.b, pair.a)
        await trio.sleep(60)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("tracks", "offer", "answer", "cause"),
    [
        (1, renumbered(96, 120), renumbered(120, 96), "payload type was not negot"),
        (2, ("a=ssrc.*\n|a=extmap.*\n", ""), None, "nothing says which section"),
    ],
)
async def test_packets_that_match_no_section_are_named(net, caplog, tracks, offer, answer, cause):
    async with open_pair(net, codecs=[VP8]) as pair:
        senders = [pair.a.add_track("video") for _ in range(tracks)]
        await negotiate(pair.a, pair.b, offer=offer, answer=answer)
        await senders[0].wait_ready()
        await play(senders[0], (vp8_frame(number, 100) for number in range(300)))
    (warning,) = caplog.messages
    assert cause in warning


async def test_media_that_overtakes_its_answer_is_no_warning(net, caplog):
    async with open_flow(net) as flow:
        flow.a.add_transceiver("video", direction="recvonly")
        flow.b.set_remote_description(flow.a.set_local_description())
        flow.b.transceivers[1].set_direction("sendonly")
        answer, sender = flow.b.set_local_description(), flow.b.transceivers[1].sender
        await play(sender, (vp8_frame(number, 100) for number in range(60)))
        flow.a.set_remote_description(answer)
        await play(sender, (vp8_frame(number, 100) for number in range(60, 200)))
    assert caplog.messages == []
