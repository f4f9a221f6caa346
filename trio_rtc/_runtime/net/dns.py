"""Looks up the names of STUN and TURN servers, with one thread for a name however many ask.

``getaddrinfo`` can't be cancelled. Through Trio, each connection's look-up of a name that hangs
would hold one of the 40 threads that the whole application shares, even after it had closed.
"""

import errno
import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import trio

from .errors import describe

MAX_NAMES = 256  # being looked up at once


@attrs.define
class _Lookup:
    done: trio.Event = attrs.Factory(trio.Event)
    addresses: list[str] = attrs.Factory(list)
    error: tuple[int | None, str] = (errno.EIO, "the look-up failed")


_lookups = trio.lowlevel.RunVar[dict[str, _Lookup]]("DNS look-ups")


async def resolve(name: str) -> list[str]:
    await trio.lowlevel.checkpoint()
    with suppress(ValueError):
        return [str(ipaddress.ip_address(name))]
    if _has_custom_resolver():
        return _addresses(await trio.socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM))
    lookup = _join(name)
    await lookup.done.wait()
    if not lookup.addresses:
        raise OSError(*lookup.error)
    return list(lookup.addresses)


def _has_custom_resolver() -> bool:
    resolver = trio.socket.set_custom_hostname_resolver(None)  # Trio has no getter
    trio.socket.set_custom_hostname_resolver(resolver)
    return resolver is not None


def _join(name: str) -> _Lookup:
    lookups = _lookups.get({})
    _lookups.set(lookups)
    if name in lookups:
        return lookups[name]
    if len(lookups) >= MAX_NAMES:
        raise OSError(errno.EAGAIN, f"{MAX_NAMES} other names are still being looked up")
    lookup, token = _Lookup(), trio.lowlevel.current_trio_token()

    def finish() -> None:
        lookups.pop(name).done.set()

    def report(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(finish)

    try:
        trio.lowlevel.start_thread_soon(partial(_ask_system, name, lookup), report, "DNS look-up")
    except RuntimeError:
        raise OSError(errno.EAGAIN, "no thread can be started") from None
    lookups[name] = lookup
    return lookup


def _ask_system(name: str, lookup: _Lookup) -> None:
    try:
        lookup.addresses = _addresses(socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM))
    except UnicodeError:
        lookup.error = errno.EINVAL, "not a valid host name"
    except OSError as error:
        lookup.error = error.errno, describe(error)


def _addresses(results: Sequence[tuple[Any, ...]]) -> list[str]:
    return list(dict.fromkeys(str(result[4][0]) for result in results))
