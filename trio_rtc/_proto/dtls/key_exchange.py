"""Ephemeral key exchange: ECDHE (RFC 8422, RFC 8446 4.2.8) and X25519MLKEM768.

The hybrid is that of draft-ietf-tls-ecdhe-mlkem: in both shares and in the secret, the ML-KEM
part comes first and the X25519 part second.
"""

import functools
from collections.abc import Iterable

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, mlkem, x25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from .profile import GROUP_NAMES, SECP256R1, SECP384R1, X25519, X25519MLKEM768
from .wire import Alert, AlertError

_CURVES = {SECP256R1: ec.SECP256R1(), SECP384R1: ec.SECP384R1()}
_X25519_SIZE = 32
_UNCOMPRESSED = b"\x04"


class _X25519:
    def __init__(self) -> None:
        self._key = x25519.X25519PrivateKey.generate()
        self.share = self._key.public_key().public_bytes_raw()

    def finish(self, reply: bytes) -> bytes:
        # This refuses the low-order points, whose secret is all zeros (RFC 8446 7.4.2).
        return self._key.exchange(x25519.X25519PublicKey.from_public_bytes(reply))


class _NistCurve:
    def __init__(self, curve: ec.EllipticCurve) -> None:
        self._key = ec.generate_private_key(curve)
        self.share = self._key.public_key().public_bytes(
            Encoding.X962, PublicFormat.UncompressedPoint
        )

    def finish(self, reply: bytes) -> bytes:
        if not reply.startswith(_UNCOMPRESSED):
            raise ValueError("not an uncompressed point")
        point = ec.EllipticCurvePublicKey.from_encoded_point(self._key.curve, reply)
        return self._key.exchange(ec.ECDH(), point)


class _Hybrid:
    def __init__(self) -> None:
        self._key = mlkem.MLKEM768PrivateKey.generate()
        self._classic = _X25519()
        self.share = self._key.public_key().public_bytes_raw() + self._classic.share

    def finish(self, reply: bytes) -> bytes:
        secret = self._key.decapsulate(reply[:-_X25519_SIZE])
        return secret + self._classic.finish(reply[-_X25519_SIZE:])


class KeyOffer:
    """An ephemeral key of the side that sends its share first: a 1.3 client or a 1.2 server.

    The other side uses `answer_offer`. The two differ because ML-KEM is not symmetric: the reply is
    a ciphertext made with the offered key, and not a second public key.
    """

    def __init__(self, group: int) -> None:
        self._group = group
        self._key = _Hybrid() if group == X25519MLKEM768 else _diffie_hellman(group)
        self.share = self._key.share

    def finish(self, reply: bytes) -> bytes:
        """Compute the shared secret from the peer's reply."""
        try:
            return self._key.finish(reply)
        except ValueError:
            raise _invalid_share(self._group) from None


def answer_offer(group: int, share: bytes) -> tuple[bytes, bytes]:
    """Our reply to the peer's share, and the shared secret."""
    try:
        if group != X25519MLKEM768:
            key = _diffie_hellman(group)
            return key.share, key.finish(share)
        their_key = mlkem.MLKEM768PublicKey.from_public_bytes(share[:-_X25519_SIZE])
        secret, ciphertext = their_key.encapsulate()
        classic = _X25519()
        return ciphertext + classic.share, secret + classic.finish(share[-_X25519_SIZE:])
    except ValueError:
        raise _invalid_share(group) from None


def available(groups: Iterable[int]) -> tuple[int, ...]:
    """Leave out the groups that ``cryptography`` can't do.

    That depends on the library beneath it: OpenSSL before 3.5 and LibreSSL have no ML-KEM, and FIPS
    mode has no X25519. Only the NIST curves, whose keys are slow to make, are not tried each time.
    """
    return tuple(g for g in groups if (_works_cached if g in _CURVES else _works)(g))


def _works(group: int) -> bool:
    try:
        KeyOffer(group)
    except UnsupportedAlgorithm:
        return False
    return True


_works_cached = functools.cache(_works)


def _diffie_hellman(group: int) -> _X25519 | _NistCurve:
    return _X25519() if group == X25519 else _NistCurve(_CURVES[group])


def _invalid_share(group: int) -> AlertError:
    return AlertError(
        Alert.ILLEGAL_PARAMETER, f"the peer's {GROUP_NAMES[group]} key share is invalid"
    )
