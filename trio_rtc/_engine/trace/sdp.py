"""The part of a description that a trace keeps.

Only what is listed here is kept, so an attribute that we have never heard of can't leak a key. That
leaves out ICE credentials, fingerprints, ``a=crypto``, identities, and the ids of streams, tracks
and CNAMEs, which applications make from their users' names.
"""

import re
import zlib

MAX_LENGTH = 16_000  # characters that are looked at. A browser's offer has about 6,000.
_MAX_UNPACKED = 600

_WORD = r"[\w./:+-]{1,64}"
_NUMBERS = r"[\d ]{1,256}"
_PARAMETERS = (
    "apt|cbr|level-asymmetry-allowed|level-id|level-idx|max-br|max-fr|max-fs|max-mbps"
    "|maxaveragebitrate|maxplaybackrate|minptime|packetization-mode|profile|profile-id"
    "|profile-level-id|repair-window|sprop-stereo|stereo|tier|tier-flag|tx-mode|usedtx|useinbandfec"
)
# Each matches the start of a line, and the rest of that line is dropped.
_ATTRIBUTES = (
    "(?:sendrecv|sendonly|recvonly|inactive|bundle-only|end-of-candidates|extmap-allow-mixed)",
    "(?:ice-lite|rtcp-mux-only|rtcp-mux|rtcp-rsize)",
    f"(?:mid|setup|sctp-port|max-message-size|ptime|maxptime|fingerprint):{_WORD}",
    r"(?:group|ice-options|rtpmap|rtcp-fb|sctpmap|ssrc-group):[\w ./*+-]{1,256}",
    r"rid:\w{1,64} \w{4}|simulcast:[\w ;,~]{1,256}",
    rf"extmap:{_WORD} (?:urn:|https?://www\.(?:webrtc|ietf)\.org/|https://aomediacodec)[\w./:#-]+",
    rf"candidate:{_WORD}(?: {_WORD}){{5}} typ \w+(?: (?:raddr|rport|tcptype) {_WORD})*",
    r"fmtp:\d{1,3} [^\r\n]*",
)
_KEPT = re.compile(
    rf"^(?:v=0|m=\w{{1,32}} \d{{1,5}} {_WORD} (?:{_NUMBERS}|webrtc-datachannel)?"
    rf"|c=IN IP[46] {_WORD}|b=\w{{1,8}}:\d+|a=(?:{'|'.join(_ATTRIBUTES)}))",
    re.MULTILINE | re.ASCII,
)
_PARAMETER = re.compile(rf"(?<=[ ;])(?:(?:{_PARAMETERS})=\w{{1,16}}|[\d/,-]{{1,32}}$)", re.ASCII)


def pack(sdp: str) -> bytes | str:
    lines = [
        f"{line.partition(' ')[0]} {';'.join(_PARAMETER.findall(line))}"
        if line.startswith("a=fmtp")
        else line
        for line in _KEPT.findall(sdp, 0, MAX_LENGTH)
    ]
    if len(sdp) > MAX_LENGTH:
        lines.append("...")
    if len(text := "\n".join(lines)) <= _MAX_UNPACKED:
        return text
    # A small window and table make the compressor cheap to set up.
    compressor = zlib.compressobj(1, wbits=12, memLevel=4)
    return compressor.compress(text.encode()) + compressor.flush()


def unpack(packed: bytes) -> str:
    return zlib.decompress(packed).decode()
