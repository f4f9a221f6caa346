"""The simulator does to packets what its settings say."""

import itertools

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


@pytest.mark.parametrize(("direction", "passes_out"), [("up", False), ("down", True)])
async def test_one_direction_can_be_set(net, direction, passes_out):
    link = {"direction": direction, "loss": 1}
    assert bool(await carried(net, [b"x"], on_sender=True, **link)) == passes_out
    assert bool(await carried(net, [b"x"], on_sender=False, **link)) != passes_out


@pytest.mark.parametrize(("queue_time", "fits"), [(0.0205, 21), (0.3005, 301), (0.0005, 4)])
async def test_the_depth_of_the_queue(net, queue_time, fits):
    arrived = await carried(net, [bytes(972)] * 500, bits_per_second=8e6, queue_time=queue_time)
    assert len(arrived) == fits


@pytest.mark.parametrize(
    ("rate", "done"), [(8e5, 0.405), (8e6, 0.05), (8e7, 0.0145), (None, 0.0105)]
)
async def test_waiting_packets_are_served_in_order_at_a_new_rate(net, rate, done):
    a, b = net.add_host(), net.add_host()
    net.set_link(a, bits_per_second=8e6)
    log = hooks.watch_queue(a)
    datagrams = [number.ljust(972) for number in NUMBERED[:50]]
    async with udp(a) as sender, udp(b) as receiver:
        sender.port.send(datagrams, receiver.port.address)
        await trio.sleep(0.0105)
        net.set_link(a, bits_per_second=rate, queue_time=1)
        sender.port.send([b"last"], receiver.port.address)
        await trio.sleep(1)
    assert receiver.data == [*datagrams, b"last"]
    assert log.waits()[49] == pytest.approx(done, rel=0.01)


@pytest.mark.parametrize(("loss", "burst"), [(0.05, 4), (0.3, 10)])
async def test_losses_come_in_runs(net, loss, burst):
    count = 8000
    sent = [number.to_bytes(2) for number in range(count)]
    numbers = [
        int.from_bytes(data) for data in await carried(net, sent, loss=loss, loss_burst=burst)
    ]
    runs = [b - a - 1 for a, b in itertools.pairwise(numbers) if b - a > 1]
    assert sum(runs) / count == pytest.approx(loss, rel=0.25)
    assert sum(runs) / len(runs) == pytest.approx(burst, rel=0.25)


async def competing_rate(host, seconds):
    before = hooks.competing_bytes(host)
    await trio.sleep(seconds)
    return (hooks.competing_bytes(host) - before) * 8 / seconds


@pytest.mark.parametrize("flows", [1, 4])
async def test_competing_flows_fill_the_link_and_its_queue_until_they_are_stopped(net, flows):
    host = net.add_host()
    link = {"bits_per_second": 4e6, "delay": 0.02, "direction": "up"}
    net.set_link(host, competing_flows=flows, **link)
    assert await competing_rate(host, 20) == pytest.approx(4e6, rel=0.03)
    backlogs = []
    for _ in range(200):
        await trio.sleep(0.05)
        backlogs.append(hooks.queue_backlog(host))
    assert min(backlogs) < 0.07 < 0.095 < max(backlogs) < 0.105
    assert hooks.competing_bytes(host, "down") == 0
    net.set_link(host, **link)
    assert hooks.queue_backlog(host) == backlogs[-1]
    assert await competing_rate(host, 1) == hooks.queue_backlog(host) == 0


async def test_a_competing_flow_answers_loss_as_reno_does(net):
    host = net.add_host()
    link = {"bits_per_second": 1e7, "delay": 0.05, "competing_flows": 1}
    net.set_link(host, loss=1, **link)
    assert await competing_rate(host, 3) == 0
    net.set_link(host, loss=0.01, **link)
    mathis = 8 * 1500 / 0.1 * (1.5 / 0.01) ** 0.5
    assert await competing_rate(host, 200) == pytest.approx(mathis, rel=0.2)


async def test_competing_flows_take_what_datagrams_leave_and_delay_them(net):
    a, b = net.add_host(), net.add_host()
    net.set_link(a, bits_per_second=2e6, delay=0.02, competing_flows=1)
    log = hooks.watch_queue(a)
    async with udp(a) as sender, udp(b) as receiver:
        for _ in range(2000):
            sender.port.send([bytes(972)], receiver.port.address)
            await trio.sleep(0.01)
    assert hooks.competing_bytes(a) * 8 / 20 == pytest.approx(1.2e6, rel=0.05)
    assert 0.1 < sum(log.waits()) / len(log.passed) < 0.2
    assert 0 < len(log.dropped) < 100


async def test_competing_flows_cost_a_bounded_time_however_long_nobody_looks(net):
    host = net.add_host()
    net.set_link(host, bits_per_second=1e8, delay=0.005, competing_flows=2, direction="up")
    assert await competing_rate(host, 1e7) == pytest.approx(1e8, rel=0.1)
    assert 0 < hooks.queue_backlog(host) < 0.101
    assert await competing_rate(host, 1) == pytest.approx(1e8, rel=0.02)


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
        ({"direction": "left"}, ValueError),
        ({"queue_time": -1}, ValueError),
        ({"loss_burst": 0.5}, ValueError),
        ({"competing_flows": 1}, ValueError),
        ({"competing_flows": 101, "bits_per_second": 1e6}, ValueError),
        ({"competing_flows": 1.5, "bits_per_second": 1e6}, TypeError),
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
