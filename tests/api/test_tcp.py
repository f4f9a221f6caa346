"""Whole connections over ICE-TCP."""

import contextlib

import pytest
import trio

from tests.lab.logs import warnings
from trio_rtc import ConnectionFailedError, IceOptions, open_peer_connection
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.peers import assert_echoes, open_connected_pair

TCP, BOTH = IceOptions(protocols=["tcp"]), IceOptions(protocols=["udp", "tcp"])


def protocol(connection):
    return connection.get_stats().ice.selected_pair.local.protocol


async def test_tcp_alone_carries_a_transfer_and_the_goodbye(net):
    with hooks.capture(net) as udp_packets:
        async with open_connected_pair(net, ice_options=TCP) as pair:
            await pair.channel_a.send(message := bytes(range(256)) * 1000)
            assert await pair.channel_b.receive() == message
            await trio.sleep(100)
            await assert_echoes(pair.b, pair.a)
            pair.a.close()
            with trio.fail_after(1):
                assert await pair.b.wait_ended() == "peer-closed"
    assert udp_packets == []
    assert hooks.count_sockets(pair.host_a) == hooks.count_sockets(pair.host_b) == 0


@pytest.mark.parametrize("inside_offers", [True, False])
async def test_a_host_behind_a_nat_with_no_udp_connects_outward(net, inside_offers):
    host = net.add_host(nat="symmetric")
    hooks.machine(host).udp_blocked = True
    async with (
        open_peer_connection(network=host, ice_options=BOTH) as inside,
        open_peer_connection(network=net.add_host(), ice_options=BOTH) as outside,
    ):
        offerer, answerer = (inside, outside) if inside_offers else (outside, inside)
        offerer.create_data_channel("first", negotiated_id=1000)
        await connect(offerer, answerer)
        await assert_echoes(inside, outside)
        assert protocol(inside) == protocol(outside) == "tcp"


async def test_udp_is_preferred(net):
    async with open_connected_pair(net, ice_options=BOTH) as pair:
        await trio.sleep(10)
        assert protocol(pair.a) == protocol(pair.b) == "udp"


async def test_tcp_takes_over_when_udp_dies(net):
    async with open_connected_pair(net, ice_options=BOTH) as pair:
        await trio.sleep(20)
        hooks.machine(pair.host_a).udp_blocked = True
        await pair.channel_a.send("across the gap")
        assert await pair.channel_b.receive() == "across the gap"
        assert protocol(pair.a) == "tcp"


async def test_strangers_on_a_connections_own_port_are_counted(net):
    async with open_connected_pair(net, ice_options=BOTH) as pair:
        ice = pair.a.get_stats().ice
        (passive,) = (c for c in ice.local_candidates if c.protocol == "tcp" and c.port != 9)
        await trio.sleep(60)
        before = pair.a.get_stats().ice.packets_dropped
        stranger = hooks.machine(net.add_host())
        for opening in b"", b"GET / HTTP/1.1\r\n\r\n", b"\x00\x04junk":
            stream = await stranger.connect_tcp(*stranger.ips, (passive.address, passive.port))
            stream.send_nowait(opening)
            assert await stream.receive_some() == b""
        await assert_echoes(pair.a, pair.b)
        assert pair.a.get_stats().ice.packets_dropped == before + 3
    assert pair.a.get_stats().ice.packets_dropped >= before + 3


@pytest.mark.parametrize("lite", [False, True])
async def test_a_server_with_only_tcp_is_named_at_once_and_in_the_failure(net, caplog, lite):
    options = IceOptions(protocols=["tcp"], lite=lite)
    async with (
        open_peer_connection(network=net.add_host()) as client,
        open_peer_connection(network=net.add_host(), ice_options=options) as server,
    ):
        client.create_data_channel("chat")
        client.set_local_description()
        server.set_remote_description(await client.wait_gathering_complete())
        client.set_remote_description(server.set_local_description())
        server.close()
        await trio.sleep(3)
        (warning,) = warnings(caplog)
        assert "the peer has TCP candidates" in warning and "protocols=('udp', 'tcp')" in warning
        with pytest.raises(ConnectionFailedError, match=r"protocols=\('udp', 'tcp'\)"):
            await client.wait_connected()
    assert warnings(caplog) == [warning]


async def test_unused_tcp_candidates_are_mentioned_only_if_udp_fails(net, caplog):
    async def try_to_connect(host):
        async with (
            open_peer_connection(network=host) as client,
            open_peer_connection(network=net.add_host(), ice_options=BOTH) as server,
        ):
            client.create_data_channel("chat")
            with contextlib.suppress(ConnectionFailedError):
                await connect(client, server)
            await trio.sleep(5)
            return client.failure_reason

    host = net.add_host()
    assert await try_to_connect(host) is None
    hooks.machine(host).udp_blocked = True
    assert "protocols=('udp', 'tcp')" in await try_to_connect(host)
    assert warnings(caplog) == []
