"""Legal descriptions that are as costly as their size allows. No two sections are alike."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

MAX_SIZE, MAX_LINES = 4 << 20, 100_000

_TYPES = [*range(64), *range(96, 128)]
_HEAD = [
    *("v=0", "o=- 1 1 IN IP4 0.0.0.0", "s=-", "t=0 0"),
    *("a=ice-ufrag:ufrag", "a=ice-pwd:" + "p" * 22),
    "a=fingerprint:sha-256 " + ":".join(["AB"] * 32),
]
_VP8 = "a=rtpmap:96 VP8/90000"


class Shape(NamedTuple):
    """``body`` gives a section's lines from its index, and ``shared`` the session's."""

    sections: int
    body: Callable[[int], Iterable[str]] = lambda _: ()
    shared: Callable[[], Iterable[str]] = tuple
    types: str = "96"
    live: int = 256  # The other sections have no codec that we know.

    def write(self, size: int, setup: str = "actpass") -> str:
        """A description of at most ``size`` characters. Each section gets an equal share."""
        mids = " ".join(map(str, range(self.sections)))
        head = [*_HEAD, f"a=setup:{setup}", f"a=group:BUNDLE {mids}"]
        blocks = [head, *map(self._start, range(self.sections))]
        room = size - sum(len(line) + 1 for block in blocks for line in block)
        lines = MAX_LINES - 1 - sum(map(len, blocks))
        shared = _fit(self.shared(), room, lines)
        head += shared
        room, lines = room - sum(len(line) + 1 for line in shared), lines - len(shared)
        for index, block in enumerate(blocks[1:]):
            block += _fit(self.body(index), room // self.sections, lines // self.sections)
        return "".join(f"{line}\n" for block in blocks for line in block)

    def _start(self, index: int) -> list[str]:
        line = f"m=video 9 UDP/TLS/RTP/SAVPF {self.types}"
        return [line, f"a=mid:{index}", "a=rtcp-mux", *[_VP8][: index < self.live]]


def _fit(lines: Iterable[str], room: int, most: int) -> list[str]:
    kept: list[str] = []
    for line in lines:
        if (room := room - len(line) - 1) < 0 or len(kept) >= most:
            break
        kept.append(line)
    return kept


def _profiles(index: int, parameters: int = 0) -> Iterable[str]:
    for number in _TYPES:
        others = "".join(f";{n}={index}" for n in range(parameters))
        if number != 96:
            yield f"a=rtpmap:{number} H264/90000"
            yield f"a=fmtp:{number} profile-level-id={number + 128:02x}{index % 256:02x}1f{others}"


def _repeats(index: int) -> Iterable[str]:
    return (f"a=rtpmap:{number} H264/90000 {index}" for number in _TYPES if number != 96)


def _browser(index: int) -> Iterable[str]:
    yield from (f"a=ssrc:{2 * index + n + 9} cname:c" for n in range(2))
    yield f"a=msid:stream track{index}"
    yield from (f"a=extmap:{n} urn:example:{n}" for n in range(1, 12))
    for number, name in enumerate(("VP9", "AV1", "H264", "H264", "H264", "H264", "H265") * 2):
        media = 98 + 2 * number
        yield f"a=rtpmap:{media} {name}/90000"
        for feedback in ("goog-remb", "transport-cc", "ccm fir", "nack", "nack pli"):
            yield f"a=rtcp-fb:{media} {feedback}"
        yield f"a=fmtp:{media} packetization-mode={number % 2};profile-level-id=4{number:x}001f"
        yield from (f"a=rtpmap:{media + 1} rtx/90000", f"a=fmtp:{media + 1} apt={media}")


def candidates(index: int = 0) -> Iterable[str]:
    """Addresses for documentation (RFC 3849), which the virtual network does not have."""
    return (f"a=candidate:1 1 udp 1 2001:db8::{index:x}:{n % 9999} 9 typ host" for n in count())


def _extensions(index: int = 0) -> Iterable[str]:
    return (f"a=extmap:{n} {index}" for n in range(1, 256))


def _rids(index: int) -> Iterable[str]:
    yield "a=simulcast:send " + ";".join(f"{index}r{n}" for n in range(16))
    yield from (f"a=rid:{index}r{n} send" for n in count())


def _groups(index: int) -> Iterable[str]:
    return ("a=ssrc-group:SIM " + " ".join(f"{index}{n}" for n in range(64)) for _ in count())


def _repeat(line: str) -> Callable[..., Iterable[str]]:
    return lambda *_: (line for _ in count())


def _long(start: str, unit: str) -> Callable[..., Iterable[str]]:
    """Two lines, of which a small description has only the first."""
    return lambda *_: [
        start + unit * (250_000 // len(unit)),
        start + unit * (3_900_000 // len(unit)),
    ]


_ALL = " ".join(map(str, _TYPES))
SHAPES = {
    "browser-sections": Shape(256, _browser, types=" ".join(map(str, range(96, 126)))),
    "bare-sections": Shape(1024),
    "formats": Shape(256, _profiles, types=_ALL),
    "repeated-formats": Shape(256, _repeats, types=_ALL),
    "parameters": Shape(256, lambda index: _profiles(index, 63), types=_ALL),
    "fmtp-lines": Shape(1, lambda _: (f"a=fmtp:96 {n}" for n in count())),
    "rtpmap-lines": Shape(1, _repeat(_VP8)),
    "feedback-lines": Shape(1, _repeat("a=rtcp-fb:* nack")),
    "bad-lines": Shape(1, _repeat("a=rid")),
    "unknown-lines": Shape(1, lambda _: (f"a={n:x}" for n in count())),
    "extensions": Shape(1024, _extensions),
    "shared-extensions": Shape(1024, lambda index: [f"a=extmap:1 {index}"], _extensions),
    "rids": Shape(256, _rids),
    "ssrcs": Shape(256, lambda index: (f"a=ssrc:{index * 1000 + n}" for n in count(1))),
    "ssrc-groups": Shape(1, _groups),
    "stream-ids": Shape(1, lambda _: (f"a=msid:{n}" for n in count())),
    "candidates": Shape(256, candidates),
    "shared-candidates": Shape(1024, shared=candidates),
    "long-simulcast": Shape(1, _long("a=simulcast:send ", "a;")),
    "long-options": Shape(1, _long("a=ice-options:", "a ")),
    "long-fmtp": Shape(1, _long("a=fmtp:96 ", "a")),
    "long-name": Shape(1, _long("a=", "a")),
    "long-feedback": Shape(1, _long("a=rtcp-fb:96", " a")),
}
