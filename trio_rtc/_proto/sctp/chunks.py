"""The values of the control chunks (RFC 9260 3.3, RFC 3758 3.2, RFC 6525 4, RFC 9653 4).

``parse`` takes a value without its header and raises `SctpParseError`; ``serialize`` is its
inverse. DATA has no class: an object for each would cost more than the rest of its handling.
"""

import struct
from itertools import chain
from typing import Final, Self

import attrs

from .packet import (
    CHUNK_HEADER,
    FORWARD_TSN,
    RE_CONFIG,
    SACK,
    SctpParseError,
    parse_parameters,
    serialize_parameters,
)

# Parameters of INIT and INIT ACK.
_STATE_COOKIE: Final = 7
_UNRECOGNIZED_PARAMETER: Final = 8
_ZERO_CHECKSUM_ACCEPTABLE: Final = 0x8001
_SUPPORTED_EXTENSIONS: Final = 0x8008
_FORWARD_TSN_SUPPORTED: Final = 0xC000
_PROTECTED_BY_DTLS: Final = (1).to_bytes(4)  # the error detection method of RFC 9653
# Addresses, the cookie preservative and address types are known too, and mean nothing over DTLS.
_KNOWN_PARAMETERS: Final = frozenset(
    {5, 6, _STATE_COOKIE, _UNRECOGNIZED_PARAMETER, 9, 11, 12}
    | {_ZERO_CHECKSUM_ACCEPTABLE, _SUPPORTED_EXTENSIONS, _FORWARD_TSN_SUPPORTED}
)
# The top bits of an unknown parameter's type (RFC 9260 3.2.1).
_SKIP_UNKNOWN: Final = 0x8000
_REPORT_UNKNOWN: Final = 0x4000
_MAX_REPORTED_SIZE: Final = 256  # of all the reports, so that they fit a packet beside the cookie

# Parameters of RE-CONFIG. Data channels have no use for the other requests.
OUTGOING_RESET_REQUEST: Final = 13
RECONFIG_RESPONSE: Final = 16
ADD_OUTGOING_STREAMS_REQUEST: Final = 17
OTHER_REQUESTS: Final = (14, 15, 18)

# Error causes (RFC 9260 3.3.10).
INVALID_STREAM: Final = 1
STALE_COOKIE: Final = 3
UNRECOGNIZED_CHUNK: Final = 6
UNRECOGNIZED_PARAMETERS: Final = 8
NO_USER_DATA: Final = 9
USER_INITIATED_ABORT: Final = 12
CAUSE_NAMES: Final = {
    INVALID_STREAM: "invalid stream identifier",
    2: "missing mandatory parameter",
    STALE_COOKIE: "stale cookie",
    4: "out of resource",
    5: "unresolvable address",
    UNRECOGNIZED_CHUNK: "unrecognized chunk type",
    7: "invalid mandatory parameter",
    UNRECOGNIZED_PARAMETERS: "unrecognized parameters",
    NO_USER_DATA: "no user data",
    10: "cookie received while shutting down",
    11: "restart with new addresses",
    USER_INITIATED_ABORT: "user-initiated abort",
    13: "protocol violation",
}

# A whole SACK chunk with no gaps or duplicates, which is nearly all of them.
PLAIN_SACK: Final = struct.Struct("!4sII4s")  # header, cumulative TSN, a_rwnd, the two counts
PLAIN_SACK_HEADER: Final = CHUNK_HEADER.pack(SACK, 0, PLAIN_SACK.size)

_INIT: Final = struct.Struct("!IIHHI")
_SACK: Final = struct.Struct("!IIHH")
_PAIR: Final = struct.Struct("!HH")
_NUMBER: Final = struct.Struct("!I")
_RESET_REQUEST: Final = struct.Struct("!III")
_RESPONSE: Final = struct.Struct("!II")


def _require(value: bytes, size: int, name: str) -> None:
    if len(value) < size:
        raise SctpParseError(f"{name} needs {size} bytes and has {len(value)}")


def parse_number(value: bytes) -> int:
    """The 32-bit number that a value begins with, such as the TSN of SHUTDOWN."""
    _require(value, _NUMBER.size, "a sequence number")
    return int.from_bytes(value[: _NUMBER.size])


def parse_added_streams(value: bytes) -> int:
    """The number of streams in an Add Outgoing Streams Request."""
    _require(value, _NUMBER.size + 2, "a request to add streams")
    return int.from_bytes(value[_NUMBER.size : _NUMBER.size + 2])


def _sort_parameters(data: bytes) -> tuple[dict[int, bytes], tuple[bytes, ...]]:
    """The known parameters by type, and the unknown ones that ask to be reported, whole.

    An unknown one may also ask that the rest be ignored. The cookie is taken even so, because the
    handshake goes on in every case (RFC 9260 3.2.1).
    """
    known: dict[int, bytes] = {}
    unknown, room, stopped = [], _MAX_REPORTED_SIZE, False
    for kind, value in parse_parameters(data):
        if stopped and kind != _STATE_COOKIE:
            continue
        if kind in _KNOWN_PARAMETERS:
            known[kind] = value
            continue
        stopped = not kind & _SKIP_UNKNOWN
        whole = serialize_parameters((kind, value))
        if kind & _REPORT_UNKNOWN and len(whole) <= room:
            unknown.append(whole)
            room -= len(whole) + _PAIR.size
    return known, tuple(unknown)


