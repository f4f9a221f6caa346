"""The cryptographic contexts of one direction: packet indexes and replay lists (RFC 3711 3.3).

The sender keeps a replay list too. It refuses an index that it has used, or that is too old for the
list to tell, so no mistake above this layer can reuse a keystream.
"""

from ..._model.drops import DropReason
from ..._model.keys import SrtpKeys
from ..serial import RTP_WINDOW_SIZE, UINT16, unwrap
from .ciphers import RTCP_HEADER_SIZE, RTCP_INDEX_MASK, make_transform
from .replay_lists import MAX_SOURCES, ReplayLists

_MAX_RTP_INDEX = 2**48 - 1
_MIN_RTCP_SIZE = RTCP_HEADER_SIZE + 4


class SrtpSender:
    __slots__ = ("_lists", "_rtcp", "_rtcp_index", "_rtp", "_windows", "tag_size")

    def __init__(self, keys: SrtpKeys, max_sources: int = MAX_SOURCES) -> None:
        self._rtp = make_transform(keys.profile, keys.send_key, keys.send_salt, "rtp")
        self._rtcp = make_transform(keys.profile, keys.send_key, keys.send_salt, "rtcp")
        self.tag_size = self._rtp.tag_size
        self._lists = ReplayLists(max_sources)
        self._windows = self._lists.windows
        self._rtcp_index = 0  # shared by all our sources; their indexes may have gaps

    def protect(self, header: bytes, payload: bytes, ssrc: int, sequence: int) -> bytes | None:
        """Encrypt an RTP packet. Return None if its index may have been used before."""
        if (window := self._windows.get(ssrc)) is None:
            return self._protect_first(header, payload, ssrc, sequence)
        if (index := window.highest + 1) & 0xFFFF != sequence:  # It is nearly always the next.
            index = unwrap(sequence, window.highest, UINT16)
        if 0 <= index <= _MAX_RTP_INDEX and window.admit(index):
            return self._rtp.seal_rtp(header, payload, ssrc, index)
        return None

    def _protect_first(
        self, header: bytes, payload: bytes, ssrc: int, sequence: int
    ) -> bytes | None:
        retired = self._lists.recall(ssrc)
        index = sequence if retired is None else unwrap(sequence, retired.highest, UINT16)
        if index <= _MAX_RTP_INDEX and self._lists.admit(ssrc, index):
            return self._rtp.seal_rtp(header, payload, ssrc, index)
        return None

    def protect_next(
        self, headers: list[bytes], payloads: list[bytes], ssrc: int, sequence: int
    ) -> list[bytes] | None:
        """Encrypt consecutive packets. Return None unless the first follows the newest so far."""
        window = self._windows.get(ssrc)
        if window is None or (first := window.highest + 1) - sequence & 0xFFFF:
            return None
        if (end := first + len(payloads)) > _MAX_RTP_INDEX:
            return None
        window.advance(end - 1)
        rtp = self._rtp
        return [rtp.seal_rtp(headers[n], payloads[n], ssrc, first + n) for n in range(end - first)]

    def protect_rtcp(self, packet: bytes) -> bytes | None:
        """The datagram, or None once the key has been used up (RFC 3711 9.2)."""
        if self._rtcp_index >= RTCP_INDEX_MASK:
            return None
        self._rtcp_index += 1
        return self._rtcp.seal_rtcp(packet, int.from_bytes(packet[4:8]), self._rtcp_index)


