import math

from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._model.media import RtpPacket
from trio_rtc._proto.payload import format_for
from trio_rtc._proto.payload.mender import NalMender

from ...media.samples import VIDEO

_HEADS = "", "67", "68", "06", "65", "41", "7c85", "7c45", "7800", "4001", "2601", "6201", "6401"
payloads = st.builds(
    lambda a, b: bytes.fromhex(a) + b, st.sampled_from(_HEADS), st.binary(max_size=4)
)
packets = st.builds(
    RtpPacket,
    payload=payloads,
    sequence_number=st.integers(0, 20),
    timestamp=st.integers(0, 3),
    marker=st.booleans(),
)


@given(st.sampled_from(["H264", "H265"]), st.lists(packets, unique_by=lambda p: p.sequence_number))
def test_any_packets_in_any_order_come_out_once(name, given_packets):
    mender = NalMender(format_for(VIDEO[name]))
    found = [ready for packet in given_packets for ready in mender.push(packet, 0.0)]
    found += mender.handle_timeout(mender.deadline)
    assert mender.deadline == math.inf
    for packet in found:
        if mender.lacks_sets(packet):
            assert all(len(payload) <= 16 for payload in mender.sets(16))
    assert sorted((p.sequence_number, p.payload) for p in found) == sorted(
        (p.sequence_number, p.payload) for p in given_packets
    )
