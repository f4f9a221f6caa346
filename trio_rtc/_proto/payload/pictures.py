"""Tells from single payloads which frames are keyframes, and how large their pictures are."""

from ..._model.media import Codec
from .base import PayloadError, PayloadFormat
from .formats import format_class, format_for, picture_size
from .nal import MAX_KEPT_SIZE, NalFormat, join_units


class PictureReader:
    """For one stream of video. ``format`` is None while its codec is one that we can't read.

    ``lead`` is what H.264 or H.265 has sent ahead of the next picture, such as parameter sets.
    """

    __slots__ = ("_lead_end", "_nal", "codec", "format", "lead", "size")

    def __init__(self) -> None:
        self.format: type[PayloadFormat] | None = None
        self.size: tuple[int, int] | None = None
        self.lead = b""
        self._lead_end = 0  # the sequence number that follows it
        self.codec: Codec | None = None
        self._nal: type[NalFormat] | None = None

    def read(self, codec: Codec | None, payload: bytes, sequence: int) -> bool | None:
        """Whether the payload starts a keyframe. None if it holds no part of a picture."""
        if codec is not self.codec:
            self._change_codec(codec)
        form = self.format
        if form is None or not payload:
            return None
        if form.is_ordinary(payload) and not self.lead:
            return False
        if self._nal is not None:
            return self._read_units(self._nal, payload, sequence)
        if not form.starts_keyframe(payload):
            return False
        try:
            self.size = form.size_in(payload)
        except PayloadError:
            pass
        return True

    def _read_units(self, form: type[NalFormat], payload: bytes, sequence: int) -> bool | None:
        lead, self.lead = self.lead if sequence == self._lead_end else b"", b""
        units = join_units(form.units_begun(payload))
        if form.slice_kind(payload) >= 0:
            return form.is_keyframe(lead + units)
        self._note_size(units)
        if form.begins_slice(payload):
            return form.is_keyframe(lead + units)
        self.lead, self._lead_end = (lead + units)[:MAX_KEPT_SIZE], sequence + 1 & 0xFFFF
        return None

    def _note_size(self, units: bytes) -> None:
        assert self.codec is not None
        try:
            self.size = picture_size(self.codec, units)
        except PayloadError:
            pass

    def _change_codec(self, codec: Codec | None) -> None:
        previous, self.codec = self.codec, codec
        if codec == previous:
            return
        found = None if codec is None else format_class(codec)
        self.format = found if found is not None and found.is_video else None
        self._nal, self.size, self.lead = None, None, b""
        if (
            codec is not None
            and found is not None
            and isinstance(nal := format_for(codec), NalFormat)
        ):
            self._nal = type(nal)
            nal.note_parameters(codec.parameters)  # A camera may give its sets only in the SDP.
            self._note_size(join_units(nal.parameter_sets()))
