"""Joins packets that are already in order into frames.

A video frame ends at a marker bit or when the timestamp changes. After a loss, packets are dropped
until one starts a frame other than the damaged one.

Some senders of H.264 and H.265 set the marker after every slice. So their first keyframe is held
until the next packet shows whether it had ended. If it had not, every frame is held in that way.
"""

from typing import Literal

from ..._model.drops import DropReason, Drops
from ..._model.media import Codec, EncodedFrame, RtpPacket, received_frame
from ..serial import UINT32, serial_difference
from .audio import is_filler
from .base import PayloadError, PayloadFormat
from .formats import format_for
from .nal import NalFormat

MAX_FRAME_PACKETS = 8192  # about 9 MB, several times a 4K keyframe
_FRAME_WORK = 16  # A frame costs as much as this many NAL units or OBUs.

_NO_PARAMETERS = "the keyframes come without parameter sets (SPS and PPS), and the SDP names none"


class FrameAssembler:
    __slots__ = (
        "_codec",
        "_damaged_timestamp",
        "_follows_gap",
        "_format",
        "_is_filler",
        "_key_begun",
        "_last",
        "_marked",
        "_markers",
        "_payloads",
        "_restarted",
        "_seeking",
        "_slices",
        "_timestamp",
        "damaged_keyframes",
        "drops",
        "fault",
        "keyframes",
        "needs_keyframe",
        "work",
    )

    def __init__(self) -> None:
        self.drops = Drops()
        self.work = 0  # done so far, in NAL units or OBUs
        self.needs_keyframe = False
        self.keyframes = 0  # those that a decoder can start at
        self.damaged_keyframes = 0  # since the last of those
        self.fault: str | None = None  # what was last wrong since such a keyframe, other than loss
        self._codec: Codec | None = None
        self._format: PayloadFormat | None = None
        self._is_filler = False
        self._payloads: list[bytes] = []
        self._last: RtpPacket | None = None  # of the frame in progress
        self._timestamp: int | None = None  # of the latest frame, unwrapped
        self._damaged_timestamp: int | None = None
        self._marked: int | None = None  # the last packet's timestamp, if it had the marker
        self._markers: Literal["right", "unproven", "early", "absent"] = "right"
        self._slices, self._key_begun = 0, False  # in the frame in progress, unless "right"
        self._seeking = True  # packets are dropped until one starts a frame
        self._follows_gap = False
        self._restarted = True  # no frame of this source and codec has been delivered

    @property
    def in_keyframe(self) -> bool:
        """Whether the frame in progress is a keyframe."""
        form = self._format
        return form is not None and any(map(form.starts_keyframe, self._payloads[:2]))

    @property
    def count(self) -> int:
        """The packets of the frame in progress."""
        return len(self._payloads)

    @property
    def may_have_ended(self) -> bool:
        """Whether a frame is held only because its marker is in doubt."""
        return self._last is not None and self._last.marker

    def add(self, packet: RtpPacket, frames: list[EncodedFrame]) -> None:
        """Take the next packet, and append the frames that it completes."""
        if not packet.payload:
            return
        last = self._last
        if last is not None and last.timestamp != packet.timestamp:
            self._end_unmarked(last, packet, frames)
        elif packet.timestamp == self._marked:
            self._follow_marker(packet, frames)
        self._marked = packet.timestamp if packet.marker else None
        if packet.codec is not self._codec:
            self._change_codec(packet.codec)
        payload_format = self._format
        if payload_format is None:
            self.drops.add("unsupported-codec", not self._is_filler)
            return
        if self._seeking:
            damaged = packet.timestamp == self._damaged_timestamp
            if damaged or not payload_format.starts_frame(packet.payload):
                self.drops.add("incomplete-frame")
                self.work += len(packet.payload) // _FRAME_WORK
                self.note_loss()
                return
            self._seeking = False
            self._damaged_timestamp = None
        if self._markers != "right" and isinstance(payload_format, NalFormat):
            self._note_slices(payload_format, packet.payload)
        self._payloads.append(packet.payload)
        self._last = packet
        if not payload_format.is_video or (packet.marker and self._trusts_marker()):
            self._finish(packet, frames)
        elif len(self._payloads) >= MAX_FRAME_PACKETS:
            self.fault = f"a frame has over {MAX_FRAME_PACKETS} packets"
            self.note_loss("too-large")

    def room_after(self, packet: RtpPacket) -> int:
        """How many more payloads of this unmarked packet's frame `add` would only append."""
        is_plain = packet is self._last and self._markers == "right"
        return MAX_FRAME_PACKETS - 1 - len(self._payloads) if is_plain else 0

    def extend(self, payloads: list[bytes]) -> None:
        self._payloads += payloads

    def note_late(self, packet: RtpPacket) -> None:
        """Its turn has passed, but it may hold the only copy of the stream's parameter sets."""
        if self._format is not None and packet.codec == self._codec:
            self._format.note_late(packet.payload)

    def settle(self, frames: list[EncodedFrame], *, ended: bool) -> None:
        """Nothing has come for a while, or the stream has ``ended``."""
        if (last := self._last) and (last.marker or (ended and self._markers == "absent")):
            self._finish(last, frames)

    def settle_before_gap(self, following: RtpPacket, frames: list[EncodedFrame]) -> None:
        """Packets are missing before this one. Keep a held frame that they are likely not of."""
        if self._markers != "early" and self._last and self._last.timestamp != following.timestamp:
            self.settle(frames, ended=False)

    def _end_unmarked(
        self, last: RtpPacket, following: RtpPacket, frames: list[EncodedFrame]
    ) -> None:
        """A router that changes source in mid-frame leaves no gap in the numbers to show it.

        So a frame that has no marker and is followed by a keyframe has been cut off, unless that
        keeps happening. A cut in H.264 or H.265 shows in the fragments.
        """
        form = self._format
        assert form is not None
        doubtful = self._markers != "absent" and not isinstance(form, NalFormat)
        if doubtful and form.starts_keyframe(following.payload):
            self._markers = "unproven" if self._markers == "right" else "absent"
            self.note_loss()
        else:
            self._finish(last, frames)

    def _trusts_marker(self) -> bool:
        form = self._format
        if not isinstance(form, NalFormat):
            return True
        if self._markers == "early" or not form.ends_unit(self._payloads[-1]):
            return False
        if self._markers == "right":
            return True
        return self._slices > 1 or not self._key_begun

    def _note_slices(self, form: NalFormat, payload: bytes) -> None:
        if not self._payloads:
            self._slices, self._key_begun = 0, False
        if self._markers != "early" and self._slices < 2:
            self._slices += form.begins_slice(payload)
            self._key_begun = self._key_begun or form.starts_keyframe(payload)
            self.work += 1 if form.slice_kind(payload) >= 0 else len(payload) // 3

    def _follow_marker(self, packet: RtpPacket, frames: list[EncodedFrame]) -> None:
        """Take note of a packet that has the timestamp of the marked one before it."""
        form, last = self._format, self._last
        if not isinstance(form, NalFormat):
            return
        if form.continues_picture(packet.payload):
            self._markers = "early"
            if last is None:  # The start of its picture has been passed on as if it were all.
                self.note_loss()
                self._damaged_timestamp = packet.timestamp
        elif last is not None and form.starts_frame(packet.payload):
            self._finish(last, frames)

    def note_loss(self, reason: DropReason = "incomplete-frame") -> None:
        """Record that packets are missing at this point, and discard the frame in progress."""
        if self._last is not None:
            self._damaged_timestamp = self._last.timestamp
            self.damaged_keyframes += self.in_keyframe
            self.drops.add(reason, len(self._payloads))
            self._payloads, self._last = [], None
        self._seeking = self._follows_gap = True
        self._marked = None
        self.needs_keyframe = self._format is not None and self._format.is_video

    def restart(self) -> None:
        """Prepare for another stream, whose timestamps are unrelated to those so far."""
        self.note_loss()
        self._damaged_timestamp = None
        self.needs_keyframe = False
        self._restarted, self._markers = True, "unproven"

    def _change_codec(self, codec: Codec | None) -> None:
        previous, self._codec = self._codec, codec
        if codec == previous:
            return
        if self._last is not None:
            self.note_loss()
        self._is_filler = codec is not None and is_filler(codec)
        try:
            self._format = None if codec is None or self._is_filler else format_for(codec)
        except PayloadError:
            self._format = None
        if self._format is not None and self._format.is_video:
            assert codec is not None
            self._format.note_parameters(codec.parameters)
            self._restarted, self._markers = True, "unproven"

    def _finish(self, last: RtpPacket, frames: list[EncodedFrame]) -> None:
        payload_format = self._format
        assert payload_format is not None
        try:
            data = payload_format.depacketize(self._payloads)
        except PayloadError as error:
            self.fault = str(error)
            self.note_loss("malformed")
            return
        finally:
            self.work += _FRAME_WORK + payload_format.take_units()
        self._payloads, self._last = [], None
        if not data:
            return
        keyframe = payload_format.is_keyframe(data)
        if not last.marker and self._markers != "early":
            self._markers = "absent"
        elif keyframe and self._markers != "early":
            self._markers = "right"
        if keyframe:
            self.needs_keyframe = not payload_format.has_parameters
            self.keyframes += not self.needs_keyframe
            self.damaged_keyframes = 0
            self.fault = _NO_PARAMETERS if self.needs_keyframe else None
            keyframe = not (self.needs_keyframe and self._follows_gap)  # Its sets were lost.
        elif self._restarted or self._follows_gap:
            self.needs_keyframe = self._follows_gap = True
        timestamp = self._unwrap(last.timestamp)
        frames.append(received_frame(data, timestamp, keyframe, self._follows_gap, last))
        self._follows_gap = self._restarted = False

    def _unwrap(self, timestamp: int) -> int:
        if self._timestamp is not None:
            # B-frames step back a little. A new stream always counts as later.
            step = serial_difference(timestamp, self._timestamp, UINT32)
            timestamp = self._timestamp + (step % UINT32 if self._restarted else step)
        self._timestamp = timestamp
        return timestamp
