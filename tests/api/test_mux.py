"""Whole connections that share one port."""

from contextlib import AsyncExitStack

import pytest
import trio

from trio_rtc import Certificate, IceOptions, open_peer_connection, open_udp_mux
from trio_rtc._virtual import hooks
from trio_rtc.testing import connect

from .peers import assert_echoes, wait_for_state

CERTIFICATE = Certificate.generate()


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


async def test_500_connections_share_one_port(net):
    host, ends = net.add_host(), {}

    async def live(number, options):
        async with (
            open_peer_connection(network=net.add_host(), certificate=CERTIFICATE) as client,
            open_peer_connection(
                network=host, ice_options=options, certificate=CERTIFICATE
            ) as server,
        ):
            near = client.create_data_channel("echo")
            await connect(client, server)
            ends[number] = server, near, await server.accept_data_channel()
            await trio.sleep_forever()

    async def echo_all():
        for number, (_, near, _) in ends.items():
            await near.send(f"from {number}")
        for _, _, far in ends.values():
            await far.send(await far.receive())
        for number, (_, near, _) in ends.items():
            assert await near.receive() == f"from {number}"

    async with open_udp_mux(5000, network=host) as mux, trio.open_nursery() as nursery:
        for number in range(500):
            nursery.start_soon(live, number, IceOptions(mux=mux))
        await trio.sleep(1)
        assert (len(ends), hooks.count_sockets(host)) == (500, 1)
        await echo_all()
        ends.pop(250)[0].close()
        await echo_all()
        nursery.cancel_scope.cancel()


async def test_connections_share_a_real_port():
    loopback = {
        "local_address_filter": lambda ip: str(ip) == "127.0.0.1",
        "remote_address_filter": lambda ip: ip.is_loopback,
    }
    async with open_udp_mux(0, host="127.0.0.1", tcp=True) as mux, AsyncExitStack() as stack:
        options = IceOptions(mux=mux, protocols=("udp", "tcp"), **loopback)
        pairs = [
            await join(stack, None, options, None, IceOptions(protocols=[protocol], **loopback))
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


async def test_junk_and_a_stuck_reader_disturb_no_other_connection(net):
    host = net.add_host()
    async with open_udp_mux(5000, network=host) as mux, AsyncExitStack() as stack:
        flooded, stuck, healthy = [
            await join(stack, host, IceOptions(mux=mux), net.add_host()) for _ in range(3)
        ]
        unread = stuck[0].create_data_channel("never read")
        with trio.move_on_after(5) as blocked:
            for _ in range(100):
                await unread.send(bytes(200_000))
        assert blocked.cancelled_caught

        peer = flooded[1].get_stats().ice.selected_pair.remote
        for round_number in range(20):
            for first_byte in range(256):
                junk = bytes([first_byte, round_number, 0, 80]) + b"\x21\x12\xa4\x42" + bytes(92)
                for port in peer.port, 1 + first_byte:
                    hooks.inject(net, (peer.address, port), mux.addresses[0], junk)
            await assert_echoes(*healthy)

        assert mux.packets_dropped >= 20 * 256
        assert flooded[1].get_stats().ice.packets_dropped >= 20 * 250
        (router,) = mux._sockets.routers
        assert len(router.by_address) == len(router.by_ufrag) == 3
        assert (
            sum(c.bytes_unread for c in stuck[1].get_stats().data_channels) <= 4_194_304 + 200_000
        )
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
