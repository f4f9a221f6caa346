"""Our own descriptions: the parts that offers and answers share, and their text."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Self

import attrs

from ..._model.candidate import Candidate
from ..._model.codecs import is_fec, with_parameters
from ..._model.plan import Format, RemoteSource, TransceiverState
from ..._model.signalling import DescriptionType, IceCredentials, SessionDescription
from ..._model.tokens import random_token
from ..._steps import LINE, Steps
from ..sdp import Sdp, Section, Transport, media_lines, serialize, split_lines
from ..sdp.description import DATA_FORMAT
from .directions import sends
from .numbering import Numbering, payload_types
from .red import RedUse

SCTP_PORT = 5000  # the one that every browser uses

# RFC 5245 4.1.4: the default candidate is the one most likely to work.
_DEFAULT_ORDER = ("relay", "srflx", "host")
_CHANGING_LINES = ("o=", "c=", "a=rtcp:", "a=candidate:", "a=end-of-candidates")
_FEW_SECTIONS = 16
_MAX_PACKET_TIME = 0.12  # the longest packet of Opus (RFC 7587 6.1)


@attrs.frozen(kw_only=True)
class LocalIdentity:
    """What is the same in all of a connection's descriptions."""

    fingerprint: str
    lite: bool
    max_message_size: int
    cname: str = attrs.Factory(lambda: random_token(16))  # RFC 7022 4.2: 96 bits
    session_id: int = attrs.Factory(lambda: secrets.randbits(62))


@attrs.frozen
class Gathered:
    candidates: tuple[Candidate, ...] = ()
    complete: bool = False


@attrs.frozen(kw_only=True, eq=False)
class LocalDescription:
    """A description without its candidates, and what applying it would commit us to."""

    type: DescriptionType
    sdp: Sdp
    credentials: IceCredentials
    transport: Transport
    transceivers: Mapping[str, TransceiverState]
    numbering: Numbering
    red_use: RedUse
    names_mids: bool = True  # false in answer to an offer that has none
    media_lines: tuple[str, ...] = ()  # by section, if they are kept

    def with_text(self) -> Steps[Self]:
        """One of many sections keeps most of its text, which is asked for again and again."""
        if len(self.sdp.sections) <= _FEW_SECTIONS:
            return self
        texts = []
        for section in self.sdp.sections:
            texts.append(media_lines(section))
            yield LINE * (2 + 3 * len(section.formats))
        return attrs.evolve(self, media_lines=tuple(texts))

    @property
    def tag(self) -> str | None:
        """The mid of the section that describes the transport, or None if all are rejected."""
        live = (section.mid for section in self.sdp.sections if not section.rejected)
        return self.sdp.bundle[0] if self.sdp.bundle else next(live, None)

    def as_type(self, kind: DescriptionType) -> Self:
        return attrs.evolve(self, type=kind)

    def description(self, gathered: Gathered) -> SessionDescription:
        tag, sections = self.tag, []
        for section in self.sdp.sections:
            # An offer has candidates in every live section, because an answerer that rejects the
            # tag uses the next section's transport.
            if section.mid == tag or (self.type == "offer" and not section.rejected):
                section = _with_candidates(section, gathered)
            sections.append(section if self.names_mids else attrs.evolve(section, mid=""))
        text = serialize(attrs.evolve(self.sdp, sections=tuple(sections)), self.media_lines)
        return SessionDescription(self.type, text)

    def is_written_as(self, text: str, gathered: Gathered) -> bool:
        """Whether ``text`` is this description, at any stage of gathering."""
        own = self.description(gathered).sdp
        return text == own or _essence(text) == _essence(own)


def _essence(text: str) -> list[str]:
    """The lines of a description, without the ``o=`` line and whatever gathering changes."""
    lines = []
    for line in split_lines(text):
        if line.startswith("m="):
            media, _, rest = line.partition(" ")
            port, _, rest = rest.partition(" ")
            lines.append(f"{media} {port == '0'} {rest}")
        elif line and not line.startswith(_CHANGING_LINES):
            lines.append(line)
    return lines


def _with_candidates(section: Section, gathered: Gathered) -> Section:
    udp = [c for c in gathered.candidates if c.protocol == "udp" and c.type in _DEFAULT_ORDER]
    udp.sort(key=lambda c: (":" in c.address, _DEFAULT_ORDER.index(c.type)))
    default = udp[0] if udp else section
    return attrs.evolve(
        section,
        candidates=gathered.candidates,
        end_of_candidates=gathered.complete,
        address=default.address,
        port=default.port,
    )


def with_media(
    section: Section,
    formats: Sequence[Format],
    transceiver: TransceiverState,
    cname: str,
    before: Section | None,
    *,
    fec_known: bool,
) -> Section:
    """``section`` with its formats, our track if we want to send, and its SSRCs if we may.

    Once named, the track stays through any change of direction (RFC 9429 5.2.2, 5.3.2).

    The SSRC of FlexFEC is announced only to a peer that is known to have FlexFEC, because aiortc
    drops the retransmissions of a section with three SSRCs. Nor is it added to a track that was
    announced ``before`` without it, as Chromium would not notice.

    Of simulcast, only the first layer's SSRCs are announced. They are for a peer that declines it
    and so gets that layer alone. Any other finds the layers by their rids.
    """
    names = tuple(map(str, payload_types(formats)))
    section = attrs.evolve(section, format_names=names, formats=tuple(formats), rtcp_mux=True)
    if section.media == "audio":
        section = attrs.evolve(section, packet_times=(None, _MAX_PACKET_TIME))
    if sends(transceiver.direction) or (before is not None and before.track_id is not None):
        ids = transceiver.stream_ids
        section = attrs.evolve(section, track_id=transceiver.track_id, stream_ids=ids)
    if not sends(section.direction):
        return section
    repaired = any(entry.rtx_payload_type is not None for entry in formats)
    fec = before.sources[0].fec_ssrc is not None if before and before.sources else fec_known
    fec = fec and any(is_fec(entry.codec) for entry in formats)
    rtx_ssrc = transceiver.rtx_ssrc if repaired else None
    return attrs.evolve(
        section,
        sources=(RemoteSource(transceiver.ssrc, rtx_ssrc, transceiver.fec_ssrc if fec else None),),
        cname=cname,
    )


def data_section(mid: str, transport: Transport, port: int, max_message_size: int) -> Section:
    return Section(
        media="application",
        protocol="UDP/DTLS/SCTP",
        format_names=(DATA_FORMAT,),
        mid=mid,
        transport=transport,
        sctp_port=port,
        max_message_size=max_message_size,
    )


def rejected_section(section: Section, transport: Transport) -> Section:
    """The rejected form of ``section``, with port 0.

    It needs no attributes (RFC 3264 8.2), but aiortc and Firefox look for those that are kept here.
    """
    formats = tuple(
        Format(entry.payload_type, with_parameters(entry.codec, {}))
        for entry in section.formats[:1]
    )
    return Section(
        media=section.media,
        protocol=section.protocol,
        format_names=tuple(map(str, payload_types(formats))) or section.format_names[:1] or ("0",),
        port=0,
        mid=section.mid,
        transport=transport,
        direction="inactive",
        formats=formats,
        rtcp_mux=True,
        sctp_port=None if section.sctp_port is None else SCTP_PORT,
    )
