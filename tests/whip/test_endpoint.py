"""The WHIP endpoint against RFC 9725's rules, request by request."""

import math
import re
from functools import partial

import httpx
import hypercorn.trio
import pytest
import trio
from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware
from starlette.applications import Starlette
from starlette.routing import Mount, Route

import trio_rtc
from tests.proto.sdp.samples import sample
from trio_rtc import IceServer
from trio_rtc._cli.report.diagnosis import diagnose
from trio_rtc._cli.report.loading import parse
from trio_rtc.whip import HttpError, open_endpoint

from ..lab.peers import add_host
from .site import FRAGMENT, OFFER, SDP, TRICKLE, Site, open_site

TURN = IceServer("turn:turn.test?transport=udp", username="user", credential='pa"ss;,\\')

RESTART = TRICKLE.replace("k7Qz", "ysXw").replace("m3Xc", "vw5L").replace("61764", "7000")


def remote_ports(site):
    return [each.port for each in site.connection.get_stats().ice.remote_candidates]


async def test_an_offer_creates_a_session_and_delete_ends_it(net):
    async with open_site(net, ice_servers=[IceServer("stun:stun.test"), TURN]) as site:
        created = await site.post()
        assert (created.status_code, created.headers["content-type"]) == (201, "application/sdp")
        assert re.fullmatch("/whip/session/[0-9a-f]{32}", created.headers["location"])
        assert re.fullmatch('"[^"]+"', created.headers["etag"])
        assert created.headers.get_list("link") == [
            '<stun:stun.test>; rel="ice-server"',
            '<turn:turn.test?transport=udp>; rel="ice-server"; username="user";'
            r' credential="pa\"ss;,\\"; credential-type="password"',
        ]
        assert created.text.count("a=recvonly") == created.text.count("a=rtcp-mux-only") == 2
        assert "a=candidate:" in created.text and "a=end-of-candidates" in created.text
        url = created.headers["location"]
        for path in ("/whip", url):
            response = await site.client.get(path)
            assert response.is_success and not response.content
        assert (await site.client.delete(url, headers={"If-Match": '"old"'})).status_code == 200
        assert site.connection.connection_state == "closed"
        assert (await site.client.delete(url)).status_code == 404


async def test_bad_requests_get_their_status_and_a_problem_statement(net):
    async with open_site(net, max_body_size=2000) as site:
        for request, status, cause in (
            (site.post(**{"Content-Type": "text/plain"}), 415, "application/sdp"),
            (site.post("hello"), 400, "line 1"),
            (site.post(b"\xff\xfe"), 400, "line 1"),
            (site.post(sample("no-fingerprint")), 400, "fingerprint"),
            (site.post(sample("no-common-audio-codec")), 422, "section 1"),
            (site.post(OFFER + " " * 2000), 413, "2000 bytes"),
            (site.client.put("/whip"), 405, "POST"),
        ):
            response = await request
            assert response.headers["content-type"] == "application/problem+json"
            assert response.status_code == response.json()["status"] == status
            assert cause in response.json()["detail"]
        assert "POST" in response.headers["allow"]


@pytest.mark.parametrize("partial", [False, True])
async def test_the_trace_of_a_refused_offer_names_the_codecs(net, partial):
    async def handler(request):
        site.requests.append(request)
        await request.accept(partial=partial)

    async with open_site(net, handler) as site:
        offer = OFFER.replace("opus/", "odd/")
        if partial:
            offer = offer.replace("VP8/", "odd/")
        assert (await site.post(offer)).status_code == 422
    findings = diagnose(parse(site.connection.get_trace().to_dict()))
    assert [each.cause for each in findings] == ["no-common-codec"] * (1 + partial)
    assert "the peer has odd/48000" in findings[0].advice


async def test_a_body_that_stalls_is_given_up(net):
    async def stalled():
        yield b"v=0"
        await trio.sleep_forever()

    async with open_site(net) as site:
        assert (await site.post(stalled())).status_code == 408


