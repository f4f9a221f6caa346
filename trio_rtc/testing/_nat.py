"""A NAT's mapping and filtering of UDP (RFC 4787 4.1 and 5).

| Kind            | A mapping is per       | It lets in                  |
|-----------------|------------------------|-----------------------------|
| full-cone       | socket                 | anybody                     |
| port-restricted | socket                 | addresses that it has tried |
| symmetric       | socket and destination | that destination            |
"""

from typing import Literal, TypeAlias

import attrs

from .._runtime.net.abc import Address

NatKind: TypeAlias = Literal["full-cone", "port-restricted", "symmetric"]

IDLE_TIME = 120.0  # a mapping lasts this long after its last outbound packet (RFC 4787 REQ-5)
# These don't overlap the hosts' ephemeral ports, so no mapping preserves its port by chance.
_PORTS = range(10_000, 32_000)


@attrs.define
class _Mapping:
    inside: Address
    outside: Address
    expires: float
    contacted: set[Address] = attrs.field(factory=set)


class Nat:
    def __init__(self, kind: NatKind, ip: str) -> None:
        self.kind = kind
        self.ip = ip
        self._by_flow: dict[tuple[Address, Address | None], _Mapping] = {}
        self._by_port: dict[int, _Mapping] = {}
        self._ports_used = 0

    def new_outside_address(self) -> Address:
        self._ports_used += 1
        return self.ip, _PORTS[self._ports_used % len(_PORTS)]

    def outbound(self, source: Address, destination: Address, now: float) -> Address:
        flow = source, destination if self.kind == "symmetric" else None
        mapping = self._by_flow.get(flow)
        if mapping is None or mapping.expires <= now:
            mapping = self._by_flow[flow] = _Mapping(source, self.new_outside_address(), now)
            self._by_port[mapping.outside[1]] = mapping
        mapping.expires = now + IDLE_TIME
        mapping.contacted.add(destination)
        return mapping.outside

    def inbound(self, source: Address, port: int, now: float) -> Address | None:
        mapping = self._by_port.get(port)
        if mapping is None or mapping.expires <= now:
            return None
        return mapping.inside if self.kind == "full-cone" or source in mapping.contacted else None
