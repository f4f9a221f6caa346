"""Reads whatever FFmpeg can open, and decides which streams can be sent as they are."""

import re
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, TypeVar, cast

import av
from av.bitstream import BitStreamFilterContext
from av.container import Flags, InputContainer
from av.stream import Disposition, Stream

from ..._log import get_logger
from ..._model.codecs import find_format, h264_profile, same_format
from ..._model.media import Codec, EncodedFrame
from ..._proto.payload import PayloadError
from ..._proto.payload.audio import OPUS_CLOCK_RATE, opus_samples
from .._containers.bitstreams import configuration, has_units
from .._errors import MediaFileError
from .._ogg import is_plain_opus
from .codecs import find_names
from .viewing import Viewing

logger = get_logger("trio_rtc.media")

_Frame = TypeVar("_Frame", av.AudioFrame, av.VideoFrame)

TIMEOUT = 20.0  # seconds for FFmpeg to open a source, or to read a packet
_MAX_OPUS_SIZE = 1000  # bytes: what surely fits in one RTP packet
_TELEPHONE_PACKET_SIZE, _TELEPHONE_BYTE_RATE = 160, 8000  # G.711 and G.722 alike
_DEFAULT_FRAME_TIME = 0.04
_TICK = Fraction(1, 90_000)
_BROWSER_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
# For each profile of H.264, the negotiated ones that include it, best first. No encoder uses the
# tools that set Baseline apart, and a stream with B-frames or interlacing is never sent as it is.
_HIGH = "6400", "640c", "6e00", "7a00", "f400"
_H264_PROFILES = {
    "Constrained Baseline": ("constrained-baseline", "baseline", "main", *_HIGH),
    "Baseline": ("baseline", "constrained-baseline", "main", *_HIGH),
    "Main": ("main", *_HIGH),
    "High": _HIGH,
}
_NOT_FOR_PLAYING = Disposition.attached_pic | Disposition.timed_thumbnails
_START_CODES = b"\0\0\1", b"\0\0\0\1"
_TIMESTAMPS_MAY_JUMP = 0x0200  # AVFMT_TS_DISCONT
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")


def _reason(error: av.FFmpegError) -> str | None:
    return f"nothing came for {TIMEOUT:g} s" if isinstance(error, av.ExitError) else error.strerror


def _context_of(stream: Stream) -> av.CodecContext:
    context = stream.codec_context
    assert context is not None  # a stream that FFmpeg can't decode is never chosen
    return context


def _find_codec(context: av.CodecContext, accepted: Sequence[Codec]) -> Codec | None:
    """The negotiated codec under which this stream can be sent as it is."""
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
            return codec if context.channels <= 2 and is_plain_opus(context.extradata) else None
        return codec if (context.channels, context.sample_rate) == (1, names.sample_rate) else None
    assert isinstance(context, av.VideoCodecContext)
    # Browsers show frames in the order that they come, so B-frames would stutter.
    if context.has_b_frames or context.pix_fmt not in _BROWSER_PIXEL_FORMATS:
        return None
    candidates = [codec for codec, _ in matches]
    basic = Codec(codec.mime_type, codec.clock_rate)
    if names.canonical == "h264":
        profiles = _H264_PROFILES.get(context.profile or "", ())
        candidates = [c for c in candidates if c.parameters.get("packetization-mode") == "1"]
        return next((c for name in profiles for c in candidates if h264_profile(c) == name), None)
    if names.canonical == "vp9":  # Its other profiles don't include the first.
        return next((each for each in candidates if same_format(basic, each)), None)
    index = find_format(basic, candidates)
    return None if index is None or context.profile == "Rext" else candidates[index]


def _seconds(ticks: int | None, unit: Fraction | None) -> float | None:
    return None if ticks is None or not unit else float(ticks * unit)


