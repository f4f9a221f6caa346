"""What an application sees when the machine's network lets it down."""

import contextlib
import errno
import os
import socket
from ipaddress import ip_address

import pytest
import trio

from trio_rtc import IceOptions, open_ice_agent, open_peer_connection, open_udp_mux
from trio_rtc._runtime.net import host_of, real

from ..lab import hooks
from ..lab.peers import open_connected_pair, wait_for_state
from ..lab.ports import check
from ..runtime.net.test_tcp_port import framed, tcp


@contextlib.contextmanager
def no_descriptors_left():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_with_no_descriptors_gathering_raises_and_can_be_tried_again():
    options = IceOptions(local_address_filter=lambda ip: ip.is_loopback)
    async with open_peer_connection(ice_options=options) as a:
        a.create_data_channel("first")
        with no_descriptors_left(), pytest.raises(OSError) as caught:
            a.set_local_description()
        assert (caught.value.errno, a.signaling_state) == (errno.EMFILE, "stable")
        a.set_local_description()
        assert "typ host" in (await a.wait_gathering_complete()).sdp


async def test_with_no_descriptors_a_listener_waits_and_recovers():
    async with tcp(None, "passive") as passive:
        with socket.socket() as client:
            client.connect(passive.port.address)
            client.send(framed(request := check()))
            with no_descriptors_left():
                for _ in range(10_000):
                    await trio.lowlevel.checkpoint()
                    if passive.port.last_error:
                        break
            assert passive.port.last_error == os.strerror(errno.EMFILE)
            assert await passive.take() == [(request, client.getsockname())]


async def test_with_no_descriptor_for_a_relay_the_server_error_says_so(net):
    host, server = net.add_host(), net.add_ice_server(relay=True)
    hooks.machine(host).max_sockets = 1
    async with open_ice_agent(role="controlling", ice_servers=[server], network=host) as agent:
        agent.start_gathering()
        assert len([found async for found in agent.local_candidates() if found.candidate]) == 1
        assert "Too many open files" in agent.get_stats().server_errors[server.urls]


async def test_a_machine_that_lists_ipv6_but_cannot_use_it(namespace, monkeypatch):
    listed = [*host_of(None).interface_addresses(), ip_address("2001:db8::1")]
    monkeypatch.setattr(real.RealHost, "interface_addresses", lambda self: listed)
    async with open_udp_mux(0) as mux, open_ice_agent(role="controlling") as agent:
        assert "2001:db8::1" not in dict(mux.addresses)
        agent.start_gathering()
        assert [local.address for local in agent.get_stats().local_candidates] == ["10.77.0.2"]


async def test_an_interface_that_goes_away_is_a_counter_and_then_a_state(net):
    async with open_connected_pair(net) as pair:
        hooks.remove_address(pair.host_a, hooks.addresses(pair.host_a)[0])
        await pair.channel_a.send("into the void")
        await wait_for_state(pair.a, connection_state="disconnected")
        assert pair.a.get_stats().ice.packets_dropped > 0
        assert await pair.a.wait_ended() == "failed"
