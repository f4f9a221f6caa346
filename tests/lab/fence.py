"""Where there is no network namespace, fail a test before it can send beyond loopback.

This sees what Python's sockets do in this process (PEP 578). It can't see other programs, so the
tests that start any with a network of its own ask for the `namespace` fixture.
"""

import ipaddress
import socket
import sys

import pytest

_SENDING = {"socket.connect", "socket.sendmsg", "socket.sendto"}


def _parse(host):
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def check(event, arguments):
    if event in _SENDING and isinstance(arguments[1], tuple):
        host = arguments[1][0]
        if host != "localhost" and not getattr(_parse(host), "is_loopback", False):
            pytest.fail(f"sending to {host!r} needs the fixture `namespace`")


def fenced(getaddrinfo):
    """Its audit event lacks the flags, by which Trio asks only whether a name is a number."""

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        name = host.decode() if isinstance(host, bytes) else host
        if name and name != "localhost" and not (_parse(name) or flags & socket.AI_NUMERICHOST):
            pytest.fail(f"looking up {name!r} needs the fixture `namespace`")
        return getaddrinfo(host, port, family, type, proto, flags)

    return look_up


def put_up():
    sys.addaudithook(check)
    socket.getaddrinfo = fenced(socket.getaddrinfo)
