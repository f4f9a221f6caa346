"""`negotiate` against itself, in virtual time. tests/stacks has it against browsers."""

import itertools
import logging
import random
import re
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

import trio_rtc
from tests.lab import hooks
from tests.lab.peers import Call, add_host, assert_echoes, open_pair, task_names
from tests.lab.wire import Wire, kind_of
from trio_rtc import ConnectionFailedError, Limits, NegotiationError, negotiate

either_role = pytest.mark.parametrize("a_polite", [False, True], ids=["impolite", "polite"])


@asynccontextmanager
async def signalling(a, b, a_polite=False, *, delay=lambda: 0.02, seconds=60):
    """Run the helper on both. The wires are those from `a` and from `b`, and die with the block."""
    up, down = Wire(delay), Wire(delay)
    with trio.fail_after(seconds):
        async with trio.open_nursery() as nursery:
            up.call = Call(nursery, partial(negotiate, a, up.send, down.receive, polite=a_polite))
            down.call = Call(
                nursery, partial(negotiate, b, down.send, up.receive, polite=not a_polite)
            )
            yield up, down
            for wire in (up, down):
                if wire.call is not None and not wire.call.blocked:
                    await wire.call.result()
            nursery.cancel_scope.cancel()


async def block(*_):
    await trio.sleep_forever()


async def outcome_of(wire):
    call, wire.call = wire.call, None
    return await call.result()


def ufrag(description):
    return re.search(r"a=ice-ufrag:(\S+)", description.sdp)[1]


async def assert_agreed(a, b):
    for one, other in ((a, b), (b, a)):
        await one.wait_connected()
        assert one.signaling_state == "stable"
        assert ufrag(one.local_description) == ufrag(other.remote_description)
        with trio.move_on_after(0.1) as waiting:
            await one.wait_negotiation_needed()
        assert waiting.cancelled_caught
    flows = [
        {t.mid: t.current_direction for t in pc.transceivers if t.mid is not None} for pc in (a, b)
    ]
    opposite = {"sendonly": "recvonly", "recvonly": "sendonly"}
    assert flows[1] == {mid: opposite.get(each, each) for mid, each in flows[0].items()}
    await assert_echoes(a, b)


async def test_it_connects_and_trickles_behind_the_description(net):
    servers = [net.add_ice_server(relay=True)]
    hosts = [net.add_host(nat="symmetric") for _ in "ab"]
    for host in hosts:
        net.set_link(host, delay=0.02)
    async with (
        trio_rtc.open_peer_connection(network=hosts[0], ice_servers=servers) as a,
        trio_rtc.open_peer_connection(network=hosts[1], ice_servers=servers) as b,
        signalling(a, b) as wires,
    ):
        await assert_echoes(a, b)
        await trio.sleep(45)
        for wire, kind in zip(wires, ("offer", "answer"), strict=True):
            assert list(map(kind_of, wire.sent)) == [kind] + ["candidate"] * 3
            texts = [each["candidate"]["candidate"] for each in wire.sent[1:]]
            assert "srflx" in texts[0] and "relay" in texts[1] and texts[2] == ""
        assert a.ice_state == b.ice_state == "completed"


@either_role
async def test_glare_at_the_start_and_with_restarts(net, a_polite, caplog):
    async with open_pair(net) as pair, signalling(pair.a, pair.b, a_polite):
        for kind in ("audio", "video"):
            senders = []
            for pc in (pair.a, pair.b):
                senders.append(pc.add_transceiver(kind, direction="sendonly").sender)
                pc.restart_ice()
            for pc, sender in zip((pair.a, pair.b), senders, strict=True):
                await sender.wait_ready()
                assert (await pc.accept_track()).kind == kind
            await trio.sleep(1)
        await assert_agreed(pair.a, pair.b)
    assert not [each for each in caplog.records if each.name == "trio_rtc.signalling"]


@pytest.mark.parametrize("graceful", [False, True])
async def test_it_returns_when_either_side_closes(net, graceful):
    async with open_pair(net) as pair, signalling(pair.a, pair.b) as (up, down):
        await assert_echoes(pair.a, pair.b)
        await pair.a.aclose() if graceful else pair.a.close()
        with trio.fail_after(1):
            assert await outcome_of(up) is await outcome_of(down) is None
            for pc in (pair.a, pair.b):
                await negotiate(pc, pytest.fail, pytest.fail, polite=True)
        assert await pair.b.wait_ended() == "peer-closed"


