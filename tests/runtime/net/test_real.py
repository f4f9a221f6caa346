"""The real machine's interfaces."""

from ipaddress import ip_address

from trio_rtc import open_ice_agent, open_udp_mux
from trio_rtc._runtime.net import host_of, real


async def test_a_machine_that_lists_ipv6_but_cannot_use_it(namespace, monkeypatch):
    listed = [*host_of(None).interface_addresses(), ip_address("2001:db8::1")]
    monkeypatch.setattr(real.RealHost, "interface_addresses", lambda self: listed)
    async with open_udp_mux(0) as mux, open_ice_agent(role="controlling") as agent:
        assert "2001:db8::1" not in dict(mux.addresses)
        agent.start_gathering()
        assert [local.address for local in agent.get_stats().local_candidates] == ["10.77.0.2"]
