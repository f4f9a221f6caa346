"""Makes one continuous RTP stream out of packets and frames from changing sources.

A *run* is a stretch of forwarded packets from one source, which is known by its SSRC and rid. When
a run begins, we choose offsets for its sequence numbers, timestamps, picture ids and TL0PICIDX, so
that each carries on from the last packet that we sent. The timestamp advances by the time that has
really passed. A new run also begins when a source's sequence numbers jump. Gaps and reordering
within a run are kept, so that the receiver can ask for repair.
"""

import math

from ..._model.media import Codec, EncodedFrame, RtpPacket
from ..serial import UINT16, serial_difference
from .base import MIN_PAYLOAD_SIZE, PayloadError, PayloadFormat, read_picture_id, shift_picture_id
from .bursts import Burst
from .formats import format_class, format_for
from .jitter_buffer import MAX_DROPOUT

# The usual audio packet time. A new source starts at least this long after the last packet, so that
# the two don't overlap.
_AUDIO_STEP = 0.02
# B-frames step back by less than this many seconds, so a larger step back is a new timeline.
_MAX_FRAME_REORDER = 1.0
# A forwarded frame whose timestamp gains this many seconds on the clock is from another peer.
_MAX_FRAME_LEAD = 10.0
# For this many seconds after a switch, late packets of the previous source are still forwarded.
_REPAIR_TIME = 1.0
# After a pause of this many seconds, a lower sequence number has wrapped and is not a late packet.
_MAX_LATENESS = 3.0
# The largest step forward in a timestamp. A much larger one would look like a step back.
_MAX_ELAPSED_TICKS = 1 << 30
# Media that is sent further than this many seconds from its capture is a replay, or is misdated.
_MAX_LAG = 10.0


def _lateness_of(media: RtpPacket | EncodedFrame, now: float) -> float:
    moment = media.received_at if media.captured_at is None else media.captured_at
    return now - moment if moment is not None and -_MAX_LAG < now - moment < _MAX_LAG else 0.0


class _SourceMapping:
    """Offsets from one source's numbers to ours. Sequence numbers here are unwrapped."""

    def __init__(
        self, first: RtpPacket, *, lowest: float, sequence_offset: int, timestamp_offset: int
    ) -> None:
        self.ssrc = first.ssrc
        self.rid = first.rid
        # Older packets are dropped, because the numbers that they would map to are already used.
        self.lowest = lowest
        self.highest = first.sequence_number - 1
        self.sequence_offset = sequence_offset
        self.timestamp_offset = timestamp_offset
        # What `lowest` and `sequence_offset` were until room was last made for other packets.
        self.before_insert: tuple[float, int] = (math.inf, 0)
        self.picture_offset: int | None = None
        self.tl0_offset: int | None = None

    def step_to(self, packet: RtpPacket) -> int:
        return serial_difference(packet.sequence_number, self.highest, UINT16)