@pytest.mark.parametrize("broken", ["send", "receive", "both"])
@pytest.mark.parametrize("error", [OSError("gone"), trio.EndOfChannel(), KeyboardInterrupt()])
async def test_an_error_of_the_channel_leaves_as_itself_and_the_call_goes_on(net, broken, error):
    async def fail(*_):
        raise error

    async with open_pair(net) as pair:
        async with signalling(pair.a, pair.b):
            await assert_echoes(pair.a, pair.b)
        tasks = task_names()
        pair.a.add_track("audio")
        functions = (fail if broken in (name, "both") else block for name in ("send", "receive"))
        with pytest.raises(type(error)) as caught:
            await negotiate(pair.a, *functions, polite=True)
        assert caught.value is error and error.__context__ is None
        assert task_names() == tasks
        await assert_echoes(pair.a, pair.b)


async def test_a_blocked_send_holds_up_neither_receiving_nor_the_end(net):
    wire = Wire()
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        pair.a.create_data_channel("x")
        blocked = partial(negotiate, pair.a, block, wire.receive)
        call = Call(nursery, partial(blocked, polite=True))
        wire.inject({"description": pair.b.set_local_description().to_dict()})
        await trio.sleep(1)
        assert pair.a.current_remote_description.type == "offer"
        with pytest.raises(trio.BusyResourceError):
            await blocked(polite=True)
        pair.a.close()
        with trio.fail_after(1):
            await call.result()


async def test_bad_arguments_are_named(net):
    wire = Wire()
    async with open_pair(net) as pair:
        for arguments, polite, name in [
            ((None, wire.send, wire.receive), True, "pc"),
            ((pair.a, wire, wire.receive), True, "send"),
            ((pair.a, wire.send, None), True, "receive"),
            ((pair.a, wire.send, wire.receive), "yes", "polite"),
        ]:
            with pytest.raises(TypeError, match=f"^{name} must be"):
                await negotiate(*arguments, polite=polite)


async def test_foreign_and_malformed_messages_are_dropped_and_logged(net, caplog):
    async with open_pair(net) as pair, signalling(pair.a, pair.b) as (_, down):
        await assert_echoes(pair.a, pair.b)
        stale = {"candidate": "candidate:1 1 udp 1 192.0.2.9 9 typ host", "usernameFragment": "old"}
        for harmless in (
            {"candidate": None},
            {"candidate": stale},
            {"description": {"type": "rollback"}},
        ):
            down.inject(harmless)
        junk = [
            "{}",
            None,
            [],
            {"type": "ping"},
            {"candidate": 7},
            {"candidate": {"candidate": "x"}},
        ]
        for message in [down.sent[0], *junk * 5]:
            down.inject(message)
        await trio.sleep(1)
        assert len(caplog.messages) == 10
        assert "not due" in caplog.messages[0] and "is str, not a decoded" in caplog.messages[1]
        assert "192.0.2.9" not in pair.a.remote_description.sdp
        await pair.b.add_track("audio").wait_ready()


@pytest.mark.parametrize("description", ["v=0", {"type": "offer"}, {"type": "offer", "sdp": "v=0"}])
async def test_an_unusable_description_raises_and_the_call_goes_on(net, description):
    async with open_pair(net) as pair, signalling(pair.a, pair.b) as (up, down):
        await assert_echoes(pair.a, pair.b)
        down.inject({"description": description})
        with pytest.raises(NegotiationError):
            await outcome_of(up)
        await assert_agreed(pair.a, pair.b)


async def test_an_offer_that_was_applied_beforehand_is_answered(net):
    async with open_pair(net) as pair:
        pair.b.set_remote_description(pair.a.set_local_description())
        async with signalling(pair.a, pair.b, seconds=2):
            await assert_agreed(pair.a, pair.b)


