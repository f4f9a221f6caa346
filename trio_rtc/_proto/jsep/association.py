"""Which DTLS association the descriptions speak of, and when a new one is due (RFC 8842).

A new association always comes with an ICE restart, which keeps its packets apart from the old
one's. So it is settled only by an exchange that restarts ICE, as the first exchange does.
"""

from typing import Self

import attrs

from ..._model.errors import NegotiationError
from ..._model.plan import DtlsPlan
from ..._model.states import DtlsRole, IceRole
from ..sdp import Setup, Transport
from .local import random_token

_TLS_ID_LENGTH = 24  # RFC 8842: at least 120 bits


@attrs.frozen(kw_only=True)
class Association:
    number: int = 0
    tls_id: str = attrs.Factory(lambda: random_token(_TLS_ID_LENGTH))
    dtls: DtlsPlan | None = None
    remote_tls_id: str | None = None
    ice_role: IceRole | None = None
    ended: bool = False

    def successor(self) -> Self:
        return type(self)(number=self.number + 1)

    def meeting(self, peer: Transport, *, restart: bool) -> Self:
        """The association that a remote description speaks of: this one or the next."""
        if self.dtls is None:
            return self.successor() if self.ended and restart else self
        other_key = set(peer.fingerprints) != set(self.dtls.remote_fingerprints)
        if not restart:
            if other_key:
                raise NegotiationError("the peer's fingerprint changed without an ICE restart")
            return self
        ids = (peer.tls_id, self.remote_tls_id)
        other_id = None not in ids and peer.tls_id != self.remote_tls_id
        return self.successor() if self.ended or other_key or other_id else self

    def answer_setup(self, offered: Setup | None) -> Setup:
        """Active saves a round trip. An offer that doesn't say is active (RFC 4145 4)."""
        if self.dtls is not None:
            return "active" if self.dtls.role == "client" else "passive"
        return "active" if offered in ("actpass", "passive") else "passive"

    def settled(self, ours: Transport, peer: Transport, role: DtlsRole, ice_role: IceRole) -> Self:
        """After an answer. Roles are kept for as long as the association lasts."""
        return attrs.evolve(
            self,
            tls_id=ours.tls_id or self.tls_id,
            dtls=self.dtls or DtlsPlan(role=role, remote_fingerprints=peer.fingerprints),
            remote_tls_id=self.remote_tls_id or peer.tls_id,
            ice_role=self.ice_role or ice_role,
        )
