"""ICE, and the STUN and TURN clients, facing a peer that knows the password but not the rules."""

import contextlib

from trio_rtc import IceCredentials
from trio_rtc._model.candidate import Candidate
from trio_rtc._proto.ice import Agent, LocalSide, ReflexiveQueries, host_base
from trio_rtc._proto.ice.checklist import MAX_PAIRS
from trio_rtc._proto.stun import (
    Attribute,
    ErrorCode,
    Message,
    MessageClass,
    Method,
    StunError,
    long_term_key,
    pack_error,
    pack_uint32,
    pack_xor_address,
)
from trio_rtc._proto.turn import TurnClient

from .target import Machine, Target, run_timers, seconds

HERE = ("192.0.2.1", 1000)
PASSWORD = "p" * 22
REMEMBERED = 8


def remote_address(n):
    return ("2001:db8::2" if n % 8 == 7 else f"192.0.2.{2 + n % 2}", 2000 + n)


def attributes_of(payload):
    """Each is two bytes of type, one of length, and the value."""
    found = []
    while len(payload) >= 3:
        end = 3 + payload[2]
        found.append((int.from_bytes(payload[:2]), payload[3:end]))
        payload = payload[end:]
    return found


def pack(*attributes):
    return b"".join(kind.to_bytes(2) + bytes([len(value)]) + value for kind, value in attributes)


def error(code):
    return Attribute.ERROR_CODE, pack_error(ErrorCode(code))


def address(kind, value):
    return kind, pack_xor_address(value, bytes(12))  # IPv4 does not use the transaction id


def response_to(request, payload):
    attributes = attributes_of(payload)
    failed = any(kind == Attribute.ERROR_CODE for kind, _ in attributes)
    kind = MessageClass.ERROR if failed else MessageClass.SUCCESS
    return Message(request.method, kind, request.transaction_id, attributes)


class Ice(Machine):
    STEPS = ("request", "respond", "candidate", "answer", "restart", "forget", "trouble", "wait")

    def __init__(self, set_up):
        self.agent, self.now = Agent(lite=set_up % 8 == 7), 0.0
        self.bases = [host_base(HERE[0], (HERE[0], HERE[1] + n), None, n) for n in range(2)]
        self.checks, self.generations, self.worked = [], 0, False
        self.restart(set_up, b"")

    def request(self, n, payload):
        message = Message(Method.BINDING, MessageClass.REQUEST, attributes=attributes_of(payload))
        self._deliver(self.bases[n >> 7], remote_address(n & 127), message)

    def respond(self, n, payload):
        if self.checks:
            base, to, check = self.checks[-1 - n % REMEMBERED % len(self.checks)]
            self._deliver(base, remote_address(n) if n > 240 else to, response_to(check, payload))

    def candidate(self, n, payload):
        if (generation := self.agent.newest) and generation.answered:
            priority = int.from_bytes(payload[:3]) + 1
            found = Candidate("1", 1, "udp", priority, *remote_address(n), "host")
            generation.add_candidate(found, self.now)

    def answer(self, n, payload):
        self.agent.set_remote(IceCredentials(f"them{n % 4}", PASSWORD), self.now, lite=n > 200)

    def restart(self, n, payload):
        credentials = IceCredentials(f"ours{self.generations}", PASSWORD)
        local = self.agent.begin(credentials, "controlling" if n & 1 else "controlled").local
        local.complete = True
        self.generations += 1
        for base in self.bases:
            self.agent.add_base(local, base)

    def forget(self, n, payload):
        self.agent.abandon() if n & 2 else self.agent.forget(keep_newest=bool(n & 1))

    def trouble(self, n, payload):
        if n < 200:
            self.agent.remote_failed(self.bases[n & 1], remote_address(n >> 1), "refused")
        else:
            self.agent.remove_base(self.bases[n & 1], "gone")

    def wait(self, n, payload):
        self.now = run_timers(
            lambda: self.agent.deadline, self._turn, self.now, self.now + seconds(n) / 2
        )

    def settle(self):
        self._turn(self.now)
        for generation in self.agent.generations:
            assert len(generation.checklist.pairs) <= MAX_PAIRS
        if pair := self.agent.selected:
            assert pair.address in pair.base.peers, "data would be sent but not accepted"
            self.worked = bool(pair.stats())

    def finish(self):
        self.agent.forget(keep_newest=False)
        assert not any(base.peers for base in self.bases), "a forgotten peer is still admitted"
        return self.worked

    def _deliver(self, base, source, message):
        with contextlib.suppress(StunError):
            message = Message.parse(message.serialize(PASSWORD.encode()))
        self.agent.receive(base, source, message, self.now)

    def _turn(self, now):
        self.agent.advance(now, paced=True)
        for base, to, data in self.agent.poll_output():
            if (message := Message.parse(data)).message_class == MessageClass.REQUEST:
                self.checks.append((base, to, message))
        self.agent.poll_events()

    @classmethod
    def seeds(cls):
        def check(generation, *more):
            name = (Attribute.USERNAME, b"ours%d:them0" % generation)
            return "request", 0, pack(name, (Attribute.PRIORITY, pack_uint32(9)), *more)

        nominate = (Attribute.USE_CANDIDATE, b"")
        roles = (Attribute.ICE_CONTROLLING, bytes(8)), (Attribute.ICE_CONTROLLED, b"\xff" * 8)
        success = ("respond", 0, pack(address(Attribute.XOR_MAPPED_ADDRESS, HERE)))
        exchange = [("wait", 30), success, ("wait", 30), success]
        for set_up in (0, 1, 7):
            start = [("answer",), ("candidate", 0, b"\1"), ("candidate", 1, b"\2")]
            yield cls.script(
                set_up,
                *(*start, check(0, nominate, roles[0]), *exchange, ("wait", 130), success),
                *(("restart", set_up), check(1, nominate), ("answer",), *exchange),
                *(check(1, roles[1]), ("respond", 0, pack(error(487))), ("trouble",)),
                *(("wait", 255), ("forget", 1)),
            )


