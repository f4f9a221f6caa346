"""An established association: forgeries, replays, key updates, alerts and closing."""

import gc
import math
import random

import pytest

from trio_rtc._model.limits import MAX_DATAGRAM_SIZE
from trio_rtc._proto.dtls import key_update, records
from trio_rtc._proto.dtls.context import HandshakeContext
from trio_rtc._proto.dtls.key_schedule import Secret
from trio_rtc._proto.dtls.record12 import HEADER
from trio_rtc._proto.dtls.reliability import serialize_ack
from trio_rtc._proto.dtls.wire import (
    ACK,
    ALERT,
    APPLICATION_DATA,
    CHANGE_CIPHER_SPEC,
    DTLS_1_2,
    HANDSHAKE,
    Alert,
    Kind,
)
from trio_rtc._proto.serial import WINDOW_SIZE

from .peers import OTHER, ROUND_TRIP, connected, endpoint
from .rogue import make_path

both_roles = pytest.mark.parametrize("role", OTHER)
both_versions = pytest.mark.parametrize("version", ["1.2", "1.3"])


def plaintext(content_type, content, epoch=0):
    return HEADER.pack(content_type, DTLS_1_2, epoch << 48 | 99, len(content)) + content


def unauthentic_datagrams(path, role):
    stranger = endpoint("client")
    stranger.start(0, None)
    yield from stranger.poll_output()
    for epoch in range(5):
        yield plaintext(ALERT, bytes([1, Alert.CLOSE_NOTIFY]), epoch)
        yield plaintext(ALERT, bytes([2, Alert.HANDSHAKE_FAILURE]), epoch)
        yield plaintext(APPLICATION_DATA, bytes(50), epoch)
        yield plaintext(CHANGE_CIPHER_SPEC, b"\x01", epoch)
        yield plaintext(ACK, serialize_ack([]), epoch)
    yield from [datagram for _, datagram in path.sent]  # Replayed, and reflected.
    yield from [datagram for _, datagram in connected(path.client.stats().version).sent]
    [genuine] = path.ends[OTHER[role]].protect([b"the next record in order"])
    for size in range(len(genuine)):
        yield genuine[:size]
        for bit in range(8):
            yield genuine[:size] + bytes([genuine[size] ^ 1 << bit]) + genuine[size + 1 :]
    dice = random.Random(0)
    for first in range(256):
        yield bytes([first]) + dice.randbytes(dice.randrange(100))


@both_roles
@both_versions
def test_an_unauthenticated_record_changes_nothing_but_a_counter(role, version):
    path = connected(version)
    end = path.ends[role]
    before = end.stats(), end.srtp_keys, end.deadline
    for datagram in unauthentic_datagrams(path, role):
        dropped = end.dropped
        assert end.receive([datagram], path.now + 10) == []
        assert end.dropped > dropped, datagram.hex()
        assert (end.stats(), end.srtp_keys, end.deadline, end.outgoing) == (*before, [])
    path.assert_works()


@both_roles
def test_once_the_peer_has_used_its_keys_a_plaintext_alert_cannot_end_the_handshake(role):
    path = make_path("1.3", "large")
    sent = make_path("1.3", "large").start().sent
    last = max(i for i, (sender, data) in enumerate(sent) if sender != role and data[0] == 0x2E)
    path.fate = lambda sender, index, datagram: [1 if index == last else 0]
    for end in path.ends.values():
        end.start(0, ROUND_TRIP)
    end = path.run({"client": 1.1, "server": 1.6}[role] * ROUND_TRIP).ends[role]
    end.receive([plaintext(ALERT, bytes([2, Alert.HANDSHAKE_FAILURE]))], path.now)
    assert (end.state, end.dropped) == ("connecting", 1)
    path.run().assert_works()


def test_a_plaintext_close_notify_is_not_a_clean_close():
    server = endpoint("server")
    server.receive([plaintext(ALERT, bytes([1, Alert.CLOSE_NOTIFY]))], 0)
    assert server.state == "failed"
    assert "hung up during the DTLS handshake" in server.failure_reason


def test_a_plaintext_ack_cannot_stop_protected_records_from_being_resent():
    client, server = endpoint("client"), endpoint("server")
    for end in (client, server):
        end.start(0, ROUND_TRIP)
    server.receive(client.poll_output(), 0)
    server.poll_output()
    everything = [(epoch, sequence) for epoch in (0, 2) for sequence in range(10)]
    server.receive([plaintext(ACK, serialize_ack(everything))], 0)
    assert [datagram[0] for datagram in server.poll_output()] == [0x2E]
    assert server.deadline < 1