class RtpRewriter:
    """Numbers the packets of one outgoing stream.

    The first packet gets the ``sequence_number`` and ``timestamp`` given here. Where one is None, a
    forwarded packet keeps its own.
    """

    __slots__ = (
        "_codec",
        "_first_timestamp",
        "_format",
        "_frame_codec",
        "_frame_format",
        "_frame_offset",
        "_frame_source",
        "_frame_timestamp",
        "_lateness",
        "_next",
        "_picture_id",
        "_previous",
        "_run",
        "_switched_at",
        "_time",
        "_timestamp",
        "_tl0",
    )

    def __init__(self, *, sequence_number: int | None = None, timestamp: int | None = None) -> None:
        self._next = sequence_number  # unwrapped
        self._first_timestamp = timestamp
        self._timestamp: int | None = None  # of the newest output, which began at _time
        self._time = 0.0
        self._lateness = 0.0  # how long before _time that output was captured
        self._picture_id: int | None = None
        self._tl0: int | None = None
        self._run: _SourceMapping | None = None
        self._previous: _SourceMapping | None = None
        self._switched_at = 0.0
        self._codec: Codec | None = None
        self._format: type[PayloadFormat] | None = None  # of _codec, if it is video
        self._frame_codec: Codec | None = None
        self._frame_format: PayloadFormat | None = None
        self._frame_source: tuple[str | None, int] | None = None  # rid and clock rate
        self._frame_timestamp = 0
        self._frame_offset = 0

    def rewrite(self, packet: RtpPacket, codec: Codec, now: float) -> tuple[int, int, bytes] | None:
        """The sequence number, timestamp and payload to send, or None if it comes too late."""
        run = self._run
        if run is None or packet.ssrc != run.ssrc or packet.rid != run.rid:
            run = self._run_for(packet, codec, now)
        if (step := packet.sequence_number - run.highest & 0xFFFF) != 1:  # It nearly always is.
            step = run.step_to(packet)
        if not 0 < step <= MAX_DROPOUT and (
            abs(step) > MAX_DROPOUT or now - self._time > _MAX_LATENESS
        ):
            run, step = self._begin_run(packet, codec, now), 1
        number = run.highest + step
        offset = run.sequence_offset
        if number < run.lowest:
            lowest, offset = run.before_insert
            if number < lowest:
                return None
        timestamp = (packet.timestamp + run.timestamp_offset) & 0xFFFF_FFFF
        if step > 0:
            run.highest = number
            self._next = number + offset + 1
            if timestamp != self._timestamp:
                self._timestamp, self._time = timestamp, now
                self._lateness = _lateness_of(packet, now)
        if codec is not self._codec:
            found = format_class(codec)
            self._codec, self._format = codec, found if found and found.is_video else None
        payload = packet.payload
        if self._format is not None:
            payload = self._renumber(run, self._format, payload, step > 0)
        return (number + offset) & 0xFFFF, timestamp, payload

    def rewrite_burst(
        self, burst: Burst, codec: Codec, now: float
    ) -> tuple[int, int, list[bytes]] | None:
        """What `packetize` would give. None, and nothing done, unless it continues the run."""
        run, first, payloads = self._run, burst.packets[0], burst.payloads
        if (
            run is None
            or first.sequence_number - run.highest & 0xFFFF != 1
            or first.ssrc != run.ssrc
            or first.rid != run.rid
            or codec is not self._codec
        ):
            return None
        number = run.highest + 1 + run.sequence_offset
        run.highest += len(payloads)
        self._next = number + len(payloads)
        timestamp = (first.timestamp + run.timestamp_offset) & 0xFFFF_FFFF
        if timestamp != self._timestamp:
            self._timestamp, self._time, self._lateness = timestamp, now, _lateness_of(first, now)
        picture_id, tl0 = burst.picture_id, burst.tl0
        if (picture_id is None or run.picture_offset == 0) and (tl0 is None or run.tl0_offset == 0):
            if picture_id is not None:
                self._picture_id = picture_id
            if tl0 is not None:
                self._tl0 = tl0
        elif (form := self._format) is not None:
            payloads = [self._renumber(run, form, each, True) for each in payloads]
        return number & 0xFFFF, timestamp, payloads

    def packetize(
        self, frame: EncodedFrame, codec: Codec, max_size: int, now: float
    ) -> tuple[int, int, list[bytes]]:
        """A frame's first sequence number, its timestamp and its payloads."""
        if max_size < MIN_PAYLOAD_SIZE:
            raise PayloadError(f"a payload needs room for {MIN_PAYLOAD_SIZE} bytes, not {max_size}")
        payload_format = self._frame_format
        if payload_format is None or not (codec is self._frame_codec or codec == self._frame_codec):
            payload_format = format_for(codec)
            if frame.codec is not None:
                payload_format.note_parameters(frame.codec.parameters)
        picture_id = 0 if self._picture_id is None else (self._picture_id + 1) & 0x7FFF
        payloads = payload_format.packetize(frame.data, max_size, picture_id)
        self._frame_codec, self._frame_format = codec, payload_format
        first = self._next or 0
        if not payloads:
            return first & 0xFFFF, self.timestamp_at(now, codec.clock_rate), payloads
        source = frame.rid, codec.clock_rate
        step = frame.timestamp - self._frame_timestamp
        reorder = _MAX_FRAME_REORDER * codec.clock_rate if payload_format.is_video else 0
        # A frame has no SSRC, so only its timestamp can show that the source has changed.
        leaps = frame.received_at is not None and (
            step > (now - self._time + _MAX_FRAME_LEAD) * codec.clock_rate
        )
        if leaps or source != self._frame_source or not -reorder <= step <= _MAX_ELAPSED_TICKS:
            self._begin_frames(source, frame.timestamp, codec, now)
        self._frame_timestamp = frame.timestamp
        self._timestamp, self._time = (frame.timestamp + self._frame_offset) & 0xFFFF_FFFF, now
        self._lateness = _lateness_of(frame, now)
        self._next = first + len(payloads)
        self._picture_id = picture_id
        return first & 0xFFFF, self._timestamp, payloads

    def number_sound(self, timestamp: int, codec: Codec, now: float) -> tuple[int, int]:
        """What `packetize` would give a frame of our own audio: its number and its timestamp."""
        source = None, codec.clock_rate
        step = timestamp - self._frame_timestamp
        if source != self._frame_source or not 0 <= step <= _MAX_ELAPSED_TICKS:
            self._begin_frames(source, timestamp, codec, now)
        number = self._next or 0
        self._next, self._frame_timestamp, self._time = number + 1, timestamp, now
        self._lateness = 0.0
        self._timestamp = timestamp = (timestamp + self._frame_offset) & 0xFFFF_FFFF
        return number & 0xFFFF, timestamp

    def _begin_frames(
        self, source: tuple[str | None, int], timestamp: int, codec: Codec, now: float
    ) -> None:
        self._frame_source = source
        self._frame_offset = self._offset_after_last(timestamp, codec, now)
        if self._run is not None:
            self._previous, self._run, self._switched_at = self._run, None, now

    def end_run(self) -> None:
        """Have the next packet begin a run, even if it is of the same source or was sent before."""
        self._run = self._previous = None

    def insert(self) -> int:
        """Reserve the next sequence number for a packet that the caller makes, such as DTMF."""
        number = self._next or 0
        self._next = number + 1
        if (run := self._run) is not None:
            run.sequence_offset += 1
            run.lowest, run.before_insert = run.highest + 1.0, (math.inf, 0)
        return number & 0xFFFF

    def is_newest(self, sequence_number: int) -> bool:
        return self._next is not None and (self._next - 1) & 0xFFFF == sequence_number

    def insert_before_newest(self) -> None:
        """Move the packet that was just rewritten on by one, to free its number for another."""
        run = self._run
        assert run is not None and self._next is not None
        if run.lowest != run.highest:
            run.before_insert, run.lowest = (run.lowest, run.sequence_offset), float(run.highest)
        run.sequence_offset += 1
        self._next += 1

    def timestamp_at(self, now: float, clock_rate: int) -> int:
        """The RTP timestamp for ``now``. If nothing has been sent, this starts the clock."""
        if self._timestamp is None:
            self._timestamp, self._time = self._first_timestamp or 0, now
        return (self._timestamp + round((now - self._time) * clock_rate)) & 0xFFFF_FFFF

    def timestamp_to_report(self, now: float, clock_rate: int) -> int:
        """The timestamp of what the source captures ``now``, however late that will be sent."""
        return self.timestamp_at(now + self._lateness, clock_rate)

    def _offset_after_last(self, timestamp: int, codec: Codec, now: float) -> int:
        if self._timestamp is None:
            return 0 if self._first_timestamp is None else self._first_timestamp - timestamp
        elapsed = now - self._time
        if codec.mime_type.lower().startswith("audio/"):
            elapsed = max(elapsed, _AUDIO_STEP)
        ticks = min(max(1, round(elapsed * codec.clock_rate)), _MAX_ELAPSED_TICKS)
        return self._timestamp + ticks - timestamp

    def _run_for(self, packet: RtpPacket, codec: Codec, now: float) -> _SourceMapping:
        # A late packet from the previous source fills the gap that it left in the output. It does
        # not mean that the application has switched back.
        old = self._previous
        if old is not None and (packet.ssrc, packet.rid) == (old.ssrc, old.rid):
            step = old.step_to(packet)
            if -MAX_DROPOUT <= step <= 0 and now - self._switched_at <= _REPAIR_TIME:
                return old
        return self._begin_run(packet, codec, now)

    def _begin_run(self, packet: RtpPacket, codec: Codec, now: float) -> _SourceMapping:
        number = packet.sequence_number
        self._previous, self._frame_source = self._run or self._previous, None
        self._switched_at = now
        self._run = _SourceMapping(
            packet,
            lowest=-math.inf if self._timestamp is None else number,
            sequence_offset=0 if self._next is None else self._next - number,
            timestamp_offset=self._offset_after_last(packet.timestamp, codec, now),
        )
        return self._run

    def _renumber(
        self, run: _SourceMapping, form: type[PayloadFormat], payload: bytes, is_newest: bool
    ) -> bytes:
        picture_at, tl0_at = form.picture_fields(payload)
        if picture_at:
            payload = self._renumber_picture(run, payload, picture_at, is_newest)
        return self._renumber_tl0(run, payload, tl0_at, is_newest) if tl0_at else payload

    def _renumber_picture(
        self, run: _SourceMapping, payload: bytes, at: int, is_newest: bool
    ) -> bytes:
        is_long, picture_id = payload[at] >= 0x80, read_picture_id(payload, at)
        if run.picture_offset is None:
            last = self._picture_id
            run.picture_offset = 0 if last is None else last + 1 - picture_id
        picture_id = (picture_id + run.picture_offset) & (0x7FFF if is_long else 0x7F)
        if is_newest:
            self._picture_id = picture_id
        return shift_picture_id(payload, at, run.picture_offset) if run.picture_offset else payload

    def _renumber_tl0(self, run: _SourceMapping, payload: bytes, at: int, is_newest: bool) -> bytes:
        if run.tl0_offset is None:
            run.tl0_offset = 0 if self._tl0 is None else self._tl0 + 1 - payload[at]
        index = (payload[at] + run.tl0_offset) & 0xFF
        if is_newest:
            self._tl0 = index
        return payload[:at] + index.to_bytes(1) + payload[at + 1 :] if run.tl0_offset else payload
