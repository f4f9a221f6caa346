"""The control chunks that wait to be sent, how they share packets, and each packet's header."""

from .packet import COOKIE_ACK, CommonHeader, bundle, chunk
from .receiver import DataReceiver
from .replies import Replies


class Outbox:
    """``sacks`` fell due in the middle of a batch. ``goodbyes`` go after the end, one a packet."""

    def __init__(self, ports: tuple[int, int], packet_room: int, receiver: DataReceiver) -> None:
        self.header = CommonHeader(*ports, 0)
        self.sacks: list[bytes] = []
        self.replies = Replies(packet_room)
        self.goodbyes: list[bytes] = []
        self.cookie_ack_due = False
        self._ports = ports
        self._room = packet_room
        self._receiver = receiver
        self._zero_checksum = False

    def address_to(self, tag: int, *, zero_checksum: bool) -> None:
        self.header = CommonHeader(*self._ports, tag)
        self._zero_checksum = zero_checksum

    def seal(self, packets: list[bytes]) -> list[bytes]:
        if self._zero_checksum:
            header = self.header.unchecked
            return [header + packet for packet in packets]
        return list(map(self.header.seal, packets))

    def take_goodbyes(self) -> list[bytes]:
        goodbyes, self.goodbyes = self.goodbyes, []
        return list(map(self.header.seal, goodbyes))

    def take_packets(self, now: float, resets: list[bytes], *, data_waits: bool) -> list[bytes]:
        """Packets without their headers. DATA may be added to the last, which may be empty."""
        receiver, packets, self.sacks = self._receiver, self.sacks, []
        others = bool(resets or self.replies.waiting or self.cookie_ack_due)
        # With a reset goes a SACK, so that the peer knows what arrived before it hears of the end.
        sack_due = now >= receiver.sack_deadline or bool(resets)
        if not sack_due and receiver.packets_unacknowledged:
            sack_due = data_waits or others
        sack = receiver.take_sack() if sack_due else b""
        if not others:
            return [*packets, sack]
        chunks = [chunk(COOKIE_ACK) if self.cookie_ack_due else b"", *packets, sack, *resets]
        self.cookie_ack_due = False
        replies, self.replies.waiting = self.replies.waiting, []
        packets = bundle(chunks, self._room)
        return [*packets, *replies, b""] if replies or not packets else packets
