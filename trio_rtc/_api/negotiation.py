"""`negotiate`: perfect negotiation (W3C WebRTC 10.7), trickle and ICE restarts over JSON.

How it works
============

Three tasks run until the session ends. The reader applies each message, and answers an offer before
it reads the next. The writer alone calls ``send``. It has no queue but for answers: it asks
`Dialogue` what the connection's state calls for next, so a new call on a new channel picks up
wherever the last one stopped. The third task restarts ICE, which the writer sees as an offer being
needed. A long description is worked out ahead, in turns, and what to do with it is decided after.

The W3C's pattern assumes that no message is lost, and deadlocks if an impolite side's offer is. So
an unanswered offer is repeated, unchanged. That mends a lost answer too, since the copy of an offer
gets a copy of its answer. When the first was only slow, the extra answers have to be dropped, or
one might be taken for the answer to our next offer.
"""

import logging
import math
import random
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

import trio

from .._engine.session import PeerSession
from .._log import about, get_logger
from .._model.errors import InvalidStateError, NegotiationError
from .._model.signalling import IceCandidate, SessionDescription
from .._proto.ice import LocalSide
from .._runtime.driver import Driver
from .._runtime.errors import error_for
from .._steps import Steps, pieces
from .._turns import in_turns
from .arguments import check_type
from .peer_connection import PeerConnection

logger = get_logger("trio_rtc.signalling")

FIRST_BACKOFF, MAX_BACKOFF = 4.0, 16.0  # between copies of an offer, and between restarts
JITTER = 0.25  # so that the calls which one outage hit don't all come back together
ROUND_TRIP = 1.0  # what we allow the peer's reaction to take, where a wrong guess does little harm
FIRST_ANSWER_TIME = 2 * MAX_BACKOFF  # long enough for the peer to repeat its offer
FAILOVER_TIME = 2.0  # for ICE to leave "disconnected" by itself, on another pair
CONSENT_TIME = 30.0  # from the peer's last answer to "failed" (RFC 7675)
MAX_UNSENT_ANSWERS = 16
MAX_WARNINGS = 10  # for one call; further drops are logged at the debug level

_OWING_ANSWER = ("have-remote-offer", "have-local-pranswer")
_GATHERED_LINES = ("a=candidate:", "a=end-of-candidates", "a=rtcp:")

_LINE_END = re.compile("[\r\n]")

_busy: set[PeerConnection] = set()


async def negotiate(
    pc: PeerConnection,
    send: Callable[[dict[str, Any]], Awaitable[object]],
    receive: Callable[[], Awaitable[Any]],
    /,
    *,
    polite: bool,
) -> None:
    """Do all of a connection's signalling: offers, answers, candidates and ICE restarts.

    The messages are ``{"description": ...}`` and ``{"candidate": ...}``, as in the W3C's example of
    perfect negotiation. It returns when either side closes, and raises `ConnectionFailedError` if
    the session fails.

    An exception from ``send`` or ``receive`` leaves as itself, and an unusable description raises
    `NegotiationError`. Neither these nor a cancellation end the session. Call it again with a new
    channel, and it makes up for whatever the old one lost.

    Args:
        pc: The connection. While one call runs on it, another raises ``trio.BusyResourceError``.
        send: Sends one message, in order. It is never called while an earlier call is running.
        receive: Returns the peer's next message. It is cancelled only when this call ends.
        polite: Whether our offer gives way when both sides offer at once. Exactly one side is.
    """
    check_type("pc", pc, PeerConnection)
    check_type("polite", polite, bool)
    for name, function in (("send", send), ("receive", receive)):
        if not callable(function):
            raise TypeError(f"{name} must be an async function, not {type(function).__name__}")
    pc._home.check_task()
    await trio.lowlevel.checkpoint()
    if pc in _busy:
        raise trio.BusyResourceError("negotiate() is running on this connection: cancel it first")
    driver, dialogue = pc._driver, Dialogue(pc, polite=polite)
    error: BaseException | None = None
    _busy.add(pc)
    try:
        async with trio.open_nursery() as nursery:
            if not _is_over(driver):
                nursery.start_soon(dialogue.read, receive, name="signalling reader")
                nursery.start_soon(dialogue.write, send, name="signalling writer")
                nursery.start_soon(_restart_ice, pc, polite, name="ICE restarts")
            error = await driver.changes.wait(partial(_failure_at_end, driver))
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:  # noqa: ASYNC103 (it is raised below)
        # A broken channel may fail `send` and `receive` together. The first to notice is reported.
        error = min(group.exceptions, key=lambda each: isinstance(each, trio.Cancelled))
    finally:
        _busy.remove(pc)
    if error is not None:
        raise error


