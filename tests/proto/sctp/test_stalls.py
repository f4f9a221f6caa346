"""A peer that answers is waited for, and whatever else keeps data from flowing is said once."""

import math

import pytest

from tests.lab.logs import warnings
from trio_rtc._proto.dcep import PPID_BINARY
from trio_rtc._proto.sctp import packet as wire

from .scripted import ScriptedPeer, data


def refuse_for(peer, seconds, window):
    """Answer whatever is sent with a SACK that takes none of it. Returns the number of answers."""
    answers = 0
    for _ in range(2 * seconds):
        peer.wait(0.5)
        if peer.values(wire.DATA):
            peer.send(peer.acknowledgement(1, a_rwnd=window))
            peer.heard.clear()
            answers += 1
    return answers


def start_sending(window):
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(peer.acknowledgement(1, a_rwnd=window))
    assert channel.try_send(bytes(1000), PPID_BINARY, math.inf, peer.now)
    return peer, channel


@pytest.mark.parametrize("window", [0, 1, 100, 1500])
def test_a_small_window_is_waited_for_while_its_probes_are_answered(window, caplog):
    peer, channel = start_sending(window)
    mark = channel.watch_flush()
    assert 50 < refuse_for(peer, 600, window) < 80
    assert (peer.table.ending, warnings(caplog)) == (None, [])
    peer.send(peer.acknowledgement(1))
    assert peer.sent_tsns()[0] == 1  # at once
    peer.send(peer.acknowledgement(1 + max(peer.sent_tsns())))
    assert channel.is_flushed(mark)


@pytest.mark.parametrize("window", [0, 100])
def test_a_peer_that_stops_answering_probes_fails_in_the_end(window):
    peer, _ = start_sending(window)
    refuse_for(peer, 200, window)
    peer.wait(140)
    assert peer.table.ending is None
    peer.wait(40)
    assert "has not answered" in peer.table.ending.reason


def test_a_peer_that_has_room_and_takes_nothing_is_waited_for_with_a_warning(caplog):
    peer, _ = start_sending(100_000)
    refuse_for(peer, 300, 100_000)
    (warning,) = warnings(caplog)
    assert "acknowledges none of our data" in warning
    assert peer.table.ending is None


def test_only_the_rest_of_a_packet_that_was_taken_in_part_is_sent_again():
    peer = ScriptedPeer()
    channel = peer.open()
    for _ in range(5):
        channel.try_send(bytes(100), PPID_BINARY, math.inf, peer.now)
    peer.wait(0)
    assert peer.sent_tsns() == [1, 2, 3, 4, 5]
    peer.send(peer.acknowledgement(3, a_rwnd=1))
    peer.wait(1)
    assert set(peer.sent_tsns()) == {3, 4, 5}


@pytest.mark.parametrize(("tsn", "count"), [(1, 1), (2, 0)], ids=["skipped", "only late"])
def test_a_sequence_number_that_can_never_come_is_named(tsn, count, caplog):
    peer = ScriptedPeer()
    peer.open()
    peer.send(data(tsn, ssn=2))
    peer.wait(100)
    assert ["on stream 1 can't be delivered" in each for each in warnings(caplog)] == [True] * count
