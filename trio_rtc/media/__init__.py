"""Tools for media: files, RTP packets and, with the extra ``av``, decoded audio and video.

Importing this module needs no extra. The calls that need PyAV say so, and raise
`ModuleNotFoundError` without it.
"""

from .._util import publish as _publish
from ._audio_decoder import AudioDecoder, open_audio_decoder
from ._audio_encoder import AudioEncoder, open_audio_encoder
from ._errors import MediaFileError
from ._files import (
    FrameReader,
    FrameWriter,
    open_ivf_reader,
    open_ivf_writer,
    open_ogg_reader,
    open_ogg_writer,
)
from ._packets import JitterBuffer, Packetizer, StreamRewriter, depacketize, starts_keyframe
from ._playing import play_file, play_frames
from ._recording import record_file
from ._video_decoder import VideoDecoder, open_video_decoder
from ._video_encoder import VideoEncoder, open_video_encoder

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

_publish(globals())
