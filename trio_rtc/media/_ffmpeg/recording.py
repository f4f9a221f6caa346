"""Writes timed frames to WebM or MP4, transcoding those that the file can't hold as they are."""

import errno
import threading
from pathlib import Path

from ..._model.media import Codec, EncodedFrame
from ..._proto.payload import PayloadError
from ..._proto.payload.audio import OPUS_CLOCK_RATE, opus_samples
from .._containers.mp4 import Mp4Muxer
from .._containers.samples import VIDEO_RATE, Sample
from .._containers.webm import WebmMuxer
from .._containers.writer import MAX_WAIT, FileWriter
from .._ogg import OPUS
from .._sound.decoding import Decodings
from .._sound.encoding import Encoding, Options
from .._sound.pcm import Resampler, Shape, to_frame
from .._timeline import OpusSequence
from .codecs import find_names
from .stored_video import StoredVideo, black_picture

# The video that each container holds. Anything else is transcoded to the first.
_VIDEO_CODECS = {"webm": ("VP8", "VP9", "AV1"), "mp4": ("H264", "H265", "VP9", "AV1")}
# Players look only at a file's first seconds to learn about its video, so later video opens black.
_LATE_VIDEO = 3.0


class _Sound:
    """Turns audio frames of any codec into Opus packets that run from time zero without gaps."""

    def __init__(self) -> None:
        self.sequence = OpusSequence()
        shape = Shape(OPUS_CLOCK_RATE, 1)
        self._decodings = Decodings(shape)
        self._resampler = Resampler(shape)
        self._encoding = Encoding(shape, OPUS, Options(1), 0.02)

    def convert(self, frame: EncodedFrame, time: float) -> list[bytes]:
        if find_names(frame.codec) == find_names(OPUS):
            try:
                return self.sequence.add(frame.data, time)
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
            for data in self.sequence.add(packet.data, end - packet.age)
        ]


class Recording:
    """One WebM or MP4 file that is being written.

    Each frame comes with its ``time`` in the file and its ``arrival``, both in seconds since the
    file began. Sound and video may be added by two threads, so that sound never waits for a codec.
    """

    def __init__(self, path: Path, container: str, has_audio: bool, has_video: bool) -> None:
        muxer = (Mp4Muxer if container == "mp4" else WebmMuxer)(has_audio, has_video)
        self._writer = FileWriter(path, muxer, has_audio, has_video)
        if container == "mp4" and not self._writer.can_revise:
            self._writer.close()
            raise OSError(errno.ESPIPE, "MP4 can't be written to a pipe, but WebM can", str(path))
        self._sound = _Sound() if has_audio else None
        self._video = StoredVideo(
            [Codec(f"video/{n}", VIDEO_RATE) for n in _VIDEO_CODECS[container]]
        )
        self._awaits_video = has_video
        self._audio_position = 0
        self._audio_lead = 0.0  # of the latest sound's time over its arrival
        self._heard_at = 0.0
        self._is_silent = True
        self._video_end = 0.0
        self._converting, self._writing = threading.Lock(), threading.Lock()

    @property
    def needs_keyframe(self) -> bool:
        return self._video.needs_keyframe

    def add_audio(self, frame: EncodedFrame, time: float, arrival: float) -> None:
        assert self._sound is not None
        if self._awaits_video and time > MAX_WAIT and not self._writer.can_revise:
            with self._converting, self._writing:
                self._open_video(None)
        with self._writing:
            self._audio_lead, self._heard_at, self._is_silent = time - arrival, arrival, False
            self._write_audio(self._sound.convert(frame, time))

    def add_video(self, frame: EncodedFrame, time: float, arrival: float) -> None:
        with self._converting:
            samples = self._video.convert(frame, time)
            with self._writing:
                # Players stall on video whose sound is stored much later, so a pause is filled now.
                if self._sound is not None and samples and arrival - self._heard_at > MAX_WAIT:
                    self._is_silent = True
                    reached = min(time, arrival + self._audio_lead)
                    self._write_audio(self._sound.sequence.pad(reached - MAX_WAIT))
                self._write_video(samples)

    def close(self) -> None:
        try:
            self._write_video(self._video.drain())
            if self._sound is not None and self._is_silent:
                self._write_audio(self._sound.sequence.pad(self._video_end))
            if self._audio_position:
                self._open_video(None)
        finally:
            self._writer.close()

    def _write_audio(self, packets: list[bytes]) -> None:
        for data in packets:
            sample = Sample(data, self._audio_position, opus_samples(data))
            self._audio_position += sample.duration
            self._writer.add(sample)

    def _write_video(self, samples: list[Sample]) -> None:
        for sample in samples:
            self._open_video(sample)
            self._video_end = max(self._video_end, sample.seconds + sample.duration / VIDEO_RATE)
            self._writer.add(sample)

    def _open_video(self, first: Sample | None) -> None:
        """Begin the video, with black if its first picture is late or we wait for it no longer."""
        awaited, self._awaits_video = self._awaits_video, False
        if not awaited or (first is not None and first.seconds <= _LATE_VIDEO):
            return
        if first is None or first.description is None:
            black = black_picture(self._video.settle())
            end = self._audio_position * VIDEO_RATE // OPUS_CLOCK_RATE
        else:
            black, end = black_picture(self._video.settle(), first.description.size), first.time
        if black is not None:
            self._writer.open_with(black._replace(duration=end))
