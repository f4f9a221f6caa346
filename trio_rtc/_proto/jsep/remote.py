"""The peer's descriptions, and the candidates that it trickles into them (RFC 8838, 8840)."""

from collections.abc import Iterable, Sequence
from itertools import islice

import attrs

from ..._log import get_logger
from ..._model.candidate import Candidate, Trickled
from ..._model.errors import NegotiationError
from ..._model.plan import RemoteIce
from ..._model.signalling import IceCredentials, SessionDescription
from ..sdp import Sdp, Section, Transport, split_lines
from ..sdp.parse import MAX_CANDIDATES

logger = get_logger("trio_rtc.sdp")

MAX_TRICKLED = 1024  # per description; further candidates are dropped


def section_error(section: Section, cause: str) -> NegotiationError:
    return NegotiationError(f"SDP line {section.line} (m={section.media}): {cause}")


def _with_mids(sdp: Sdp, earlier: Sequence[Section]) -> Sdp:
    """Give each section that has no mid the one that its index had before, or an unused number."""
    taken = set()
    for section in sdp.sections:
        if section.mid in taken:
            raise section_error(section, f"mid {section.mid!r} is used twice")
        if section.mid:
            taken.add(section.mid)
    reserved = taken | {section.mid for section in earlier}
    numbers = (str(n) for n in range(len(reserved) + len(sdp.sections)) if str(n) not in reserved)
    sections = []
    for index, section in enumerate(sdp.sections):
        if not section.mid:
            kept = index < len(earlier) and earlier[index].mid not in taken
            section = attrs.evolve(section, mid=earlier[index].mid if kept else next(numbers))
        sections.append(section)
    return attrs.evolve(sdp, sections=tuple(sections))


class RemoteDescription:
    """A parsed description, in which every section has a mid.

    ``usable`` lists the sections that could run over our single transport. These are the live
    sections of the first BUNDLE group, with the tag first. If there is no group, they are all the
    live sections, and only one of them can be accepted.
    """

    def __init__(
        self, description: SessionDescription, parsed: Sdp, earlier: Sequence[Section]
    ) -> None:
        if not parsed.sections:
            raise NegotiationError(f"the {description.type} has no m= section")
        self.type = description.type
        self.sdp = _with_mids(parsed, earlier)
        self.names_mids = any(section.mid for section in parsed.sections)
        self.sections = {section.mid: section for section in self.sdp.sections}
        group = [self.sections[mid] for mid in self.sdp.bundle if mid in self.sections]
        self.bundled = bool(group)
        alone = (section for section in self.sdp.sections if section.port)
        self.usable = [section for section in group or alone if not section.rejected]
        self._group_transport = next(
            (section.transport for section in self.usable if group and _has_ice(section.transport)),
            Transport(),
        )
        self.given = description
        self._by_ufrag: dict[str | None, list[str]] = {}  # the usable mids, once they are needed
        self._trickled: dict[tuple[str, Candidate], None] = {}
        self._ended: set[str] = set()

    def transport(self, mid: str) -> Transport:
        """A section's ICE and DTLS attributes.

        A bundled section may leave them out, and then has those of the tag (RFC 9143 7.1.3).
        """
        own, shared = self.sections[mid].transport, self._group_transport
        if own is shared:
            return own
        return Transport(
            credentials=own.credentials or shared.credentials,
            fingerprints=own.fingerprints or shared.fingerprints,
            setup=own.setup or shared.setup,
            tls_id=own.tls_id or shared.tls_id,
        )

    def credentials(self, mid: str) -> IceCredentials:
        """The section's ICE credentials. Raises if it lacks them or lacks a fingerprint."""
        transport = self.transport(mid)
        credentials = transport.credentials or IceCredentials("", "")
        for name, value in (
            ("a=ice-ufrag", credentials.username_fragment),
            ("a=ice-pwd", credentials.password),
            ("a=fingerprint", transport.fingerprints),
        ):
            if not value:
                cause = f"the section has no {name}; WebRTC needs ICE and DTLS"
                raise section_error(self.sections[mid], cause)
        return credentials

    def ice(self, mid: str) -> RemoteIce:
        """The peer's ICE credentials and candidates, when section ``mid`` is the tag."""
        credentials = self.credentials(mid)
        # The peer closes the other sections' ports when it bundles, so their candidates are used
        # only if the tag has none.
        candidates = self._candidates([mid]) or self._candidates(
            s.mid for s in self.usable if self.transport(s.mid).credentials == credentials
        )
        return RemoteIce(
            credentials=credentials,
            lite=self.sdp.ice_lite,
            candidates=candidates,
            complete=self.sections[mid].end_of_candidates or mid in self._ended,
        )

    def _candidates(self, mids: Iterable[str]) -> tuple[Candidate, ...]:
        wanted = dict.fromkeys(mids)
        listed = (candidate for mid in wanted for candidate in self.sections[mid].candidates)
        trickled = (candidate for mid, candidate in self._trickled if mid in wanted)
        both = (*islice(listed, MAX_CANDIDATES), *trickled)
        return tuple(dict.fromkeys(each for each in both if each.component == 1))

    def add(self, trickled: Trickled) -> bool:
        """Add a trickled candidate. Return False if it fits no section or another generation."""
        named = self.sections.get(trickled.mid or "")
        if named is None and trickled.position in range(len(self.sdp.sections)):
            named = self.sdp.sections[trickled.position or 0]
        if named is None:
            mids = self._usable_mids(trickled.ufrag)
        else:
            mids = [named.mid] if trickled.ufrag in (None, self._ufrag(named.mid)) else []
        if not mids:
            return False
        if (new := trickled.candidate) is None:
            self._ended.update(mids)
        elif len(self._trickled) >= MAX_TRICKLED:
            logger.info("dropping a candidate: %d were already trickled", MAX_TRICKLED)
        elif new not in [c for c in self.sections[mids[0]].candidates if c.address == new.address]:
            self._trickled[mids[0], new] = None
        return True

    def _usable_mids(self, ufrag: str | None) -> list[str]:
        """Those that have this ufrag, or with None, all."""
        if not self._by_ufrag:
            self._by_ufrag[None] = [section.mid for section in self.usable]
            for mid in self._by_ufrag[None]:
                if (own := self._ufrag(mid)) is not None:
                    self._by_ufrag.setdefault(own, []).append(mid)
        return self._by_ufrag.get(ufrag, [])

    def _ufrag(self, mid: str) -> str | None:
        credentials = self.transport(mid).credentials
        return credentials.username_fragment if credentials else None

    def description(self) -> SessionDescription:
        """The description as it was given to us, with the trickled candidates written in."""
        if not (self._trickled or self._ended):
            return self.given
        added: dict[str, list[str]] = {mid: [] for mid in self.sections}
        for mid, candidate in self._trickled:
            added[mid].append(f"a={candidate.serialize()}")
        lines = split_lines(self.given.sdp)
        end = len(lines)
        for section in reversed(self.sdp.sections):
            if section.mid in self._ended and not section.end_of_candidates:
                added[section.mid].append("a=end-of-candidates")
            lines[end:end] = added[section.mid]
            end = section.line - 1
        return SessionDescription(self.type, "\r\n".join([*filter(None, lines), ""]))


def _has_ice(transport: Transport) -> bool:
    return transport.credentials is not None
