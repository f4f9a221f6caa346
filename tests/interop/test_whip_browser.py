"""WHIP with other stacks: a browser's offers to our endpoint, and their answers to our client."""

import httpx
import pytest
import trio

import trio_rtc
from tests.lab.waiting import eventually
from trio_rtc.whip import open_endpoint, open_session

START = """async pc => {
    const stream = await navigator.mediaDevices.getUserMedia({audio: true});
    pc.addTransceiver(stream.getTracks()[0], {direction: "sendonly", streams: [stream]});
    await pc.setLocalDescription(await pc.createOffer());
    return pc.localDescription.sdp.replace(/a=candidate.*\\r\\n/g, "");
}"""

FRAGMENT = """async pc => {
    await until(() => /a=candidate/.test(pc.localDescription.sdp));
    const kept = /^(m=|a=(mid|ice-ufrag|ice-pwd|candidate):).*\\r\\n/gm;
    return pc.localDescription.sdp.match(kept).join("");
}"""

ANSWER = "(pc, sdp) => pc.setRemoteDescription({type: 'answer', sdp})"

RESTARTED = """(pc, fragment) => {
    const ice = /^a=(ice-ufrag|ice-pwd|candidate|end-of-candidates).*\\r\\n/gm;
    const sdp = pc.remoteDescription.sdp.replace(ice, "") + fragment.match(ice).join("");
    return pc.setRemoteDescription({type: "answer", sdp});
}"""


@pytest.mark.parametrize("kind", ["chromium", "firefox"])
async def test_a_browser_publishes_trickles_and_restarts(open_peer, kind):
    peer, connections = await open_peer(kind), []

    async def handler(request):
        connections.append(request.connection)
        await request.accept()
        await trio.sleep_forever()

    async def patch(if_match):
        headers = {"Content-Type": "application/trickle-ice-sdpfrag", "If-Match": if_match}
        url = created.headers["location"]
        return await client.patch(url, content=await peer.call(FRAGMENT), headers=headers)

    async with open_endpoint(handler) as endpoint:
        client = httpx.AsyncClient(
            transport=httpx.ASGITransport(endpoint), base_url="http://x.test"
        )
        headers = {"Content-Type": "application/sdp"}
        created = await client.post("/whip", content=await peer.call(START), headers=headers)
        (pc,) = connections
        assert (await patch(created.headers["etag"])).status_code == 204
        assert pc.get_stats().ice.remote_candidates
        await peer.call(ANSWER, created.text)
        track = await pc.accept_track()
        await track.packets.receive()

        await peer.call("pc => { pc.restartIce(); return pc.setLocalDescription() }")
        await peer.call(RESTARTED, (await patch("*")).text)
        await pc.wait_connected()
        restarted_at = trio.current_time()
        while (await track.packets.receive()).received_at <= restarted_at:
            pass
        state = await anext(pc.watch_state())
        assert (state.ice_generation, state.session) == (1, 1)


@pytest.mark.parametrize("kind", ["chromium", "firefox", "aiortc"])
async def test_our_client_publishes_to_another_stack(open_peer, kind):
    peer, methods = await open_peer(kind), []

    async def serve(request):
        methods.append(request.method)
        if request.method != "POST":
            return httpx.Response(200)
        answer = await peer.answer(trio_rtc.SessionDescription("offer", request.content.decode()))
        return httpx.Response(201, headers={"Location": "/session"}, text=answer.sdp)

    async def packets_received():
        timestamp = int(trio.current_time() * 48000)
        sender.send_frame(trio_rtc.EncodedFrame(data=b"\xf8\xff\xfe", timestamp=timestamp))
        return sum(stream.get("packetsReceived", 0) for stream in await peer.stats("inbound-rtp"))

    client = httpx.AsyncClient(transport=httpx.MockTransport(serve))
    async with client, trio_rtc.open_peer_connection() as pc:
        sender = pc.add_transceiver("audio", direction="sendonly").sender
        async with open_session(pc, "http://x.test/whip", client=client):
            await eventually(packets_received)
    assert methods == ["POST", "DELETE"]