class SrtpReceiver:
    """Authenticates and decrypts what the peer sends.

    A packet that is too short, forged or replayed gives no result, and changes nothing.
    """

    __slots__ = ("_lists", "_rtcp", "_rtcp_lists", "_rtp", "_windows", "tag_size")

    def __init__(self, keys: SrtpKeys, max_sources: int = MAX_SOURCES) -> None:
        self._rtp = make_transform(keys.profile, keys.receive_key, keys.receive_salt, "rtp")
        self._rtcp = make_transform(keys.profile, keys.receive_key, keys.receive_salt, "rtcp")
        self.tag_size = self._rtp.tag_size
        self._lists, self._rtcp_lists = ReplayLists(max_sources), ReplayLists(max_sources)
        self._windows = self._lists.windows

    @property
    def is_full(self) -> bool:
        """Whether it has met ``max_sources`` SSRCs, and so refuses any other."""
        return self._lists.is_full or self._rtcp_lists.is_full

    @property
    def held(self) -> int:
        return self._lists.held + self._rtcp_lists.held

    @property
    def has_opened_rtp(self) -> bool:
        return bool(self._windows)

    def why_refused(self, ssrc: int, sequence: int) -> DropReason:
        """The likely reason that `unprotect` has just returned None."""
        if (window := self._windows.get(ssrc) or self._lists.recall(ssrc)) is None:
            return "too-many-streams" if self.is_full else "unauthentic"
        index = unwrap(sequence, window.highest, UINT16)
        if window.is_new(index):
            return "unauthentic"
        return "late" if window.highest - index >= RTP_WINDOW_SIZE else "duplicate"

    def why_rtcp_refused(self, datagram: bytes) -> DropReason:
        if len(datagram) < _MIN_RTCP_SIZE + self.tag_size:
            return "malformed"
        lists, ssrc = self._rtcp_lists, int.from_bytes(datagram[4:8])
        window = lists.windows.get(ssrc) or lists.recall(ssrc)
        index = self._rtcp.rtcp_word(datagram) & RTCP_INDEX_MASK
        return "unauthentic" if window is None or window.is_new(index) else "duplicate"

    def unprotect(
        self, datagram: bytes, header_size: int, ssrc: int, sequence: int
    ) -> bytes | None:
        """Return an SRTP packet's decrypted payload, which still has any RTP padding."""
        if len(datagram) < header_size + self.tag_size:
            return None
        window = self._windows.get(ssrc)
        if window is None:
            return self._unprotect_first(datagram, header_size, ssrc, sequence)
        if (index := window.highest + 1) & 0xFFFF != sequence:
            index = unwrap(sequence, window.highest, UINT16)
        if index < 0:
            index += UINT16  # The rollover counter can't be negative.
        if index > _MAX_RTP_INDEX:
            return None
        payload = self._rtp.open_rtp(datagram, header_size, ssrc, index)
        if payload is None and index + UINT16 <= _MAX_RTP_INDEX:
            # After a loss of over 32767 packets, the estimate of the rollover counter is one too
            # low (RFC 3711 3.3.1), so the next value is tried too.
            index += UINT16
            payload = self._rtp.open_rtp(datagram, header_size, ssrc, index)
        return payload if payload is not None and window.admit(index) else None

    def unprotect_next(
        self, datagrams: list[bytes], header_size: int, ssrc: int, sequence: int
    ) -> list[bytes]:
        """Decrypt consecutive packets, if the first follows the newest so far.

        It stops before any that is forged or has no payload.
        """
        payloads: list[bytes] = []
        window, rtp = self._windows.get(ssrc), self._rtp
        if window is None or (index := window.highest + 1) - sequence & 0xFFFF:
            return payloads
        for datagram in datagrams[: _MAX_RTP_INDEX - window.highest]:
            if not (payload := rtp.open_rtp(datagram, header_size, ssrc, index)):
                break
            payloads.append(payload)
            index += 1
        window.advance(index - 1)
        return payloads

    def _unprotect_first(
        self, datagram: bytes, header_size: int, ssrc: int, sequence: int
    ) -> bytes | None:
        # The rollover counter starts at 0. It is already 1 if the source began just short of 65535
        # and all its packets before the rollover were lost.
        retired = self._lists.recall(ssrc)
        guess = sequence if retired is None else unwrap(sequence, retired.highest, UINT16)
        for index in (guess, guess + UINT16):
            if 0 <= index <= _MAX_RTP_INDEX:
                payload = self._rtp.open_rtp(datagram, header_size, ssrc, index)
                if payload is not None:
                    return payload if self._lists.admit(ssrc, index) else None
        return None

    def unprotect_rtcp(self, datagram: bytes) -> bytes | None:
        """Return the compound RTCP packet inside an SRTCP packet."""
        if len(datagram) < _MIN_RTCP_SIZE + self.tag_size:
            return None
        ssrc, word = int.from_bytes(datagram[4:8]), self._rtcp.rtcp_word(datagram)
        packet = self._rtcp.open_rtcp(datagram, ssrc, word)
        if packet is None:
            return None
        index, window = word & RTCP_INDEX_MASK, self._rtcp_lists.windows.get(ssrc)
        fresh = window.admit(index) if window else self._rtcp_lists.admit(ssrc, index)
        return packet if fresh else None
