"""The agent against a scripted peer, which does what our own agent never would."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc import IceCredentials
from trio_rtc._model.candidate import Candidate
from trio_rtc._proto.ice import Agent, Needs, ReflexiveQueries, host_base
from trio_rtc._proto.ice.checklist import MAX_PAIRS
from trio_rtc._proto.ice.checks import MAX_TRANSACTIONS
from trio_rtc._proto.stun import (
    Attribute,
    ErrorCode,
    Message,
    MessageClass,
    Method,
    pack_error,
    pack_uint32,
    pack_xor_address,
)

OURS, THEIRS = IceCredentials("ours", "p" * 22), IceCredentials("them", "q" * 22)
HERE = ("192.0.2.1", 1000)
BEST, WORSE = ("192.0.2.2", 2000), ("192.0.2.2", 1500)
NOMINATE = (Attribute.USE_CANDIDATE, b"")


class Rig:
    """One agent with one base. A remote address's priority is its port."""

    def __init__(self, role="controlled", *, lite=False, remote_lite=False, answered=True):
        self.agent, self.now = Agent(lite=lite), 0.0
        self.base = host_base(HERE[0], HERE, None, 0)
        self.generation = self.begin(OURS, role)
        if answered:
            self.agent.set_remote(THEIRS, 0.0, lite=remote_lite)

    def begin(self, credentials, role="controlled"):
        generation = self.agent.begin(credentials, role)
        generation.local.complete = True
        self.agent.add_base(generation.local, self.base)
        return generation

    def add(self, *addresses):
        for ip, port in addresses:
            self.generation.add_candidate(
                Candidate("1", 1, "udp", port, ip, port, "host"), self.now
            )

    def run(self, seconds=0.0):
        """Let time pass, and return what was sent as (address, message)."""
        end = self.now + seconds
        self.agent.advance(self.now, paced=True)
        while self.agent.deadline <= end:
            self.now = max(self.now, self.agent.deadline)
            self.agent.advance(self.now, paced=True)
        self.now = end
        return [(address, Message.parse(data)) for _, address, data in self.agent.poll_output()]

    def deliver(self, source, message, key):
        self.agent.receive(self.base, source, Message.parse(message.serialize(key)), self.now)
        return self.run()

    def request(self, source, *extra, username=b"ours:them", key=OURS.password, priority=True):
        attributes = [(Attribute.USERNAME, username), *extra]
        attributes += [(Attribute.PRIORITY, pack_uint32(source[1]))] * priority
        message = Message(Method.BINDING, MessageClass.REQUEST, attributes=attributes)
        return self.deliver(source, message, key and key.encode())

    def answer(self, source, check, *, error=None, key=THEIRS.password):
        if error is None:
            attribute = Attribute.XOR_MAPPED_ADDRESS, pack_xor_address(HERE, check.transaction_id)
        else:
            attribute = Attribute.ERROR_CODE, pack_error(error)
        kind = MessageClass.SUCCESS if error is None else MessageClass.ERROR
        message = Message(Method.BINDING, kind, check.transaction_id, [attribute])
        return self.deliver(source, message, key.encode())

    def handshake(self, source, *extra):
        _, (_, triggered) = self.request(source, *extra)
        return self.answer(source, triggered)

    @property
    def selected(self):
        return self.agent.selected and self.agent.selected.address


def nominates(message):
    return message.get(Attribute.USE_CANDIDATE) is not None


def test_priorities_follow_the_formulas_of_the_rfc():
    rig = Rig("controlling")
    rig.add(BEST)
    ((_, check),) = rig.run()
    assert rig.base.candidate.priority == 2**24 * 126 + 2**8 * 65535 + 255
    assert check.get_uint32(Attribute.PRIORITY) == 2**24 * 110 + 2**8 * 65535 + 255
    (pair,) = rig.generation.checklist.pairs.values()
    assert pair.priority == 2**32 * 2000 + 2 * rig.base.candidate.priority + 1
    assert check.get(Attribute.USERNAME) == b"them:ours" and check.verify(THEIRS.password.encode())


