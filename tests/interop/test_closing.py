"""Closing, and changing peer, with Chromium, Firefox and aiortc."""

import pytest
import trio

import trio_rtc
from tests.lab.waiting import eventually

from .channel_tools import BROWSERS, KINDS, check_echo, open_channel


async def wait_closed_there(peer):
    await eventually(peer.states, lambda states: states["dtls"] == "closed")
    await eventually(lambda: peer.channel("chat"), lambda c: c["readyState"] == "closed")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("graceful", [False, True], ids=["close", "aclose"])
async def test_our_close_shows_as_a_closed_dtls_transport(open_peer, kind, we_offer, graceful):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        channel = await open_channel(pc, peer, we_offer=we_offer)
        await check_echo(channel, peer)
        assert (await peer.states())["dtls"] == "connected"
        if graceful:
            await pc.aclose()
        else:
            pc.close()
        await wait_closed_there(peer)
    assert pc.get_stats().data_channels[0].messages_received == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("we_offer_next", [True, False], ids=["we-reoffer", "newcomer-offers"])
async def test_their_close_ends_the_session_and_a_browser_takes_over(
    open_peer, kind, we_offer, we_offer_next
):
    first = await open_peer(kind)
    second = await open_peer("firefox" if kind == "chromium" else "chromium")
    async with trio_rtc.open_peer_connection() as pc:
        old = await open_channel(pc, first, we_offer=we_offer)
        await check_echo(old, first)
        await first.close()
        with trio.fail_after(1):
            assert await pc.wait_ended() == "peer-closed"
        assert (pc.dtls_state, pc.signaling_state) == ("closed", "stable")
        assert "closed" not in (pc.connection_state, pc.ice_state)
        assert [message async for message in old] == []
        old_fingerprint = pc.get_stats().dtls.remote_fingerprint

        if we_offer_next:
            pc.restart_ice()
        await check_echo(await open_channel(pc, second, we_offer=we_offer_next), second)
        assert pc.get_stats().dtls.remote_fingerprint != old_fingerprint
        with pytest.raises(trio_rtc.PeerClosedError):
            await old.send("never reopens")


@pytest.mark.parametrize("kind", BROWSERS)
async def test_a_live_peer_is_told_when_another_replaces_it(open_peer, kind):
    first, second = await open_peer(kind), await open_peer("aiortc")
    async with trio_rtc.open_peer_connection() as pc:
        await check_echo(await open_channel(pc, first, we_offer=False), first)
        pc.restart_ice(new_peer=True)
        await check_echo(await open_channel(pc, second, we_offer=True), second)
        await wait_closed_there(first)
