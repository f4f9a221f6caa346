"""Data channels with Chromium, Firefox and aiortc."""

import hashlib
import random
import re

import attrs
import pytest

import trio_rtc
from tests.lab.signalling import connect
from tests.lab.waiting import eventually

from .channel_tools import BROWSERS, KINDS, check_echo, open_channel

MESSAGES = ("héllo 🌍", "", b"", b"\x00", random.Random(1).randbytes(200_000), "é" * 100_000)


def without_candidates(description):
    sdp = re.sub(r"a=(candidate:.*|end-of-candidates\r)\n", "", description.sdp)
    return attrs.evolve(description, sdp=sdp)


@pytest.mark.parametrize("kind", KINDS)
async def test_channels_opened_by_either_side_echo_every_kind_of_message(open_peer, kind, we_offer):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        ours = pc.create_data_channel("ours")
        await peer.create_channel("theirs")
        await connect(pc, peer, we_offer=we_offer)
        theirs = await pc.accept_data_channel()
        assert theirs.label == "theirs"
        assert ".local" not in pc.remote_description.sdp
        await check_echo(ours, peer, MESSAGES)
        await check_echo(theirs, peer, MESSAGES)
        assert pc.connection_state == (await peer.states())["connection"] == "connected"


@pytest.mark.parametrize("kind", KINDS)
async def test_channel_options_cross_in_both_directions(open_peer, kind):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        agreed = pc.create_data_channel("agreed", negotiated_id=40)
        ours = pc.create_data_channel("née", ordered=False, max_retransmits=3, protocol="game")
        await peer.create_channel("agreed", negotiated=True, id=40)
        await peer.create_channel("timed", maxPacketLifeTime=2500, protocol="pose")
        await connect(pc, peer, we_offer=True)
        theirs = await pc.accept_data_channel()
        assert (theirs.label, theirs.protocol, theirs.ordered) == ("timed", "pose", True)
        assert (theirs.max_packet_lifetime, theirs.max_retransmits) == (2.5, None)
        assert await peer.channel("née") == {
            "id": ours.id,
            "protocol": "game",
            "ordered": False,
            "maxRetransmits": 3,
            "maxPacketLifeTime": None,
            "readyState": "open",
        }
        for channel in (agreed, ours, theirs):
            await check_echo(channel, peer)


@pytest.mark.parametrize("kind", KINDS)
async def test_either_side_closes_a_channel_after_its_last_message(open_peer, kind):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        first = await open_channel(pc, peer, we_offer=True)
        await first.send(bytes(100_000))
        await first.aclose()
        assert await peer.receive("chat") == bytes(100_000)
        await eventually(lambda: peer.channel("chat"), lambda c: c["readyState"] == "closed")

        second = pc.create_data_channel("second")
        await check_echo(second, peer)
        await peer.send("second", "goodbye")
        await peer.close_channel("second")
        assert [message async for message in second] == ["goodbye"]
        assert second.closed_cleanly
        await eventually(lambda: peer.channel("second"), lambda c: c["readyState"] == "closed")
        await check_echo(pc.create_data_channel("third"), peer)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_transfer_survives_loss_in_both_directions(open_peer, packet_loss, kind):
    peer = await open_peer(kind)
    blocks = [random.Random(seed).randbytes(100_000) for seed in range(4)]
    async with trio_rtc.open_peer_connection() as pc:
        channel = await open_channel(pc, peer, we_offer=True)
        await check_echo(channel, peer)
        with packet_loss(0.03) as dropped:
            for block in blocks:
                await channel.send(block)
                await peer.send("chat", block)
            assert [await channel.receive() for _ in blocks] == blocks
            assert [await peer.receive("chat") for _ in blocks] == blocks
            assert dropped() > 0


@pytest.mark.parametrize("kind", BROWSERS)
async def test_a_paused_reader_holds_a_browser_back_and_loses_nothing(open_peer, kind):
    flood = """async pc => {
      const channel = await pc.opened("chat");
      for (let i = 0; i < 200; i++) channel.send(new Uint8Array(20000).fill(i));
    }"""
    limits = trio_rtc.Limits(receive_buffer_size=600_000)
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection(limits=limits) as pc:
        channel = await open_channel(pc, peer, we_offer=True)
        await peer.call(flood)
        await eventually(lambda: pc.get_stats().data_channels[0].bytes_unread >= 500_000)
        await channel.send("the other direction still works")
        await peer.receive("chat")
        assert pc.get_stats().data_channels[0].bytes_unread <= limits.receive_buffer_size
        for index in range(200):
            assert await channel.receive() == bytes([index]) * 20000


