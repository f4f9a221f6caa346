"""The negotiation calls of a peer connection (RFC 9429 4.1, W3C WebRTC).

Each call works out a new `NegotiationState`, which may raise, and only then commits it. So a call
that raises has changed nothing.
"""

from collections.abc import Callable, Collection, Sequence

from ..._model.candidate import Candidate, HeldCandidates, Trickled
from ..._model.errors import InvalidStateError, NegotiationError
from ..._model.limits import Limits
from ..._model.media import Codec, Feedback
from ..._model.plan import Plan, TransceiverState
from ..._model.signalling import IceCandidate, IceCredentials, SessionDescription
from ..._model.states import Direction, Kind, SignalingState
from ..._model.tokens import new_credentials
from .answer import RemoteOffer
from .capabilities import Capabilities
from .diagnosis import SectionWarnings
from .exchange import Exchange, read_answer
from .local import Gathered, LocalDescription, LocalIdentity
from .numbering import Numbering
from .offer import OfferWriter, next_mid, out_of_date
from .remote import RemoteDescription
from .state import NegotiationState
from .transceivers import Transceivers, check_direction


class Negotiator:
    """The signaling side of one peer connection. Read `plan` again after any call.

    Most methods are those of W3C's ``RTCPeerConnection``. The engine also reports the candidates
    that it has gathered, which are written into our descriptions whenever those are read.
    """

    def __init__(
        self,
        *,
        fingerprint: str,
        codecs: Sequence[Codec],
        header_extensions: Sequence[str],
        feedback: Collection[Feedback],
        lite: bool,
        limits: Limits,
    ) -> None:
        self._capabilities = Capabilities(codecs, header_extensions, feedback)
        self._identity = LocalIdentity(
            fingerprint=fingerprint, lite=lite, max_message_size=limits.max_message_size
        )
        self._state = NegotiationState(lite=lite)
        self._plan: Plan | None = None
        # The default stream is named by the CNAME, since both say which tracks play in sync.
        self._transceivers = Transceivers(limits.max_transceivers, self._identity.cname)
        self._warnings = SectionWarnings(self._capabilities, self._identity.cname)
        self._numbering = Numbering()
        self._held = HeldCandidates()
        self._gathered: dict[IceCredentials, Gathered] = {}
        self._created: LocalDescription | None = None
        # The credentials for the next ICE generation. They are replaced only once they have been
        # applied, so that a description which is drafted twice comes out the same.
        self._spare_credentials = new_credentials()
        self._version = 1
        self._next_mid = 0
        self._wants_data = False
        self._closed = False

    # Getters

    @property
    def signaling_state(self) -> SignalingState:
        return "closed" if self._closed else self._state.signaling_state

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = self._state.plan()
        return self._plan

    @property
    def transceivers(self) -> tuple[TransceiverState, ...]:
        return self._transceivers.listed

    @property
    def cname(self) -> str:
        return self._identity.cname

    @property
    def negotiation_needed(self) -> bool:
        """Whether signaling is stable and an offer is needed."""
        state = self._state
        if self.signaling_state != "stable":
            return False
        lacks_data = self._wants_data and not (state.current and state.current.sctp)
        if state.restart_due or lacks_data:
            return True
        return out_of_date(state.current, self._transceivers.all)

    @property
    def restart_pending(self) -> bool:
        """Whether an ICE restart was asked for, or offered by either side, and is unanswered."""
        return self._state.restart_pending

    @property
    def bundle_mid(self) -> tuple[str, int] | None:
        """The mid and index of the section that our candidates belong to."""
        local, latest = self._state.local, self._state.latest
        if local is None:
            return None
        tag = (
            latest.tag if latest and latest.local is local and local.type == "offer" else local.tag
        )
        mids = [section.mid for section in local.sdp.sections]
        return None if tag is None else (tag, mids.index(tag))

    @property
    def local_description(self) -> SessionDescription | None:
        return self.pending_local_description or self.current_local_description

    @property
    def current_local_description(self) -> SessionDescription | None:
        current = self._state.current
        return self._written(current.local) if current else None

    @property
    def pending_local_description(self) -> SessionDescription | None:
        pending = self._state.pending_local
        return self._written(pending) if pending else None

    @property
    def remote_description(self) -> SessionDescription | None:
        return self.pending_remote_description or self.current_remote_description

    @property
    def current_remote_description(self) -> SessionDescription | None:
        current = self._state.current
        return current.remote.description() if current else None

    @property
    def pending_remote_description(self) -> SessionDescription | None:
        pending = self._state.pending_remote
        return pending.description() if pending else None

    def _written(self, local: LocalDescription) -> SessionDescription:
        return local.description(self._gathered.get(local.credentials, Gathered()))

    # Making descriptions

    def create_offer(self) -> SessionDescription:
        self._state.require("local", "offer")
        return self._create()

    def create_answer(self) -> SessionDescription:
        self._state.require("local", "answer")
        return self._create()

    def _create(self) -> SessionDescription:
        self._created = self._draft()
        return self._written(self._created)

    def _draft(self) -> LocalDescription:
        """Write an answer if there is a remote offer, or else an offer, without applying it.

        Two descriptions that differ never share a version (RFC 9429 5.2.2).
        """
        draft = self._write(self._version)
        if self._created is not None and draft.sdp != self._created.sdp:
            self._version += 1
            draft = self._write(self._version)
        return draft

    def _write(self, version: int) -> LocalDescription:
        state, offer = self._state, self._state.remote_offer
        credentials = state.reusable_credentials() or self._spare_credentials
        transport = state.local_transport(credentials, self._identity.fingerprint)
        if offer is not None:
            return offer.answer(credentials, transport, self._numbering, version)
        writer = OfferWriter(
            capabilities=self._capabilities,
            identity=self._identity,
            credentials=credentials,
            transport=transport,
            numbering=self._numbering.copy(),
            earlier=state.local.sdp.sections if state.local else (),
            dead=state.current.rejected if state.current else (),
            agreed=state.in_force,
            first_mid=self._next_mid,
        )
        return writer.write(self._transceivers.all, self._wants_data, version)

    def _recognize(self, description: SessionDescription | None) -> LocalDescription:
        if description is None:
            self._state.require("local", "answer" if self._state.remote_offer else "offer")
            return self._draft()
        self._state.require("local", description.type)
        # Local SDP is never parsed. The text only has to match a description that we wrote.
        created = self._created
        if created is None or not created.is_written_as(description.sdp):
            created = self._draft()
            if description.sdp and not created.is_written_as(description.sdp):
                raise NegotiationError(
                    f"this is not the {description.type} that was last created here; it can't be"
                    " edited before it is set, so edit the copy that goes to the peer"
                )
        return created.as_type(description.type)

    # Applying descriptions

    def set_local_description(
        self, description: SessionDescription | None, before_commit: Callable[[Plan], None]
    ) -> SessionDescription:
        """Apply a description of ours, or with None, the offer or answer that is due.

        ``before_commit`` is called with the new plan. If it raises, nothing has changed.
        """
        if description is not None and description.type == "rollback":
            self._state.require("local", "rollback")
            before_commit(self._state.rolled_back().plan())
            self._roll_back()
            return SessionDescription("rollback")
        local, offer = self._recognize(description), self._state.remote_offer
        if offer is None:
            state = self._state.with_local_offer(local)
            before_commit(state.plan())
            self._transceivers.associate(local.transceivers)
        else:
            exchange = offer.conclude(local)
            state = self._state.with_answer(exchange, final=local.type == "answer")
            before_commit(state.plan())
            self._note_answer(exchange, state, final=local.type == "answer")
        if local.credentials == self._spare_credentials:
            self._spare_credentials = new_credentials()
        self._numbering = local.numbering
        self._next_mid = next_mid(local.sdp.sections, self._next_mid)
        self._created = local
        self._commit(state)
        return self._written(local)

    def set_remote_description(self, description: SessionDescription) -> None:
        state = self._state
        state.require("remote", description.type)
        if description.type == "rollback":
            self._roll_back()
            return
        if description.type != "offer" and state.local_offer is not None:
            remote = RemoteDescription(description, state.local_offer.sdp.sections)
            exchange = read_answer(state.local_offer, remote)
            state = state.with_answer(exchange, final=description.type == "answer")
            self._note_answer(exchange, state, final=description.type == "answer")
        else:
            earlier = state.current.local.sdp.sections if state.current else ()
            remote = RemoteDescription(description, earlier)
            offer = RemoteOffer(remote, state.current, self._capabilities, self._identity)
            offer.match(self._transceivers, keep_pending=state.remote_offer is not None)
            state = state.with_remote_offer(offer)
            offer.anchor = state.in_force.anchor if state.in_force else None
            offer.sctp = state.in_force.sctp if state.in_force else None
            self._transceivers.associate(offer.transceivers)
        self._held.release(remote.add)
        self._commit(state)

    def _roll_back(self) -> None:
        self._transceivers.associate({})
        self._commit(self._state.rolled_back())

    def _note_answer(self, exchange: Exchange, state: NegotiationState, *, final: bool) -> None:
        if final:
            same_peer = state.association.number == self._state.association.number
            before = self._state.current if same_peer and self._state.in_force else None
            self._warnings.review(exchange, before)
        self._transceivers.answered(exchange, final=final)
        if final and exchange.local.type == "offer" and exchange.declined_data:
            self._wants_data = False  # Otherwise negotiation would be needed for ever.

    def _commit(self, state: NegotiationState) -> None:
        self._version += self._created is not None
        self._state, self._plan, self._created = state, None, None
        descriptions = (state.local, state.current.local if state.current else None)
        kept = {each.credentials for each in descriptions if each}
        self._gathered = {key: value for key, value in self._gathered.items() if key in kept}

    # ICE

    def add_ice_candidate(self, candidate: IceCandidate | None) -> None:
        trickled, state = Trickled.parse(candidate), self._state
        pending, current = state.pending_remote, state.current.remote if state.current else None
        if trickled.ufrag is not None:
            taken = [each.add(trickled) for each in (pending, current) if each]
            if not any(taken):
                self._held.hold(trickled)
        elif pending is not None:
            pending.add(trickled)
            if current is not None and not state.restarting:
                current.add(trickled)
        elif current is not None and not (state.restart_pending or state.association.ended):
            current.add(trickled)
        elif current is None or trickled.candidate is not None:
            # The candidate may belong to a description that is still to come, so it is held. An
            # end-of-candidates is held only before the first exchange, because later it could as
            # well belong to the previous generation.
            self._held.hold(trickled)
        self._plan = None

    def set_local_candidates(self, candidates: Sequence[Candidate], complete: bool) -> None:
        """Record the candidates that have been gathered so far for ``plan.local_ice``."""
        if (local := self._state.local) is not None:
            self._gathered[local.credentials] = Gathered(tuple(candidates), complete)

    def restart_ice(self) -> None:
        self._state, self._plan = self._state.restart_ice(), None

    def end_session(self) -> None:
        """The DTLS association has ended. The next one is due with the next ICE restart."""
        self._state, self._plan = self._state.end_session(), None

    # Channels and transceivers

    def need_data(self) -> None:
        self._wants_data = True

    def add_transceiver(
        self, kind: Kind, direction: Direction, stream_ids: Sequence[str], rids: Sequence[str] = ()
    ) -> TransceiverState:
        self._capabilities.check_kind(kind)
        return self._transceivers.add(kind, direction, stream_ids, rids)

    def add_track(self, kind: Kind, stream_ids: Sequence[str]) -> TransceiverState:
        self._capabilities.check_kind(kind)
        self._plan = None
        return self._transceivers.add_track(kind, stream_ids)

    def set_direction(self, transceiver: TransceiverState, direction: Direction) -> None:
        check_direction(direction)
        _check_running(transceiver)
        self._transceivers.set_direction(transceiver, direction)
        self._plan = None

    def set_codec_preferences(self, transceiver: TransceiverState, codecs: Sequence[Codec]) -> None:
        preferences = self._capabilities.checked_preferences(transceiver.kind, codecs)
        _check_running(transceiver)
        transceiver.codec_preferences = preferences
        self._plan = None

    def stop_transceiver(self, transceiver: TransceiverState) -> None:
        self._transceivers.stop(transceiver)
        self._plan = None

    def close(self) -> None:
        self._transceivers.close()
        self._closed, self._plan, self._created, self._held = True, None, None, HeldCandidates()


def _check_running(transceiver: TransceiverState) -> None:
    if transceiver.direction == "stopped":
        raise InvalidStateError("the transceiver is stopped")
