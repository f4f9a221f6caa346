"""Where negotiation stands, as one frozen value, and the plan that follows from it.

Each step returns a new value or raises, which is what makes the negotiator's calls atomic.
The signaling states are those of RFC 9429 3.2.
"""

from typing import Self

import attrs

from ..._model.errors import InvalidStateError, NegotiationError
from ..._model.plan import MediaPlan, Plan
from ..._model.signalling import IceCredentials
from ..._model.states import IceRole, SignalingState
from ..sdp import Transport
from .answer import RemoteOffer
from .association import Association
from .exchange import Exchange
from .local import LocalDescription
from .remote import RemoteDescription

# The states in which each description can be set. A remote offer wins over our own.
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
class State:
    lite: bool
    association: Association = attrs.Factory(Association)
    current: Exchange | None = None
    provisional: Exchange | None = None  # with a pranswer
    local_offer: LocalDescription | None = None
    remote_offer: RemoteOffer | None = None
    to_replace: frozenset[IceCredentials] = frozenset()  # ours, by restart_ice
    data_rejected: bool = False  # the last final answer ended the data section or declined it

    @property
    def signaling_state(self) -> SignalingState:
        if self.local_offer is not None:
            return "have-remote-pranswer" if self.provisional else "have-local-offer"
        if self.remote_offer is not None:
            return "have-local-pranswer" if self.provisional else "have-remote-offer"
        return "stable"

    def require(self, side: str, kind: str) -> None:
        if self.signaling_state not in _DUE[side, kind]:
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
        """Ours for the next description, unless that begins a generation."""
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
        """For our next description. An answer has a tls-id if the offer has (RFC 8842)."""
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

    def _association_after(self, exchange: Exchange, *, final: bool) -> Association:
        association, tag = self.association, exchange.tag
        if tag is None:  # With its last section, a browser gives up its transport.
            over = final and association.dtls is not None
            return attrs.evolve(association, ended=True) if over else association
        peer = exchange.remote.transport(tag)
        if self.local_offer is not None:
            known = self.latest.remote_credentials if self.latest else None
            if not self.restarting and peer.credentials != known:
                raise NegotiationError(
                    "the answer has new ICE credentials, but the offer was no ICE restart;"
                    " call restart_ice() before making an offer to another peer"
                )
            association = association.meeting(peer, restart=self.restarting)
        if association.dtls is None and not self.restarting:
            return association  # The old peer's late word settles nothing.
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
            session=self.association.number,
            dtls=self.association.dtls,
            sctp=exchange.sctp if exchange else None,
            data_rejected=self.data_rejected and exchange is not None,
            all_rejected=self.signaling_state == "stable" and _all_rejected(self.current),
            media=tuple(p for p in self._media() if p.transceiver.direction != "stopped"),
        )

    def _media(self) -> list[MediaPlan]:
        """What is in force. A remote offer at once changes what we receive, and nothing else."""
        plans = dict(self.in_force.media) if self.in_force else {}
        offer = self.remote_offer
        if offer is not None and not self.provisional and (self.in_force or offer.restarts):
            for mid in offer.transceivers:
                early, old = offer.early_plan(mid), plans.get(mid)
                if early is not None and old is not None:
                    early = attrs.evolve(early, sending=old.sending, send_formats=old.send_formats)
                if early is not None:
                    plans[mid] = early
        return list(plans.values())


def _all_rejected(exchange: Exchange | None) -> bool:
    return exchange is not None and exchange.tag is None
