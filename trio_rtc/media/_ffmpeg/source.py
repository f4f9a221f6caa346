"""Reads whatever FFmpeg can open, and decides which streams can be sent as they are."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer
from av.stream import Disposition, Stream

from ..._model.codecs import find_format
from ..._model.media import Codec, EncodedFrame
from ..._proto.payload import PayloadError, h264
from ..._proto.payload.audio import OPUS_CLOCK_RATE, opus_samples
from .._errors import MediaFileError
from .codecs import find_names

logger = logging.getLogger("trio_rtc.media")

_Frame = TypeVar("_Frame", av.AudioFrame, av.VideoFrame)

TIMEOUT = 20.0  # seconds for FFmpeg to open a source, or to read a packet
_MAX_OPUS_SIZE = 1000  # bytes: what surely fits in one RTP packet
_TELEPHONE_PACKET_SIZE, _TELEPHONE_BYTE_RATE = 160, 8000  # G.711 and G.722 alike
_DEFAULT_FRAME_TIME = 0.04
_BROWSER_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
_H264_PROFILES = {
    "Constrained Baseline": "42e01f",
    "Baseline": "42001f",
    "Main": "4d001f",
    "High": "64001f",
}
_TIMESTAMPS_MAY_JUMP = 0x0200  # AVFMT_TS_DISCONT
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")


def _reason(error: av.FFmpegError) -> str | None:
    return f"nothing came for {TIMEOUT:g} s" if isinstance(error, av.ExitError) else error.strerror


def _context_of(stream: Stream) -> av.CodecContext:
    context = stream.codec_context
    assert context is not None  # a stream that FFmpeg can't decode is never chosen
    return context


def _find_codec(stream: Stream, accepted: Sequence[Codec]) -> Codec | None:
    """The negotiated codec under which this stream can be sent as it is."""
    context = _context_of(stream)
    matches = [
        (codec, names)
        for codec in accepted
        if (names := find_names(codec)) and names.canonical == context.codec.canonical_name
    ]
    if not matches:
        return None
    codec, names = matches[0]
    if isinstance(context, av.AudioCodecContext):
        if names.canonical == "opus":
            return codec if context.channels <= 2 else None
        return codec if (context.channels, context.sample_rate) == (1, names.sample_rate) else None
    assert isinstance(context, av.VideoCodecContext)
    # Browsers show frames in the order that they come, so B-frames would stutter.
    if context.has_b_frames or context.pix_fmt not in _BROWSER_PIXEL_FORMATS:
        return None
    candidates = [codec for codec, _ in matches]
    if names.canonical != "h264":
        index = find_format(Codec(codec.mime_type, codec.clock_rate), candidates)
        return None if index is None else candidates[index]
    candidates = [c for c in candidates if c.parameters.get("packetization-mode") == "1"]
    profile = {"profile-level-id": _H264_PROFILES.get(context.profile or "", "")}
    index = find_format(Codec(codec.mime_type, codec.clock_rate, parameters=profile), candidates)
    # Browsers decode the High profile under whichever they negotiated.
    return candidates[index or 0] if candidates else None


class SourceStream:
    """One audio or video stream of a source.

    If ``codec`` is set, the peer accepts the stream as it is, and `unwrap` turns its packets into
    encoded frames. Otherwise they have to be decoded, and then encoded again.
    """

    def __init__(self, stream: Stream, accepted: Sequence[Codec]) -> None:
        original = _context_of(stream)
        self.kind: str = stream.type
        self.codec = _find_codec(stream, accepted)
        self.channels: Literal[1, 2] = 1
        self._name = original.codec.canonical_name
        self._extradata = original.extradata or b""
        self._original = original
        self._next_time = 0.0
        self._remainder = b""
        self._frame_time = _DEFAULT_FRAME_TIME
        self._filter: BitStreamFilterContext | None = None
        if isinstance(original, av.AudioCodecContext):
            self.channels = 1 if original.channels == 1 else 2
        elif rate := cast(av.VideoStream, stream).guessed_rate:
            self._frame_time = float(1 / rate)
        if self.codec is not None and self._name == "h264" and self._extradata[:1] == b"\1":
            self._filter = BitStreamFilterContext("h264_mp4toannexb", stream)

    def unwrap(self, packet: "av.Packet[Any]") -> list[tuple[float, float, EncodedFrame]] | None:
        """Return the time, duration and frame of each frame in a packet.

        Return None if the packet can't be sent as it is, so that the stream needs transcoding.
        """
        time = self._next_time
        if packet.pts is not None and packet.time_base is not None:
            time = float(packet.pts * packet.time_base)
        try:
            if self.kind == "video":
                pieces = [(self._frame_time, self._unwrap_video(packet))]
            elif self._name == "opus":
                if packet.size > _MAX_OPUS_SIZE:
                    return None
                pieces = [(opus_samples(bytes(packet)) / OPUS_CLOCK_RATE, bytes(packet))]
            else:
                time -= len(self._remainder) / _TELEPHONE_BYTE_RATE
                pieces = self._cut_telephone_audio(bytes(packet))
        except (PayloadError, av.FFmpegError) as error:
            logger.debug("a packet of the source was left out: %s", error)
            return []
        # Containers round times to the millisecond, but audio timestamps must be exact.
        if self.kind == "audio" and abs(time - self._next_time) < 0.01:
            time = self._next_time
        frames = []
        for duration, data in pieces:
            frames.append((time, duration, EncodedFrame(data=data, timestamp=0, codec=self.codec)))
            time += duration
        self._next_time = time
        return frames

    def decode_audio(self, packet: "av.Packet[Any] | None") -> list[tuple[float, av.AudioFrame]]:
        frames = cast(list[av.AudioFrame], self._decode(packet))
        return [self._timed(frame, frame.samples / frame.sample_rate) for frame in frames]

    def decode_video(self, packet: "av.Packet[Any] | None") -> list[tuple[float, av.VideoFrame]]:
        frames = cast(list[av.VideoFrame], self._decode(packet))
        return [self._timed(frame, self._frame_time) for frame in frames]

    def _decode(self, packet: "av.Packet[Any] | None") -> list[av.AudioFrame] | list[av.VideoFrame]:
        assert isinstance(self._original, av.AudioCodecContext | av.VideoCodecContext)
        try:
            frames = self._original.decode(packet)
        except av.FFmpegError as error:
            logger.debug("a packet of the source could not be decoded: %s", error)
            return []
        return frames

    def _timed(self, frame: _Frame, duration: float) -> tuple[float, _Frame]:
        time = self._next_time if frame.time is None else frame.time
        self._next_time = time + duration
        return time, frame

    def _cut_telephone_audio(self, data: bytes) -> list[tuple[float, bytes]]:
        data, size = self._remainder + data, _TELEPHONE_PACKET_SIZE
        whole = len(data) - len(data) % size
        self._remainder = data[whole:]
        return [(size / _TELEPHONE_BYTE_RATE, data[at : at + size]) for at in range(0, whole, size)]

    def _unwrap_video(self, packet: "av.Packet[Any]") -> bytes:
        is_keyframe = packet.is_keyframe
        if self._filter is not None:
            return b"".join([bytes(part) for part in self._filter.filter(packet)])
        data = bytes(packet)
        if self._name == "h264":
            # RTSP cameras may give their parameter sets only once, out of band.
            units = h264.split_units(data)
            if is_keyframe and not h264.parameter_sets(units):
                return self._extradata + data
        return data


class MediaInput:
    """A file, URL or device that FFmpeg reads.

    ``close`` may be called while another thread is still in ``open`` or ``read``. That thread then
    closes the container when its call ends.
    """

    def __init__(self, location: str) -> None:
        self.streams: list[SourceStream] = []
        self.may_jump = False
        self._location = location
        self._name = _URL_SECRETS.sub("", location) if "://" in location else location
        self._container: InputContainer | None = None
        self._packets: Iterator[av.Packet[Any]] = iter(())
        self._in_use = threading.Lock()
        self._closing = False

    def open(
        self, format: str | None, options: dict[str, str], accepted: Mapping[str, Sequence[Codec]]
    ) -> None:
        try:
            with self._in_use:
                self._container = av.open(
                    self._location, "r", format=format, options=options, timeout=TIMEOUT
                )
                self._choose_streams(self._container, accepted)
        except av.FFmpegError as error:
            # FFmpeg's own error would show the URL's password.
            if isinstance(error, OSError) and not isinstance(error, av.ExitError):
                raise OSError(error.errno, error.strerror, self._name) from None
            raise MediaFileError(f"can't open {self._name!r}: {_reason(error)}") from None
        finally:
            self._close_if_asked()

    def read(self) -> "tuple[str, av.Packet[Any]] | None":
        """The next packet and its kind, or None at the end."""
        try:
            with self._in_use:
                for packet in self._packets:
                    if packet.size and packet.stream is not None:
                        return packet.stream.type, packet
                return None
        except av.FFmpegError as error:
            raise MediaFileError(f"can't read on in {self._name!r}: {_reason(error)}") from None
        finally:
            self._close_if_asked()

    def close(self) -> None:
        self._closing = True
        self._close_if_asked()

    def _close_if_asked(self) -> None:
        if self._closing and self._in_use.acquire(blocking=False):
            try:
                container, self._container, self._packets = self._container, None, iter(())
                if container is not None:
                    container.close()
            finally:
                self._in_use.release()

    def _choose_streams(
        self, container: InputContainer, accepted: Mapping[str, Sequence[Codec]]
    ) -> None:
        chosen: dict[str, Stream] = {}
        for stream in container.streams:
            is_cover = Disposition.attached_pic in stream.disposition
            if stream.type in accepted and stream.codec_context is not None and not is_cover:
                chosen.setdefault(stream.type, stream)
        if not chosen:
            raise MediaFileError(f"{self._name!r} has no {' or '.join(accepted)} to play")
        self.streams = [SourceStream(stream, accepted[kind]) for kind, stream in chosen.items()]
        self.may_jump = bool(container.format.flags & _TIMESTAMPS_MAY_JUMP)
        self._packets = container.demux(*chosen.values())
