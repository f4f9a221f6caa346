"""``Limits.max_memory`` against a peer that writes its own chunks, to make us hold the most."""

import math

import pytest

from trio_rtc._model.limits import Limits
from trio_rtc._model.plan import SctpPlan
from trio_rtc._model.states import Ending
from trio_rtc._proto.dcep import PPID_BINARY
from trio_rtc._proto.sctp import packet as wire

from ...lab.memory import MIB, traced
from .pipe import PORT, Pipe, read_all
from .scripted import ScriptedPeer, data, opening, reset_request

LIMITS = Limits(max_message_size=60_000, max_memory=2 * MIB)


def long_labels(peer):
    for number in range(60):
        peer.send(opening(number, 1 + 2 * number, "\N{GRINNING FACE}" + "x" * 15_000))
        peer.table.accept()
    assert peer.table.dropped > 50


def all_but_the_first_chunk_acknowledged(peer):
    channel, sent = peer.open(), 1
    for _ in range(300):
        while channel.try_send(bytes(1100), PPID_BINARY, 20_000, peer.now):
            pass
        peer.wait(0.002)
        sent = max([sent, *(tsn + 1 for tsn in peer.sent_tsns())])
        peer.send(peer.acknowledgement(1, ((2, max(sent - 1, 2)),)))
        sent = max([sent, *(tsn + 1 for tsn in peer.sent_tsns())])
    assert 50 < sent < 100


def every_stream(peer):
    for first in range(0, 30_000, 50):
        peer.send(b"".join(data(n, stream=n, ppid=50) for n in range(first, first + 50)))
        if peer.table.ending:
            break
    assert "max_memory" in peer.table.ending.reason


def unfinished_messages(peer):
    for first in range(0, 3000, 50):
        peer.send(b"".join(data(n, stream=n, flags=wire.BEGIN) for n in range(first, first + 50)))
    assert "max_memory" in peer.table.ending.reason


def long_resets_that_wait(peer):
    for number in range(100):
        peer.send(reset_request(number, 5 + number, *range(1000, 3000)))
    assert peer.table.ending is None  # Few are kept, and the rest go unanswered.


GREEDY = [
    long_labels,
    all_but_the_first_chunk_acknowledged,
    every_stream,
    unfinished_messages,
    long_resets_that_wait,
]


@pytest.mark.parametrize("greed", GREEDY)
def test_a_greedy_peer_stays_within_the_limit(greed):
    peer = ScriptedPeer(LIMITS)
    with traced() as usage:
        greed(peer)
    assert usage.peak < LIMITS.max_memory


def test_unread_messages_do_not_pile_up_over_new_associations():
    pipe = Pipe(limits=LIMITS)
    for _ in range(4):
        channel = pipe.a.create("never accepted")
        pipe.settle()
        pipe.send(channel, *[bytes(50_000)] * 4)
        pipe.wait(5)
        if pipe.b.ending:
            break
        for table, role in (pipe.a, "client"), (pipe.b, "server"):
            table.restart(Ending("peer-closed", "new ports"))
            table.negotiate(
                SctpPlan(local_port=PORT, remote_port=PORT, max_message_size=262_144), role
            )
            table.start(max_packet_size=1160, round_trip_time=0.05)
    assert "max_memory" in pipe.b.ending.reason


def test_a_small_limit_still_carries_everything_through_loss():
    pipe = Pipe(limits=LIMITS, loss=0.05)
    ours, theirs = pipe.open()
    messages = [bytes([n]) * (1 + 240 * n) for n in range(100)]
    waiting, received = messages[::-1], []

    def step():
        while waiting and ours.try_send(waiting[-1], PPID_BINARY, math.inf, pipe.now):
            waiting.pop()
        received.extend(read_all(theirs))
        return len(received) == len(messages)

    pipe.run(step)
    assert received == messages


def test_a_closed_channel_leaves_only_the_start_of_a_long_label():
    pipe = Pipe()
    channel = pipe.a.create("x" * 60_000)
    pipe.settle()
    channel.close()
    pipe.settle()
    assert [each.label for each in pipe.a.stats()[1]] == ["x" * 256]
    assert pipe.a.held < 1000