def test_a_check_is_answered_and_triggers_ours_but_only_our_answer_allows_sending():
    rig = Rig()
    (_, response), (_, triggered) = rig.request(BEST, NOMINATE)
    assert response.get_xor_address(Attribute.XOR_MAPPED_ADDRESS) == BEST
    assert response.verify(OURS.password.encode())
    assert rig.selected is None and BEST in rig.base.peers
    rig.answer(BEST, triggered)
    assert rig.selected == BEST and rig.agent.selected.nominated


@pytest.mark.parametrize("order", [(BEST, WORSE), (WORSE, BEST)])
def test_of_the_pairs_that_an_aggressive_peer_nominates_the_best_is_used(order):
    rig = Rig()
    for address in order:
        rig.handshake(address, NOMINATE)
    assert rig.selected == BEST


def test_a_nominated_pair_beats_a_better_one_that_is_only_valid():
    rig = Rig()
    rig.handshake(WORSE)
    rig.handshake(BEST)
    assert rig.selected == BEST
    rig.request(WORSE, NOMINATE)
    assert rig.selected == WORSE


def test_a_lite_agent_follows_the_latest_nomination():
    rig = Rig(lite=True)
    assert len(rig.request(BEST)) == 1 and rig.selected is None
    for address in BEST, WORSE:
        rig.request(address, NOMINATE)
        assert rig.selected == address
    rig.request(BEST)
    assert rig.selected == WORSE


def test_two_lite_agents_fail_at_once():
    rig = Rig(lite=True, remote_lite=True)
    assert rig.run() == [] and "both sides are ICE-lite" in rig.generation.failure


@pytest.mark.parametrize("remote_lite", [False, True])
def test_nomination_waits_briefly_for_a_better_pair_unless_the_peer_is_lite(remote_lite):
    rig = Rig("controlled" if remote_lite else "controlling", remote_lite=remote_lite)
    rig.add(BEST, WORSE)
    checks = dict(rig.run(0.05))
    at_once = rig.answer(WORSE, checks[WORSE])
    assert rig.selected == WORSE
    assert [nominates(message) for _, message in at_once] == [True] * remote_lite
    assert {address for address, message in rig.run(0.3) if nominates(message)} == {WORSE}
    rig.answer(BEST, checks[BEST])
    assert rig.selected == WORSE


@pytest.mark.parametrize(
    ("options", "extra", "code", "signed"),
    [
        ({"key": None}, (), 400, False),
        ({"key": "wrong"}, (), 401, False),
        ({"priority": False}, [(Attribute.PRIORITY, b"\1")], 400, True),
        ({}, [(0x7777, b"")], 420, True),
        ({}, [(Attribute.ICE_CONTROLLED, b"\xff" * 8)], 487, True),
    ],
)
def test_a_bad_check_is_refused_and_admits_nobody(options, extra, code, signed):
    rig = Rig()
    ((_, response),) = rig.request(BEST, *extra, **options)
    assert (response.get_error()[0], response.has_integrity) == (code, signed)
    assert rig.base.peers == {} and rig.generation.checklist.pairs == {}


@pytest.mark.parametrize("username", [b"other:them", b"ours:other", b"ours", b""])
def test_a_check_for_another_session_is_not_answered(username):
    assert Rig().request(BEST, username=username) == []


def test_an_early_check_from_another_peer_is_forgotten_once_the_peer_is_known():
    rig = Rig(answered=False)
    rig.request(BEST, username=b"ours:other")
    rig.request(WORSE)
    rig.agent.set_remote(THEIRS, rig.now, lite=False)
    assert [address for address, _ in rig.run()] == [WORSE]
    assert list(rig.base.peers) == [WORSE]


