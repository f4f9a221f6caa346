"""The WHIP and WHEP client, against our endpoint and against servers that behave otherwise."""

import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
import trio

import trio_rtc
from trio_rtc import EncodedFrame, SessionDescription
from trio_rtc.whip import HttpError, open_session

from ..lab.peers import add_host
from .site import SDP, open_site

URL = "https://site.test/whip"


@pytest.fixture
async def pc(net):
    async with trio_rtc.open_peer_connection(network=add_host(net)) as connection:
        yield connection


async def assert_heard(sender, track):
    await trio.sleep(0.2)
    timestamp = int(trio.current_time() * 48000)
    sender.send_frame(EncodedFrame(data=b"sound", timestamp=timestamp))
    assert (await track.frames.receive()).data == b"sound"


@asynccontextmanager
async def open_mock(respond):
    """An HTTP client whose requests go to ``respond``, and the list of those requests."""
    requests = []

    async def handle(request):
        requests.append(request)
        return await respond(request)

    async with httpx.AsyncClient(transport=httpx.MockTransport(handle)) as client:
        yield client, requests


async def test_publish_restart_and_delete(net, pc):
    sender = pc.add_transceiver("audio", direction="sendonly").sender
    async with open_site(net, token="secret") as site:
        async with open_session(pc, URL, token="secret", client=site.client) as session:
            assert pc.connection_state == "connected"
            assert session.url.startswith(URL + "/session/")
            track = await site.connection.accept_track()
            await assert_heard(sender, track)
            await session.restart_ice()
            state = await anext(site.connection.watch_state())
            assert (state.ice_generation, state.session) == (1, 1)
            await assert_heard(sender, track)
            await trio.sleep(60)
            assert site.connection.connection_state == "connected"
        assert site.connection.connection_state == "closed"


@pytest.mark.parametrize("named", [[], ["camera"]])
async def test_the_tracks_are_published_as_one_stream(net, pc, named):
    pc.add_transceiver("audio", direction="sendonly")
    pc.add_transceiver("video", direction="sendonly", stream_ids=named)
    async with open_site(net) as site, open_session(pc, URL, client=site.client):
        audio, video = (each.remote_track for each in site.connection.transceivers)
        assert len(audio.stream_ids) == 1
        assert audio.stream_ids == video.stream_ids == (tuple(named) or audio.stream_ids)


async def test_a_restart_that_finds_no_path_raises(net, pc):
    async with open_site(net) as site, open_session(pc, URL, client=site.client) as session:
        net.set_link(site.host, loss=1)
        with pytest.raises(trio_rtc.ConnectionFailedError):
            await session.restart_ice()


async def test_a_cancelled_player_still_deletes_its_session(net, pc):
    pc.add_transceiver("audio", direction="recvonly")
    async with open_site(net) as site:
        with trio.CancelScope() as scope:
            async with open_session(pc, URL, client=site.client):
                scope.cancel()
                await trio.sleep_forever()
        assert site.connection.connection_state == "closed"


async def test_when_the_client_closes_the_handler_can_read_what_is_left(net, pc):
    received, ended = [], trio.Event()

    async def handler(request):
        await request.accept()
        channel = await request.connection.accept_data_channel()
        await request.connection.wait_ended()
        received.extend([message async for message in channel])
        try:
            await trio.sleep_forever()
        finally:
            ended.set()

    channel = pc.create_data_channel("last words")
    async with open_site(net, handler) as site, open_session(pc, URL, client=site.client):
        await channel.send("bye")
        await pc.aclose()
        await ended.wait()
    assert received == ["bye"]


async def test_the_link_headers_relay_is_used_when_there_is_no_direct_path(net):
    relay = net.add_ice_server(relay=True)
    only_relays = trio_rtc.IceOptions(transport_policy="relay")
    async with (
        open_site(net, ice_servers=[relay]) as site,
        trio_rtc.open_peer_connection(network=add_host(net), ice_options=only_relays) as pc,
        open_session(pc, URL, client=site.client) as session,
    ):
        assert [each.credential for each in session.ice_servers] == [relay.credential]
        assert pc.get_stats().ice.selected_pair.local.type == "relay"


async def test_slow_candidates_are_trickled(net):
    host = add_host(net, delay=0.3)
    relay = net.add_ice_server(relay=True)
    options = {"ice_servers": [relay], "ice_options": trio_rtc.IceOptions(transport_policy="relay")}
    async with (
        open_site(net) as site,
        trio_rtc.open_peer_connection(network=host, **options) as pc,
        open_session(pc, URL, client=site.client),
    ):
        assert " typ relay" in site.connection.remote_description.sdp
        assert pc.get_stats().ice.selected_pair.local.type == "relay"


async def test_a_refusal_has_the_status_and_the_detail(net, pc):
    async with open_site(net, token="secret") as site:
        with pytest.raises(HttpError, match=r"401.*token is needed") as caught:
            async with open_session(pc, URL, client=site.client):
                pass
        assert caught.value.status == 401
        # The connection is fit for another try.
        async with open_session(pc, URL, token="secret", client=site.client):
            assert pc.dtls_state == "connected"


async def test_no_path_is_an_error_and_the_session_is_deleted(net, pc):
    async with open_site(net) as site:
        net.set_link(site.host, loss=1)
        with pytest.raises(trio_rtc.ConnectionFailedError):
            async with open_session(pc, URL, client=site.client):
                pass
        assert site.connection.connection_state == "closed"


