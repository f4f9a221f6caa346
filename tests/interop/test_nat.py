"""Real sockets behind nftables NATs, with coturn as the STUN and TURN server."""

import argparse
import base64
import contextlib
import hmac
import os
import time

import attrs
import pytest
import trio

from trio_rtc import IceOptions, IceServer, open_ice_agent, open_peer_connection
from trio_rtc._cli import probe

from ..lab.firewall import dropping
from ..lab.nat import PASSWORD, SERVER, URLS, USERNAME
from ..lab.waiting import eventually

RELAY_ONLY = IceOptions(transport_policy="relay")


@contextlib.asynccontextmanager
async def open_connected(lab, kind, **options):
    options["ice_servers"] = [lab.ice_server(kind)]
    async with (
        lab.a.open(open_peer_connection(**options)) as a,
        lab.b.open(open_peer_connection(**options)) as b,
    ):
        near = a.create_data_channel("test")
        await lab.connect(a, b)
        yield a, b, near, await b.accept_data_channel()


async def assert_carries(near, far, size=200_001):
    message = os.urandom(size)
    await near.send(message)
    await far.send(await far.receive())
    assert await near.receive() == message


def path(connection):
    pair = connection.get_stats().ice.selected_pair
    return {pair.local.type, pair.remote.type}


async def gather(lab, server, options=RELAY_ONLY):
    """The stats of an agent on host a, once it has gathered and closed."""
    async with lab.a.open(
        open_ice_agent(role="controlling", ice_servers=[server], ice_options=options)
    ) as agent:
        with lab.a.entered():
            agent.start_gathering()
        async for _ in agent.local_candidates():
            pass
    return agent.get_stats()


async def test_port_preserving_nats_connect_with_stun_alone(open_nat_lab):
    lab = await open_nat_lab("preserve", "preserve")
    async with open_connected(lab, "stun") as (a, _, near, far):
        await assert_carries(near, far)
        assert a.get_stats().ice.selected_pair.remote.address == lab.router_b.address


@pytest.mark.parametrize("transport", ["udp", "tcp", "tls"])
async def test_random_nats_connect_by_relay_and_leave_no_allocation(open_nat_lab, transport):
    lab = await open_nat_lab("random", "random")
    async with open_connected(lab, transport) as (a, b, near, far):
        await assert_carries(near, far)
        assert "relay" in path(a)
        relays = [c for c in a.get_stats().ice.local_candidates if c.type == "relay"]
        assert [(c.address, c.relay_protocol) for c in relays] == [(SERVER, transport)]
        assert lab.allocations() > 0
        a.close()  # and b closes gracefully
        assert await b.wait_ended() == "peer-closed"
    await eventually(lambda: lab.allocations() == 0)
    assert lab.coturn.output().count("lifetime=0") == 2


async def test_tls_connects_with_all_udp_blocked(open_nat_lab):
    lab = await open_nat_lab("preserve", "preserve")
    with contextlib.ExitStack() as rules:
        for router in lab.router_a, lab.router_b:
            rules.enter_context(router.entered())
            rules.enter_context(dropping("meta l4proto udp", hook="forward"))
        async with open_connected(lab, "tls") as (a, b, near, far):
            await assert_carries(near, far)
            for end in a, b:
                assert end.get_stats().ice.selected_pair.local.relay_protocol == "tls"


async def test_refresh_and_release_with_a_stale_nonce(open_nat_lab):
    options = ["--stale-nonce=1", "--max-allocate-lifetime=3"]
    lab = await open_nat_lab("random", "random", coturn_options=options)
    async with open_connected(lab, "udp", ice_options=RELAY_ONLY) as (_, _, near, far):
        await trio.sleep(4)  # coturn's clock can't be moved, and it logs no expiry of a nonce
        await assert_carries(near, far)
    assert "error 438" in lab.coturn.output()
    await eventually(lambda: lab.allocations() == 0)


async def test_time_limited_credentials(open_nat_lab):
    options = ["--use-auth-secret", "--static-auth-secret=shared"]
    lab = await open_nat_lab("preserve", "preserve", coturn_options=options)
    for seconds_left in 3600, -3600:
        username = f"{int(time.time()) + seconds_left}:somebody"
        credential = base64.b64encode(hmac.digest(b"shared", username.encode(), "sha1")).decode()
        stats = await gather(lab, IceServer(URLS["udp"], username=username, credential=credential))
        assert len(stats.local_candidates) == (seconds_left > 0)
    assert "expiry time" in stats.server_errors[URLS["udp"]]


async def test_the_same_port_allocates_again(open_nat_lab):
    lab = await open_nat_lab("preserve", "preserve")
    options = IceOptions(transport_policy="relay", port_range=range(5000, 5001))
    for _ in range(2):
        stats = await gather(lab, lab.ice_server("udp"), options)
        assert ([c.type for c in stats.local_candidates], stats.server_errors) == (["relay"], {})


async def test_a_redirect_is_followed(open_nat_lab):
    options = [f"--aux-server={SERVER}:4000", "--udp-self-balance"]
    lab = await open_nat_lab("preserve", "preserve", coturn_options=options)
    stats = await gather(lab, lab.ice_server("udp"))
    assert [c.type for c in stats.local_candidates] == ["relay"]
    assert "error 300" in lab.coturn.output()


async def test_refusals_explain_themselves(open_nat_lab):
    lab = await open_nat_lab("preserve", "preserve")
    stats = await gather(lab, attrs.evolve(lab.ice_server("udp"), credential="wrong"))
    assert "username or credential" in stats.server_errors[URLS["udp"]]
    stats = await gather(lab, attrs.evolve(lab.ice_server("tls"), ssl_context=None))
    assert "certificate is not trusted" in stats.server_errors[URLS["tls"]]


async def test_probe_shows_each_candidate(open_nat_lab, capsys):
    lab = await open_nat_lab("preserve", "preserve")
    probe.add_arguments(parser := argparse.ArgumentParser())
    login = ["-u", USERNAME, "-c", PASSWORD, "--ca-file", str(lab.certificate_file)]
    with lab.a.entered():
        assert await probe.run(parser.parse_args([*URLS.values(), *login])) == 0
    report = capsys.readouterr().out
    assert report.count(f"relay   {SERVER}:") == 3
    assert report.count(f"srflx   {lab.router_a.address}:") == 2

    with lab.internet.entered():
        assert await probe.run(parser.parse_args([URLS["stun"]])) == 0
    assert "no NAT" in capsys.readouterr().out
