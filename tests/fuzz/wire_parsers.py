"""Parsers of packets: only their own error, and what they accept survives a round trip."""

import contextlib

from trio_rtc import DEFAULT_CODECS, RtpPacket
from trio_rtc._proto import dcep, mdns, payload, rtcp, stun, turn
from trio_rtc._proto.dtls import messages, reliability
from trio_rtc._proto.dtls.records import Inbound
from trio_rtc._proto.dtls.wire import AlertError
from trio_rtc._proto.payload import red
from trio_rtc._proto.payload.formats import picture_size
from trio_rtc._proto.rtp import flexfec
from trio_rtc._proto.rtp import header as rtp
from trio_rtc._proto.sctp import chunks, packet
from trio_rtc._runtime.net.tcp_peers import Deframer

from . import samples
from .target import Target, captured

CODECS = list({codec.mime_type: codec for codec in DEFAULT_CODECS}.values())


def round_trips(data, error, *classes):
    accepted = False
    for cls in classes:
        try:
            value = cls.parse(data)
        except error:
            continue
        assert cls.parse(value.serialize()) == value
        accepted = True
    return accepted


def stun_message(data):
    if not round_trips(data, stun.StunError, stun.Message):
        return False
    message = stun.Message.parse(data)
    message.verify(b"key")
    message.unknown_attributes()
    for kind, _ in message.attributes:
        for getter in (message.get_uint32, message.get_address, message.get_xor_address):
            with contextlib.suppress(stun.StunError):
                getter(kind)
    with contextlib.suppress(stun.StunError):
        message.get_error()
    return True


def tcp_framing(data):
    """However TCP cuts the bytes, the same messages come out."""

    def split(splitter, size):
        found = []
        try:
            for at in range(0, len(data), size):
                found += splitter.feed(data[at : at + size])
        except stun.StunError:
            return None
        return found

    with contextlib.suppress(stun.StunError):
        turn.unpack_channel_data(data)
    for cls in (Deframer, turn.StreamSplitter):
        whole = split(cls(), len(data) or 1)
        assert whole == split(cls(), 7)
    return bool(whole)


def mdns_response(data):
    try:
        return bool(mdns.parse_response(data))
    except mdns.MdnsError:
        return False


def dtls_message(data):
    Inbound().split(data)
    for parse in (messages.Fragment.parse_all, reliability.parse_ack):
        with contextlib.suppress(AlertError):
            parse(data)
    classes = messages.ClientHello, messages.ServerHello, messages.UseSrtp, messages.Signature
    return round_trips(data, AlertError, *classes)


def sctp_chunk(data):
    with contextlib.suppress(packet.SctpParseError):
        list(packet.parse_parameters(packet.parse_chunk(data, 0)[1]))
    classes = chunks.Init, chunks.Sack, chunks.ForwardTsn, chunks.ResetRequest
    return round_trips(data, packet.SctpParseError, *classes, chunks.ReconfigResponse)


def dcep_open(data):
    dcep.is_ack(data)
    return round_trips(data, dcep.DcepParseError, dcep.Open)


def rtp_header(data):
    try:
        _, second, sequence, timestamp, ssrc, size = rtp.parse_header(data)
    except rtp.RtpError:
        return False
    with contextlib.suppress(rtp.RtpError):
        rtp.strip_padding(data[size:])
    round_trips(data[size:], rtp.RtpError, flexfec.Parity)
    elements, csrcs = rtp.parse_extensions(data, size), rtp.parse_csrcs(data)
    again = rtp.HeaderWriter(elements, None, csrcs).write(second, sequence, timestamp, ssrc, 0)
    assert rtp.parse_header(again)[1:] == (second, sequence, timestamp, ssrc, len(again))
    assert (rtp.parse_extensions(again, len(again)), rtp.parse_csrcs(again)) == (elements, csrcs)
    return True


def rtcp_compound(data):
    try:
        return bool(rtcp.parse_compound(data))
    except rtcp.RtcpError:
        return False


def rtp_payloads(data):
    """The first byte chooses the codec. The rest is a frame, and also payloads between `||`."""
    codec, frame = CODECS[sum(data[:1]) % len(CODECS)], data[1:]
    form, payloads = payload.format_for(codec), [part for part in frame.split(b"||") if part]
    if not payloads:
        return False
    for part in payloads:
        form.starts_frame(part), form.starts_keyframe(part), form.picture_fields(part)
    with contextlib.suppress(payload.PayloadError):
        payload.TelephoneEvent.parse(frame)
    with contextlib.suppress(payload.PayloadError):
        assert all(len(part) <= 50 for part in form.packetize(frame, 50, 1))
    if form.is_keyframe(frame) and form.is_video:
        with contextlib.suppress(payload.PayloadError):
            picture_size(codec, frame)
    try:
        return bool(form.depacketize(payloads))
    except payload.PayloadError:
        return False


def red_payload(data):
    try:
        blocks = red.parse_red(data)
    except payload.PayloadError:
        return False
    assert sum(red.BLOCK_OVERHEAD + len(block[2]) for block in blocks) == len(data) + 3
    primary, *recent = (
        RtpPacket(payload=b"x", sequence_number=n, timestamp=960 * n, codec=DEFAULT_CODECS[0])
        for n in (9, 1, 2, 6)
    )
    found = red.recover(primary, blocks, recent, lambda number: number != 4)
    numbers = [packet.sequence_number for packet in found]
    assert numbers == sorted(set(numbers) & {3, 5, 7, 8})
    return True


def _red_seeds():
    writer = red.RedWriter()
    wrapped = [writer.wrap(111, n, 960 * n, b"\x78sound", 6, 1200) for n in range(7)]
    return [b"\x6f\x78sound", *wrapped[1:]]


def _payload_seeds():
    for index, codec in enumerate(CODECS):
        frame = samples.frame_of(codec)
        yield bytes([index]) + frame
        yield bytes([index]) + b"||".join(samples.payloads_of(codec))


def _dtls_seeds():
    hellos = captured("*clienthello")
    hello = messages.ServerHello(random=bytes(32), suite=0x1301, extensions={43: b"\xfe\xfc"})
    whole = b"".join(datagram[25:] for datagram in captured("chromium-clienthello"))
    return [*hellos, whole, hello.serialize(), messages.UseSrtp((1, 7)).serialize()]


TARGETS = {
    "stun": Target(stun_message, samples.stun_messages),
    "tcp-framing": Target(
        tcp_framing, lambda: [b"\x40\0\0\3abc\0" + m for m in samples.stun_messages()]
    ),
    "mdns": Target(mdns_response, lambda: captured("*mdns*")),
    "dtls-messages": Target(dtls_message, _dtls_seeds),
    "sctp-chunks": Target(
        sctp_chunk, lambda: [p[at:] for p in captured("*sctp*") for at in (12, 16)]
    ),
    "dcep": Target(
        dcep_open, lambda: [dcep.Open(label="chat", protocol="json", lifetime_ms=5).serialize()]
    ),
    "rtp": Target(rtp_header, samples.rtp_packets),
    "rtcp": Target(rtcp_compound, lambda: samples.rtcp_packets(1, 2)),
    "payloads": Target(rtp_payloads, _payload_seeds),
    "red": Target(red_payload, _red_seeds),
}