@either_role
@pytest.mark.parametrize("lost", ["offer", "answer"])
@pytest.mark.parametrize("first", [True, False], ids=["first", "restart"])
@pytest.mark.parametrize("b_offers", [False, True], ids=["", "glare"])
async def test_a_new_channel_makes_up_for_a_lost_description(net, a_polite, lost, first, b_offers):
    async with open_pair(net) as pair:
        a, b = pair.a, pair.b
        async with signalling(a, b, a_polite) as (up, down):
            if not first:
                await assert_echoes(a, b)
            (up if lost == "offer" else down).lose = lambda message: True
            senders = [a.add_transceiver("audio", direction="sendonly").sender]
            a.restart_ice()
            await trio.sleep(0.5)
            up.lose = down.lose = lambda message: True
            if b_offers:
                senders.append(b.add_transceiver("video", direction="sendonly").sender)
            await trio.sleep(0.5)
        async with signalling(a, b, a_polite, seconds=2.9):  # sooner than any repeat
            for sender in senders:
                await sender.wait_ready()
            await trio.sleep(0.2)
            await assert_agreed(a, b)
            assert len(a.transceivers) == len(b.transceivers) == len(senders)


@either_role
async def test_no_offer_overtakes_a_lost_first_answer_on_a_slow_channel(net, a_polite):
    async with open_pair(net) as pair:
        async with signalling(pair.a, pair.b, a_polite) as (_, down):
            down.lose = lambda message: True
            pair.a.create_data_channel("x", negotiated_id=9)
            await trio.sleep(1)
        sender = pair.b.add_track("audio")
        async with signalling(pair.a, pair.b, a_polite, delay=lambda: 3):
            await sender.wait_ready()
            await assert_agreed(pair.a, pair.b)


async def test_a_new_channel_makes_up_for_lost_candidates(net):
    servers = [net.add_ice_server()]
    hosts = [net.add_host(nat="port-restricted") for _ in "ab"]
    async with (
        trio_rtc.open_peer_connection(network=hosts[0], ice_servers=servers) as a,
        trio_rtc.open_peer_connection(network=hosts[1], ice_servers=servers) as b,
    ):
        a.create_data_channel("x", negotiated_id=9)
        async with signalling(a, b) as (up, down):
            up.lose = down.lose = lambda message: "candidate" in message
            await trio.sleep(5)
            assert a.ice_state == "checking"
        async with signalling(a, b, seconds=4) as (up, down):
            await assert_agreed(a, b)
            assert set(map(kind_of, up.sent + down.sent)) == {"candidate"}


async def test_an_offer_is_repeated_with_back_off_until_the_peer_turns_up(net, caplog):
    async with open_pair(net) as pair, signalling(pair.a, pair.b, seconds=200) as (up, _):
        up.lose = lambda message: True
        pair.a.create_data_channel("x", negotiated_id=9)
        await trio.sleep(120)
        gaps = [later - earlier for earlier, later in itertools.pairwise(up.times_of("offer"))]
        expected = [4, 8] + [16] * (len(gaps) - 2)
        assert len(gaps) > 5 and gaps == pytest.approx(expected, rel=0.25) and gaps != expected
        assert ["does not answer" in each for each in caplog.messages] == [True]
        up.lose = lambda message: False
        with trio.fail_after(3):  # Its own offer collides, and shows that it is there.
            await pair.b.add_track("audio").wait_ready()


@either_role
async def test_late_answers_to_copies_are_not_taken_for_the_next_offers(net, a_polite):
    async with open_pair(net) as pair, signalling(pair.a, pair.b, a_polite) as (up, down):
        await assert_echoes(pair.a, pair.b)
        up.stalled_until = trio.current_time() + 20
        pair.a.add_track("audio")
        await trio.sleep(1)
        pair.a.restart_ice()
        await pair.a.add_track("video").wait_ready()
        assert len(down.times_of("answer")) == 5
        await assert_agreed(pair.a, pair.b)


