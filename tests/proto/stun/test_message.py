"""STUN messages, against the vectors of RFC 5769."""

import hmac

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._proto.stun import (
    Attribute,
    ErrorCode,
    LongTermCredentials,
    Message,
    MessageClass,
    Method,
    StunError,
    Transaction,
    is_stun,
    long_term_key,
    pack_error,
    pack_xor_address,
    restamp,
)

PASSWORD = b"VOkJxbRl1RmTxUk/WvJxBt"
REQUEST = bytes.fromhex(
    "000100582112a442b7e7a701bc34d686fa87dfae 802200105354554e207465737420636c69656e74"
    "002400046e0001ff 80290008932ff9b151263b36 000600096576746a3a68367659202020"
    "000800149aeaa70cbfd8cb56781ef2b5b2d3f249c1b571a2 80280004e57a3bcf"
)
IPV4_RESPONSE = bytes.fromhex(
    "0101003c2112a442b7e7a701bc34d686fa87dfae 8022000b7465737420766563746f7220"
    "002000080001a147e112a643 000800142b91f599fd9e90c38c7489f92af9ba53f06be7d7 80280004c07d4c96"
)
IPV6_RESPONSE = bytes.fromhex(
    "010100482112a442b7e7a701bc34d686fa87dfae 8022000b7465737420766563746f7220"
    "002000140002a1470113a9faa5d3f179bc25f4b5bed2b9d9"
    "00080014a382954e4be67bf11784c97c8292c275bfe3ed41 80280004c8fb0b4c"
)
LONG_TERM_REQUEST = bytes.fromhex(
    "000100602112a44278ad3433c6ad72c029da412e 00060012e3839ee38388e383aae38383e382afe382b90000"
    "0015001c662f2f3439396b39353464364f4c33346f4c39465354767936347341"
    "0014000b6578616d706c652e6f726700 00080014f67024656dd64a3e02b8e0712e85c9a28ca89666"
)
USERNAME, SECRET = "\u30de\u30c8\u30ea\u30c3\u30af\u30b9", "The\u00adM\u00aatr\u2168"
NONCE = b"f//499k954d6OL34oL9FSTvy64sA"


def response(*attributes):
    return Message(Method.ALLOCATE, MessageClass.ERROR, attributes=attributes)


def test_sample_request():
    message = Message.parse(REQUEST)
    assert (message.method, message.message_class) == (Method.BINDING, MessageClass.REQUEST)
    assert message.get(Attribute.SOFTWARE) == b"STUN test client"
    assert message.get(Attribute.USERNAME) == b"evtj:h6vY"
    assert message.get_uint32(Attribute.PRIORITY) == 0x6E0001FF
    assert message.unknown_attributes() == []
    assert message.verify(PASSWORD) and not message.verify(PASSWORD + b"x")


@pytest.mark.parametrize(
    ("data", "ip"),
    [(IPV4_RESPONSE, "192.0.2.1"), (IPV6_RESPONSE, "2001:db8:1234:5678:11:2233:4455:6677")],
)
def test_sample_responses(data, ip):
    message = Message.parse(data)
    assert message.message_class == MessageClass.SUCCESS and message.verify(PASSWORD)
    assert message.get_xor_address(Attribute.XOR_MAPPED_ADDRESS) == (ip, 32853)
    packed = pack_xor_address((ip, 32853), message.transaction_id)
    assert packed == message.get(Attribute.XOR_MAPPED_ADDRESS)


def test_sample_long_term_request_is_reproduced_to_the_byte():
    sample, key = Message.parse(LONG_TERM_REQUEST), long_term_key(USERNAME, b"example.org", SECRET)
    assert sample.verify(key)
    assert sample.serialize(key, fingerprint=False) == LONG_TERM_REQUEST
    credentials = LongTermCredentials(USERNAME, SECRET)
    request = Message(Method.BINDING, MessageClass.REQUEST, sample.transaction_id)
    assert not Message.parse(credentials.sign(request)).has_integrity
    assert credentials.accept_challenge(sample)
    assert credentials.sign(request)[4:-8] == LONG_TERM_REQUEST[4:]
    assert credentials.verify(sample) and not credentials.verify(Message.parse(REQUEST))


def test_a_challenge_needs_a_nonce_and_at_first_a_realm():
    credentials = LongTermCredentials("user", "secret")
    realm, nonce = (Attribute.REALM, b"realm"), (Attribute.NONCE, NONCE)
    for bad in response(realm), response(nonce), response(realm, (Attribute.NONCE, bytes(764))):
        assert not credentials.accept_challenge(bad)
    assert credentials.accept_challenge(response(realm, nonce))
    assert credentials.accept_challenge(response((Attribute.NONCE, b"fresh")))
    assert (credentials.realm, credentials.nonce) == (b"realm", b"fresh")


