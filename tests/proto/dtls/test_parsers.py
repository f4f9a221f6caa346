"""Wire formats round-trip, bad bytes raise only our error, and reassembly is bounded."""

import contextlib
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._model.certificate import key_and_der
from trio_rtc._proto.dtls.messages import (
    ClientHello,
    Fragment,
    HandshakeMessage,
    ServerHello,
    Signature,
    UseSrtp,
)
from trio_rtc._proto.dtls.reassembly import MAX_MESSAGE_SIZE, MAX_MESSAGES_AHEAD, Reassembler
from trio_rtc._proto.dtls.record12 import PlainWriter
from trio_rtc._proto.dtls.reliability import parse_ack, serialize_ack
from trio_rtc._proto.dtls.signatures import SCHEMES, choose_scheme, public_key_of, sign, verify
from trio_rtc._proto.dtls.wire import DTLS_1_3, HANDSHAKE, AlertError, Kind, vector
from trio_rtc._proto.serial import WINDOW_SIZE, ReplayWindow

from .peers import certificate, endpoint
from .rogue import make_path

seeded = settings(derandomize=True, deadline=None, max_examples=60)
code = st.integers(0, 0xFFFF)
codes = st.lists(code, min_size=1, max_size=5).map(tuple)
short = st.binary(max_size=32)
hello_fields = {
    "version": code,
    "random": st.binary(min_size=32, max_size=32),
    "session_id": short,
    "extensions": st.dictionaries(code, short, max_size=4),
}
values = st.one_of(
    st.builds(ClientHello, cookie=short, suites=codes, compressions=short, **hello_fields),
    st.builds(ServerHello, suite=code, **hello_fields),
    st.builds(UseSrtp, codes, short),
    st.builds(Signature, code, short),
)
# A position, how many bytes to take out there, and what to put in.
splices = st.tuples(st.integers(0, 2000), st.integers(0, 4), st.binary(max_size=4))
PARSERS = (
    ClientHello.parse,
    ServerHello.parse,
    UseSrtp.parse,
    Signature.parse,
    Fragment.parse_all,
    parse_ack,
    public_key_of,
)


def spliced(data, splice):
    position, size, insert = splice
    position %= len(data)
    return data[:position] + insert + data[position + size :]


@seeded
@given(values)
def test_messages_round_trip(value):
    assert type(value).parse(value.serialize()) == value


@seeded
@given(st.lists(st.builds(Fragment, st.integers(0, 255), st.just(2**20), code, code, short)))
def test_fragments_round_trip(fragments):
    if fragments:
        assert Fragment.parse_all(b"".join(f.serialize() for f in fragments)) == fragments


@seeded
@given(st.lists(st.tuples(st.integers(0, 2**64 - 1), st.integers(0, 2**64 - 1))))
def test_acks_round_trip(numbers):
    assert parse_ack(serialize_ack(numbers)) == numbers


@seeded
@given(st.binary(min_size=1) | values.map(lambda value: value.serialize()), splices)
def test_bad_bytes_raise_only_our_error(data, splice):
    for parse in PARSERS:
        with contextlib.suppress(AlertError):
            parse(spliced(data, splice))


@pytest.mark.parametrize("kind", ["p256", "rsa2048"])
def test_a_damaged_certificate_gives_a_key_or_our_error(kind):
    key, der = key_and_der(certificate("client", kind))
    assert public_key_of(der) == key.public_key()
    signature = sign(key, choose_scheme(key, DTLS_1_3, SCHEMES), b"content")
    for position in range(len(der)):
        for value in (b"\0", b"\x80", b"\xff"):
            with contextlib.suppress(AlertError):
                damaged = public_key_of(spliced(der, (position, 1, value)))
                verify(damaged, DTLS_1_3, signature, b"content")
                assert damaged == key.public_key()