class Turn(Machine):
    STEPS = ("respond", "datagram", "permit", "bind", "send", "forget", "release", "wait")
    KEY = long_term_key("me", b"realm", "secret")

    def __init__(self, set_up):
        self.client = TurnClient("me", "secret", reliable=bool(set_up & 1), now=0.0)
        self.now, self.requests, self.worked = 0.0, [], False
        self.settle()

    def respond(self, n, payload):
        response = response_to(self.requests[-1 - n % REMEMBERED % len(self.requests)], payload)
        self.datagram(0, response.serialize(None if n > 200 else self.KEY))

    def datagram(self, n, payload):
        self.client.receive([payload], self.now)

    def permit(self, n, payload):
        self.client.permit(remote_address(n)[0], self.now)

    def bind(self, n, payload):
        self.client.bind_channel(remote_address(n), self.now)

    def send(self, n, payload):
        self.client.wrap([payload], remote_address(n), self.now)

    def forget(self, n, payload):
        self.client.forget(remote_address(n))

    def release(self, n, payload):
        self.client.release(self.now)

    def wait(self, n, payload):
        client, end = self.client, self.now + 5 * seconds(n)
        self.now = run_timers(lambda: client.deadline, client.handle_timeout, self.now, end)

    def settle(self):
        self.worked |= self.client.state == "allocated"
        self.client.poll_events()
        for data in self.client.poll_output():
            if data[0] < 4:
                self.requests.append(Message.parse(data))
        assert self.client.failure is None or "\n" not in self.client.failure.reason

    def finish(self):
        return self.worked

    @classmethod
    def seeds(cls):
        challenge = (Attribute.REALM, b"realm"), (Attribute.NONCE, b"nonce")
        grant = address(Attribute.XOR_RELAYED_ADDRESS, HERE), (Attribute.LIFETIME, pack_uint32(600))
        relayed = address(Attribute.XOR_PEER_ADDRESS, remote_address(0)), (Attribute.DATA, b"hi")
        data = Message(Method.DATA, MessageClass.INDICATION, attributes=relayed)
        for set_up in (0, 1):
            yield cls.script(
                set_up,
                *(("respond", 0, pack(error(401), *challenge)), ("respond", 0, pack(*grant))),
                *(("permit",), ("send", 0, b"early"), ("respond",), ("bind",), ("respond",)),
                *(("datagram", 0, data.serialize(fingerprint=False)), ("send", 0, b"data")),
                *(("datagram", 0, b"\x40\0\0\2hi"), ("wait", 110)),
                *(("respond", 0, pack(error(438), *challenge)), ("respond",), ("forget",)),
                *(("wait", 255), ("release",), ("respond",)),
            )
        yield cls.script(0, ("respond", 0, pack(error(300), (Attribute.ALTERNATE_SERVER, b"\0\1"))))


def stun_server(data):
    """Whatever a STUN server answers, our candidates stay fit for a description."""
    local = LocalSide(0, IceCredentials("ours", PASSWORD))
    local.add_base(host_base(HERE[0], HERE, None, 0))
    queries = ReflexiveQueries(local)
    queries.ask("stun:server", ["192.0.2.9"], 3478, 0.0)
    base, server, request = queries.poll_output()[0]
    queries.receive(base, server, response_to(Message.parse(request), data), 0.1)
    run_timers(lambda: queries.deadline, queries.handle_timeout, 0.1, 60)
    assert all(Candidate.parse(each.serialize()) == each for each in local.candidates)
    assert all(reason.isprintable() for reason in queries.refusals.values())
    return len(local.candidates) > 1


def _stun_answers():
    plain = (Attribute.MAPPED_ADDRESS, b"\0\2\0\x09\x20\x01\x0d\xb8" + bytes(12))
    return map(pack, (address(Attribute.XOR_MAPPED_ADDRESS, remote_address(0)), plain, error(400)))


TARGETS = {
    "ice": Ice.target(),
    "stun-server": Target(stun_server, _stun_answers),
    "turn": Turn.target(),
}
