"""A router on a virtual network, with made-up publishers and viewers that check what they get."""

import itertools
from contextlib import asynccontextmanager, suppress

import attrs
import trio

import trio_rtc
from trio_rtc import EncodedFrame, RtpPacket, sfu
from trio_rtc.testing import connect

from ..lab.peers import add_host

M = 1_000_000
LAYERS = {"f": (1.5 * M, 1280), "q": (0.15 * M, 320), "h": (0.5 * M, 640)}  # in no order
# The same sizes at a fifth of the bitrates, which cost less to simulate.
THIN = {rid: (bitrate / 5, width) for rid, (bitrate, width) in LAYERS.items()}
PLAIN = {None: THIN["h"]}
LEVEL = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"


def picture(width, number, size, keyframe):
    """VP8 with only a real header, then what tells the frame."""
    header = bytes.fromhex("1000009d012a") + (width | width * 9 // 16 << 16).to_bytes(4, "little")
    data = (header if keyframe else b"\x11" + bytes(9)) + width.to_bytes(2) + number.to_bytes(4)
    return data.ljust(size, b"\1")


class Camera:
    """Sends ``layers``, which may be changed meanwhile, into a sender or a local source."""

    def __init__(self, sink, layers, *, interval=None, answers=True, rate=15, key_factor=4):
        self.layers, self.requests = dict(layers), []
        self._sink, self._owed = sink, set(layers)
        self._interval, self._answers, self._rate = interval, answers, rate
        self._key_factor = key_factor

    async def run(self):
        with suppress(trio_rtc.ClosedError):
            await self._sink.wait_ready()
        async with trio.open_nursery() as nursery:
            for rid in self.layers:
                nursery.start_soon(self._listen, rid)
            with suppress(trio_rtc.ClosedError):
                await self._film()

    async def _listen(self, rid):
        with suppress(trio_rtc.ClosedError):
            while True:
                await self._sink.wait_keyframe_request(**({"rid": rid} if rid else {}))
                self.requests.append((trio.current_time(), rid))
                if self._answers:
                    self._owed.add(rid)

    async def _film(self):
        began = trio.current_time()
        for number in itertools.count():
            await trio.sleep_until(began + number / self._rate)
            if self._interval and number % (self._interval * self._rate) == 0:
                self._owed |= self.layers.keys()
            for rid, (bitrate, width) in self.layers.items():
                keyframe = rid in self._owed
                self._owed.discard(rid)
                size = int(bitrate / 8 / self._rate) * (self._key_factor if keyframe else 1)
                data, ticks = picture(width, number, size, keyframe), number * 90000 // self._rate
                self._sink.send_frame(EncodedFrame(data=data, timestamp=ticks, rid=rid))


class Microphone:
    def __init__(self, sink, level=127):
        self.level, self._sink = level, sink

    async def run(self):
        with suppress(trio_rtc.ClosedError):
            await self._sink.wait_ready()
            began = trio.current_time()
            for number in itertools.count():
                await trio.sleep_until(began + number / 50)
                self._sink.send_rtp(
                    RtpPacket(
                        payload=b"\x78" + bytes(79),
                        sequence_number=number % 2**16,
                        timestamp=number * 960,
                        extensions={LEVEL: bytes([self.level])},
                    )
                )


@attrs.frozen
class Seen:
    time: float
    width: int
    number: int
    frame: EncodedFrame


class Screen:
    """What a viewer gets of one subscription."""

    def __init__(self, subscription, sender):
        self.subscription, self.sender, self.frames = subscription, sender, []

    async def run(self, track):
        self.track = track
        with suppress(trio_rtc.ClosedError):
            async for frame in track.frames:
                width, number = int.from_bytes(frame.data[10:12]), int.from_bytes(frame.data[12:16])
                self.frames.append(Seen(trio.current_time(), width, number, frame))

    def since(self, time):
        return [each for each in self.frames if each.time >= time]

    def widths(self, since=0):
        return [width for width, _ in itertools.groupby(each.width for each in self.since(since))]

    def longest_freeze(self, since):
        times = [since, *[each.time for each in self.since(since)], trio.current_time()]
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    def is_decodable(self, since=0):
        """Whether each frame is a keyframe, or follows the one before it in its own layer."""
        return all(
            b.frame.keyframe or (b.width, b.number) == (a.width, a.number + 1)
            for a, b in itertools.pairwise(self.since(since))
        )


@attrs.define
class Guest:
    """``near`` is the server's connection, and ``far`` the guest's."""

    near: trio_rtc.PeerConnection
    far: trio_rtc.PeerConnection
    host: trio_rtc.Network
    screens: list = attrs.Factory(list)

    @property
    def screen(self):
        return self.screens[0]


class Studio:
    def __init__(self, net, router, nursery, options):
        self._options = options
        self.net, self.router, self.nursery = net, router, nursery
        self.server = add_host(net, delay=0.001)

    async def open_connection(self, host, **options):
        async def hold(task_status):
            async with trio_rtc.open_peer_connection(network=host, **options) as connection:
                task_status.started(connection)
                await trio.sleep_forever()

        return await self.nursery.start(hold)

    async def add_guest(self, bitrate=None, **options):
        host = add_host(self.net)
        near = await self.open_connection(self.server, **self._options)
        guest = Guest(near, await self.open_connection(host, **options), host)
        self.set_link(guest, bitrate)
        return guest

    def set_link(self, guest, bitrate, **link):
        self.net.set_link(guest.host, delay=0.02, bits_per_second=bitrate, **link)

    def start(self, device):
        self.nursery.start_soon(device.run)
        return device

    def add_camera(self, layers=LAYERS, **options):
        source, publication = self.router.add_source("video", rids=[r for r in layers if r])
        return self.start(Camera(source, layers, **options)), publication

    def add_microphone(self, level=127):
        source, publication = self.router.add_source("audio")
        return self.start(Microphone(source, level)), publication

    async def add_publisher(self, *kinds, **options):
        """A guest, its senders, and their publications."""
        guest = await self.add_guest()
        senders = [guest.far.add_transceiver(kind, **options).sender for kind in kinds]
        await connect(guest.far, guest.near)
        self.tracks = [await guest.near.accept_track() for _ in kinds]
        return guest, senders, list(map(self.router.publish, self.tracks))

    async def add_viewer(self, *publications, bitrate=None, **options):
        guest = await self.add_guest(bitrate, **options)
        for publication in publications:
            sender = guest.near.add_track(publication.kind)
            guest.screens.append(Screen(self.router.subscribe(publication, sender), sender))
        await connect(guest.near, guest.far)
        for screen in guest.screens:
            self.nursery.start_soon(screen.run, await guest.far.accept_track())
        return guest


@asynccontextmanager
async def open_studio(net, **options):
    async with sfu.open_router() as router, trio.open_nursery() as nursery:
        yield Studio(net, router, nursery, options)
        nursery.cancel_scope.cancel()


async def sleep(seconds):
    """Returns the time at which it began."""
    began = trio.current_time()
    await trio.sleep(seconds)
    return began
