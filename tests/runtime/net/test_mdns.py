"""Looking up ``.local`` names: the real querier in a private network, and ICE's use of it."""

import contextlib
import re
import socket
import struct
from pathlib import Path

import attrs
import pytest
import trio
import trio.testing

from trio_rtc._proto.mdns import encode_name
from trio_rtc._runtime.net import host_of, mdns

from ...lab import hooks
from ...lab.host import Host
from ...lab.namespace import sysctl
from ...lab.peers import assert_echoes, open_pair, start_blocked
from ...lab.waiting import eventually
from ...proto.mdns.samples import CHROMIUM, record, response

NAME = "33c3fcd6-b39c-4862-b94b-2da2da03e49e.local"
PORT = 5353
QUERY = bytes.fromhex("0000 0000 0001 0000 0000 0000") + encode_name(NAME) + b"\0\1\0\1"


@contextlib.asynccontextmanager
async def responder(replies, *, ignore=0, share_port=True, ipv6=False):
    """Answer each query for NAME, but the first few, with these datagrams."""
    if ipv6:
        link = socket.if_nametoindex("eth0")
        family, group = socket.AF_INET6, ("ff02::fb", PORT, 0, link)
        membership = socket.inet_pton(family, group[0]) + struct.pack("I", link)
        join = socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, membership
    else:
        family, group = socket.AF_INET, ("224.0.0.251", PORT)
        membership = socket.inet_aton(group[0]) + socket.inet_aton("10.77.0.2")
        join = socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership

    async def serve(sock):
        queries = 0
        for _ in range(100):
            query, source = await sock.recvfrom(9000)
            queries += query == QUERY
            for reply in replies if query == QUERY and queries > ignore else ():
                await sock.sendto(reply, group if source[1] == PORT else source)

    with trio.socket.socket(family, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, share_port)
        await sock.bind(("", PORT))
        sock.setsockopt(*join)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, sock)
            yield
            nursery.cancel_scope.cancel()


@pytest.mark.parametrize("share_port", [True, False])
async def test_the_answer_is_found_among_junk(namespace, share_port):
    no_address = response(record(encode_name(NAME), bytes(16)))
    async with responder([b"junk", CHROMIUM[1], no_address, CHROMIUM[0]], share_port=share_port):
        assert await host_of(None).resolve_local(NAME.upper()) == ["10.77.0.2"]


async def test_a_query_is_repeated_and_then_given_up(namespace, autojump_clock):
    autojump_clock.autojump_threshold = 0.02  # the kernel needs no time, but Trio must look
    async with responder([CHROMIUM[0]], ignore=2):
        assert await host_of(None).resolve_local(NAME) == ["10.77.0.2"]
    assert trio.current_time() == 3
    with pytest.raises(OSError, match="no answer"):
        await host_of(None).resolve_local(NAME)
    assert trio.current_time() == 13


async def test_look_ups_share_a_socket_and_end_one_by_one(namespace, nursery):
    def sockets():
        return Path("/proc/thread-self/net/udp").read_text().count(f":{PORT:04X} ")

    host, before = host_of(None), sockets()
    first = await start_blocked(nursery, host.resolve_local, NAME)
    async with trio.open_nursery() as unanswered:
        for number in range(20):
            unanswered.start_soon(host.resolve_local, f"nobody-{number}.local")
        await trio.testing.wait_all_tasks_blocked()
        assert sockets() == before + 1
        async with responder([CHROMIUM[0]]):
            assert await host.resolve_local(NAME) == await first.result() == ["10.77.0.2"]
            # The task that was reading for all has gone, and another has taken over.
            assert await host.resolve_local(NAME) == ["10.77.0.2"]
        unanswered.cancel_scope.cancel()
    assert sockets() == before


async def test_with_no_multicast_the_error_says_so(namespace):
    with (
        contextlib.closing(Host(None)) as bare,
        bare.entered(),
        pytest.raises(OSError, match="multicast is unavailable"),
    ):
        await host_of(None).resolve_local(NAME)


async def test_no_query_goes_out_on_a_link_that_the_filter_refuses(namespace):
    async with responder([CHROMIUM[0]]):
        with pytest.raises(OSError, match="only loopback"):
            await host_of(None).resolve_local(NAME, lambda ip: ip.is_loopback)


async def test_a_machine_with_only_ipv6(namespace):
    with contextlib.closing(Host(None)) as host, host.entered():
        sysctl("ipv6/conf/default/disable_ipv6", 0)
        host.ip(
            "link add eth0 type veth peer name void0",
            "address add fd00::2/64 dev eth0 nodad",
            "link set void0 up",
            "link set eth0 up",
        )
        # The kernel adds the multicast route a moment after the link comes up.
        routes = Path("/proc/thread-self/net/ipv6_route")
        await eventually(lambda: re.search("(?m)^ff00.*eth0", routes.read_text()))
        async with responder([response(record(encode_name(NAME), b"\xfd" * 16))], ipv6=True):
            assert await host_of(None).resolve_local(NAME) == [":".join(["fdfd"] * 8)]


async def test_a_bad_name():
    with pytest.raises(OSError, match="not a DNS name"):
        await mdns.resolve("a..local", [])


@pytest.mark.parametrize("answered_after", [None, 2.0])
async def test_a_slow_or_dead_name_does_not_hold_up_a_peer_reflexive_pair(net, answered_after):
    async with open_pair(net) as pair:
        (ip,) = hooks.addresses(pair.host_a)
        if answered_after:
            hooks.set_name(net, NAME, [ip], delay=answered_after)
        pair.a.create_data_channel("first", negotiated_id=1000)
        pair.a.set_local_description()
        offer = await pair.a.wait_gathering_complete()
        hidden = re.sub(f"(?m)^(a=candidate.*) {re.escape(ip)} ", rf"\1 {NAME} ", offer.sdp)
        assert NAME in hidden
        pair.b.set_remote_description(attrs.evolve(offer, sdp=hidden))
        pair.b.set_local_description()
        pair.a.set_remote_description(await pair.b.wait_gathering_complete())
        with trio.fail_after(1):
            await pair.b.wait_connected()
        assert pair.b.get_stats().ice.selected_pair.remote.type == "prflx"
        await trio.sleep(60)
        await assert_echoes(pair.a, pair.b)
