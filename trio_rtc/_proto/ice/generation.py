"""One ICE session, from one set of credentials to the next restart.

It passes messages and time to its parts, and derives the state from them:

new -> checking -> connected <-> completed       remote credentials; an answer; nothing pending
checking <-> failed                              no answer in time; a late candidate or answer
connected, completed <-> disconnected            the selected pair is silent; any pair answers
disconnected -> failed                           no answer for 30 s and no traffic, which is final
"""

import math

import attrs

from ..._log import get_logger
from ..._model.candidate import Candidate
from ..._model.signalling import IceCredentials
from ..._model.states import FailureCode, IceState
from ..stun import Address, Attribute, ErrorCode, Message, MessageClass
from . import diagnosis
from .checklist import MAX_REMOTE_CANDIDATES, Checklist
from .checks import Checks, SentCheck, error_response, refusal, software_of, success_response
from .consent import Consent
from .identity import Identity
from .local import LocalSide
from .nomination import Nomination
from .pair import SILENCE_TIME, Base, Output, Pair

logger = get_logger("trio_rtc.ice")

# RFC 8863 4: even with no pair left to check, the peer's own checks may yet arrive.
PATIENCE = 39.5
_LATE_CANDIDATE_PATIENCE = 15.0
_TRUST_DELAY = 0.5  # A peer that answers checks has as a rule done so this long after its own.
# A peer that is not ready for us may answer with these, so the check is repeated, as Chromium's is.
_PASSING_ERRORS = (ErrorCode.UNAUTHENTICATED, ErrorCode.UNKNOWN_ATTRIBUTE, ErrorCode.SERVER_ERROR)


@attrs.frozen
class Needs:
    """What the agent's owner uses the path for.

    Attributes:
        receive_only: It has nothing of its own to send, so it is connected for as long as the
            peer's traffic arrives, with or without consent.
        trust_nomination: If the peer answers no check, its nomination selects a pair, as it would
            for a lite agent. The source of a check can be forged, so the owner must send little
            until the peer has shown that it receives. A pair that we leave is trusted no more.
    """

    receive_only: bool = False
    trust_nomination: bool = False


