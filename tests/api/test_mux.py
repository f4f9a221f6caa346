"""Whole connections that share one port."""

import gc
import sys
import tracemalloc
from contextlib import AsyncExitStack

import pytest
import trio

from trio_rtc import Certificate, IceOptions, Limits, open_peer_connection, open_udp_mux
from trio_rtc.testing import connect

from ..lab import hooks
from ..lab.peers import assert_echoes, wait_for_state

CERTIFICATE = Certificate.generate()
LOOPBACK = {
    "local_address_filter": lambda ip: str(ip) == "127.0.0.1",
    "remote_address_filter": lambda ip: ip.is_loopback,
}


async def join(stack, server_host, options, client_host, client_options=None, **server_options):
    """A connected client and server."""
    client = await stack.enter_async_context(
        open_peer_connection(network=client_host, ice_options=client_options or IceOptions())
    )
    server = await stack.enter_async_context(
        open_peer_connection(network=server_host, ice_options=options, **server_options)
    )
    client.create_data_channel("first", negotiated_id=1000)
    await connect(client, server)
    return client, server


@pytest.fixture
def descriptors():
    """Room for a socket for each client. Some systems allow only 256 unless asked."""
    if sys.platform == "win32":
        yield
        return
    import resource

    before = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 1024:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.slow
async def test_500_connections_share_one_real_port(descriptors):
    ends, all_joined = {}, trio.Event()
    joining = trio.CapacityLimiter(10)  # so that a slow machine times no handshake out

    async def live(number, options):
        async with (
            open_peer_connection(ice_options=IceOptions(**LOOPBACK), certificate=CERTIFICATE) as a,
            open_peer_connection(ice_options=options, certificate=CERTIFICATE) as server,
        ):
            near, far = (end.create_data_channel("echo", negotiated_id=0) for end in (a, server))
            async with joining:
                await connect(a, server)
            ends[number] = server, near, far
            if len(ends) == 500:
                all_joined.set()
            await trio.sleep_forever()

    async def echo(number, near, far):
        await near.send(f"from {number}")
        await far.send(await far.receive())
        assert await near.receive() == f"from {number}"

    async def echo_all():
        async with trio.open_nursery() as echoes:
            for number, (_, near, far) in ends.items():
                echoes.start_soon(echo, number, near, far)

    async with open_udp_mux(0, host="127.0.0.1") as mux, trio.open_nursery() as nursery:
        for number in range(500):
            nursery.start_soon(live, number, IceOptions(mux=mux, **LOOPBACK))
        await all_joined.wait()
        await echo_all()
        used = [server.get_stats().ice.selected_pair.local for server, _, _ in ends.values()]
        assert {(local.address, local.port) for local in used} == set(mux.addresses)
        ends.pop(250)[0].close()
        await echo_all()
        nursery.cancel_scope.cancel()


async def test_udp_and_tcp_clients_share_a_real_port():
    async with open_udp_mux(0, host="127.0.0.1", tcp=True) as mux, AsyncExitStack() as stack:
        options = IceOptions(mux=mux, protocols=("udp", "tcp"), **LOOPBACK)
        pairs = [
            await join(stack, None, options, None, IceOptions(protocols=[protocol], **LOOPBACK))
            for protocol in ("udp", "tcp", "udp", "tcp")
        ]
        for client, server in pairs:
            await assert_echoes(client, server)
            local = server.get_stats().ice.selected_pair.local
            assert (local.address, local.port) == mux.addresses[0]


@pytest.mark.parametrize("lite", [False, True])
@pytest.mark.parametrize("protocol", ["udp", "tcp"])
async def test_a_client_behind_a_nat_stays_connected_across_a_restart(net, lite, protocol):
    host = net.add_host()
    async with open_udp_mux(5000, tcp=True, network=host) as mux, AsyncExitStack() as stack:
        options = IceOptions(mux=mux, lite=lite, protocols=("udp", "tcp"))
        client_host = net.add_host(nat="symmetric")
        client, server = await join(
            stack, host, options, client_host, IceOptions(protocols=[protocol])
        )
        await assert_echoes(client, server)
        client.restart_ice()
        await connect(client, server)
        await trio.sleep(100)
        await assert_echoes(server, client)
        assert server.get_stats().ice.selected_pair.local.protocol == protocol