def _failure_at_end(driver: Driver) -> Exception | None:
    if not _is_over(driver):
        raise trio.WouldBlock
    ending = None if driver.closing else driver.connection.session.ending
    return error_for(ending) if ending is not None and ending.kind == "failed" else None


class Dialogue:
    """What one signalling channel has carried, and so what is to be sent on it next."""

    def __init__(self, pc: PeerConnection, *, polite: bool) -> None:
        self.journal = pc._driver.journal
        self._pc = pc
        self._driver = pc._driver
        self._negotiator = pc._driver.connection.negotiator
        self._polite = polite
        self._answers: deque[SessionDescription] = deque(maxlen=MAX_UNSENT_ANSWERS)
        self._copies = 0  # of the pending offer, on this channel
        self._offered_to: PeerSession | None = None
        self._backoff = _backoff()
        self._echo: list[str] = []  # the last answer, of which `_echoes` more copies may come
        self._echoes = 0
        self._described = ""  # the last SDP sent, whose candidates need no message of their own
        self._generation: LocalSide | None = None
        self._trickled = 0  # of that generation's candidates and their end marker
        self._warnings = 0
        self._answering = False  # The reader is working out an answer.
        self._offer_at = -math.inf  # No offer, or copy of one, leaves before this.
        # Our last answer may be lost. Our next offer builds on it, so let the peer ask again first.
        ours = pc.current_local_description
        doubt = ours is not None and ours.type == "answer" and self._has_peer
        self._doubted_at = trio.current_time() if doubt else -math.inf

    @property
    def _has_peer(self) -> bool:
        return self._driver.connection.session.negotiated

    # Reading

    async def read(self, receive: Callable[[], Awaitable[Any]]) -> None:
        while True:
            await trio.lowlevel.checkpoint()  # `receive` may have a backlog, and never block
            message = await receive()
            if _is_over(self._driver):
                return
            await self._take(message)
            self._driver.changes.notify()
            self._driver.wakeups.run()

    async def _take(self, message: object) -> None:  # noqa: ASYNC910
        if not isinstance(message, Mapping):
            self._drop(f"it is {type(message).__name__}, not a decoded JSON object")
        elif message.get("description") is not None:
            description = SessionDescription.from_dict(message["description"])
            if description.type == "offer":
                await self._take_offer(description)
            elif description.type != "rollback":  # An offer is answered before it can be withdrawn.
                await self._take_answer(description)
        elif "candidate" in message:
            value = message["candidate"]
            try:
                self._pc.add_ice_candidate(None if value is None else IceCandidate.from_dict(value))
            except NegotiationError as error:
                self._drop(str(error))
        else:
            self._drop("it has neither a 'description' nor a 'candidate'")

    async def _take_offer(self, offer: SessionDescription) -> None:  # noqa: ASYNC910
        pc, theirs = self._pc, self._negotiator.given_remote_description
        is_copy = theirs is not None and await in_turns(_is_copy(offer, theirs))
        if not (is_copy and self._has_peer):
            await in_turns(pc._prepare(offer))
        if _is_over(self._driver):
            return  # noqa: ASYNC910
        now = trio.current_time()
        is_copy &= self._has_peer and theirs is self._negotiator.given_remote_description
        self._doubted_at = -math.inf
        # Once our offer is out, a polite peer drops its own for it, whether that is a copy or not.
        if pc.signaling_state != "stable" and not self._polite and (self._copies or not is_copy):
            logger.debug("ignoring an offer that collided with ours")
            # The peer is listening now, though it may not have been when our offer left.
            self._offer_at = min(self._offer_at, now + 2 * ROUND_TRIP)
        elif is_copy and (ours := pc.current_local_description) is not None:
            self._answers.append(ours)
        elif self._apply(offer):
            self._answering = True
            await in_turns(pc._prepare())
            self._answering = False
            if pc.signaling_state in _OWING_ANSWER and not _is_over(self._driver):
                self._answers.append(pc.set_local_description())

    async def _take_answer(self, answer: SessionDescription) -> None:  # noqa: ASYNC910
        _, content = await in_turns(_summary(answer))
        await in_turns(self._pc._prepare(answer))
        if _is_over(self._driver):
            return  # noqa: ASYNC910
        copies = self._copies
        if self._echoes and content == self._echo:
            self._echoes -= 1
        elif self._apply(answer):
            self._echo, self._echoes = content, max(copies - 1, 0)

    def _apply(self, description: SessionDescription) -> bool:
        try:
            self._pc.set_remote_description(description)
        except InvalidStateError as error:
            self._drop(str(error))
            return False
        except NegotiationError as error:
            if description.type == "offer" or not self._echoes:
                raise
            # A peer that knows nothing of copies may answer each one differently.
            self._echoes -= 1
            self._drop(f"it may be a late answer to an earlier offer: {error}")
            return False
        self._copies, self._offer_at, self._backoff = 0, -math.inf, _backoff()
        return True

    def _drop(self, reason: str) -> None:
        self._warnings += 1
        level = logging.WARNING if self._warnings <= MAX_WARNINGS else logging.DEBUG
        logger.log(level, "dropping a signalling message: %s", reason)

    # Writing

    async def write(self, send: Callable[[dict[str, Any]], Awaitable[object]]) -> None:
        await trio.lowlevel.checkpoint()
        while not _is_over(self._driver):
            if self._owes_description:
                await in_turns(self._pc._prepare())
            if _is_over(self._driver):
                break
            if (description := self._next_description()) is not None:
                self._described = description.sdp
                await send({"description": description.to_dict()})
            elif (candidate := self._next_candidate()) is not None:
                await send({"candidate": candidate.to_dict()})
            else:
                await self._wait_for_news()

    async def _wait_for_news(self) -> None:
        def news() -> tuple[object, ...]:
            ice = self._driver.ice
            gathered = ice.generation, len(ice.local_candidates), ice.gathering_state
            return gathered, self._pc.signaling_state, len(self._answers), self._offer_due()

        before = news()
        with trio.move_on_at(self._offer_due()):
            await _until(self._driver, lambda: news() != before)

    def _offer_due(self) -> float:
        pending = self._pc.signaling_state == "have-local-offer"
        if not pending and not self._negotiator.negotiation_needed:
            return math.inf
        # A peer that missed the first answer would choose to be the DTLS client too, which ends the
        # session. So that answer gets longer, until the handshake shows that it has arrived.
        dtls = self._negotiator.plan.dtls
        at_risk = dtls is not None and dtls.role == "client" and self._pc.dtls_state != "connected"
        patience = FIRST_ANSWER_TIME if at_risk else ROUND_TRIP
        return max(self._offer_at, self._doubted_at + patience)

    @property
    def _owes_description(self) -> bool:
        """Whether the next message is a description that has yet to be made."""
        state = self._pc.signaling_state
        if self._answers or self._answering:
            return False
        due = state == "stable" and trio.current_time() >= self._offer_due()
        return due or state in _OWING_ANSWER

    def _next_description(self) -> SessionDescription | None:
        pc, now = self._pc, trio.current_time()
        if self._answers:
            return self._answers.popleft()
        if self._answering:
            return None
        if pc.signaling_state in _OWING_ANSWER:
            return pc.set_local_description()  # to an offer that was applied before this call
        if now < self._offer_due():
            return None
        offer, session = pc.pending_local_description, self._driver.connection.session
        if session is not self._offered_to:
            self._offered_to, self._copies = session, 0
            had_peer = self._negotiator.given_remote_description is not None
            peer_changed = had_peer and not self._has_peer
            if peer_changed and self._driver.ice.agent.restart_asked:
                offer = None  # It was meant for the last peer.
        offer = offer or pc.set_local_description()
        self._copies += 1
        if self._copies == 3:
            logger.warning(
                "the peer does not answer our offer: check that messages reach it, and that"
                " exactly one side is polite"
            )
        self._offer_at = now + next(self._backoff)
        return offer

    def _next_candidate(self) -> IceCandidate | None:
        local, section = self._driver.ice.agent.local, self._negotiator.bundle_mid
        unsent = self._pc.signaling_state == "have-local-offer" and not self._copies
        if local is None or section is None or unsent:
            return None
        if local is not self._generation:
            self._generation, self._trickled = local, 0
        texts = [each.serialize() for each in local.candidates] + [""] * local.complete
        for text in texts[self._trickled :]:
            self._trickled += 1
            if not text or text not in self._described:
                ufrag = local.credentials.username_fragment
                return IceCandidate(
                    text, sdp_mid=section[0], sdp_mline_index=section[1], username_fragment=ufrag
                )
        return None


