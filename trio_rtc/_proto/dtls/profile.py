"""The versions, groups, cipher suites and SRTP profiles that we negotiate.

Each list is in order of preference, and the names are IANA's.
"""

from collections.abc import Iterable
from typing import Literal

import attrs

from .wire import DTLS_1_2, DTLS_1_3

X25519MLKEM768 = 0x11EC
X25519 = 0x001D
SECP256R1 = 0x0017
SECP384R1 = 0x0018

GROUP_NAMES = {
    X25519MLKEM768: "X25519MLKEM768",
    X25519: "x25519",
    SECP256R1: "secp256r1",
    SECP384R1: "secp384r1",
}

# An endpoint reads these three when it is made, so a test can narrow them by monkeypatching.
VERSIONS: tuple[int, ...] = (DTLS_1_3, DTLS_1_2)
GROUPS: tuple[int, ...] = tuple(GROUP_NAMES)
FIRST_KEY_SHARES: tuple[int, ...] = (X25519MLKEM768, X25519)

PEER_NEEDS = "it needs DTLS 1.2 or 1.3, with ECDHE on P-256, AES-128-GCM and SHA-256 (RFC 8827 6.5)"


@attrs.frozen
class Suite:
    """A cipher suite. All use AES-GCM; those of 1.2 also fix the kind of the server's key."""

    name: str
    key_size: int
    hash_name: str
    server_key: Literal["ecdsa", "rsa"] | None = None


SUITES_1_3 = {
    0x1301: Suite("TLS_AES_128_GCM_SHA256", 16, "sha256"),
    0x1302: Suite("TLS_AES_256_GCM_SHA384", 32, "sha384"),
}
SUITES_1_2 = {
    0xC02B: Suite("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 16, "sha256", "ecdsa"),
    0xC02F: Suite("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 16, "sha256", "rsa"),
    0xC02C: Suite("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 32, "sha384", "ecdsa"),
    0xC030: Suite("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 32, "sha384", "rsa"),
}


@attrs.frozen
class SrtpProfile:
    name: str
    key_size: int
    salt_size: int


# RFC 7714 14.2 and RFC 5764 4.1.2.
SRTP_PROFILES = {
    0x0007: SrtpProfile("SRTP_AEAD_AES_128_GCM", 16, 12),
    0x0008: SrtpProfile("SRTP_AEAD_AES_256_GCM", 32, 12),
    0x0001: SrtpProfile("SRTP_AES128_CM_HMAC_SHA1_80", 16, 14),
}


def first_common(ours: Iterable[int], theirs: Iterable[int]) -> int | None:
    """The first of our code points that the peer also offers, or None."""
    offered = set(theirs)
    return next((code for code in ours if code in offered), None)
