"""The negotiation calls of a peer connection (RFC 9429 4.1, W3C WebRTC).

Each call works out a new `NegotiationState`, which may raise, and only then commits it. So a call
that raises has changed nothing.

Nearly all the time goes into the working out, and a description may have 100,000 lines. So a caller
that can wait does that part ahead, in steps, with `prepare_remote` or `prepare_local`. The result
is kept until anything that it rests on changes, and the call then has only to commit it.
"""

from collections.abc import Callable, Collection, Sequence

import attrs

from ..._model.candidate import Candidate, HeldCandidates, Trickled
from ..._model.errors import InvalidStateError, NegotiationError
from ..._model.limits import Limits
from ..._model.media import Codec, Feedback
from ..._model.plan import MediaPlan, Plan, TransceiverState
from ..._model.signalling import IceCandidate, IceCredentials, SessionDescription
from ..._model.states import Direction, Kind, SignalingState
from ..._model.tokens import new_credentials
from ..._steps import SECTION, Steps, finish
from ..sdp import parse_in_steps
from .answer import RemoteOffer, acceptable
from .capabilities import Capabilities
from .diagnosis import SectionWarnings
from .exchange import Exchange, read_answer, settled_over
from .local import Gathered, LocalDescription, LocalIdentity
from .numbering import Numbering
from .offer import OfferWriter, next_mid, out_of_date
from .remote import RemoteDescription
from .state import NegotiationState
from .transceivers import Transceivers, check_direction

_MAX_ATTEMPTS = 4