async def test_a_late_answer_that_differs_from_the_first_is_dropped_too(net, caplog):
    up, down = Wire(), Wire()
    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        pair.a.add_track("audio")
        call = Call(nursery, partial(negotiate, pair.a, up.send, down.receive, polite=True))
        await trio.sleep(6)
        sender = pair.a.add_track("video")
        with trio.fail_after(1):
            for answered in range(3):  # by a peer that takes the copy for a new offer
                while "description" not in (message := await up.receive()):
                    pass
                offer = trio_rtc.SessionDescription.from_dict(message["description"])
                pair.b.set_remote_description(offer)
                if answered == 1:
                    pair.b.add_track("audio")
                down.inject({"description": pair.b.set_local_description().to_dict()})
            await sender.wait_ready()
        assert call.blocked and "late answer" in caplog.text
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("pending", [False, True])
@pytest.mark.parametrize("closed", [False, True])
async def test_a_new_peer_takes_over(net, pending, closed):
    async with open_pair(net) as pair, trio_rtc.open_peer_connection(network=add_host(net)) as c:
        async with signalling(pair.a, pair.b) as (up, _):
            await assert_echoes(pair.a, pair.b)
            up.lose = lambda message: pending
            sender = pair.a.add_track("video")
            await trio.sleep(1)
            if closed:
                pair.b.close()
                await outcome_of(up)
        pair.a.restart_ice(new_peer=True)
        c.add_track("audio")
        async with signalling(pair.a, c, seconds=2.9):
            await sender.wait_ready()
            await trio.sleep(0.5)
            await assert_agreed(pair.a, c)


async def test_it_goes_on_when_another_peer_offers_on_the_same_channel(net):
    async with open_pair(net) as pair, trio_rtc.open_peer_connection(network=add_host(net)) as c:
        up, down = Wire(), Wire()
        with trio.fail_after(10):
            async with trio.open_nursery() as nursery:
                call = Call(
                    nursery, partial(negotiate, pair.a, up.send, down.receive, polite=False)
                )
                for visitor in (pair.b, c):
                    async with trio.open_nursery() as visit:
                        visit.start_soon(
                            partial(negotiate, visitor, down.send, up.receive, polite=True)
                        )
                        await visitor.create_data_channel("hello").send("hello")
                        await visitor.wait_connected()
                        assert await (await pair.a.accept_data_channel()).receive() == "hello"
                        visit.cancel_scope.cancel()
                assert call.blocked
                nursery.cancel_scope.cancel()


# Restarts


def restarts(*wires):
    """When each restart was answered. If both sides ask for one at once, only one is."""
    times = {}
    for wire in wires:
        for time, message in zip(wire.times, wire.sent, strict=True):
            if kind_of(message) == "answer":
                times.setdefault(re.search(r"ufrag:(\S+)", message["description"]["sdp"])[1], time)
    return sorted(times.values())[1:]


@either_role
async def test_a_change_of_address_costs_one_restart_and_no_message(net, a_polite):
    async with open_pair(net) as pair, signalling(pair.a, pair.b, a_polite, seconds=200) as wires:
        near = pair.a.create_data_channel("x")
        far = await pair.b.accept_data_channel()
        for number in range(1, 4):
            hooks.change_address(pair.host_a)
            began = trio.current_time()
            await near.send(str(number))
            assert await far.receive() == str(number)
            await trio.sleep_until(began + 40)
            assert len(restarts(*wires)) == number
            assert restarts(*wires)[-1] < began + 10.2


async def test_a_short_outage_needs_no_restart(net):
    async with open_pair(net) as pair, signalling(pair.a, pair.b) as wires:
        await assert_echoes(pair.a, pair.b)
        net.set_link(pair.host_a, loss=1)
        await trio.sleep(2)
        net.set_link(pair.host_a)
        await trio.sleep(40)
        assert restarts(*wires) == []


async def test_restarts_back_off_and_start_afresh_after_a_success(net):
    async with (
        open_pair(net, limits=Limits(recovery_time=120)) as pair,
        signalling(pair.a, pair.b, seconds=400) as wires,
    ):
        await assert_echoes(pair.a, pair.b)
        for _ in range(2):
            began = trio.current_time()
            net.set_link(pair.host_a, loss=1)
            await trio.sleep(100)
            times = [each for each in restarts(*wires) if each > began]
            gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
            # The side that noticed the outage later may be two intervals behind the other.
            assert gaps[0] < 7.1 and gaps[1] < 12.1 and len(gaps) > 4
            assert all(11.9 < gap < 20.2 for gap in gaps[4:])
            net.set_link(pair.host_a)
            await trio.sleep(21)
            await assert_agreed(pair.a, pair.b)


