"""Gives frames their place in a recording, whatever their timestamps do."""

from .._model.media import EncodedFrame
from .._proto.payload.audio import OPUS_CLOCK_RATE, opus_samples

# A timestamp that steps further than these, in seconds, belongs to a new stream.
_MAX_STEP_BACK = 1.0  # B-frames
# How far the timeline may run ahead of the time since the first frame arrived. This keeps a peer
# from making us fill a gap of hours.
_MAX_LEAD = 10.0
_MAX_STEP = 3600.0  # when arrival times are unknown

_DEFAULT_STEP = 0.02
_LONGEST_FRAME = 0.12  # of Opus; a step up to this is never a jump

_OPUS_CODE, _OPUS_STEREO = 0x03, 0x04
_SHORTEST_OPUS_FRAME = 28 << 3  # RFC 6716 3.1: full-band CELT, 2.5 ms
_OPUS_SILENCE = b"\xf8\xff\xfe"  # 20 ms of CELT with its silence flag set (RFC 6716 4.3)


class Timeline:
    """Converts one stream's timestamps to seconds since its first frame.

    A pause keeps its length. After a jump in the timestamps, or a change of rid or clock rate, the
    timeline carries on from the last frame by the time between the two arrivals, or by 20 ms if
    that is shorter or unknown.
    """

    def __init__(self) -> None:
        self._last: EncodedFrame | None = None
        self._clock_rate = 1
        self._origin = 0  # the timestamp at _origin_time
        self._origin_time = 0.0
        self._first_arrival: float | None = None

    def _time_of(self, frame: EncodedFrame) -> float:
        return self._origin_time + (frame.timestamp - self._origin) / self._clock_rate

    def place(self, frame: EncodedFrame, clock_rate: int) -> float:
        last, self._last = self._last, frame
        if last is not None:
            step = (frame.timestamp - last.timestamp) / clock_rate
            elapsed, longest = _DEFAULT_STEP, _MAX_STEP
            if frame.received_at is not None and last.received_at is not None:
                if self._first_arrival is None:
                    self._first_arrival = last.received_at - self._time_of(last)
                elapsed = max(frame.received_at - last.received_at, _DEFAULT_STEP)
                latest = frame.received_at - self._first_arrival + _MAX_LEAD
                longest = max(latest - self._time_of(last), _LONGEST_FRAME)
            same_source = frame.rid == last.rid and clock_rate == self._clock_rate
            if same_source and -_MAX_STEP_BACK <= step <= longest:
                return self._time_of(frame)
            self._origin_time = self._time_of(last) + elapsed
        self._origin, self._clock_rate = frame.timestamp, clock_rate
        return self._origin_time


class OpusSequence:
    """Keeps Opus packets back to back, as containers need, by filling gaps (RFC 7845 4.1)."""

    def __init__(self) -> None:
        self._position = 0  # in samples
        self._toc: int | None = None

    def add(self, packet: bytes, time: float) -> list[bytes]:
        """Return fillers for any gap before ``time``, followed by the packet.

        The result is empty if the packet lies wholly within what has already been stored.
        """
        samples = opus_samples(packet)
        gap = round(time * OPUS_CLOCK_RATE) - self._position
        if gap <= -samples:
            return []
        toc = (packet[0] if self._toc is None else self._toc) & ~_OPUS_CODE
        packets: list[bytes] = []
        # A lone TOC byte is a frame of no bytes, which asks the decoder to conceal a loss.
        for filler in (bytes((toc,)), bytes((_SHORTEST_OPUS_FRAME | toc & _OPUS_STEREO,))):
            count, gap = divmod(max(gap, 0), opus_samples(filler))
            packets += [filler] * count
            self._position += count * opus_samples(filler)
        self._position += samples
        self._toc = packet[0]
        return [*packets, packet]

    def pad(self, time: float) -> list[bytes]:
        """Return silence that reaches up to ``time``."""
        length = opus_samples(_OPUS_SILENCE)
        count = max(0, round(time * OPUS_CLOCK_RATE) - self._position) // length
        if count:
            self._position, self._toc = self._position + count * length, _OPUS_SILENCE[0]
        return [_OPUS_SILENCE] * count