def test_the_larger_tie_breaker_controls():
    rig = Rig()
    rig.request(BEST, (Attribute.ICE_CONTROLLED, bytes(8)))
    assert rig.generation.identity.role == "controlling"
    _, triggered = rig.request(WORSE, (Attribute.ICE_CONTROLLING, b"\xff" * 8))
    assert triggered[1].get(Attribute.ICE_CONTROLLED)


def test_forged_and_misrouted_answers_validate_nothing():
    rig = Rig("controlling")
    rig.add(BEST)
    ((_, check),) = rig.run()
    rig.answer(BEST, check, key="wrong")
    rig.answer(BEST, check, error=ErrorCode.ROLE_CONFLICT, key="wrong")
    assert (rig.selected, rig.generation.identity.role) == (None, "controlling")
    rig.answer(WORSE, check)
    assert (rig.selected, rig.base.peers, rig.run(30)) == (None, {}, [])


@pytest.mark.parametrize(
    ("error", "repeated"),
    [(401, True), (420, True), (500, True), (400, False), (None, False)],
)
def test_a_check_is_repeated_after_an_error_that_may_pass(error, repeated):
    rig = Rig("controlling")
    rig.add(BEST)
    ((_, check),) = rig.run()
    attributes = [(Attribute.ERROR_CODE, pack_error(ErrorCode(error)))] if error else []
    refusal = Message(Method.BINDING, MessageClass.ERROR, check.transaction_id, attributes)
    rig.deliver(BEST, refusal, THEIRS.password.encode())
    assert rig.selected is None
    for _, check in rig.run(0.15):
        rig.answer(BEST, check)
    assert rig.selected == (BEST if repeated else None)


def test_a_check_needs_no_priority_and_an_answer_no_address():
    rig = Rig()
    (_, response), (_, check) = rig.request(BEST, NOMINATE, priority=False)
    assert response.message_class == MessageClass.SUCCESS
    bare = Message(Method.BINDING, MessageClass.SUCCESS, check.transaction_id)
    rig.deliver(BEST, bare, THEIRS.password.encode())
    assert (rig.selected, rig.agent.selected.local.address) == (BEST, HERE[0])


@pytest.mark.parametrize("trusted", [True, False])
def test_a_nomination_alone_selects_a_pair_only_if_it_is_trusted(trusted):
    rig = Rig()
    rig.agent.needs = Needs(receive_only=True, trust_nomination=trusted)
    rig.request(WORSE)
    rig.request(BEST, NOMINATE, key="wrong")
    rig.request(BEST, NOMINATE)
    assert rig.selected is None  # Its answer may be on the way.
    rig.run(0.5)
    assert rig.selected == (BEST if trusted else None)
    for _ in range(8):  # Further nominations renew no consent.
        rig.run(5)
        rig.request(BEST, NOMINATE)
    assert (rig.agent.state, rig.selected) == ("failed", None)


def test_a_trusted_pair_that_we_have_left_must_answer_like_any_other():
    """Else a peer could forge a stranger's address, connect from its own, and send us back."""
    rig = Rig()
    rig.agent.needs = Needs(receive_only=True, trust_nomination=True)
    rig.request(WORSE, NOMINATE)
    rig.run(0.5)
    assert rig.selected == WORSE
    rig.handshake(BEST, NOMINATE)
    for _ in range(10):
        rig.request(WORSE, NOMINATE)
        rig.run(1)
        assert rig.selected == BEST


def test_a_signed_refusal_ends_consent_at_once():
    rig = Rig()
    rig.handshake(BEST, NOMINATE)
    (_, check), *_ = rig.run(6)
    rig.answer(BEST, check, error=ErrorCode.FORBIDDEN)
    assert (rig.agent.state, rig.selected, rig.agent.deadline) == ("failed", None, math.inf)
    assert rig.request(BEST) == []


def test_a_burst_of_checks_triggers_one_of_ours():
    rig = Rig()
    sent = [message for _ in range(50) for _, message in rig.request(BEST)]
    assert sum(message.message_class == MessageClass.REQUEST for message in sent) == 1


