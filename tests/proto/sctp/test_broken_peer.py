import math
import random
import tracemalloc

import pytest

from trio_rtc._model.limits import Limits
from trio_rtc._model.states import CONNECTION_CLOSED
from trio_rtc._proto.dcep import PPID_DCEP, PPID_STRING
from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import ForwardTsn

from .pipe import PACKET_SIZE, read_all
from .scripted import FIRST_TSN, ScriptedPeer, data, opening, reset_request, reset_response

SMALL = Limits(max_message_size=5000, receive_buffer_size=20_000, max_data_channels=4)


@pytest.mark.parametrize("order", [range(1, 9), range(8, 0, -1)], ids=["forwards", "backwards"])
def test_a_message_over_our_limit_fails_its_channel_only(order):
    peer = ScriptedPeer(SMALL)
    channel, other = peer.open(), peer.table.create("other", negotiated_id=2)
    flags = {1: wire.BEGIN, 8: wire.END}
    peer.send(*(data(tsn, bytes(1000), ssn=1, flags=flags.get(tsn, 0)) for tsn in order))
    assert "more than max_message_size (5000" in channel.read_ending.reason
    assert (peer.requests[0].streams, peer.sack.a_rwnd) == ((1,), SMALL.receive_buffer_size)
    peer.send(data(9, b"fine", stream=2))
    assert read_all(other) == [b"fine"]


def test_an_unknown_payload_protocol_fails_the_channel_and_bad_text_does_not():
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(data(1, b"caf\xe9", ssn=1, ppid=PPID_STRING), data(2, ssn=2, ppid=54))
    assert read_all(channel) == ["caf\ufffd"]
    assert "payload protocol 54" in channel.read_ending.reason


def test_an_empty_data_chunk_aborts_the_association():
    peer = ScriptedPeer()
    peer.send(data(0, b""))
    assert peer.table.ending.kind == "failed"
    assert [kind for kind, _ in peer.heard] == [wire.ABORT]


def test_channels_over_the_limit_and_bad_openings_are_reset():
    peer = ScriptedPeer(SMALL)
    bad = data(0, b"\x03junk", stream=99, ppid=PPID_DCEP)
    peer.send(bad, *(opening(tsn, stream=2 * tsn + 1) for tsn in range(1, 6)))
    (request,) = peer.requests
    assert request.streams == (99, 11)
    assert [peer.table.accept().id for _ in range(4)] == [3, 5, 7, 9]
    peer.send(reset_response(request, 1), reset_request(0, 5, 99, 11))
    assert (peer.requests, peer.table.accept(), peer.table.dropped) == ([], None, 2)


@pytest.mark.parametrize("ssn", [2, 0], ids=["in sequence", "from zero"])
def test_a_second_opening_closes_the_stream_unacknowledged(ssn):
    peer = ScriptedPeer()
    channel, other = peer.open(), peer.table.create("other", negotiated_id=2)
    peer.send(data(1, b"kept", ssn=1), data(2, opening(0)[16:], ssn=ssn, ppid=PPID_DCEP))
    assert (peer.table.accept(), read_all(channel)) == (None, [b"kept"])
    assert "a second channel" in channel.read_ending.reason
    (request,) = peer.requests
    assert (request.streams, peer.values(wire.DATA)) == ((1,), [])
    peer.send(reset_response(request, 1), reset_request(0, 2, 1))
    assert (channel.state, other.state) == ("closed", "open")


def test_an_unknown_dcep_message_leaves_its_channel_alone():
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(data(1, b"\x09", ssn=1, ppid=PPID_DCEP), data(2, b"still", ssn=2))
    assert (read_all(channel), channel.state, peer.table.dropped) == ([b"still"], "open", 1)


def test_early_messages_are_kept_for_a_negotiated_channel_within_a_bound():
    peer = ScriptedPeer(SMALL)
    peer.send(data(0, b"early", stream=2))
    peer.send(*(data(1 + ssn, bytes(1000), stream=4, ssn=ssn) for ssn in range(10)))
    kept, cut = (peer.table.create("late", negotiated_id=stream) for stream in (2, 4))
    assert (read_all(kept), kept.ending) == ([b"early"], None)
    assert (len(read_all(cut)), cut.read_ending.kind) == (4, "failed")


@pytest.mark.parametrize(
    ("kind", "reported", "continues"),
    [(0x3F, False, False), (0x7F, True, False), (0xBF, False, True), (0xFF, True, True)],
)
def test_an_unknown_chunk_is_handled_as_its_top_bits_say(kind, reported, continues):
    peer = ScriptedPeer()
    peer.send(wire.chunk(kind, b"?") + wire.chunk(wire.HEARTBEAT, b"\0\1\0\5!"))
    assert bool(peer.values(wire.ERROR)) is reported
    assert peer.values(wire.HEARTBEAT_ACK) == [b"\0\1\0\5!"] * continues


