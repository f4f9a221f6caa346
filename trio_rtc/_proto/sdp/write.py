"""`Sdp` to text, in the form of RFC 9429 5.2.1.

Nothing is checked or escaped here. Values are checked when they come from the peer or the user.
"""

from collections.abc import Iterator, Sequence

from ..._model.plan import Format
from .description import DATA_FORMAT, RTCP_FEEDBACK, Sdp, Section

_SCTP_STREAMS = 65535


def serialize(sdp: Sdp, media: Sequence[str] = ()) -> str:
    """``media`` is the `media_lines` of every section, if the caller has them."""
    lines = ["v=0", f"o=- {sdp.session_id} {sdp.version} IN IP4 0.0.0.0", "s=-", "t=0 0"]
    if sdp.ice_lite:
        lines.append("a=ice-lite")
    if sdp.bundle:
        lines.append(f"a=group:BUNDLE {' '.join(sdp.bundle)}")
    if sdp.ice_options:
        lines.append(f"a=ice-options:{' '.join(sdp.ice_options)}")
    lines.append("a=msid-semantic:WMS *")
    for section, text in zip(sdp.sections, media or map(media_lines, sdp.sections), strict=True):
        lines += _section(section, text)
    return "\r\n".join(lines) + "\r\n"


def media_lines(section: Section) -> str:
    """Most of a section's text, which stays the same as candidates are gathered."""
    return "\r\n".join([*_formats(section), *_streams(section)])


def _section(section: Section, media: str) -> Iterator[str]:
    yield f"m={section.media} {section.port} {section.protocol} {' '.join(section.format_names)}"
    yield f"c={_address(section)}"
    if section.mid:
        yield f"a=mid:{section.mid}"
    if section.bundle_only:
        yield "a=bundle-only"
    yield from _transport(section)
    if section.media in ("audio", "video"):
        yield from _rtp(section)
        if media:
            yield media
    elif section.sctp_port is not None:
        yield from _sctp(section)
    for candidate in section.candidates:
        yield f"a={candidate.serialize()}"
    if section.end_of_candidates:
        yield "a=end-of-candidates"


def _address(section: Section) -> str:
    return f"IN {'IP6' if ':' in section.address else 'IP4'} {section.address}"


def _transport(section: Section) -> Iterator[str]:
    transport = section.transport
    if transport.credentials is not None:
        yield f"a=ice-ufrag:{transport.credentials.username_fragment}"
        yield f"a=ice-pwd:{transport.credentials.password}"
    for fingerprint in transport.fingerprints:
        yield f"a=fingerprint:{fingerprint}"
    if transport.setup is not None:
        yield f"a=setup:{transport.setup}"
    if transport.tls_id is not None:
        yield f"a=tls-id:{transport.tls_id}"


def _rtp(section: Section) -> Iterator[str]:
    yield f"a={section.direction}"
    if section.rtcp_mux:
        yield "a=rtcp-mux"
    if section.rtcp_mux_only:
        yield "a=rtcp-mux-only"
        yield f"a=rtcp:{section.port} {_address(section)}"  # RFC 8858 4.2: the same as RTP's
    if section.reduced_size_rtcp:
        yield "a=rtcp-rsize"
    if section.mixed_extensions:
        yield "a=extmap-allow-mixed"


def _formats(section: Section) -> Iterator[str]:
    for extension in section.extensions:
        direction = "" if extension.direction == "sendrecv" else f"/{extension.direction}"
        yield f"a=extmap:{extension.id}{direction} {extension.uri}"
    for entry in section.formats:
        yield from _format(entry)
    for name, seconds in zip(("ptime", "maxptime"), section.packet_times, strict=True):
        if seconds is not None:
            yield f"a={name}:{seconds * 1000:g}"


def _format(entry: Format) -> Iterator[str]:
    number, codec = entry.payload_type, entry.codec
    channels = "" if codec.channels is None else f"/{codec.channels}"
    yield f"a=rtpmap:{number} {codec.mime_type.partition('/')[2]}/{codec.clock_rate}{channels}"
    for name, text in RTCP_FEEDBACK.items():
        if name in entry.feedback:
            yield f"a=rtcp-fb:{number} {text}"
    if codec.parameters:
        pairs = (f"{name}={value}" if value else name for name, value in codec.parameters.items())
        yield f"a=fmtp:{number} {';'.join(pairs)}"
    if entry.rtx_payload_type is not None:
        yield f"a=rtpmap:{entry.rtx_payload_type} rtx/{codec.clock_rate}"
        yield f"a=fmtp:{entry.rtx_payload_type} apt={number}"


def _streams(section: Section) -> Iterator[str]:
    if section.track_id is not None:
        for stream_id in section.stream_ids or ("-",):
            yield f"a=msid:{stream_id} {section.track_id}"
    for source in section.sources:
        if source.rtx_ssrc is not None:
            yield f"a=ssrc-group:FID {source.ssrc} {source.rtx_ssrc}"
        if source.fec_ssrc is not None:
            yield f"a=ssrc-group:FEC-FR {source.ssrc} {source.fec_ssrc}"
        for ssrc in (source.ssrc, source.rtx_ssrc, source.fec_ssrc):
            if ssrc is not None:
                yield f"a=ssrc:{ssrc} cname:{section.cname}"
    simulcast = []
    for direction, rids in (("send", section.send_rids), ("recv", section.receive_rids)):
        yield from (f"a=rid:{rid} {direction}" for rid in rids)
        if rids:
            streams = (f"~{rid}" if rid in section.paused_rids else rid for rid in rids)
            simulcast.append(f"{direction} {';'.join(streams)}")
    if simulcast:
        yield f"a=simulcast:{' '.join(simulcast)}"


def _sctp(section: Section) -> Iterator[str]:
    if section.sctpmap:
        yield f"a=sctpmap:{section.sctp_port} {DATA_FORMAT} {_SCTP_STREAMS}"
    if section.format_names == (DATA_FORMAT,):
        yield f"a=sctp-port:{section.sctp_port}"
    if section.max_message_size is not None:
        yield f"a=max-message-size:{section.max_message_size}"
