# Written by `python -m tests.aio.stubs`. Do not edit it.
"""`trio_rtc.media` for asyncio programs."""

from collections.abc import AsyncIterable, Mapping
from os import PathLike
from typing import Any, Literal, Self, final

import av
import numpy
from numpy.typing import NDArray

from trio_rtc.aio import Codec, EncodedFrame, RemoteTrack, RtpSender
from trio_rtc.aio._types import Opened
from trio_rtc.aio.sfu import LocalSource
from trio_rtc.media import (
    JitterBuffer,
    MediaFileError,
    Packetizer,
    StreamRewriter,
    depacketize,
    starts_keyframe,
)

__all__ = [
    "AudioDecoder",
    "AudioEncoder",
    "FrameReader",
    "FrameWriter",
    "JitterBuffer",
    "MediaFileError",
    "Packetizer",
    "StreamRewriter",
    "VideoDecoder",
    "VideoEncoder",
    "depacketize",
    "open_audio_decoder",
    "open_audio_encoder",
    "open_ivf_reader",
    "open_ivf_writer",
    "open_ogg_reader",
    "open_ogg_writer",
    "open_video_decoder",
    "open_video_encoder",
    "play_file",
    "play_frames",
    "record_file",
    "starts_keyframe",
]

@final
class AudioDecoder:
    """A track's sound as frames of 16-bit samples: 20 ms of it every 20 ms, from its first packet.

    A reader that falls behind is given the frames that it missed at once. If it is so far behind
    that sound has been dropped, ``pts`` jumps by as much.
    """

    async def aclose(self) -> None:
        """Stop decoding. The track stays open."""

    @property
    def queued_time(self) -> float:
        """The seconds by which the reader is behind. A warning is logged when it exceeds one."""

    async def receive(self) -> av.AudioFrame:
        """The next frame. It ends, or raises, as the track's own channels do."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> av.AudioFrame: ...

@final
class AudioEncoder:
    """Plays sound to the peer in real time, however fast and in whatever pieces it is made."""

    async def aclose(self) -> None:
        """Play what is queued, unless the sender has never been ready, and stop."""

    def clear(self) -> None:
        """Fall silent at once: drop what is queued, and the frames of calls to `send` under way."""

    @property
    def queued_time(self) -> float:
        """Seconds of sound not yet sent. Read it before `clear` to learn how much went unheard."""

    async def send(self, value: av.AudioFrame) -> None:
        """Queue a frame of any length, rate, format and layout. Its ``pts`` is ignored.

        This waits while a second or more is queued.
        """

    async def send_pcm(
        self, samples: bytes | NDArray[Any], /, *, sample_rate: int, channels: int = 1
    ) -> None:
        """Like `send`, for raw samples of any length.

        Bytes are little-endian 16-bit samples with the channels interleaved, and may be cut
        anywhere, even within a sample. An array holds ``int16``, or floats from -1 to 1. It is
        interleaved, or has a column or else a row for each channel.
        """

    async def wait_played(self) -> None:
        """Wait until all that is queued has been sent or cleared."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...

@final
class FrameReader:
    """A file's frames, as fast as they are asked for. `play_frames` gives them their pace."""

    async def aclose(self) -> None:
        """Close the file."""

    @property
    def codec(self) -> Codec:
        """The codec of the file's frames."""

    async def receive(self) -> EncodedFrame:
        """The next frame. After the last good one of a bad file, raises `MediaFileError`."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> EncodedFrame: ...

@final
class FrameWriter:
    """Writes frames to a file, which is valid however the block is left."""

    async def aclose(self) -> None:
        """Finish the file and close it, even if cancelled."""

    @property
    def frames_skipped(self) -> int:
        """Frames left out because they could not be decoded, or changed to another codec."""

    async def send(self, value: EncodedFrame) -> None:
        """Write a frame. Raises `ValueError` if the file can't begin with its codec."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...

