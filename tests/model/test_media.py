import pickle

import attrs
import pytest

from trio_rtc import Codec, RtpPacket
from trio_rtc._model.media import received_packet


def test_a_received_packet_is_like_any_other():
    values = b"data", 1, 2, True, 3, (4,), Codec("video/VP8", 90_000), {"urn": b"5"}, "h", 6.0, 7.0
    packet = received_packet(*values)
    assert type(packet) is RtpPacket
    assert attrs.astuple(packet, recurse=False) == values
    assert packet == attrs.evolve(packet) == pickle.loads(pickle.dumps(packet))
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        packet.marker = False
