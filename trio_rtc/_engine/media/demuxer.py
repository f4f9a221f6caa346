"""Which track and source an SSRC belongs to (RFC 8843 9.2, RFC 8852).

A packet's mid decides first, then what we know of its SSRC, then its payload type if only one
section uses that. What is learnt outlives renegotiation, as browsers stop sending mid and rid once
a receiver report shows that we have them.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from ..._model.stats import RtpStreamStats
from .source import Source
from .track import Track

# Sources of one track, beyond one per simulcast layer. The longest silent makes room for a new one.
MAX_SPARE_SOURCES = 8

Route: TypeAlias = tuple[Track, Source]


class RtpDemuxer:
    def __init__(self, retire: Callable[[RtpStreamStats], None]) -> None:
        self.tracks: list[Track] = []
        self.by_ssrc: dict[int, Route] = {}  # RTX sources too
        self.transport_id = 0  # for packets of no section; zero if we give no such feedback
        self.fec_types: set[int] = set()
        self._retire = retire
        self._mid_ids: set[int] = set()
        self._by_mid: dict[tuple[int, bytes], Track] = {}
        self._by_payload_type: dict[int, Track | None] = {}

    def update(self, tracks: Iterable[Track]) -> None:
        """Index the tracks that are live now."""
        self._by_mid, self._by_payload_type, self.transport_id = {}, {}, 0
        self.tracks = list(tracks)
        for track in self.tracks:
            numbers = track.numbers
            self._by_mid[numbers.mid_id, numbers.mid] = track
            for payload_type in (*numbers.formats, *numbers.repair_formats, *numbers.red_types):
                shared = self._by_payload_type.get(payload_type, track) is not track
                self._by_payload_type[payload_type] = None if shared else track
            if any("twcc" in form.feedback for form in numbers.formats.values()):
                self.transport_id = self.transport_id or numbers.transport_id
        self.fec_types = {number for track in self.tracks for number in track.numbers.fec_types}
        self._mid_ids = {mid_id for mid_id, _ in self._by_mid}

    def announce(self, track: Track) -> None:
        """Bind the sources that the track's description names. Their packets need no mid or rid."""
        plan = track.plan
        sources = plan.remote_sources[: len(plan.rids) or MAX_SPARE_SOURCES]
        rids = {named.ssrc: named.rid for named in sources}
        for source in list(track.sources.values()):
            source.announced = False
            if plan.rids and sources:  # The description lists every source, with its layer.
                outdated = source.rid is None or source.rid != rids.get(source.ssrc)
            else:
                outdated = source.rid not in (plan.rids or (None,))
            if outdated:
                self._forget(track, source)
        for named in sources if plan.receive_formats else ():
            source = track.sources.get(named.ssrc) or self._add(track, named.ssrc, named.rid)
            if named.rtx_ssrc is not None and named.rtx_ssrc != named.ssrc:
                source.announced = True
                self._bind_repair(track, source, named.rtx_ssrc)

    def remove(self, track: Track) -> None:
        for source in list(track.sources.values()):
            self._forget(track, source)

    def find(
        self, ssrc: int, payload_type: int, elements: dict[int, bytes], *, learn: bool
    ) -> Route | None:
        route = self.by_ssrc.get(ssrc)
        if route is not None:
            numbers = route[0].numbers
            if elements.get(numbers.mid_id, numbers.mid) == numbers.mid:
                return route
        return self._learn(ssrc, payload_type, elements) if learn else None

    def _learn(self, ssrc: int, payload_type: int, elements: dict[int, bytes]) -> Route | None:
        """Route a packet whose SSRC is new, or has moved to another section."""
        track = self._track_for(payload_type, elements)
        if track is None:
            return None
        numbers = track.numbers
        repair = payload_type in numbers.repair_formats
        if not (repair or payload_type in numbers.formats or payload_type in numbers.red_types):
            return None
        rid = None
        if numbers.rids:
            name = elements.get(numbers.repaired_rid_id) or elements.get(numbers.rid_id, b"")
            if (rid := numbers.rids.get(name)) is None:
                return None
        if not repair:
            return track, self._add(track, ssrc, rid)
        source = track.layers.get(rid)
        if source is None:
            return None
        self._bind_repair(track, source, ssrc)
        return self.by_ssrc.get(ssrc)

    def _track_for(self, payload_type: int, elements: dict[int, bytes]) -> Track | None:
        mids = [(mid_id, elements[mid_id]) for mid_id in self._mid_ids if mid_id in elements]
        for mid in mids:
            if mid in self._by_mid:
                return self._by_mid[mid]
        track = self._by_payload_type.get(payload_type)
        return None if track is None or track.numbers.mid_id in elements else track

    def _add(self, track: Track, ssrc: int, rid: str | None) -> Source:
        self._release(ssrc)
        if len(track.sources) >= len(track.numbers.rids) + MAX_SPARE_SOURCES:
            self._forget(track, min(track.sources.values(), key=lambda source: source.heard_at))
        source = track.add_source(ssrc, rid)
        self.by_ssrc[ssrc] = (track, source)
        return source

    def _bind_repair(self, track: Track, source: Source, ssrc: int) -> None:
        if ssrc == source.ssrc:
            return
        self._release(ssrc)
        if source.rtx_ssrc is not None:
            self._release(source.rtx_ssrc)
        source.rtx_ssrc = ssrc
        self.by_ssrc[ssrc] = (track, source)

    def _release(self, ssrc: int) -> None:
        if (route := self.by_ssrc.get(ssrc)) is None:
            return
        track, source = route
        if ssrc == source.ssrc:
            self._forget(track, source)
        else:
            source.rtx_ssrc = None
            del self.by_ssrc[ssrc]

    def _forget(self, track: Track, source: Source) -> None:
        del self.by_ssrc[source.ssrc]
        if source.rtx_ssrc is not None:
            del self.by_ssrc[source.rtx_ssrc]
        if (stats := track.forget(source)) is not None:
            self._retire(stats)
