import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._model.limits import MAX_DATAGRAM_SIZE
from trio_rtc._proto.rtcp import ArrivalLog, RtcpError, parse_compound
from trio_rtc._proto.rtcp.framing import frame


def report(log, *arrivals):
    """What a peer reads: each report's first number, count and arrivals."""
    for number, time in arrivals:
        log.add((number % 2**16).to_bytes(2), time)
    wire = [feedback.serialize() for feedback in log.take_reports(1, 2)]
    assert all(len(packet) < MAX_DATAGRAM_SIZE - 100 for packet in wire)
    return [
        (f.base, f.count, {(f.base + n) % 2**16: round(time, 5) for n, time in f.arrivals})
        for f in parse_compound(b"".join(wire))
    ]


def test_each_kind_of_chunk():
    # A run of 3 received, 14 one-bit symbols, and two-bit symbols of which 3 count.
    body = "00000001 00000002 0064 0014 000002 07" + "2003 a001 e100" + "040404 08 08 fffc 04"
    [feedback] = parse_compound(frame(205, 15, bytes.fromhex(body)))
    assert (feedback.base, feedback.count, feedback.number) == (100, 20, 7)
    assert [n for n, _ in feedback.arrivals] == [0, 1, 2, 3, 16, 17, 19]
    milliseconds = [time * 1000 - 128 for _, time in feedback.arrivals]
    assert milliseconds == pytest.approx([1, 2, 3, 5, 7, 6, 7])


@given(
    st.integers(0, 65535),
    st.lists(
        st.tuples(
            st.just(1) | st.integers(1, 20) | st.integers(1, 30000),
            st.integers(0, 300) | st.integers(-2000, 60000),
        ),
        max_size=40,
    ),
)
def test_round_trip(number, steps):
    arrivals, ticks = {}, 400_000
    for step, delta in steps:
        number, ticks = number + step, ticks + delta
        arrivals[number] = round(ticks / 4000, 5)
    read = [
        item for _, _, times in report(ArrivalLog(), *arrivals.items()) for item in times.items()
    ]
    assert read == [(number % 2**16, time) for number, time in arrivals.items()]


@given(st.integers(0, 65535), st.binary(max_size=30))
def test_bad_bytes_raise_only_our_error(count, rest):
    try:
        [feedback] = parse_compound(frame(205, 15, bytes(10) + count.to_bytes(2) + bytes(4) + rest))
    except RtcpError:
        return
    assert all(offset < count for offset, _ in feedback.arrivals)


def test_loss_between_two_reports_is_reported_and_a_late_packet_is_made_good():
    log = ArrivalLog()
    assert report(log, (65535, 1.0)) == [(65535, 1, {65535: 1.0})]
    assert report(log, (2, 1.1), (4, 1.1)) == [(0, 5, {2: 1.1, 4: 1.1})]
    assert report(log, (5, 1.2), (3, 1.25)) == [(3, 3, {3: 1.25, 4: 1.1, 5: 1.2})]
    assert report(log, (65000, 1.3)) == []


def test_many_arrivals_are_cut_into_reports_that_fit_a_datagram():
    reports = report(ArrivalLog(), *[(3 * n, 100 + n % 2 / 10) for n in range(2000)])
    assert sum(len(times) for _, _, times in reports) == 2000
    assert sum(count for _, count, _ in reports) == 3 * 1999 + 1