@both_versions
def test_each_record_is_delivered_once_in_any_order_and_batching(version):
    path = connected(version)
    messages = [b"%d" % number for number in range(3000)]
    dice = random.Random(1)
    copies = [
        (number + dice.choice([0, 0, 0, 0, 5, 900]), datagram)
        for number, datagram in enumerate(path.client.protect(messages))
        for _ in range(dice.choice([1, 1, 1, 2]))
    ]
    arrivals = [datagram for _, datagram in sorted(copies)]
    received = []
    for start in range(0, len(arrivals), 37):
        received += path.server.receive(arrivals[start : start + 37], 1)
    assert sorted(received) == sorted(messages)
    assert path.server.dropped == len(arrivals) - len(messages)


@both_versions
def test_a_record_older_than_the_window_is_dropped(version):
    path = connected(version)
    too_old, oldest, *rest = path.client.protect([b"x"] * (WINDOW_SIZE + 1))
    path.server.receive(rest, 1)
    assert path.server.receive([too_old], 1) == []
    assert path.server.receive([oldest], 1) == [b"x"]


def test_record_numbers_are_rebuilt_across_a_16_bit_wrap_and_long_gaps():
    path = connected("1.3")
    for sequence in (30_000, 60_000, 65_530, 95_000):
        path.client._writer.sequence = sequence
        datagrams = path.client.protect([b"x"] * 12)
        datagrams[3], datagrams[9] = datagrams[9], datagrams[3]
        assert path.server.receive(datagrams, 1) == [b"x"] * 12


@pytest.mark.parametrize("flags", [0x23, 0x27, 0x2B, 0x2F])
@pytest.mark.parametrize("padding", [0, 7])
def test_every_form_of_the_unified_header_and_padding_are_understood(flags, padding):
    path = connected("1.3")
    writer = path.client._writer
    inner = b"data\0" + bytes([APPLICATION_DATA]) + bytes(padding)
    size = 2 if flags & 8 else 1
    length = (len(inner) + 16).to_bytes(2) if flags & 4 else b""
    header = bytes([flags]) + writer.sequence.to_bytes(size) + length
    sealed = writer._encrypt((writer._iv ^ writer.sequence).to_bytes(12), inner, header)
    masked = writer.sequence ^ int.from_bytes(writer._mask(sealed[:16])[:size])
    record = bytes([flags]) + masked.to_bytes(size) + length + sealed
    assert path.server.receive([record], 1) == [b"data\0"]


@both_versions
def test_records_may_share_a_datagram(version):
    path = connected(version)
    datagram = b"".join(path.client.protect([b"one", b"", b"two"])) + b"junk"
    assert (path.server.receive([datagram], 1), path.server.dropped) == ([b"one", b"two"], 1)


@both_versions
def test_the_largest_payload_fills_a_datagram_exactly(version):
    client = connected(version).client
    datagrams = client.protect([bytes(client.max_payload_size)] * 300)
    assert set(map(len, datagrams)) == {MAX_DATAGRAM_SIZE}
    assert len(set(datagrams)) == 300


def test_keys_change_before_their_limit_and_no_data_is_lost_on_a_lossy_path(monkeypatch):
    monkeypatch.setattr(key_update, "RECORDS_PER_KEY", 8)
    path = connected("1.3")
    path.received = {role: [] for role in OTHER}
    dice = random.Random(2)
    path.fate = lambda role, index, data: [] if len(data) < 200 and dice.random() < 0.3 else [0]
    messages = [b"%300d" % number for number in range(300)]
    for message in messages:
        path.send("client", message).send("server", message).run(ROUND_TRIP / 2 + 0.001)
    assert path.run().received == {"client": messages, "server": messages}
    assert min(end._writer.epoch for end in path.ends.values()) > 15


def send_message(path, role, kind, body):
    flights = path.ends[role]._reliability.flights
    flights.add(kind, body)
    path.carry(role, flights.launch(path.now))


@both_roles
def test_a_key_update_that_requests_one_is_answered(role):
    path = connected("1.3")
    path.ends[role]._key_updates._in_flight = True
    send_message(path, role, Kind.KEY_UPDATE, b"\x01")
    path.run().assert_works()
    assert path.client._writer.epoch == path.server._writer.epoch == 4


def test_old_keys_stay_in_use_until_our_key_update_is_acknowledged(monkeypatch):
    path = connected("1.3")
    monkeypatch.setattr(key_update, "RECORDS_PER_KEY", 10)
    path.fate = lambda role, index, data: [] if role == "server" else [0]
    path.send("client", *[b"x"] * 10).run(200)
    assert (path.client.state, path.client._writer.epoch) == ("connected", 3)
    path.fate = lambda *_: [0]
    path.run().assert_works()
    assert path.client._writer.epoch == 4


def test_a_ticket_is_acknowledged_and_dropped():
    path = connected("1.3")
    send_message(path, "server", Kind.NEW_SESSION_TICKET, bytes(3000))
    assert not path.run().server._reliability.flights.outstanding
    path.assert_works()


