"""Well-formed messages for the fuzzer to start from."""

from trio_rtc._proto import payload, rtcp, stun
from trio_rtc._proto.rtp.flexfec import Parity
from trio_rtc._proto.rtp.header import HeaderWriter

_FRAMES = {
    "video/VP8": "100200 9d012a 8002 e001",
    "video/VP9": "82498342 0027f0 1df0",
    "video/H264": "00000001 6742c01ed900a03da100 00000001 68cb83cb20 00000001 658884",
    "video/H265": "00000001 40010c01 00000001 420101016000000300900000030000030078a00502016965"
    "00000001 4401c172 00000001 2601af",
    "video/AV1": "1200 0a0b00000024c4ffdf0068 0002 32401000",
    "audio/telephone-event": "010a00a0",
}


def frame_of(codec):
    """The start of a keyframe, and filler."""
    return bytes.fromhex(_FRAMES.get(codec.mime_type, "fc")) + b"\x55" * 62


def payloads_of(codec):
    size = 40 if codec.mime_type.startswith("video/") else 1000
    return payload.format_for(codec).packetize(frame_of(codec), size, 1)


def stun_messages():
    attributes = [
        (stun.Attribute.USERNAME, b"ours:them"),
        (stun.Attribute.PRIORITY, stun.pack_uint32(1)),
        (stun.Attribute.ERROR_CODE, stun.pack_error(stun.ErrorCode.STALE_NONCE)),
        (stun.Attribute.XOR_PEER_ADDRESS, stun.pack_xor_address(("2001:db8::1", 9), bytes(12))),
    ]
    message = stun.Message(stun.Method.BINDING, stun.MessageClass.REQUEST, bytes(12), attributes)
    return [message.serialize(fingerprint=False), message.serialize(b"key")]


def rtp_packets():
    writers = HeaderWriter({}), HeaderWriter({1: b"0"}, 3, [5]), HeaderWriter({20: b""})
    payloads = b"payload\1", Parity(3, 1, [0, 20, 100], 1 << 70, 4).serialize()
    return [writer.write(96, 1, 2, 3, 4) + data for writer in writers for data in payloads]


def rtcp_packets(theirs, ours, sequence=0):
    """One of each kind, from the source `theirs` about the source `ours`."""
    block = rtcp.ReportBlock(ours, 10, 1, sequence, 5, 1, 1)
    numbers = tuple((sequence + step) % 65536 for step in (0, 1, 20))
    arrivals = [(0, 1.0), (1, 1.01), (3, 1.5)]
    report = rtcp.Report(theirs, rtcp.SenderInfo(1 << 63, 0, 1, 1), (block,)).serialize()
    others = (
        rtcp.GenericNack(theirs, ours, numbers),
        rtcp.PictureLoss(theirs, ours),
        rtcp.FullIntraRequest(theirs, ((ours, 1),)),
        rtcp.MaximumBitrate(theirs, 500_000, (ours,)),
        rtcp.TransportFeedback(theirs, ours, 1, 4, 0, arrivals),
        rtcp.Bye((theirs,)),
    )
    return [report + rtcp.source_description(theirs, "name"), *(p.serialize() for p in others)]
