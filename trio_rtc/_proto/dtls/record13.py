"""DTLS 1.3's protected records: the unified header and record number encryption (RFC 9147 4).

A record is a short header and then the AEAD encryption of its content and content type. The header
carries only the low bits of the epoch and of the sequence number. The sequence number's bits are
hidden by XOR with a mask, which is the AES encryption of the first 16 bytes of the ciphertext. The
AEAD authenticates the header as it is before masking, and its nonce is the IV XOR the full sequence
number.

`seal_data` and `open_data` are the fast path for application data. `open_data` duplicates `open`
for the common case, so that in-order data skips the splitting of datagrams, the dispatch on content
type and the replay window's arithmetic.
"""

import struct
from collections.abc import Callable
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..serial import ReplayWindow, unwrap
from .key_schedule import Secret
from .wire import APPLICATION_DATA

# The first byte is 001CSLEE. We never negotiate a connection ID, so C must be clear.
UNIFIED_MASK = 0xF0
UNIFIED = 0x20
LONG_SEQUENCE = 0x08
HAS_LENGTH = 0x04
EPOCH_BITS = 0x03

HANDSHAKE_EPOCH = 2
FIRST_DATA_EPOCH = 3

_IV_SIZE = 12
_TAG_SIZE = 16
_BLOCK_SIZE = 16
_DATA_TYPE = APPLICATION_DATA.to_bytes()
# From this many records on, a batch is sealed by `_seal_large_batch`.
_LARGE_BATCH = 12
_MASK = struct.Struct("!H14x")
_unpack_mask, _unpack_masks = _MASK.unpack, _MASK.iter_unpack
# A datagram's last record may leave out its length, but OpenSSL 4.1 drops such a record.
_USUAL_FLAGS = UNIFIED | LONG_SEQUENCE | HAS_LENGTH
_HEADER = struct.Struct("!BHH")
_pack_header = _HEADER.pack


def _traffic_keys(secret: Secret, key_size: int) -> tuple[AESGCM, int, Callable[[bytes], bytes]]:
    """The AEAD, its IV, and the mask function, which must get whole 16-byte blocks only."""
    masker = Cipher(algorithms.AES(secret.expand(b"sn", key_size)), modes.ECB()).encryptor()
    iv = int.from_bytes(secret.expand(b"iv", _IV_SIZE))
    return AESGCM(secret.expand(b"key", key_size)), iv, masker.update


class Writer13:
    __slots__ = ("_encrypt", "_flags", "_iv", "_key_size", "_mask", "_secret", "epoch", "sequence")

    overhead: Final = _HEADER.size + 1 + _TAG_SIZE
    # RFC 8446 5.5 allows 2**24.5 records of 16 KiB. Ours are under a thirteenth of that size.
    record_limit: Final = 2**28

    def __init__(self, epoch: int, secret: Secret, key_size: int) -> None:
        aead, self._iv, self._mask = _traffic_keys(secret, key_size)
        self._encrypt = aead.encrypt
        self._flags = _USUAL_FLAGS | epoch & EPOCH_BITS
        self._secret = secret
        self._key_size = key_size
        self.epoch = epoch
        self.sequence = 0

    def updated(self) -> "Writer13":
        return Writer13(self.epoch + 1, self._secret.updated(), self._key_size)

    def seal(self, content_type: int, content: bytes) -> bytes:
        return self.seal_data([content], content_type.to_bytes())[0]

    def seal_data(self, payloads: list[bytes], content_type: bytes = _DATA_TYPE) -> list[bytes]:
        if len(payloads) >= _LARGE_BATCH:
            return self._seal_large_batch(payloads, content_type)
        encrypt, iv, mask, flags = self._encrypt, self._iv, self._mask, self._flags
        sequence = self.sequence
        self.sequence += len(payloads)
        datagrams = []
        for payload in payloads:
            low = sequence & 0xFFFF
            # 17 is the content type's byte and the tag.
            size = len(payload) + 17
            nonce = (iv ^ sequence).to_bytes(12)
            sealed = encrypt(nonce, payload + content_type, _pack_header(flags, low, size))
            low ^= _unpack_mask(mask(sealed[:16]))[0]
            datagrams.append(_pack_header(flags, low, size) + sealed)
            sequence += 1
        return datagrams

    def _seal_large_batch(self, payloads: list[bytes], content_type: bytes) -> list[bytes]:
        """Seal a batch, computing all its masks with one AES call.

        This saves a tenth of the time on 32 records, but is slower on only a few.
        """
        encrypt, iv, flags = self._encrypt, self._iv, self._flags
        sequences = range(self.sequence, self.sequence + len(payloads))
        self.sequence = sequences.stop
        records = [
            encrypt(
                (iv ^ sequence).to_bytes(12),
                payload + content_type,
                _pack_header(flags, sequence & 0xFFFF, len(payload) + 17),
            )
            for sequence, payload in enumerate(payloads, sequences.start)
        ]
        masks = _unpack_masks(self._mask(b"".join([sealed[:16] for sealed in records])))
        return [
            _pack_header(flags, sequence & 0xFFFF ^ mask, len(sealed)) + sealed
            for sequence, sealed, (mask,) in zip(sequences, records, masks, strict=True)
        ]


