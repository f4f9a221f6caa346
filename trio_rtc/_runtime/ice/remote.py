"""Decides which of the peer's addresses may be used, and resolves its mDNS names."""

import functools
from collections.abc import Callable, Iterable
from ipaddress import ip_address

import attrs
import trio

from ..._log import get_logger
from ..._model.candidate import Candidate
from ..._proto.ice import Generation
from ..net import Host, describe
from .options import IceOptions
from .tasks import Tasks

logger = get_logger("trio_rtc.ice")

# Per generation. A browser has one name for each of its addresses.
MAX_NAMES = 32
MAX_CANDIDATES_PER_NAME = 32
_MAX_ADDRESSES_PER_NAME = 4
_BROADCAST = "255.255.255.255"
# How long a peer whose first candidate is on a protocol that we lack may take to trickle another.
_TRICKLE_TIME = 2.0


@attrs.define
class _Name:
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    candidates: list[Candidate] = attrs.Factory(list)
    addresses: dict[str, bool | None] = attrs.Factory(dict)  # each with the filter's answer


class RemoteCandidates:
    __slots__ = ("_host", "_names", "_options", "_protocols", "_tasks", "_verdicts", "_wake")

    def __init__(
        self, host: Host, options: IceOptions, tasks: Tasks, wake: Callable[[], None]
    ) -> None:
        self._host = host
        self._options = options
        self._tasks = tasks
        self._wake = wake
        self._names: dict[Generation, dict[str, _Name]] = {}
        self._protocols: set[str] = set()  # of all the candidates that peers have given us
        self._verdicts: dict[str, bool] = {}  # from the last `vet`, until they are used

    def allows(self, ip: str) -> bool:
        allowed = self._options.remote_address_filter
        return allowed is None or bool(allowed(ip_address(ip)))

    def vet(self, candidates: Iterable[Candidate]) -> None:
        """Ask the filter now what `add_all` would ask it. An exception from it changes nothing."""
        if self._options.remote_address_filter is not None:
            addresses = dict.fromkeys(each.address for each in candidates if _is_usable(each))
            ips = (ip for ip in addresses if _is_ip(ip) and _flaw(ip) is None)
            self._verdicts = {ip: self.allows(ip) for ip in ips}

    def add_all(self, generation: Generation, candidates: Iterable[Candidate], now: float) -> None:
        for candidate in candidates:
            self._add(generation, candidate, now)
        self._verdicts = {}

    def _add(self, generation: Generation, candidate: Candidate, now: float) -> None:
        generation.evidence.signalled += 1
        if candidate.component != 1 or candidate.port == 0:
            return  # RTCP always shares the first component
        self._note_protocol(generation, candidate)
        if candidate.protocol not in ("udp", "tcp"):
            _set_aside(generation, f"the transport {candidate.protocol[:20]!r} is not supported")
        elif _is_ip(candidate.address):
            self._add_address(generation, candidate, now, self._verdicts.get(candidate.address))
        elif not candidate.address.removesuffix(".").endswith(".local"):
            # RFC 8839 5.1. A look-up would also let the peer make us query any DNS server.
            _set_aside(generation, f"{candidate.address!r} is a DNS name, which ICE does not use")
        elif self._options.transport_policy == "relay":
            _set_aside(generation, "the relay policy forbids mDNS, which would reveal our address")
        elif not self._options.lite and candidate.tcp_type != "active":  # We connect to the others.
            self._add_name(generation, candidate, now)

    def forget(self, generation: Generation) -> None:
        for name in self._names.pop(generation, {}).values():
            name.scope.cancel()

    def keep_only(self, generations: list[Generation]) -> None:
        for generation in [g for g in self._names if g not in generations]:
            self.forget(generation)

    def _note_protocol(self, generation: Generation, candidate: Candidate) -> None:
        protocol = candidate.protocol
        if protocol not in ("udp", "tcp"):
            return
        if not self._has(protocol):
            if not self._protocols:
                watch = functools.partial(self._warn_if_no_other, generation, protocol)
                self._tasks.start(watch, "wait for a usable candidate")
            if candidate.tcp_type != "active":  # Every browser has those, and seldom needs them.
                generation.evidence.note(self._lack(protocol))
        self._protocols.add(protocol)

    def _has(self, protocol: str) -> bool:
        if self._options.transport_policy == "relay":
            return protocol == "udp"
        return protocol in self._options.protocols

    def _lack(self, protocol: str) -> str:
        if self._options.transport_policy == "relay":
            remedy = "a relay reaches only UDP, so set IceOptions.transport_policy to 'all'"
        else:
            remedy = "pass ice_options=IceOptions(protocols=('udp', 'tcp'))"
        return f"the peer has {protocol.upper()} candidates and we have none: {remedy}"

    @trio.lowlevel.enable_ki_protection
    async def _warn_if_no_other(self, generation: Generation, protocol: str) -> None:
        await trio.sleep(_TRICKLE_TIME)
        # A relay's candidate is UDP whatever the options say, and may still be on its way.
        relay_due = protocol == "udp" and not generation.local.complete
        if self._protocols == {protocol} and not (generation.checklist.pairs or relay_due):
            generation.evidence.note(self._lack(protocol))
            logger.warning("no path can be tried, because %s", self._lack(protocol))

    def _add_address(
        self, generation: Generation, candidate: Candidate, now: float, allowed: bool | None
    ) -> None:
        """``allowed`` is the filter's answer, if that is known."""
        ip = candidate.address
        if generation.checklist.full:
            generation.add_candidate(candidate, now)  # which only notes that it is one too many
        elif allowed is None and (flaw := _flaw(ip)) is not None:
            _set_aside(generation, flaw)
        elif not (self.allows(ip) if allowed is None else allowed):
            _set_aside(generation, f"remote_address_filter refused {ip}")
        else:
            generation.add_candidate(candidate, now)

    def _add_name(self, generation: Generation, candidate: Candidate, now: float) -> None:
        names = self._names.setdefault(generation, {})
        name = names.get(candidate.address)
        if name is None:
            if len(names) >= MAX_NAMES:
                _set_aside(generation, f"mDNS names after the first {MAX_NAMES} were ignored")
                return
            name = names[candidate.address] = _Name()
            lookup = functools.partial(self._resolve, generation, candidate.address, name)
            self._tasks.start(lookup, "mDNS look-up")
        if candidate not in name.candidates and len(name.candidates) < MAX_CANDIDATES_PER_NAME:
            name.candidates.append(candidate)
            self._add_resolved(generation, name, candidate, now)

    def _add_resolved(
        self, generation: Generation, name: _Name, candidate: Candidate, now: float
    ) -> None:
        for ip, allowed in name.addresses.items():
            self._add_address(generation, attrs.evolve(candidate, address=ip), now, allowed)

    @trio.lowlevel.enable_ki_protection
    async def _resolve(self, generation: Generation, text: str, name: _Name) -> None:
        with name.scope:
            try:
                addresses = await self._host.resolve_local(
                    text.removesuffix("."), self._options.local_address_filter
                )
            except OSError as error:
                _set_aside(
                    generation,
                    f"could not resolve {text!r} ({describe(error)}), and mDNS names work only"
                    " within one local network",
                )
                return
            for ip in addresses[:_MAX_ADDRESSES_PER_NAME]:
                name.addresses[ip] = None if _flaw(ip) else self.allows(ip)
            now = trio.current_time()
            for candidate in name.candidates:
                self._add_resolved(generation, name, candidate, now)
            self._wake()


def _is_usable(candidate: Candidate) -> bool:
    return candidate.component == 1 and candidate.port != 0 and candidate.protocol in ("udp", "tcp")


def _is_ip(address: str) -> bool:
    return ":" in address or address.replace(".", "").isdigit()


def _flaw(ip: str) -> str | None:
    """Why ICE can't use this address, whatever the filter says."""
    address = ip_address(ip)
    if address.is_multicast or address.is_unspecified or ip == _BROADCAST:
        return f"{address} is not the address of one machine"
    # RFC 8445 6.1.2.2 pairs it only with another, and we gather none.
    return f"{address} is link-local" if address.version == 6 and address.is_link_local else None


def _set_aside(generation: Generation, reason: str) -> None:
    logger.debug("a remote candidate is not used: %s", reason)
    generation.evidence.note(reason)
