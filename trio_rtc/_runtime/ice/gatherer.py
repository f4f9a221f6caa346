"""Gathers one generation's server-reflexive and relayed candidates (RFC 8445 5.1.1.2).

All servers are asked at once, and each candidate is offered as it comes, so a dead server holds up
nothing but the end of gathering.
"""

import functools
import logging
import math
from collections.abc import Callable, Iterable
from ipaddress import ip_address

import trio

from ..._model.ice_server import IceServer, ServerUrl, server_urls
from ..._proto.ice import Base, LocalSide, ReflexiveQueries
from ..net import Host, Port, describe
from .options import IceOptions
from .ports import Ports
from .tasks import Tasks

logger = logging.getLogger("trio_rtc.ice")

GATHERING_TIME = 4.9  # the documented bound is five seconds

_SILENCE = "no answer from the server; check its address and port, and any firewall on the way"


def _unreachable(ip: str) -> str:
    if ip_address(ip).is_loopback:
        advice = "name the server by another of this machine's addresses"
    else:
        advice = f"check that IPv{ip_address(ip).version} works and local_address_filter allows it"
    return f"no local address can reach {ip}; {advice}"


class Gatherer:
    """Adds candidates to ``local``, and notes there why a server gave none."""

    def __init__(
        self, local: LocalSide, host: Host, ports: Ports, wake: Callable[[], None]
    ) -> None:
        self.local = local
        self.queries = ReflexiveQueries(local)
        self._host = host
        self._ports = ports
        self._wake = wake
        self._ends = math.inf
        self._ranks: dict[ServerUrl, int] = {}
        self._lookups: dict[ServerUrl, trio.CancelScope] = {}
        self._allocating: dict[Port, ServerUrl] = {}

    def start(
        self, servers: Iterable[IceServer], options: IceOptions, tasks: Tasks, now: float
    ) -> None:
        self._ends = now + GATHERING_TIME
        reflexive = options.transport_policy == "all" and "udp" in options.protocols
        for server, url in ((s, url) for s in servers for url in server_urls(s)):
            self._ranks.setdefault(url, len(self._ranks))
            if options.lite:
                self._fail(url, "ICE-lite uses no servers; set address_map instead")
                continue
            if url.unsupported:
                self._fail(url, url.unsupported)
                continue
            if url.relay:
                self._allocating[self._ports.open_relay(server, url)] = url
            elif not reflexive:
                self._fail(url, "STUN is of no use without UDP host candidates")
            elif url.transport != "udp":
                self._fail(url, "STUN is asked over UDP only; use a plain stun: URL")
            # A TURN server is a STUN server too.
            if reflexive and url.transport == "udp" and url not in self._lookups:
                self._lookups[url] = scope = trio.CancelScope()
                tasks.start(functools.partial(self._ask, url, scope), "STUN server look-up")

    @trio.lowlevel.enable_ki_protection
    async def _ask(self, url: ServerUrl, scope: trio.CancelScope) -> None:
        with scope:
            try:
                ips = await self._host.resolve(url.host)
            except OSError as error:
                self._stun_failed(
                    url,
                    f"could not resolve {url.host!r} ({describe(error)}); check the name and DNS",
                )
            else:
                if scope.cancel_called:
                    return
                if not self.queries.ask(url.text, ips, url.port, trio.current_time()):
                    self._stun_failed(url, _unreachable(ips[0]))
            self._lookups.pop(url, None)
            self._wake()

    def relay_ready(self, port: Port) -> Base | None:
        """The new base, if the port is one that we were waiting for."""
        url = self._allocating.pop(port, None)
        return None if url is None else self._ports.adopt_relay(port, self._ranks[url])

    def relay_failed(self, port: Port, reason: str) -> None:
        if port in self._allocating:
            self._fail(self._allocating.pop(port), reason)

    @property
    def deadline(self) -> float:
        return min(self.queries.deadline, self._ends)

    def excuse(self, seconds: float) -> None:
        self._ends += seconds

    def advance(self, now: float) -> None:
        if now >= self.queries.deadline:
            self.queries.handle_timeout(now)
        busy = self._lookups or self._allocating or self.queries.open
        if not self.local.complete and (now >= self._ends or not busy):
            self._explain_silence()
            self._finish()

    def close(self) -> None:
        self._finish()
        self.queries.stop_refreshing()
        for port in self._ports.alive(self.local.bases):
            port.remove_ufrag(self.local.credentials.username_fragment)

    def _finish(self) -> None:
        for scope in self._lookups.values():
            scope.cancel()
        for port in self._allocating:
            self._ports.close(port)
        self._lookups.clear()
        self._allocating.clear()
        self.queries.open.clear()
        self._ends = math.inf
        self.local.complete = True

    def _explain_silence(self) -> None:
        for port, url in self._allocating.items():
            self._fail(url, port.last_error or _SILENCE)
        for url in self._ranks:
            if url in self._lookups:
                self._stun_failed(url, f"could not resolve {url.host!r} in time; check DNS")
            elif url.text not in self.queries.answered:
                self._stun_failed(url, self.queries.refusals.get(url.text, _SILENCE))

    def _stun_failed(self, url: ServerUrl, reason: str) -> None:
        if not url.relay:  # a TURN server is judged by its allocation
            self._fail(url, reason)

    def _fail(self, url: ServerUrl, reason: str) -> None:
        if url.text not in self.local.server_errors:
            logger.info("%s gave no candidate: %s", url.text, reason)
            self.local.server_errors[url.text] = reason
