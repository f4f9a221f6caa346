"""An offer with its answer: whether they fit, and what they settle (RFC 9429 5.8.3, 5.11)."""

from collections.abc import Mapping
from itertools import islice

import attrs

from ..._model.codecs import format_key, is_fec, is_interleaved, with_parameters
from ..._model.errors import NegotiationError
from ..._model.plan import Format, MediaPlan, SctpPlan, TransceiverState
from ..._model.signalling import IceCredentials
from ..._model.states import DtlsRole
from ..._steps import FORMAT, SECTION, Steps
from ..sdp import Section
from .capabilities import ANY_FEC_SSRC, has_media
from .directions import agreed, receives, sends
from .local import LocalDescription
from .numbering import payload_types
from .red import RedUse, carries, find_opus, is_red, red_leads
from .remote import RemoteDescription, section_error
from .simulcast import received_layers, wanted_rids, with_sent_layers

_DEFAULT_MAX_MESSAGE_SIZE = 65536  # RFC 8841
_LARGEST_MESSAGE = 2**30  # what we take "no limit" to be


@attrs.frozen(kw_only=True, eq=False)
class Exchange:
    """An offer and its answer, with the media and SCTP plans that they settle.

    ``accepted`` has the mids that both sides left live. ``tag`` is the mid of the remote section
    that describes the transport, or None if every section was rejected.
    """

    local: LocalDescription
    remote: RemoteDescription
    accepted: frozenset[str]
    tag: str | None
    media: Mapping[str, MediaPlan]
    sctp: SctpPlan | None

    @property
    def remote_credentials(self) -> IceCredentials | None:
        return None if self.tag is None else self.remote.credentials(self.tag)

    @property
    def anchor(self) -> str | None:
        """The mid of the section that we must not reject, or the peer would end the session.

        Browsers tie their DTLS association to the BUNDLE tag, and aiortc refuses to lose it. So
        when its transceiver stops, that section only becomes inactive. A peer that names its
        association with a tls-id needs no such care.
        """
        if self.tag is None or self.remote.transport(self.tag).tls_id is not None:
            return None
        return self.tag

    def is_parked(self, ours: Section) -> bool:
        """Whether this section is the anchor, kept inactive after its transceiver has stopped."""
        stopped = self.media[ours.mid].transceiver.direction == "stopped"
        return stopped and ours.mid == self.anchor and ours.direction == "inactive"

    @property
    def rejected(self) -> frozenset[str]:
        return frozenset(self.remote.sections) - self.accepted

    @property
    def declined_data(self) -> bool:
        """Whether we had a live data section, and the peer rejected it."""
        live = (section for section in self.local.sdp.sections if not section.rejected)
        return self.sctp is None and any(section.sctp_port is not None for section in live)

    def dtls_role(self, tag: str) -> DtlsRole:
        """The active side is the client; an answer that doesn't say is passive (RFC 4145 4)."""
        if self.local.type == "offer":
            return "server" if self.remote.transport(tag).setup == "active" else "client"
        return "client" if self.local.transport.setup == "active" else "server"


def cost_of(*sections: Section) -> int:
    """Of one pass over these sections' formats, extensions and sources."""
    return sum(
        SECTION + FORMAT * len(each.formats) + len(each.extensions) // 8 + len(each.sources)
        for each in sections
    )


def reusing(plan: MediaPlan, known: Mapping[str, MediaPlan]) -> MediaPlan:
    """``plan``, made of the very formats of the ``known`` one with its mid where they are equal.

    The engine compares each plan with the last, and can't do so in steps. This makes that quick.
    """
    if (old := known.get(plan.mid)) is None:
        return plan

    def reuse(new: tuple[Format, ...], earlier: tuple[Format, ...]) -> tuple[Format, ...]:
        same = (was if was == entry else entry for entry, was in zip(new, earlier, strict=False))
        return (*same, *new[len(earlier) :])

    return attrs.evolve(
        plan,
        send_formats=reuse(plan.send_formats, old.send_formats),
        receive_formats=reuse(plan.receive_formats, old.receive_formats),
    )


def settled_over(exchange: Exchange, known: Mapping[str, MediaPlan]) -> Steps[Exchange]:
    """``exchange``, with each of its plans `reusing` the known one."""
    media = {}
    for mid, plan in exchange.media.items():
        media[mid] = reusing(plan, known)
        yield SECTION // 3 + 2 * len(plan.receive_formats)
    return attrs.evolve(exchange, media=media)


