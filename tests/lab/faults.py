"""Calls in virtual time with a staged fault, and the traces that they leave."""

from contextlib import suppress

import attrs
import trio

import trio_rtc
from trio_rtc import EncodedFrame
from trio_rtc.testing import connect

from .media_kit import VP8, VP9, packet, vp8_frame
from .peers import add_host

START, END, LENGTH = 12, 27, 40  # of a fault, and of the call


async def _each(interval):
    """Counts ticks of the clock. Like a camera, it skips those that it has missed."""
    began = trio.current_time()
    while True:
        number = int((trio.current_time() - began) / interval + 1e-6)
        yield number
        await trio.sleep_until(began + (number + 1) * interval)


@attrs.define
class Stage:
    """``a`` sends ``traffic`` to ``b``, until it is ``muted``."""

    net: object
    traffic: str
    bitrate: int = 1_000_000
    link: dict = attrs.Factory(dict)  # of each host, when all is well
    options: dict = attrs.Factory(dict)
    muted: bool = False
    hosts: tuple = ()
    senders: list = attrs.Factory(list)

    def set_link(self, direction="both", **fault):
        self.net.set_link(self.hosts[0], direction=direction, **{"delay": 0.01} | self.link | fault)

    async def run(self, fault=None, length=LENGTH):
        """The sender's trace and the receiver's. ``fault`` is awaited at `START`."""
        self.hosts = add_host(self.net, **self.link), add_host(self.net, **self.link)
        began = trio.current_time()
        async with (
            trio_rtc.open_peer_connection(name="alice", network=self.hosts[0], **self.options) as a,
            trio_rtc.open_peer_connection(name="bob", network=self.hosts[1], **self.options) as b,
            trio.open_nursery() as nursery,
        ):
            for part in self.traffic.split("+"):
                if part in ("video", "fixed", "audio"):
                    sender = a.add_track("audio" if part == "audio" else "video")
                    self.senders.append(sender)
                    sender.set_bitrate_range(0, 64_000 if part == "audio" else self.bitrate)
                    nursery.start_soon(self._send_media, sender, part)
                    nursery.start_soon(self._read_media, b)
                else:
                    options = {"ordered": False, "max_retransmits": 0} if part == "game" else {}
                    nursery.start_soon(self._send_data, a.create_data_channel("x", **options), part)
                    nursery.start_soon(self._read_data, b)
            await connect(a, b)
            if fault is not None:
                await trio.sleep_until(began + START)
                await fault(self)
            await trio.sleep_until(began + length)
            nursery.cancel_scope.cancel()
            a.close()
            b.close()
        return a.get_trace().to_dict(), b.get_trace().to_dict()

    async def _send_media(self, sender, part):
        """``"video"`` follows the estimate, and ``"fixed"`` does not."""
        await sender.wait_ready()
        count, keyframe = 0, True

        async def listen():
            nonlocal keyframe
            while True:
                await sender.wait_keyframe_request()
                keyframe = True

        with suppress(trio_rtc.RtcError):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(listen)
                async for n in _each(0.02 if part == "audio" else 1 / 20):
                    if self.muted:
                        continue
                    if part == "audio":
                        sender.send_rtp(packet(count, payload=b"\x78" * 100, timestamp=960 * n))
                    else:
                        rate = self.bitrate
                        if part == "video":
                            rate = min(rate, sender.estimated_bitrate or 300_000)
                        data = vp8_frame(0, 10, keyframe=keyframe).data
                        data += bytes(rate // 160 * (3 if keyframe else 1))
                        sender.send_frame(EncodedFrame(data=data, timestamp=4500 * n))
                    count, keyframe = count + 1, False

    async def _read_media(self, pc):
        with suppress(trio_rtc.RtcError):
            track = await pc.accept_track()
            async for _ in track.frames:
                pass

    async def _send_data(self, channel, part):
        interval, size = {
            "idle": (1000, 10),
            "chat": (3, 40),
            "game": (0.05, 200),
            "messages": (0.05, self.bitrate // 160),
            "bulk": (0, 16_000),
        }[part]
        with suppress(trio_rtc.RtcError):
            while True:
                await channel.send(bytes(size))
                await trio.sleep(interval)

    async def _read_data(self, pc):
        with suppress(trio_rtc.RtcError):
            async for _ in await pc.accept_data_channel():
                pass


def link_fault(seconds=END - START, direction="both", **settings):
    async def fault(stage):
        stage.set_link(direction, **settings)
        await trio.sleep(seconds)
        stage.set_link()

    return fault


def blocked_loop(seconds, times=1, pause=0.05):
    """Both peers share the loop, so both are blocked."""

    async def fault(_):
        for _ in range(times):
            trio.lowlevel.current_clock().jump(seconds)
            await trio.sleep(pause)

    return fault


def mute(seconds=END - START):
    async def fault(stage):
        stage.muted = True
        await trio.sleep(seconds)
        stage.muted = False

    return fault


async def fail_to_set_up(net, a_options, b_options, *, kinds=("data",), nat=None):
    """The traces of an offerer and an answerer, whether they connect or not."""
    async with (
        trio_rtc.open_peer_connection(
            name="alice", network=net.add_host(nat=nat), **a_options
        ) as a,
        trio_rtc.open_peer_connection(name="bob", network=net.add_host(nat=nat), **b_options) as b,
    ):
        for kind in kinds:
            a.create_data_channel("x") if kind == "data" else a.add_track(kind)
        with suppress(trio_rtc.ConnectionFailedError):
            await connect(a, b)
        await trio.sleep(5)
    return a.get_trace().to_dict(), b.get_trace().to_dict()


def wrong_password(net):
    return {"ice_servers": [attrs.evolve(net.add_ice_server(relay=True), credential="hunter2")]}


NO_COMMON_CODEC = {"codecs": [VP8]}, {"codecs": [VP9]}
