import math

import pytest

from trio_rtc._model.states import CONNECTION_CLOSED, Ending
from trio_rtc._proto.sctp import packet as wire

from .pipe import PORT, Pipe, has_chunk, read_all
from .scripted import TAG, ScriptedPeer, data, opening, reconfig, reset_request, reset_response

PERFORMED, DENIED, BAD_NUMBER, IN_PROGRESS = 1, 2, 5, 6
PEER_CLOSED = Ending("peer-closed", "the peer closed the connection")


def abort(*causes):
    return wire.chunk(wire.ABORT, wire.serialize_parameters(*causes))


@pytest.mark.parametrize("seed", range(8))
def test_a_closed_channel_delivers_its_queue_through_loss(seed):
    pipe = Pipe(seed=seed, loss=0.2, jitter=0.03, duplication=0.1)
    ours, theirs = pipe.open()
    sent = [bytes([number]) * 900 for number in range(30)]
    pipe.send(ours, *sent)
    ours.close()
    mark = ours.watch_flush()
    assert ours.state == "closing"
    pipe.settle()
    assert (ours.state, theirs.state) == ("closed", "closed")
    assert read_all(theirs) == sent
    assert theirs.closed_cleanly
    assert ours.is_flushed(mark)


@pytest.mark.parametrize("seed", range(8))
def test_an_id_is_used_again_and_again_through_loss(seed):
    pipe = Pipe(seed=seed, loss=0.25, jitter=0.03)
    for turn in range(8):
        ours = pipe.a.create(str(turn))
        pipe.run(lambda ours=ours: ours.state == "open")
        pipe.send(ours, b"ping")
        accepted = []
        pipe.run(lambda accepted=accepted: accepted.append(pipe.b.accept()) or accepted[-1])
        pipe.send(accepted[-1], *pipe.receive(accepted[-1], 1))
        assert (ours.id, pipe.receive(ours, 1)) == (0, [b"ping"])
        for closer in [[ours], accepted[-1:], [ours, accepted[-1]]][turn % 3]:
            closer.close()
        pipe.run(lambda ours=ours: ours.state == "closed")


def test_an_id_is_not_reused_until_both_directions_are_reset():
    pipe = Pipe()
    ours, theirs = pipe.open()
    pipe.drop = lambda end, packet: end is pipe.b and has_chunk(packet, wire.RE_CONFIG)
    ours.close()
    pipe.wait(2)
    assert theirs.closed_cleanly
    assert pipe.a.create("next").id == 2
    with pytest.raises(ValueError, match="still closing"):
        pipe.a.create("same", negotiated_id=0)
    pipe.drop = lambda end, packet: False
    pipe.settle()
    assert pipe.a.create("again").id == 0


def test_a_thousand_channels_close_at_once():
    pipe = Pipe()
    channels = [pipe.a.create(str(number)) for number in range(1000)]
    pipe.settle()
    for channel in channels:
        channel.close()
    pipe.wait(0.5)
    assert {channel.state for channel in channels} == {"closed"}
    assert len(pipe.a.stats()[1]) == 256


def test_the_peers_reset_waits_for_the_data_before_it():
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(reset_request(0, 1, 1))
    assert (peer.results, channel.state) == ([IN_PROGRESS], "open")
    peer.send(data(1, b"last", ssn=1))
    assert (peer.results, channel.state) == ([PERFORMED], "closing")
    assert read_all(channel) == [b"last"]
    peer.send(reset_response(peer.requests[0], PERFORMED))
    assert (channel.state, channel.closed_cleanly) == ("closed", True)

    successor = peer.table.create("successor", negotiated_id=1)
    peer.send(reset_request(0, 1, 1), reset_request(1, 1, 1), reset_request(9000, 1, 1))
    assert (peer.results, successor.state) == ([PERFORMED, PERFORMED, BAD_NUMBER], "open")


def test_a_reset_with_no_streams_closes_them_all():
    peer = ScriptedPeer()
    channels = [peer.open(), peer.table.create("ours", negotiated_id=8)]
    peer.send(reset_request(0, 0))
    assert [channel.closed_cleanly for channel in channels] == [True, True]
    assert peer.requests[0].streams == (1, 8)


@pytest.mark.parametrize("kind", [14, 15, 18])
def test_other_requests_are_denied_however_often_they_come(kind):
    peer = ScriptedPeer()
    for _ in range(2):
        peer.send(reconfig(kind, (1000).to_bytes(4) + bytes(4)))
        assert peer.results == [DENIED]


def test_our_reset_is_repeated_while_in_progress_and_a_refusal_retires_the_id():
    peer = ScriptedPeer()
    channel = peer.open()
    channel.close()
    peer.wait(0)
    (request,) = peer.requests
    for _ in range(20):
        peer.send(reset_response(request, IN_PROGRESS))
        peer.wait(15)
        assert set(peer.requests) == {request}
    peer.send(reset_response(request, DENIED))
    assert (channel.state, peer.table.ending) == ("closed", None)
    with pytest.raises(ValueError, match="id 1"):
        peer.table.create("again", negotiated_id=1)


def test_a_peer_that_cannot_reset_streams_is_not_asked_to():
    peer = ScriptedPeer(extensions=b"")
    peer.open().close()
    peer.wait(600)
    assert (peer.requests, peer.table.ending) == ([], None)