async def test_trickle_needs_the_entity_tag(net):
    async with open_site(net) as site:
        created = await site.post()
        etag = created.headers["etag"]
        for body, if_match, status in (
            (TRICKLE, None, 428),
            (TRICKLE, '"other"', 412),
            (TRICKLE, f"W/{etag}", 412),
            ("hello", etag, 400),
            ("", etag, 400),
        ):
            assert (await site.patch(created, body, if_match)).status_code == status
        wrong_type = await site.client.patch(created.headers["location"], headers=SDP)
        assert wrong_type.status_code == 415
        assert remote_ports(site) == []
        response = await site.patch(created, TRICKLE, etag)
        assert (response.status_code, response.content) == (204, b"")
        assert "etag" not in response.headers
        assert remote_ports(site) == [61764]


@pytest.mark.parametrize("star", ["*", '"*"'])
async def test_a_restart_returns_new_credentials_candidates_and_entity_tag(net, star):
    async with open_site(net, connection={"ice_options": trio_rtc.IceOptions(lite=True)}) as site:
        created = await site.post()
        no_password = await site.patch(created, re.sub("a=ice-pwd.*", "", RESTART), star)
        assert no_password.status_code == 400
        response = await site.patch(created, RESTART, star)
        assert response.status_code == 200
        assert response.headers["content-type"] == FRAGMENT["Content-Type"]
        kinds = [re.match("[^: ]*", line)[0] for line in response.text.splitlines()]
        assert kinds == [
            *["a=ice-lite", "a=group", "m=audio", "a=mid"],
            *["a=ice-ufrag", "a=ice-pwd", "a=candidate", "a=end-of-candidates"],
        ]
        assert re.search("a=ice-ufrag:.*", response.text)[0] not in created.text
        assert (await site.patch(created, TRICKLE, created.headers["etag"])).status_code == 412
        assert (await site.patch(created, RESTART, response.headers["etag"])).status_code == 204


async def test_every_request_but_a_preflight_needs_the_token(net):
    async with open_site(net, token="secret", ice_servers=[TURN]) as site:
        for authorization in ("", "Bearer guess", "Basic secret", b"Bearer \xe9"):
            refused = await site.post(Authorization=authorization)
            assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        assert site.requests == []
        url = (await site.post(Authorization="bearer secret")).headers["location"]
        assert (await site.client.delete(url)).status_code == 401
        assert (await site.client.options("/whip")).status_code == 401
        options = await site.client.options("/whip", headers={"Authorization": "Bearer secret"})
        assert options.headers["accept-post"] == "application/sdp"
        assert "link" in options.headers
        preflight = await site.client.options(
            url, headers={"Access-Control-Request-Method": "PATCH"}
        )
        assert preflight.status_code == 200 and "link" not in preflight.headers
        assert "PATCH" in preflight.headers["access-control-allow-methods"]
        assert "If-Match" in preflight.headers["access-control-allow-headers"]


async def test_a_session_belongs_to_the_token_that_made_it(net):
    async with open_site(net, ice_servers=[TURN]) as site:
        assert "link" not in (await site.client.options("/whip")).headers
        url = (await site.post(Authorization="Bearer mine")).headers["location"]
        assert site.requests[0].token == "mine"
        for token, status in (("theirs", 401), ("mine", 200)):
            response = await site.client.delete(url, headers={"Authorization": f"Bearer {token}"})
            assert response.status_code == status


@pytest.mark.parametrize(
    ("origins", "allowed"),
    [(["*"], "*"), (["https://app.test"], "https://app.test"), (["https://other.test"], None)],
)
async def test_cors(net, origins, allowed):
    async with open_site(net, origins=origins) as site:
        for offer in (OFFER, "junk"):
            headers = (await site.post(offer, Origin="https://app.test")).headers
            assert headers.get("access-control-allow-origin") == allowed
            assert ("Location" in headers.get("access-control-expose-headers", "")) == bool(allowed)


