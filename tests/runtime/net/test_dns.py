"""Server names that hang, and an application's own resolver. No real DNS server is asked."""

import socket
import threading

import pytest
import trio
import trio.testing

from trio_rtc import IceOptions, IceServer, open_ice_agent
from trio_rtc._runtime.net import dns

LOOPBACK = IceOptions(local_address_filter=lambda ip: str(ip) == "127.0.0.1")
FOUND = [(socket.AF_INET, socket.SOCK_DGRAM, 0, "", ("127.0.0.1", 0))]


@pytest.fixture
def system(monkeypatch):
    """Stands in for ``getaddrinfo``. Names that begin with "hang" wait until it is set."""
    released = threading.Event()
    released.asked = []

    def getaddrinfo(name, *_, **__):
        released.asked.append(name)
        if name.startswith("hang"):
            released.wait(60)
            raise socket.gaierror(socket.EAI_AGAIN, "no server answered")
        return FOUND

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield released
    released.set()


async def test_a_name_that_hangs_holds_up_no_close_no_other_name_and_no_thread_pool(system):
    servers = [IceServer(["stun:hang.test", "turn:hang.test"], username="a", credential="b")]
    for _ in range(50):
        async with open_ice_agent(
            role="controlled", ice_servers=servers, ice_options=LOOPBACK
        ) as a:
            a.start_gathering()
            await trio.testing.wait_all_tasks_blocked()
            assert a.gathering_state == "gathering"
    assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
    assert await dns.resolve("fine.test") == ["127.0.0.1"]
    assert system.asked.count("hang.test") <= 1

    system.set()
    with pytest.raises(OSError, match="no server answered"):
        await dns.resolve("hang.test")


async def test_no_answer_is_kept(system):
    for _ in range(2):
        await dns.resolve("fine.test")
    assert system.asked == ["fine.test"] * 2


async def test_only_so_many_names_hang_at_once(system, monkeypatch):
    monkeypatch.setattr(dns, "MAX_NAMES", 1)
    async with trio.open_nursery() as hanging:
        hanging.start_soon(dns.resolve, "hang.test")
        await trio.testing.wait_all_tasks_blocked()
        hanging.cancel_scope.cancel()
    with pytest.raises(OSError, match="still being looked up"):
        await dns.resolve("fine.test")
    assert await dns.resolve("127.0.0.1") == ["127.0.0.1"]


async def test_trios_custom_resolver_is_used():
    class Resolver:
        async def getaddrinfo(self, *_):
            return FOUND

    trio.socket.set_custom_hostname_resolver(Resolver())
    for _ in range(2):
        assert await dns.resolve("own.invalid") == ["127.0.0.1"]