class Generation:
    """After any other call, the owner calls `advance` to bring ``state`` up to date."""

    def __init__(self, local: LocalSide, identity: Identity, output: Output) -> None:
        self.local = local
        self.identity = identity
        self.checklist = Checklist(local, identity, output, self._pair_removed)
        self.checks = Checks(identity, output)
        self.nomination = Nomination(identity)
        self.consent = Consent()
        self.evidence = diagnosis.Evidence()
        self.state: IceState = "new"
        self.failure: str | None = None
        self.failure_code: FailureCode = "no-path"  # valid while there is a failure
        self.ended = False  # failed for good: it neither asks nor answers
        self.retired_at = math.inf  # since then it only answers
        self._first_request = math.inf
        self._trust_at = math.inf
        self._trusted: Pair | None = None  # It is selected, and has never answered.
        self.output = output
        self._controlling = identity.controlling
        self._gives_up = math.inf

    @property
    def answered(self) -> bool:
        return self.identity.remote_ufrag is not None

    @property
    def peer_began_at(self) -> float:
        """From when we know that the peer has our description, or infinity.

        An offerer answers checks before our answer reaches it, but can't send any until then.
        """
        return -math.inf if self._controlling else self._first_request

    @property
    def is_connected(self) -> bool:
        """Whether the selected pair works, and has not merely been trusted."""
        return self.state in ("connected", "completed") and self._trusted is None

    @property
    def _active(self) -> bool:
        return self.answered and not self.ended and self.retired_at == math.inf

    @property
    def _has_worked(self) -> bool:
        return self.consent.expiry != math.inf

    # Signalling and gathering

    def set_remote(self, credentials: IceCredentials, now: float, *, lite: bool) -> bool:
        """Returns whether that disowned an address which had passed a check.

        Anyone who has seen our offer can pass its checks until the answer says who the peer is.
        """
        identity, pairs = self.identity, len(self.checklist.pairs)
        identity.set_remote(credentials, lite=lite)
        self._follow_role()
        self._gives_up = now + PATIENCE
        self.checklist.remove_where(lambda pair: pair.early_ufrag != identity.remote_ufrag)
        for pair in self.checklist.pairs.values():
            self._follow_up(pair, now)
        if lite and identity.lite:
            self._end(diagnosis.BOTH_LITE)
        return len(self.checklist.pairs) < pairs

    def add_candidate(self, candidate: Candidate, now: float) -> None:
        if self.checklist.full:
            self.evidence.note(f"candidates after the first {MAX_REMOTE_CANDIDATES} were ignored")
        elif self._schedule(self.checklist.add_candidate(candidate)) and not self._has_worked:
            earlier = now if self.failure else self._gives_up
            self._gives_up = max(earlier, now + _LATE_CANDIDATE_PATIENCE)
            self.failure = None

    def inherit_candidates(self, earlier: "Generation", now: float) -> None:
        """The peer ignored our restart, so it will not signal its candidates again."""
        logger.info("the peer kept its ICE credentials, so its earlier candidates still count")
        pairs = earlier.checklist.pairs.values()
        learnt = (
            p.remote for p in pairs if p.remote.protocol == "udp" and p.remote.type == "prflx"
        )
        for candidate in (*earlier.checklist.candidates.values(), *learnt):
            self.add_candidate(candidate, now)
        self.checklist.complete = earlier.checklist.complete

    def add_base(self, base: Base) -> None:
        self._schedule(self.checklist.add_base(base))

    def _schedule(self, pairs: list[Pair]) -> bool:
        if not self._active:
            return False
        for pair in pairs:
            self.checks.schedule(pair)
        return bool(pairs)

    # The peer's checks

    def handle_request(
        self, base: Base, source: Address, request: Message, remote_ufrag: bytes, now: float
    ) -> bool:
        """Answer a check that names our ufrag. Returns whether it passed."""
        code = refusal(self.identity, request)
        if code is not None:
            self.evidence.bad_password |= code == ErrorCode.UNAUTHENTICATED
            response = error_response(self.identity, request, code)
            self.output.datagrams.append((base, source, response))
            return False
        self._follow_role()
        priority = request.get_uint32(Attribute.PRIORITY) or 0
        pair = self.checklist.pair_for_request(base, source, priority, now)
        if pair is None:
            return False
        pair.last_response = success_response(self.identity, request, source)
        self.output.datagrams.append((base, source, pair.last_response))
        self.evidence.requests = True
        self._first_request = min(self._first_request, now)
        self.evidence.software = self.evidence.software or software_of(request)
        pair.admit()
        if not self._controlling and request.get(Attribute.USE_CANDIDATE) is not None:
            pair.nominated = True
        elif self.identity.lite and self.nomination.selected not in (None, pair):
            pair.nominated = False  # the peer only keeps it in reserve
        if not self.answered:
            pair.early_ufrag = remote_ufrag
        elif self._active:
            self._follow_up(pair, now)
        pair.last_request, pair.peer_request = now, request.model
        return True

    def _follow_up(self, pair: Pair, now: float) -> None:
        if self.identity.lite:
            pair.state, pair.last_answer = "succeeded", now
            if pair.nominated:
                self._consider(pair, now)
        elif pair.responsive(now):
            if pair.state == "succeeded":
                self._consider(pair, now)
        elif pair is not self.nomination.selected:
            self.checks.send_triggered_check(pair, now)

    # Answers to ours

    def handle_response(self, base: Base, source: Address, response: Message, now: float) -> bool:
        """Take the answer to a check in ``checks.sent``. Returns whether the path passed."""
        error = response.get_error() if response.message_class == MessageClass.ERROR else None
        if not response.verify(self.identity.remote_key):
            # A refusal of our password can't be signed. So it is only kept as evidence, to explain
            # a later failure.
            if error is not None:
                self.evidence.refusal = error[0]
            return False
        mapped = response.get_xor_address(Attribute.XOR_MAPPED_ADDRESS)
        check = self.checks.sent.pop(response.transaction_id)
        pair = check.pair
        if response.message_class == MessageClass.ERROR:
            self._refused(check, error[0] if error else ErrorCode.BAD_REQUEST)
        elif (base, source) != (pair.base, pair.address):
            self._check_failed(pair)  # RFC 8445 7.2.5.2.1
        else:
            self.evidence.software = self.evidence.software or software_of(response)
            pair.peer_response = response.model
            self._succeeded(check, mapped, now)
            return True
        return False

    def _succeeded(self, check: SentCheck, mapped: Address | None, now: float) -> None:
        pair = check.pair
        pair.last_answer, pair.round_trip_time = now, now - check.time
        pair.answer_by = math.inf
        pair.admit()
        if pair is self._trusted:
            self._trusted = None
        # The mapped address only ranks and describes the pair. FFmpeg leaves it out.
        if mapped is not None and mapped != (pair.local.address, pair.local.port):
            pair.local = self.local.seen_as(pair.base, mapped)
            pair.prioritize(self._controlling)
        if check.nominating and self.nomination.nominating and pair is self.nomination.selected:
            pair.nominated = True
        self.checks.finish(pair, succeeded=True)
        self._consider(pair, now)
        if pair is self.nomination.selected and (pair.nominated or not self.nomination.nominating):
            self.consent.rest(pair)

    def _refused(self, check: SentCheck, code: int) -> None:
        pair = check.pair
        if code == ErrorCode.ROLE_CONFLICT:
            self.identity.yield_role(was_controlling=check.controlling)
            self._follow_role()  # the pair's next check goes in the new role
        elif code == ErrorCode.FORBIDDEN and pair is self.nomination.selected:
            self._end(diagnosis.REVOKED)  # RFC 7675 5.2
        else:
            self.evidence.refusal = code
            if code not in _PASSING_ERRORS:
                self._check_failed(pair)

    def _check_failed(self, pair: Pair) -> None:
        if pair is not self.nomination.selected:  # Only loss of consent fails the selected pair.
            self.checks.finish(pair, succeeded=False)

    def _consider(self, pair: Pair, now: float) -> None:
        previous = self.nomination.selected
        if self.nomination.consider(pair, now):
            logger.info("selected %s -> %s", _describe(pair.local), _describe(pair.remote))
            self.failure = self.evidence.transport_error = None
            self._gives_up = math.inf
            if previous is not None and previous is self._trusted:
                previous.forget_answers()
                self._trusted = None
            if previous is not None and not previous.responsive(now):
                previous.state = "failed"
            if not self.identity.lite:
                self.consent.rest(pair)
        elif previous and previous is not pair and pair.nominated and not self._controlling:
            self.consent.doubt(previous, now)  # the peer may have left it because it died
        if pair is self.nomination.selected:
            self.consent.renew(pair)

    def _follow_role(self) -> None:
        if self._controlling != self.identity.controlling:
            self._controlling = self.identity.controlling
            logger.debug("our role is now %s", self.identity.role)
            self.nomination.start_over()
            for pair in self.checklist.pairs.values():
                pair.nominated, pair.peer_request = False, b""
                pair.prioritize(self._controlling)

    # Losing paths

    def remote_failed(self, base: Base, address: Address, reason: str) -> None:
        pair = self.checklist.pairs.get((base, address))
        if pair is None:
            return
        self.evidence.transport_error = reason
        pair.forget_answers()
        if base.candidate.tcp_type == "passive":
            self.checklist.remove(pair)  # only the peer can make that connection again
        else:
            self._pair_removed(pair)

    def remove_base(self, base: Base, reason: str) -> None:
        self.evidence.transport_error = reason
        self.checklist.remove_where(lambda pair: pair.base is base)

    def _pair_removed(self, pair: Pair) -> None:
        self.checks.forget(pair)
        if pair is self.nomination.selected:
            self.nomination.release()
            self.consent.pair_lost()

    def retire(self, now: float) -> None:
        """A newer generation works. The peer may need this one for a little longer."""
        if self.retired_at == math.inf:
            self.retired_at = now
            self._stop()

    def _end(self, reason: str) -> None:
        self.ended = True
        self._stop()
        self._fail(reason)

    def _stop(self) -> None:
        self.nomination.release()
        self.checks.sent.clear()
        for pair in list(self.checks.pending):
            self.checks.finish(pair, succeeded=False)

    def _fail(self, reason: str) -> None:
        logger.info("ICE failed: %s", reason)
        self.failure = reason
        self.failure_code = diagnosis.code_of(reason, self.evidence, worked=self._has_worked)
        self._gives_up = math.inf

    # Time

    @property
    def deadline(self) -> float:
        if not self._active:
            return math.inf
        parts = self.checks.deadline, self.consent.deadline, self.nomination.deadline
        return min(*parts, self._gives_up, self._trust_at)

    def excuse(self, seconds: float, now: float) -> None:
        """We have not been listening for so long, so the peer gets as much more time."""
        self._gives_up += seconds
        self.checks.excuse(seconds, now)
        self.consent.excuse(seconds, now)
        for pair in self.checklist.pairs.values():
            pair.excuse(seconds, now)

    def advance(self, now: float, needs: Needs, *, paced: bool) -> None:
        """Do what is due. Ordinary checks go only when ``paced``, from the owner's timer.

        By then a description's candidates have all been added, so the best pair is checked first.
        """
        self._trust_at = math.inf
        if self._active and needs.trust_nomination and not self._has_worked:
            self._trust_nomination(now)
        if self._active:
            self._judge(now, needs)
        if self._active:
            self._keep_alive(now)
            if paced and now >= self.checks.deadline:
                pair = self.nomination.selected
                working = pair is not None and pair.responsive(now)
                self.checks.handle_timeout(now, pair.cost if pair and working else math.inf)
        self.state = self._state(now, needs)

    def _trust_nomination(self, now: float) -> None:
        pair = next((pair for pair in self.checklist.pairs.values() if pair.nominated), None)
        if now < self._first_request + _TRUST_DELAY:
            self._trust_at = self._first_request + _TRUST_DELAY
        elif pair is not None:
            pair.last_answer, self._trusted = now, pair
            self.checks.finish(pair, succeeded=True)
            self._consider(pair, now)

    def _judge(self, now: float, needs: Needs) -> None:
        pair, local = self.nomination.selected, self.local
        if pair is not None and pair.responsive(now):
            self.consent.renew(pair)  # for a lite agent, data counts too
        self.consent.advance(now, receive_only=needs.receive_only)
        if local.complete and not local.bases:
            self._end(diagnosis.no_local_candidates(self.evidence))
        elif now >= self.consent.peer_gone_at:
            if pair is not None:
                pair.state = "failed"
            self._end(diagnosis.consent_lost(self.evidence))
        elif now >= self._gives_up:
            pairs, lite = self.checklist.pairs.values(), self.identity.lite
            self._fail(diagnosis.never_connected(self.evidence, local.candidates, pairs, lite=lite))

    def _keep_alive(self, now: float) -> None:
        pair, consent = self.nomination.selected, self.consent
        if now >= consent.next_search and not consent.lapsed:
            consent.searched(now)
            if not self.identity.lite:
                self._schedule([p for p in self.checklist.pairs.values() if p is not pair])
        begins = self.nomination.begins(self.checks.pending, now)
        if pair is not None and (begins or now >= consent.next_check):
            self.ask_consent(pair, now)

    def ask_consent(self, pair: Pair, now: float) -> None:
        self.consent.checked(pair, now)
        if self.checks.sent:
            self.checks.expire(now - SILENCE_TIME)
        # Repeating the nomination mends one that was overtaken on the way to a lite peer.
        self.checks.send(pair, now, nominating=self.nomination.nominating)

    def _state(self, now: float, needs: Needs) -> IceState:
        pair = self.nomination.selected
        if self.failure is not None:
            return "failed"
        if not self._has_worked:
            return "checking" if self.answered else "new"
        enough = needs.receive_only and self.consent.hearing
        if pair is None or not (enough or pair.responsive(now)):
            return "disconnected"
        done = self.local.complete and self.checklist.complete and not self.checks.pending
        return (
            "completed" if self.state == "completed" or (done and pair.nominated) else "connected"
        )


def _describe(candidate: Candidate) -> str:
    return f"{candidate.type} {candidate.protocol} {candidate.address} {candidate.port}"
