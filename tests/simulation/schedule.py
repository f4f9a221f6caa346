"""One random life of a connection and its successive peers, on a bad virtual network."""

import random

import attrs
import trio
import trio.testing

import trio_rtc
from trio_rtc.testing import open_virtual_network

from ..lab.peers import assert_echoes, task_names
from ..lab.scheduling import seeded_scheduling
from .ledger import ENDED, Flow, check_states

STEPS = 25
LONGEST_LIFE = 3600  # virtual seconds; a schedule that needs more is stuck
LIMITS = (
    trio_rtc.Limits(),
    trio_rtc.Limits(max_message_size=20_000, receive_buffer_size=40_000, send_buffer_size=10_000),
)
CODECS = [trio_rtc.Codec("audio/opus", 48000, channels=2), trio_rtc.Codec("video/VP8", 90000)]
CHANNEL_KINDS = (
    {},
    {},
    {"ordered": False},
    {"max_retransmits": 0},
    {"max_retransmits": 1, "ordered": False},
    {"max_packet_lifetime": 0.1},
)
FRAME = bytes([0x10, 0x02, 0x00, 0x9D, 0x01, 0x2A, 0x10, 0x00, 0x10, 0x00])  # a VP8 keyframe's head


@attrs.define(eq=False)
class Peer:
    connection: trio_rtc.PeerConnection
    host: trio_rtc.Network
    leave: trio.Event = attrs.Factory(trio.Event)
    accepting: trio.CancelScope = attrs.Factory(trio.CancelScope)


class World:
    """``peers[0]`` lives throughout; ``peers[1]`` comes and goes."""

    def __init__(self, rng, net, nursery):
        self.rng, self.net, self.nursery = rng, net, nursery
        self.limits = rng.choice(LIMITS)
        self.peers, self.everyone = [], []
        self.channels = {}  # label -> (opener's flow, acceptor's flow, who may accept it)
        self.flows = []

    async def add_peer(self):
        async def live(task_status):
            host = self.net.add_host()
            async with trio_rtc.open_peer_connection(
                network=host, limits=self.limits, codecs=CODECS
            ) as connection:
                peer = Peer(connection, host)
                self.nursery.start_soon(check_states, connection)
                task_status.started(peer)
                await peer.leave.wait()

        peer = await self.nursery.start(live)
        self.everyone.append(peer)
        self.net.set_link(peer.host, delay=self.rng.choice((0, 0.005, 0.04)))
        return peer

    def accept_for(self, peer):
        """(Re)start accepting: each session's accept calls end with it."""
        peer.accepting.cancel()
        scope = peer.accepting = trio.CancelScope()

        async def accept(call, handle):
            try:
                while True:
                    handle(await call())
            except ENDED:
                pass

        async def accept_both():
            with scope:
                async with trio.open_nursery() as both:
                    both.start_soon(accept, peer.connection.accept_data_channel, on_channel)
                    both.start_soon(accept, peer.connection.accept_track, on_track)

        def on_channel(channel):
            outward, back, acceptor = self.channels[channel.label]
            assert acceptor is peer, f"{channel.label} reached the wrong peer"
            assert outward.receiver is None, f"{channel.label} was opened twice"
            outward.receiver = back.sender = channel
            self.start_reading(outward)

        def on_track(track):
            self.nursery.start_soon(self.watch, track)

        self.nursery.start_soon(accept_both)

    async def watch(self, track):
        try:
            async for frame in track.frames:
                assert frame.data == FRAME + bytes(len(frame.data) - len(FRAME))
        except ENDED:
            pass

    def start_reading(self, flow):
        pauses = [self.rng.choice((0, 0, 0.1, 2)) for _ in range(self.rng.choice((0, 0, 5)))]
        self.nursery.start_soon(flow.read, pauses)

    def sides(self):
        return self.rng.sample(self.peers, 2)

    def pick_flow(self):
        flows = [flow for flow in self.flows[-12:] if flow.sender is not None]
        return self.rng.choice(flows) if flows else None

    async def pause(self):
        await trio.sleep(self.rng.choice((0, 0, 0.001, 0.02, 0.2, 1)))

    async def negotiate(self, offerer, answerer):
        offer = offerer.connection.set_local_description()
        await self.signal(offerer, answerer, offer)
        await self.signal(answerer, offerer, answerer.connection.set_local_description())

    async def signal(self, source, target, description):
        """Carry a description, and its candidates before or after it."""
        await self.pause()
        if source.connection.gathering_state == "complete" and self.rng.random() < 0.5:
            description = source.connection.local_description
        target.connection.set_remote_description(description)
        self.accept_for(target)

        async def trickle(delay):
            await trio.sleep(delay)
            try:
                async for candidate in source.connection.local_candidates():
                    target.connection.add_ice_candidate(candidate)
            except trio_rtc.ClosedError:
                pass

        self.nursery.start_soon(trickle, self.rng.choice((0, 0, 0.05)))

    # The steps

    async def open_channel(self):
        opener, acceptor = self.sides()
        label, kind = f"c{len(self.channels)}", self.rng.choice(CHANNEL_KINDS)
        try:
            channel = opener.connection.create_data_channel(label, **kind)
        except ENDED:
            return
        reliable = channel.max_retransmits is None and channel.max_packet_lifetime is None
        outward = Flow(label + ">", reliable, channel.ordered, sender=channel)
        back = Flow(label + "<", reliable, channel.ordered, receiver=channel)
        self.channels[label] = (outward, back, acceptor)
        self.flows += [outward, back]
        self.start_reading(back)

    async def send(self):
        if flow := self.pick_flow():
            sizes = [
                self.rng.choice((0, 10, 1100, 3000, 19_000)) for _ in range(self.rng.randint(1, 6))
            ]
            self.nursery.start_soon(flow.send, sizes, self.rng.choice((0.05, 5, 100)))

    async def flush(self):
        if flow := self.pick_flow():
            self.nursery.start_soon(flow.flush)

    async def close_channel(self):
        if flow := self.pick_flow():
            flow.sender.close()

    async def add_media(self):
        offerer, answerer = self.sides()
        sender = offerer.connection.add_track(self.rng.choice(("audio", "video")))
        self.nursery.start_soon(self.play, sender, self.rng.choice((20, 1000)))
        await self.negotiate(offerer, answerer)

    async def play(self, sender, size):
        try:
            for index in range(15):
                frame = trio_rtc.EncodedFrame(data=FRAME + bytes(size), timestamp=index * 3000)
                sender.send_frame(frame)
                await trio.sleep(0.1)
        except trio_rtc.ClosedError:
            pass

    async def stop_media(self):
        offerer, answerer = self.sides()
        if transceivers := offerer.connection.transceivers:
            self.rng.choice(transceivers).stop()
            await self.negotiate(offerer, answerer)

    async def restart(self):
        offerer, answerer = self.sides()
        offerer.connection.restart_ice()
        await self.negotiate(offerer, answerer)

    async def glare(self):
        impolite, polite = self.sides()
        for peer in (impolite, polite):
            if self.rng.random() < 0.5:
                peer.connection.restart_ice()
        polite.connection.set_local_description()
        await self.negotiate(impolite, polite)
        with trio.move_on_after(0.01):
            await polite.connection.wait_negotiation_needed()
        await self.negotiate(polite, impolite)

    async def spoil_link(self):
        self.net.set_link(
            self.rng.choice(self.peers).host,
            delay=self.rng.choice((0, 0.01, 0.05)),
            jitter=self.rng.choice((0, 0.002, 0.03)),
            loss=self.rng.choice((0, 0.02, 0.1, 0.25)),
            duplication=self.rng.choice((0, 0.1)),
            bits_per_second=self.rng.choice((None, None, 1e6)),
            mtu=1280,
        )

    async def outage(self):
        host = self.rng.choice(self.peers).host
        self.net.set_link(host, loss=1)
        await self.send()
        await trio.sleep(self.rng.choice((0.5, 0.5, 3, 10, 40, 70)))
        self.net.set_link(host, delay=0.01)

    async def change_peer(self):
        first, old = self.peers
        new = self.peers[1] = await self.add_peer()
        self.dismiss(old)
        await self.pause()
        first.connection.restart_ice(new_peer=self.rng.random() < 0.5)
        await self.negotiate(first, new)

    def dismiss(self, peer):
        manner = self.rng.choice(("close", "leave", "vanish"))
        if manner == "vanish":
            self.net.set_link(peer.host, loss=1)
        if manner != "leave":
            peer.connection.close()
        peer.leave.set()

    async def prove_alive(self):
        """On a mended network, a restart gives a working connection that delivers all it holds."""
        for peer in self.peers:
            self.net.set_link(peer.host, delay=0.01)
        await trio.sleep(1)
        await self.restart()
        for peer in self.peers:
            await peer.connection.wait_connected()
        for flow in self.flows:
            if flow.sender is not None:
                await flow.flush()
        await trio.sleep(1)
        for peer in self.peers:
            peer.accepting.cancel()
        opener, acceptor = (peer.connection for peer in self.sides())
        await assert_echoes(opener, acceptor, negotiated_id=1000)