class SourceStream:
    """One audio or video stream of a source.

    While ``codec`` is set, the peer accepts the stream as it is, and `unwrap` turns its packets
    into encoded frames. Otherwise they have to be decoded, and then encoded again.
    """

    def __init__(self, stream: Stream, accepted: Sequence[Codec]) -> None:
        original = _context_of(stream)
        self.kind: str = stream.type
        self.codec = _find_codec(original, accepted)
        self.channels: Literal[1, 2] = 1
        self.start = _seconds(stream.start_time, stream.time_base)
        self._time_base = stream.time_base or _TICK
        self._accepted = accepted
        self._name = original.codec.canonical_name
        self._extradata = original.extradata or b""
        self._original = original
        self._next_time = 0.0
        self._remainder = b""
        self._frame_time = _DEFAULT_FRAME_TIME
        self._filter: BitStreamFilterContext | None = None
        self._configuration: Hashable = None
        if isinstance(stream, av.VideoStream):
            self._viewing = Viewing(stream)
            if rate := stream.guessed_rate:
                self._frame_time = float(1 / rate)
        elif cast(av.AudioCodecContext, original).channels != 1:
            self.channels = 2
        has_lengths = self._extradata and not self._extradata.startswith(_START_CODES)
        if self.codec is not None and has_units(self.codec) and has_lengths:
            self._filter = BitStreamFilterContext(f"{self._name}_mp4toannexb", stream)

    def unwrap(self, packet: "av.Packet[Any]") -> list[tuple[float, float, EncodedFrame]] | None:
        """Return the time, duration and frame of each frame in a packet.

        Return None if the packet can't be sent as it is, so that the stream needs transcoding.
        A video keyframe may be decoded to find that out.
        """
        if packet.is_discard:
            # An edit list leaves it out. But pictures that it doesn't leave out may need it.
            return None if self.kind == "video" and packet.is_keyframe else []
        time = self._time_of(packet)
        try:
            if self.kind == "video":
                data = self._unwrap_video(packet)
                if packet.is_keyframe and not self._can_go_on(packet, data):
                    return None
                pieces = [(_seconds(packet.duration, packet.time_base) or self._frame_time, data)]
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

    def decode_audio(
        self, packet: "av.Packet[Any] | None"
    ) -> list[tuple[float, float, av.AudioFrame]]:
        frames = cast(list[av.AudioFrame], self._decode(packet))
        return [self._timed(frame, frame.samples / frame.sample_rate) for frame in frames]

    def decode_video(
        self, packet: "av.Packet[Any] | None"
    ) -> list[tuple[float, float, av.VideoFrame]]:
        frames: list[av.VideoFrame] = []
        try:
            for frame in cast(list[av.VideoFrame], self._decode(packet)):
                frames += self._viewing.prepare(frame)
            if packet is None:
                frames += self._viewing.drain()
        except av.FFmpegError as error:
            logger.debug("a picture of the source could not be filtered: %s", error)
        return [
            self._timed(frame, _seconds(frame.duration, frame.time_base) or self._frame_time)
            for frame in frames
        ]

    def _decode(self, packet: "av.Packet[Any] | None") -> list[av.AudioFrame] | list[av.VideoFrame]:
        assert isinstance(self._original, av.AudioCodecContext | av.VideoCodecContext)
        try:
            frames = self._original.decode(packet)
        except av.FFmpegError as error:
            logger.debug("a packet of the source could not be decoded: %s", error)
            return []
        for frame in frames:
            frame.time_base = self._time_base  # PyAV 18.0 gives the last ones none.
        return frames

    def _time_of(self, item: "av.Packet[Any] | av.AudioFrame | av.VideoFrame") -> float:
        """Some containers, such as AVI, tell only when a picture is decoded."""
        time = _seconds(item.dts if item.pts is None else item.pts, item.time_base)
        return self._next_time if time is None else time

    def _timed(self, frame: _Frame, duration: float) -> tuple[float, float, _Frame]:
        time = self._time_of(frame)
        self._next_time = time + duration
        frame.pts, frame.time_base = round(time / _TICK), _TICK
        return time, duration, frame

    def _cut_telephone_audio(self, data: bytes) -> list[tuple[float, bytes]]:
        data, size = self._remainder + data, _TELEPHONE_PACKET_SIZE
        whole = len(data) - len(data) % size
        self._remainder = data[whole:]
        return [(size / _TELEPHONE_BYTE_RATE, data[at : at + size]) for at in range(0, whole, size)]

    def _unwrap_video(self, packet: "av.Packet[Any]") -> bytes:
        assert self.codec is not None
        data = bytes(packet)
        if self._filter is not None:
            copy = av.Packet(data)  # The filter empties the packet that it is given.
            if packet.has_sidedata("new_extradata"):
                copy.set_sidedata(packet.get_sidedata("new_extradata"))
            return b"".join([bytes(part) for part in self._filter.filter(copy)])
        # RTSP cameras may give their parameter sets only once, out of band.
        if packet.is_keyframe and has_units(self.codec) and not configuration(self.codec, data):
            return self._extradata + data
        return data

    def _can_go_on(self, keyframe: "av.Packet[Any]", data: bytes) -> bool:
        """Look at the first keyframe, and at each that begins a stream with other settings."""
        assert self.codec is not None
        try:
            found = configuration(self.codec, data)
        except PayloadError:  # Only the container took it for a keyframe.
            return True
        if found != self._configuration:
            self._configuration = found
            is_plain = self._viewing.needs_nothing(keyframe)
            self.codec = _find_codec(self._original, self._accepted) if is_plain else None
        return self.codec is not None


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
                # PyAV has FFmpeg guess missing times, which puts B-frames out of order.
                self._container.flags &= ~cast(int, Flags.gen_pts.value)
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
        for stream in sorted(
            container.streams, key=lambda s: Disposition.default not in s.disposition
        ):
            is_cover = stream.disposition & _NOT_FOR_PLAYING
            if stream.type in accepted and stream.codec_context is not None and not is_cover:
                chosen.setdefault(stream.type, stream)
        if not chosen:
            raise MediaFileError(f"{self._name!r} has no {' or '.join(accepted)} to play")
        self.streams = [SourceStream(stream, accepted[kind]) for kind, stream in chosen.items()]
        self.may_jump = bool(container.format.flags & _TIMESTAMPS_MAY_JUMP)
        self._packets = container.demux(*chosen.values())
