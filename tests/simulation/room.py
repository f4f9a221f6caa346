"""A router with one publisher, a viewer on a good path, and another to whom everything happens."""

import attrs
import trio

import trio_rtc
from trio_rtc import sfu
from trio_rtc.testing import connect

from ..lab.peers import exchange
from .call import spoil
from .footage import H264, OPUS, VP8, WIDTHS, Camera, Screen
from .ledger import check_never_fails
from .stage import LONG_STALLS, SHORT_STALLS

STEPS = 7
RATE = 5
RECOVERY_TIME = 40  # A step up may have to wait for 32 s.
CALM_DELAY = 0.3
LAYERS = ({"h": 600, "q": 150}, {"h": 600, "q": 150}, {"q": 150, "f": 1300, "h": 500}, {None: 600})
JUNK = ("1000009d012a8002e001", "90e0800100401100", "90e080010020", "10", "80", "7c85", "78", "")


@attrs.define(eq=False)
class Guest:
    """``near`` is the server's connection, and ``far`` the guest's."""

    process: object
    near: trio_rtc.PeerConnection
    far: trio_rtc.PeerConnection
    sender: trio_rtc.RtpSender = None
    subscription: sfu.Subscription = None
    screen: Screen = None
    junk: trio_rtc.RtpSender = None