@final
class VideoDecoder:
    """A track's pictures. A reader that is slower than the camera skips to the newest."""

    async def aclose(self) -> None:
        """Stop decoding. The track stays open."""

    async def receive(self) -> av.VideoFrame:
        """The newest picture not yet returned. It ends, or raises, as the track's channels do."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...
    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> av.VideoFrame: ...

@final
class VideoEncoder:
    """Sends pictures at the bitrate that the network allows, with keyframes when they are asked."""

    async def aclose(self) -> None:
        """Stop encoding. The sender stays open."""

    async def send(self, value: av.VideoFrame | NDArray[numpy.uint8]) -> None:
        """Encode a picture of any size, and send it now. The picture is not changed.

        A frame may have any format. It is timed by its ``pts`` and ``time_base`` if it has them, or
        else by Trio's clock. An array has the shape ``(height, width, 3)`` for RGB,
        ``(height, width, 4)`` for RGBA, or ``(height, width)`` for grey.

        The picture is dropped if the network or the encoder can't keep up.

        Raises:
            TypeError: It is neither a frame nor an array of ``uint8``.
            ValueError: The array has another shape, or the encoder can't be used.
        """

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...

def open_audio_decoder(
    track: RemoteTrack, /, *, sample_rate: int = 48000, channels: Literal[1, 2] = 1
) -> Opened[AudioDecoder]:
    """Decode an audio track, resampled to ``sample_rate`` and ``channels``. Needs the extra ``av``.

    Sound is held back for as long as the network's jitter needs. Lost sound is recovered or
    concealed, and a pause becomes silence.
    """

def open_audio_encoder(
    sender: RtpSender | LocalSource,
    /,
    *,
    channels: Literal[1, 2] = 1,
    bitrate: int | None = None,
    dtx: bool | None = None,
) -> Opened[AudioEncoder]:
    """Encode sound in the sender's codec, from when it is ready. Needs the extra ``av``.

    The options apply to Opus, within the limits that the peer's parameters set. The default
    ``bitrate`` is 40,000 bit/s for each channel. With ``dtx``, almost nothing is sent during
    pauses; by default it is used if the peer asks for it.
    """

def open_ivf_reader(path: str | PathLike[str], /) -> Opened[FrameReader]:
    """Read VP8, VP9, AV1 or H.264 from an IVF file. Another kind raises `MediaFileError`."""

def open_ivf_writer(path: str | PathLike[str], /) -> Opened[FrameWriter]:
    """Write VP8, VP9, AV1 or H.264 to an IVF file, replacing it.

    The file begins at a keyframe, and after a gap it resumes at the next one.
    """

def open_ogg_reader(path: str | PathLike[str], /) -> Opened[FrameReader]:
    """Read mono or stereo Opus from an Ogg file. Another kind raises `MediaFileError`."""

def open_ogg_writer(path: str | PathLike[str], /) -> Opened[FrameWriter]:
    """Write Opus to an Ogg file, replacing it. Losses and pauses keep their length."""

def open_video_decoder(track: RemoteTrack, /, *, rid: str | None = None) -> Opened[VideoDecoder]:
    """Decode a video track, asking for keyframes as needed. Needs the extra ``av``.

    Of a simulcast track it decodes the layer ``rid``, by default the first.
    """

def open_video_encoder(
    sender: RtpSender | LocalSource,
    /,
    *,
    max_bitrate: int = 2500000,
    encoder: str | None = None,
    options: Mapping[str, str] | None = None,
) -> Opened[VideoEncoder]:
    """Encode pictures in the sender's codec. Needs the extra ``av``.

    The encoder takes the sender's keyframe requests, so nothing else should wait for them.

    For a sender with rids it makes the simulcast layers that fit. The last rid has the picture's
    own size, and each one before it is half as wide and high as the next.

    Args:
        sender: A video sender.
        max_bitrate: The most bits per second to make, in all layers, whatever the network allows.
        encoder: FFmpeg's name for the encoder to use, such as ``"h264_nvenc"``. The pictures are
            then sent in its codec, which must be one of ``sender.codecs``.
        options: FFmpeg's options for the encoder, which win over this library's.

    Raises:
        ValueError: There is no such encoder, or the peer doesn't accept its codec.
    """

async def play_file(
    source: str | PathLike[str],
    /,
    *,
    audio: RtpSender | LocalSource | None = None,
    video: RtpSender | LocalSource | None = None,
    live: bool = False,
    transcode: bool = False,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> None:
    """Play a file, URL or device that FFmpeg can open, to its end. Needs the extra ``av``.

    The peer gets what a player would show. A stream is sent as it is if its codec was negotiated
    and that is enough, unless ``transcode`` is set. Such video can't answer keyframe requests or
    follow the network's bitrate.

    Args:
        source: What FFmpeg is to open. Never pass a peer's text: FFmpeg reads any file or URL.
        audio: The sender for the default audio stream, if the source has one.
        video: The sender for the default video stream, if the source has one.
        live: The source keeps its own pace, so send each packet as soon as it is read. Sound that
            has built up, and would stay behind for good, is skipped.
        transcode: Decode and encode even when there is no need to.
        format: FFmpeg's name for the input format, such as ``"v4l2"``.
        options: FFmpeg's input options.

    Raises:
        OSError: The source could not be opened.
        MediaFileError: It has nothing to play, or is damaged. What was good is played first.
    """

async def play_frames(
    frames: AsyncIterable[EncodedFrame], sender: RtpSender | LocalSource, /
) -> None:
    """Wait until the sender is ready, then send each frame when its timestamp is due.

    This returns when the last frame has had its time, so files can follow each other. Raises
    `ValueError` if the frames' codec was not negotiated. Video with hidden frames, as in two-pass
    VP8, is transcoded if the extra ``av`` is installed, because Chromium can't show it.
    """

async def record_file(
    path: str | PathLike[str],
    /,
    *,
    audio: RemoteTrack | None = None,
    video: RemoteTrack | None = None,
    rid: str | None = None,
) -> None:
    """Record tracks to a ``.webm`` or ``.mp4`` file until they end. Needs the extra ``av``.

    Cancel it to stop sooner: the file is finished however this ends. Frames are stored as they
    came if the container can hold their codec, and transcoded if not. Of a simulcast track it
    records the layer ``rid``, by default the first. If no frame ever comes, no file is left.

    Raises:
        OSError: The file could not be written. It can be played up to that point, as it can if the
            process is killed.
    """