@attrs.define
class _Prepared:
    """What has been worked out ahead, from the present state and transceivers."""

    remote: tuple[SessionDescription, RemoteOffer | Exchange | NegotiationError] | None = None
    local: LocalDescription | None = None
    exchange: Exchange | None = None  # that ``local`` would make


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
        self._prepared = _Prepared()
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

    @property
    def given_remote_description(self) -> SessionDescription | None:
        """The current one as it came, which costs nothing to read however long it is."""
        return self._state.current.remote.given if self._state.current else None

    def _written(self, local: LocalDescription) -> SessionDescription:
        return local.description(self._gathered_for(local))

    def _gathered_for(self, local: LocalDescription) -> Gathered:
        return self._gathered.get(local.credentials, Gathered())

    # Working ahead

    def prepare_remote(self, description: SessionDescription) -> Steps[None]:
        """Do most of `set_remote_description`'s work. Any error is left for that to raise."""

        def work(prepared: _Prepared) -> Steps[None]:
            if description.type != "rollback" and self._state.allows("remote", description.type):
                try:
                    prepared.remote = description, (yield from self._read(description))
                except NegotiationError as error:
                    prepared.remote = description, error.with_traceback(None)

        return self._ahead(work)

    def prepare_local(self) -> Steps[None]:
        """Do most of the work of making and applying the offer or answer that is due."""

        def work(prepared: _Prepared) -> Steps[None]:
            offer = self._state.remote_offer
            if offer is not None or self._state.allows("local", "offer"):
                yield SECTION * len(self._transceivers.all)  # for an offer that was just set
                prepared.local = prepared.local or (yield from self._write())
                if offer is not None and prepared.exchange is None:
                    exchange = yield from offer.conclude(prepared.local)
                    prepared.exchange = yield from settled_over(exchange, self._media_plans())

        return self._ahead(work)

    def _ahead(self, work: Callable[[_Prepared], Steps[None]]) -> Steps[None]:
        """Start again if a call comes between the steps. If that keeps happening, give up."""
        for _ in range(_MAX_ATTEMPTS):
            if self._closed:
                return
            prepared = self._prepared
            for cost in work(prepared):
                yield cost
                if self._prepared is not prepared:
                    break
            else:
                return

    def _media_plans(self) -> dict[str, MediaPlan]:
        return {plan.mid: plan for plan in self.plan.media}

    def _changed(self) -> None:
        self._plan, self._prepared = None, _Prepared()

    # Making descriptions

    def create_offer(self) -> SessionDescription:
        self._state.require("local", "offer")
        return self._create()

    def create_answer(self) -> SessionDescription:
        self._state.require("local", "answer")
        return self._create()

    def review_answer(self) -> None:
        """Warn of what the answer that is due would reject, for a caller that won't apply it."""
        if (offer := self._state.remote_offer) is not None:
            exchange = self._prepared.exchange or finish(offer.conclude(self._draft()))
            self._warnings.review(exchange, None)

    def _create(self) -> SessionDescription:
        self._created = self._draft()
        return self._written(self._created)

    def _draft(self) -> LocalDescription:
        """Write an answer if there is a remote offer, or else an offer, without applying it.

        Two descriptions that differ never share a version (RFC 9429 5.2.2).
        """
        draft = self._prepared.local or finish(self._write())
        if self._created is not None and draft.sdp != self._created.sdp:
            self._version += 1
        if draft.sdp.version != self._version:
            draft = attrs.evolve(draft, sdp=attrs.evolve(draft.sdp, version=self._version))
        self._prepared.local = draft
        return draft

    def _write(self) -> Steps[LocalDescription]:
        state, offer, version = self._state, self._state.remote_offer, self._version
        credentials = state.reusable_credentials() or self._spare_credentials
        transport = state.local_transport(credentials, self._identity.fingerprint)
        if offer is not None:
            draft = yield from offer.answer(credentials, transport, self._numbering, version)
            return (yield from draft.with_text())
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
        draft = yield from writer.write(self._transceivers.all, self._wants_data, version)
        return (yield from draft.with_text())

    def _recognize(self, description: SessionDescription | None) -> LocalDescription:
        if description is None:
            self._state.require("local", "answer" if self._state.remote_offer else "offer")
            return self._draft()
        self._state.require("local", description.type)
        # Local SDP is never parsed. The text only has to match a description that we wrote.
        created, text = self._created, description.sdp
        if created is None or not created.is_written_as(text, self._gathered_for(created)):
            created = self._draft()
            if text and not created.is_written_as(text, self._gathered_for(created)):
                raise NegotiationError(
                    f"this is not the {description.type} that was last created here; it can't be"
                    " edited before it is set, so edit the copy that goes to the peer"
                )
        return created.as_type(description.type)

    # Applying descriptions

    def set_local_description(
        self, description: SessionDescription | None, before_commit: Callable[[Plan], None]
    ) -> None:
        """Apply a description of ours, or with None, the offer or answer that is due.

        ``before_commit`` is called with the new plan. If it raises, nothing has changed.
        """
        if description is not None and description.type == "rollback":
            self._state.require("local", "rollback")
            before_commit(self._state.rolled_back().plan())
            self._roll_back()
            return
        local, offer = self._recognize(description), self._state.remote_offer
        if offer is None:
            state = self._state.with_local_offer(local)
            before_commit(state.plan())
            self._transceivers.associate(local.transceivers)
        else:
            exchange = self._prepared.exchange
            if exchange is None or exchange.local.sdp.sections is not local.sdp.sections:
                exchange = finish(offer.conclude(local))
            exchange = attrs.evolve(exchange, local=local)
            state = self._state.with_answer(exchange, final=local.type == "answer")
            before_commit(state.plan())
            self._note_answer(exchange, state, final=local.type == "answer")
        if local.credentials == self._spare_credentials:
            self._spare_credentials = new_credentials()
        self._numbering = local.numbering
        self._next_mid = next_mid(local.sdp.sections, self._next_mid)
        self._created = local
        self._commit(state)

    def set_remote_description(
        self,
        description: SessionDescription,
        before_commit: Callable[[Plan], None] = lambda _: None,
    ) -> None:
        """Apply a description of the peer's. ``before_commit`` is as in `set_local_description`."""
        state = self._state
        state.require("remote", description.type)
        if description.type == "rollback":
            before_commit(state.rolled_back().plan())
            self._roll_back()
            return
        ahead, self._prepared.remote = self._prepared.remote, None
        read = ahead[1] if ahead and ahead[0] is description else finish(self._read(description))
        if isinstance(read, NegotiationError):
            raise read
        final = description.type == "answer"
        if isinstance(read, Exchange):
            state = state.with_answer(read, final=final)
        else:
            state = state.with_remote_offer(read)
            read.anchor = state.in_force.anchor if state.in_force else None
            read.sctp = state.in_force.sctp if state.in_force else None
        held = self._held.copy()
        held.release(read.remote.add)
        before_commit(state.plan())
        if isinstance(read, Exchange):
            self._note_answer(read, state, final=final)
        else:
            self._transceivers.associate(read.transceivers)
        self._held = held
        self._commit(state)

    def _read(self, description: SessionDescription) -> Steps[RemoteOffer | Exchange]:
        state, parsed = self._state, (yield from parse_in_steps(description.sdp))
        if description.type != "offer" and state.local_offer is not None:
            remote = RemoteDescription(description, parsed, state.local_offer.sdp.sections)
            exchange = yield from read_answer(state.local_offer, remote)
            return (yield from settled_over(exchange, self._media_plans()))
        earlier = state.current.local.sdp.sections if state.current else ()
        remote = RemoteDescription(description, parsed, earlier)
        formats = yield from acceptable(remote, self._capabilities)
        offer = RemoteOffer(remote, formats, state.current, self._capabilities, self._identity)
        offer.match(self._transceivers, keep_pending=state.remote_offer is not None)
        yield SECTION * len(formats)
        yield from offer.plan_early(self._media_plans())
        return offer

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
        self._state, self._created = state, None
        self._changed()
        descriptions = (state.local, state.current.local if state.current else None)
        kept = {each.credentials for each in descriptions if each}
        self._gathered = {key: value for key, value in self._gathered.items() if key in kept}

    # ICE

    def add_ice_candidate(self, candidate: IceCandidate | None) -> None:
        self.add_trickled(Trickled.parse(candidate))

    def add_trickled(self, trickled: Trickled) -> None:
        state = self._state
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
        self._state = self._state.restart_ice()
        self._changed()

    def end_session(self) -> None:
        """The DTLS association has ended. The next one is due with the next ICE restart."""
        self._state = self._state.end_session()
        self._changed()

    # Channels and transceivers

    def need_data(self) -> None:
        if not self._wants_data:
            self._wants_data = True
            self._changed()

    def add_transceiver(
        self, kind: Kind, direction: Direction, stream_ids: Sequence[str], rids: Sequence[str] = ()
    ) -> TransceiverState:
        self._capabilities.check_kind(kind)
        self._changed()
        return self._transceivers.add(kind, direction, stream_ids, rids)

    def add_track(self, kind: Kind, stream_ids: Sequence[str]) -> TransceiverState:
        self._capabilities.check_kind(kind)
        self._changed()
        return self._transceivers.add_track(kind, stream_ids)

    def set_direction(self, transceiver: TransceiverState, direction: Direction) -> None:
        check_direction(direction)
        _check_running(transceiver)
        self._transceivers.set_direction(transceiver, direction)
        self._changed()

    def set_codec_preferences(self, transceiver: TransceiverState, codecs: Sequence[Codec]) -> None:
        preferences = self._capabilities.checked_preferences(transceiver.kind, codecs)
        _check_running(transceiver)
        transceiver.codec_preferences = preferences
        self._changed()

    def stop_transceiver(self, transceiver: TransceiverState) -> None:
        self._transceivers.stop(transceiver)
        self._changed()

    def close(self) -> None:
        self._transceivers.close()
        self._closed, self._created, self._held = True, None, HeldCandidates()
        self._changed()


def _check_running(transceiver: TransceiverState) -> None:
    if transceiver.direction == "stopped":
        raise InvalidStateError("the transceiver is stopped")
