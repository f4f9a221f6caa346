"""The offer/answer state as one frozen value, and the plan that follows from it (RFC 9429 3.2).

The state includes which DTLS association the descriptions refer to (RFC 8842). A new association
always comes with an ICE restart, which keeps its packets apart from the old one's. So a new
association's role and fingerprints are taken only from an exchange that restarts ICE. The first
exchange counts as a restart.
"""

from typing import Self

import attrs

from ..._model.errors import InvalidStateError, NegotiationError
from ..._model.plan import DtlsPlan, MediaPlan, Plan
from ..._model.signalling import IceCredentials
from ..._model.states import DtlsRole, IceRole, SignalingState
from ..._model.tokens import random_token
from ..sdp import Setup, Transport
from .answer import RemoteOffer
from .exchange import Exchange
from .local import LocalDescription
from .remote import RemoteDescription

_TLS_ID_LENGTH = 24  # RFC 8842: at least 120 bits

# The signaling states in which each kind of description can be set. A remote offer is accepted
# while our own is pending, and rolls ours back.
_DUE: dict[tuple[str, str], tuple[SignalingState, ...]] = {
    ("local", "offer"): ("stable", "have-local-offer"),
    ("local", "pranswer"): ("have-remote-offer", "have-local-pranswer"),
    ("local", "answer"): ("have-remote-offer", "have-local-pranswer"),
    ("local", "rollback"): ("have-local-offer", "have-remote-offer"),
    ("remote", "offer"): ("stable", "have-remote-offer", "have-local-offer"),
    ("remote", "pranswer"): ("have-local-offer", "have-remote-pranswer"),
    ("remote", "answer"): ("have-local-offer", "have-remote-pranswer"),
    ("remote", "rollback"): ("have-local-offer", "have-remote-offer"),
}


@attrs.frozen(kw_only=True)
class DtlsAssociation:
    """What negotiation knows of one DTLS association. ``number`` becomes `Plan.session`.

    ``dtls`` is None until an answer settles the association. Once it has ``ended``, the next ICE
    restart replaces it with its successor.
    """

    number: int = 0
    tls_id: str = attrs.Factory(lambda: random_token(_TLS_ID_LENGTH))
    dtls: DtlsPlan | None = None
    remote_tls_id: str | None = None
    ice_role: IceRole | None = None
    ended: bool = False

    def successor(self) -> Self:
        return type(self)(number=self.number + 1)

    def meeting(self, peer: Transport, *, restart: bool) -> Self:
        """The association that a remote description refers to: this one or its successor.

        An ICE restart begins a new association if this one has ended, or if the peer's fingerprints
        or tls-id have changed.
        """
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
        """Choose the ``a=setup`` of our answer. An existing association keeps its roles.

        Otherwise we prefer to be active, which saves a round trip. An offer with no ``a=setup`` is
        itself active (RFC 4145 4).
        """
        if self.dtls is not None:
            return "active" if self.dtls.role == "client" else "passive"
        return "active" if offered in ("actpass", "passive") else "passive"

    def settled(self, ours: Transport, peer: Transport, role: DtlsRole, ice_role: IceRole) -> Self:
        """The association after an answer. Its DTLS and ICE roles never change once set."""
        return attrs.evolve(
            self,
            tls_id=ours.tls_id or self.tls_id,
            dtls=self.dtls or DtlsPlan(role=role, remote_fingerprints=peer.fingerprints),
            remote_tls_id=self.remote_tls_id or peer.tls_id,
            ice_role=self.ice_role or ice_role,
        )


