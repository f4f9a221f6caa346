"""Stand-ins for the ICE agent, for tests of what lies beneath it."""

import math
from contextlib import asynccontextmanager

import trio

from trio_rtc._model.ice_server import server_urls
from trio_rtc._proto.stun import Attribute, Message, MessageClass, Method
from trio_rtc._runtime.net import host_of, open_relay_port, open_udp_port

from . import hooks


class Owner:
    """Records what a port reports."""

    def __init__(self):
        self.port = None
        self.received = []
        self.batches = []
        self.ready = False
        self.failure = None
        self.failed_paths = {}
        self._changed = trio.Event()

    @property
    def data(self):
        return [datagram for datagram, _ in self.received]

    def port_received(self, port, datagrams, source):
        self.batches.append(len(datagrams))
        self.received += [(datagram, source) for datagram in datagrams]
        self._changed.set()

    def port_ready(self, port):
        self.ready = True
        self._changed.set()

    def port_failed(self, port, reason):
        self.failure = reason
        self._changed.set()

    def remote_failed(self, port, remote, reason):
        self.failed_paths[remote] = reason
        self._changed.set()

    async def until(self, condition, seconds=20):
        with trio.fail_after(seconds):
            while not condition():
                self._changed = trio.Event()
                await self._changed.wait()

    async def take(self, count=1):
        await self.until(lambda: len(self.received) >= count)
        taken, self.received = self.received[:count], self.received[count:]
        return taken


@asynccontextmanager
async def running(open_port):
    """Run the port that ``open_port(owner)`` gives, and yield its owner."""
    owner = Owner()
    owner.port = open_port(owner)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(owner.port.run)
        try:
            yield owner
        finally:
            owner.port.close()


def udp(host, ip=None):
    return running(lambda o: open_udp_port(host_of(host), ip or hooks.addresses(host)[0], None, o))


@asynccontextmanager
async def relay(host, server, *, port_range=None, local_filter=None, wait=True):
    (url,) = server_urls(server)
    async with running(
        lambda owner: open_relay_port(host_of(host), server, url, port_range, local_filter, owner)
    ) as owner:
        await owner.until(lambda: not wait or owner.ready or owner.failure, math.inf)
        yield owner


def check(username="them:us"):
    """A Binding request, as far as a port can tell a connectivity check."""
    attributes = [(Attribute.USERNAME, username.encode())]
    return Message(Method.BINDING, MessageClass.REQUEST, attributes=attributes).serialize()


def response_to(request):
    return Message(Method.BINDING, MessageClass.SUCCESS, request[8:20]).serialize()
