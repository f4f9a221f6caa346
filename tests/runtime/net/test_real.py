"""The real machine's interfaces."""

import contextlib
from ipaddress import ip_address

import pytest

from trio_rtc import IceOptions, open_ice_agent, open_udp_mux
from trio_rtc._runtime.net import host_of, real

from ...lab.host import Host
from ...lab.namespace import sysctl
from ...lab.waiting import eventually


async def test_a_machine_that_lists_ipv6_but_cannot_use_it(namespace, monkeypatch):
    listed = [*host_of(None).interface_addresses(), ip_address("2001:db8::1")]
    monkeypatch.setattr(real.RealHost, "interface_addresses", lambda self: listed)
    async with open_udp_mux(0) as mux, open_ice_agent(role="controlling") as agent:
        assert "2001:db8::1" not in dict(mux.addresses)
        agent.start_gathering()
        assert [local.address for local in agent.get_stats().local_candidates] == ["10.77.0.2"]


FROM_MAC, STATIC, DEPRECATED = "fd77:1::ff:fe00:1", "fd77:1::2", "fd77:3::2"
FROM_MAC_ALONE = "fd77:2::ff:fe00:1"  # Its prefix has no temporary address.
UP, DOWN, UNPLUGGED = "10.78.0.2", "10.79.0.2", "10.80.0.2"


async def gathered(**options):
    async with open_ice_agent(role="controlling", ice_options=IceOptions(**options)) as agent:
        agent.start_gathering()
        return {local.address for local in agent.get_stats().local_candidates}


@pytest.fixture
def laptop(namespace):
    with contextlib.closing(Host(UP)) as host:
        with host.entered():
            for name, value in ("disable_ipv6", 0), ("accept_dad", 0), ("use_tempaddr", 2):
                sysctl(f"ipv6/conf/default/{name}", value)
            host.ip(
                *(f"link add eth{n} type veth peer name void{n}" for n in range(3)),
                *(f"link set {name} up" for name in ("eth0", "void0", "eth2")),
                f"address add {UP}/24 dev eth0",
                f"address add {DOWN}/24 dev eth1",
                f"address add {UNPLUGGED}/24 dev eth2",
                f"address add {FROM_MAC}/64 dev eth0 nodad mngtmpaddr",
                f"address add {FROM_MAC_ALONE}/64 dev eth0 nodad",
                f"address add {STATIC}/64 dev eth0 nodad",
                f"address add {DEPRECATED}/64 dev eth0 nodad preferred_lft 0",
            )
        yield host


async def test_only_the_fittest_addresses_are_gathered(laptop):
    known = {UP, STATIC, FROM_MAC_ALONE}
    with laptop.entered():
        # The kernel takes a moment to notice the carrier, and to make a temporary address.
        found = await eventually(gathered, lambda found: found > known and FROM_MAC not in found)
        (temporary,) = found - known
        assert temporary.startswith("fd77:1:")
        async with open_udp_mux(0) as mux:
            assert await gathered(mux=mux) == found
        for address in FROM_MAC, DEPRECATED, UNPLUGGED:
            assert await gathered(local_address_filter=ip_address(address).__eq__) == {address}
            assert await gathered(address_map={address: address}) == found | {address}


async def test_loopback_is_used_once_every_interface_is_down(laptop):
    with laptop.entered():
        laptop.ip("link set eth0 down")
        found = await eventually(gathered, lambda found: UNPLUGGED not in found)
    assert found and all(ip_address(ip).is_loopback for ip in found)