WEIGHTS = {
    World.open_channel: 5,
    World.send: 10,
    World.flush: 3,
    World.close_channel: 2,
    World.add_media: 1,
    World.stop_media: 0.5,
    World.restart: 1,
    World.glare: 0.7,
    World.spoil_link: 2,
    World.outage: 0.7,
    World.change_peer: 0.5,
}


async def live(seed, log):
    rng = random.Random(seed)
    tasks_before = task_names()
    with trio.fail_after(LONGEST_LIFE):
        async with open_virtual_network(seed=seed) as net, trio.open_nursery() as nursery:
            world = World(rng, net, nursery)
            world.peers += [await world.add_peer(), await world.add_peer()]
            world.peers[0].connection.create_data_channel("first", negotiated_id=1001)
            await world.open_channel()
            await world.negotiate(*world.peers)
            steps = rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)
            for step in [*steps, *[World.prove_alive] * rng.randint(0, 1)]:
                log.append(f"{trio.current_time():9.3f} {step.__name__}")
                await step(world)
                await world.pause()
            for peer in world.sides():
                world.dismiss(peer)
                await world.pause()
    for flow in world.flows:
        flow.check()
    for peer in world.everyone:
        assert peer.connection.get_stats().ice.state == "closed"
    assert task_names() == tasks_before


def simulate(seed):
    """Run one seed. A failure carries the command that replays it, and the steps so far."""
    log = []
    try:
        with seeded_scheduling(seed):
            trio.run(live, seed, log, clock=trio.testing.MockClock(autojump_threshold=0))
    except BaseException as error:
        error.add_note("\n".join([f"replay with: nox -s simulate -- --seed {seed}", *log]))
        raise
