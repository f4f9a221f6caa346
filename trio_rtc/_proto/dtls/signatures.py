"""Handshake signatures (RFC 8446 4.2.3, RFC 5246 7.4.1.4.1), and the key that checks them."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

import attrs
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import load_der_public_key

from ..._model.certificate import RSA_KEY_SIZES, PrivateKey
from .messages import Signature
from .profile import first_common
from .wire import DTLS_1_2, Alert, AlertError, Parser

PublicKey: TypeAlias = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | rsa.RSAPublicKey

# RFC 5280 4.1: after an optional version, subjectPublicKeyInfo is the sixth field.
_VERSION_TAG = b"\xa0"
_FIELDS_BEFORE_KEY = 5
_LONG_LENGTH = 0x80
# The DER of id-ecPublicKey (RFC 5480 2.1.1), id-Ed25519 (RFC 8410 3) and rsaEncryption (RFC 3279
# 2.3.1).
_KEY_ALGORITHMS = tuple(
    map(bytes.fromhex, ("06072a8648ce3d0201", "06032b6570", "06092a864886f70d010101"))
)
# P-224 is as strong as 2048-bit RSA (NIST SP 800-57), and FFmpeg uses it when built with GnuTLS.
_CURVE_NAMES = ("secp224r1", "secp256r1", "secp384r1", "secp521r1")
_WEAK_RSA_KEY_SIZES = range(1024, RSA_KEY_SIZES[0])


@attrs.frozen
class _Scheme:
    algorithm: Literal["ecdsa", "ed25519", "pss", "pkcs1"]
    hash: hashes.HashAlgorithm
    curve: str | None = None

    def suits(self, key: PrivateKey | PublicKey, version: int) -> bool:
        if isinstance(key, ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey):
            # Only 1.3 ties the hash to the curve.
            return self.algorithm == "ecdsa" and (
                version == DTLS_1_2 or self.curve == key.curve.name
            )
        if isinstance(key, ed25519.Ed25519PublicKey):
            return self.algorithm == "ed25519"
        return self.algorithm == "pss" or (self.algorithm == "pkcs1" and version == DTLS_1_2)

    def rsa_padding(self) -> padding.AsymmetricPadding:
        if self.algorithm == "pkcs1":
            return padding.PKCS1v15()
        return padding.PSS(padding.MGF1(self.hash), self.hash.digest_size)


SCHEMES = {
    0x0403: _Scheme("ecdsa", hashes.SHA256(), "secp256r1"),
    0x0503: _Scheme("ecdsa", hashes.SHA384(), "secp384r1"),
    0x0603: _Scheme("ecdsa", hashes.SHA512(), "secp521r1"),
    0x0807: _Scheme("ed25519", hashes.SHA512()),
    0x0804: _Scheme("pss", hashes.SHA256()),
    0x0805: _Scheme("pss", hashes.SHA384()),
    0x0806: _Scheme("pss", hashes.SHA512()),
    0x0401: _Scheme("pkcs1", hashes.SHA256()),
    0x0501: _Scheme("pkcs1", hashes.SHA384()),
    0x0601: _Scheme("pkcs1", hashes.SHA512()),
}
SHA256_SCHEMES = (0x0403, 0x0401)


def key_kind(key: PrivateKey | PublicKey) -> Literal["ecdsa", "rsa"]:
    """Ed25519 goes with ECDSA's cipher suites (RFC 8422 2.1)."""
    return "rsa" if isinstance(key, rsa.RSAPrivateKey | rsa.RSAPublicKey) else "ecdsa"


def choose_scheme(key: PrivateKey, version: int, offered: Iterable[int]) -> int:
    usable = (code for code, scheme in SCHEMES.items() if scheme.suits(key, version))
    code = first_common(usable, offered)
    if code is None:
        raise AlertError(
            Alert.HANDSHAKE_FAILURE,
            f"the peer accepts no signature that our {key_kind(key).upper()} key can make",
        )
    return code


def sign(key: PrivateKey, code: int, content: bytes) -> Signature:
    scheme = SCHEMES[code]
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return Signature(code, key.sign(content, ec.ECDSA(scheme.hash)))
    return Signature(code, key.sign(content, scheme.rsa_padding(), scheme.hash))


def verify(key: PublicKey, version: int, signature: Signature, content: bytes) -> None:
    scheme = SCHEMES.get(signature.scheme)
    if scheme is None or not scheme.suits(key, version):
        raise AlertError(
            Alert.ILLEGAL_PARAMETER,
            f"the peer signed with scheme {signature.scheme:#06x}, which is not allowed here",
        )
    try:
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature.value, content, ec.ECDSA(scheme.hash))
        elif isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature.value, content)
        else:
            key.verify(signature.value, content, scheme.rsa_padding(), scheme.hash)
    except InvalidSignature:
        raise AlertError(
            Alert.DECRYPT_ERROR, "the peer's signature was not made by its certificate's key"
        ) from None


def public_key_of(der: bytes, allow_rsa_1024: bool = False) -> PublicKey:
    """Extract the public key from a DER certificate.

    We trust a certificate for its fingerprint, so none of its other fields matter. Some devices
    make certificates that a strict X.509 parser refuses, so those fields are skipped without being
    parsed.
    """
    certificate = Parser(_read_field(Parser(der, "certificate"))[1], "certificate")
    fields = Parser(_read_field(certificate)[1], "certificate")
    has_version = _read_field(fields)[0].startswith(_VERSION_TAG)
    for _ in range(_FIELDS_BEFORE_KEY - 1 + has_version):
        _read_field(fields)
    key = _load_key(*_read_field(fields))
    if isinstance(key, rsa.RSAPublicKey) and key.key_size not in RSA_KEY_SIZES:
        named = f"a {key.key_size}-bit RSA key"
        if key.key_size not in _WEAK_RSA_KEY_SIZES:
            raise _unsupported(named)
        if not allow_rsa_1024:
            remedy = ". To accept this weak key, pass allow_rsa_1024=True to open_peer_connection"
            raise _unsupported(named, remedy)
    return key


def _load_key(header: bytes, key_info: bytes) -> PublicKey:
    # The algorithm is checked before loading, because loading a Diffie-Hellman key tests the
    # peer's number for primality, which takes seconds.
    if not _read_field(Parser(key_info, "certificate"))[1].startswith(_KEY_ALGORITHMS):
        raise _unsupported("a key that is not ECDSA, Ed25519 or RSA")
    try:
        key = load_der_public_key(header + key_info)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, ec.EllipticCurvePublicKey):
        if key.curve.name not in _CURVE_NAMES:
            raise _unsupported(f"a key on the curve {key.curve.name}")
    elif not isinstance(key, ed25519.Ed25519PublicKey | rsa.RSAPublicKey):
        raise _unsupported("a key that can't be read")
    return key


def _unsupported(key: str, remedy: str = "") -> AlertError:
    return AlertError(
        Alert.UNSUPPORTED_CERTIFICATE,
        f"the peer's certificate has {key}; it needs one with ECDSA on P-224 to P-521,"
        f" Ed25519, or RSA of {RSA_KEY_SIZES[0]} to {RSA_KEY_SIZES[-1]} bits{remedy}",
    )


def _read_field(parser: Parser) -> tuple[bytes, bytes]:
    """The header and content of one DER value (X.690 8.1)."""
    header = parser.take(2)
    if header[1] < _LONG_LENGTH:
        return header, parser.take(header[1])
    length = parser.take(header[1] - _LONG_LENGTH)
    return header + length, parser.take(int.from_bytes(length))
