"""The SSRC that carries one outgoing stream's forward error correction."""

from ..._proto.rtp.flexfec import MAX_HEADER_SIZE, FecEncoder, symbol_of
from ..._proto.rtp.header import FIXED_SIZE, MARKER_FLAG, pad_empty
from ..outgoing import OutgoingRtp
from .send_settings import MAX_PACKET_SIZE, SendSettings


class ParityStream:
    """Parity is owed by the byte, since each is as long as the longest packet that it covers."""

    def __init__(self, ssrc: int, protected_ssrc: int, sequence: int) -> None:
        self.ssrc = ssrc
        self.sent = 0
        self.settings: SendSettings | None = None  # while the peer takes parity
        self._protected_ssrc = protected_ssrc
        self._sequence = sequence
        self.pause()

    def pause(self) -> None:
        self._encoder = FecEncoder(self._protected_ssrc)
        self._owed = 0.0

    @property
    def overhead(self) -> int:
        """By how many bytes a parity may be longer than the packets that it covers."""
        return MAX_HEADER_SIZE + self.settings.writer.size - FIXED_SIZE if self.settings else 0

    @property
    def count(self) -> int:
        """How many packets it holds."""
        return self._encoder.count

    def add(self, packet: OutgoingRtp, datagram: bytes, share: float, now: float) -> bool:
        """Cover a packet that has left. Returns whether parity is due."""
        writer, second, sequence, _, _, payload, _, _, _ = packet
        if self.settings is None or len(datagram) + self.overhead > MAX_PACKET_SIZE:
            return False
        header = datagram[: writer.size]
        payload = payload or pad_empty(header)[1]
        size = len(header) + len(payload) - FIXED_SIZE
        self._encoder.add(sequence, symbol_of(header, payload, self.settings.mutable), size, now)
        self._owed += share * size
        # At the end of a frame it goes early, because the next packet may be long in coming.
        return self._owed > (0 if second & MARKER_FLAG else size)

    def take(self, latest: OutgoingRtp, now: float) -> list[OutgoingRtp]:
        """The parity that is due."""
        settings = self.settings
        packets: list[OutgoingRtp] = []
        _, _, _, timestamp, _, _, form, _, _ = latest
        while settings is not None and settings.fec_type is not None:
            if (parity := self._encoder.take_parity(now)) is None:
                self._owed = min(self._owed, 0.0)
                break
            sequence = self._sequence = self._sequence + 1 & 0xFFFF
            payload = parity.serialize()
            start = settings.writer, settings.fec_type, sequence, timestamp, self.ssrc
            packets.append((*start, payload, form, False, None))
            self._owed -= len(payload)
            if self._owed < len(payload):
                break
        self.sent += len(packets)
        return packets
