"""What every scenario has: processes on a virtual network, stalls, and the checks at the end."""

import collections
import json
import zlib

import trio

import trio_rtc

from ..lab import hooks
from .chance import certificate
from .ledger import check_states

LARGEST_DATAGRAM = 1280 - 48
SHORT_STALLS = (0.06, 0.3, 1, 2.5)
LONG_STALLS = (6, 6, 12, 20)  # over ``linger_time``, and under the 30 s for which consent lasts


class Process:
    """A host and the tasks that run on it. Setting ``leave`` has them leave their blocks."""

    def __init__(self, stage, host, nursery):
        self.host, self.nursery = host, nursery
        self.ip = hooks.addresses(host)[0]
        self.leave = trio.Event()
        self._stage = stage

    async def enter(self, manager):
        async def hold(task_status):
            async with manager as value:
                task_status.started(value)
                await self.leave.wait()

        return await self.nursery.start(hold)

    async def open_connection(self, *, toward=None, **options):
        """A process with several connections names the process that each is ``toward``."""
        stage = self._stage
        identity = certificate(len(stage.connections))
        connection = await self.enter(
            trio_rtc.open_peer_connection(network=self.host, certificate=identity, **options)
        )
        stage.connections[connection] = self, toward
        self.nursery.start_soon(check_states, connection)
        return connection

    def set_link(self, **link):
        self._stage.net.set_link(self.host, **{"delay": 0.01, "mtu": 1280, **link})


class Stage:
    def __init__(self, rng, clock):
        self.rng, self.clock = rng, clock
        self.net = self.nursery = None  # while it runs
        self.processes, self.connections = [], {}
        self.log, self.tally = [], collections.Counter()
        self.stalls = []  # the process or None for all, the start and the end
        self.listeners = {}  # by SSRC, what is told of each RTP packet that leaves
        self.digest = 0  # of every datagram's time, route and size
        self._last_sent = {}

    def note(self, text):
        self.log.append(f"{self.clock.now:9.3f} {text}")

    def chance(self, probability):
        return self.rng.random() < probability

    async def add_process(self):
        async def run(task_status):
            async with trio.open_nursery() as nursery:
                process = Process(self, self.net.add_host(), nursery)
                task_status.started(process)
                await process.leave.wait()

        self.processes.append(await self.nursery.start(run))
        return self.processes[-1]

    async def run_steps(self, scenario, weights, count):
        for step in self.rng.choices(list(weights), list(weights.values()), k=count):
            self.note(step.__name__)
            await step(scenario)
            await scenario.pause()

    async def stall(self, process, seconds):
        """Stall one process while the others run on, or with None the whole loop."""
        self.note(f"  {process.ip if process else 'the whole loop'} stalls for {seconds} s")
        self.tally["stalls of one process" if process else "stalls of the whole loop"] += 1
        self.stalls.append((process, self.clock.now, self.clock.now + seconds))
        if process is None:
            self.clock.jump(seconds)
            await trio.lowlevel.checkpoint()
        else:
            await self.clock.freeze(process.nursery.parent_task, process.host, seconds)

    def stalled_since(self, process, time):
        """For how many seconds the process has stood still since then."""
        ends = [(max(a, time), b) for who, a, b in self.stalls if who in (None, process)]
        return sum(max(0, b - a) for a, b in ends)

    def watch_packet(self, packet):
        data, now, route = packet.data, self.clock.now, (packet.source[0], packet.destination[0])
        assert len(data) <= LARGEST_DATAGRAM, f"a datagram of {len(data)} bytes"
        self._last_sent[route] = now
        self.digest = zlib.crc32(f"{now}{route}{len(data)}".encode(), self.digest)
        self.tally["datagrams"] += 1
        is_rtp = data[0] >> 6 == 2 and not 192 <= data[1] < 224
        if is_rtp and (listener := self.listeners.get(int.from_bytes(data[8:12]))):
            listener(int.from_bytes(data[2:4]), int.from_bytes(data[4:8]), len(data))

    def check_end(self):
        """Runs after Trio has returned."""
        for process in self.processes:
            assert not hooks.count_sockets(process.host), f"{process.ip} has a socket left"
        sent, received = {}, {}
        for connection, (process, toward) in self.connections.items():
            stats = connection.get_stats()
            json.dumps(stats.to_dict(), allow_nan=False)
            assert stats.ice.state == "closed"
            for (source, destination), time in self._last_sent.items():
                if source == process.ip and (toward is None or destination == toward.ip):
                    assert time <= stats.timestamp, f"{source} sent after its close, at {time}"
            sent |= {stream.ssrc: stream for stream in stats.outbound_rtp}
            received |= {stream.ssrc: stream for stream in stats.inbound_rtp}
            self.tally["SCTP retransmissions"] += stats.sctp.retransmissions if stats.sctp else 0
        for ssrc, stream in received.items():
            self.tally["NACKs"] += stream.nack_count
            self.tally["keyframe requests"] += stream.pli_count
            if ssrc in sent:
                lacking = sent[ssrc].packets - stream.packets
                assert lacking >= 0, f"more came than was sent: {stream}, {sent[ssrc]}"
                if lacking < stream.packets_lost < stream.packets:  # Junk skips numbers.
                    self.tally["packets repaired"] += stream.packets_lost - lacking
