"""The application's say in which addresses, ports and protocols ICE uses."""

import ipaddress
from collections.abc import Callable, Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address
from types import MappingProxyType
from typing import Literal

import attrs

from ..net import UdpMux

_PORT_NUMBERS = range(1, 65536)


def _protocols(value: Sequence[Literal["udp", "tcp"]]) -> Sequence[Literal["udp", "tcp"]]:
    if isinstance(value, str) or not isinstance(value, Sequence):
        raise TypeError(f"protocols must be a sequence such as ('udp', 'tcp'), not {value!r}")
    if not value or any(protocol not in ("udp", "tcp") for protocol in value):
        raise ValueError(f"protocols must hold 'udp', 'tcp' or both, not {value!r}")
    return tuple(dict.fromkeys(value))


def _address_map(value: Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(value, Mapping) or not all(
        isinstance(text, str) for item in value.items() for text in item
    ):
        raise TypeError("address_map must map local IP addresses to public ones, all as str")
    canonical = {}
    for item in value.items():
        try:
            local, public = (ipaddress.ip_address(text.strip()) for text in item)
        except ValueError as error:
            raise ValueError(f"address_map: {error}") from None
        if local.version != public.version:
            raise ValueError(f"address_map: {local} and {public} are of different families")
        if local.is_unspecified or public.is_unspecified:
            raise ValueError(f"address_map needs specific addresses, not {local} and {public}")
        canonical[str(local)] = str(public)
    return MappingProxyType(canonical)


@attrs.frozen(kw_only=True)
class IceOptions:
    """Which addresses, ports and protocols ICE may use.

    Attributes:
        transport_policy: ``"relay"`` uses TURN servers alone, and reveals no local address.
        protocols: Those of the host candidates.
        lite: ICE-lite, for a server that every peer can reach: it only answers checks.
        port_range: The local ports to choose from. Gathering raises `OSError` when it is used up.
        address_map: For a 1:1 NAT, the public IP address to advertise in place of a local one.
        local_address_filter: Says which of our addresses to use. It sees loopback too; with no
            filter, loopback is used only when it is all there is.
        remote_address_filter: Says which of the peer's addresses to use, however we learn them.
        mux: Host candidates share this port, instead of each having its own.
    """

    transport_policy: Literal["all", "relay"] = "all"
    protocols: Sequence[Literal["udp", "tcp"]] = attrs.field(default=("udp",), converter=_protocols)
    lite: bool = False
    port_range: range | None = None
    address_map: Mapping[str, str] = attrs.field(factory=dict, converter=_address_map, hash=False)
    local_address_filter: Callable[[IPv4Address | IPv6Address], bool] | None = None
    remote_address_filter: Callable[[IPv4Address | IPv6Address], bool] | None = None
    mux: UdpMux | None = None

    def __attrs_post_init__(self) -> None:
        for name, kind in ("lite", bool), ("port_range", range), ("mux", UdpMux):
            value = getattr(self, name)
            if not isinstance(value, kind) and (value is not None or kind is bool):
                raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
        for name in "local_address_filter", "remote_address_filter":
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function of an IP address")
        if self.transport_policy not in ("all", "relay"):
            raise ValueError(
                f"transport_policy must be 'all' or 'relay', not {self.transport_policy!r}"
            )
        if self.lite and self.transport_policy == "relay":
            raise ValueError("ICE-lite has only host candidates, so it can't use the relay policy")
        ports = self.port_range
        if ports is not None and not (
            ports and ports[0] in _PORT_NUMBERS and ports[-1] in _PORT_NUMBERS
        ):
            raise ValueError(f"port_range must hold ports from 1 to 65535, not {ports!r}")
