"""A routine must do just what the agent would have done, and leave all else to the agent."""

import pytest

from trio_rtc._proto.ice import find_routine
from trio_rtc._proto.stun import Attribute, Message, MessageClass, Method, pack_xor_address

from .test_agent import BEST, HERE, NOMINATE, OURS, THEIRS, WORSE, Rig

USERNAME = (Attribute.USERNAME, b"ours:them")


def request(*extra, key=OURS.password):
    message = Message(Method.BINDING, MessageClass.REQUEST, attributes=[USERNAME, *extra])
    return message.serialize(key.encode())


def response(check, mapped=HERE, key=THEIRS.password):
    identifier = check[8:20]
    attributes = [(Attribute.XOR_MAPPED_ADDRESS, pack_xor_address(mapped, identifier))]
    message = Message(Method.BINDING, MessageClass.SUCCESS, identifier, attributes)
    return message.serialize(key.encode())


class Peer:
    """Talks to a connected agent, which takes the short cut only if ``routine`` is set."""

    def __init__(self, role="controlled", *, lite=False):
        self.rig, self.routine = Rig(role, lite=lite), None
        self.extra = [NOMINATE] if role == "controlled" else []
        sent = self.deliver(request(*self.extra))
        while checks := [data for data in sent if data[0] == 0]:
            sent = self.deliver(response(checks[0]))

    def find_routine(self):
        self.routine = find_routine(self.rig.agent.generations)
        assert self.routine is not None

    def output(self):
        return [data for _, _, data in self.rig.agent.poll_output()]

    def offer(self, datagram, source=BEST):
        return self.routine.receive(self.rig.base, source, datagram, self.rig.now)

    def deliver(self, datagram):
        rig = self.rig
        if self.routine:
            assert self.offer(datagram)
        else:
            assert rig.agent.receive(rig.base, BEST, Message.parse(datagram), rig.now)
            rig.agent.advance(rig.now)
        return self.output()

    def wait_for_check(self):
        rig = self.rig
        rig.now = (self.routine or rig.agent).deadline
        if self.routine:
            assert self.routine.handle_timeout(rig.now)
        else:
            rig.agent.advance(rig.now, paced=True)
        (check,) = self.output()
        return check

    def state(self):
        pair, generation = self.rig.agent.selected, self.rig.generation
        times = pair.last_answer, pair.last_request, pair.round_trip_time, generation.consent.expiry
        deadline = (self.routine or self.rig.agent).deadline
        return times, deadline, pair.nominated, generation.state, len(generation.checks.sent)


@pytest.mark.parametrize(
    ("role", "lite"), [("controlled", False), ("controlling", False), ("controlled", True)]
)
def test_it_does_what_the_agent_would(role, lite):
    peers = general, quick = Peer(role, lite=lite), Peer(role, lite=lite)
    quick.find_routine()
    for _ in range(20):
        for peer in () if lite else peers:
            check = peer.wait_for_check()
            if peer.rig.now < peer.rig.agent.selected.last_answer + 5:  # Say that it was lost.
                check = peer.wait_for_check()
            assert Message.parse(check).verify(THEIRS.password.encode())
            peer.rig.now += 0.05
            assert peer.deliver(response(check)) == []
        general.rig.now += 2
        quick.rig.now += 2
        check = request(*general.extra)
        assert quick.deliver(check) == general.deliver(check) != []
        assert quick.state() == general.state()


def test_it_leaves_a_request_that_differs_in_any_way():
    peer = Peer()
    peer.find_routine()
    before, good = peer.state(), request(NOMINATE)
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    for datagram in *flipped, request(), request(NOMINATE, key="x" * 22), good[:-8], good + b"\0":
        assert not peer.offer(datagram)
    assert not peer.offer(good, WORSE)
    assert (peer.state(), peer.output()) == (before, [])
    assert peer.offer(good)


def test_it_leaves_a_response_that_is_forged_new_or_replayed():
    peer = Peer()
    peer.find_routine()
    check = peer.wait_for_check()
    before = peer.state()
    for datagram in response(check, key="x" * 22), response(check, WORSE), response(request()):
        assert not peer.offer(datagram)
    assert not peer.offer(response(check), WORSE)
    assert peer.state() == before
    assert peer.offer(response(check))
    assert not peer.offer(response(check))


def test_it_ends_when_an_answer_is_overdue():
    peer = Peer()
    peer.find_routine()
    check = peer.wait_for_check()
    peer.rig.now = 6.01
    assert not peer.offer(response(check))
    assert not peer.offer(request(NOMINATE))
    assert not peer.routine.handle_timeout(7)


def test_there_is_none_while_anything_else_is_going_on():
    checking, restarting = Peer().rig, Peer().rig
    checking.add(WORSE)
    restarting.begin(OURS)
    for rig in Rig(), checking, restarting:
        rig.run()
        assert find_routine(rig.agent.generations) is None
