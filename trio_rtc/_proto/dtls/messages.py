"""The wire formats of handshake messages (RFC 6347 4.2, RFC 8446 4, RFC 9147 5.2).

Every parser raises `AlertError`, and nothing else, for bad bytes.
"""

import hashlib
from collections.abc import Collection
from typing import Self

import attrs

from .wire import (
    DTLS_1_2,
    Alert,
    AlertError,
    ExtensionType,
    Parser,
    codes,
    name_of,
    tagged_vectors,
    vector,
)

RANDOM_SIZE = 32
FRAGMENT_HEADER_SIZE = 12
_MAX_SESSION_ID_SIZE = 32

# RFC 8446 4.1.3 gives special meanings to the server's random. One value marks a HelloRetryRequest.
# Two endings say that a server which supports 1.3 has chosen 1.2, or an older version.
RETRY_RANDOM = hashlib.sha256(b"HelloRetryRequest").digest()
DOWNGRADE_MARKERS = (b"DOWNGRD\x01", b"DOWNGRD\x00")

NULL_COMPRESSION = b"\0"
# The bodies of ec_point_formats (RFC 8422 5.1.2), and of renegotiation_info in a handshake that is
# not a renegotiation (RFC 5746 3.2).
UNCOMPRESSED_POINTS = b"\x01\x00"
FIRST_HANDSHAKE = b"\0"


@attrs.frozen
class Fragment:
    """A part of the message numbered ``sequence``, which has ``length`` bytes in all."""

    kind: int
    length: int
    sequence: int
    offset: int
    data: bytes

    @classmethod
    def parse_all(cls, content: bytes) -> list[Self]:
        """The one or more fragments in a record."""
        parser = Parser(content, "handshake record")
        fragments: list[Self] = []
        while parser.remaining or not fragments:
            kind, length, sequence, offset = (parser.number(size) for size in (1, 3, 2, 3))
            data = parser.vector(3)
            if offset + len(data) > length:
                raise parser.malformed()
            fragments.append(cls(kind, length, sequence, offset, data))
        return fragments

    def serialize(self) -> bytes:
        header = self.kind << 64 | self.length << 40 | self.sequence << 24 | self.offset
        return header.to_bytes(9) + vector(3, self.data)


@attrs.frozen
class HandshakeMessage:
    """A whole handshake message."""

    kind: int
    sequence: int
    body: bytes

    def fragment(self, start: int = 0, end: int | None = None) -> bytes:
        data = self.body[start:end]
        return Fragment(self.kind, len(self.body), self.sequence, start, data).serialize()


@attrs.frozen(kw_only=True)
class ClientHello:
    version: int = DTLS_1_2
    random: bytes
    session_id: bytes = b""
    cookie: bytes = b""
    suites: tuple[int, ...]
    compressions: bytes = NULL_COMPRESSION
    extensions: dict[int, bytes]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        with Parser(body, "ClientHello") as parser:
            return cls(
                version=parser.number(2),
                random=parser.take(RANDOM_SIZE),
                session_id=_session_id(parser),
                cookie=parser.vector(1),
                suites=parser.codes(),
                compressions=parser.vector(1),
                extensions=parser.tagged_vectors() if parser.remaining else {},
            )

    def serialize(self) -> bytes:
        return (
            self.version.to_bytes(2)
            + self.random
            + vector(1, self.session_id)
            + vector(1, self.cookie)
            + codes(self.suites)
            + vector(1, self.compressions)
            + tagged_vectors(self.extensions)
        )


@attrs.frozen(kw_only=True)
class ServerHello:
    """A ServerHello, or with `RETRY_RANDOM` a HelloRetryRequest."""

    version: int = DTLS_1_2
    random: bytes
    session_id: bytes = b""
    suite: int
    compression: bytes = NULL_COMPRESSION
    extensions: dict[int, bytes]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        with Parser(body, "ServerHello") as parser:
            return cls(
                version=parser.number(2),
                random=parser.take(RANDOM_SIZE),
                session_id=_session_id(parser),
                suite=parser.number(2),
                compression=parser.take(1),
                extensions=parser.tagged_vectors() if parser.remaining else {},
            )

    def serialize(self) -> bytes:
        return (
            self.version.to_bytes(2)
            + self.random
            + vector(1, self.session_id)
            + self.suite.to_bytes(2)
            + self.compression
            + tagged_vectors(self.extensions)
        )


def _session_id(parser: Parser) -> bytes:
    session_id = parser.vector(1)
    if len(session_id) > _MAX_SESSION_ID_SIZE:
        raise parser.malformed()
    return session_id


@attrs.frozen
class UseSrtp:
    """The use_srtp extension (RFC 5764 4.1.1)."""

    profiles: tuple[int, ...]
    mki: bytes = b""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        with Parser(data, "use_srtp extension") as parser:
            return cls(parser.codes(), parser.vector(1))

    def serialize(self) -> bytes:
        return codes(self.profiles) + vector(1, self.mki)


@attrs.frozen
class Signature:
    """The body of a CertificateVerify, and the end of a ServerKeyExchange."""

    scheme: int
    value: bytes

    @classmethod
    def parse(cls, data: bytes) -> Self:
        with Parser(data, "signature") as parser:
            return cls(parser.number(2), parser.vector(2))

    def serialize(self) -> bytes:
        return self.scheme.to_bytes(2) + vector(2, self.value)


def required_extension(extensions: dict[int, bytes], extension: ExtensionType) -> Parser:
    """A parser for an extension that must be there."""
    name = name_of(ExtensionType, extension)
    if extension not in extensions:
        raise AlertError(Alert.MISSING_EXTENSION, f"the peer sent no {name} extension")
    return Parser(extensions[extension], f"{name} extension")


def required_codes(extensions: dict[int, bytes], extension: ExtensionType) -> tuple[int, ...]:
    with required_extension(extensions, extension) as parser:
        return parser.codes()


def refuse_other_extensions(extensions: dict[int, bytes], allowed: Collection[int]) -> None:
    """Refuse an extension that we didn't offer, or that is in the wrong message (RFC 8446 4.2)."""
    for extension in extensions:
        if extension not in allowed:
            raise AlertError(
                Alert.UNSUPPORTED_EXTENSION,
                f"the peer sent an extension out of place: {name_of(ExtensionType, extension)}",
            )
