"""A short call with media: bad links, large frames and stalls, then recovery and a goodbye."""

from contextlib import suppress

import trio

from ..lab.peers import exchange
from .footage import H264, H265, OPUS, VP8, VP9, Camera, PaceCheck, Screen
from .ledger import ENDED, check_never_fails
from .stage import LONG_STALLS, SHORT_STALLS

STEPS = 5
# The pacer may hold 1.5 s, a hole is waited at for 2 s, and then a keyframe must be asked for.
RECOVERY_TIME = 5
FEEDBACK = (
    *[("nack", "rtx", "pli", "fir", "remb", "twcc")] * 5,
    ("nack", "pli", "twcc"),
    ("nack", "rtx", "pli", "remb"),
    ("fir",),
)


def spoil(stage, process, bitrates):
    choice = stage.rng.choice
    link = {
        "delay": choice((0.005, 0.02, 0.08)),
        "jitter": choice((0, 0, 0.002, 0.04)),
        "loss": choice((0, 0.05, 0.1, 0.25)),
        "loss_burst": choice((1, 1, 3)),
        "duplication": choice((0, 0, 0.1)),
        "bits_per_second": choice((None, *bitrates)),
        "queue_time": choice((0.1, 0.5)),
        "direction": choice(("both", "both", "up", "down")),
    }
    stage.note(f"  {process.ip} {link}")
    process.set_link(**link)