def conclude(
    local: LocalDescription, remote: RemoteDescription, accepted: frozenset[str], tag: str | None
) -> Steps[Exchange]:
    media, sctp = {}, None
    for ours in local.sdp.sections:
        if ours.mid not in accepted:
            continue
        theirs = remote.sections[ours.mid]
        if ours.mid in local.transceivers:
            order = "theirs" if local.type == "offer" else "ours"
            transceiver = local.transceivers[ours.mid]
            plan = media_plan(transceiver, ours, theirs, order, local.red_use)
            if _is_copy(local, remote, ours.mid):
                plan = attrs.evolve(plan, send_red_type=None, red_first=False, send_fec_type=None)
            media[ours.mid] = plan
            yield cost_of(ours, theirs)
        elif ours.sctp_port and theirs.sctp_port:
            sctp = _sctp_plan(ours.sctp_port, theirs.sctp_port, theirs.max_message_size)
    return Exchange(local=local, remote=remote, accepted=accepted, tag=tag, media=media, sctp=sctp)


def _is_copy(local: LocalDescription, remote: RemoteDescription, mid: str) -> bool:
    """Whether the peer has copied our section, down to the tls-id that was ours to choose.

    libdatachannel answers so, and hands its application whatever arrives. Such a section does not
    show that the peer can unwrap what we would add unasked.
    """
    ours = local.transport.tls_id
    return ours is not None and remote.transport(mid).tls_id == ours


def read_answer(offer: LocalDescription, answer: RemoteDescription) -> Steps[Exchange]:
    """Raises `NegotiationError` unless ``answer`` is a usable answer to ``offer``."""
    offered, answered = offer.sdp.sections, answer.sdp.sections
    if len(offered) != len(answered):
        raise NegotiationError(
            f"the answer has {len(answered)} m= sections, but the offer has {len(offered)}"
        )
    for ours, theirs in zip(offered, answered, strict=True):
        if (ours.mid, ours.media) != (theirs.mid, theirs.media):
            raise section_error(
                theirs, f"mid {theirs.mid!r} is where the offer has {ours.media}, mid {ours.mid!r}"
            )
    live = {section.mid for section in offered if not section.rejected}
    sections = [section for section in answer.usable if section.mid in live]
    if not answer.bundled:
        del sections[1:]
    if not sections:
        return (yield from conclude(offer, answer, frozenset(), None))
    tag = sections[0]
    # This raises if the section lacks ICE credentials or a fingerprint.
    answer.credentials(tag.mid)
    if answer.transport(tag.mid).setup == "actpass":
        raise section_error(tag, "an answer's a=setup is active or passive; is this an offer?")
    check_rtcp_mux([section for section in sections if section.media != "application"])
    # A section that is answered with other codecs than ours counts as rejected.
    by_mid = {section.mid: section for section in offered}
    usable = []
    for section in sections:
        if _is_usable(by_mid[section.mid], section, offer.red_use):
            usable.append(section.mid)
        yield cost_of(by_mid[section.mid], section)
    if not usable:
        raise section_error(tag, "the section has none of the codecs that were offered")
    return (yield from conclude(offer, answer, frozenset(usable), tag.mid))


def _is_usable(ours: Section, theirs: Section, red_use: RedUse) -> bool:
    common = (own for own, _ in _pair_formats(ours, theirs))
    return not ours.formats or has_media(
        own for own in common if red_use != "implied" or not is_red(own.codec)
    )


def check_rtcp_mux(sections: list[Section]) -> None:
    if sections and not any(section.rtcp_mux for section in sections):
        raise section_error(
            sections[0], "the section has no a=rtcp-mux, which is required: turn it on in the peer"
        )


