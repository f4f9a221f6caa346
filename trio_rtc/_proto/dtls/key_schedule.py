"""Key derivation: the PRF of 1.2 (RFC 5246 5) and the HKDF schedule of 1.3 (RFC 8446 7)."""

import hashlib
import hmac

from .wire import vector

# RFC 9147 5.9. Unlike TLS's prefix, "tls13 ", it has no trailing space.
LABEL_PREFIX = b"dtls13"


def prf(hash_name: str, secret: bytes, label: bytes, seed: bytes, size: int) -> bytes:
    seed = chain = label + seed
    output = b""
    while len(output) < size:
        chain = hmac.digest(secret, chain, hash_name)
        output += hmac.digest(secret, chain + seed, hash_name)
    return output[:size]


class Secret:
    """A secret of the 1.3 schedule, and what can be derived from it."""

    __slots__ = ("_hash_name", "value")

    def __init__(self, hash_name: str, value: bytes) -> None:
        self._hash_name = hash_name
        self.value = value

    @classmethod
    def early(cls, hash_name: str) -> "Secret":
        """The start of the schedule, with no pre-shared key."""
        zeros = bytes(hashlib.new(hash_name).digest_size)
        return cls(hash_name, hmac.digest(zeros, zeros, hash_name))

    def hash(self, data: bytes) -> bytes:
        return hashlib.new(self._hash_name, data).digest()

    def expand(self, label: bytes, size: int, context: bytes = b"") -> bytes:
        """HKDF-Expand-Label."""
        info = size.to_bytes(2) + vector(1, LABEL_PREFIX + label) + vector(1, context)
        output = block = b""
        for counter in range(1, -(-size // len(self.value)) + 1):
            block = hmac.digest(self.value, block + info + counter.to_bytes(), self._hash_name)
            output += block
        return output[:size]

    def derive(self, label: bytes, transcript_hash: bytes) -> "Secret":
        """Derive-Secret."""
        return Secret(self._hash_name, self.expand(label, len(self.value), transcript_hash))

    def next_stage(self, key_material: bytes | None = None) -> "Secret":
        """The schedule's next HKDF-Extract step.

        With the key exchange's shared secret, it turns the early secret into the handshake secret.
        With no key material, it turns the handshake secret into the main secret.
        """
        salt = self.derive(b"derived", self.hash(b"")).value
        material = bytes(len(salt)) if key_material is None else key_material
        return Secret(self._hash_name, hmac.digest(salt, material, self._hash_name))

    def updated(self) -> "Secret":
        """The traffic secret after a KeyUpdate."""
        return self.derive(b"traffic upd", b"")

    def finished(self, transcript_hash: bytes) -> bytes:
        key = self.expand(b"finished", len(self.value))
        return hmac.digest(key, transcript_hash, self._hash_name)

    def export(self, label: bytes, size: int) -> bytes:
        """TLS-Exporter with an empty context. This secret must be the exporter secret."""
        empty = self.hash(b"")
        return self.derive(label, empty).expand(b"exporter", size, empty)
