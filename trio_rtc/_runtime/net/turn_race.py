"""Races a TURN server's addresses, and becomes the transport to the first that answers (RFC 8305).

Each address gets the same first request. That request is unsigned, so a server that asks for
credentials allocates nothing for the losers.
"""

from collections.abc import Sequence

import trio

from ..._proto.stun import is_stun
from .abc import Address
from .turn_transport import DialError, Receive, TurnDialer, TurnTransport

_ATTEMPT_DELAY = 0.25  # RFC 8305 5


class TurnRace:
    """A `TurnTransport`. ``failures`` has the addresses that dropped out, with the reasons."""

    def __init__(self, dialer: TurnDialer, addresses: Sequence[Address]) -> None:
        self.server: Address | None = None  # the winner
        self.failures: dict[Address, str] = {}
        self._dialer = dialer
        self._addresses = addresses
        self._winner: TurnTransport | None = None
        self._transports: dict[Address, TurnTransport] = {}
        self._scopes = {address: trio.CancelScope() for address in addresses}
        self._request: list[bytes] = []

    @property
    def last_error(self) -> str | None:
        return next(filter(None, (each.last_error for each in self._transports.values())), None)

    def explain(self) -> str:
        """Why nothing has come of it so far."""
        if refusal := self.last_error:
            return f"can't send to the server: {refusal}"
        if self.server in self.failures:
            return self.failures[self.server]
        if self.server is None and self.failures:
            return next(filter(None, map(self.failures.get, self._addresses)))
        where = self._dialer.where(self.server or self._addresses[0])
        return f"no answer from {where}; check the URL and any firewall"

    def send(self, messages: list[bytes], *, urgent: bool) -> int:
        if self._winner is not None:
            return self._winner.send(messages, urgent=urgent)
        self._request = messages
        for transport in list(self._transports.values()):
            transport.send(messages, urgent=urgent)
        return 0

    async def run(self, receive: Receive) -> str:
        async with trio.open_nursery() as nursery:
            for address in self._addresses:
                ended = trio.Event()
                nursery.start_soon(self._enter, address, receive, ended, name="TURN transport")
                with trio.move_on_after(_ATTEMPT_DELAY):
                    await ended.wait()
        return self.explain()

    @trio.lowlevel.enable_ki_protection
    async def _enter(self, address: Address, receive: Receive, ended: trio.Event) -> None:
        def deliver(messages: list[bytes]) -> None:
            if self._winner is None and not scope.cancel_called and any(map(is_stun, messages)):
                self.server, self._winner = address, transport
                self._withdraw([other for other in self._addresses if other != address])
            if self._winner is transport:
                receive(messages)

        with self._scopes[address] as scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            try:
                transport = await self._dialer.dial(address, self._make_room)
            except DialError as error:
                self.failures[address] = str(error)
            else:
                self._transports[address] = transport
                if not scope.cancel_called:  # It may have lost just as the dialling finished.
                    transport.send(self._request, urgent=True)
                    ending = await transport.run(deliver)
                    if not scope.cancel_called:
                        self.failures[address] = f"the connection to the server ended: {ending}"
        self._withdraw([address])
        ended.set()

    def _make_room(self) -> None:
        """The address that has been silent for longest gives up its port."""
        self._withdraw(list(self._transports)[:1])

    def _withdraw(self, addresses: Sequence[Address]) -> None:
        for address in addresses:
            self._scopes[address].cancel()
            if transport := self._transports.pop(address, None):
                transport.close()

    def close(self) -> None:
        self._withdraw(self._addresses)
