"""A remote offer: what we accept of it, and our answer (RFC 9429 5.3)."""

from collections.abc import Mapping

import attrs

from ..._model.errors import NegotiationError
from ..._model.plan import Format, MediaPlan, SctpPlan, TransceiverState
from ..._model.signalling import IceCredentials
from ..._steps import SECTION, Steps
from ..sdp import Sdp, Section, Transport
from ..sdp.description import DATA_FORMAT
from .capabilities import Capabilities, has_media
from .directions import agreed, sends
from .exchange import Exchange, check_rtcp_mux, conclude, cost_of, media_plan, reusing
from .local import (
    SCTP_PORT,
    LocalDescription,
    LocalIdentity,
    data_section,
    rejected_section,
    with_media,
)
from .numbering import Numbering
from .red import red_leads
from .remote import RemoteDescription, section_error
from .simulcast import wanted_rids
from .transceivers import Transceivers


def _check_follows(offer: RemoteDescription, last: Exchange) -> None:
    """Raise unless each live section keeps its index, mid and kind, even if the peer is new."""
    sections = offer.sdp.sections
    for index, ours in enumerate(last.local.sdp.sections):
        if ours.mid not in last.accepted:
            continue
        expected = f"section {index + 1} of this connection is {ours.media} with mid {ours.mid!r}"
        if index >= len(sections):
            raise NegotiationError(f"the offer has too few m= sections: {expected}")
        if (sections[index].mid, sections[index].media) != (ours.mid, ours.media):
            raise section_error(sections[index], f"{expected}, which an offer has to keep")


def acceptable(
    offer: RemoteDescription, capabilities: Capabilities
) -> Steps[dict[str, tuple[Format, ...]]]:
    """Map the mid of each section that we can accept to the formats that we accept in it.

    Only one data section is accepted, and it maps to an empty tuple.
    """
    usable = {section.mid for section in offer.usable}
    found: dict[str, tuple[Format, ...]] = {}
    has_data, table = False, capabilities.table()
    for section in offer.sdp.sections:
        if section.mid not in usable or (found and not offer.bundled):
            continue
        if section.sctp_port is not None and not has_data:
            found[section.mid], has_data = (), True
        elif has_media(formats := capabilities.answer_formats(section, table)):
            found[section.mid] = formats
        yield cost_of(section)
    return found