async def test_a_plain_server_behind_a_redirect(net, pc):
    """It has no entity tags and no PATCH, and its Location is relative."""

    async def respond(request):
        if request.url.host == "site.test":
            return httpx.Response(307, headers={"Location": "https://edge.test/live/in"})
        if request.method != "POST":
            return httpx.Response(405, text="no")
        server.set_remote_description(SessionDescription("offer", request.content.decode()))
        return httpx.Response(
            201, headers={"Location": "7"}, text=server.set_local_description().sdp
        )

    sender = pc.add_track("audio")
    async with (
        trio_rtc.open_peer_connection(network=add_host(net)) as server,
        open_mock(respond) as (client, requests),
        open_session(pc, URL, token="secret", client=client) as session,
    ):
        with pytest.raises(HttpError, match="405"):
            await session.restart_ice()
        await assert_heard(sender, await server.accept_track())
    assert (requests[-1].method, requests[-1].url) == ("DELETE", "https://edge.test/live/7")
    assert {request.headers["authorization"] for request in requests} == {"Bearer secret"}
    assert b"a=rtcp-mux-only" in requests[0].content


@pytest.mark.parametrize(
    ("status", "location", "url"),
    [
        (201, None, ""),
        (200, "", ""),
        (201, "http://[", ""),
        (201, "http://elsewhere.test/7", ""),
        (201, "http://site.test:8889/7?x=1", "https://site.test/7?x=1"),
    ],
)
async def test_a_server_that_misplaces_the_session_still_plays(net, status, location, url):
    async def respond(request):
        if request.method != "POST":
            return httpx.Response(405)
        server.set_remote_description(SessionDescription("offer", request.content.decode()))
        senders.append(server.add_track("audio"))
        headers = {} if location is None else {"Location": location}
        return httpx.Response(status, headers=headers, text=server.set_local_description().sdp)

    # The relay comes too late for the offer, so there is something to trickle.
    options = {"ice_servers": [net.add_ice_server(relay=True)], "network": add_host(net, delay=0.3)}
    senders = []
    async with (
        trio_rtc.open_peer_connection(**options) as pc,
        trio_rtc.open_peer_connection(network=add_host(net)) as server,
        open_mock(respond) as (client, requests),
    ):
        pc.add_transceiver("audio", direction="recvonly")
        async with open_session(pc, URL, token="secret", client=client) as session:
            assert session.url == url
            await senders[0].wait_ready()
            await assert_heard(senders[0], await pc.accept_track())
            if not url:
                with pytest.raises(HttpError, match="no Location"):
                    await session.restart_ice()
                await pc.wait_connected()
    later = {(request.method, str(request.url)) for request in requests[1:]}
    assert later == ({("PATCH", url), ("DELETE", url)} if url else set())


async def test_a_counter_offer_is_answered_by_patch(net, pc):
    async def respond(request):
        if request.method == "POST":
            offer = server.set_local_description().sdp
            return httpx.Response(406, headers=SDP | {"Location": "/7"}, text=offer)
        if request.headers.get("content-type") == "application/sdp":
            server.set_remote_description(SessionDescription("answer", request.content.decode()))
        return httpx.Response(204)

    pc.add_transceiver("audio", direction="recvonly")
    async with trio_rtc.open_peer_connection(network=add_host(net)) as server:
        sender = server.add_transceiver("audio", direction="sendonly").sender
        async with open_mock(respond) as (client, requests), open_session(pc, URL, client=client):
            await assert_heard(sender, await pc.accept_track())
    assert not any("authorization" in request.headers for request in requests)


@pytest.mark.parametrize(
    ("response", "error", "message"),
    [
        ({"status_code": 200, "text": "<html>"}, HttpError, "no Location"),
        ({"status_code": 503, "headers": {"Retry-After": "7"}}, HttpError, "Service Unavailable"),
        ({"status_code": 307, "headers": {"Location": URL}}, HttpError, "over 5 redirects"),
        ({"status_code": 307, "headers": {"Location": "http://x.test"}}, HttpError, "not https"),
        ({"status_code": 201, "text": "x" * 2_000_000}, HttpError, "over 1048576 bytes"),
        ({"status_code": 201, "headers": {"Location": "7"}, "text": "?"}, ValueError, "not SDP"),
        (None, trio_rtc.ConnectionFailedError, "POST to site.test failed: refused"),
    ],
)
async def test_a_bad_response_names_its_fault(pc, response, error, message):
    async def respond(request):
        if response is None:
            raise httpx.ConnectError("refused")
        return httpx.Response(**response)

    async with open_mock(respond) as (client, _):
        with pytest.raises(error, match=message):
            async with open_session(pc, URL, client=client):
                pass


@pytest.mark.parametrize(("url", "token"), [("site.test/whip", None), (URL, "a\r\nX: y")])
async def test_a_bad_url_or_token_is_refused_before_anything_is_offered(pc, url, token):
    with pytest.raises(ValueError, match=r"http://|token"):
        async with open_session(pc, url, token=token):
            pass
    assert pc.signaling_state == "stable"


@pytest.mark.slow
def test_without_httpx_the_server_side_imports_and_the_client_names_the_extra():
    program = (
        "import sys, trio; sys.modules['httpx'] = None; from trio_rtc import whip;"
        "trio.run(whip.open_session(None, '').__aenter__)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.endswith("pip install 'trio-rtc[web]'\n")
