"""A connection's identity: a private key and a certificate for it (RFC 8827 6.5, RFC 7468).

A peer knows a certificate by its fingerprint, which SDP carries as ``sha-256 AB:CD:...``
(RFC 8122 5).
"""

import base64
import binascii
import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Self, TypeAlias, final

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

# Strongest first. RFC 8122 5 forbids MD2 and MD5.
HASH_NAMES = ("sha-512", "sha-384", "sha-256", "sha-224", "sha-1")

PrivateKey: TypeAlias = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

CURVE_NAMES = ("secp256r1", "secp384r1")
# NIST SP 800-131A sets the floor; the ceiling bounds what one signature can cost.
RSA_KEY_SIZES = range(2048, 8193)

# W3C WebRTC 4.9 allows a year at most.
_LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)

_BOUNDARY = re.compile(rb"-----\s*(BEGIN|END)\b([A-Z0-9\s]{1,40})-----", re.IGNORECASE)
_KEY_LABELS = ("PRIVATE KEY", "EC PRIVATE KEY", "RSA PRIVATE KEY")
# What a line end becomes when a PEM file is stored in JSON or in an environment variable.
_ESCAPED_LINE_END = re.compile(rb"\\[rn]")


def compute_fingerprint(der: bytes, hash_name: str = "sha-256") -> str:
    """The fingerprint of a DER certificate, under one of `HASH_NAMES`."""
    digest = hashlib.new(hash_name.replace("-", ""), der).digest()
    return f"{hash_name} {digest.hex(':').upper()}"


def strongest_fingerprints(fingerprints: Iterable[str]) -> tuple[str, ...]:
    """Select the fingerprints that use the strongest hash offered (RFC 8122 5.1).

    They are returned in canonical letter case. The result is empty if none uses a hash that we
    accept.
    """
    by_hash: dict[str, list[str]] = {}
    for fingerprint in fingerprints:
        match fingerprint.split():
            case [name, digest]:
                by_hash.setdefault(name.lower(), []).append(f"{name.lower()} {digest.upper()}")
    return next((tuple(by_hash[name]) for name in HASH_NAMES if name in by_hash), ())


def matching_fingerprint(der: bytes, fingerprints: Iterable[str]) -> str | None:
    """Return the certificate's fingerprint if it is among the `strongest_fingerprints`, or None."""
    candidates = strongest_fingerprints(fingerprints)
    if not candidates:
        return None
    actual = compute_fingerprint(der, candidates[0].split()[0])
    for expected in candidates:
        if hmac.compare_digest(actual.encode(), expected.encode(errors="replace")):
            return actual
    return None


@final
class Certificate:
    """The key and certificate by which a peer knows us. Get one from `generate` or `from_pem`.

    Peers trust it by its `fingerprint` alone, so it needs no authority's signature.
    """

    __slots__ = ("_der", "_expires", "_fingerprint", "_key")

    _der: bytes
    _expires: datetime
    _fingerprint: str
    _key: PrivateKey

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Certificate has no public constructor; use generate() or from_pem()")

    @classmethod
    def _create(cls, key: PrivateKey, certificate: x509.Certificate) -> Self:
        self = object.__new__(cls)
        self._key = key
        self._der = certificate.public_bytes(serialization.Encoding.DER)
        self._expires = certificate.not_valid_after_utc
        self._fingerprint = compute_fingerprint(self._der)
        return self

    @classmethod
    def generate(cls) -> Self:
        """Make a self-signed ECDSA P-256 certificate with a random name, valid for a year."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, secrets.token_hex(8))])
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=1 + secrets.randbits(62),
            not_valid_before=(now - _CLOCK_SKEW).replace(tzinfo=None),
            not_valid_after=(now + _LIFETIME).replace(tzinfo=None),
        )
        return cls._create(key, builder.sign(key, hashes.SHA256()))

    @classmethod
    def from_pem(cls, pem: bytes, /) -> Self:
        """Load an unencrypted ECDSA or RSA private key and its certificate, in either order.

        Line ends, indentation and text between the blocks don't matter. Of a chain, only the
        certificate that belongs to the key is used.

        Raises:
            TypeError: ``pem`` is not bytes.
            ValueError: It holds no usable key and matching certificate. The message says why.
        """
        if not isinstance(pem, bytes | bytearray | memoryview):
            raise TypeError(f"from_pem takes the file's content as bytes, not {type(pem).__name__}")
        blocks = _split_blocks(bytes(pem))
        key = _load_key(blocks)
        return cls._create(key, _load_certificate(blocks, key))

    def to_pem(self) -> bytes:
        """The private key, unencrypted, and then the certificate. Keep the result secret."""
        key = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        certificate = x509.load_der_x509_certificate(self._der)
        return key + certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def fingerprint(self) -> str:
        """The value of our ``a=fingerprint`` line: ``"sha-256 AB:CD:..."``."""
        return self._fingerprint

    @property
    def expires(self) -> datetime:
        """The end of the certificate's validity, in UTC."""
        return self._expires

    def __repr__(self) -> str:
        return f"<Certificate {self._fingerprint}>"