class Room:
    """Until ``calm_until``, the calm viewer must get every picture, at once and with no gap."""

    def __init__(self, stage):
        self.stage, self.rng = stage, stage.rng
        self.shots, self.screens = {}, []
        self.sizes = self.rng.choice(LAYERS)
        self.codec = H264 if None in self.sizes else VP8
        self.options = {"codecs": [OPUS, self.codec]}
        self.publisher = None
        self.calm_until = float("inf")

    async def run(self):
        stage = self.stage
        server = self.server = await stage.add_process()
        server.set_link(delay=0)
        self.router = await server.enter(sfu.open_router())
        self.server_options = {}
        if stage.chance(0.4):
            mux = await server.enter(trio_rtc.open_udp_mux(5000, network=server.host))
            self.server_options["ice_options"] = trio_rtc.IceOptions(mux=mux)
        await self.publish()
        self.calm = await self.add_viewer(audio=stage.chance(0.15))
        await self.screens[0].wait_live(trio.current_time(), 2)
        for screen in self.screens:
            screen.on_frame = self.check_calm
        self.rough = await self.add_viewer(junk=stage.chance(0.25))
        await stage.run_steps(self, WEIGHTS, STEPS)
        await self.recover()
        if stage.chance(0.5):
            self.router.close()
        async with trio.open_nursery() as nursery:  # before the mux that they use
            for connection, (process, _) in stage.connections.items():
                if process is server:
                    nursery.start_soon(connection.aclose)

    async def add_guest(self):
        process = await self.stage.add_process()
        process.set_link(delay=0.02)
        near = await self.server.open_connection(
            toward=process, **self.options, **self.server_options
        )
        return Guest(process, near, await process.open_connection(**self.options))

    def add_camera(self, process, sink, codec, sizes, **options):
        camera = Camera(self.stage, self.shots, sink, codec, sizes, rate=RATE, **options)
        process.nursery.start_soon(camera.run)
        return camera

    async def publish(self):
        rids = [rid for rid in self.sizes if rid]
        if self.stage.chance(0.5):
            guest = self.publisher = await self.add_guest()
            process, sink = guest.process, guest.far.add_transceiver("video", rids=rids).sender
            sink.set_bitrate_range(maximum=300_000)
            await connect(guest.far, guest.near)
            self.publication = self.router.publish(await guest.near.accept_track())
            self.server.nursery.start_soon(check_never_fails, guest.near)
        else:
            process = self.server
            sink, self.publication = self.router.add_source("video", rids=rids)
        self.stage.note(f"{process.ip} publishes {self.codec.mime_type} {self.sizes}")
        self.camera = self.add_camera(process, sink, self.codec, self.sizes)
        self.film = None

    async def add_viewer(self, *, audio=False, junk=False):
        guest = await self.add_guest()
        self.stage.note(f"  {guest.process.ip} joins")
        guest.sender = guest.near.add_track("video")
        guest.subscription = self.router.subscribe(self.publication, guest.sender)
        if audio:
            source, voice = self.router.add_source("audio")
            self.add_camera(self.server, source, OPUS, {None: 40})
            self.router.subscribe(voice, guest.near.add_track("audio"))
        if junk:
            echo = guest.near.add_track("video")
            guest.junk = guest.far.add_track("video")
        await connect(guest.near, guest.far)
        screens = [
            Screen(self.stage, self.shots, await guest.far.accept_track(), routed=True)
            for _ in range(1 + audio)
        ]
        for screen in screens:
            guest.process.nursery.start_soon(screen.run)
        guest.screen = screens[0]
        self.screens += screens
        if junk:
            self.router.subscribe(self.router.publish(await guest.near.accept_track()), echo)
        return guest

    def check_calm(self, last, shot, frame):
        now = trio.current_time()
        if now < self.calm_until and last is not None:
            self.stage.tally["frames to an undisturbed viewer"] += 1
            assert not frame.follows_gap, f"the calm viewer had a gap before {shot}"
            least = 1 if shot.frame.rid == last.frame.rid else 0
            assert least <= shot.number - last.number <= 1, f"the calm viewer: {last}, {shot}"
            assert now - shot.time < CALM_DELAY, f"the calm viewer got {shot} late"

    def disturb(self):
        """What follows may rightly reach the calm viewer."""
        now, shown = trio.current_time(), self.calm.screen.shown
        if now < self.calm_until:
            assert now - shown.time < CALM_DELAY + 1 / RATE, f"the calm viewer is stuck at {shown}"
            self.calm_until = now

    async def pause(self):
        await trio.sleep(self.rng.choice((0, 0.05, 0.2, 0.5, 1)))

    # What happens to one viewer, or is done by it

    async def resize(self):
        width = self.rng.choice((100, 100, 700, None))
        self.rng.choice((self.calm, self.calm, self.rough)).subscription.set_max_size(width=width)

    async def change_source(self):
        if self.film is None:
            source, self.film = self.router.add_source("video")
            self.add_camera(self.server, source, self.codec, {None: 200}, keyframe_every=8)
            await trio.sleep(self.rng.choice((0, 0.8)))
        subscription = self.rough.subscription
        subscription.set_source(
            self.publication if subscription.publication is self.film else self.film
        )

    async def suspend(self):
        self.rough.subscription.set_paused(True)
        await self.pause()
        self.rough.subscription.set_paused(False)

    async def resubscribe(self):
        self.rough.subscription.close()
        self.rough.subscription = self.router.subscribe(self.publication, self.rough.sender)

    async def spoil_link(self):
        spoil(self.stage, self.rough.process, (40_000, 100_000))

    async def outage(self):
        self.rough.process.set_link(loss=1)
        await trio.sleep(self.rng.choice((0.3, 1.5)))
        self.rough.process.set_link(delay=0.02)

    async def ask(self):
        self.rough.screen.track.request_keyframe()
        self.rough.near.get_stats()

    async def turn_away(self):
        for direction in ("inactive", "sendrecv"):
            self.rough.far.transceivers[0].set_direction(direction)
            await exchange(self.rough.far, self.rough.near)
            await self.pause()

    async def send_junk(self):
        rng, number, ticks = self.rng, self.rng.randrange(2**16), self.rng.randrange(2**32)
        for _ in range(12 if self.rough.junk else 0):
            number += rng.choices((1, 2, -3, 900), (20, 1, 1, 1))[0]
            ticks += rng.choices((0, 3000, -3000, 2**31), (10, 10, 1, 1))[0]
            packet = trio_rtc.RtpPacket(
                payload=bytes.fromhex(rng.choice(JUNK)) + rng.randbytes(rng.choice((0, 1, 30))),
                sequence_number=number % 2**16,
                timestamp=ticks % 2**32,
                marker=self.stage.chance(0.4),
            )
            self.rough.junk.send_rtp(packet)
            self.stage.tally["junk packets"] += 1

    async def replace_viewer(self):
        old, manner = self.rough, self.rng.choice(("close", "vanish", "stop", "evict"))
        self.stage.note(f"  {manner}")
        if manner == "stop":
            old.far.transceivers[0].stop()
            await exchange(old.far, old.near)
        elif manner == "evict":
            old.near.close()
        else:
            old.process.set_link(loss=manner == "vanish")
            old.far.close()
        self.rough = await self.add_viewer()

    async def stall_viewer(self):
        await self.stage.stall(self.rough.process, self.rng.choice(SHORT_STALLS))

    # What happens to everybody

    async def stall_server(self):
        self.disturb()
        seconds = self.rng.choice((*SHORT_STALLS, LONG_STALLS[0]))
        await self.stage.stall(self.rng.choice((None, self.server)), seconds)

    async def spoil_publisher(self):
        if self.publisher:
            self.disturb()
            spoil(self.stage, self.publisher.process, (100_000,))

    async def drop_layer(self):
        if len(self.camera.sizes) > 1:
            self.disturb()
            del self.camera.sizes[max(self.camera.sizes, key=WIDTHS.get)]

    async def recover(self):
        self.stage.note("the network is good")
        for guest in filter(None, (self.publisher, self.rough)):
            guest.process.set_link(delay=0.02)
        since = trio.current_time()
        for guest in (self.calm, self.rough):
            await guest.screen.wait_live(since, RECOVERY_TIME)
        self.disturb()


WEIGHTS = {
    Room.resize: 5,
    Room.change_source: 1.5,
    Room.suspend: 1,
    Room.resubscribe: 0.7,
    Room.spoil_link: 3,
    Room.outage: 0.7,
    Room.ask: 1,
    Room.turn_away: 0.4,
    Room.send_junk: 1.5,
    Room.replace_viewer: 0.5,
    Room.stall_viewer: 0.7,
    Room.stall_server: 0.8,
    Room.spoil_publisher: 1.2,
    Room.drop_layer: 0.4,
}
