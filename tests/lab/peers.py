"""Short ways to get connected peers, and to see what a blocked call comes to."""

import re
from contextlib import asynccontextmanager

import attrs
import outcome
import trio
import trio.testing

import trio_rtc
from trio_rtc.testing import connect

DELAY = 0.01  # of each host's link, so a round trip takes four times this


@attrs.define
class Pair:
    """Peers ``a`` (the offerer) and ``b``, their hosts, and the two ends of one channel."""

    a: trio_rtc.PeerConnection
    b: trio_rtc.PeerConnection
    host_a: trio_rtc.Network
    host_b: trio_rtc.Network
    channel_a: trio_rtc.DataChannel = None
    channel_b: trio_rtc.DataChannel = None


def add_host(net, **link):
    host = net.add_host()
    net.set_link(host, **{"delay": DELAY, **link})
    return host


@asynccontextmanager
async def open_pair(net, **options):
    """Two peers that have not negotiated. ``options`` go to both `open_peer_connection` calls."""
    host_a, host_b = add_host(net), add_host(net)
    async with (
        trio_rtc.open_peer_connection(network=host_a, **options) as a,
        trio_rtc.open_peer_connection(network=host_b, **options) as b,
    ):
        yield Pair(a, b, host_a, host_b)


@asynccontextmanager
async def open_connected_pair(net, **options):
    """Two connected peers with one open, reliable channel."""
    async with open_pair(net, **options) as pair:
        pair.channel_a = pair.a.create_data_channel("test")
        await connect(pair.a, pair.b)
        pair.channel_b = await pair.b.accept_data_channel()
        await pair.channel_a.wait_open()
        yield pair


async def exchange(offerer, answerer):
    """One offer and answer, with no wait for the connection."""
    offerer.set_local_description()
    answerer.set_remote_description(await offerer.wait_gathering_complete())
    answerer.set_local_description()
    offerer.set_remote_description(await answerer.wait_gathering_complete())


def with_sctp_port(description, port):
    sdp = re.sub(r"a=sctp-port:\d+", f"a=sctp-port:{port}", description.sdp)
    return trio_rtc.SessionDescription(description.type, sdp)


async def assert_echoes(opener, acceptor, negotiated_id=None):
    """A new channel carries a message each way."""
    near = opener.create_data_channel("echo", negotiated_id=negotiated_id)
    if negotiated_id is None:
        far = await acceptor.accept_data_channel()
    else:
        far = acceptor.create_data_channel("echo", negotiated_id=negotiated_id)
    await near.send("ping")
    await far.send(await far.receive() + " pong")
    assert await near.receive() == "ping pong"


async def wait_for_state(connection, **wanted):
    async for state in connection.watch_state():
        if all(getattr(state, name) == value for name, value in wanted.items()):
            return state
    raise AssertionError(f"closed before reaching {wanted}")


class Call:
    """An async call in a task of its own."""

    def __init__(self, nursery, function, *args):
        self._outcome = None
        self._done = trio.Event()
        nursery.start_soon(self._run, function, args)

    async def _run(self, function, args):
        self._outcome = await outcome.acapture(function, *args)
        self._done.set()

    @property
    def blocked(self):
        return self._outcome is None

    async def result(self):
        await self._done.wait()
        return self._outcome.unwrap()


async def start_blocked(nursery, function, *args):
    call = Call(nursery, function, *args)
    await trio.testing.wait_all_tasks_blocked()
    assert call.blocked
    return call


def task_names():
    """The names of the tasks in Trio's tree, but for the virtual network's servers."""
    names, tasks = [], [trio.lowlevel.current_root_task()]
    while tasks:
        task = tasks.pop()
        names.append(task.name)
        tasks += [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return sorted(name for name in names if not name.startswith("trio_rtc.testing"))
