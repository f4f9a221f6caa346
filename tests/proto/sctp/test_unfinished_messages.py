"""Messages that a broken peer leaves unfinished or makes too long hold nothing, and are noticed."""

import pytest

from trio_rtc._model.limits import Limits
from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import ForwardTsn

from .scripted import FIRST_TSN, ScriptedPeer, data, reset_request

LIMITS = Limits(max_message_size=1000, receive_buffer_size=8000)


@pytest.mark.parametrize(
    "chunk", [data(1, ssn=1, flags=wire.BEGIN), data(1, ssn=2)], ids=["half a message", "a hole"]
)
def test_a_reset_after_something_is_missing_is_not_clean(chunk):
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(chunk)
    peer.send(reset_request(0, 1, 1))
    assert not channel.closed_cleanly
    assert channel.read_ending.kind == "failed"


def test_a_shutdown_with_a_tsn_missing_is_not_clean():
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(data(2, stream=3))
    peer.send(wire.chunk(wire.SHUTDOWN, peer.their_init.initial_tsn.to_bytes(4)))
    assert channel.state == "closed"
    assert not channel.closed_cleanly


def test_what_follows_a_message_that_is_too_large_does_not_hold_the_window():
    peer = ScriptedPeer(LIMITS)
    channel = peer.open()
    peer.send(data(1, bytes(1001), ssn=1))
    for number in range(2, 12):
        peer.send(data(number, bytes(1000), ssn=number))
    peer.wait(0.01)
    assert channel.read_ending.kind == "failed"
    assert peer.sack.cumulative_tsn == FIRST_TSN + 11
    assert peer.sack.a_rwnd > LIMITS.receive_buffer_size // 2


def test_a_skip_frees_every_beginning_that_it_passes():
    """Kept, they would also be searched again at each later skip."""
    peer = ScriptedPeer(LIMITS)
    peer.open()
    peer.send(b"".join(data(tsn, ssn=1, flags=wire.BEGIN) for tsn in range(1, 41)))
    peer.send(wire.chunk(wire.FORWARD_TSN, ForwardTsn(FIRST_TSN + 1000).serialize()))
    assert peer.sack.a_rwnd == LIMITS.receive_buffer_size
