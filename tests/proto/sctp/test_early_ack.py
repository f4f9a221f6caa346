"""The COOKIE ACK and DATA that follow our INIT ACK at once."""

import itertools

import pytest

from trio_rtc._proto.sctp import packet as wire

from .pipe import Pipe, make_table
from .scripted import ScriptedPeer, opening

DELAY = 0.025


def echo_time(*, early, lost=(), size=5, **path):
    """When ``b``, which starts as the INIT of ``a`` arrives, gets its first message back.

    ``lost`` names packets by their sender, their first chunk, and how many such came before.
    """
    pipe, counts = Pipe(delay=DELAY, **path), {}
    pipe.a = make_table("client", None, 2 * DELAY, may_ack_early=early)
    pipe.b = make_table("server", None, 2 * DELAY, may_ack_early=early)
    pipe.b.sctp.due = False

    def drop(sender, packet):
        name = "a" if sender is pipe.a else "b", packet[wire.HEADER_SIZE]
        return (*name, next(counts.setdefault(name, itertools.count()))) in lost

    pipe.drop = drop
    channel, accepted = pipe.b.create("first"), []
    pipe.wait(DELAY)
    pipe.b.sctp.due = True
    pipe.run(lambda: channel.state == "open")
    pipe.send(channel, bytes(size))
    pipe.run(lambda: accepted.append(pipe.a.accept()) or accepted[-1])
    pipe.send(accepted[-1], *pipe.receive(accepted[-1], 1))
    assert pipe.receive(channel, 1) == [bytes(size)]
    time = pipe.now
    pipe.settle()
    assert not (channel.inbox or accepted[-1].inbox or pipe.a.accept())
    assert pipe.b.sctp.losses[1] >= 0
    return time


@pytest.mark.parametrize("size", [5, 1050])
def test_it_saves_a_round_trip(size):
    assert echo_time(early=True, size=size) == pytest.approx(3 * DELAY + 0.001)
    assert echo_time(early=False, size=size) > 5 * DELAY


@pytest.mark.parametrize("size", [5, 1080, 3000])
def test_no_one_or_two_losses_make_it_slower_than_the_usual_steps(size):
    steps = wire.INIT, wire.INIT_ACK, wire.COOKIE_ECHO, wire.COOKIE_ACK
    packets = list(itertools.product("ab", steps, [0]))
    for lost in itertools.chain(*(itertools.combinations(packets, n) for n in (1, 2))):
        usual = echo_time(early=False, lost=lost, size=size)
        assert echo_time(early=True, lost=lost, size=size) <= usual + 1e-9, lost


def test_it_survives_any_order():
    for seed in range(100):
        assert echo_time(early=True, seed=seed, loss=0.3, jitter=0.1, duplication=0.3) < 60


def kinds(peer):
    return [kind for kind, _ in peer.heard]


def answer_init(*, may_ack_early=True, negotiated_id=None, streams=65535, **init):
    peer = ScriptedPeer(connect=False, may_ack_early=may_ack_early)
    peer.table.create("first", negotiated_id=negotiated_id)
    peer.send_init(streams=streams, **init)
    peer.wait(0.002)
    return peer


@pytest.mark.parametrize(
    "options",
    [{"may_ack_early": False}, {"streams": 1024}, {"port": 5001}, {"negotiated_id": 0}],
    ids=["another stack", "a browser with usrsctp", "other ports", "no DATA"],
)
def test_the_usual_steps_are_kept_to(options):
    assert kinds(answer_init(**options)) == [wire.INIT_ACK]


def test_it_is_repeated_until_the_peer_shows_that_it_is_up():
    peer = answer_init()
    assert kinds(peer) == [wire.INIT_ACK, wire.COOKIE_ACK, wire.DATA]
    peer.wait(0.1)
    assert kinds(peer)[3:] == [wire.INIT, wire.COOKIE_ACK, wire.DATA]
    peer.send(peer.acknowledgement(1))
    peer.wait(10)
    assert peer.heard == []


def test_a_peer_that_is_up_and_takes_our_init_for_a_restart_keeps_its_tag():
    peer = answer_init()
    peer.send(peer.init_ack)
    peer.wait(0.002)
    assert peer.heard == []
    peer.send(peer.acknowledgement(1) + opening(0))
    assert peer.table.accept().options.label == "theirs"
    assert {packet[4:8] for packet in peer.packets} == {(9).to_bytes(4)}
