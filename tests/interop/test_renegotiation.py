"""Later offers against real peers: sections that are added, stopped and recycled."""

import pytest
import trio

import trio_rtc
from tests.lab.signalling import connect, negotiate

BROWSERS = ["chromium", "firefox"]


async def assert_echoes(pc, peer, label):
    with trio.fail_after(20):
        channel = pc.create_data_channel(label)
        await peer.channel(label)
        await peer.send(label, "ping")
        assert await channel.receive() == "ping"


def ports(description):
    return [line.split()[1] != "0" for line in description.sdp.splitlines() if line[:2] == "m="]


@pytest.mark.parametrize("kind", [*BROWSERS, "aiortc"])
async def test_a_new_peer_takes_a_re_offer_with_a_rejected_section_as_its_first(open_peer, kind):
    first, second = await open_peer("chromium"), await open_peer(kind)
    await first.call("pc => { for (const k of ['audio', 'video', 'video']) pc.addTransceiver(k) }")
    await first.create_channel("first")
    async with trio_rtc.open_peer_connection() as pc:
        await connect(pc, first, we_offer=False)
        pc.transceivers[1].stop()
        video = pc.add_track("video", stream_ids=["camera"])
        await negotiate(pc, first, we_offer=True)
        pc.restart_ice(new_peer=True)
        await connect(pc, second, we_offer=True)
        assert ports(pc.remote_description) == [True, False, True, True]
        await video.wait_ready()
        await assert_echoes(pc, second, "second")


@pytest.mark.parametrize("kind", [*BROWSERS, "aiortc"])
async def test_stopping_the_section_that_stands_for_the_transport_keeps_the_session(
    open_peer, kind
):
    peer = await open_peer(kind)
    async with trio_rtc.open_peer_connection() as pc:
        audio = pc.add_transceiver("audio")
        pc.create_data_channel("first")
        await connect(pc, peer, we_offer=True)
        await assert_echoes(pc, peer, "before")
        audio.stop()
        await negotiate(pc, peer, we_offer=True)
        await assert_echoes(pc, peer, "stopped")
        assert (audio.current_direction, pc.transceivers) == ("stopped", ())
        await negotiate(pc, peer, we_offer=False)
        assert pc.transceivers == ()
        video = pc.add_transceiver("video")
        await negotiate(pc, peer, we_offer=True)
        await assert_echoes(pc, peer, "added")
        assert video.current_direction == "sendonly"


async def test_a_restart_reconnects_chromium_after_it_stopped_its_first_section(open_peer):
    peer = await open_peer("chromium")
    await peer.call("pc => { pc.addTransceiver('audio') }")
    await peer.call(ADD_CAMERA)
    async with trio_rtc.open_peer_connection() as pc:
        await connect(pc, peer, we_offer=False)
        await peer.call("pc => pc.getTransceivers()[0].stop()")
        await negotiate(pc, peer, we_offer=False)
        assert await pc.wait_ended() == "peer-closed"
        pc.restart_ice()
        await connect(pc, peer, we_offer=True)
        with trio.fail_after(20):
            assert (await (await pc.accept_track()).packets.receive()).payload


ADD_CAMERA = """async pc => {
    const stream = await navigator.mediaDevices.getUserMedia({video: true});
    pc.addTransceiver(stream.getTracks()[0]);
}"""


@pytest.mark.parametrize("kind", BROWSERS)
async def test_a_browser_stops_its_only_section_and_adds_another(open_peer, kind):
    peer = await open_peer(kind)
    await peer.call("pc => { pc.addTransceiver('audio') }")
    async with trio_rtc.open_peer_connection() as pc:
        await connect(pc, peer, we_offer=False)
        await peer.call("pc => pc.getTransceivers()[0].stop()")
        # With no section there is no gathering to wait for.
        offer = await peer.call("pc => pc.setLocalDescription().then(() => pc.localDescription)")
        pc.set_remote_description(trio_rtc.SessionDescription.from_dict(offer))
        await peer.accept(pc.set_local_description())
        await peer.call(ADD_CAMERA)
        await negotiate(pc, peer, we_offer=False)
        with trio.fail_after(20):
            await pc.transceivers[0].remote_track.packets.receive()
