"""Simulcast that is declared by ``a=ssrc-group:SIM``, whose packets carry no rid."""

import re

import pytest
import trio

from trio_rtc import SessionDescription

from ..lab.media_kit import FRAME_TIME, VP8, drain, returns, vp8_frame
from ..lab.peers import open_pair

SIZES = (300, 3000, 6000)


def as_layers(offer, order):
    """Fold the sections of an offer into the first, as its layers. Only SSRCs tell them apart."""
    head, first, *rest = re.split(r"(?m)^(?=m=)", re.sub("a=extmap.*\n", "", offer.sdp))
    ssrcs = re.findall(r"a=ssrc-group:FID (\d+)", offer.sdp)
    first += "".join(re.findall("a=ssrc.*\n", "".join(rest)))
    first += f"a=ssrc-group:SIM {' '.join(ssrcs[n] for n in order)}\r\n"
    return SessionDescription("offer", head.replace("BUNDLE 0 1 2", "BUNDLE 0") + first)


def as_sections(answer):
    head, section = re.split(r"(?m)^(?=m=)", answer.sdp)
    sections = (section.replace("a=mid:0", f"a=mid:{n}") for n in range(3))
    return SessionDescription(
        "answer", head.replace("BUNDLE 0", "BUNDLE 0 1 2") + "".join(sections)
    )


async def publish(pair, order):
    pair.a.set_local_description()
    pair.b.set_remote_description(as_layers(await pair.a.wait_gathering_complete(), order))
    pair.b.set_local_description()
    pair.a.set_remote_description(as_sections(await pair.b.wait_gathering_complete()))
    await pair.a.wait_connected()
    await trio.sleep(1)


async def send(senders, count):
    for number in range(count):
        for sender, size in zip(senders, SIZES, strict=True):
            sender.send_frame(vp8_frame(number, size))
        await trio.sleep(FRAME_TIME)


@pytest.mark.parametrize("loss", [0, 0.03])
async def test_each_ssrc_is_a_layer_with_its_own_frames_repair_and_requests(net, loss):
    async with open_pair(net, codecs=[VP8], pacing=False) as pair:
        senders = [pair.a.add_track("video") for _ in SIZES]
        await publish(pair, (0, 1, 2))
        track = await pair.b.accept_track()
        assert track.rids == ("0", "1", "2")
        net.set_link(pair.host_a, delay=0.01, loss=loss)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, senders, 40)
            frames = await drain(track.frames)
        for rid, size in zip(track.rids, SIZES, strict=True):
            sent = [vp8_frame(number, size).data for number in range(30)]
            assert [frame.data for frame in frames if frame.rid == rid][:30] == sent
        assert {each.rid for each in pair.b.get_stats().inbound_rtp} == set(track.rids)

        net.set_link(pair.host_a, delay=0.01)
        for sender in senders:
            await returns(sender.wait_keyframe_request)
        track.request_keyframe(rid="1")
        assert [await returns(each.wait_keyframe_request) for each in senders] == [0, 1, 0]


async def test_a_later_offer_may_change_the_layers(net):
    async with open_pair(net, codecs=[VP8], pacing=False) as pair:
        senders = [pair.a.add_track("video") for _ in SIZES]
        await publish(pair, (0, 1, 2))
        track = await pair.b.accept_track()
        await send(senders, 3)
        await drain(track.frames)
        await publish(pair, (2, 0))
        await send(senders, 3)
        seen = {(frame.rid, len(frame.data)) for frame in await drain(track.frames)}
        assert track.rids == ("0", "1") and seen == {("0", SIZES[2]), ("1", SIZES[0])}