def test_a_sack_for_what_was_never_sent_confirms_nothing():
    peer = ScriptedPeer()
    channel = peer.open()
    channel.try_send(b"x", 53, math.inf, peer.now)
    mark = channel.watch_flush()
    peer.wait(0)
    peer.send(peer.acknowledgement(3))
    assert (channel.is_flushed(mark), peer.table.dropped) == (None, 1)


FLOODS = {
    "endless message": lambda n: data(n, bytes(900), flags=0 if n else wire.BEGIN),
    "beginnings": lambda n: data(n, flags=wire.BEGIN),
    "every other TSN": lambda n: data(2 * n + 1, ssn=n + 1),
    "gap fillers": lambda n: data(60_000 - n, bytes(900), ssn=n + 1),
    "wrong SSNs": lambda n: data(n, ssn=7),
    "nobody's stream": lambda n: data(n, bytes(900), ssn=n),
    "heartbeats": lambda n: wire.chunk(wire.HEARTBEAT, bytes(900)),
    "resets": lambda n: reset_request(n, -1, 5),
}


@pytest.mark.parametrize("flood", FLOODS)
@pytest.mark.slow
def test_a_flood_does_not_grow_memory(flood):
    peer = ScriptedPeer(SMALL)
    tracemalloc.start()
    try:
        for start in range(0, 2000, 50):
            peer.send(*map(FLOODS[flood], range(start, start + 50)))
        peer.send()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 5 * SMALL.receive_buffer_size


def random_chunk(pick, peer, tsn):
    near, stream = tsn + pick(-3, 6), pick(0, 5)
    blocks = tuple((pick(0, 9), pick(0, 9)) for _ in range(pick(0, 3)))
    sent = max(peer.sent_tsns(), default=0)
    makers = [
        lambda: data(near, bytes(pick(1, 900)), stream=stream, ssn=pick(0, 3), flags=pick(0, 15)),
        lambda: data(near, stream=stream, flags=pick(0, 7), ppid=pick(50, 57)),
        lambda: opening(near, stream, ordered=bool(pick(0, 1)), max_retransmits=pick(0, 1)),
        lambda: peer.acknowledgement(sent + pick(-6, 2), blocks, pick(0, 3) * 1500),
        lambda: peer.acknowledgement(sent + 1),
        lambda: wire.chunk(wire.FORWARD_TSN, ForwardTsn(FIRST_TSN + near, blocks).serialize()),
        lambda: reset_request(tsn // 20 + pick(0, 1), near, *range(stream, pick(0, 6))),
        lambda: b"".join(reset_response(request, pick(0, 6)) for request in peer.requests),
        lambda: wire.chunk([1, 2, 3, 4, 8, 10, 11, 14, 130, 192][pick(0, 9)], bytes(pick(0, 20))),
    ]
    chunk = makers[pick(0, len(makers) - 1)]()
    return chunk[: pick(0, len(chunk))] if pick(0, 30) == 0 else chunk


def use(pick, peer, channels):
    """What an application might do meanwhile."""
    channels += filter(None, [peer.table.accept()])
    if sum(channel.state != "closed" for channel in channels) < 2 and pick(0, 5) == 0:
        channels.append(peer.table.create("ours", max_packet_lifetime=pick(0, 2) or None))
    for channel in channels[-4:]:
        action = pick(0, 40)
        if action < 10 and channel.ending is None:
            channel.try_send(bytes(pick(0, 4000)), 53, 20_000, peer.now)
            channel.watch_flush()
        elif action < 20:
            read_all(channel)
        elif action == 20:
            channel.close()


@pytest.mark.parametrize("seed", range(25))
def test_random_chunks_raise_nothing_and_get_only_well_formed_packets(seed):
    pick, channels, packets = random.Random(seed).randint, [], []
    peer = ScriptedPeer(Limits(max_message_size=2000, receive_buffer_size=20_000))
    for tsn in range(150):
        peer.send(*(random_chunk(pick, peer, tsn) for _ in range(pick(1, 4))))
        use(pick, peer, channels)
        peer.wait(pick(0, 3) ** 4 / 200)
        packets += peer.packets
    assert wire.HEADER_SIZE < min(map(len, packets)) <= max(map(len, packets)) <= PACKET_SIZE
    peer.table.end(CONNECTION_CLOSED, abort=True)
    assert {channel.state for channel in channels} == {"closed"}
