"""Writes timed frames to WebM or MP4, transcoding those that the file can't hold as they are."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy
from av.container import OutputContainer
from av.stream import Stream

from ..._model.media import Codec, EncodedFrame
from ..._proto.payload import PayloadError
from ..._proto.payload.audio import OPUS_CLOCK_RATE, opus_samples
from .._ivf import IvfMuxer
from .._ogg import OPUS
from .._sound.decoding import Decodings
from .._sound.encoding import Encoding, Options
from .._sound.pcm import Resampler, Shape, to_frame
from .._timeline import OpusSequence
from .codecs import find_names
from .decoding import VideoDecoding
from .video_encoding import FileEncoding

_CLOCK_RATE = 90_000
# What each container holds. Anything else is transcoded to the first.
_VIDEO_CODECS = {
    "webm": [Codec(f"video/{name}", _CLOCK_RATE) for name in ("VP8", "VP9", "AV1")],
    "mp4": [Codec(f"video/{name}", _CLOCK_RATE) for name in ("H264", "VP9", "AV1")],
}
_TRANSCODING_BITRATE = 2_500_000
_KEYFRAME_TIME = 5.0  # seconds between transcoded keyframes, for seeking

# The header describes the video, so sound is held until a keyframe comes, for 10 s at most.
MAX_HELD_PACKETS = 500
_BLANK_SIZE = 640, 480
# The duration that every video packet is given. It matters only for the last, since the others last
# until the next. MP4 would hide a last frame that had no duration.
_LAST_FRAME_TIME = _CLOCK_RATE // 30
_MIN_STEP = _CLOCK_RATE // 1000  # WebM counts in milliseconds

# To interleave, FFmpeg holds up to 10 s of one stream while it waits for the other. So video is
# spread out to this rate, or a peer whose timestamps stand still could fill our memory.
MAX_BYTE_RATE = 12_500_000
# For these codecs FFmpeg waits for video without limit, and holds all the audio meanwhile. So in a
# long pause we write an empty video frame, which shows nothing but lets the audio be written.
_AWAITED_CODECS = ("video/VP8", "video/VP9")
_MAX_VIDEO_PAUSE = 10 * _CLOCK_RATE


def _add_video_stream(container: OutputContainer, keyframe: EncodedFrame, codec: Codec) -> Stream:
    # The header needs the pixel format, profile and parameter sets. FFmpeg works them out when it
    # opens a file, so it is shown one with just this frame.
    sample = io.BytesIO()
    IvfMuxer(sample).write(keyframe, codec)
    sample.seek(0)
    with av.open(sample, "r", format="ivf") as probed:
        stream = container.add_stream_from_template(probed.streams.video[0], opaque=True)
    stream.time_base = Fraction(1, _CLOCK_RATE)
    return stream


def _makes_a_header(container: str, keyframe: EncodedFrame, codec: Codec) -> bool:
    """Whether FFmpeg can write the container's header from this keyframe.

    It is tried on a scratch file, since a muxer that has refused a header can't be used again.
    """
    try:
        with av.open(io.BytesIO(), "w", format=container) as scratch:
            _add_video_stream(scratch, keyframe, codec)
            scratch.start_encoding()
    except av.FFmpegError:
        return False
    return True


class _Sound:
    """Turns audio frames of any codec into Opus packets that run from time zero without gaps."""

    def __init__(self) -> None:
        self._sequence = OpusSequence()
        shape = Shape(OPUS_CLOCK_RATE, 1)
        self._decodings = Decodings(shape)
        self._resampler = Resampler(shape)
        self._encoding = Encoding(shape, OPUS, Options(1), 0.02)

    def convert(self, frame: EncodedFrame, time: float) -> list[bytes]:
        if find_names(frame.codec) == find_names(OPUS):
            try:
                return self._sequence.add(frame.data, time)
            except PayloadError:
                return []
        decoding = self._decodings.find(frame.codec)
        if decoding is None or not (length := decoding.length(frame.data)):
            return []
        decoded = to_frame(decoding.decode(frame.data, length, False), decoding.shape)
        samples = self._resampler.convert(decoded)
        end = time + self._resampler.shape.seconds(len(samples))
        return [
            data
            for packet in self._encoding.encode(samples)
            for data in self._sequence.add(packet.data, end - packet.age)
        ]


class _Pictures:
    """Turns video frames of any codec into frames of the one codec that the file has.

    The first usable keyframe decides that codec. Frames are passed through for as long as they are
    in it, and are transcoded otherwise.
    """

    def __init__(self, container: str) -> None:
        self.codec: Codec | None = None
        self.size = _BLANK_SIZE
        self.needs_keyframe = True
        self._container = container
        self._allowed = _VIDEO_CODECS[container]
        self._decoding = VideoDecoding()
        self._encoding: FileEncoding | None = None
        self._keyframe_due = 0.0

    def convert(self, frame: EncodedFrame, time: float) -> list[EncodedFrame]:
        if self.codec is None and not self._settle(frame):
            return []
        if self._encoding is None and find_names(frame.codec) == find_names(self.codec):
            if self.needs_keyframe or frame.follows_gap:
                self.needs_keyframe = not frame.keyframe
            stored = EncodedFrame(
                data=frame.data, timestamp=round(time * _CLOCK_RATE), keyframe=frame.keyframe
            )
            return [] if self.needs_keyframe else [stored]
        pictures = self._decoding.decode(frame, time)
        self.needs_keyframe = self._decoding.needs_keyframe
        return [
            encoded
            for picture in pictures
            for encoded in self._encode(picture, time if picture.time is None else picture.time)
        ]

    def blank(self) -> list[EncodedFrame]:
        """Stop waiting for a keyframe and start with a black picture. Later ones are transcoded."""
        self.codec = self._allowed[0]
        width, height = self.size
        black = numpy.zeros((height, width, 3), numpy.uint8)
        return self._encode(av.VideoFrame.from_ndarray(black, "rgb24"), 0.0)

    def close(self) -> None:
        if self._encoding is not None:
            self._encoding.close()

    def _settle(self, frame: EncodedFrame) -> bool:
        names = find_names(frame.codec)
        probe = VideoDecoding()  # The file's header is made only from a frame that decodes.
        pictures = probe.decode(frame, 0.0) or probe.drain()
        same = next((codec for codec in self._allowed if find_names(codec) == names), None)
        if not pictures or (same is not None and not _makes_a_header(self._container, frame, same)):
            return False
        self.size = pictures[0].width, pictures[0].height
        self.codec = same or self._allowed[0]
        return True

    def _encode(self, picture: av.VideoFrame, time: float) -> list[EncodedFrame]:
        assert self.codec is not None
        if self._encoding is None:
            self._encoding = FileEncoding(self.codec, self.size, _TRANSCODING_BITRATE)
        if keyframe := time >= self._keyframe_due:
            self._keyframe_due = time + _KEYFRAME_TIME
        return self._encoding.encode(picture, time, keyframe)


class Recording:
    """One WebM or MP4 file that is being written. Frames come with their time in seconds."""

    def __init__(self, path: Path, container: str, has_audio: bool, has_video: bool) -> None:
        self._path = path
        self._file = path.open("wb")
        # FFmpeg's own filter for VP9 would refuse an empty frame.
        self._container = av.open(
            self._file, "w", format=container, container_options={"fflags": "-autobsf"}
        )
        self._sound = _Sound()
        self._pictures = _Pictures(container)
        self._has_video = has_video
        self._audio: Stream | None = None
        self._video: Stream | None = None
        if has_audio:
            # The encoder is never fed. Opening it writes the Opus header.
            self._audio = self._container.add_stream("libopus", OPUS_CLOCK_RATE, layout="stereo")
        self._held: list[bytes] = []
        self._audio_position = 0
        self._video_position = -_MIN_STEP
        self._video_drained = 0  # when the video so far would have passed at MAX_BYTE_RATE

    @property
    def needs_keyframe(self) -> bool:
        return self._pictures.needs_keyframe

    def add_audio(self, frame: EncodedFrame, time: float) -> None:
        self._held += self._sound.convert(frame, time)
        if self._has_video and self._video is None:
            if len(self._held) < MAX_HELD_PACKETS:
                return
            self._write_video(self._pictures.blank())
        self._write_held()
        self._stop_awaiting_video()

    def add_video(self, frame: EncodedFrame, time: float) -> None:
        self._write_video(self._pictures.convert(frame, time))

    def close(self) -> None:
        with self._file:
            try:
                if self._held and self._has_video and self._video is None:
                    self._write_video(self._pictures.blank())
                self._write_held()
            finally:
                self._pictures.close()
                self._container.close()
        if self._video is None and not self._audio_position:
            self._path.unlink(missing_ok=True)

    def _write_held(self) -> None:
        held, self._held = self._held, []
        for data in held:
            packet = self._packet(data, self._audio, self._audio_position, OPUS_CLOCK_RATE)
            packet.duration, packet.is_keyframe = opus_samples(data), True
            self._audio_position += packet.duration
            self._container.mux(packet)

    def _stop_awaiting_video(self) -> None:
        codec = self._pictures.codec
        if self._video is not None and codec is not None and codec.mime_type in _AWAITED_CODECS:
            reached = self._audio_position * _CLOCK_RATE // OPUS_CLOCK_RATE
            if reached - self._video_position > _MAX_VIDEO_PAUSE:
                # The empty frame is dated well before the audio, so that when pictures resume they
                # can keep their own times.
                self._write_video(
                    [EncodedFrame(data=b"", timestamp=reached - _MAX_VIDEO_PAUSE // 2)]
                )

    def _write_video(self, frames: list[EncodedFrame]) -> None:
        for frame in frames:
            if self._video is None:
                assert self._pictures.codec is not None
                self._video = _add_video_stream(self._container, frame, self._pictures.codec)
            self._video_position = max(
                frame.timestamp, self._video_position + _MIN_STEP, self._video_drained - _CLOCK_RATE
            )
            self._video_drained = max(self._video_drained, self._video_position)
            self._video_drained += len(frame.data) * _CLOCK_RATE // MAX_BYTE_RATE
            packet = self._packet(frame.data, self._video, self._video_position, _CLOCK_RATE)
            packet.duration, packet.is_keyframe = _LAST_FRAME_TIME, frame.keyframe
            self._container.mux(packet)

    @staticmethod
    def _packet(
        data: bytes, stream: Stream | None, time: int, clock_rate: int
    ) -> "av.Packet[Stream]":
        assert stream is not None
        packet = av.Packet(data)
        packet.stream, packet.time_base = stream, Fraction(1, clock_rate)
        packet.pts = packet.dts = time
        return packet