async def test_a_session_that_never_connects_gives_up_its_place(net):
    async with open_site(net, max_connections=1) as site:
        await site.post()
        full = await site.post()
        assert (full.status_code, full.headers["retry-after"]) == (503, "5")
        await trio.sleep(31)
        assert site.connection.connection_state == "closed"
        assert (await site.post()).status_code == 201


async def test_running_out_of_ports_is_a_503(net):
    options = trio_rtc.IceOptions(port_range=range(5000, 5001))
    async with open_site(net, connection={"ice_options": options}) as site:
        assert [(await site.post()).status_code for _ in range(2)] == [201, 503]


async def test_a_handler_refuses_by_raising_or_by_returning(net):
    async def handler(request):
        if request.scope["path"] == "/whep/empty":
            raise HttpError(409, "nobody is publishing", retry_after=3)

    async with open_site(net, handler) as site:
        refused = await site.post(path="/whep/empty")
        assert (refused.status_code, refused.headers["retry-after"]) == (409, "3")
        assert (await site.post()).status_code == 403


async def test_a_handlers_rtc_error_ends_only_its_session_and_a_bug_propagates(net, caplog):
    async def handler(request):
        names.append(request.connection.name)
        await request.accept(partial=True)
        if request.token:
            raise KeyError("bug")
        await request.accept()

    names = []
    with pytest.RaisesGroup(KeyError, flatten_subgroups=True):
        async with open_site(net, handler) as site:
            assert (await site.post(sample("no-common-audio-codec"))).status_code == 201
            await trio.sleep(1)
            assert "already been answered" in caplog.text
            assert {record.connection for record in caplog.records} == {names[0]}
            await site.post(Authorization="Bearer x")
            await trio.sleep_forever()


async def test_leaving_the_block_closes_sessions_and_keeps_the_users_exception(net):
    with pytest.raises(KeyError):
        async with open_site(net) as site:
            await site.post()
            raise KeyError("mine")
    assert site.connection.connection_state == "closed"
    with pytest.raises(HttpError, match="shutting down"):
        await site.endpoint.answer(trio_rtc.SessionDescription("offer", OFFER))


@pytest.mark.parametrize(
    ("route", "path"),
    [
        (lambda app: Mount("/live/{room}", app), "/live/caf%C3%A9/"),
        (lambda app: Route("/live/{room}{rest:path}", app), "/live/caf%C3%A9"),
    ],
)
async def test_it_mounts_in_starlette(net, route, path):
    async with open_site(net, wrap=lambda app: Starlette(routes=[route(app)])) as site:
        url = (await site.post(path=path)).headers["location"]
        assert url.startswith("/live/caf%C3%A9/session/")
        assert site.requests[0].scope["path_params"]["room"] == "café"
        assert (await site.client.delete(url)).status_code == 200


async def test_it_runs_under_hypercorn_beside_another_application(net):
    opener = partial(trio_rtc.open_peer_connection, network=add_host(net))
    config = hypercorn.Config()
    config.bind = ["127.0.0.1:0"]
    trio.lowlevel.current_clock().autojump_threshold = math.inf  # the sockets are real
    async with open_endpoint(Site().stay, open_connection=opener) as endpoint:
        app = TrioDispatcherMiddleware({"/whip": endpoint, "/": Starlette()})
        async with trio.open_nursery() as nursery:
            (base,) = await nursery.start(hypercorn.trio.serve, app, config)
            async with httpx.AsyncClient(base_url=base, trust_env=False) as client:
                url = (await client.post("/whip", content=OFFER, headers=SDP)).headers["location"]
                assert url.startswith("/whip/session/")
                assert (await client.delete(url)).status_code == 200
            nursery.cancel_scope.cancel()


async def test_the_location_cannot_name_another_host(net):
    async with open_site(net) as site:
        created = await site.post(path="https://site.test//other.test/x")
        assert created.headers["location"].startswith("/other.test/x/session/")
