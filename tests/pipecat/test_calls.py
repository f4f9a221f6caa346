"""Requests, messages and the life of a call, in virtual time and with no pipeline."""

import asyncio
import re

import pytest

from examples.pipecat_webrtc import messages, routes
from tests.aio.loops import in_virtual_time
from trio_rtc import aio

from .bots import until
from .site import open_site

PEER_LEFT = {"type": "signalling", "message": {"type": "peerLeft"}}
RENEGOTIATE = {"type": "signalling", "message": {"type": "renegotiate"}}
JSON = {"content-type": "application/json"}


class Echo:
    def __init__(self):
        self.calls = []

    async def __call__(self, call):
        self.calls.append(call)
        while (message := await call.messages.receive()) is not None:
            call.send_app_message(message)


async def echoes(client):
    await client.send({"n": 1})
    return await client.receive() == {"n": 1}


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "word"),
    [
        ("POST", "/api/offer", b"{", 400, "JSON"),
        ("POST", "/api/offer", b"[" * 100_000, 400, "JSON"),
        ("POST", "/api/offer", b"\xff", 400, "JSON"),
        ("POST", "/api/offer", b"[]", 400, "object"),
        ("POST", "/api/offer", b'{"type": "offer"}', 400, "sdp"),
        ("POST", "/api/offer", b'{"type": "offer", "sdp": ""}', 400, "sdp"),
        ("POST", "/api/offer", b'{"type": "answer", "sdp": "v=0"}', 400, "'offer'"),
        ("POST", "/api/offer", b'{"type": "offer", "sdp": "hello"}', 400, "SDP|line"),
        ("POST", "/api/offer", b'{"type": "offer", "sdp": "v=0", "pc_id": []}', 400, "pc_id"),
        ("POST", "/api/offer", b'{"type": "offer", "sdp": "v=0", "pc_id": "x"}', 404, "pc_id"),
        ("POST", "/api/offer", b" " * (routes.MAX_BODY_SIZE + 1), 413, "bytes"),
        ("POST", "/sessions/x/api/offer", b'{"type": "offer", "sdp": "v=0"}', 404, "/start"),
        ("PATCH", "/api/offer", b'{"pc_id": "x", "candidates": []}', 404, "pc_id"),
        ("PATCH", "/api/offer", b'{"pc_id": "x", "candidates": [1]}', 400, "candidates.0"),
        ("POST", "/start", b'{"transport": "daily"}', 400, "webrtc"),
    ],
    ids=lambda value: repr(value)[:30],
)
@in_virtual_time
async def test_a_bad_request_is_told_why_and_takes_no_place(method, path, body, status, word):
    async with open_site(bot := Echo(), max_calls=1) as site:
        response = await site.http.request(method, path, content=body, headers=JSON)
        assert response.status_code == status
        assert re.search(word, response.json()["detail"])
        assert bot.calls == []
        assert await echoes(await site.connect())


@in_virtual_time
async def test_a_form_that_any_site_could_post_is_refused():
    async with open_site(Echo()) as site:
        response = await site.http.post("/start", content="{}", headers={"content-type": "text/a"})
        assert response.status_code == 415


@in_virtual_time
async def test_start_gives_the_ice_servers_and_keeps_the_body_for_the_bot():
    turn = aio.IceServer("turn:turn.invalid", username="u", credential="p")
    async with open_site(bot := Echo(), ice_servers=[turn]) as site:
        started = (await site.http.post("/start", json={"body": {"name": "Ada"}})).json()
        assert started["iceConfig"] == {
            "iceServers": [{"urls": "turn:turn.invalid", "username": "u", "credential": "p"}]
        }
        await (await site.add_client()).connect(f"/sessions/{started['sessionId']}/api/offer")
        await (await site.add_client()).connect(requestData={"name": "Bo"})
        assert [(call.body, call.session_id) for call in bot.calls] == [
            ({"name": "Ada"}, started["sessionId"]),
            ({"name": "Bo"}, None),
        ]


@in_virtual_time
async def test_old_sessions_are_forgotten_but_their_calls_are_not():
    async with open_site(Echo(), max_calls=2) as site:
        path = "/sessions/{sessionId}/api/offer".format_map(
            (await site.http.post("/start", json={})).json()
        )
        await (client := await site.add_client()).connect(path)
        for _ in range(2 * routes.SESSIONS_PER_CALL):
            await site.http.post("/start", headers=JSON)
        assert (await (await site.add_client()).offer(path)).status_code == 404
        await client.connect(path)
        assert await echoes(client)


@in_virtual_time
async def test_offers_that_come_together_cannot_exceed_the_bound():
    async with open_site(bot := Echo(), max_calls=2, connect_time=10) as site:
        clients = [await site.add_client() for _ in range(5)]
        responses = await asyncio.gather(*(client.offer() for client in clients))
        assert sorted(each.status_code for each in responses) == [200, 200, 503, 503, 503]
        await asyncio.sleep(11)  # Nobody takes up an answer.
        assert [call.client_left for call in bot.calls] == [True, True]
        assert await echoes(await site.connect())