@attrs.frozen(kw_only=True)
class NegotiationState:
    """The current and pending descriptions. A transition returns a new state.

    ``current`` is the last exchange with a final answer. At most one of ``local_offer`` and
    ``remote_offer`` is set, and it stays set during a provisional answer.
    """

    lite: bool
    association: DtlsAssociation = attrs.Factory(DtlsAssociation)
    current: Exchange | None = None
    provisional: Exchange | None = None  # The pending offer with its pranswer.
    local_offer: LocalDescription | None = None
    remote_offer: RemoteOffer | None = None
    # Our credentials that `restart_ice` has retired. The next offer must not use them.
    to_replace: frozenset[IceCredentials] = frozenset()
    data_rejected: bool = False  # the last final answer ended the data section or declined it

    @property
    def signaling_state(self) -> SignalingState:
        if self.local_offer is not None:
            return "have-remote-pranswer" if self.provisional else "have-local-offer"
        if self.remote_offer is not None:
            return "have-local-pranswer" if self.provisional else "have-remote-offer"
        return "stable"

    def allows(self, side: str, kind: str) -> bool:
        return self.signaling_state in _DUE[side, kind]

    def require(self, side: str, kind: str) -> None:
        if not self.allows(side, kind):
            raise InvalidStateError(
                f"a {side} {kind} is not due in signaling state {self.signaling_state!r},"
                f" only in {' or '.join(map(repr, _DUE[side, kind]))}"
            )

    @property
    def latest(self) -> Exchange | None:
        return self.provisional or self.current

    @property
    def in_force(self) -> Exchange | None:
        """The latest exchange, unless it was with a peer that has since been replaced."""
        return self.latest if self.association.dtls is not None else None

    @property
    def pending_local(self) -> LocalDescription | None:
        return self.local_offer or (self.provisional.local if self.provisional else None)

    @property
    def pending_remote(self) -> RemoteDescription | None:
        if self.remote_offer is not None:
            return self.remote_offer.remote
        return self.provisional.remote if self.provisional else None

    @property
    def local(self) -> LocalDescription | None:
        return self.pending_local or (self.current.local if self.current else None)

    # ICE restarts

    @property
    def restarting(self) -> bool:
        """Whether an offer that begins an ICE generation awaits its answer."""
        latest = self.latest
        if self.remote_offer is not None:
            return self.remote_offer.restarts and not (self.provisional and self.provisional.tag)
        if self.local_offer is None:
            return False
        if latest is None or latest.tag is None:
            return True
        return self.local_offer.credentials != latest.local.credentials

    @property
    def restart_due(self) -> bool:
        """Whether the transport in the last exchange has to be replaced."""
        had_peer = self.latest is not None and self.latest.tag is not None
        return bool(self.to_replace) or (had_peer and self.association.dtls is None)

    @property
    def restart_pending(self) -> bool:
        return self.restart_due or (self.restarting and self.latest is not None)

    def reusable_credentials(self) -> IceCredentials | None:
        """The ICE credentials for our next description, or None if it needs new ones."""
        local = self.local
        if local is None:
            return None
        if self.remote_offer is not None:
            return None if self.restarting and not self.provisional else local.credentials
        lasting = self.in_force is not None and self.in_force.tag is not None
        if local.credentials in self.to_replace or not (self.restarting or lasting):
            return None
        return local.credentials

    def restart_ice(self) -> Self:
        descriptions = (self.local, self.current.local if self.current else None)
        association = self.association
        return attrs.evolve(
            self,
            to_replace=frozenset(each.credentials for each in descriptions if each),
            association=association.successor() if association.ended else association,
        )

    def end_session(self) -> Self:
        if self.restart_pending:
            return attrs.evolve(self, association=self.association.successor())
        return attrs.evolve(self, association=attrs.evolve(self.association, ended=True))

    # Descriptions

    def local_transport(self, credentials: IceCredentials, fingerprint: str) -> Transport:
        """The ICE and DTLS attributes of our next description.

        An answer has a tls-id only if the offer has one (RFC 8842).
        """
        association, offer = self.association, self.remote_offer
        ours = Transport(
            credentials=credentials,
            fingerprints=(fingerprint,),
            setup="actpass",
            tls_id=association.tls_id,
        )
        if offer is None:
            return ours
        peer = offer.remote.transport(offer.tag) if offer.tag else Transport()
        setup = association.answer_setup(peer.setup)
        return attrs.evolve(ours, setup=setup, tls_id=peer.tls_id and ours.tls_id)

    def rolled_back(self) -> Self:
        return attrs.evolve(self, local_offer=None, remote_offer=None)

    def with_local_offer(self, offer: LocalDescription) -> Self:
        return attrs.evolve(self, local_offer=offer)

    def with_remote_offer(self, offer: RemoteOffer) -> Self:
        association = self.association
        if offer.tag is not None:
            peer = offer.remote.transport(offer.tag)
            association = association.meeting(peer, restart=offer.restarts)
        return attrs.evolve(self, association=association, local_offer=None, remote_offer=offer)

    def with_answer(self, exchange: Exchange, *, final: bool) -> Self:
        association = self._association_after(exchange, final=final)
        replaced = exchange.local.credentials not in self.to_replace or exchange.tag is None
        state = attrs.evolve(
            self, association=association, to_replace=frozenset() if replaced else self.to_replace
        )
        if not final:
            return attrs.evolve(state, provisional=exchange)
        had_data = self.in_force is not None and self.in_force.sctp is not None
        return attrs.evolve(
            state.rolled_back(),
            current=exchange,
            provisional=None,
            data_rejected=exchange.declined_data or (had_data and exchange.sctp is None),
        )

    def _association_after(self, exchange: Exchange, *, final: bool) -> DtlsAssociation:
        association, tag = self.association, exchange.tag
        # A browser closes its transport when the last section is rejected, so the association ends.
        if tag is None:
            over = final and association.dtls is not None
            return attrs.evolve(association, ended=True) if over else association
        peer = exchange.remote.transport(tag)
        if self.local_offer is not None:
            known = self.latest.remote_credentials if self.latest else None
            # The same peer may restart ICE in its answer, as Chromium allows.
            same_peer = association.dtls and association.meeting(peer, restart=True) is association
            if not self.restarting and peer.credentials != known and not same_peer:
                raise NegotiationError(
                    "the answer has new ICE credentials, but the offer was no ICE restart;"
                    " call restart_ice() before making an offer to another peer"
                )
            association = association.meeting(peer, restart=self.restarting)
        if association.dtls is None and not self.restarting:
            # This exchange is no ICE restart, so it is with the previous peer and says nothing
            # about the new association.
            return association
        ice_role = self._first_ice_role(exchange.remote.sdp.ice_lite)
        role = exchange.dtls_role(tag)
        return association.settled(exchange.local.transport, peer, role, ice_role)

    def _first_ice_role(self, remote_lite: bool) -> IceRole:
        """RFC 8445 6.1.1: a full agent controls a lite one, and otherwise the offerer does."""
        if self.lite != remote_lite:
            return "controlled" if self.lite else "controlling"
        return "controlled" if self.remote_offer is not None else "controlling"

    # The plan

    def plan(self) -> Plan:
        local, exchange, offer = self.local, self.in_force, self.remote_offer
        remote_ice = None
        if local and exchange and exchange.tag and exchange.local.credentials == local.credentials:
            remote_ice = exchange.remote.ice(exchange.tag)
        remote_lite = offer is not None and offer.remote.sdp.ice_lite
        return Plan(
            local_ice=local.credentials if local else None,
            ice_role=self.association.ice_role or self._first_ice_role(remote_lite),
            remote_ice=remote_ice,
            remote_origin=exchange.remote.sdp.origin if exchange else "-",
            session=self.association.number,
            dtls=self.association.dtls,
            sctp=exchange.sctp if exchange else None,
            data_rejected=self.data_rejected and exchange is not None,
            all_rejected=self.signaling_state == "stable" and _all_rejected(self.current),
            media=tuple(p for p in self._media() if p.transceiver.direction != "stopped"),
        )

    def _media(self) -> list[MediaPlan]:
        """The media plans of the exchange in force, adjusted for a pending remote offer.

        Such an offer changes what we receive at once. What we send changes only with the answer.
        """
        plans = dict(self.in_force.media) if self.in_force else {}
        offer = self.remote_offer
        if offer is not None and not self.provisional and (self.in_force or offer.restarts):
            for mid in offer.transceivers:
                early, old = offer.early_plan(mid), plans.get(mid)
                if early is not None and old is not None:
                    early = attrs.evolve(
                        early,
                        sending=old.sending,
                        send_formats=old.send_formats,
                        send_rids=old.send_rids,
                        paused_rids=old.paused_rids,
                        max_bitrate=old.max_bitrate,
                        session_max_bitrate=old.session_max_bitrate,
                    )
                if early is not None:
                    plans[mid] = early
        return list(plans.values())


def _all_rejected(exchange: Exchange | None) -> bool:
    return exchange is not None and exchange.tag is None
