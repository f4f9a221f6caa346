"""Cuts a batch of one source's packets into bursts, once for all viewers."""

from collections.abc import Iterable

from ..._model.media import RtpPacket
from ..._proto.payload import PayloadFormat
from ..outgoing import Burst

_MAX_PACKETS = 64  # as many as one system call takes


def find_bursts(
    packets: Iterable[RtpPacket], form: type[PayloadFormat] | None
) -> list[Burst | RtpPacket]:
    """The same packets in the same order. Those that fit no burst stay as they are."""
    found: list[list[RtpPacket] | RtpPacket] = []
    for packet in packets:
        run = found[-1] if found else None
        if not packet.payload or (form is not None and not form.is_ordinary(packet.payload)):
            found.append(packet)
        elif isinstance(run, list) and len(run) < _MAX_PACKETS and _continues(run[-1], packet):
            run.append(packet)
        else:
            found.append([packet])
    return [_burst_of(each) if isinstance(each, list) else each for each in found]


def _continues(last: RtpPacket, packet: RtpPacket) -> bool:
    return (
        packet.sequence_number - last.sequence_number & 0xFFFF == 1
        and packet.timestamp == last.timestamp
        and not last.marker
        and packet.codec is last.codec
        and packet.extensions == last.extensions
        and packet.csrcs == last.csrcs
    )


def _burst_of(packets: list[RtpPacket]) -> Burst:
    payloads = [packet.payload for packet in packets]
    return Burst(packets, payloads, sum(map(len, payloads)), max(map(len, payloads)))
