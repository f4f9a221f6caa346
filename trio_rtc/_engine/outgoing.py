"""An RTP packet that has not left yet, and what the egress and the pacer ask of its stream."""

from abc import ABC, abstractmethod
from typing import TypeAlias

from .._model.plan import Format
from .._proto.rtp.header import MARKER_FLAG, HeaderWriter

# The most bytes of memory that a packet takes while it waits or is kept, with a writer of its own.
SENT_WEIGHT = 2600

# An RTP packet that waits in plaintext: the header's writer, its second byte (marker and payload
# type), the sequence number, timestamp, SSRC and payload. Then, for its stream's use, the format
# and whether the packet was relayed from a peer, and the stream to tell when it leaves. This is a
# tuple because building an object shows in the `fan-out` benchmarks.
OutgoingRtp: TypeAlias = tuple[
    HeaderWriter, int, int, int, int, bytes, Format, bool, "RtpOrigin | None"
]


class RtpOrigin(ABC):
    paced: bool
    weight: int  # its part of the pacer's rate while other streams wait too
    waited: float  # the seconds that its packets have spent in the pacer, which adds to it

    @abstractmethod
    def on_leave(self, packet: OutgoingRtp, datagram: bytes | None, now: float) -> None:
        """``datagram`` is None if SRTP refused the packet, as its sequence number had been used."""

    @abstractmethod
    def take_repair(self, sequence: int, now: float) -> list[OutgoingRtp | bytes]:
        """What to send again for a lost packet. A datagram goes as it is."""

    @abstractmethod
    def take_filler(self, large: bool) -> OutgoingRtp | None:
        """A packet that only fills a probe, or None if the stream can't make one."""


def unfold(last: OutgoingRtp, payloads: list[bytes]) -> list[OutgoingRtp]:
    """The packets of a burst, from its last."""
    writer, second, end, timestamp, ssrc, _, form, relayed, origin = last
    second &= ~MARKER_FLAG
    earlier: list[OutgoingRtp] = [
        (writer, second, number & 0xFFFF, timestamp, ssrc, payload, form, relayed, origin)
        for number, payload in enumerate(payloads[:-1], end - len(payloads) + 1)
    ]
    return [*earlier, last]
