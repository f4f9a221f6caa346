"""Who the two agents are in one generation: credentials, and our role (RFC 8445 7.3.1.1)."""

import os
import re

from ..._model.errors import NegotiationError
from ..._model.signalling import IceCredentials
from ..._model.states import IceRole
from ..stun import Attribute, Message

# Wider than RFC 8839 5.4, as other stacks are, but a ufrag with a colon would be ambiguous.
_UFRAG = re.compile(r"[!-9;-~]{1,256}")
_PASSWORD = re.compile(r"[!-~]{1,256}")


def check_credentials(credentials: IceCredentials) -> None:
    if not _UFRAG.fullmatch(credentials.username_fragment):
        raise NegotiationError(
            "an ICE username fragment is 1 to 256 ASCII characters with no space or colon, not"
            f" {credentials.username_fragment[:40]!r}"
        )
    if not _PASSWORD.fullmatch(credentials.password):
        raise NegotiationError("an ICE password is 1 to 256 ASCII characters with no space")


class Identity:
    __slots__ = (
        "_tie_breaker",
        "controlling",
        "lite",
        "local_key",
        "local_ufrag",
        "remote_key",
        "remote_lite",
        "remote_ufrag",
        "software",
    )

    def __init__(
        self,
        credentials: IceCredentials,
        role: IceRole,
        *,
        lite: bool,
        software: bytes | None = None,
    ) -> None:
        self.local_ufrag = credentials.username_fragment.encode()
        self.local_key = credentials.password.encode()
        self.remote_ufrag: bytes | None = None
        self.remote_key = b""
        self.software = [(Attribute.SOFTWARE, software)] if software else []  # to add to messages
        self.lite = lite
        self.remote_lite = False
        self.controlling = role == "controlling" and not lite
        self._tie_breaker = os.urandom(8)

    @property
    def role(self) -> IceRole:
        return "controlling" if self.controlling else "controlled"

    def set_remote(self, credentials: IceCredentials, *, lite: bool) -> None:
        self.remote_ufrag = credentials.username_fragment.encode()
        self.remote_key = credentials.password.encode()
        self.remote_lite = lite
        if lite and not self.lite:
            self.controlling = True  # RFC 8445 6.1.1

    def is_remote(self, credentials: IceCredentials) -> bool:
        given = credentials.username_fragment.encode(), credentials.password.encode()
        return given == (self.remote_ufrag, self.remote_key)

    def shares_peer(self, other: "Identity") -> bool:
        """Whether the peer has the same credentials in both generations."""
        return (self.remote_ufrag, self.remote_key) == (other.remote_ufrag, other.remote_key)

    def role_attribute(self) -> tuple[int, bytes]:
        kind = Attribute.ICE_CONTROLLING if self.controlling else Attribute.ICE_CONTROLLED
        return kind, self._tie_breaker

    def settle_conflict(self, request: Message) -> bool:
        """Change role if the request shows that we must. False if it is the peer that must."""
        theirs = request.get(self.role_attribute()[0])
        if theirs is None:
            return True
        controlling = self._tie_breaker >= theirs and not self.lite
        if controlling == self.controlling:
            return False
        self.controlling = controlling
        return True

    def yield_role(self, *, was_controlling: bool) -> None:
        """The peer answered "role conflict" to a check sent in that role (RFC 8445 7.2.5.1)."""
        if self.controlling == was_controlling:
            self.controlling = not was_controlling
            self._tie_breaker = os.urandom(8)
