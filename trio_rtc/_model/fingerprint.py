"""Certificate fingerprints as SDP carries them, ``sha-256 AB:CD:...`` (RFC 8122 5)."""

import hashlib
import hmac
from collections.abc import Iterable

# Strongest first. RFC 8122 5 forbids MD2 and MD5.
HASH_NAMES = ("sha-512", "sha-384", "sha-256", "sha-224", "sha-1")


def compute_fingerprint(der: bytes, hash_name: str = "sha-256") -> str:
    """The fingerprint of a DER certificate, under one of `HASH_NAMES`."""
    digest = hashlib.new(hash_name.replace("-", ""), der).digest()
    return f"{hash_name} {digest.hex(':').upper()}"


def strongest_fingerprints(fingerprints: Iterable[str]) -> tuple[str, ...]:
    """Those under the strongest hash offered (RFC 8122 5.1), in canonical letter case.

    The result is empty if none uses a hash that we accept.
    """
    by_hash: dict[str, list[str]] = {}
    for fingerprint in fingerprints:
        match fingerprint.split():
            case [name, digest]:
                by_hash.setdefault(name.lower(), []).append(f"{name.lower()} {digest.upper()}")
    return next((tuple(by_hash[name]) for name in HASH_NAMES if name in by_hash), ())


def matching_fingerprint(der: bytes, fingerprints: Iterable[str]) -> str | None:
    """The one of the strongest fingerprints that the certificate has, if any."""
    candidates = strongest_fingerprints(fingerprints)
    if not candidates:
        return None
    actual = compute_fingerprint(der, candidates[0].split()[0])
    for expected in candidates:
        if hmac.compare_digest(actual.encode(), expected.encode(errors="replace")):
            return actual
    return None
