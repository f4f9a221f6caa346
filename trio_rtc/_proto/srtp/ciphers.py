"""The SRTP transforms and their key derivation: RFC 3711 4 and RFC 7714.

A transform holds no packet state. Its caller must never seal two packets under one index.
"""

import struct
from hmac import compare_digest
from typing import Literal, TypeAlias

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.hmac import HMAC

COUNTER_MODE_PROFILE = "SRTP_AES128_CM_HMAC_SHA1_80"
GCM_PROFILES = ("SRTP_AEAD_AES_128_GCM", "SRTP_AEAD_AES_256_GCM")

# RFC 3711 4.3: the labels of the encryption key, the authentication key and the salt.
_LABELS = {"rtp": (0, 1, 2), "rtcp": (3, 4, 5)}
_AUTH_KEY_SIZE = 20
_MASTER_SALT_SIZE = 14
_HMAC_TAG_SIZE = 10
_GCM_TAG_SIZE = 16

# RFC 3711 3.4: the first eight bytes stay clear, and a word holds the E flag and the index.
RTCP_HEADER_SIZE = 8
RTCP_INDEX_MASK = 0x7FFF_FFFF
_ENCRYPTED = 0x8000_0000
_WORD_SIZE = 4
_pack_word = struct.Struct("!I").pack


def derive(master_key: bytes, master_salt: bytes, label: int, size: int) -> bytes:
    """Derive a session key or salt, with a key derivation rate of zero (RFC 3711 4.3.1).

    GCM's master salt is shorter than the derivation expects, so it is padded on the right.
    """
    block = int.from_bytes(master_salt.ljust(_MASTER_SALT_SIZE, b"\0")) ^ label << 48
    counter = modes.CTR((block << 16).to_bytes(16))
    return Cipher(algorithms.AES(master_key), counter).encryptor().update(bytes(size))


class CounterMode:
    """AES-CM with HMAC-SHA1-80.

    The cipher and the keyed hash are built once. Resetting the cipher's nonce and copying the hash
    costs about a third of building them for each packet.
    """

    __slots__ = ("_crypt", "_new_mac", "_reset", "_salt")
    tag_size = _HMAC_TAG_SIZE

    def __init__(self, key: bytes, salt: bytes, auth_key: bytes) -> None:
        context = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        self._reset = context.reset_nonce
        self._crypt = context.update
        self._new_mac = HMAC(auth_key, SHA1()).copy
        self._salt = int.from_bytes(salt) << 16

    def seal_rtp(self, header: bytes, payload: bytes, ssrc: int, index: int) -> bytes:
        self._reset((self._salt ^ (ssrc << 64 | index << 16)).to_bytes(16))
        packet = header + self._crypt(payload)
        mac = self._new_mac()
        mac.update(packet + _pack_word(index >> 16))
        return packet + mac.finalize()[:_HMAC_TAG_SIZE]

    def open_rtp(self, datagram: bytes, header_size: int, ssrc: int, index: int) -> bytes | None:
        mac = self._new_mac()
        mac.update(datagram[:-_HMAC_TAG_SIZE] + _pack_word(index >> 16))
        if not compare_digest(mac.finalize()[:_HMAC_TAG_SIZE], datagram[-_HMAC_TAG_SIZE:]):
            return None
        self._reset((self._salt ^ (ssrc << 64 | index << 16)).to_bytes(16))
        return self._crypt(datagram[header_size:-_HMAC_TAG_SIZE])

    def seal_rtcp(self, packet: bytes, ssrc: int, index: int) -> bytes:
        sealed = self._crypt_rtcp(packet, ssrc, index) + _pack_word(_ENCRYPTED | index)
        return sealed + self._tag(sealed)

    def rtcp_word(self, datagram: bytes) -> int:
        return int.from_bytes(datagram[-_HMAC_TAG_SIZE - _WORD_SIZE : -_HMAC_TAG_SIZE])

    def open_rtcp(self, datagram: bytes, ssrc: int, word: int) -> bytes | None:
        sealed = datagram[:-_HMAC_TAG_SIZE]
        if not compare_digest(self._tag(sealed), datagram[-_HMAC_TAG_SIZE:]):
            return None
        packet = sealed[:-_WORD_SIZE]
        if word & _ENCRYPTED:
            return self._crypt_rtcp(packet, ssrc, word & RTCP_INDEX_MASK)
        return packet

    def _crypt_rtcp(self, packet: bytes, ssrc: int, index: int) -> bytes:
        self._reset((self._salt ^ (ssrc << 64 | index << 16)).to_bytes(16))
        return packet[:RTCP_HEADER_SIZE] + self._crypt(packet[RTCP_HEADER_SIZE:])

    def _tag(self, data: bytes) -> bytes:
        mac = self._new_mac()
        mac.update(data)
        return mac.finalize()[:_HMAC_TAG_SIZE]


class Gcm:
    """AES-GCM with a 16-byte tag. The nonces are those of RFC 7714 8.1 and 9.1."""

    __slots__ = ("_decrypt", "_encrypt", "_salt")
    tag_size = _GCM_TAG_SIZE

    def __init__(self, key: bytes, salt: bytes) -> None:
        aead = AESGCM(key)
        self._encrypt = aead.encrypt
        self._decrypt = aead.decrypt
        self._salt = int.from_bytes(salt)

    def seal_rtp(self, header: bytes, payload: bytes, ssrc: int, index: int) -> bytes:
        nonce = (self._salt ^ (ssrc << 48 | index)).to_bytes(12)
        return header + self._encrypt(nonce, payload, header)

    def open_rtp(self, datagram: bytes, header_size: int, ssrc: int, index: int) -> bytes | None:
        nonce = (self._salt ^ (ssrc << 48 | index)).to_bytes(12)
        try:
            return self._decrypt(nonce, datagram[header_size:], datagram[:header_size])
        except InvalidTag:
            return None

    def seal_rtcp(self, packet: bytes, ssrc: int, index: int) -> bytes:
        nonce = (self._salt ^ (ssrc << 48 | index)).to_bytes(12)
        header, word = packet[:RTCP_HEADER_SIZE], _pack_word(_ENCRYPTED | index)
        return header + self._encrypt(nonce, packet[RTCP_HEADER_SIZE:], header + word) + word

    def rtcp_word(self, datagram: bytes) -> int:
        return int.from_bytes(datagram[-_WORD_SIZE:])

    def open_rtcp(self, datagram: bytes, ssrc: int, word: int) -> bytes | None:
        nonce = (self._salt ^ (ssrc << 48 | word & RTCP_INDEX_MASK)).to_bytes(12)
        end = len(datagram) - _WORD_SIZE
        clear = datagram[: RTCP_HEADER_SIZE if word & _ENCRYPTED else end - _GCM_TAG_SIZE]
        try:
            return clear + self._decrypt(nonce, datagram[len(clear) : end], clear + datagram[end:])
        except InvalidTag:
            return None


Transform: TypeAlias = CounterMode | Gcm


def make_transform(profile: str, key: bytes, salt: bytes, use: Literal["rtp", "rtcp"]) -> Transform:
    """The transform for one direction's RTP or RTCP, from its master key and salt."""
    key_label, auth_label, salt_label = _LABELS[use]
    session_key = derive(key, salt, key_label, len(key))
    session_salt = derive(key, salt, salt_label, len(salt))
    if profile in GCM_PROFILES:
        return Gcm(session_key, session_salt)
    if profile == COUNTER_MODE_PROFILE:
        return CounterMode(session_key, session_salt, derive(key, salt, auth_label, _AUTH_KEY_SIZE))
    raise ValueError(f"unknown SRTP profile {profile!r}")
