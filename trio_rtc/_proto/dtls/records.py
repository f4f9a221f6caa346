"""The record layer: the keys of each epoch, and datagrams cut into records (RFC 9147 4).

A record is dropped and counted if it is malformed, forged or replayed, or if the keys of its epoch
have been discarded.
"""

from collections import deque
from typing import NamedTuple, TypeAlias

from ..._model.drops import Drops
from .record12 import HEADER, SEQUENCE_BITS, PlainWriter, Reader12, Writer12
from .record13 import (
    EPOCH_BITS,
    HANDSHAKE_EPOCH,
    HAS_LENGTH,
    LONG_SEQUENCE,
    UNIFIED,
    UNIFIED_MASK,
    Reader13,
    Writer13,
)
from .wire import ACK, APPLICATION_DATA, CHANGE_CIPHER_SPEC, Alert, AlertError

Reader: TypeAlias = Reader12 | Reader13
Writer: TypeAlias = Writer12 | Writer13

# During the handshake, a record may arrive before the message that its keys are derived from. These
# bound the records that are held until then.
MAX_HELD_RECORDS = 32
MAX_HELD_RECORD_SIZE = 2048
# How many records may fail authentication under one key (RFC 9147 4.5.3).
FORGERY_LIMIT = 2**36

_DTLS_MAJOR_VERSION = 0xFE


class Record(NamedTuple):
    """A record with its protection removed. Those of epoch 0 are not authenticated."""

    content_type: int
    epoch: int
    sequence: int
    content: bytes


class Inbound:
    """The receiving half of the record layer. It keeps the keys of the two newest epochs."""

    __slots__ = ("_held", "_previous", "authenticated", "drops", "newest")

    def __init__(self) -> None:
        self.newest: Reader | None = None
        self._previous: Reader | None = None
        # This becomes None when the handshake ends, and no record is held after that.
        self._held: list[bytes] | None = []
        self.authenticated = False  # True once any protected record has been opened.
        self.drops = Drops()

    def install(self, reader: Reader) -> None:
        self._previous, self.newest = self.newest, reader

    def forget_handshake_keys(self) -> None:
        if self._previous is not None and self._previous.epoch == HANDSHAKE_EPOCH:
            self._previous = None

    def forget_all(self) -> None:
        self.newest = self._previous = self._held = None

    def release_held(self, queue: deque[bytes], *, last_time: bool) -> None:
        """Put the records that waited for keys at the front of the queue."""
        if self._held is not None:
            queue.extendleft(reversed(self._held))
            self._held = None if last_time else []

    def split(self, datagram: bytes) -> deque[bytes]:
        """Cut a datagram into records. A malformed remainder counts as one dropped record."""
        records: deque[bytes] = deque()
        start = 0
        while start < len(datagram) or not records:
            end = _end_of_record(datagram, start)
            if end is None or end > len(datagram):
                self.drops.add("malformed")
                break
            records.append(datagram[start:end])
            start = end
        return records

    def open(self, data: bytes) -> Record | None:
        """Open one of the records from `split`. Return None if it is held or dropped."""
        unified = data[0] & UNIFIED_MASK == UNIFIED
        if unified:
            epoch = data[0] & EPOCH_BITS
        else:
            content_type, _, number, _ = HEADER.unpack_from(data)
            epoch = number >> SEQUENCE_BITS
            if epoch == 0:
                return Record(content_type, 0, number, data[HEADER.size :])
            if content_type == APPLICATION_DATA and self._held is not None:
                # In 1.2, data has the same keys as the Finished, so we might be able to open it
                # already. It must still wait until the Finished has been checked.
                self._hold(data)
                return None
        for reader in (self.newest, self._previous):
            if unified and isinstance(reader, Reader13) and reader.epoch & EPOCH_BITS == epoch:
                return self._open_with(reader, data)
            if not unified and isinstance(reader, Reader12) and reader.epoch == epoch:
                return self._open_with(reader, data)
        self._hold(data)
        return None

    def _open_with(self, reader: Reader, data: bytes) -> Record | None:
        forgeries, opened = reader.forgeries, reader.open(data)
        if opened is not None:
            self.authenticated = True
            return Record(opened[0], reader.epoch, opened[1], opened[2])
        self.drops.add("unauthentic" if reader.forgeries > forgeries else "duplicate")
        if reader.forgeries >= FORGERY_LIMIT:
            raise AlertError(Alert.BAD_RECORD_MAC, "too many forged records were received")
        return None

    def _hold(self, data: bytes) -> None:
        if self._held is None or len(data) > MAX_HELD_RECORD_SIZE:
            self.drops.add("unexpected" if self._held is None else "too-large")
            return
        self._held.append(data)
        if len(self._held) > MAX_HELD_RECORDS:
            del self._held[0]
            self.drops.add("too-early")


def _end_of_record(datagram: bytes, start: int) -> int | None:
    header = datagram[start : start + HEADER.size]
    if len(header) < HEADER.size:  # A record with a unified header is longer than this too.
        return None
    first = header[0]
    if first & UNIFIED_MASK == UNIFIED:
        if not first & HAS_LENGTH:
            return len(datagram)
        size = 5 if first & LONG_SEQUENCE else 4
    elif CHANGE_CIPHER_SPEC <= first <= ACK and header[1] == _DTLS_MAJOR_VERSION:
        size = HEADER.size
    else:
        return None
    return start + size + int.from_bytes(header[size - 2 : size])


class Outbound:
    """The sending half of the record layer: the epoch and the writer for new records.

    A flight keeps the writers that it was built with, so it is retransmitted in its own epochs.
    """

    __slots__ = ("epoch", "writer")

    def __init__(self) -> None:
        self.epoch = 0
        self.writer: PlainWriter | Writer = PlainWriter()

    def install(self, writer: Writer) -> None:
        self.epoch = writer.epoch
        self.writer = writer

    def forget_all(self) -> None:
        self.epoch = 0
        self.writer = PlainWriter()
