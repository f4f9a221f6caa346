"""An active or a passive TCP candidate that belongs to one connection (RFC 6544)."""

from functools import partial
from typing import Literal

import trio

from .abc import Address, Host
from .port import Port, PortOwner, TcpType, bind_in_range
from .tcp_peers import TcpPeers

MAX_STRANGERS = 32
MAX_CONFIRMED = 32
_DISCARD_PORT = 9  # An active candidate listens on no port, and names this one (RFC 6544 4.5).


class TcpPort(Port):
    def __init__(
        self, address: Address, tcp_type: TcpType, peers: TcpPeers, owner: PortOwner
    ) -> None:
        self.address = address
        self._tcp_type = tcp_type
        self._peers = peers
        self._owner = owner
        self._confirmed: dict[Address, None] = {}  # least recently first

    @property
    def protocol(self) -> Literal["tcp"]:
        return "tcp"

    @property
    def tcp_type(self) -> TcpType:
        return self._tcp_type

    @property
    def last_error(self) -> str | None:
        return self._peers.last_error

    @property
    def dropped(self) -> int:
        return self._peers.turned_away if self._tcp_type == "passive" else 0

    def send(self, datagrams: list[bytes], to: Address) -> int:
        return self._peers.send(datagrams, to)

    def confirm(self, remote: Address) -> None:
        self._peers.confirm(remote)
        self._confirmed.pop(remote, None)
        self._confirmed[remote] = None
        if len(self._confirmed) > MAX_CONFIRMED:
            self.forget(next(iter(self._confirmed)))

    def forget(self, remote: Address) -> None:
        self._confirmed.pop(remote, None)
        self._peers.drop(remote)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        try:
            await self._peers.run(partial(self._owner.port_received, self), self._on_ended)
        finally:
            self.close()

    def _on_ended(self, remote: Address, reason: str) -> None:
        self._confirmed.pop(remote, None)
        self._owner.remote_failed(self, remote, reason)

    def close(self) -> None:
        self._peers.close()


def open_tcp_port(
    host: Host, ip: str, port_range: range | None, owner: PortOwner, tcp_type: TcpType
) -> Port:
    if tcp_type == "active":
        peers = TcpPeers(connect=partial(host.connect_tcp, ip), max_strangers=MAX_STRANGERS)
        return TcpPort((ip, _DISCARD_PORT), tcp_type, peers, owner)
    listener = bind_in_range(host.listen_tcp, ip, port_range)
    peers = TcpPeers(listener=listener, max_strangers=MAX_STRANGERS)
    return TcpPort(listener.address, tcp_type, peers, owner)
