"""Records with the 13-byte header: plaintext, and DTLS 1.2's AES-GCM (RFC 6347 4.1, RFC 5288).

In a protected record, the header is followed by an explicit nonce of 8 bytes, the ciphertext and
the tag. We use the record's epoch and sequence number as that nonce, so it never repeats.

`seal_data` and `open_data` are the fast path for application data. `open_data` duplicates `open`
for the common case, so that in-order data skips the splitting of datagrams, the dispatch on content
type and the replay window's arithmetic.
"""

import struct
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..serial import ReplayWindow
from .wire import APPLICATION_DATA, DTLS_1_2

# Content type, version, the epoch and the sequence number as one 64-bit number, and length.
HEADER = struct.Struct("!BHQH")
SEQUENCE_BITS = 48
SALT_SIZE = 4

_HEADER_AND_NONCE = struct.Struct("!BHQHQ")
_ADDITIONAL_DATA = struct.Struct("!QBHH")
_EXPANSION = 8 + 16  # The explicit nonce and the tag.
# We never renegotiate, so epoch 1 is the only protected epoch.
_EPOCH = 1
_FIRST_NUMBER = _EPOCH << SEQUENCE_BITS


class PlainWriter:
    """Writes the unprotected records of epoch 0, which are the same in both versions."""

    __slots__ = ("sequence",)

    overhead: Final = HEADER.size

    def __init__(self) -> None:
        self.sequence = 0

    def seal(self, content_type: int, content: bytes) -> bytes:
        self.sequence += 1
        return HEADER.pack(content_type, DTLS_1_2, self.sequence - 1, len(content)) + content


class Writer12:
    __slots__ = ("_encrypt", "_salt", "sequence")

    epoch: Final = _EPOCH
    overhead: Final = HEADER.size + _EXPANSION
    # 1.2 can't change keys. At this many records of our size (about 80 TB), an attacker's
    # advantage in telling AES-GCM from random is still below 2**-42.
    record_limit: Final = 2**36

    def __init__(self, key: bytes, salt: bytes) -> None:
        self._encrypt = AESGCM(key).encrypt
        self._salt = salt
        self.sequence = 0

    def seal(self, content_type: int, content: bytes) -> bytes:
        return self.seal_data([content], content_type)[0]

    def seal_data(self, payloads: list[bytes], content_type: int = APPLICATION_DATA) -> list[bytes]:
        encrypt, salt = self._encrypt, self._salt
        pack_header, pack_additional = _HEADER_AND_NONCE.pack, _ADDITIONAL_DATA.pack
        number = _FIRST_NUMBER + self.sequence
        self.sequence += len(payloads)
        datagrams = []
        for payload in payloads:
            size = len(payload)
            header = pack_header(content_type, DTLS_1_2, number, size + _EXPANSION, number)
            additional = pack_additional(number, content_type, DTLS_1_2, size)
            datagrams.append(header + encrypt(salt + header[13:], payload, additional))
            number += 1
        return datagrams


class Reader12:
    __slots__ = ("_decrypt", "_salt", "forgeries", "window")

    epoch: Final = _EPOCH

    def __init__(self, key: bytes, salt: bytes) -> None:
        self._decrypt = AESGCM(key).decrypt
        self._salt = salt
        self.window = ReplayWindow()
        self.forgeries = 0

    def open(self, record: bytes) -> tuple[int, int, bytes] | None:
        """The content type, sequence number and content of a record that is authentic and new."""
        content_type, version, number, size = HEADER.unpack_from(record)
        if size < _EXPANSION:
            return None
        additional = _ADDITIONAL_DATA.pack(number, content_type, version, size - _EXPANSION)
        try:
            content = self._decrypt(self._salt + record[13:21], record[21:], additional)
        except InvalidTag:
            self.forgeries += 1
            return None
        sequence = number - _FIRST_NUMBER
        return (content_type, sequence, content) if self.window.admit(sequence) else None

    def open_data(self, datagrams: list[bytes], payloads: list[bytes]) -> int:
        """Append to ``payloads`` for as long as each datagram is the next data record, alone.

        Return how many were. The caller handles the one after them in the general way.
        """
        decrypt, salt = self._decrypt, self._salt
        unpack_header, pack_additional = HEADER.unpack_from, _ADDITIONAL_DATA.pack
        first = number = _FIRST_NUMBER + self.window.highest + 1
        for datagram in datagrams:
            size = len(datagram) - 13
            expected = (APPLICATION_DATA, DTLS_1_2, number, size)
            if size <= _EXPANSION or unpack_header(datagram) != expected:
                break
            additional = pack_additional(number, APPLICATION_DATA, DTLS_1_2, size - _EXPANSION)
            try:
                payloads.append(decrypt(salt + datagram[13:21], datagram[21:], additional))
            except InvalidTag:
                break
            number += 1
        self.window.advance(number - _FIRST_NUMBER - 1)
        return number - first
