"""The negotiated numbers under which one section sends: payload types and header extensions."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from ..._model.codecs import find_format, find_stand_in, is_opus
from ..._model.media import Codec
from ..._model.plan import (
    AUDIO_LEVEL_URI,
    MID_URI,
    REPAIRED_RID_URI,
    RID_URI,
    TWCC_URI,
    Format,
    MediaPlan,
)
from ..._proto.rtp.flexfec import mutable_ids
from ..._proto.rtp.header import (
    MAX_CSRCS,
    MAX_EXTENSION_SIZE,
    HeaderWriter,
    fits_one_byte,
)

# These describe one hop. They are neither shown to the application nor taken from it.
HOP_URIS = frozenset({MID_URI, RID_URI, REPAIRED_RID_URI, TWCC_URI})
TELEPHONE_EVENT = "audio/telephone-event"
# What we can't cut (a forwarded packet, an audio frame) may be larger than our own datagrams, as
# browsers' packets are. Beyond Ethernet's MTU peers don't read it.
MAX_PACKET_SIZE = 1500

_NOT_MEDIA = frozenset({TELEPHONE_EVENT, "audio/cn"})
_MAX_CACHED_CODECS = 32


@lru_cache(maxsize=16)
def _level_writers(
    elements: tuple[tuple[int, bytes], ...], level_id: int, transport_id: int | None
) -> tuple[HeaderWriter, ...]:
    """A writer for each value of the audio level's byte. Most calls can share one such table."""
    levels = [{**dict(elements), level_id: bytes([level])} for level in range(256)]
    return tuple(HeaderWriter(each, transport_id) for each in levels)


class LayerWriter(HeaderWriter):
    """Writes the headers of a simulcast layer. ``ids`` are those of its rid and repaired rid."""

    def __init__(
        self,
        elements: Mapping[int, bytes],
        transport_id: int | None,
        csrcs: Sequence[int],
        ids: tuple[int, int],
    ) -> None:
        super().__init__(elements, transport_id, csrcs)
        self._parts = elements, transport_id, csrcs, ids

    @cached_property
    def for_repairs(self) -> HeaderWriter:
        """The same header for RTX, which names the layer that it repairs (RFC 8852 3.2)."""
        elements, transport_id, csrcs, (rid_id, repaired_id) = self._parts
        renamed = {repaired_id if n == rid_id else n: value for n, value in elements.items()}
        return HeaderWriter(renamed, transport_id, csrcs)


class SendSettings:
    """With a ``rid``, every packet names that simulcast layer."""

    def __init__(self, plan: MediaPlan, rid: str | None = None) -> None:
        self.formats = plan.send_formats
        self.media_formats = tuple(
            form for form in self.formats if form.codec.mime_type.lower() not in _NOT_MEDIA
        )
        self.fec_type = plan.send_fec_type
        self.red_type, self.red_first = plan.send_red_type, plan.red_first
        self.opus = next((form for form in self.formats if is_opus(form.codec)), None)
        self.mutable = mutable_ids(plan.extensions)
        self._found: dict[Codec, Format | None] = {}
        self._ids = {uri: n for uri, n in plan.extensions.items() if uri not in HOP_URIS}
        self._two_byte = plan.two_byte_extensions
        self._transport_id = plan.extensions.get(TWCC_URI)
        self._elements: dict[int, bytes] = {}
        mid = plan.mid.encode()
        if MID_URI in plan.extensions and self._can_write(plan.extensions[MID_URI], mid):
            self._elements[plan.extensions[MID_URI]] = mid
        self._rid_ids: tuple[int, int] | None = None
        if rid is not None and (rid_id := plan.extensions.get(RID_URI)) is not None:
            self._elements[rid_id] = rid.encode()
            self._rid_ids = rid_id, plan.extensions.get(REPAIRED_RID_URI, rid_id)
        self.writer = self._new_writer(self._elements, ())
        self.packet_times = plan.packet_times
        self._level_id = self._ids.get(AUDIO_LEVEL_URI) if rid is None else None
        self._level_writers: tuple[HeaderWriter, ...] = ()

    def writer_for_level(self, level: int) -> HeaderWriter:
        """``level`` is the byte of RFC 6464 3. It is left out unless that was negotiated."""
        if not self._level_writers:
            if self._level_id is None:
                return self.writer
            elements = tuple(self._elements.items())
            self._level_writers = _level_writers(elements, self._level_id, self._transport_id)
        return self._level_writers[level]

    def format_for(self, codec: Codec) -> Format | None:
        if codec not in self._found:
            if len(self._found) >= _MAX_CACHED_CODECS:
                self._found.clear()
            index = find_format(codec, [form.codec for form in self.formats])
            self._found[codec] = None if index is None else self.formats[index]
        return self._found[codec]

    def stand_in_for(self, codec: Codec) -> Format | None:
        index = find_stand_in(codec, [form.codec for form in self.formats])
        return None if index is None else self.formats[index]

    def writer_for(self, extensions: Mapping[str, bytes], csrcs: Sequence[int]) -> HeaderWriter:
        """Extensions that weren't negotiated, or need a form that wasn't, are left out."""
        level = extensions.get(AUDIO_LEVEL_URI) if len(extensions) == 1 and not csrcs else None
        if isinstance(level, bytes) and len(level) == 1:  # as in nearly all forwarded audio
            return self.writer_for_level(level[0])
        if len(csrcs) > MAX_CSRCS or not all(0 <= csrc <= 0xFFFF_FFFF for csrc in csrcs):
            raise ValueError(f"csrcs must be at most {MAX_CSRCS} numbers of 32 bits")
        elements = {}
        for uri, value in extensions.items():
            if not isinstance(value, bytes):
                raise TypeError(f"extension {uri!r} must be bytes, not {type(value).__name__}")
            if len(value) > MAX_EXTENSION_SIZE:
                raise ValueError(f"extension {uri!r} is over {MAX_EXTENSION_SIZE} bytes long")
            number = self._ids.get(uri)
            if number is not None and self._can_write(number, value):
                elements[number] = value
        if not elements and not csrcs:
            return self.writer
        return self._new_writer(elements | self._elements, csrcs)

    def _new_writer(self, elements: Mapping[int, bytes], csrcs: Sequence[int]) -> HeaderWriter:
        if self._rid_ids is None:
            return HeaderWriter(elements, self._transport_id, csrcs)
        return LayerWriter(elements, self._transport_id, csrcs, self._rid_ids)

    def _can_write(self, number: int, value: bytes) -> bool:
        # An id that only the two-byte form can hold shows that the peer reads that form.
        two_byte = self._two_byte or not fits_one_byte(number, b"\0")
        return fits_one_byte(number, value) or (two_byte and len(value) <= MAX_EXTENSION_SIZE)
