"""Short ways to get two bare ICE agents talking on the virtual network."""

from contextlib import asynccontextmanager

import trio

from trio_rtc import IceCandidate, IceCredentials, IceOptions, open_ice_agent

DELAY = 0.01  # of each host's link
ROUND_TRIP = 4 * DELAY
WORKING = ("connected", "completed")
NOBODY = IceCredentials("nobody", "a" * 22)


def add_host(net, nat=None, **link):
    host = net.add_host(nat=nat)
    net.set_link(host, **{"delay": DELAY, **link})
    return host


def open_agent(host, role="controlling", servers=(), **options):
    options = IceOptions(**options)
    return open_ice_agent(role=role, ice_servers=servers, ice_options=options, network=host)


@asynccontextmanager
async def open_agents(host_a, host_b, servers=(), *, a=None, b=None):
    """A controlling and a controlled agent. ``a`` and ``b`` are further arguments for each."""
    async with (
        open_agent(host_a, **{"role": "controlling", "servers": servers, **(a or {})}) as first,
        open_agent(host_b, **{"role": "controlled", "servers": servers, **(b or {})}) as second,
    ):
        yield first, second


@asynccontextmanager
async def open_connected(host_a, host_b, servers=(), **options):
    async with open_agents(host_a, host_b, servers, **options) as (a, b):
        await connect(a, b)
        yield a, b


async def trickle(source, target):
    """Give ``target`` the credentials and each candidate of ``source``."""
    source.start_gathering()
    target.set_remote_credentials(source.local_credentials)
    async for candidate in source.local_candidates():
        target.add_remote_candidate(candidate)


async def signal(a, b):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trickle, a, b)
        nursery.start_soon(trickle, b, a)


async def connect(a, b):
    await signal(a, b)
    await a.wait_connected()
    await b.wait_connected()


async def gather(agent):
    """The text of each local candidate."""
    agent.start_gathering()
    return [c.candidate async for c in agent.local_candidates() if c.candidate]


def host_candidate(address, port, priority=2_000_000_000):
    return IceCandidate(f"candidate:1 1 udp {priority} {address} {port} typ host")


async def assert_talk(a, b):
    with trio.fail_after(5):
        await a.send(b"ping")
        assert await b.receive() == b"ping"
        await b.send(b"pong")
        assert await a.receive() == b"pong"


async def wait_state(agent, *states):
    """Returns how long it took."""
    start = trio.current_time()
    with trio.fail_after(100):
        async for state in agent.watch_state():
            if state.ice_state in states:
                return trio.current_time() - start
    raise AssertionError(f"closed before reaching {states}")


async def record_states(agent, states):
    async for state in agent.watch_state():
        if [state.ice_state] != states[-1:]:
            states.append(state.ice_state)