def test_a_peer_with_endless_addresses_fills_the_checklist_only_for_a_while():
    rig = Rig()
    answered = [bool(rig.request(("192.0.2.2", port))) for port in range(1, MAX_PAIRS + 50)]
    assert answered.count(True) == len(rig.base.peers) == MAX_PAIRS
    rig.run(31)
    assert len(rig.generation.checks.sent) <= MAX_TRANSACTIONS
    rig.handshake(BEST)
    assert rig.selected == BEST and len(rig.base.peers) == MAX_PAIRS


def test_an_address_belongs_to_the_newest_generation_in_which_it_passed():
    rig = Rig()
    rig.handshake(BEST, NOMINATE)
    rig.handshake(WORSE)
    rig.begin(IceCredentials("next", OURS.password))
    rig.request(BEST, username=b"next:new")
    assert [rig.base.peers[address][-1].generation for address in (BEST, WORSE)] == [1, 0]
    rig.agent.forget(keep_newest=True)
    assert rig.request(WORSE) == []
    assert (rig.agent.state, rig.selected, list(rig.base.peers)) == ("new", None, [BEST])
    assert rig.agent.poll_events() == [("forget", rig.base, WORSE)]


@pytest.mark.parametrize(
    ("kind", "attributes", "refusal"),
    [
        (MessageClass.SUCCESS, [(Attribute.MAPPED_ADDRESS, b"\0\1\0\7\xc0\0\2\x09")], None),
        (MessageClass.SUCCESS, [], "no address"),
        (MessageClass.SUCCESS, [(Attribute.XOR_MAPPED_ADDRESS, b"\0")], "wrong length"),
        (MessageClass.ERROR, [(Attribute.ERROR_CODE, b"\0\0\4\1No\n")], "error 401 'No\\n'"),
    ],
)
def test_odd_answers_from_a_stun_server(kind, attributes, refusal):
    rig = Rig()
    queries = ReflexiveQueries(rig.generation.local)
    assert queries.ask("stun:server", [BEST[0]], BEST[1], 0.0)
    ((_, _, request),) = queries.poll_output()
    response = Message(Method.BINDING, kind, Message.parse(request).transaction_id, attributes)
    assert not queries.receive(rig.base, WORSE, response, 0.0)
    assert queries.receive(rig.base, BEST, response, 0.0)
    if refusal is None:
        assert rig.generation.local.candidates[-1].address == "192.0.2.9"
    else:
        assert refusal in queries.refusals["stun:server"]


ATTRIBUTES = st.lists(
    st.tuples(st.sampled_from([9, 0x20, 0x24, 0x25, 0x8029, 0x802A]), st.binary(max_size=8)),
    max_size=2,
)
STEPS = st.tuples(
    st.sampled_from(["request", "answer", "odd answer", "wait", "add", "break", *ErrorCode]),
    st.sampled_from([BEST, WORSE]),
    ATTRIBUTES,
)


@given(st.sampled_from(["controlling", "controlled"]), st.booleans(), st.lists(STEPS, min_size=8))
def test_whatever_a_peer_with_the_password_does_the_agent_comes_to_rest(role, lite, steps):
    rig = Rig(role, lite=lite)
    for action, address, attributes in steps:
        open_checks = list(rig.generation.checks.sent) or [bytes(12)]
        check = Message(Method.BINDING, MessageClass.SUCCESS, open_checks[-1], attributes)
        if action == "request":
            rig.request(address, *attributes)
        elif action == "odd answer":
            rig.deliver(address, check, THEIRS.password.encode())
        elif action == "wait":
            rig.run(5)
        elif action == "add":
            rig.add(address)
        elif action == "break":
            rig.agent.remote_failed(rig.base, address, "broken")
        else:
            rig.answer(address, check, error=None if action == "answer" else action)
        rig.run()
        assert rig.selected is None or rig.selected in rig.base.peers
    rig.run(100)
    assert (rig.agent.state, rig.agent.deadline) == ("failed", math.inf)
