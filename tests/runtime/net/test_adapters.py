"""Listing the machine's addresses where that is slow or denied."""

import ctypes
import errno
import platform
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import ifaddr
import pytest
import trio

from trio_rtc import IceOptions, open_ice_agent, open_peer_connection, open_udp_mux
from trio_rtc._runtime.net import adapters, host_of

from ...lab.namespace import libc

LOOPBACK = "127.0.0.1"
LOCAL = IceOptions(local_address_filter=lambda ip: ip.is_loopback)


class System:
    """Stands in for ifaddr, and notes for each listing whether it held up the loop."""

    def __init__(self, monkeypatch, *, slow):
        self.ips, self.seconds = [LOOPBACK], 0.01 if slow else 0
        self.blocked, self._spent = [], 0.0
        self.may_answer = threading.Event()
        self.may_answer.set()
        monkeypatch.setattr(ifaddr, "get_adapters", self._list)
        monkeypatch.setattr(adapters, "_cost_clock", lambda: self._spent)
        monkeypatch.setattr(adapters, "listing", adapters.Listing(slow=slow))
        for name in "FRESH_TIME", "MAX_AGE":  # however busy this machine is
            monkeypatch.setattr(adapters, name, 1000)

    def _list(self):
        self.blocked.append(trio.lowlevel.in_trio_run())
        assert self.may_answer.wait(20)
        self._spent += self.seconds
        return [ifaddr.Adapter("lo", "lo", [ifaddr.IP(ip, 8, "lo") for ip in self.ips])]


def gathered(agent):
    return [local.address for local in agent.get_stats().local_candidates]


async def use_agent():
    async with open_ice_agent(role="controlling", ice_options=LOCAL) as agent:
        agent.start_gathering()
        assert gathered(agent) == [LOOPBACK]


async def use_connection():
    async with open_peer_connection(ice_options=LOCAL) as connection:
        connection.create_data_channel("test")
        connection.set_local_description()
        assert LOOPBACK in (await connection.wait_gathering_complete()).sdp


async def use_mux():
    async with open_udp_mux(0) as mux:
        assert [ip for ip, _ in mux.addresses] == [LOOPBACK]


@pytest.mark.parametrize("use", [use_agent, use_connection, use_mux])
async def test_a_slow_listing_is_made_in_a_thread_and_once_for_many(monkeypatch, use):
    system = System(monkeypatch, slow=True)
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(use)
    assert system.blocked == [False]


async def test_opening_can_be_cancelled_while_the_listing_hangs(monkeypatch):
    system = System(monkeypatch, slow=True)
    system.may_answer.clear()
    with trio.move_on_after(0.05) as scope:
        await use_agent()
    system.may_answer.set()
    assert scope.cancelled_caught


async def test_a_quick_listing_is_made_anew_until_it_turns_out_to_be_slow(monkeypatch):
    system = System(monkeypatch, slow=False)
    await use_agent()
    assert system.blocked == [True]
    system.seconds = 0.01
    for _ in range(3):
        await use_agent()
    host_of(None).forget_addresses()
    await use_agent()
    assert system.blocked == [True] * 4 + [False]


async def test_a_restart_sees_a_change_at_once(monkeypatch):
    system = System(monkeypatch, slow=True)
    system.ips = []
    async with open_ice_agent(role="controlling", ice_options=LOCAL) as agent:
        agent.start_gathering()
        assert gathered(agent) == []
        system.ips = [LOOPBACK]
        agent.restart()
        assert gathered(agent) == [LOOPBACK]


async def test_an_old_list_is_not_used(monkeypatch):
    system = System(monkeypatch, slow=True)
    system.ips = []
    async with open_ice_agent(role="controlling", ice_options=LOCAL) as agent:
        system.ips = [LOOPBACK]
        monkeypatch.setattr(adapters, "MAX_AGE", 0)
        agent.start_gathering()
        assert gathered(agent) == [LOOPBACK]


def test_the_real_list_has_loopback():
    assert ip_address(LOOPBACK) in host_of(None).interface_addresses()


# The numbers of the system calls socket, connect, sendto and sendmsg.
CALLS = {"x86_64": (41, 42, 44, 46), "aarch64": (198, 203, 206, 211)}


def deny_netlink_and_sending():
    """For this thread, with seccomp(2), as systemd's RestrictAddressFamilies does."""
    load, if_equal, leave = 0x20, 0x15, 0x06
    deny, allow = 0x5_0000 | errno.EAFNOSUPPORT, 0x7FFF_0000
    opening, *sending = CALLS[platform.machine()]
    steps = [(load, 0, 0, 0)]
    for call in sending:
        steps += [(if_equal, 0, 1, call), (leave, 0, 0, deny)]
    steps += [(if_equal, 0, 3, opening), (load, 0, 0, 16), (if_equal, 0, 1, socket.AF_NETLINK)]
    steps += [(leave, 0, 0, deny), (leave, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc("prctl", *map(ctypes.c_ulong, (38, 1, 0, 0, 0)))  # PR_SET_NO_NEW_PRIVS
    libc("prctl", 22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code)))


@pytest.mark.skipif(platform.machine() not in CALLS, reason="its system calls are not known")
def test_the_same_addresses_are_found_without_netlink_and_without_sending(namespace):
    def list_denied():
        deny_netlink_and_sending()
        with pytest.raises(OSError):
            ifaddr.get_adapters()
        host_of(None).forget_addresses()
        return host_of(None).interface_addresses()

    expected = host_of(None).interface_addresses()
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(list_denied).result()) == set(expected)
    assert ip_address("10.77.0.2") in expected


async def test_with_no_other_way_the_error_is_the_listings_own(monkeypatch):
    def refuse():
        raise OSError(errno.EACCES, "Permission denied")

    System(monkeypatch, slow=True)
    monkeypatch.setattr(ifaddr, "get_adapters", refuse)
    monkeypatch.setattr(adapters, "_ipv4_by_ioctl", list)
    monkeypatch.setattr(adapters, "ipv6_table", list)
    async with open_ice_agent(role="controlling", ice_options=LOCAL) as agent:
        with pytest.raises(PermissionError):
            agent.start_gathering()
