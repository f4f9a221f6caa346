"""A TURN allocation as a port (RFC 8656).

It races the server's addresses, follows redirects, and moves to another local port
if the server still holds an allocation for ours. Once allocated, it stays with that transport.
"""

import ipaddress

import trio

from ..._log import get_logger
from ..._model.ice_server import IceServer, ServerTransport, ServerUrl
from ..._proto.demux import ABOVE_STUN
from ..._proto.stun import ErrorCode
from ..._proto.turn import TurnClient, TurnFailure
from ..alarm import Alarm
from ..timekeeping import run_alarm
from .abc import Address, AddressFilter, Host
from .port import Port, PortOwner
from .turn_race import TurnRace
from .turn_transport import DialError, TurnDialer

_log = get_logger("trio_rtc.turn")

MAX_REDIRECTS = 3
MAX_MISMATCHES = 3  # RFC 8656 7.4
_SERVER_FAULT = 500  # From this error code up, another of the server's addresses may do better.


class RelayPort(Port):
    def __init__(
        self, dialer: TurnDialer, server: IceServer, url: ServerUrl, owner: PortOwner
    ) -> None:
        self._dialer = dialer
        self._server = server
        self._url = url
        self._owner = owner
        self._now = trio.lowlevel.current_clock().current_time
        self._scope = trio.CancelScope()
        self._alarm = Alarm()
        self._transport: TurnRace | None = None
        self._failure: TurnFailure | None = None  # at the first address that was chosen
        self._client: TurnClient | None = None
        self._mapped_address: Address | None = None
        self._ready = False
        self._dropped_earlier = 0  # on transports that have ended
        self._closed = trio.Event()

    @property
    def relay_protocol(self) -> ServerTransport:
        return self._url.transport

    @property
    def mapped_address(self) -> Address | None:
        return self._mapped_address

    @property
    def last_error(self) -> str | None:
        if self._ready:
            return self._transport.last_error if self._transport else None
        if self._failure is not None:
            return self._failure.reason
        if self._transport is None:
            return f"the name {self._url.host!r} did not resolve in time; check DNS"
        return self._transport.explain()

    @property
    def dropped(self) -> int:
        return self._dropped_earlier + (self._client.dropped if self._client else 0)

    def send(self, datagrams: list[bytes], to: Address) -> int:
        client, transport = self._client, self._transport
        if client is None or transport is None:
            return len(datagrams)
        messages, dropped = client.wrap(datagrams, to, self._now())
        self._flush()
        if messages:
            is_check = len(datagrams) == 1 and datagrams[0] < ABOVE_STUN
            dropped += transport.send(messages, urgent=is_check)
        return dropped

    def permit(self, ip: str) -> None:
        if self._client is not None:
            self._client.permit(ip, self._now())
            self._flush()

    def confirm(self, remote: Address) -> None:
        if self._client is not None:
            self._client.bind_channel(remote, self._now())
            self._flush()

    def forget(self, remote: Address) -> None:
        if self._client is not None:
            self._client.forget(remote)

    async def release(self) -> None:
        if self._client is not None:
            self._client.release(self._now())
            self._flush()
        if self._client is None or self._client.state == "ended":
            self.close()
        await self._closed.wait()

    def close(self) -> None:
        if self._client is not None and self._transport is not None:
            self._client.release(self._now())
            if goodbye := self._client.poll_output():
                self._transport.send(goodbye, urgent=True)
        self._hang_up()
        self._closed.set()
        self._scope.cancel()

    def _hang_up(self) -> None:
        if self._transport is not None:
            self._transport.close()
        self._dropped_earlier = self.dropped
        self._transport = self._client = None

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        failure = None
        try:
            with self._scope:
                failure = await self._try_addresses()
        finally:
            if self._closed.is_set():
                failure = None
            self.close()
        if failure is not None:
            _log.info("relay %r failed: %s", self._url.text, failure.reason)
            self._owner.port_failed(self, failure.reason)

    async def _try_addresses(self) -> TurnFailure | None:
        try:
            addresses = await self._dialer.resolve()
        except DialError as error:
            return TurnFailure(str(error))
        while addresses:
            race = TurnRace(self._dialer, addresses)
            failure = await self._follow(race)
            if failure is None or self._ready or (failure.code or _SERVER_FAULT) < _SERVER_FAULT:
                return failure
            self._failure = self._failure or failure
            if race.server is None:
                break
            addresses = [a for a in addresses if a != race.server and a not in race.failures]
        return self._failure

    async def _follow(self, race: TurnRace) -> TurnFailure | None:
        visited: set[Address] = set()
        mismatches = 0
        while True:
            failure = await self._attempt(race)
            if failure is None or (server := race.server) is None:
                return failure
            visited.add(server)
            if failure.code == ErrorCode.TRY_ALTERNATE and failure.alternate is not None:
                if failure.alternate in visited or len(visited) > MAX_REDIRECTS:
                    return TurnFailure("the servers redirect us in a loop", failure.code)
                if not _may_redirect(server, failure.alternate):
                    reason = f"the server redirects us to {failure.alternate[0]}, which we refuse"
                    return TurnFailure(reason, failure.code)
                server = failure.alternate
            elif failure.code == ErrorCode.ALLOCATION_MISMATCH and mismatches < MAX_MISMATCHES:
                mismatches += 1
            else:
                return failure
            race = TurnRace(self._dialer, [server])

    async def _attempt(self, race: TurnRace) -> TurnFailure | None:
        """Allocate on the transport that wins, and serve the allocation until either ends.

        Return why it failed, or None if we released the allocation.
        """
        if self._closed.is_set():  # The port was closed just as the last step finished.
            return None
        username, password = self._server.username or "", self._server.credential or ""
        reliable = self._url.transport != "udp"
        client = self._client = TurnClient(username, password, reliable=reliable, now=self._now())
        self._transport = race
        self._flush()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run_alarm, self._alarm, self._on_alarm, name="TURN timers")
            ending = await race.run(self._on_messages)
            nursery.cancel_scope.cancel()
        self._hang_up()
        _log.debug("transport to %s ended, %d messages dropped", race.server, client.dropped)
        return client.failure if client.state in ("releasing", "ended") else TurnFailure(ending)

    def _on_alarm(self) -> None:
        if self._client is not None:
            self._client.handle_timeout(self._now())
            self._settle(self._client)

    def _on_messages(self, messages: list[bytes]) -> None:
        client = self._client
        if client is None:
            return
        relayed, responses = client.receive(messages, self._now())
        if responses:
            self._settle(client)
        for peer, datagrams in relayed.items():
            if self._ready and self._client is client:
                self._owner.port_received(self, datagrams, peer)

    def _flush(self) -> None:
        client = self._client
        if client is not None and self._transport is not None and (due := client.poll_output()):
            self._transport.send(due, urgent=True)
            self._alarm.arm(client.deadline)

    def _settle(self, client: TurnClient) -> None:
        self._flush()
        self._alarm.arm(client.deadline)
        if client.state == "ended":
            self._hang_up()
        elif client.state == "allocated" and client.relayed_address and not self._ready:
            self._ready = True
            self.address, self._mapped_address = client.relayed_address, client.mapped_address
            _log.debug("relay %r has allocated %s", self._url.text, self.address)
            self._owner.port_ready(self)
        for peer, reason in client.poll_events():
            if self._client is client:
                self._owner.remote_failed(self, peer, reason)


def _may_redirect(server: Address, alternate: Address) -> bool:
    """Whether to follow an ALTERNATE-SERVER.

    A remote server must not be able to direct our packets at a loopback or link-local address.
    """
    old, new = ipaddress.ip_address(server[0]), ipaddress.ip_address(alternate[0])
    if new.is_unspecified or new.is_multicast or getattr(new, "ipv4_mapped", None):
        return False
    return old.is_loopback or not (new.is_loopback or new.is_link_local)


def open_relay_port(
    host: Host,
    server: IceServer,
    url: ServerUrl,
    port_range: range | None,
    local_filter: AddressFilter | None,
    owner: PortOwner,
) -> Port:
    dialer = TurnDialer(host, url, server.ssl_context, port_range, local_filter)
    return RelayPort(dialer, server, url, owner)