async def test_a_stall_does_not_use_up_the_time_for_restarts(net):
    async with open_pair(net) as pair, signalling(pair.a, pair.b, seconds=400) as wires:
        await assert_echoes(pair.a, pair.b)
        net.set_link(pair.host_a, loss=1)
        await trio.sleep(15)
        trio.lowlevel.current_clock().jump(200)
        resumed = trio.current_time()
        await trio.sleep(25)
        assert restarts(*wires)[-1] > resumed + 1
        net.set_link(pair.host_a)
        await trio.sleep(21)
        await assert_agreed(pair.a, pair.b)


@pytest.mark.parametrize(
    ("ever_connected", "signalling_works", "earliest", "latest"),
    [(True, False, 54, 61), (True, True, 100, 140), (False, True, 140, 175)],
)
async def test_restarts_dont_keep_a_dead_session_for_ever(
    net, ever_connected, signalling_works, earliest, latest
):
    async with open_pair(net) as pair, signalling(pair.a, pair.b, seconds=300) as (up, down):
        pair.a.create_data_channel("x", negotiated_id=9)
        if ever_connected:
            await assert_echoes(pair.a, pair.b)
        began = trio.current_time()
        net.set_link(pair.host_a, loss=1)
        up.lose = down.lose = lambda message: not signalling_works
        for pc, wire in ((pair.a, up), (pair.b, down)):
            with pytest.raises(ConnectionFailedError):
                await outcome_of(wire)
            assert await pc.wait_ended() == "failed"
        assert earliest < trio.current_time() - began < latest
        assert len(up.times_of("offer") + down.times_of("offer")) > 3
        assert bool(restarts(up, down)) == signalling_works


@either_role
@pytest.mark.parametrize("reconnects", [False, True], ids=["stalled", "new-channel"])
async def test_an_outage_of_both_paths_with_a_restart_on_each_side(net, a_polite, reconnects):
    async with open_pair(net) as pair:
        async with signalling(pair.a, pair.b, a_polite, seconds=100) as (up, down):
            await assert_echoes(pair.a, pair.b)
            net.set_link(pair.host_a, loss=1)
            up.stalled_until = down.stalled_until = trio.current_time() + 45
            await trio.sleep(44)
            assert pair.a.signaling_state == pair.b.signaling_state == "have-local-offer"
            hooks.change_address(pair.host_a)
            net.set_link(pair.host_a)
            if not reconnects:
                await trio.sleep(15)
                await assert_agreed(pair.a, pair.b)
        async with signalling(pair.a, pair.b, a_polite):
            await trio.sleep(15)
            await assert_agreed(pair.a, pair.b)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
async def test_random_changes_over_slow_and_breaking_channels_end_in_agreement(net, seed, caplog):
    caplog.set_level(logging.DEBUG, "trio_rtc.signalling")
    rng = random.Random(seed)
    a_polite, slowest = rng.random() < 0.5, rng.choice([0.05, 0.5, 6])
    delay = partial(rng.uniform, 0, slowest)
    async with open_pair(net, limits=Limits(recovery_time=600)) as pair:
        a, b = pair.a, pair.b
        a.create_data_channel("x", negotiated_id=9)
        added = []
        for _ in range(4):
            async with signalling(a, b, a_polite, delay=delay, seconds=600) as wires:
                for _ in range(rng.randrange(1, 7)):
                    pc, choice = rng.choice([a, b]), rng.random()
                    if choice < 0.35:
                        added.append(pc.add_transceiver(rng.choice(["audio", "video"])))
                    elif choice < 0.55 and added:
                        rng.choice(added).set_direction(
                            rng.choice(["sendonly", "recvonly", "inactive"])
                        )
                    elif choice < 0.8:
                        pc.restart_ice()
                    elif choice < 0.9:
                        host = rng.choice([pair.host_a, pair.host_b])
                        # The handshake has a deadline of its own, which no restart renews.
                        if a.dtls_state == b.dtls_state == "connected":
                            hooks.change_address(host)
                    else:
                        rng.choice(wires).stalled_until = trio.current_time() + rng.uniform(0, 20)
                    await trio.sleep(rng.choice([0, slowest, 3 * slowest]) * rng.random())
        async with signalling(a, b, a_polite, delay=delay, seconds=400):
            await trio.sleep(150)
            await assert_agreed(a, b)
            assert all(each.current_direction is not None for each in added)
