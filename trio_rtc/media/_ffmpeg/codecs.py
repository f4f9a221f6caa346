"""FFmpeg's names for the codecs of WebRTC."""

from typing import NamedTuple

from ..._model.media import Codec


class Names(NamedTuple):
    canonical: str  # as containers report it
    decoder: str
    encoder: str
    sample_rate: int = 0


_NAMES = {
    "audio/opus": Names("opus", "libopus", "libopus", 48_000),
    "audio/g722": Names("adpcm_g722", "g722", "g722", 16_000),  # RFC 3551 4.5.2: its clock is 8000
    "audio/pcmu": Names("pcm_mulaw", "pcm_mulaw", "pcm_mulaw", 8000),
    "audio/pcma": Names("pcm_alaw", "pcm_alaw", "pcm_alaw", 8000),
    "video/vp8": Names("vp8", "vp8", "libvpx"),
    "video/vp9": Names("vp9", "vp9", "libvpx-vp9"),
    "video/h264": Names("h264", "h264", "libx264"),
    "video/h265": Names("hevc", "hevc", "libx265"),
    "video/av1": Names("av1", "libdav1d", "libsvtav1"),
}
VIDEO_CODECS = {names.canonical for kind, names in _NAMES.items() if kind.startswith("video/")}


def find_names(codec: Codec | None) -> Names | None:
    return None if codec is None else _NAMES.get(codec.mime_type.lower())


def require_names(codec: Codec) -> Names:
    names = find_names(codec)
    if names is None:
        raise ValueError(f"there is no encoder for {codec.mime_type!r}")
    return names
