"""Two channel tables joined by a seeded, lossy pipe, in simulated time."""

import heapq
import itertools
import math
import random

from trio_rtc._engine.batching import Batching
from trio_rtc._engine.channels import ChannelTable
from trio_rtc._model.limits import Limits
from trio_rtc._model.plan import SctpPlan
from trio_rtc._proto.dcep import PPID_BINARY, PPID_BINARY_EMPTY
from trio_rtc._proto.sctp.packet import HEADER_SIZE, parse_chunk

PACKET_SIZE = 1160
PORT = 5000


class Table(ChannelTable):
    """A channel table with the egress's part added: it polls SCTP only when that says to."""

    def __init__(self, limits=None):
        self.batching, self.sctp, self.budget = Batching(lambda: 0.0), None, math.inf
        super().__init__(limits or Limits(), self.batching, lambda: None, lambda size: None)

    @property
    def deadline(self):
        return min(self.sctp.deadline, self.stalls.deadline) if self.sctp else math.inf

    def start(self, **options):
        self.sctp = super().start(**options)

    def transmit(self, now):
        if not (self.sctp and (self.sctp.due or self.batching.send_at < math.inf)):
            return []
        self.batching.bundle_sent()
        packets = self.sctp.poll_output(now, self.budget)
        self.budget -= sum(map(len, packets))
        return packets

    def end(self, ending, *, abort=False):
        """With ``abort``, returns the goodbye."""
        super().end(ending)
        sctp, self.sctp = self.sctp, None
        if sctp and abort:
            sctp.abort()
            return sctp.poll_output(0.0)
        return []


def make_table(role, limits=None, round_trip_time=None, **options):
    table = Table(limits)
    table.negotiate(SctpPlan(local_port=PORT, remote_port=PORT, max_message_size=262_144), role)
    table.start(max_packet_size=PACKET_SIZE, round_trip_time=round_trip_time, **options)
    return table


def chunks_of(packet):
    """The type and value of each chunk."""
    offset, chunks = HEADER_SIZE, []
    while offset < len(packet):
        kind, value, offset = parse_chunk(packet, offset)
        chunks.append((kind, value))
    return chunks


def has_chunk(packet, kind):
    return any(found == kind for found, _ in chunks_of(packet))


def read_all(channel):
    return [channel.pop() for _ in range(len(channel.inbox))]


class Pipe:
    """``drop(sender, packet)`` may single packets out. ``log`` has all that either end sent."""

    def __init__(self, *, seed=0, delay=0.025, jitter=0.0, loss=0.0, duplication=0.0, limits=None):
        self.a = make_table("client", limits, 2 * delay)
        self.b = make_table("server", limits, 2 * delay)
        self.now = 0.0
        self.delay, self.jitter, self.loss, self.duplication = delay, jitter, loss, duplication
        self.drop = lambda sender, packet: False
        self.log = []
        self._random = random.Random(seed)
        self._in_transit = []
        self._order = itertools.count()

    def open(self, **options):
        """A channel that ``a`` opens, and its other end."""
        ours = self.a.create("test", **options)
        accepted = []
        self.run(lambda: accepted.append(self.b.accept()) or accepted[-1])
        self.settle()
        return ours, accepted[-1]

    def send(self, channel, *messages):
        for data in messages:
            ppid = PPID_BINARY if data else PPID_BINARY_EMPTY
            assert channel.try_send(data, ppid, math.inf, self.now)

    def receive(self, channel, count, within=600):
        received = []
        self.run(lambda: received.extend(read_all(channel)) or len(received) >= count, within)
        return received

    def run(self, until, within=600):
        end = self.now + within
        while not until():
            assert self._step(end) or until(), f"still waiting at {self.now:.3f} s"

    def wait(self, seconds):
        end = self.now + seconds
        while self._step(end):
            pass
        self.now = end

    def settle(self):
        """Run until nothing is in transit and no timer is set."""
        end = self.now + 600
        while self._step(end):
            pass
        assert min(self.a.deadline, self.b.deadline) == math.inf

    def _step(self, end):
        self._transmit(self.a, self.b)
        self._transmit(self.b, self.a)
        arrival = self._in_transit[0][0] if self._in_transit else math.inf
        due = min(arrival, self.a.deadline, self.b.deadline)
        if due > end:
            return False
        self.now = max(self.now, due)
        batches = {self.a: [], self.b: []}
        while self._in_transit and self._in_transit[0][0] <= self.now:
            _, _, table, packet = heapq.heappop(self._in_transit)
            batches[table].append(packet)
        for table, batch in batches.items():
            if batch:
                table.receive(batch, self.now)
            table.handle_timeout(self.now)
        return True

    def _transmit(self, sender, receiver):
        chance = self._random.random
        for packet in sender.transmit(self.now):
            assert HEADER_SIZE < len(packet) <= PACKET_SIZE
            self.log.append((self.now, sender, packet))
            if self.drop(sender, packet) or chance() < self.loss:
                continue
            for _ in range(2 if chance() < self.duplication else 1):
                arrival = self.now + self.delay + self.jitter * chance()
                heapq.heappush(self._in_transit, (arrival, next(self._order), receiver, packet))