@attrs.frozen(kw_only=True)
class Init:
    """INIT, or with a cookie INIT ACK. Parameters that don't matter over DTLS are skipped.

    ``unrecognized`` has those that we must report. `parse` fills it from the peer's chunk, and
    `serialize` writes it as the reports of an INIT ACK.
    """

    tag: int
    a_rwnd: int
    outbound_streams: int
    inbound_streams: int
    initial_tsn: int
    extensions: bytes = b""  # chunk types
    forward_tsn: bool = False
    zero_checksum: bool = False
    cookie: bytes | None = None
    unrecognized: tuple[bytes, ...] = attrs.field(default=(), eq=False)

    @property
    def supports_forward_tsn(self) -> bool:
        return self.forward_tsn or FORWARD_TSN in self.extensions

    @property
    def can_reset(self) -> bool:
        return RE_CONFIG in self.extensions

    @classmethod
    def parse(cls, value: bytes) -> Self:
        _require(value, _INIT.size, "INIT")
        tag, a_rwnd, outbound, inbound, initial_tsn = _INIT.unpack_from(value)
        if not (tag and outbound and inbound):
            raise SctpParseError("INIT has a tag or a stream count of zero")
        parameters, unrecognized = _sort_parameters(value[_INIT.size :])
        return cls(
            tag=tag,
            a_rwnd=a_rwnd,
            outbound_streams=outbound,
            inbound_streams=inbound,
            initial_tsn=initial_tsn,
            extensions=parameters.get(_SUPPORTED_EXTENSIONS, b""),
            forward_tsn=_FORWARD_TSN_SUPPORTED in parameters,
            zero_checksum=parameters.get(_ZERO_CHECKSUM_ACCEPTABLE) == _PROTECTED_BY_DTLS,
            cookie=parameters.get(_STATE_COOKIE),
            unrecognized=unrecognized,
        )

    def serialize(self) -> bytes:
        parameters = []
        if self.extensions:
            parameters.append((_SUPPORTED_EXTENSIONS, self.extensions))
        if self.forward_tsn:
            parameters.append((_FORWARD_TSN_SUPPORTED, b""))
        if self.zero_checksum:
            parameters.append((_ZERO_CHECKSUM_ACCEPTABLE, _PROTECTED_BY_DTLS))
        if self.cookie is not None:
            parameters.append((_STATE_COOKIE, self.cookie))
        parameters += [(_UNRECOGNIZED_PARAMETER, each) for each in self.unrecognized]
        fixed = _INIT.pack(
            self.tag, self.a_rwnd, self.outbound_streams, self.inbound_streams, self.initial_tsn
        )
        return fixed + serialize_parameters(*parameters)


@attrs.define
class Sack:
    """A gap block is the first and last TSN received, as offsets from the cumulative TSN."""

    cumulative_tsn: int
    a_rwnd: int
    gap_blocks: tuple[tuple[int, int], ...] = ()
    duplicates: tuple[int, ...] = ()

    @classmethod
    def parse(cls, value: bytes) -> Self:
        _require(value, _SACK.size, "SACK")
        cumulative_tsn, a_rwnd, blocks, duplicates = _SACK.unpack_from(value)
        blocks_end = _SACK.size + _PAIR.size * blocks
        _require(value, blocks_end + _NUMBER.size * duplicates, "SACK")
        return cls(
            cumulative_tsn,
            a_rwnd,
            tuple(_PAIR.iter_unpack(value[_SACK.size : blocks_end])),
            struct.unpack_from(f"!{duplicates}I", value, blocks_end),
        )

    def serialize(self) -> bytes:
        blocks, duplicates = len(self.gap_blocks), len(self.duplicates)
        numbers = chain(*self.gap_blocks, self.duplicates)
        fixed = _SACK.pack(self.cumulative_tsn, self.a_rwnd, blocks, duplicates)
        return fixed + struct.pack(f"!{2 * blocks}H{duplicates}I", *numbers)


@attrs.frozen
class ForwardTsn:
    """``skipped`` pairs each ordered stream with the last SSN that it should not wait for."""

    cumulative_tsn: int
    skipped: tuple[tuple[int, int], ...] = ()

    @classmethod
    def parse(cls, value: bytes) -> Self:
        if len(value) % _PAIR.size:
            raise SctpParseError("FORWARD TSN ends in the middle of a stream")
        return cls(parse_number(value), tuple(_PAIR.iter_unpack(value[_NUMBER.size :])))

    def serialize(self) -> bytes:
        return _NUMBER.pack(self.cumulative_tsn) + b"".join(_PAIR.pack(*s) for s in self.skipped)


@attrs.frozen
class ResetRequest:
    """The Outgoing SSN Reset Request parameter. No streams means all of them."""

    request_number: int
    response_number: int
    last_tsn: int
    streams: tuple[int, ...]

    @classmethod
    def parse(cls, value: bytes) -> Self:
        _require(value, _RESET_REQUEST.size, "a reset request")
        request_number, response_number, last_tsn = _RESET_REQUEST.unpack_from(value)
        count = (len(value) - _RESET_REQUEST.size) // 2
        streams = struct.unpack_from(f"!{count}H", value, _RESET_REQUEST.size)
        return cls(request_number, response_number, last_tsn, streams)

    def serialize(self) -> bytes:
        fixed = _RESET_REQUEST.pack(self.request_number, self.response_number, self.last_tsn)
        return fixed + struct.pack(f"!{len(self.streams)}H", *self.streams)


@attrs.frozen
class ReconfigResponse:
    """The Re-configuration Response parameter."""

    request_number: int
    result: int

    @classmethod
    def parse(cls, value: bytes) -> Self:
        _require(value, _RESPONSE.size, "a re-configuration response")
        return cls(*_RESPONSE.unpack_from(value))

    def serialize(self) -> bytes:
        return _RESPONSE.pack(self.request_number, self.result)
