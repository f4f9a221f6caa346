"""The simulator does to packets what its settings say."""

import pytest
import trio

from trio_rtc._runtime.errors import ClosedError
from trio_rtc.testing import VirtualNetwork, open_virtual_network
from trio_rtc.testing import _nat as nat

from ..lab import hooks
from ..lab.ports import udp

NUMBERED = [number.to_bytes(2) for number in range(1000)]


async def carried(net, datagrams, *, on_sender=True, **link):
    """What gets from one new host to another, when one of them has this link."""
    a, b = net.add_host(), net.add_host()
    net.set_link(a if on_sender else b, **link)
    async with udp(a) as sender, udp(b) as receiver:
        sender.port.send(datagrams, receiver.port.address)
        await trio.sleep(10)
    return receiver.data


async def test_delay_adds_up_over_both_links(net):
    a, b = net.add_host(), net.add_host()
    net.set_link(a, delay=0.25)
    net.set_link(b, delay=0.5)
    async with udp(a) as sender, udp(b) as receiver:
        sender.port.send(NUMBERED, receiver.port.address)
        assert await receiver.take(1000) == [(data, sender.port.address) for data in NUMBERED]
        assert trio.current_time() == 0.75


@pytest.mark.parametrize("on_sender", [True, False])
async def test_each_setting_applies_in_both_directions(net, on_sender):
    async def through(datagrams=NUMBERED, **link):
        return await carried(net, datagrams, on_sender=on_sender, **link)

    assert 650 < len(await through(loss=0.3)) < 750
    assert await through(loss=1) == []
    assert 1250 < len(await through(duplication=0.3)) < 1350
    jittered = await through(jitter=0.01)
    assert jittered != NUMBERED
    assert sorted(jittered) == NUMBERED
    assert await through([bytes(1252), bytes(1253)], mtu=1280) == [bytes(1252)]


async def test_a_bottleneck_paces_packets_and_drops_past_its_queue(net):
    a, b = net.add_host(), net.add_host()
    net.set_link(b, bits_per_second=8e6)
    async with udp(a) as sender, udp(b) as receiver:
        sender.port.send([bytes(972)] * 500, receiver.port.address)
        await receiver.take(50)
        assert trio.current_time() == pytest.approx(0.05)
        await trio.sleep(1)
        assert 50 <= len(receiver.data) <= 51


async def test_the_seed_decides(autojump_clock):
    async def run(seed):
        async with open_virtual_network(seed=seed) as net:
            return await carried(net, NUMBERED, loss=0.1, jitter=0.1, duplication=0.1)

    assert await run(1) == await run(1) != await run(2)


@pytest.mark.parametrize(
    ("kind", "one_mapping", "lets_strangers_in"),
    [("full-cone", True, True), ("port-restricted", True, False), ("symmetric", False, False)],
)
async def test_nats(net, kind, one_mapping, lets_strangers_in):
    outside = net.add_host()
    async with (
        udp(net.add_host(nat=kind)) as inside,
        udp(outside) as first,
        udp(outside) as second,
    ):
        first.port.send([b"to the private address"], inside.port.address)
        inside.port.send([b"hello"], first.port.address)
        [(_, mapped)] = await first.take()
        assert mapped[0] != inside.port.address[0]
        first.port.send([b"reply"], mapped)
        second.port.send([b"stranger"], mapped)
        await trio.sleep(1)
        assert inside.data == [b"reply", b"stranger"][: 1 + lets_strangers_in]

        inside.port.send([b"hello"], second.port.address)
        assert (await second.take() == [(b"hello", mapped)]) == one_mapping

        await trio.sleep(nat.IDLE_TIME)
        first.port.send([b"late"], mapped)
        await trio.sleep(1)
        assert b"late" not in inside.data


async def test_ipv6_has_larger_headers_and_no_nat(net):
    a, b = net.add_host(nat="symmetric"), net.add_host(nat="symmetric")
    net.set_link(a, mtu=1280)
    async with (
        udp(a, hooks.add_address(a, ipv6=True)) as sender,
        udp(b, hooks.add_address(b, ipv6=True)) as receiver,
    ):
        sender.port.send([bytes(1233), bytes(1232)], receiver.port.address)
        assert await receiver.take() == [(bytes(1232), sender.port.address)]
        assert sender.port.send([b"x"], (hooks.addresses(b)[0], 1)) == 1


async def test_a_tap_drops_chosen_packets(net):
    with hooks.capture(net) as seen, hooks.tap(net, lambda packet: packet.data == b"b"):
        assert await carried(net, [b"a", b"b", b"c"]) == [b"a", b"c"]
    assert [packet.data for packet in seen] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    ("link", "error"),
    [
        ({"loss": 10}, ValueError),
        ({"delay": -1}, ValueError),
        ({"jitter": float("nan")}, ValueError),
        ({"delay": float("inf")}, ValueError),
        ({"bits_per_second": 0}, ValueError),
        ({"mtu": 0}, ValueError),
        ({"delay": None}, TypeError),
    ],
)
async def test_bad_settings_are_named(net, link, error):
    with pytest.raises(error, match=next(iter(link))):
        net.set_link(net.add_host(), **link)


async def test_misuse(net):
    async with open_virtual_network() as other:
        with pytest.raises(ValueError, match="another network"):
            net.set_link(other.add_host())
    with pytest.raises(ClosedError):
        other.add_host()
    with pytest.raises(ValueError, match="'cone'"):
        net.add_host(nat="cone")
    with pytest.raises(TypeError):
        net.set_link("host")
    with pytest.raises(TypeError):
        open_virtual_network(seed=None)
    with pytest.raises(TypeError):
        VirtualNetwork()


async def test_an_exception_leaves_the_block_as_itself():
    with pytest.raises(KeyError):
        async with open_virtual_network() as net:
            net.add_ice_server(relay=True)
            await trio.lowlevel.checkpoint()
            raise KeyError