class RemoteOffer:
    """An offer from the peer, checked against the last exchange, from which we write answers.

    Creating one raises `NegotiationError` if the offer is unusable, and changes no other state.
    ``formats`` is what is `acceptable` of it.
    """

    def __init__(
        self,
        remote: RemoteDescription,
        formats: Mapping[str, tuple[Format, ...]],
        last: Exchange | None,
        capabilities: Capabilities,
        identity: LocalIdentity,
    ) -> None:
        self.remote = remote
        self.anchor: str | None = None  # see Exchange.anchor
        self.sctp: SctpPlan | None = None  # that is in force with this peer
        self.transceivers: Mapping[str, TransceiverState] = {}
        self._capabilities = capabilities
        self._identity = identity
        self._before = {each.mid: each for each in last.local.sdp.sections} if last else {}
        self._early_plans: dict[str, tuple[object, MediaPlan | None]] = {}
        if last is not None:
            _check_follows(remote, last)
        elif not remote.usable:
            raise section_error(remote.sdp.sections[0], "every section has port 0, so none is live")
        self._formats = formats
        mids = [section.mid for section in remote.usable]
        accepted = [mid for mid in mids if mid in self._formats]
        for mid in accepted or mids[:1]:
            # This raises if the section lacks ICE credentials or a fingerprint.
            remote.credentials(mid)
        if any(self._formats.values()):
            check_rtcp_mux([section for section in remote.usable if section.formats])
        # The offer is an ICE restart unless some section still has the credentials that we know.
        known = last.remote_credentials if last else None
        kept = [mid for mid in mids if known and remote.transport(mid).credentials == known]
        self.restarts = not kept  # the first offer counts as a restart
        self.tag = next(iter(kept or accepted), None)

    def match(self, transceivers: Transceivers, *, keep_pending: bool) -> None:
        sections = [self.remote.sections[mid] for mid, found in self._formats.items() if found]
        self.transceivers = transceivers.match(sections, keep_pending=keep_pending)

    def plan_early(self, known: Mapping[str, MediaPlan]) -> Steps[None]:
        """Work out each section's `early_plan`, `reusing` the plans that are ``known``."""
        for mid in self.transceivers:
            if (plan := self.early_plan(mid)) is not None:
                self._early_plans[mid] = self._early_plans[mid][0], reusing(plan, known)
            yield 2 * cost_of(self.remote.sections[mid])

    def early_plan(self, mid: str) -> MediaPlan | None:
        """The plan for receiving on a section before the offer is answered.

        It is what an answer made now would give, except that it does not send. The result is
        cached, because every new `Plan` asks for that of every section.
        """
        transceiver = self.transceivers[mid]
        key = (transceiver.direction, transceiver.codec_preferences)
        old_key, old = self._early_plans.get(mid, (None, None))
        if key != old_key:
            theirs = self.remote.sections[mid]
            ours = self._media_section(theirs, Transport())
            use = self._capabilities.red_use
            plan = None if ours.rejected else media_plan(transceiver, ours, theirs, "ours", use)
            plan = plan and attrs.evolve(plan, sending=False)
            # An equal plan stays the same object, so that comparing it again is quick.
            self._early_plans[mid] = key, old if plan == old else plan
        return self._early_plans[mid][1]

    def answer(
        self, credentials: IceCredentials, transport: Transport, numbering: Numbering, version: int
    ) -> Steps[LocalDescription]:
        sections = []
        for offered in self.remote.sdp.sections:
            sections.append(self._section(offered, transport))
            yield cost_of(offered) if offered.mid in self.transceivers else SECTION
        live = {section.mid for section in sections if not section.rejected}
        group = self.remote.usable if self.remote.bundled else ()
        sdp = Sdp(
            sections=tuple(sections),
            bundle=tuple(section.mid for section in group if section.mid in live),
            ice_lite=self._identity.lite,
            ice_options=self.remote.sdp.ice_options,
            session_id=self._identity.session_id,
            version=version,
        )
        return LocalDescription(
            type="answer",
            sdp=sdp,
            credentials=credentials,
            transport=transport,
            transceivers=self.transceivers,
            numbering=(yield from numbering.adopting(self.remote.sdp, sdp, self._formats)),
            red_use=self._capabilities.red_use,
            names_mids=self.remote.names_mids,
        )

    def conclude(self, answer: LocalDescription) -> Steps[Exchange]:
        accepted = frozenset(s.mid for s in answer.sdp.sections if not s.rejected)
        tag = answer.tag if self.restarts or not accepted else self.tag
        return conclude(answer, self.remote, accepted, tag)

    def _section(self, offered: Section, transport: Transport) -> Section:
        if offered.mid in self.transceivers:
            return self._media_section(offered, transport)
        if offered.mid not in self._formats:
            return rejected_section(offered, transport)
        # The older form of a data section has the SCTP port as its format. We answer in kind.
        modern = offered.format_names[0].lower() == DATA_FORMAT
        port = self._sctp_port(offered)
        return attrs.evolve(
            data_section(offered.mid, transport, port, self._identity.max_message_size),
            protocol=offered.protocol,
            format_names=(DATA_FORMAT if modern else str(port),),
            sctpmap=offered.sctpmap,
        )

    def _sctp_port(self, offered: Section) -> int:
        """A new port is answered with a new one, and zero with zero (RFC 8841 10.3)."""
        if not offered.sctp_port or self.sctp is None:
            return SCTP_PORT if offered.sctp_port else 0
        port = self.sctp.local_port
        return port if offered.sctp_port == self.sctp.remote_port else port % 65535 + 1

    def _media_section(self, offered: Section, transport: Transport) -> Section:
        transceiver = self.transceivers[offered.mid]
        formats = self._capabilities.section_formats(
            self._formats[offered.mid],
            transceiver.codec_preferences,
            red_first=red_leads(entry.codec for entry in offered.formats),
        )
        stopped = transceiver.direction == "stopped" and offered.mid != self.anchor
        if stopped or not has_media(formats):
            return rejected_section(offered, transport)
        direction = agreed(transceiver.direction, offered.direction)
        cname, before = self._identity.cname, self._before.get(offered.mid)
        named = sends(direction) or (before is not None and before.send_rids)
        rids = wanted_rids(transceiver, offered) if named else ()
        section = Section(
            media=offered.media,
            protocol=offered.protocol,
            format_names=(),
            mid=offered.mid,
            transport=transport,
            direction=direction,
            extensions=self._capabilities.answer_extensions(offered),
            mixed_extensions=offered.mixed_extensions,
            reduced_size_rtcp=offered.reduced_size_rtcp,
            receive_rids=offered.send_rids if offered.media == "video" else (),
            send_rids=rids,
            paused_rids=offered.paused_rids.intersection(rids),
        )
        return with_media(section, formats, transceiver, cname, before, fec_known=True)