@pytest.mark.parametrize(
    ("version", "role", "kind", "body", "reason"),
    [
        ("1.3", "client", Kind.NEW_SESSION_TICKET, b"", "unexpected new_session_ticket"),
        ("1.3", "server", Kind.CERTIFICATE_REQUEST, b"", "unexpected certificate_request"),
        ("1.3", "server", Kind.KEY_UPDATE, b"\x02", "malformed KeyUpdate"),
        ("1.2", "server", Kind.KEY_UPDATE, b"\0", "unexpected key_update"),
        ("1.2", "client", 77, b"", "unexpected number 77"),
    ],
)
def test_other_messages_after_the_handshake_are_fatal(version, role, kind, body, reason):
    path = connected(version)
    send_message(path, role, kind, body)
    assert reason in path.run().ends[OTHER[role]].failure_reason
    assert path.ends[role].state == "failed"


def test_message_numbers_never_wrap():
    path = connected("1.3")
    path.server._reliability.flights._sequence = 0x10000
    send_message(path, "client", Kind.KEY_UPDATE, b"\x01")
    assert "numbers are used up" in path.run().server.failure_reason


@both_versions
def test_a_key_is_never_used_past_its_limit(version):
    client = connected(version).client
    client._writer.sequence = client._writer.record_limit
    assert client.protect([b"x"]) == []
    assert "reached their limit" in client.failure_reason


@pytest.mark.interpreted
@both_versions
def test_too_many_forgeries_end_the_association(version, monkeypatch):
    monkeypatch.setattr(records, "FORGERY_LIMIT", 3)
    path = connected(version)
    forged = path.client.protect([b"some data"])[0][:-4] + b"fake"
    path.server.receive([forged] * 2, 1)
    assert path.server.state == "connected"
    path.server.receive([forged], 1)
    assert "too many forged" in path.server.failure_reason


@pytest.mark.parametrize(
    ("version", "content", "state"),
    [
        ("1.2", bytes([2, Alert.INTERNAL_ERROR]), "failed"),
        ("1.2", bytes([1, Alert.NO_RENEGOTIATION]), "connected"),
        ("1.3", bytes([1, Alert.INTERNAL_ERROR]), "failed"),
        ("1.3", bytes([1, Alert.USER_CANCELED]), "connected"),
        ("1.3", b"\x02", "connected"),
    ],
)
def test_authentic_alerts(version, content, state):
    path = connected(version)
    path.server.receive([path.client._writer.seal(ALERT, content)], 1)
    assert (path.server.state, path.server.outgoing) == (state, [])
    assert state == "connected" or "alert internal_error" in path.server.failure_reason


@pytest.mark.parametrize("content_type", [HANDSHAKE, ACK])
def test_an_authentic_but_malformed_record_is_fatal(content_type):
    path = connected("1.3")
    path.server.receive([path.client._writer.seal(content_type, b"\0\x01x")], 1)
    assert "malformed" in path.server.failure_reason


@both_roles
@both_versions
def test_close_notify_is_answered_and_ends_the_data(role, version):
    path = connected(version)
    closer, other = path.ends[role], path.ends[OTHER[role]]
    before, after = closer.protect([b"before", b"after"])
    closer.close()
    assert other.receive([before, *closer.poll_output(), after], 1) == [b"before"]
    assert len(other.poll_output()) == 1
    for end in (closer, other):
        end.close()
        end.start(1, None)
        end.handle_timeout(1000)
        assert (end.state, end.failure_reason, end.deadline) == ("closed", None, math.inf)
        assert (end.protect([b"x"]), end.outgoing, end.srtp_keys) == ([], [], None)
        assert end.stats().version == version


def test_closing_before_there_are_keys_sends_nothing():
    client = endpoint("client")
    client.start(0, None)
    client.poll_output()
    client.close()
    assert (client.state, client.outgoing, client.deadline) == ("closed", [], math.inf)


def reachable_types(root):
    seen, stack = {}, [root]
    while stack:
        item = stack.pop()
        if id(item) not in seen and not isinstance(item, type):
            seen[id(item)] = type(item)
            stack += gc.get_referents(item)
    return set(seen.values())


@both_roles
@both_versions
def test_handshake_state_goes_on_connecting_and_keys_on_closing(role, version):
    assert HandshakeContext in reachable_types(endpoint(role, version))
    end = connected(version).ends[role]
    names = {kind.__name__ for kind in reachable_types(end)}
    assert not names & {"HandshakeContext", "HandshakeMessage", "ECPrivateKey", "X25519PrivateKey"}
    assert "AESGCM" in names
    end.close()
    names = {kind.__name__ for kind in reachable_types(end)}
    assert not names & {"AESGCM", "CipherContext", "SrtpKeys", Secret.__name__}
