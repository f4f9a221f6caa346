"""SCTP and the channel table, facing a peer whose packets pass DTLS but may say anything."""

import contextlib

from trio_rtc import Limits, RtcError
from trio_rtc._model.plan import SctpPlan
from trio_rtc._model.states import CONNECTION_CLOSED
from trio_rtc._proto.dcep import PPID_BINARY, PPID_DCEP
from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import ForwardTsn

from ..proto.sctp import scripted
from ..proto.sctp.pipe import Table
from .target import Machine, run_timers, seconds, xor

PORT, PACKET_SIZE = 5000, 1160
LIMITS = Limits(max_message_size=4000, receive_buffer_size=8000, max_data_channels=8)
PLAN = SctpPlan(local_port=PORT, remote_port=PORT, max_message_size=LIMITS.max_message_size)
CHANNEL_KINDS = (
    {},
    {"ordered": False, "priority": "high"},
    {"max_retransmits": 0, "priority": "very-low"},
    {"ordered": False, "max_packet_lifetime": 0.05},
    {"negotiated_id": 1},
    {"negotiated_id": 6, "max_retransmits": 1},
)


class Application:
    """What a program does to its end."""

    def __init__(self, table):
        self.table, self.channels, self.messages = table, [], 0

    def act(self, action, n, now):
        self.channels += iter(self.table.accept, None)
        channel = self.channels[n % len(self.channels)] if self.channels else None
        if action == "create":
            with contextlib.suppress(RtcError, ValueError):
                self.channels.append(
                    self.table.create("c", **CHANNEL_KINDS[n % len(CHANNEL_KINDS)])
                )
        elif action == "shutdown":
            self.table.shutdown()
        elif action == "send" and channel and channel.ending is None:
            channel.try_send(bytes(1 + 15 * n), PPID_BINARY, 20_000, now)
            channel.is_flushed(channel.watch_flush())
        elif action == "close" and channel:
            channel.close()
        while action == "read" and channel and channel.inbox:
            assert len(channel.pop()) <= LIMITS.max_message_size
            self.messages += 1

    def transmit(self, now):
        packets = self.table.transmit(now)
        assert all(len(packet) <= PACKET_SIZE for packet in packets)
        unread = sum(channel.bytes_unread for channel in self.table.stats()[1])
        assert 0 <= unread <= 2 * LIMITS.receive_buffer_size
        return packets


class Tables(Machine):
    """The steps of the application. An odd argument means the peer's, if the peer has one."""

    ACTIONS = ("create", "send", "read", "close", "shutdown")

    def __getattr__(self, action):
        def step(n, payload):
            self.applications[n % len(self.applications)].act(action, n >> 1, self.now)

        return step

    def wait(self, n, payload):
        def deadline():
            return min(application.table.deadline for application in self.applications)

        def turn(now):
            self.now = now
            for application in self.applications:
                application.table.handle_timeout(now)
            self.settle()

        self.now = run_timers(deadline, turn, self.now, self.now + seconds(n))

    def finish(self):
        ours = self.applications[0]
        ours.table.end(CONNECTION_CLOSED, abort=True)
        assert all(channel.state == "closed" for channel in ours.channels)
        return ours.messages > 0


