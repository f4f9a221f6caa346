import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._proto.mdns import (
    AddressRecord,
    MdnsError,
    encode_name,
    parse_response,
    serialize_query,
)

from .samples import CHROMIUM, record, response

NAME = encode_name("peer.local")


def test_chromium_responses_with_their_nsec_records():
    name = encode_name("33C3fcd6-b39c-4862-b94b-2da2da03e49e.LOCAL.")
    assert parse_response(CHROMIUM[0]) == [AddressRecord(name, "10.77.0.2")]
    assert [found.address for found in parse_response(CHROMIUM[1])] == ["::"]


def test_a_query_is_one_multicast_question():
    header = bytes.fromhex("0000 0000 0001 0000 0000 0000")
    assert serialize_query(NAME, ipv6=False) == header + b"\4peer\5local\0\0\x01\0\1"
    assert serialize_query(NAME, ipv6=True) == header + b"\4peer\5local\0\0\x1c\0\1"


def test_compressed_names_in_any_case():
    data = response(record(b"\xc0\x0c", b"\1\2\3\4"), questions=[b"\4PEER\5local\0\0\1\0\1"])
    assert parse_response(data) == [AddressRecord(NAME, "1.2.3.4")]


@pytest.mark.parametrize(
    "data",
    [
        serialize_query(NAME, ipv6=False),
        response(record(NAME, b"\1\2\3\4"), flags=0),
        response(record(NAME, b"\1\2\3\4"), flags=0x8403),
        response(record(NAME, b"\1\2\3\4", time_to_live=0)),
        response(record(NAME, b"\1\2\3")),
    ],
    ids=["query", "known answer", "error", "goodbye", "wrong size"],
)
def test_what_is_no_answer(data):
    assert parse_response(data) == []


@pytest.mark.parametrize("name", [b"\xc0\x0c", b"\1a\xc0\x0c", b"\xff\xff", b"\x80", b"\1a" * 200])
def test_bad_names(name):
    with pytest.raises(MdnsError):
        parse_response(response(record(name + b"\0", b"\1\2\3\4")))


def test_every_truncation_is_refused():
    for size in range(len(CHROMIUM[0])):
        with pytest.raises(MdnsError):
            parse_response(CHROMIUM[0][:size])


@pytest.mark.parametrize("name", ["", "a..local", "a" * 64 + ".local", "a." * 130 + "local"])
def test_text_that_is_no_name(name):
    with pytest.raises(MdnsError):
        encode_name(name)


@settings(derandomize=True)
@given(st.uuids(), st.ip_addresses())
def test_round_trip(label, ip):
    name = encode_name(f"{label}.local")
    assert parse_response(response(record(name, ip.packed))) == [AddressRecord(name, str(ip))]


@settings(derandomize=True, max_examples=300)
@given(st.integers(0, len(CHROMIUM[0])), st.binary(max_size=8))
def test_only_our_error(offset, patch):
    try:
        records = parse_response(CHROMIUM[0][:offset] + patch + CHROMIUM[0][offset + len(patch) :])
    except MdnsError:
        return
    assert len(records) <= 2
