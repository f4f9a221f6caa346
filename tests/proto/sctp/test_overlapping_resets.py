"""Pion sends each reset request without waiting for the last, and reuses an id early."""

import itertools

import pytest

from trio_rtc._proto.dcep import ACK, PPID_DCEP
from trio_rtc._proto.sctp import packet as wire

from .pipe import read_all
from .scripted import FIRST_TSN, ScriptedPeer, data, opening, reset_request, reset_response

NOTHING_TO_DO, PERFORMED, BAD_NUMBER, IN_PROGRESS = 0, 1, 5, 6


def open_channels(peer, count):
    """Streams 1, 3, 5 and so on, with the peer's first TSNs."""
    peer.send(*(opening(tsn, stream=2 * tsn + 1) for tsn in range(count)))
    peer.send(peer.acknowledgement(count))
    return [peer.table.accept() for _ in range(count)]


def send_and_agree(peer, *packets):
    """Also performs the resets that the table asks for. Returns the results that it gave."""
    peer.send(*packets)
    results = peer.results
    while peer.requests:
        peer.send(reset_response(peer.requests[0], PERFORMED))
    return results


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_requests_are_performed_in_any_order_and_each_once(order):
    peer = ScriptedPeer()
    channels = open_channels(peer, 3)
    requests = [reset_request(number, 2, 2 * number + 1) for number in order]
    for number, request in zip(order, requests, strict=True):
        assert send_and_agree(peer, request) == [PERFORMED]
        assert (channels[number].state, channels[number].closed_cleanly) == ("closed", True)
    successors = [peer.table.create("next", negotiated_id=stream) for stream in (1, 3, 5)]
    assert send_and_agree(peer, *requests) == [PERFORMED] * 3
    assert {channel.state for channel in successors} == {"open"}


def test_each_of_several_requests_waits_for_its_own_data():
    peer = ScriptedPeer()
    channels = open_channels(peer, 2)
    requests = reset_request(1, 3, 3), reset_request(0, 2, 1)
    for _ in range(2):
        assert send_and_agree(peer, *requests) == [IN_PROGRESS] * 2
    assert send_and_agree(peer, data(2, b"one", stream=1, ssn=1)) == [PERFORMED]
    assert [channel.state for channel in channels] == ["closed", "open"]
    assert send_and_agree(peer, data(3, b"two", stream=3, ssn=1)) == [PERFORMED]
    assert [(c.state, read_all(c)) for c in channels] == [
        ("closed", [b"one"]),
        ("closed", [b"two"]),
    ]


def test_requests_beyond_those_that_can_wait_complete_when_they_are_repeated():
    peer = ScriptedPeer()
    channels = open_channels(peer, 300)
    peer.wait(0.1)
    peer.send(peer.acknowledgement(300))
    requests = [reset_request(number, 300, 2 * number + 1) for number in range(300)]
    assert set(send_and_agree(peer, *requests)) == {IN_PROGRESS}
    send_and_agree(peer, data(300, ssn=1))
    assert set(send_and_agree(peer, *requests)) == {PERFORMED}
    assert {channel.state for channel in channels} == {"closed"}


def test_a_new_channel_may_overtake_the_reset_of_the_last_on_its_stream():
    peer = ScriptedPeer()
    old = peer.open()
    old.close()
    send_and_agree(peer)
    peer.send(opening(2, label="new"), data(3, b"fresh", ssn=1))
    new = peer.table.accept()
    assert (old.state, new.options.label) == ("closed", "new")
    assert peer.values(wire.DATA)[0][6:8] == bytes(2)  # the SSN of our acknowledgement
    late = data(1, b"for the old one", ssn=1), reset_request(0, 1, 1)
    assert send_and_agree(peer, *late) == [NOTHING_TO_DO]
    peer.send(data(4, b"more", ssn=2))
    assert (new.state, read_all(new)) == ("open", [b"fresh", b"more"])
    send_and_agree(peer, peer.acknowledgement(2), reset_request(1, 4, 1))
    assert (new.state, new.closed_cleanly) == ("closed", True)


def test_a_response_is_repeated_ahead_of_each_copy_of_our_own_request():
    peer = ScriptedPeer()
    peer.open()
    peer.send(reset_request(0, 0, 1))
    peer.wait(1)
    assert len(peer.results) == len(peer.requests) == len(peer.packets) > 2


def test_a_response_that_may_be_lost_never_restarts_the_peers_next_channel():
    """Pion starts the SSNs of whichever channel has the stream when "performed" reaches it."""
    peer = ScriptedPeer()
    old = peer.table.create("old")
    old.close()
    peer.wait(0)
    request = reset_request(0, -1, old.id)
    send_and_agree(peer, peer.acknowledgement(1))
    assert send_and_agree(peer, request) == [PERFORMED]

    assert peer.table.create("new").id == old.id
    peer.send()
    assert (len(peer.packets), peer.results) == (1, [PERFORMED])
    assert [kind for kind, _ in peer.heard][-2:] == [wire.RE_CONFIG, wire.DATA]
    assert send_and_agree(peer, request) == [PERFORMED]  # as usrsctp needs, before it can send
    peer.send(data(0, ACK, stream=old.id, ppid=PPID_DCEP))
    assert send_and_agree(peer, request) == [NOTHING_TO_DO]


def test_our_request_is_not_repeated_for_a_stream_that_the_peer_has_reused():
    """Pion would perform it again, on the new channel."""
    peer = ScriptedPeer()
    open_channels(peer, 2)
    peer.send(reset_request(0, 1, 1, 3))
    assert [request.streams for request in peer.requests] == [(1, 3)]
    peer.send(opening(2, stream=1))
    peer.wait(1)
    assert {request.streams for request in peer.requests} == {(3,)}


def test_a_request_that_we_took_for_performed_leaves_no_hole_in_our_numbers():
    peer = ScriptedPeer()
    _, other = open_channels(peer, 2)
    peer.send(reset_request(0, 1, 1))
    (lost,) = peer.requests
    peer.send(opening(2, stream=1))
    other.close()
    peer.wait(0)
    peer.send(reset_response(peer.requests[0], BAD_NUMBER))
    (again,) = peer.requests
    assert (again.request_number, again.streams) == (lost.request_number, (3,))


def test_a_peer_that_ignores_our_resets_keeps_its_other_channels():
    peer = ScriptedPeer()
    closing, other = open_channels(peer, 2)
    closing.close()
    peer.wait(600)
    peer.send(data(2, b"still", stream=3, ssn=1))
    peer.wait(0.1)
    assert (read_all(other), peer.sack.cumulative_tsn) == ([b"still"], FIRST_TSN + 2)