class Call:
    """``near`` sends video and perhaps audio to ``far``, which may send video back."""

    def __init__(self, stage):
        self.stage, self.rng = stage, stage.rng
        self.shots, self.cameras, self.screens, self.pace_checks = {}, [], [], []
        self.codec = self.rng.choice((VP8, VP8, VP9, H264, H264, H265))
        self.options = {
            "codecs": [OPUS, self.codec],
            "feedback": self.rng.choice(FEEDBACK),
            "pacing": stage.chance(0.9),
        }

    async def run(self):
        stage = self.stage
        stage.note("{codecs[1].mime_type}, {feedback}, pacing={pacing}".format(**self.options))
        self.processes = [await stage.add_process(), await stage.add_process()]
        self.near, self.far = [
            await each.open_connection(**self.options) for each in self.processes
        ]
        for process, connection in zip(self.processes, (self.near, self.far), strict=True):
            process.set_link()
            process.nursery.start_soon(check_never_fails, connection)
        await self.connect()
        await stage.run_steps(self, WEIGHTS, STEPS)
        await self.recover()
        await self.hang_up()

    async def connect(self):
        stage, near = self.stage, self.near
        sizes = {None: self.rng.choice((100, 700, 1500))}
        if stage.chance(0.15):
            sizes = {"q": 150, "h": 1000}
        video = near.add_transceiver("video", rids=[rid for rid in sizes if rid]).sender
        audio = near.add_track("audio") if stage.chance(0.3) else None
        self.channel = near.create_data_channel("data") if stage.chance(0.2) else None
        back = self.far.add_track("video") if None in sizes and stage.chance(0.15) else None
        await exchange(near, self.far)
        if stage.chance(0.1):
            await trio.sleep(self.rng.uniform(0, 0.2))
            await self.stall(SHORT_STALLS + LONG_STALLS)
        for connection in (near, self.far):
            await connection.wait_connected()
        await self.start(0, video, self.codec, sizes)
        if audio:
            await self.start(0, audio, OPUS, {None: 40})
        if back:
            await self.start(1, back, self.codec, {None: 200})
        if self.channel:
            self.processes[1].nursery.start_soon(self.drain, await self.far.accept_data_channel())

    async def start(self, side, sender, codec, sizes):
        stage, process, other = self.stage, self.processes[side], self.processes[not side]
        ours, theirs = (self.far, self.near) if side else (self.near, self.far)
        await sender.wait_ready()
        if codec != OPUS and stage.chance(0.9):  # Probing up to 10 Mbit/s is dear.
            sender.set_bitrate_range(maximum=self.rng.choice((100_000, 300_000)))
        camera = Camera(stage, self.shots, sender, codec, sizes, rate=self.rng.choice((5, 5, 10)))
        paced, checks = self.options["pacing"] and codec != OPUS, {}
        for stream in ours.get_stats().outbound_rtp:
            if stream.mid == sender.transceiver.mid:
                checks[stream.rid] = PaceCheck(stage, process, ours, paced=paced)
                stage.listeners[stream.ssrc] = checks[stream.rid].on_packet
        assert checks.keys() == sizes.keys()
        self.pace_checks += checks.values()
        camera.on_shot = lambda shot: checks[shot.frame.rid].expect(shot)
        screen = Screen(stage, self.shots, await theirs.accept_track())
        self.cameras.append(camera)
        self.screens.append(screen)
        other.nursery.start_soon(screen.run)
        process.nursery.start_soon(camera.run)

    async def drain(self, channel):
        with suppress(*ENDED):
            async for message in channel:
                assert message == bytes(8000)

    async def pause(self):
        await trio.sleep(self.rng.choice((0.01, 0.1, 0.3, 0.7, 1.5)))

    # The steps

    async def spoil_link(self):
        spoil(self.stage, self.rng.choice(self.processes), (60_000, 200_000))

    async def outage(self):
        process = self.rng.choice(self.processes)
        process.set_link(loss=1, direction=self.rng.choice(("both", "up", "down")))
        await trio.sleep(self.rng.choice((0.2, 0.6, 2.5)))
        process.set_link()

    async def large_frame(self):
        self.cameras[0].shoot(self.rng.choice((5000, 5000, 20_000, 40_000)))

    async def send_data(self):
        if self.channel:
            await self.channel.send(bytes(8000))

    async def stall(self, lengths=SHORT_STALLS):
        await self.stage.stall(self.rng.choice((None, *self.processes)), self.rng.choice(lengths))

    async def long_stall(self):
        """It has a good network to itself, as loss beside it could rightly cost the call."""
        await self.recover()
        seconds = self.rng.choice(LONG_STALLS)
        who = self.rng.choice((None, self.processes[0], self.processes[seconds < 10]))
        await self.stage.stall(who, seconds)
        await self.recover()

    async def restart(self):
        offerer, answerer = self.rng.sample((self.near, self.far), 2)
        offerer.restart_ice()
        await exchange(offerer, answerer)

    async def ask(self):
        self.screens[0].track.request_keyframe()
        self.rng.choice((self.near, self.far)).get_stats()

    async def recover(self):
        self.stage.note("  the network is good")
        for process in self.processes:
            process.set_link()
        since = trio.current_time()
        for screen in self.screens:
            await screen.wait_live(since, RECOVERY_TIME)

    async def hang_up(self):
        """No way of closing loses a frame that the sender has accepted."""
        stage, camera, screen = self.stage, self.cameras[0], self.screens[0]
        await trio.sleep(0.1)  # for packets that the bad link has delayed
        last = camera.shoot(self.rng.choice((100, 5000, 20_000)), keyframe=True)
        camera.sizes.clear()
        if stage.chance(0.3):
            stage.note("close")
            for check in self.pace_checks:
                check.flushing = True
            self.near.close()
        else:
            stage.note("aclose")
            self.processes[0].leave.set()
            if stage.chance(0.3):
                await trio.sleep(self.rng.choice((0.001, 0.02)))
                await stage.stall(None, self.rng.choice(SHORT_STALLS + LONG_STALLS))
        assert await self.far.wait_ended() == "peer-closed"
        await screen.ended.wait()
        if last.frame.rid is None:  # A larger layer may be off.
            assert screen.shown is last, f"the close lost {last}, and left {screen.shown}"


WEIGHTS = {
    Call.spoil_link: 6,
    Call.outage: 1.5,
    Call.large_frame: 3,
    Call.send_data: 1,
    Call.stall: 2,
    Call.long_stall: 0.4,
    Call.restart: 0.4,
    Call.ask: 0.7,
}