def media_plan(
    transceiver: TransceiverState, ours: Section, theirs: Section, order: str, red_use: RedUse
) -> MediaPlan:
    """Work out what our section and the peer's agree on.

    ``order`` is "ours" or "theirs". It names the section that is the answer, whose order of formats
    is the one that counts.
    """
    pairs = _pair_formats(ours, theirs)
    if order == "ours":
        places = {entry.payload_type: place for place, entry in enumerate(ours.formats)}
        pairs.sort(key=lambda pair: places[pair[0].payload_type])
    taken = set(payload_types(own for own, _ in pairs))
    opus = find_opus(other for _, other in pairs)
    hidden = red_use == "implied" or (red_use == "listed" and opus is not None)
    red = [pair for pair in pairs if hidden and is_red(pair[0].codec)]
    # RED is never the codec to send with. The application that listed it may still name it.
    if red:
        pairs = [pair for pair in pairs if not is_red(pair[0].codec)]
        pairs += red if red_use == "listed" else []
    red_type = next((other.payload_type for _, other in red if opus and carries(other, opus)), None)
    fec = [pair for pair in pairs if is_fec(pair[0].codec)]
    pairs = [pair for pair in pairs if not is_fec(pair[0].codec)]
    announced = any(source.fec_ssrc is not None for source in ours.sources)
    announced &= not wanted_rids(transceiver, theirs)  # Only the first layer's SSRCs are.
    usable = (other for _, other in fec if announced or ANY_FEC_SSRC in other.codec.parameters)
    direction = agreed(ours.direction, theirs.direction)
    uris = {extension.uri for extension in ours.extensions}
    rids, sources = received_layers(ours, theirs)
    sent = tuple([_agreed_format(own, other, other) for own, other in pairs])
    renumbered = any(_numbers(own) != _numbers(other) for own, other in pairs)
    plan = MediaPlan(
        transceiver=transceiver,
        mid=ours.mid,
        kind=transceiver.kind,
        sending=sends(direction),
        receiving=receives(direction),
        send_formats=sent,
        receive_formats=_receive_formats(pairs, taken) if renumbered else sent,
        send_fec_type=next((other.payload_type for other in usable), None),
        receive_fec_types=tuple(entry.payload_type for entry in _receive_formats(fec, taken)),
        send_red_type=red_type,
        receive_red_types=tuple(entry.payload_type for entry in _receive_formats(red, taken)),
        red_first=red_type is not None and red_leads(entry.codec for entry in theirs.formats),
        extensions={e.uri: e.id for e in reversed(theirs.extensions) if e.uri in uris},
        two_byte_extensions=ours.mixed_extensions and theirs.mixed_extensions,
        remote_sources=sources,
        rids=rids,
        remote_track_id=theirs.track_id or ours.mid,
        remote_stream_ids=theirs.stream_ids,
        reduced_size_rtcp=ours.reduced_size_rtcp and theirs.reduced_size_rtcp,
        max_bitrate=theirs.max_bitrate,
        session_max_bitrate=theirs.session_max_bitrate,
        packet_times=theirs.packet_times,
    )
    return with_sent_layers(plan, ours, theirs)


def _pair_formats(ours: Section, theirs: Section) -> list[tuple[Format, Format]]:
    """Pair each of our formats with the peer's format for the same codec.

    They are matched by payload type if possible, and otherwise by format, because an answer should
    keep the offer's numbers but need not (RFC 3264 6.1). The last resort is the codec's name, for a
    camera that answers with its own number and its own profile.
    """
    by_number = {entry.payload_type: entry for entry in ours.formats}
    pairs: dict[int, tuple[Format, Format]] = {}
    others = [other for other in theirs.formats if not is_interleaved(other.codec)]
    by_key: dict[object, Format] = {}
    names = {own.codec.mime_type.lower() for own in ours.formats}
    for other in others:
        own = by_number.get(other.payload_type)
        if own is not None and _same_name(own, other):
            pairs[own.payload_type] = own, other
        elif other.codec.mime_type.lower() in names:
            by_key = by_key or {format_key(own.codec): own for own in reversed(ours.formats)}
            if own := by_key.get(format_key(other.codec)):
                pairs.setdefault(own.payload_type, (own, other))
    if not has_media(own for own, _ in pairs.values()):
        alike = ((o, t) for t in others for o in ours.formats if _same_name(o, t))
        for own, other in islice((pair for pair in alike if has_media(pair[:1])), 1):
            pairs[own.payload_type] = own, other
    return list(pairs.values())


def _numbers(entry: Format) -> tuple[int, int | None]:
    return entry.payload_type, entry.rtx_payload_type


def _same_name(own: Format, other: Format) -> bool:
    one, two = own.codec, other.codec
    return one.clock_rate == two.clock_rate and one.mime_type.lower() == two.mime_type.lower()


def _agreed_format(own: Format, other: Format, numbers: Format) -> Format:
    """Merge a pair: our codec name, the peer's parameters, and the payload types of ``numbers``."""
    feedback = own.feedback & other.feedback
    return Format(
        numbers.payload_type,
        with_parameters(own.codec, other.codec.parameters),
        numbers.rtx_payload_type if "rtx" in feedback else None,
        feedback,
    )


def _receive_formats(pairs: list[tuple[Format, Format]], taken: set[int]) -> tuple[Format, ...]:
    """The formats that we accept, under our own payload types, which the peer ought to use.

    A peer that answered with other numbers may send with those instead, so they are accepted too
    unless they are ``taken`` by a format that was agreed.
    """
    formats = [_agreed_format(own, other, own) for own, other in pairs]
    formats += (
        _agreed_format(own, other, other) for own, other in pairs if other.payload_type not in taken
    )
    return tuple(formats)


def _sctp_plan(local_port: int, remote_port: int, stated_size: int | None) -> SctpPlan:
    size = _DEFAULT_MAX_MESSAGE_SIZE if stated_size is None else stated_size or _LARGEST_MESSAGE
    return SctpPlan(
        local_port=local_port, remote_port=remote_port, max_message_size=min(size, _LARGEST_MESSAGE)
    )
