"""Says why video that keeps coming, or going, gives no picture."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..._log import get_logger
from ..._model.media import Codec
from ..._proto.payload import PayloadError, vp8
from ..._proto.payload.formats import format_class, picture_size
from ..._proto.serial import UINT32, serial_difference
from .source import Source
from .track_queue import TrackQueue

logger = get_logger("trio_rtc.media")

PATIENCE = 5.0  # seconds
_MAX_REQUEST_GAP = 4.0  # A browser that has no picture asks at least every 3 s.

_SHORTER_INTERVAL = "set the sender's keyframe interval to a second or two"
_NONE_SENT = (
    "and none is sent: answer sender.wait_keyframe_request(), or have the source make a keyframe"
    " (in H.264, an IDR picture) every second or two"
)
_NO_SETS = (
    "and those that are sent lack parameter sets (SPS and PPS): have the source repeat them, or"
    " forward frames instead of packets"
)
_B_FRAMES = (
    "and the video has B-frames, which browsers can't decode: turn them off at the source, or"
    " transcode"
)


class BlankWatch:
    """Watches one incoming track, and warns once. Call `check` every `PATIENCE` seconds."""

    def __init__(self) -> None:
        self.warned = False
        # What was blank at the last check: the layer, its reader, and the keyframes by then.
        self._blank: set[tuple[int, int, int]] = set()

    def check(
        self, mid: str, layers: Iterable[Source], queues: Sequence[TrackQueue], now: float
    ) -> None:
        before, self._blank = self._blank, set()
        for source in layers:
            for queue in queues if now - source.heard_at < PATIENCE / 2 else ():
                if (found := _cause(source, queue)) is None:
                    continue
                keyframes, cause = found
                self._blank.add(key := (source.ssrc, id(queue), keyframes))
                if key in before and not self.warned:
                    self.warned = True
                    logger.warning("video on mid %r gives no picture, because %s", mid, cause)


def _cause(source: Source, queue: TrackQueue) -> tuple[int, str] | None:
    """The count of the reader's keyframes, and why it can't show a picture. None if it can."""
    if queue.paused or queue.closed or queue.mode is None:
        return None
    if format_class(source.codec) is None:
        if queue.mode == "packets":
            return None
        return 0, f"{source.codec.mime_type!r} can't be made into frames: read it as packets"
    if queue.mode == "packets":
        return None if source.has_begun_keyframe else (0, _lack_of_keyframe(source))
    buffer = queue.buffer_of(source.rid)
    if buffer is None or (buffer.keyframes and not buffer.needs_keyframe):
        return None
    if buffer.fault is not None:
        return buffer.keyframes, f"{buffer.fault}: change the sender's settings"
    if buffer.damaged_keyframes > 1:
        return buffer.keyframes, "every keyframe loses packets: lower the sender's bitrate"
    return buffer.keyframes, _lack_of_keyframe(source)


def _lack_of_keyframe(source: Source) -> str:
    if source.feedback.isdisjoint(("pli", "fir")):
        return f"no keyframe has come, and the peer takes no requests: {_SHORTER_INTERVAL}"
    if not source.pli_count:
        return "no keyframe has come, and none was asked for: call track.request_keyframe()"
    return f"no keyframe has come, though we have asked: {_SHORTER_INTERVAL}"


class KeyframeRequests:
    """Warns once of a peer that keeps asking one sender for a keyframe, if the cause is known."""

    def __init__(self) -> None:
        self.unanswered = False
        # When the requests began, when those that are unanswered did, and the latest.
        self._first = self._first_unanswered = self._last = -math.inf
        self._timestamp: int | None = None
        self._reorders = self._warned = False
        self._cause = _NONE_SENT

    def add(self, mid: str | None, now: float) -> None:
        if now - self._last > _MAX_REQUEST_GAP:
            self._first, self.unanswered, self._reorders = now, False, False
        if not self.unanswered:
            self._first_unanswered, self._timestamp = now, None
        self.unanswered, self._last = True, now
        since = self._first if self._reorders else self._first_unanswered
        if now - since >= PATIENCE and not self._warned:
            self._warned = True
            cause = _B_FRAMES if self._reorders else self._cause
            logger.warning("the peer keeps asking for a keyframe on mid %r, %s", mid, cause)

    def note_sent(
        self, codec: Codec, timestamp: int, payloads: Iterable[bytes], *, usable: bool = True
    ) -> None:
        """For what is sent in order, while a request is ``unanswered``.

        A keyframe is not ``usable`` if its parameter sets have never been sent.
        """
        form, before, self._timestamp = format_class(codec), self._timestamp, timestamp
        self._reorders |= before is not None and serial_difference(timestamp, before, UINT32) < 0
        if form is None or any(map(form.starts_key_picture, payloads)):
            self.unanswered, self._cause = not usable, _NONE_SENT if usable else _NO_SETS


class HiddenFrames:
    """Warns once of the hidden frames that one sender is given, at which Chromium freezes."""

    def __init__(self) -> None:
        self._readable = False  # A keyframe has shown that the frames are not encrypted.
        self._warned = False

    def check_frame(self, mid: str | None, codec: Codec, data: bytes) -> None:
        form = format_class(codec)
        if form is not None and form.may_hide and self._can_read(codec, data):
            self._warn_if(form.is_hidden(data), mid)

    def check_vp8_payload(self, mid: str | None, codec: Codec, payload: bytes) -> None:
        head = vp8.Vp8.frame_head(payload)
        if self._can_read(codec, head):
            self._warn_if(not vp8.is_shown(head), mid)

    def _can_read(self, codec: Codec, data: bytes) -> bool:
        if not self._readable:
            with suppress(PayloadError):
                self._readable = bool(picture_size(codec, data))
        return self._readable

    def _warn_if(self, hidden: bool, mid: str | None) -> None:
        if hidden and not self._warned:
            self._warned = True
            logger.warning(
                "Chromium will freeze at this video's hidden frames on mid %r: encode it with"
                " -auto-alt-ref 0, or send it with media.play_frames and the extra 'av', which"
                " transcodes it",
                mid,
            )
