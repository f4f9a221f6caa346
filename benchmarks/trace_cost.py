"""What the trace costs: ``python -m benchmarks.trace_cost``.

CPU is the time inside the recorder over that of the whole thread, on loopback sockets in real time.
Memory is the difference that `tracemalloc` sees with the recorder and without, in virtual time.
"""

import gc
import math
import time
import tracemalloc
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import patch

import trio
import trio.testing

import trio_rtc
from trio_rtc._engine.trace import Recorder
from trio_rtc.testing import connect, open_virtual_network

OFFER = Path(__file__).parents[1] / "tests/data/sdp/chromium-offer-av-data.sdp"
LOOPBACK = trio_rtc.IceOptions(
    local_address_filter=lambda ip: str(ip) == "127.0.0.1",
    remote_address_filter=lambda ip: str(ip) == "127.0.0.1",
)
# The pairs of connections, and the seconds between packets or frames, and their size.
LOADS = {
    "idle": (30, math.inf, 0),
    "data": (3, 0.05, 200),
    "audio": (3, 0.02, 100),
    "video": (2, 1 / 30, 4000),
}
SECONDS = 10


class Stopwatch:
    def __init__(self):
        self.reset()

    def reset(self):
        self.inside, self.began = 0.0, time.thread_time()

    def timed(self, method):
        def call(*args):
            time.thread_time()
            before, began = time.thread_time(), time.thread_time()
            method(*args)
            self.inside += time.thread_time() - began - (began - before)  # less the clock's cost

        return call

    def report(self, what):
        print(f"{what}: {100 * self.inside / (time.thread_time() - self.began):.1f}% of the CPU")
        self.reset()


async def discard(receiver, load):
    source = await (receiver.accept_data_channel() if load == "data" else receiver.accept_track())
    async for _ in source if load == "data" else source.packets:
        pass


async def send(sender, load):
    _, interval, size = LOADS[load]
    data = bytes.fromhex("1000009d012a8002e001").ljust(size, b"x")
    for n in range(round(SECONDS / interval)):
        if load == "data":
            await sender.send(data)
        else:
            ticks = n * (960 if load == "audio" else 3000)
            sender.send_frame(trio_rtc.EncodedFrame(data=data, timestamp=ticks))
        await trio.sleep(interval)


async def measure_cpu(load, watch):
    async with AsyncExitStack() as stack:
        ends = []
        watch.reset()
        for _ in range(LOADS[load][0]):
            a = await stack.enter_async_context(trio_rtc.open_peer_connection(ice_options=LOOPBACK))
            b = await stack.enter_async_context(trio_rtc.open_peer_connection(ice_options=LOOPBACK))
            is_media = load in ("audio", "video")
            ends.append((a.add_track(load) if is_media else a.create_data_channel("x"), b))
            await connect(a, b)
        await trio.sleep(2)
        watch.report("connecting") if load == "idle" else watch.reset()
        async with trio.open_nursery() as nursery:
            for sender, receiver in ends if load != "idle" else ():
                nursery.start_soon(send, sender, load)
                nursery.start_soon(discard, receiver, load)
            await trio.sleep(3 * SECONDS if load == "idle" else SECONDS)
            watch.report(load)
            nursery.cancel_scope.cancel()


class NoRecorder:
    due = math.inf

    def __init__(self, *_):
        pass

    note_changes = note_description = flush = seal = __init__


async def measure_memory(pairs, seconds, browser):
    async with open_virtual_network() as net, AsyncExitStack() as stack:

        def open_one():
            return stack.enter_async_context(trio_rtc.open_peer_connection(network=net.add_host()))

        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(pairs):
            a, b = await open_one(), await open_one()
            if browser:
                for each in a, b:
                    each.set_remote_description(trio_rtc.SessionDescription("offer", browser))
                    each.set_local_description()
            else:
                a.add_track("audio"), a.add_track("video"), a.create_data_channel("x")
                await connect(a, b)
        await trio.sleep(seconds)
        gc.collect()
        return (tracemalloc.get_traced_memory()[0] - before) / (2 * pairs)


def report_memory(what, *args):
    def run():
        return trio.run(measure_memory, *args, clock=trio.testing.MockClock(autojump_threshold=0))

    run()  # The first fills caches.
    with_it = run()
    with patch("trio_rtc._runtime.driver.Recorder", NoRecorder):
        print(f"{what}: {(with_it - run()) / 1024:.1f} KiB")


def main():
    watch = Stopwatch()
    names = "turn", "note_changes", "note_description"
    with patch.multiple(Recorder, **{name: watch.timed(getattr(Recorder, name)) for name in names}):
        for load in LOADS:
            trio.run(measure_cpu, load, watch)
    tracemalloc.start()
    report_memory("after a browser's offer and our answer", 5, 10, OFFER.read_text())
    report_memory("audio, video and data, idle for 5 minutes", 2, 300, None)


if __name__ == "__main__":
    main()
