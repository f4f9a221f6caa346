"""The text form of a candidate."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc import NegotiationError
from trio_rtc._model.candidate import Candidate

CAPTURED = Path(__file__).parent.parent / "data" / "sdp"
LINE = "7 1 udp 1686052607 198.51.100.11 54500 typ srflx raddr 192.168.1.2 rport 54501"


def test_every_field_is_read():
    assert Candidate.parse(f"{LINE} generation 0 ufrag Ab+c").username_fragment == "Ab+c"
    assert Candidate.parse(LINE) == Candidate(
        *("7", 1, "udp", 1686052607, "198.51.100.11", 54500, "srflx"),
        related_address="192.168.1.2",
        related_port=54501,
    )


@pytest.mark.parametrize(
    "text",
    [
        f"candidate:{LINE}",
        f"a=candidate:{LINE}",
        f"\ufeff a=candidate:{LINE} \r\n",
        f"a=candidate:{LINE}".upper(),
        LINE.replace(" ", "  "),
        f"{LINE} network-id 1 dangling",
    ],
)
def test_the_same_candidate_in_other_dress(text):
    assert Candidate.parse(text).serialize() == f"candidate:{LINE}"


def test_captured_candidates_are_written_as_they_were_read():
    lines = [
        line
        for path in CAPTURED.glob("*.sdp")
        for line in path.read_text().splitlines()
        if line.startswith("a=candidate:")
    ]
    assert len(lines) > 50
    for line in lines:
        assert line.lower().startswith("a=" + Candidate.parse(line).serialize())


@pytest.mark.parametrize(
    ("written", "address"),
    [
        ("2001:DB8:0::1", "2001:db8::1"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("fe80::1%eth0", "fe80::1"),
        ("::ffff:192.0.2.1", "192.0.2.1"),
        ("AB-12.local", "ab-12.local"),
    ],
)
def test_an_address_has_one_form(written, address):
    assert Candidate.parse(f"1 1 udp 1 {written} 9 typ host").address == address


def test_what_devices_get_wrong_harmlessly_is_accepted():
    assert Candidate.parse("a=candidate: 1 udp 2113932031 192.0.2.10 19305 typ host").port == 19305
    assert Candidate.parse("1 1 ssltcp 1 192.0.2.10 443 typ host").protocol == "ssltcp"
    assert Candidate.parse("1 1 udp 1 192.0.2.1 9 typ relay raddr ? rport 1").related_port is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected"),
        ("1 1 udp 1 192.0.2.1 9 type host", "expected"),
        ("2 1 tcp 1 192.0.2.10 8555?transport=tcp typ host", "the port"),
        ("1 1 udp 1 192.0.2.1 65536 typ host", "the port"),
        ("1 x udp 1 192.0.2.1 9 typ host", "the component"),
        ("1 1 udp -1 192.0.2.1 9 typ host", "the priority"),
        ("1 1 udp 1 192.0.2.256 9 typ host", "256"),
        ("1 1 udp 1 a/b 9 typ host", "neither"),
        ("1 1 udp 1 192.0.2.1 9 typ guest", "the type"),
        ("1 1 tcp 1 192.0.2.1 9 typ host tcptype both", "the tcptype"),
        ("1\0 1 udp 1 192.0.2.1 9 typ host", "printable"),
        (LINE + " x y" * 1000, "longer"),
    ],
)
def test_a_bad_candidate_names_its_fault(text, cause):
    with pytest.raises(NegotiationError, match=cause):
        Candidate.parse(text)


ADDRESSES = st.ip_addresses().filter(lambda ip: not getattr(ip, "ipv4_mapped", None)).map(str)


@given(
    st.builds(
        Candidate,
        st.text("abcXYZ019+/", max_size=32),
        st.integers(1, 256),
        st.sampled_from(["udp", "tcp"]),
        st.integers(0, 2**32 - 1),
        ADDRESSES,
        st.integers(0, 65535),
        st.sampled_from(["host", "srflx", "prflx", "relay"]),
        related_address=ADDRESSES,
        related_port=st.integers(0, 65535),
        tcp_type=st.sampled_from([None, "active", "passive", "so"]),
    )
)
def test_round_trip(candidate):
    assert Candidate.parse(candidate.serialize()) == candidate


@given(st.integers(0, 11), st.text())
def test_any_field_gives_one_line_or_our_error(index, junk):
    fields = LINE.split()
    fields[index] = junk
    try:
        text = Candidate.parse(" ".join(fields)).serialize()
    except NegotiationError as error:
        text = str(error)
    assert len(text.splitlines()) == 1
