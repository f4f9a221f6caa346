"""Our offers (RFC 9429 5.2), and when one is needed (W3C WebRTC).

Any of our offers may be the first that a new peer sees. So each one lists every codec, and repeats
the ICE and DTLS attributes in every section.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import count

import attrs

from ..._model.codecs import format_key
from ..._model.plan import Format, TransceiverState
from ..._model.signalling import IceCredentials
from ..._steps import SECTION, Steps
from ..sdp import Extension, Sdp, Section, Transport
from ..sdp.description import ICE_OPTIONS
from .capabilities import FLEXFEC, Capabilities, wants_fec
from .directions import agreed, reverse, sends
from .exchange import Exchange, cost_of
from .local import (
    SCTP_PORT,
    LocalDescription,
    LocalIdentity,
    data_section,
    rejected_section,
    with_media,
)
from .numbering import Numbering, payload_types
from .red import RED, find_red

_MAX_COUNTED_MID = 9  # digits


def next_mid(sections: Sequence[Section], at_least: int) -> int:
    """The number for our next mid. Mids are never reused, so it exceeds all those seen so far."""
    mids = (s.mid for s in sections if s.mid.isdigit() and len(s.mid) <= _MAX_COUNTED_MID)
    return max([at_least, *(int(mid) + 1 for mid in mids)])


@attrs.define(kw_only=True)
class OfferWriter:
    """Writes one offer.

    Attributes:
        earlier: The sections of our last description, which keep their indexes.
        dead: The mids among them that a final answer rejected. Their sections can be recycled.
        agreed: The exchange that is in force with this peer. Its codecs are listed first.
    """

    capabilities: Capabilities
    identity: LocalIdentity
    credentials: IceCredentials
    transport: Transport
    numbering: Numbering
    earlier: Sequence[Section]
    dead: Collection[str]
    agreed: Exchange | None
    first_mid: int
    _by_mid: dict[str, TransceiverState] = attrs.field(factory=dict, init=False)
    _before: dict[str, Section] = attrs.field(factory=dict, init=False)
    _fec_known: bool = attrs.field(default=False, init=False)

    def write(
        self, transceivers: Sequence[TransceiverState], wants_data: bool, version: int
    ) -> Steps[LocalDescription]:
        if self.agreed is not None:
            before = self.agreed.local.sdp.sections
            self._before = {each.mid: each for each in before if each.mid in self.agreed.media}
            self._fec_known = any(each.receive_fec_types for each in self.agreed.media.values())
        sections = yield from self._sections(transceivers, wants_data)
        live = [section.mid for section in sections if not section.rejected]
        # The tag stays the tag, also when a recycled section comes before it (RFC 9143).
        tag = self.agreed.local.tag if self.agreed else None
        sdp = Sdp(
            sections=tuple(sections),
            bundle=tuple(sorted(live, key=lambda mid: mid != tag)),
            ice_lite=self.identity.lite,
            ice_options=ICE_OPTIONS,
            session_id=self.identity.session_id,
            version=version,
        )
        return LocalDescription(
            type="offer",
            sdp=sdp,
            credentials=self.credentials,
            transport=self.transport,
            transceivers=self._by_mid,
            numbering=self.numbering,
            red_use=self.capabilities.red_use,
        )

    def _sections(
        self, transceivers: Sequence[TransceiverState], wants_data: bool
    ) -> Steps[list[Section]]:
        taken = {section.mid for section in self.earlier}
        mids = (mid for mid in map(str, count(self.first_mid)) if mid not in taken)
        self._by_mid = {each.mid: each for each in transceivers if each.mid is not None}
        new = deque(each for each in transceivers if each.mid is None)
        sections: list[Section] = []
        all_dead, any_live = all(each.mid in self.dead for each in self.earlier), False
        for section in self.earlier:
            # A rejected section is recycled only if a live one comes before it, or if all are
            # rejected. Chromium fails on a new section that is ahead of the tag.
            free = section.mid in self.dead and any_live
            if new and section.media in ("audio", "video") and (free or all_dead):
                sections.append(self._media(next(mids), new.popleft()))
            else:
                sections.append(self._again(section))
            any_live |= not sections[-1].rejected
            yield SECTION if sections[-1].rejected else 2 * cost_of(sections[-1])
        for each in new:
            sections.append(self._media(next(mids), each))
            yield 2 * cost_of(sections[-1])
        # An offer with no sections could never connect, so it gets a data section.
        if wants_data or not sections:
            self._add_data(sections, mids)
        return sections

    def _again(self, section: Section) -> Section:
        if section.mid not in self.dead and not section.rejected:
            transceiver = self._by_mid.get(section.mid)
            if section.sctp_port is not None:
                return self._data(section.mid)
            is_anchor = self.agreed is not None and section.mid == self.agreed.anchor
            if transceiver is not None and (is_anchor or transceiver.direction != "stopped"):
                return self._media(section.mid, transceiver)
        return rejected_section(section, self.transport)

    def _add_data(self, sections: list[Section], mids: Iterator[str]) -> None:
        places = [index for index, section in enumerate(sections) if section.sctp_port is not None]
        if all(sections[index].rejected for index in places):
            index = len(sections)
            if places and not all(section.rejected for section in sections[: places[0]]):
                index = places[0]
            sections[index : index + 1] = [self._data(next(mids))]

    def _data(self, mid: str) -> Section:
        port = self.agreed.sctp.local_port if self.agreed and self.agreed.sctp else SCTP_PORT
        return data_section(mid, self.transport, port, self.identity.max_message_size)

    def _media(self, mid: str, transceiver: TransceiverState) -> Section:
        self._by_mid[mid] = transceiver
        before = self._before.get(mid)
        plan = self.agreed.media.get(mid) if self.agreed else None
        formats = self._formats(transceiver, before)
        # RFC 9429 5.2.2: once offered, the layers stay, whatever the direction and the last answer.
        named = sends(transceiver.direction) or (before is not None and before.send_rids)
        section = Section(
            media=transceiver.kind,
            protocol=before.protocol if before else "UDP/TLS/RTP/SAVPF",
            format_names=(),
            mid=mid,
            transport=self.transport,
            direction="inactive" if transceiver.direction == "stopped" else transceiver.direction,
            extensions=self._extensions(transceiver.kind, before),
            mixed_extensions=True,
            rtcp_mux_only=self.agreed is None,
            reduced_size_rtcp=plan is None or plan.reduced_size_rtcp,
            receive_rids=before.receive_rids if before else (),
            send_rids=tuple(transceiver.layers) if named else (),
        )
        if not formats:
            return rejected_section(section, self.transport)
        cname = self.identity.cname
        return with_media(section, formats, transceiver, cname, before, fec_known=self._fec_known)

    def _formats(self, transceiver: TransceiverState, before: Section | None) -> tuple[Format, ...]:
        """List the formats of the last answer, in its order, and then our other codecs.

        This order keeps a renegotiation from changing the codec that the peer chose.
        """
        found, red_first = {}, False
        if before is not None and self.agreed is not None:
            red_first = self.agreed.media[before.mid].red_first
            known = {entry.payload_type: entry for entry in before.formats}
            for entry in self.agreed.media[before.mid].receive_formats:
                own = known.get(entry.payload_type)
                if own is not None and own.codec.mime_type == entry.codec.mime_type:
                    found[format_key(own.codec)] = own
        used = set(payload_types(found.values()))
        preferences = transceiver.codec_preferences
        for codec in self.capabilities.offered_codecs(transceiver.kind, preferences):
            fresh = self.numbering.format(codec, self.capabilities.offered_feedback(codec))
            if fresh is not None and used.isdisjoint(payload_types([fresh])):
                found.setdefault(format_key(codec), fresh)
                used.update(payload_types([fresh]))
        fec = self.numbering.format(FLEXFEC, frozenset()) if wants_fec(found.values()) else None
        if fec is not None and fec.payload_type not in used:
            found[format_key(FLEXFEC)] = Format(fec.payload_type, FLEXFEC)
        if transceiver.kind == "audio" and self.capabilities.red_use == "implied":
            red = find_red(before.formats if before else ())
            red = red or self.numbering.format(RED, frozenset())
            if red is not None and red.payload_type not in used:
                found[format_key(RED)] = red
        formats = list(found.values())
        return self.capabilities.section_formats(formats, preferences, red_first=red_first)

    def _extensions(self, kind: str, before: Section | None) -> tuple[Extension, ...]:
        found = {extension.uri: extension for extension in (before.extensions if before else ())}
        for uri in self.capabilities.extension_uris(kind):
            fresh = None if uri in found else self.numbering.extension(uri)
            if fresh is not None and all(fresh.id != other.id for other in found.values()):
                found[uri] = fresh
        return tuple(found.values())


def out_of_date(last: Exchange | None, transceivers: Sequence[TransceiverState]) -> bool:
    """Whether the transceivers differ from what was negotiated."""
    if last is None:
        return bool(transceivers)
    if set(transceivers) != {plan.transceiver for plan in last.media.values()}:
        return True
    for ours in last.local.sdp.sections:
        if ours.mid not in last.media or last.is_parked(ours):
            continue
        transceiver, theirs = last.media[ours.mid].transceiver, last.remote.sections[ours.mid]
        direction = transceiver.direction
        if direction == "stopped":
            return True
        if last.local.type == "offer":
            if direction not in (ours.direction, reverse(theirs.direction)):
                return True
        elif ours.direction != agreed(direction, theirs.direction):
            return True
    return False