@pytest.mark.parametrize("kind", BROWSERS)
async def test_leaving_the_block_delivers_what_was_sent(open_peer, kind):
    digest = """async pc => {
      const {inbox} = await pc.opened("chat");
      await until(() => inbox.length == 200);
      const hash = await crypto.subtle.digest("SHA-256", await new Blob(inbox).arrayBuffer());
      return [...new Uint8Array(hash)];
    }"""
    peer = await open_peer(kind)
    messages = [random.Random(seed).randbytes(10_000) for seed in range(200)]
    async with trio_rtc.open_peer_connection() as pc:
        channel = await open_channel(pc, peer, we_offer=True)
        await check_echo(channel, peer)
        for message in messages:
            await channel.send(message)
    assert bytes(await peer.call(digest)) == hashlib.sha256(b"".join(messages)).digest()


@pytest.mark.parametrize("kind", BROWSERS)
async def test_an_ice_restart_by_either_side_keeps_the_channel(open_peer, kind, we_offer):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        channel = await open_channel(pc, peer, we_offer=True)
        await check_echo(channel, peer)
        before = await anext(pc.watch_state())
        if we_offer:
            pc.restart_ice()
        else:
            await peer.call("pc => pc.restartIce()")
        await connect(pc, peer, we_offer=we_offer)
        await check_echo(channel, peer)
        after = await anext(pc.watch_state())
        assert (after.ice_generation, after.session) == (before.ice_generation + 1, before.session)


@pytest.mark.parametrize("kind", BROWSERS)
async def test_candidates_trickle_both_ways(open_peer, kind):
    answer = """async (pc, offer) => {
      const candidates = [];
      let complete = false;
      pc.onicecandidate = ({candidate}) => candidate ? candidates.push(candidate) : complete = true;
      await pc.setRemoteDescription(offer);
      await pc.setLocalDescription();
      await until(() => complete);
      return [pc.localDescription, candidates];
    }"""
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        channel = pc.create_data_channel("chat")
        offer = without_candidates(pc.set_local_description())
        description, candidates = await peer.call(answer, offer.to_dict())
        pc.set_remote_description(
            without_candidates(trio_rtc.SessionDescription.from_dict(description))
        )
        for candidate in candidates:
            pc.add_ice_candidate(trio_rtc.IceCandidate.from_dict(candidate))
        async for candidate in pc.local_candidates():
            await peer.call("(pc, candidate) => pc.addIceCandidate(candidate)", candidate.to_dict())
        await check_echo(channel, peer)
        assert "host" in {candidate.type for candidate in pc.get_stats().ice.remote_candidates}
        assert "a=candidate:" in await peer.call("pc => pc.remoteDescription.sdp")


@pytest.mark.parametrize("kind", BROWSERS)
async def test_a_browser_that_hides_behind_mdns_connects(open_peer, kind, we_offer):
    peer = await open_peer(kind, mdns=True)
    async with trio_rtc.open_peer_connection() as pc:
        channel = await open_channel(pc, peer, we_offer=we_offer)
        addresses = re.findall(r"a=candidate:(?:\S+ ){4}(\S+)", pc.remote_description.sdp)
        assert addresses
        assert all(address.endswith(".local") for address in addresses)
        await check_echo(channel, peer, MESSAGES)


@pytest.mark.parametrize("kind", BROWSERS)
async def test_our_own_mdns_look_up_finds_a_browser(open_peer, kind):
    """The browser is told only an address where nobody listens, so it can't find us first."""
    peer = await open_peer(kind, mdns=True)
    async with trio_rtc.open_peer_connection() as pc:
        channel = pc.create_data_channel("chat")
        pc.set_local_description()
        offer = await pc.wait_gathering_complete()
        sdp = re.sub(r"(a=candidate:(?:\S+ ){5})\d+", r"\g<1>1999", offer.sdp)
        pc.set_remote_description(await peer.answer(attrs.evolve(offer, sdp=sdp)))
        await pc.wait_connected()
        await check_echo(channel, peer)
        assert pc.get_stats().ice.selected_pair.remote.type == "host"