def key_and_der(certificate: Certificate) -> tuple[PrivateKey, bytes]:
    """The private key and the DER certificate, for DTLS. They are not public attributes."""
    return certificate._key, certificate._der


def _split_blocks(pem: bytes) -> list[tuple[str, bytes]]:
    """Each block's label and undecoded body."""
    # Without its zero bytes, UTF-16 (which Windows shells write) is ASCII.
    pem = _ESCAPED_LINE_END.sub(b"\n", pem.replace(b"\0", b""))
    blocks = []
    opened: tuple[str, int] | None = None
    for boundary in _BOUNDARY.finditer(pem):
        label = " ".join(boundary[2].decode().upper().split())
        begins = boundary[1].upper() == b"BEGIN"
        if opened is None and begins:
            opened = (label, boundary.end())
        elif opened is None:
            raise ValueError(f"the PEM block {label} has no BEGIN line")
        elif begins or label != opened[0]:
            break
        else:
            blocks.append((label, pem[opened[1] : boundary.start()]))
            opened = None
    if opened is not None:
        raise ValueError(f"the PEM block {opened[0]} has no END line; was it cut short?")
    if not blocks:
        raise ValueError("this is not PEM: it has no -----BEGIN line")
    return blocks


def _decode(label: str, body: bytes) -> bytes:
    # JSON may write a slash as \/, and a word processor may leave no-break spaces.
    text = b"".join(body.replace(b"\\/", b"/").replace("\xa0".encode(), b" ").split())
    try:
        return base64.b64decode(text, validate=True)
    except binascii.Error:
        raise ValueError(f"the PEM block {label} is not valid base64") from None


def _load_key(blocks: list[tuple[str, bytes]]) -> PrivateKey:
    keys = list(dict.fromkeys(block for block in blocks if block[0].endswith("PRIVATE KEY")))
    if not keys:
        raise ValueError("the PEM data has no private key; join the key and the certificate")
    if len(keys) > 1:
        raise ValueError("the PEM data has more than one private key")
    label, body = keys[0]
    if label.startswith("ENCRYPTED") or b"Proc-Type:" in body:
        raise ValueError("the private key is encrypted; decrypt it first, as with 'openssl pkey'")
    if label not in _KEY_LABELS:
        raise ValueError(f"the PEM block {label} is not supported; use an ECDSA or RSA key")
    der = _decode(label, body)
    try:
        key = serialization.load_der_private_key(der, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("the private key is damaged, or of an unknown kind") from None
    return _check_key(key)


def _check_key(key: object) -> PrivateKey:
    if isinstance(key, ec.EllipticCurvePrivateKey):
        if key.curve.name not in CURVE_NAMES:
            raise ValueError(f"the key's curve is {key.curve.name}; use P-256 or P-384")
        return key
    if isinstance(key, rsa.RSAPrivateKey):
        if key.key_size not in RSA_KEY_SIZES:
            raise ValueError(
                f"the RSA key has {key.key_size} bits;"
                f" use {RSA_KEY_SIZES[0]} to {RSA_KEY_SIZES[-1]}"
            )
        return key
    raise ValueError(f"the key must be ECDSA or RSA, not {type(key).__name__}")


def _load_certificate(blocks: list[tuple[str, bytes]], key: PrivateKey) -> x509.Certificate:
    bodies = [_decode(label, body) for label, body in blocks if label == "CERTIFICATE"]
    if not bodies:
        raise ValueError("the PEM data has no certificate; join the key and the certificate")
    for der in bodies:
        try:
            certificate = x509.load_der_x509_certificate(der)
            if certificate.public_key() == key.public_key():
                return certificate
        except UnsupportedAlgorithm:
            continue  # An issuer's key may be of any kind.
        except (ValueError, x509.InvalidVersion):
            raise ValueError("the certificate is damaged") from None
    raise ValueError("the private key does not belong to the certificate")
