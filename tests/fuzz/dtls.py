"""A DTLS endpoint, facing strangers and a peer that holds the keys but breaks the rules."""

import itertools

from trio_rtc._model.limits import MAX_DATAGRAM_SIZE
from trio_rtc._proto.dtls.messages import HandshakeMessage
from trio_rtc._proto.dtls.record12 import PlainWriter
from trio_rtc._proto.dtls.wire import ACK, ALERT, APPLICATION_DATA, HANDSHAKE, Kind

from ..proto.dtls.peers import OTHER, ROUND_TRIP, certificate, endpoint
from ..proto.dtls.rogue import make_path, rewrite
from .target import Machine, captured, seconds, xor

FLOWS = ("1.3", "1.2", "1.3 retry", "1.2 cookie")
MAX_RECORD_SIZE = 2**14


class Dtls(Machine):
    """`alter`, `replace` and `insert` act on the peer's nth message, when it comes to send it."""

    STEPS = ("wait", "datagram", "record", "alter", "replace", "insert", "lose", "replay")

    def __init__(self, set_up):
        self.path = make_path(FLOWS[set_up >> 1 & 3])
        self.role = "client" if set_up & 1 else "server"
        self.victim, self.peer = self.path.ends[self.role], self.path.ends[OTHER[self.role]]
        self.changes, self.lost, self.started = {}, set(), False
        self.path.fate = lambda role, index, datagram: [] if index in self.lost else [0]
        rewrite(self.peer, self._change)

    def wait(self, n, payload):
        if not self.started:
            self.started = True
            for end in self.path.ends.values():
                end.start(self.path.now, ROUND_TRIP)
        end = self.path.now + seconds(n)
        self.path.run(seconds(n)).now = end

    def datagram(self, n, payload):
        """From a stranger: once we are connected, it changes nothing."""
        connected = self.victim.state == "connected"
        assert self.victim.receive([payload], self.path.now) == []
        assert not connected or self.victim.state == "connected"

    def record(self, n, payload):
        """Of the content type `n`, under the peer's present keys."""
        sealed = self.peer._outbound.writer.seal(n, payload[:MAX_RECORD_SIZE])
        delivered = self.victim.receive([sealed], self.path.now)
        assert not delivered or self.victim.stats().remote_fingerprint

    def alter(self, n, payload):
        self.changes[n % 8] = lambda kind, body: [(kind, xor(body, payload))]

    def replace(self, n, payload):
        self.changes[n % 8] = lambda kind, body: [(kind, payload)] if payload else []

    def insert(self, n, payload):
        self.changes[n % 8] = lambda kind, body: [(sum(payload[:1]), payload[1:]), (kind, body)]

    def lose(self, n, payload):
        self.lost.add(n % 32)

    def replay(self, n, payload):
        if self.path.sent:
            datagram = self.path.sent[n % len(self.path.sent)][1]
            self.victim.receive([xor(datagram, payload)], self.path.now)

    def settle(self):
        if self.victim.state == "connected":
            expected = certificate(OTHER[self.role], "p256").fingerprint
            assert self.victim.stats().remote_fingerprint == expected
        else:
            assert self.victim.srtp_keys is None
        assert "\n" not in (self.victim.failure_reason or "")

    def finish(self):
        self.wait(255, b"")
        self.settle()
        assert self.victim.state not in ("new", "connecting"), "the handshake never ends"
        return self.role in self.path.connected_at

    def _change(self, index, kind, body):
        return self.changes[index](kind, body) if index in self.changes else [(kind, body)]

    @classmethod
    def seeds(cls):
        half, done = ("wait", 25), ("wait", 70)
        for set_up in range(2 * len(FLOWS)):
            yield cls.script(set_up, ("alter", 0, bytes(36)), ("lose", 3), half, ("replay",), done)
            for index, size in enumerate((120, 12, 60, 40, 12)):
                yield cls.script(set_up, ("alter", index, bytes(size)), ("insert", 7, b"\4"))
            updates = (HandshakeMessage(Kind.KEY_UPDATE, number, b"\1") for number in range(4, 8))
            yield cls.script(
                set_up,
                *(
                    done,
                    ("record", APPLICATION_DATA, b"data"),
                    ("record", ACK, b"\0\x10" + bytes(16)),
                ),
                *(("record", HANDSHAKE, update.fragment()) for update in updates),
                *(half, ("record", ALERT, b"\1\0")),
            )
        for name in ("chromium-clienthello", "firefox-clienthello*", "aiortc-clienthello"):
            yield cls.script(0, *(("datagram", 0, datagram) for datagram in captured(name)))


class Hellos(Machine):
    """Only the plaintext messages, correctly framed. Having no peer to run, it is faster."""

    STEPS = ("message",)

    def __init__(self, set_up):
        self.victim = endpoint("client" if set_up & 1 else "server", "1.2" if set_up & 2 else "1.3")
        self.victim.start(0.0, ROUND_TRIP)
        self.writer, self.count = PlainWriter(), 0

    def message(self, n, payload):
        fragment = HandshakeMessage(n, self.count, payload[: MAX_RECORD_SIZE // 2]).fragment()
        self.victim.receive([self.writer.seal(HANDSHAKE, fragment)], 0.0)
        self.count += 1

    def settle(self):
        assert self.victim.state != "connected"
        assert all(len(datagram) <= MAX_DATAGRAM_SIZE for datagram in self.victim.poll_output())
        assert (self.victim.failure_reason or "").isprintable()

    def finish(self):
        return self.victim.stats().version is not None

    @classmethod
    def seeds(cls):
        for flow, role in itertools.product(FLOWS, OTHER):
            path, steps = make_path(flow), []

            def note(index, kind, body, steps=steps):
                steps.append(("message", kind, body))
                return [(kind, body)]

            rewrite(path.ends[OTHER[role]], note)
            path.start()
            yield cls.script((role == "client") + 2 * flow.startswith("1.2"), *steps)


TARGETS = {"dtls": Dtls.target(), "dtls-hellos": Hellos.target()}
