"""Which share of a mux gets each packet."""

import socket

import pytest
import trio

from trio_rtc._api.mux import open_udp_mux
from trio_rtc._runtime.net import mux_router, open_mux_ports

from ...lab import hooks
from ...lab.ports import Owner, check, response_to, udp


@pytest.fixture
async def mux(net):
    async with open_udp_mux(5000, network=net.add_host()) as mux:
        yield mux


@pytest.fixture
async def peer(net):
    async with udp(net.add_host()) as peer:
        yield peer


def share(mux, ufrag):
    owner = Owner()
    (owner.port,) = open_mux_ports(mux, mux.addresses[0][0], ["udp"], owner)
    owner.port.add_ufrag(ufrag)
    return owner


async def send(peer, mux, *datagrams):
    peer.port.send(list(datagrams), mux.addresses[0])
    await trio.sleep(0.1)


async def test_checks_go_by_ufrag_and_data_by_confirmed_address(mux, peer):
    one, two = share(mux, "one"), share(mux, "two")
    request = check("two:them")
    await send(peer, mux, b"early", request, check("three:them"), request[:-1] + b"?", b"\0junk")
    assert (one.data, two.data, mux.packets_dropped) == ([], [request], 4)
    two.port.confirm(peer.port.address)
    await send(peer, mux, b"first", request, b"\0second")
    assert (one.data, two.data[1:]) == ([], [b"first", request, b"\0second"])


async def test_a_response_goes_to_whoever_asked(mux, peer):
    one, two = share(mux, "one"), share(mux, "two")
    requests = [check() for _ in range(mux_router.MAX_TRANSACTIONS + 1)]
    for request in requests:
        two.port.send([request], peer.port.address)
    await send(peer, mux, *map(response_to, [check(), requests[0], requests[1], requests[1]]))
    assert (one.data, two.data) == ([], [response_to(requests[1])])


async def test_an_address_changes_hands_only_once_its_holder_is_silent(mux, peer):
    holder, rival = share(mux, "holder"), share(mux, "rival")
    holder.port.confirm(peer.port.address)
    rival.port.confirm(peer.port.address)
    await send(peer, mux, check("rival:them"), b"mine")
    assert (holder.data, rival.data) == ([b"mine"], [])

    await trio.sleep(mux_router.TAKEOVER_TIME)
    await send(peer, mux, check("rival:them"))
    rival.port.confirm(peer.port.address)
    holder.port.close()
    await send(peer, mux, b"yours")
    assert rival.data[1:] == [b"yours"]


async def test_a_closed_share_leaves_nothing_behind(mux, peer):
    owner = share(mux, "old")
    owner.port.add_ufrag("new")
    owner.port.remove_ufrag("old")
    await send(peer, mux, check("old:them"))
    assert owner.data == []
    owner.port.send([check()], peer.port.address)
    for port in range(1, 200):
        owner.port.confirm(("198.18.9.9", port))
    (router,) = mux._sockets.routers
    assert len(router.by_address) == mux_router.MAX_ADDRESSES
    owner.port.close()
    assert not (router.shares or router.by_ufrag or router.by_address or router.by_transaction)
    assert owner.port.send([b"x"], peer.port.address) == 1


async def test_which_addresses_are_bound(net):
    host = net.add_host()
    first, second = hooks.addresses(host)[0], hooks.add_address(host, ipv6=True)
    for wanted, ips in (None, [first, second]), ("0.0.0.0", [first]), (second, [second]):
        async with open_udp_mux(0, host=wanted, tcp=True, network=host) as mux:
            assert mux.addresses == tuple((ip, mux.addresses[0][1]) for ip in ips)
        assert hooks.count_sockets(host) == 0
    hooks.remove_address(host, second)
    with pytest.raises(OSError, match="no address"):
        await open_udp_mux(0, host="::", network=host).__aenter__()


async def test_a_taken_tcp_port_is_named_and_frees_the_udp_port(namespace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"can't bind TCP port {port} on 127.0.0.1"):
            await open_udp_mux(port, host="127.0.0.1", tcp=True).__aenter__()
        async with open_udp_mux(port, host="127.0.0.1") as mux:
            assert mux.addresses == (("127.0.0.1", port),)


@pytest.mark.parametrize(
    ("port", "host", "error"),
    [
        ("5000", None, TypeError),
        (65536, None, ValueError),
        (5000, "localhost", ValueError),
        (5000, 0, TypeError),
    ],
)
def test_bad_arguments(port, host, error):
    with pytest.raises(error):
        open_udp_mux(port, host=host)
