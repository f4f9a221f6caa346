"""Code points, alerts and TLS's length-prefixed encoding (RFC 8446 3, 6 and appendix B)."""

import struct
from collections.abc import Iterable
from enum import IntEnum

DTLS_1_2 = 0xFEFD
DTLS_1_3 = 0xFEFC

# Record content types. Plain ints, because every record is compared with them.
CHANGE_CIPHER_SPEC = 20
ALERT = 21
HANDSHAKE = 22
APPLICATION_DATA = 23
ACK = 26

WARNING = 1
FATAL = 2


class Kind(IntEnum):
    """Handshake message types."""

    HELLO_REQUEST = 0
    CLIENT_HELLO = 1
    SERVER_HELLO = 2
    HELLO_VERIFY_REQUEST = 3
    NEW_SESSION_TICKET = 4
    ENCRYPTED_EXTENSIONS = 8
    CERTIFICATE = 11
    SERVER_KEY_EXCHANGE = 12
    CERTIFICATE_REQUEST = 13
    SERVER_HELLO_DONE = 14
    CERTIFICATE_VERIFY = 15
    CLIENT_KEY_EXCHANGE = 16
    FINISHED = 20
    KEY_UPDATE = 24
    MESSAGE_HASH = 254


class ExtensionType(IntEnum):
    SUPPORTED_GROUPS = 10
    EC_POINT_FORMATS = 11
    SIGNATURE_ALGORITHMS = 13
    USE_SRTP = 14
    PADDING = 21
    EXTENDED_MASTER_SECRET = 23
    PRE_SHARED_KEY = 41
    EARLY_DATA = 42
    SUPPORTED_VERSIONS = 43
    COOKIE = 44
    KEY_SHARE = 51
    RENEGOTIATION_INFO = 0xFF01


class Alert(IntEnum):
    CLOSE_NOTIFY = 0
    UNEXPECTED_MESSAGE = 10
    BAD_RECORD_MAC = 20
    RECORD_OVERFLOW = 22
    HANDSHAKE_FAILURE = 40
    BAD_CERTIFICATE = 42
    UNSUPPORTED_CERTIFICATE = 43
    CERTIFICATE_REVOKED = 44
    CERTIFICATE_EXPIRED = 45
    CERTIFICATE_UNKNOWN = 46
    ILLEGAL_PARAMETER = 47
    UNKNOWN_CA = 48
    ACCESS_DENIED = 49
    DECODE_ERROR = 50
    DECRYPT_ERROR = 51
    PROTOCOL_VERSION = 70
    INSUFFICIENT_SECURITY = 71
    INTERNAL_ERROR = 80
    INAPPROPRIATE_FALLBACK = 86
    USER_CANCELED = 90
    NO_RENEGOTIATION = 100
    MISSING_EXTENSION = 109
    UNSUPPORTED_EXTENSION = 110
    CERTIFICATE_REQUIRED = 116


class AlertError(Exception):
    """The association can't go on. The peer gets ``alert``, and the user gets the message."""

    def __init__(self, alert: Alert, reason: str) -> None:
        super().__init__(reason)
        self.alert = alert


def name_of(registry: type[IntEnum], code: int) -> str:
    """A code point as the specification writes it, or its number."""
    try:
        return registry(code).name.lower()
    except ValueError:
        return f"number {code}"


class Parser:
    """A cursor over one structure. As a context manager, it refuses bytes left over."""

    __slots__ = ("_data", "_position", "_what")

    def __init__(self, data: bytes, what: str) -> None:
        self._data = data
        self._position = 0
        self._what = what

    def __enter__(self) -> "Parser":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None and self.remaining:
            raise self.malformed()

    @property
    def remaining(self) -> int:
        return len(self._data) - self._position

    def malformed(self) -> AlertError:
        return AlertError(Alert.DECODE_ERROR, f"the peer sent a malformed {self._what}")

    def take(self, size: int) -> bytes:
        start = self._position
        self._position = start + size
        if self._position > len(self._data):
            raise self.malformed()
        return self._data[start : self._position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def vector(self, prefix_size: int) -> bytes:
        return self.take(int.from_bytes(self.take(prefix_size)))

    def codes(self, prefix_size: int = 2) -> tuple[int, ...]:
        """A vector of one or more 16-bit numbers."""
        data = self.vector(prefix_size)
        if not data or len(data) % 2:
            raise self.malformed()
        return struct.unpack(f"!{len(data) // 2}H", data)

    def tagged_vectors(self) -> dict[int, bytes]:
        """A vector of extensions or of key shares. A tag may appear only once."""
        inner = Parser(self.vector(2), self._what)
        entries: dict[int, bytes] = {}
        while inner.remaining:
            tag = inner.number(2)
            if tag in entries:
                raise self.malformed()
            entries[tag] = inner.vector(2)
        return entries


def vector(prefix_size: int, data: bytes) -> bytes:
    return len(data).to_bytes(prefix_size) + data


def codes(values: Iterable[int], prefix_size: int = 2) -> bytes:
    return vector(prefix_size, b"".join([value.to_bytes(2) for value in values]))


def tagged_vectors(entries: dict[int, bytes]) -> bytes:
    return vector(2, b"".join([tag.to_bytes(2) + vector(2, data) for tag, data in entries.items()]))
