"""Whole connections through NATs and relays, in virtual time."""

import attrs
import pytest
import trio

from trio_rtc import IceOptions, IceServer, open_peer_connection
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.peers import assert_echoes, open_pair
from ..lab.tls import tls_contexts

RELAY_ONLY = IceOptions(transport_policy="relay")


def path(connection):
    pair = connection.get_stats().ice.selected_pair
    return {pair.local.type, pair.remote.type}


@pytest.mark.parametrize(
    ("nat_a", "nat_b", "needs_relay"),
    [
        (None, "symmetric", False),
        ("full-cone", "symmetric", False),
        ("port-restricted", "port-restricted", False),
        ("port-restricted", "symmetric", True),
        ("symmetric", "symmetric", True),
    ],
)
async def test_a_relay_is_used_only_when_the_nats_need_it(net, nat_a, nat_b, needs_relay):
    servers = [net.add_ice_server(relay=True)]
    async with (
        open_peer_connection(network=net.add_host(nat=nat_a), ice_servers=servers) as a,
        open_peer_connection(network=net.add_host(nat=nat_b), ice_servers=servers) as b,
    ):
        a.create_data_channel("first", negotiated_id=1000)
        await connect(a, b)
        await assert_echoes(a, b)
        await trio.sleep(10)
        assert ("relay" in path(a)) == needs_relay


async def test_stun_alone_gets_through_cone_nats(net):
    servers = [net.add_ice_server()]
    async with (
        open_peer_connection(network=net.add_host(nat="port-restricted"), ice_servers=servers) as a,
        open_peer_connection(network=net.add_host(nat="port-restricted"), ice_servers=servers) as b,
    ):
        a.create_data_channel("first", negotiated_id=1000)
        await connect(a, b)
        await assert_echoes(a, b)


@pytest.mark.slow
async def test_a_relayed_connection_lives_for_an_hour(net):
    turn = hooks.add_relay(net)
    turn.nonce_lifetime = 20
    async with open_pair(net, ice_servers=[turn.describe()], ice_options=RELAY_ONLY) as pair:
        near = pair.a.create_data_channel("hour")
        await connect(pair.a, pair.b)
        far = await pair.b.accept_data_channel()
        for _ in range(6):
            await trio.sleep(600)
            await near.send("still here")
            assert await far.receive() == "still here"
        assert pair.a.connection_state == pair.b.connection_state == "connected"
        assert path(pair.a) == {"relay"}
    assert not turn.allocations


@pytest.mark.parametrize("transport", ["udp", "tcp", "tls"])
@pytest.mark.parametrize("graceful", [True, False])
async def test_a_transfer_and_its_goodbye_get_through(net, tmp_path, transport, graceful):
    turn = hooks.add_relay(net)
    serving, trusting = tls_contexts(tmp_path, turn.host.ips[0])
    turn.listen()
    turn.listen(serving)
    server = attrs.evolve(turn.describe(transport), ssl_context=trusting)
    async with open_pair(net, ice_servers=[server], ice_options=RELAY_ONLY) as pair:
        for host in pair.host_a, pair.host_b:
            net.set_link(host, delay=0.01, mtu=1280)
            hooks.machine(host).udp_blocked = transport != "udp"
        near = pair.a.create_data_channel("bulk")
        await connect(pair.a, pair.b)
        far = await pair.b.accept_data_channel()
        await near.send(message := bytes(range(256)) * 1000)
        assert await far.receive() == message
        assert pair.a.get_stats().ice.selected_pair.local.relay_protocol == transport
        if graceful:
            await pair.a.aclose()
        else:
            pair.a.close()
        with trio.fail_after(1):
            assert await pair.b.wait_ended() == "peer-closed"
        await trio.sleep(1)
        assert len(turn.allocations) == 1
        assert hooks.count_sockets(pair.host_a) == 0


async def test_cancelling_the_block_releases_the_allocation(net):
    turn = hooks.add_relay(net)
    with trio.move_on_after(10):
        async with open_peer_connection(network=net.add_host(), ice_servers=[turn.describe()]) as a:
            a.create_data_channel("first")
            a.set_local_description()
            await a.wait_gathering_complete()
            assert len(turn.allocations) == 1
            await trio.sleep_forever()
    await trio.sleep(1)
    assert not turn.allocations


async def test_each_bad_server_gets_its_own_reason_within_five_seconds(net, tmp_path):
    good, turn = net.add_ice_server(relay=True), hooks.add_relay(net)
    turn.listen(tls_contexts(tmp_path, turn.host.ips[0])[0])
    hooks.set_name(net, "slow.example", ["198.18.9.9"], delay=60)
    login = {"username": "me", "credential": "wrong"}
    expected = {
        turn.describe().urls: "username or credential",
        turn.describe("tls").urls: "certificate is not trusted",
        "turn:nowhere.example": "does not resolve",
        "turn:slow.example": "did not resolve in time",
        "turn:198.18.9.9": "no answer",
        "turn:198.18.9.9?transport=tcp": "no answer",
    }
    servers = [IceServer(list(expected), **login), good]
    async with open_peer_connection(network=net.add_host(), ice_servers=servers) as a:
        a.create_data_channel("first")
        a.set_local_description()
        with trio.fail_after(5):
            assert (await a.wait_gathering_complete()).sdp.count("typ relay") == 1
        errors = a.get_stats().ice.server_errors
    assert errors.keys() == expected.keys()
    for url, words in expected.items():
        assert words in errors[url]


async def test_junk_from_the_server_is_counted(net):
    servers = [net.add_ice_server(relay=True)]
    async with open_pair(net, ice_servers=servers, ice_options=RELAY_ONLY) as pair:
        pair.a.create_data_channel("first", negotiated_id=1000)
        with hooks.capture(net) as packets:
            await connect(pair.a, pair.b)
        await trio.sleep(1)
        before = pair.a.get_stats().ice.packets_dropped
        request = next(p for p in packets if p.source[0] in hooks.addresses(pair.host_a))
        for junk in b"\x00junk", b"\x4f\xff\x00\x04data":  # the second is on an unbound channel
            hooks.inject(net, request.destination, request.source, junk)
        await assert_echoes(pair.a, pair.b)
        assert pair.a.get_stats().ice.packets_dropped == before + 2