class Reader13:
    __slots__ = (
        "_decrypt",
        "_flags",
        "_iv",
        "_key_size",
        "_mask",
        "_secret",
        "epoch",
        "forgeries",
        "window",
    )

    def __init__(self, epoch: int, secret: Secret, key_size: int) -> None:
        aead, self._iv, self._mask = _traffic_keys(secret, key_size)
        self._decrypt = aead.decrypt
        self._flags = _USUAL_FLAGS | epoch & EPOCH_BITS
        self._secret = secret
        self._key_size = key_size
        self.epoch = epoch
        self.window = ReplayWindow()
        self.forgeries = 0

    def updated(self) -> "Reader13":
        return Reader13(self.epoch + 1, self._secret.updated(), self._key_size)

    def open(self, record: bytes) -> tuple[int, int, bytes] | None:
        """The content type, sequence number and content of a record that is authentic and new."""
        size = 2 if record[0] & LONG_SEQUENCE else 1
        start = 1 + size + (2 if record[0] & HAS_LENGTH else 0)
        sealed = record[start:]
        if len(sealed) <= _TAG_SIZE:
            return None
        low = int.from_bytes(record[1 : 1 + size]) ^ int.from_bytes(self._mask(sealed[:16])[:size])
        sequence = unwrap(low, self.window.highest + 1, 1 << 8 * size)  # RFC 9147 4.2.2
        if sequence < 0:
            sequence += 1 << 8 * size
        header = record[:1] + low.to_bytes(size) + record[1 + size : start]
        try:
            inner = self._decrypt((self._iv ^ sequence).to_bytes(_IV_SIZE), sealed, header)
        except InvalidTag:
            self.forgeries += 1
            return None
        # Zeros at the end are padding, and the last byte before them is the content type.
        inner = inner.rstrip(b"\0")
        if not inner or not self.window.admit(sequence):
            return None
        return inner[-1], sequence, inner[:-1]

    def open_data(self, datagrams: list[bytes], payloads: list[bytes]) -> int:
        """Append to ``payloads`` for as long as each datagram is the next data record, alone.

        Return how many were. The caller handles the one after them in the general way.
        """
        samples = b"".join([datagram[5:21] for datagram in datagrams])
        if len(samples) != _BLOCK_SIZE * len(datagrams):
            return 0
        decrypt, iv, flags, masks = self._decrypt, self._iv, self._flags, self._mask(samples)
        first = sequence = self.window.highest + 1
        at = 0
        for datagram in datagrams:
            low, size = sequence & 0xFFFF, len(datagram) - 5
            masked = low ^ (masks[at] << 8 | masks[at + 1])
            if size < 18 or not datagram.startswith(_pack_header(flags, masked, size)):
                break
            try:
                nonce = (iv ^ sequence).to_bytes(12)
                inner = decrypt(nonce, datagram[5:], _pack_header(flags, low, size))
            except InvalidTag:
                break
            if inner[-1] != APPLICATION_DATA:
                break
            payloads.append(inner[:-1])
            sequence += 1
            at += _BLOCK_SIZE
        self.window.advance(sequence - 1)
        return sequence - first