@in_virtual_time
async def test_trickled_candidates_are_taken_even_beside_a_bad_one():
    async with open_site(bot := Echo()) as site:
        client = await site.add_client()
        whole = client.connection.set_local_description().sdp
        bare = re.sub(r"a=(candidate|end-of-candidates).*\n", "", whole)
        response = await site.http.post("/api/offer", json={"type": "offer", "sdp": bare})
        await until(lambda: bot.calls)
        found = [each.candidate async for each in client.connection.local_candidates()]
        candidates = [{"candidate": each, "sdp_mid": "0"} for each in ["nonsense", *found]]
        body = {"pc_id": response.json()["pc_id"], "candidates": candidates}
        assert bot.calls[0].connection.get_stats().ice.remote_candidates == ()
        assert (await site.http.patch("/api/offer", json=body)).status_code == 400
        (taken,) = bot.calls[0].connection.get_stats().ice.remote_candidates
        assert f" {taken.address} {taken.port} typ host" in found[0]
        await client.accept(response)
        assert await echoes(client)


@in_virtual_time
async def test_a_bad_offer_leaves_the_call_as_it_was():
    async with open_site(Echo()) as site:
        client = await site.connect()
        body = {"type": "offer", "sdp": "v=0", "pc_id": client.pc_id, "restart_pc": True}
        assert (await site.http.post("/api/offer", json=body)).status_code == 400
        await asyncio.sleep(60)
        assert await echoes(client)


@in_virtual_time
async def test_early_messages_are_held_in_order_and_within_a_bound(logged):
    async def bot(call):
        for number in range(25):
            call.send_app_message({"n": number, "filling": "x" * (messages.MAX_UNSENT_SIZE // 20)})
        assert call.messages.dropped == 6
        await call.messages.receive()

    async with open_site(bot) as site:
        client = await site.connect()
        await client.send({})
        assert [(await client.receive())["n"] for _ in range(19)] == list(range(19))
        assert await client.receive() == PEER_LEFT
        assert await client.connection.wait_ended() == "peer-closed"
    assert [line[:7] for line in logged] == ["Dropped"] * 3
    logged.clear()


@in_virtual_time
async def test_bad_messages_are_counted_and_the_call_goes_on(logged):
    bad = ["{", "7", b"\xff", "[" * 100_000, '{"type": "signalling", "message": 1}']
    async with open_site(bot := Echo()) as site:
        client = await site.connect()
        for text in ["ping: 1", *bad]:
            await client.channel.send(text)
        bot.calls[0].send_app_message({"too large": "x" * 300_000})
        assert await echoes(client)
        assert bot.calls[0].messages.dropped == len(bad) + 1
    logged.clear()


@in_virtual_time
async def test_a_vanished_client_has_its_time_to_come_back_and_no_more():
    async with open_site(bot := Echo(), reconnect_time=15) as site:
        client = await site.connect()
        site.net.set_link(client.host, loss=1)
        await asyncio.sleep(12)
        site.net.set_link(client.host)
        await asyncio.sleep(60)
        assert await echoes(client)
        site.net.set_link(client.host, loss=1)
        await asyncio.sleep(15)
        assert not bot.calls[0].is_over
        await asyncio.sleep(10)
        assert bot.calls[0].client_left
        assert (await client.offer(restart_pc=True)).status_code == 404


@pytest.mark.parametrize("absence", [0, 12])
@in_virtual_time
async def test_a_client_that_reconnects_from_elsewhere_keeps_its_bot(absence):
    async with open_site(bot := Echo(), max_calls=1) as site:
        client = await site.connect()
        for _ in range(3):
            site.net.set_link(client.host, loss=1)
            await asyncio.sleep(absence)
            pc_id, client = client.pc_id, await site.add_client()
            response = await client.offer(pc_id=pc_id, restart_pc=True)
            bot.calls[0].send_app_message({"sent": "meanwhile"})
            await asyncio.sleep(absence)
            await client.accept(response)
            assert await client.receive() == {"sent": "meanwhile"}
            assert await client.receive() == RENEGOTIATE
            assert await client.receive() == RENEGOTIATE  # as the first was ignored
            await client.connect()
            async with asyncio.timeout(1):
                await bot.calls[0].senders["audio"].wait_ready()
            assert await echoes(client)
        assert len(bot.calls) == 1


@in_virtual_time
async def test_a_bot_that_fails_ends_only_its_own_call(logged):
    async def bot(call):
        call.send_app_message({"n": 1 / (await call.messages.receive())["n"]})

    async with open_site(bot) as site:
        unlucky, other = await site.connect(), await site.connect()
        await unlucky.send({"n": 0})
        assert await unlucky.receive() == PEER_LEFT
        assert await echoes(other)
        await until(lambda: logged)
    assert "ZeroDivisionError" in logged.pop()


@in_virtual_time
async def test_shutting_down_says_goodbye_and_does_not_wait_long_for_the_absent():
    now = asyncio.get_running_loop().time
    async with open_site(Echo()) as site:
        present, absent = await site.connect(), await site.connect()
        await (await site.add_client()).offer()
        site.net.set_link(absent.host, loss=1)
        goodbye, began = asyncio.create_task(present.receive()), now()
    assert await goodbye == PEER_LEFT
    assert now() - began < 4
