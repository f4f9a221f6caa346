"""The errors that Windows gives, made up so that they are met on every system."""

import errno
import socket

import pytest
import trio

from trio_rtc import open_udp_mux
from trio_rtc._runtime.net import describe, host_of, open_udp_port, sockets, udp

from ...lab import hooks
from ...lab.ports import Owner

LOOPBACK = "127.0.0.1"


def from_windows(code, words):
    error = OSError(code, words)
    error.winerror = code
    return error


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(10061, "Unknown error"), "Connection refused"),
        (OSError(10048, "Windows Error 0x2740"), "Address already in use"),
        (from_windows(10051, "Ein Socketvorgang ist fehlgeschlagen"), "Network is unreachable"),
        (socket.gaierror(11001, "getaddrinfo failed"), "Name or service not known"),
        (OSError(10091, "Unknown error"), "Winsock error 10091"),
        (from_windows(10091, "The system is not ready"), "The system is not ready"),
        (OSError(10054, "the connection was closed"), "the connection was closed"),
        (OSError(10060, "no answer to multicast DNS"), "no answer to multicast DNS"),
        (OSError(), "OSError"),
    ],
)
def test_errors_are_put_into_words(error, words):
    assert describe(error) == words


class Scripted:
    """Stands in for a socket. Each call raises the next error, or with None goes through."""

    def __init__(self, sock, method, errors):
        self._sock, self._method, self._errors = sock, method, iter(errors)

    def __getattr__(self, name):
        def call(*args):
            if (error := next(self._errors, None)) is not None:
                raise error
            return getattr(self._sock, name)(*args)

        return call if name == self._method else getattr(self._sock, name)


@pytest.fixture
def shared():
    sock = udp.UdpSocket(LOOPBACK, 0, shared=True, offload=False)
    yield sock
    sock.close()


@pytest.mark.parametrize("code", [errno.ECONNRESET, errno.ENETRESET], ids=["reset", "hops"])
async def test_a_report_of_a_vanished_peer_does_not_end_a_batch(shared, code):
    datagrams, batches = [bytes([number]) for number in range(10)], []
    shared.send(datagrams, shared.address)
    await trio.sleep(0.05)  # On macOS, loopback delivers from another thread.
    shared._sock = Scripted(shared._sock, "recvfrom", [OSError(code, "gone"), None] * 10)

    def deliver(batch, _source):
        batches.append(batch)
        shared.close()

    await shared.run(deliver)
    assert batches == [datagrams]
    assert shared.last_error is None


def test_a_flood_of_such_reports_is_read_in_bounded_batches(shared):
    reports = iter([OSError(errno.ECONNRESET, "gone")] * 30)
    shared._sock = Scripted(shared._sock, "recvfrom", reports)
    shared.read(20)
    assert len(list(reports)) == 10


async def test_a_connection_that_was_reset_in_the_backlog_is_passed_over():
    listener = sockets.TcpListener(LOOPBACK, 0)
    listener._sock = Scripted(listener._sock, "accept", [OSError(errno.ECONNRESET, "reset")])
    client = await sockets.connect_tcp(LOOPBACK, listener.address)
    accepted = await listener.accept()
    assert accepted.remote_address == client.local_address
    for each in client, accepted, listener:
        each.close()


def reserve(monkeypatch, host, method, is_reserved):
    bind = getattr(machine := hooks.machine(host), method)

    def refuse(self, ip, port, **options):
        if is_reserved(port):
            raise OSError(errno.EACCES, "Permission denied")
        return bind(ip, port, **options)

    monkeypatch.setattr(type(machine), method, refuse)


async def test_reserved_ports_of_a_range_are_passed_over(net, monkeypatch):
    reserve(monkeypatch, host := net.add_host(), "bind_udp", lambda port: port != 5050)
    port = open_udp_port(host_of(host), hooks.addresses(host)[0], range(5000, 5100), Owner())
    port.close()
    assert port.address[1] == 5050


async def test_a_mux_on_any_port_gets_past_blocks_of_reserved_ones(net, monkeypatch):
    async with open_udp_mux(0, network=(host := net.add_host())) as mux:
        ((_, first),) = mux.addresses
    reserve(monkeypatch, host, "listen_tcp", range(first, first + 600).__contains__)
    async with open_udp_mux(0, tcp=True, network=host) as mux:
        assert mux.addresses[0][1] == first + 600
        assert hooks.count_sockets(host) == 2
    with pytest.raises(PermissionError, match=f"can't bind TCP port {first}"):
        await open_udp_mux(first, tcp=True, network=host).__aenter__()