def test_no_changed_bit_goes_unnoticed():
    for index in range(len(REQUEST) - 8):
        changed = bytearray(REQUEST)
        changed[index] ^= 1
        try:
            assert not Message.parse(bytes(changed)).verify(PASSWORD)
        except StunError:
            pass
    for index in range(4, len(LONG_TERM_REQUEST)):  # which has no FINGERPRINT to give it away
        changed = bytearray(LONG_TERM_REQUEST)
        changed[index] ^= 1
        try:
            message = Message.parse(bytes(changed))
        except StunError:
            continue
        assert not message.verify(long_term_key(USERNAME, b"example.org", SECRET))


def test_what_follows_message_integrity_is_ignored():
    data = bytearray(response().serialize(b"key", fingerprint=False) + b"\x00\x25\x00\x00")
    data[3] += 4
    message = Message.parse(bytes(data))
    assert message.verify(b"key") and message.get(Attribute.USE_CANDIDATE) is None


def test_errors_and_unknown_attributes():
    error = Attribute.ERROR_CODE, pack_error(ErrorCode.STALE_NONCE)
    message = response(error, (0x7777, b""), (0xC057, b""))
    assert message.get_error() == (438, "Stale Nonce")
    assert message.unknown_attributes() == [0x7777]


def test_a_transaction_backs_off_and_times_out():
    transaction, times = Transaction(REQUEST, 0, rto=0.5, max_rto=16), []
    while transaction.retransmit(now := transaction.deadline):
        times.append(now)
    assert (times, now) == ([0.5, 1.5, 3.5, 7.5, 15.5, 31.5], 39.5)  # RFC 5389 7.2.1
    reliable = Transaction(REQUEST, 0, reliable=True)
    while (again := reliable.retransmit(now := reliable.deadline)) is not None:
        assert again == b""
    assert (now, reliable.sends) == (39.5, 1)


KINDS = st.sampled_from([1, 9, 0x20, 0x24]) | st.integers(0, 0xFFFF)
MESSAGES = st.builds(
    Message,
    st.integers(0, 0xFFF),
    st.sampled_from(MessageClass),
    st.binary(min_size=12, max_size=12),
    st.lists(
        st.tuples(KINDS.filter(lambda kind: kind not in (8, 0x8028)), st.binary(max_size=24))
    ).map(tuple),
)


@given(MESSAGES, st.binary(), st.booleans())
def test_round_trip(message, key, fingerprint):
    data = message.serialize(key, fingerprint=fingerprint)
    assert Message.parse(data) == message and Message.parse(data).verify(key)
    assert is_stun(data) == (message.method < 0x100)


@given(MESSAGES, st.integers(0, 100), st.binary(max_size=8))
def test_damage_gives_only_our_error(message, offset, junk):
    data = message.serialize(b"key", fingerprint=False)
    try:
        parsed = Message.parse(data[:offset] + junk + data[offset + len(junk) :])
        parsed.verify(b"key")
        parsed.get_error()
        parsed.get_uint32(Attribute.PRIORITY)
        parsed.get_address(Attribute.MAPPED_ADDRESS)
        parsed.get_xor_address(Attribute.XOR_MAPPED_ADDRESS)
    except StunError as error:
        assert str(error)


@pytest.mark.parametrize("size", [0, 22, 63, 64, 65, 256])
def test_the_signature_is_the_standard_hmac_for_a_key_of_any_size(size):
    key = bytes(range(size))
    data = Message(Method.BINDING, MessageClass.REQUEST).serialize(key, fingerprint=False)
    assert data[-20:] == hmac.digest(key, data[:-24], "sha1")


@pytest.mark.parametrize("data", [REQUEST, IPV4_RESPONSE, IPV6_RESPONSE])
def test_restamping_changes_only_the_transaction_id(data):
    old = Message.parse(data)
    mapped = old.get_xor_address(Attribute.XOR_MAPPED_ADDRESS)
    restamped = restamp(old.model, b"another one!", PASSWORD, mapped)
    new = Message.parse(restamped)
    assert new.verify(PASSWORD)
    assert new.transaction_id == b"another one!"
    assert new.get_xor_address(Attribute.XOR_MAPPED_ADDRESS) == mapped
    assert restamp(restamped, old.transaction_id, PASSWORD, mapped) == data