async def test_a_mux_behind_a_nat_learns_its_address_by_stun(net):
    host, servers = net.add_host(nat="full-cone"), [net.add_ice_server()]
    async with open_udp_mux(5000, network=host) as mux, AsyncExitStack() as stack:
        for _ in range(3):
            client_host = net.add_host(nat="symmetric")
            pair = await join(stack, host, IceOptions(mux=mux), client_host, ice_servers=servers)
            await assert_echoes(*pair)


def memory_in_use():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def junk(round_number):
    """One datagram with each first byte, shaped like STUN."""
    return [
        bytes([first_byte, round_number, 0, 80]) + b"\x21\x12\xa4\x42" + bytes(92)
        for first_byte in range(256)
    ]


@pytest.mark.slow
async def test_junk_and_a_stuck_reader_disturb_no_other_connection_and_grow_no_memory(net):
    host, message = net.add_host(), 200_000
    limits = Limits(receive_buffer_size=1 << 20)
    async with open_udp_mux(5000, network=host) as mux, AsyncExitStack() as stack:
        flooded, stuck, healthy = [
            await join(stack, host, IceOptions(mux=mux), net.add_host(), limits=limits)
            for _ in range(3)
        ]
        near, far = (end.create_data_channel("echo", negotiated_id=0) for end in healthy)
        unread = stuck[0].create_data_channel("never read")
        peer = flooded[1].get_stats().ice.selected_pair.remote

        async def flood(rounds):
            for number in rounds:
                for port, datagram in enumerate(junk(number), 1 + 256 * number):
                    for source in (peer.address, peer.port), (peer.address, port):
                        hooks.inject(net, source, mux.addresses[0], datagram)
                await near.send("ping")
                await far.send(await far.receive())
                assert await near.receive() == "ping"

        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        with trio.move_on_after(5) as blocked:
            for _ in range(100):
                await unread.send(bytes(message))
        assert blocked.cancelled_caught
        await flood(range(2))
        # Both ends of the stuck connection are in this process, and each buffer may end in the
        # middle of a message.
        before = memory_in_use()
        assert before < limits.receive_buffer_size + limits.send_buffer_size + 2 * message
        await flood(range(2, 20))
        assert memory_in_use() - before < 18 * 512  # under a byte for each datagram

        assert mux.packets_dropped >= 20 * 256
        assert flooded[1].get_stats().ice.packets_dropped >= 20 * 250
        await assert_echoes(*flooded)


async def test_leaving_the_block_fails_the_paths_that_use_it(net):
    host, leave = net.add_host(), trio.Event()

    async def hold_mux(task_status):
        async with open_udp_mux(5000, network=host) as mux:
            task_status.started(mux)
            await leave.wait()

    async with trio.open_nursery() as nursery, AsyncExitStack() as stack:
        options = IceOptions(mux=await nursery.start(hold_mux))
        _, server = await join(stack, host, options, net.add_host())
        leave.set()
        with trio.fail_after(60):
            await wait_for_state(server, ice_state="failed")
        assert hooks.count_sockets(host) == 0
        async with open_peer_connection(network=host, ice_options=options) as late:
            late.create_data_channel("first")
            with pytest.raises(OSError, match="the mux is closed"):
                late.set_local_description()


async def test_tcp_alone_needs_a_mux_with_tcp(net):
    host = net.add_host()
    async with (
        open_udp_mux(5000, network=host) as mux,
        open_peer_connection(network=host, ice_options=IceOptions(mux=mux, protocols=["tcp"])) as a,
    ):
        a.create_data_channel("first")
        with pytest.raises(OSError, match="tcp=True"):
            a.set_local_description()


async def test_workers_take_the_first_free_ports_of_a_range(net):
    host, ports = net.add_host(), range(50_000, 50_003)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(open_udp_mux(50_001, network=host))
        for expected in 50_000, 50_002:
            mux = await stack.enter_async_context(open_udp_mux(ports, tcp=True, network=host))
            assert {port for _, port in mux.addresses} == {expected}
        with pytest.raises(OSError, match="no port from 50000 to 50002 is free"):
            await stack.enter_async_context(open_udp_mux(ports, network=host))
    for bad in range(0), range(5), range(65_530, 65_540):
        with pytest.raises(ValueError, match="range of ports"):
            open_udp_mux(bad)