def test_a_peer_may_reuse_an_id_before_our_reset_could_go():
    peer = ScriptedPeer()
    peer.send(opening(0))
    peer.send(reset_request(0, 0, 1))
    peer.send(opening(1, label="second"))
    first, second = peer.table.accept(), peer.table.accept()
    assert (first.state, second.state, second.options.label) == ("closed", "open", "second")
    assert peer.values(wire.DATA)[0][6:8] == (1).to_bytes(2)  # our SSN was never reset


def test_the_peers_reset_gives_up_on_what_is_queued():
    peer = ScriptedPeer(a_rwnd=2000)
    channel = peer.open()
    for _ in range(100):
        channel.try_send(bytes(1000), 53, math.inf, peer.now)
    mark = channel.watch_flush()
    peer.send(reset_request(0, 0, 1))
    assert channel.is_flushed(mark) is False
    assert channel.stream.buffered == 0


@pytest.mark.parametrize("seed", range(6))
def test_shutdown_delivers_the_queue_and_ends_the_peers_channels_cleanly(seed):
    pipe = Pipe(seed=seed, loss=0.2, jitter=0.02)
    ours, theirs = pipe.open()
    sent = [bytes([number]) * 700 for number in range(40)]
    pipe.send(ours, *sent)
    pipe.send(theirs, *sent)
    pipe.a.shutdown()
    pipe.run(lambda: pipe.a.ending)
    assert pipe.b.ending.kind == "peer-closed"
    assert (read_all(theirs), theirs.closed_cleanly) == (sent, True)
    assert not ours.inbox


@pytest.mark.parametrize("seed", range(4))
def test_two_ends_that_shut_down_with_full_buffers_do_not_wait_on_each_other(seed):
    pipe = Pipe(seed=seed, loss=0.02 * seed)
    ends = pipe.open()
    for end in ends:
        pipe.send(end, *[bytes(1000)] * 50)
    pipe.a.shutdown()
    pipe.b.shutdown()
    pipe.run(lambda: pipe.a.ending and pipe.b.ending, within=5)
    assert "failed" not in (pipe.a.ending.kind, pipe.b.ending.kind)


@pytest.mark.parametrize(
    ("causes", "kind", "words"),
    [
        ((), "peer-closed", "closed"),
        (((12, b"bye"),), "peer-closed", "closed"),
        (((13, b"bad\nchunk"),), "failed", r"protocol violation b'bad\nchunk'"),
        (((12, b""), (999, b"")), "failed", "cause 999"),
    ],
)
def test_an_abort_ends_every_channel_by_its_cause(causes, kind, words):
    peer = ScriptedPeer()
    channel = peer.open()
    peer.send(data(1, b"kept", ssn=1), abort(*causes), data(2, b"too late", ssn=2))
    assert (peer.table.ending.kind, channel.read_ending.kind) == (kind, kind)
    assert words in peer.table.ending.reason
    assert (read_all(channel), channel.closed_cleanly, peer.heard) == ([b"kept"], False, [])


@pytest.mark.parametrize(("tag", "flags", "ends"), [(TAG, 1, True), (TAG, 0, False), (1, 1, False)])
def test_an_abort_may_bear_the_peers_own_tag_if_it_says_so(tag, flags, ends):
    peer = ScriptedPeer()
    packet = wire.CommonHeader(PORT, PORT, tag).seal(wire.chunk(wire.ABORT, flags=flags))
    peer.table.receive([packet], peer.now)
    assert (peer.table.ending is not None) is ends


@pytest.mark.parametrize(
    ("options", "chunk", "kind"),
    [
        ({}, data(1, ssn=1), "peer-closed"),
        ({}, data(1, ssn=1, flags=wire.BEGIN), "failed"),
        ({}, data(2, ssn=2), "failed"),
        ({}, data(2, stream=3), "peer-closed"),
        ({"ordered": False}, data(2, flags=wire.WHOLE | wire.UNORDERED), "failed"),
        ({"max_retransmits": 0}, data(2, ssn=2), "peer-closed"),
    ],
    ids=["whole", "half a message", "hole", "another's hole", "unordered hole", "unreliable"],
)
def test_a_reliable_channel_that_is_cut_off_says_so(options, chunk, kind):
    peer = ScriptedPeer()
    channel = peer.open(**options)
    peer.send(chunk)
    peer.table.end(PEER_CLOSED)
    assert (channel.read_ending.kind, channel.ending.kind) == (kind, "peer-closed")


def test_our_abort_first_acknowledges_what_arrived():
    pipe = Pipe()
    ours, theirs = pipe.open()
    pipe.send(ours, b"last words")
    mark = ours.watch_flush()
    pipe.receive(theirs, 1)
    pipe.a.receive(pipe.b.end(CONNECTION_CLOSED, abort=True), pipe.now)
    assert (ours.ending.kind, ours.is_flushed(mark)) == ("peer-closed", True)
    assert pipe.b.stats()[1][0].bytes_received == len(b"last words")


def test_a_reset_is_repeated_at_once_when_the_path_is_back():
    pipe = Pipe()
    ours, _ = pipe.open()
    pipe.loss = 1
    ours.close()
    pipe.wait(60)
    pipe.loss = 0
    pipe.a.sctp.transport_restored(pipe.now)
    pipe.wait(0.06)
    assert ours.state == "closed"