def _summary(description: SessionDescription) -> Steps[tuple[list[str], list[str]]]:
    """Its ``o=`` lines, and what else it says apart from the candidates gathered so far."""
    origin: list[str] = []
    content: list[str] = [description.type]
    for piece, cost in pieces(description.sdp, _LINE_END):
        lines = [line.strip() for line in piece.splitlines()]
        origin += [line for line in lines if line.startswith("o=")]
        attributes = (line for line in lines if line.startswith(("a=", "b=")))
        content += [line for line in attributes if not line.startswith(_GATHERED_LINES)]
        yield cost
    return origin, content


def _is_copy(one: SessionDescription, other: SessionDescription) -> Steps[bool]:
    return (yield from _summary(one)) == (yield from _summary(other))


async def _restart_ice(pc: PeerConnection, polite: bool) -> None:
    def lost() -> bool:
        restarted_in_vain = pc.ice_state == "checking" and pc.dtls_state == "connected"
        return restarted_in_vain or pc.ice_state in ("disconnected", "failed")

    while True:
        await _until(pc._driver, lambda: lost() and not _is_over(pc._driver))
        with about(pc._driver.journal):
            await _mend(pc, polite)


async def _mend(pc: PeerConnection, polite: bool) -> None:
    """Restart until there is a path, or until the session would have failed without restarts.

    Each restart renews ``recovery_time``, so with no such end a session would never fail.
    """
    driver, backoff = pc._driver, _backoff()
    session, negotiator = driver.connection.session, driver.connection.negotiator
    give_up_at = _time_without_stalls(driver) + CONSENT_TIME + pc._limits.recovery_time

    def done() -> bool:
        replaced = driver.connection.session is not session
        return replaced or _is_over(driver) or pc.ice_state in ("connected", "completed")

    def done_or_restarted(generation: int) -> bool:
        return done() or driver.ice.generation != generation

    delay = 0.0 if pc.ice_state == "failed" else _jittered(FAILOVER_TIME)
    while True:
        # A restart that has no answer yet is repeated by the writer, and renews nothing.
        await _until(driver, lambda: done() or not negotiator.restart_pending)
        # Both sides see the same outage. The polite one leaves time for the other's restart to
        # arrive, which then counts as its own.
        generation = driver.ice.generation
        with trio.move_on_after(delay + polite * 2 * ROUND_TRIP):
            await _until(driver, partial(done_or_restarted, generation))
        if done() or _time_without_stalls(driver) > give_up_at:
            break
        if driver.ice.generation == generation:
            logger.info("restarting ICE, which is %s", pc.ice_state)
            pc.restart_ice()
        delay = next(backoff)
    await _until(driver, done)


def _time_without_stalls(driver: Driver) -> float:
    return trio.current_time() - driver.lag.stalled


def _backoff() -> Iterator[float]:
    delay = FIRST_BACKOFF
    while True:
        yield _jittered(delay)
        delay = min(2 * delay, MAX_BACKOFF)


def _jittered(seconds: float) -> float:
    return seconds * random.uniform(1 - JITTER, 1 + JITTER)


def _is_over(driver: Driver) -> bool:
    return driver.closing or driver.connection.session.ending is not None


async def _until(driver: Driver, condition: Callable[[], bool]) -> None:
    def attempt() -> None:
        if not condition():
            raise trio.WouldBlock

    await driver.changes.wait(attempt)