def test_the_key_is_found_in_a_certificate_that_is_not_valid_x509():
    key, der = key_and_der(certificate("client"))
    spki = der[der.index(b"\x30\x59\x30\x13") :][:91]
    fields = b"\x02\x01\xff" + b"\x30\x00" * 4 + spki  # No version, a negative serial, no names.
    assert public_key_of(b"\x30" + vector(1, b"\x30" + vector(1, fields))) == key.public_key()


@settings(seeded, max_examples=150)
@given(st.sampled_from(["1.2", "1.2 cookie", "1.3", "1.3 retry"]), st.integers(0, 7), splices)
def test_a_datagram_damaged_on_the_way_never_raises_or_splits_the_keys(flow, target, splice):
    path = make_path(flow)
    carry = path.carry

    def damage(role, datagrams):
        for datagram in datagrams:
            hit = len(path.sent) == target
            carry(role, [spliced(datagram, splice)[:1184] if hit else datagram])

    path.carry = damage
    path.start()
    states = {path.client.state, path.server.state}
    assert states in ({"connected"}, {"failed"})
    if states == {"connected"}:
        assert path.client.srtp_keys.send_key == path.server.srtp_keys.receive_key


@seeded
@given(st.binary(max_size=200), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200))))
def test_a_message_appears_just_when_its_fragments_cover_it(body, cuts):
    message, reassembler, missing = (
        HandshakeMessage(1, 0, body),
        Reassembler(),
        set(range(len(body))),
    )
    for start, end in [*cuts, (0, len(body))]:
        [fragment] = Fragment.parse_all(message.fragment(min(start, len(body)), end))
        assert reassembler.add(fragment)
        missing -= set(range(start, end))
        assert reassembler.pop() == (None if missing else message)
        if not missing:
            break


def test_a_fragment_that_contradicts_the_first_is_refused():
    reassembler = Reassembler()
    assert reassembler.add(Fragment(1, 4, 0, 0, b"ab"))
    assert not reassembler.add(Fragment(2, 4, 0, 2, b"xx"))
    assert not reassembler.add(Fragment(1, 5, 0, 2, b"xxx"))
    assert reassembler.add(Fragment(1, 4, 0, 2, b"cd"))
    assert reassembler.pop().body == b"abcd"


def test_a_flood_of_fragments_and_early_records_holds_bounded_memory():
    server, writer = endpoint("server"), PlainWriter()
    server.start(0, None)
    tracemalloc.start()
    try:
        for sequence in range(300):
            for length in (MAX_MESSAGE_SIZE, 2**24 - 1)[: 1 + bool(sequence)]:
                fragment = Fragment(Kind.CERTIFICATE, length, sequence, 1, bytes(1000))
                early = b"\x2a" + bytes(2000 if sequence % 2 else 60_000)
                server.receive([writer.seal(HANDSHAKE, fragment.serialize()), early], 0)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < MAX_MESSAGES_AHEAD * MAX_MESSAGE_SIZE + 128 * 1024
    assert server.dropped > 1_100
    assert (server.state, server.outgoing) == ("connecting", [])


def test_a_message_over_the_limit_is_refused_by_name():
    server = endpoint("server")
    fragment = Fragment(Kind.CLIENT_HELLO, MAX_MESSAGE_SIZE + 1, 0, 0, b"x")
    server.receive([PlainWriter().seal(HANDSHAKE, fragment.serialize())], 0)
    assert "32769 bytes; the limit is 32768" in server.failure_reason


@seeded
@given(st.lists(st.sampled_from([1, 1, 0, -1, -3, 2, 7, 1023, 1024, -1023, -1024, 2**40])))
def test_the_replay_window_agrees_with_a_set(steps):
    window, seen = ReplayWindow(), set()
    for index, step in enumerate(steps):
        newest = max(seen, default=-1)
        sequence = max(0, newest + step)
        if step == 1 and index % 2:
            window.advance(sequence)
        else:
            is_new = sequence not in seen and sequence > newest - WINDOW_SIZE
            assert window.admit(sequence) == is_new
        seen.add(sequence)
