"""A client's long-term credentials (RFC 8489 9.2), with the MD5 key that every server accepts."""

import hashlib
import stringprep
import unicodedata

import attrs

from .message import Message
from .values import Attribute

# RFC 8489 14.9 and 14.10: the most that a REALM or a NONCE may hold.
_MAX_CHALLENGE_SIZE = 763


def long_term_key(username: str, realm: bytes, password: str) -> bytes:
    material = b":".join((_prepare(username), realm, _prepare(password)))
    return hashlib.md5(material, usedforsecurity=False).digest()


def _prepare(text: str) -> bytes:
    """Apply SASLprep's mapping and normalization (RFC 4013 2).

    Prohibited characters are left for the server to refuse.
    """
    if not text.isascii():
        kept = (char for char in text if not stringprep.in_table_b1(char))
        spaced = "".join(" " if stringprep.in_table_c12(char) else char for char in kept)
        text = unicodedata.normalize("NFKC", spaced)
    return text.encode(errors="replace")


class LongTermCredentials:
    """Signs requests to one server. ``key`` is None until that server has challenged us."""

    __slots__ = ("_password", "_username", "key", "nonce", "realm")

    def __init__(self, username: str, password: str) -> None:
        self._username = username
        self._password = password
        self.realm = b""
        self.nonce = b""
        self.key: bytes | None = None

    def accept_challenge(self, response: Message) -> bool:
        """Take the realm and nonce of a 401 or 438 response. False if it lacks them."""
        realm, nonce = response.get(Attribute.REALM), response.get(Attribute.NONCE)
        if realm is None and self.key is not None:
            realm = self.realm
        if realm is None or nonce is None or max(len(realm), len(nonce)) > _MAX_CHALLENGE_SIZE:
            return False
        self.realm, self.nonce = realm, nonce
        self.key = long_term_key(self._username, realm, self._password)
        return True

    def sign(self, request: Message) -> bytes:
        """Serialize a request, with the credentials once they have been asked for."""
        if self.key is None:
            return request.serialize()
        attributes = (
            *request.attributes,
            (Attribute.USERNAME, _prepare(self._username)),
            (Attribute.NONCE, self.nonce),
            (Attribute.REALM, self.realm),
        )
        return attrs.evolve(request, attributes=attributes).serialize(self.key)

    def verify(self, response: Message) -> bool:
        """Check a response's MESSAGE-INTEGRITY. Before a challenge there is no key, so all pass."""
        return self.key is None or response.verify(self.key)
