"""Made-up media whose every frame names itself, and the promises that hold for what arrives."""

import math
import random
from contextlib import suppress

import attrs
import trio

import trio_rtc
from trio_rtc import Codec

from .ledger import ENDED

OPUS = Codec("audio/opus", 48000, channels=2)
VP8, VP9 = Codec("video/VP8", 90000), Codec("video/VP9", 90000)
H264 = Codec(
    "video/H264", 90000, parameters={"packetization-mode": "1", "profile-level-id": "42e01f"}
)
H265 = Codec("video/H265", 90000)
WIDTHS = {"q": 320, "h": 640, "f": 1280, None: 640}

_START = "00000001"
_HEADS = {  # of a keyframe and of any other; only these bytes are real
    OPUS: ("18", "18"),
    VP8: ("1000009d012a", "110000"),
    VP9: ("824983420027f01df0", "86"),
    H264: (f"{_START}6742001fe9014007b2{_START}68ce{_START}6588", f"{_START}4188"),
    H265: (f"{_START}40010c{_START}420101{_START}4401c1{_START}2601af", f"{_START}0201af"),
}
_NOISE = bytes(random.Random(0).choices(range(1, 256), k=70_000))  # No zeros, so no start codes.
_TAG = 12


@attrs.frozen(eq=False)
class Shot:
    """A frame as it was sent. ``before`` is the one before it in its layer."""

    camera: object
    number: int
    time: float
    frame: trio_rtc.EncodedFrame
    before: object

    def __repr__(self):
        frame = self.frame
        kind = "keyframe" if frame.keyframe else "frame"
        return f"<{kind} {self.number} of {self.camera.name}/{frame.rid}, made at {self.time:.3f}>"


