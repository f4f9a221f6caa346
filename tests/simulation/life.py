"""One random life of a connection and its successive peers, on a bad virtual network."""

import attrs
import trio

import trio_rtc

from ..lab.peers import assert_echoes
from .ledger import ENDED, Flow
from .stage import LONG_STALLS, SHORT_STALLS

STEPS = 25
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
    process: object
    accepting: trio.CancelScope = attrs.Factory(trio.CancelScope)

    @property
    def host(self):
        return self.process.host


class Life:
    """``peers[0]`` lives throughout; ``peers[1]`` comes and goes."""

    def __init__(self, stage):
        self.stage, self.rng, self.net = stage, stage.rng, stage.net
        self.limits = self.rng.choice(LIMITS)
        self.peers = []
        self.channels = {}  # label -> (opener's flow, acceptor's flow, who may accept it)
        self.flows = []

    async def run(self):
        stage = self.stage
        async with trio.open_nursery() as self.nursery:
            self.peers += [await self.add_peer(), await self.add_peer()]
            self.peers[0].connection.create_data_channel("first", negotiated_id=1001)
            await self.open_channel()
            await self.negotiate(*self.peers)
            await stage.run_steps(self, WEIGHTS, STEPS)
            if stage.chance(0.5):
                await self.prove_alive()
                if stage.chance(0.4):
                    await self.close_across_stall()
            for peer in self.sides():
                self.dismiss(peer)
                await self.pause()
        for flow in self.flows:
            flow.check()
            stage.tally["messages delivered"] += len(flow.received)

    async def add_peer(self):
        process = await self.stage.add_process()
        peer = Peer(await process.open_connection(limits=self.limits, codecs=CODECS), process)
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

    async def stall(self):
        await self.stage.stall(None, self.rng.choice((*SHORT_STALLS, *LONG_STALLS, 45)))

    async def change_peer(self):
        self.stage.tally["changes of peer"] += 1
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
        peer.process.leave.set()

    async def prove_alive(self):
        """On a mended network, a restart gives a working connection that delivers all it holds."""
        self.stage.note("prove_alive")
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

    async def close_across_stall(self):
        """On a good network a graceful close delivers everything, though our own loop stalls."""
        self.stage.note("close_across_stall")
        self.stage.tally["closes across a stall"] += 1
        closer, reader = self.sides()
        flow = Flow("last", reliable=True, ordered=True)
        flow.sender = closer.connection.create_data_channel("last", negotiated_id=1002)
        flow.receiver = reader.connection.create_data_channel("last", negotiated_id=1002)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(flow.read, [])
            await flow.send([3000] * self.rng.choice((3, 12)), 100)
            closer.process.leave.set()
            await trio.sleep(self.rng.choice((0.001, 0.03, 0.05)))
            await self.stage.stall(
                self.rng.choice((None, closer.process)), self.rng.choice(LONG_STALLS)
            )
        count = f"{len(flow.received)} of {len(flow.sent)}"
        assert flow.received == flow.sent, f"the close delivered {count} messages"
        assert flow.receiver.closed_cleanly, "the close delivered all, but was not clean"


WEIGHTS = {
    Life.open_channel: 5,
    Life.send: 10,
    Life.flush: 3,
    Life.close_channel: 2,
    Life.add_media: 1,
    Life.stop_media: 0.5,
    Life.restart: 1,
    Life.glare: 0.7,
    Life.spoil_link: 2,
    Life.outage: 0.7,
    Life.stall: 0.7,
    Life.change_peer: 0.5,
}
