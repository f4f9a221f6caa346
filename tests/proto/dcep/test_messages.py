import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._proto.dcep import ACK, DcepParseError, Open, is_ack

limits = st.integers(0, 2**32 - 1)
common = {"label": st.text(), "protocol": st.text(), "ordered": st.booleans()}
openings = st.one_of(
    st.builds(Open, **common),
    st.builds(Open, max_retransmits=limits, **common),
    st.builds(Open, lifetime_ms=limits, **common),
)


@settings(derandomize=True)
@given(openings)
def test_an_opening_survives_the_wire(opening):
    assert Open.parse(opening.serialize()) == opening


@settings(derandomize=True)
@given(st.binary(), st.sampled_from([b"", b"\x03", b"\x03\x81\0\0\0\0\0\0\0\x02\0"]))
def test_any_bytes_are_an_opening_or_our_error(data, prefix):
    try:
        opening = Open.parse(prefix + data)
    except DcepParseError:
        return
    assert opening.max_retransmits is None or opening.lifetime_ms is None


def test_the_layout_is_that_of_rfc_8832():
    wire = bytes.fromhex("03 82 0100 000001f4 0004 0002") + b"chat" + b"v1"
    opening = Open(label="chat", protocol="v1", ordered=False, lifetime_ms=500)
    assert opening.serialize() == wire
    assert Open.parse(wire) == opening


def test_a_reliable_channel_ignores_its_reliability_parameter():
    assert Open.parse(bytes.fromhex("03 00 0000 00000007 0000 0000")) == Open(label="")


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        ("03 00 0000", "not DATA_CHANNEL_OPEN"),
        ("04 00 0000 00000000 0000 0000", "not DATA_CHANNEL_OPEN"),
        ("03 03 0000 00000000 0000 0000", "unknown channel type"),
        ("03 00 0000 00000000 0002 0000 61", "longer than the message"),
    ],
)
def test_a_bad_opening_names_its_fault(wire, cause):
    with pytest.raises(DcepParseError, match=cause):
        Open.parse(bytes.fromhex(wire))


def test_an_acknowledgement_may_be_padded():
    assert is_ack(ACK)
    assert is_ack(b"\x02\0\0\0")
    assert not is_ack(Open(label="").serialize())


@pytest.mark.parametrize(
    ("priority", "sent", "others"),
    [
        ("very-low", 128, [1]),
        ("low", 256, [0, 300]),
        ("medium", 512, [500]),
        ("high", 1024, [65535]),
    ],
)
def test_a_priority_is_the_nearest_of_the_four_and_zero_is_the_default(priority, sent, others):
    message = Open(label="", priority=priority).serialize()
    assert int.from_bytes(message[2:4]) == sent
    for number in sent, *others:
        assert Open.parse(message[:2] + number.to_bytes(2) + message[4:]).priority == priority