class WrittenPeer(Tables):
    """The script writes every chunk. The checksum and the tag are always right."""

    STEPS = ("chunk", "packet", "wait", *Tables.ACTIONS)

    def __init__(self, set_up):
        self.peer = scripted.ScriptedPeer(LIMITS, connect=set_up < 200)
        self.applications, self.now = [Application(self.peer.table)], self.peer.now

    def chunk(self, n, payload):
        """Of the type `n`, with the flags in the first byte and the right length."""
        self.packet(0, wire.chunk(n, payload[1:2000], sum(payload[:1])))

    def packet(self, n, payload):
        self.peer.table.receive([self.peer.header.seal(payload)] * (1 + n // 128), self.now)

    def settle(self):
        self.applications[0].transmit(self.now)

    @classmethod
    def seeds(cls):
        peer = scripted.ScriptedPeer(LIMITS)
        first, data = peer.their_init.initial_tsn, scripted.data

        def chunks(*each):
            return [("chunk", c[0], c[1:2] + c[4 : int.from_bytes(c[2:4])]) for c in each]

        opened = [*chunks(scripted.opening(0), peer.acknowledgement(1)), ("read",)]
        skip = ForwardTsn(scripted.FIRST_TSN + 2, ((1, 1),)).serialize()
        done = scripted.reconfig(16, first.to_bytes(4) + (1).to_bytes(4))
        fragments = data(3, ssn=1, flags=wire.END), data(1, ssn=1, flags=wire.BEGIN)
        sacks = peer.acknowledgement(1, ((2, 3), (5, 6))), peer.acknowledgement(4, a_rwnd=0)
        shutdown = wire.chunk(wire.SHUTDOWN, first.to_bytes(4))
        scripts = (
            chunks(*fragments, data(2, ssn=1, flags=0), data(4, flags=wire.WHOLE | wire.UNORDERED)),
            chunks(fragments[1], data(3, ssn=2), wire.chunk(wire.FORWARD_TSN, skip)),
            chunks(scripted.reset_request(0, 1, 1), data(1, ssn=1), done, scripted.opening(2)),
            [("create", 4), *[("send", 250)] * 4, ("wait", 20), *chunks(*sacks), ("wait", 100)],
            [("close",), ("wait", 10), *chunks(done, scripted.reset_request(0, 0, 1))],
            [("create",), *chunks(data(1, b"\2", stream=0, ppid=PPID_DCEP), data(2, stream=9))],
            [("packet", 0, data(1, bytes(1100), ssn=1) + wire.chunk(wire.HEARTBEAT, b"\0\1\0\4"))],
            chunks(shutdown, wire.chunk(wire.SHUTDOWN_COMPLETE)),
            [("shutdown",), *chunks(wire.chunk(wire.SHUTDOWN_ACK))],
            chunks(wire.chunk(wire.ERROR, b"\0\3\0\4"), wire.chunk(wire.ABORT, b"\0\x0c\0\5!")),
        )
        for steps in scripts:
            yield cls.script(0, *opened, *steps, ("read",), ("wait", 60))
        handshake = chunks(peer.init_ack, b"\1" + peer.init_ack[1:], wire.chunk(wire.COOKIE_ACK))
        yield cls.script(255, ("create",), *handshake, *opened)


class TamperedPeer(Tables):
    """The peer is another table, whose packets the script delivers, loses, reorders and alters."""

    STEPS = ("flow", "deliver", "lose", "alter", "wait", *Tables.ACTIONS)

    def __init__(self, set_up):
        self.now, self.applications, self.in_flight = 0.0, [], ([], [])
        for role in ("client", "server"):
            table = Table(LIMITS)
            table.negotiate(PLAN, role)
            table.start(max_packet_size=PACKET_SIZE, round_trip_time=0.01, may_ack_early=True)
            self.applications.append(Application(table))
        self.settle()

    def flow(self, n, payload):
        """Deliver everything, for a few round trips."""
        for side in (0, 1) * (1 + n % 4):
            self.applications[side].table.receive(self.in_flight[side][:], self.now)
            self.in_flight[side].clear()
            self.wait(10, b"")
            self.settle()

    def deliver(self, n, payload):
        self.applications[n & 1].table.receive(self._take(n), self.now)

    def lose(self, n, payload):
        self._take(n)

    def alter(self, n, payload):
        for packet in self._take(n):
            header = wire.CommonHeader(PORT, PORT, int.from_bytes(packet[4:8]))
            altered = header.seal(xor(packet[wire.HEADER_SIZE :], payload))
            self.applications[n & 1].table.receive([altered], self.now)

    def settle(self):
        for side, application in enumerate(self.applications):
            self.in_flight[1 - side].extend(application.transmit(self.now))

    def _take(self, n):
        packets = self.in_flight[n & 1]
        return [packets.pop((n >> 1) % len(packets))] if packets else []

    @classmethod
    def seeds(cls):
        flow, alter = ("flow", 3), ("alter", 0, bytes(20))
        for kind in range(len(CHANNEL_KINDS)):
            yield cls.script(
                0,
                *(("create", 2 * kind), ("create", 2 * kind + 1), alter, flow, ("send", 255)),
                *(("send", 254), ("send", 1), ("lose",), alter, ("deliver", 1), flow),
                *(("wait", 70), flow, ("read",), ("read", 2), ("read", 1), ("close", 1), alter),
                *(flow, ("shutdown", kind), alter, flow),
            )


TARGETS = {"sctp": WrittenPeer.target(), "sctp-pair": TamperedPeer.target()}