class Camera:
    """Sends audio or video to a sender or a local source, and keeps it in ``shots`` by its tag.

    ``sizes`` has the usual bytes of a frame for each rid that is on. After a stall the camera
    either catches up, as a file does, or skips the frames that it missed.
    """

    def __init__(self, stage, shots, sink, codec, sizes, *, rate, keyframe_every=None):
        self.sink, self.codec, self.sizes = sink, codec, dict(sizes)
        self.name = f"{codec.mime_type[6:]}{stage.rng.randrange(1000)}"
        self.is_video = codec != OPUS
        self.on_shot = None
        self._clock, self._shots, self._rate = stage.clock, shots, rate
        self._keyframe_every = keyframe_every  # If it is set, requests are ignored.
        self._catches_up = stage.chance(0.3)
        self._owed = set(sizes)
        self._latest = {}
        self._next = 0

    async def run(self):
        with suppress(trio_rtc.ClosedError):
            await self.sink.wait_ready()
        async with trio.open_nursery() as nursery:
            for rid in self.sizes if self.is_video and not self._keyframe_every else ():
                nursery.start_soon(self._listen, rid)
            began = self._clock.now
            with suppress(trio_rtc.ClosedError):
                while self.sizes:
                    self.shoot()
                    await trio.sleep_until(began + self._next / self._rate)
                    if not self._catches_up:
                        self._next = max(self._next, int((self._clock.now - began) * self._rate))
            nursery.cancel_scope.cancel()

    async def _listen(self, rid):
        with suppress(trio_rtc.ClosedError):
            while True:
                await self.sink.wait_keyframe_request(**({"rid": rid} if rid else {}))
                self._owed.add(rid)

    def shoot(self, size=None, *, keyframe=False):
        """Send the next frame of each layer now. Returns the last."""
        number, self._next, shot = self._next, self._next + 1, None
        if keyframe or (self._keyframe_every and number % self._keyframe_every == 0):
            self._owed.update(self.sizes)
        for rid, usual in self.sizes.items():
            keyframe = self.is_video and rid in self._owed
            self._owed.discard(rid)
            tag = b"%012d" % len(self._shots)
            noise = _NOISE[number % 999 :][: size or usual * (3 if keyframe else 1)]
            frame = trio_rtc.EncodedFrame(
                data=self._head(rid, keyframe) + noise + tag,
                timestamp=number * self.codec.clock_rate // self._rate,
                codec=self.codec,
                keyframe=keyframe,
                rid=rid,
            )
            shot = Shot(self, number, self._clock.now, frame, self._latest.get(rid))
            self._shots[tag] = self._latest[rid] = shot
            if self.on_shot:
                self.on_shot(shot)
            self.sink.send_frame(frame)
        return shot

    def _head(self, rid, keyframe):
        head = bytes.fromhex(_HEADS[self.codec][not keyframe])
        if keyframe and self.codec == VP8:
            head += (WIDTHS[rid] | WIDTHS[rid] * 9 // 16 << 16).to_bytes(4, "little")
        return head


class Screen:
    """Reads a track, and checks each frame against what was sent.

    A ``routed`` track is one stream, which may change its source or go back at any keyframe.
    """

    def __init__(self, stage, shots, track, *, routed=False):
        self.track = track
        self.shown = None  # the latest shot that a decoder could have shown
        self.on_frame = None
        self.ended = trio.Event()
        self._stage, self._shots, self._routed = stage, shots, routed
        self._last = {}  # by rid: the shot, its frame here, and whether it could be decoded
        self._begun = set()  # the rids that have had a keyframe
        self._news = trio.Event()

    async def run(self):
        with suppress(*ENDED):
            async for frame in self.track.frames:
                self._take(frame)
        self.ended.set()

    def _take(self, frame):
        shot, tally = self._shots.get(frame.data[-_TAG:]), self._stage.tally
        assert shot is not None, f"a foreign or partial frame, after {self.shown}"
        data, keyframe = shot.frame.data, shot.frame.keyframe
        if keyframe and frame.follows_gap and not frame.keyframe and frame.rid not in self._begun:
            # The stream's first parameter sets were lost, so this is the picture alone.
            data, keyframe = data[data.rindex(bytes.fromhex(_START)) :], False
        elif keyframe and self._routed and (sets := data.rfind(bytes.fromhex(_START))) > 0:
            # A pause just after the parameter sets leaves them to join the next keyframe's own.
            data = data[:sets] + data if len(frame.data) > len(data) else data
        assert frame.data == data, f"{shot} was altered"
        assert frame.codec.mime_type == shot.camera.codec.mime_type, f"{shot} is {frame.codec}"
        is_video = shot.camera.is_video
        assert not is_video or frame.keyframe == keyframe, f"{shot} is marked wrongly"
        last, last_frame, decodable = self._last.get(frame.rid, (None, None, False))
        follows = last is not None and shot.before is last
        if last is not None:
            self._check_order(last, last_frame, shot, frame)
        if is_video and not (follows or frame.keyframe):
            assert frame.follows_gap, f"{shot} lacks its reference, unannounced, after {last}"
        decodable = not is_video or frame.keyframe or (follows and decodable)
        self._last[frame.rid] = shot, frame, decodable
        tally["video frames delivered" if is_video else "audio frames delivered"] += 1
        tally["gaps announced"] += frame.follows_gap
        if self.on_frame:
            self.on_frame(last, shot, frame)
        if decodable:
            self.shown = shot
            self._begun.add(frame.rid)
            self._news.set()

    def _check_order(self, last, last_frame, shot, frame):
        ticks = frame.timestamp - last_frame.timestamp
        assert ticks > 0, f"the timestamp moved by {ticks} from {last} to {shot}"
        same_layer = (shot.camera, shot.frame.rid) == (last.camera, last.frame.rid)
        if not self._routed:
            assert same_layer, f"{shot} is in the layer of {last}"
            assert ticks == shot.frame.timestamp - last.frame.timestamp, f"{shot} after {last}"
        elif not same_layer:
            self._stage.tally[
                "layer switches" if shot.camera is last.camera else "source changes"
            ] += 1
        elif shot.number <= last.number:
            assert frame.keyframe or frame.follows_gap, f"{shot} came after {last}"
            self._stage.tally["replays from the cache"] += 1

    async def wait_live(self, since, patience):
        """Until it shows something that was made after ``since``."""
        with trio.move_on_at(since + patience):
            while self.shown is None or self.shown.time <= since:
                self._news = trio.Event()
                await self._news.wait()
            self._stage.tally["recoveries"] += 1
            return
        raise AssertionError(f"{patience} s on a good network, and it still shows {self.shown}")


class PaceCheck:
    """Compares when each packet of one camera's layer leaves with when its frame was sent."""

    MAX_WAIT = 1.5 + 0.005  # and one tick of the clock
    # After a pause, two allowances may leave together: the one left over and a new one.
    BURSTS, LEAST_BURST, BURST_TIME, OVERSHOOT = 2, 12_000, 0.015, 3000

    def __init__(self, stage, process, connection, *, paced):
        self._stage, self._process, self._connection = stage, process, connection
        self._paced = paced
        self._waiting = {}  # shots by timestamp
        self._offset = self._sequence = None
        self._burst = (-math.inf, 0)
        self._queued = self._peak = 0
        self.flushing = False  # `close` sends all that waits at once.

    def expect(self, shot):
        self._waiting[shot.frame.timestamp] = shot
        self._queued += len(shot.frame.data)
        self._note_estimate()

    def _note_estimate(self):
        """The pacer keeps its rate while the estimate sinks for lack of feedback."""
        self._peak = max(self._peak, self._connection.estimated_bitrate or 0)

    def on_packet(self, sequence, timestamp, size):
        if self._offset is None:
            self._offset = timestamp - next(iter(self._waiting))
        elif not 0 < (sequence - self._sequence) % 2**16 < 2**15:
            return  # a repair without RTX
        self._sequence, stage = sequence, self._stage
        shot, now = self._waiting[(timestamp - self._offset) % 2**32], stage.clock.now
        wait = now - shot.time
        if not self._paced:
            assert wait == 0, f"{shot} was held for {wait:.3f} s"
            return
        stage.tally["packets paced"] += wait > 0
        stalled = stage.stalled_since(self._process, shot.time)
        assert wait - stalled <= self.MAX_WAIT, f"{shot} waited {wait:.3f} s in the pacer"
        if wait < 1.499 and not self.flushing:
            self._check_burst(now, size)

    def _check_burst(self, now, size):
        burst = size + (self._burst[1] if self._burst[0] == now else 0)
        self._burst = now, burst
        if (each := (burst - self.OVERSHOOT) / self.BURSTS) > self.LEAST_BURST:
            # A probe may go at several times the estimate, and a long queue forces its own pace.
            self._note_estimate()
            pace = max(6 * self._peak / 8, self._queued / 0.3)
            assert each <= self.BURST_TIME * pace, f"{burst} bytes of video left at once"
