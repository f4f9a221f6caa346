"""The table: each workload, who runs it, which figures it gives, and their targets."""

import json
from functools import partial

import attrs

from . import measures

US, AIORTC, TUNED, LDC = "trio_rtc", "aiortc", "aiortc tuned", "libdatachannel"
NO_OFFLOAD, BROWSERS = "trio_rtc without GSO", "Chromium to Chromium"
AIO, COMPILED = "trio_rtc.aio", "trio_rtc compiled"
ROUND_TRIP = 0.05
SCALING_TOLERANCE = 1.25

COMMANDS = {
    US: ("trio_rtc",),
    NO_OFFLOAD: ("trio_rtc", "--no-offload"),
    AIO: ("asyncio",),
    AIORTC: ("aiortc",),
    TUNED: ("aiortc", "--tuned"),
    LDC: ("libdatachannel",),
}
CHROMIUM = ("chromium",)


@attrs.frozen
class Run:
    """One contender's part in a workload."""

    measure: partial
    commands: tuple

    @property
    def needs(self):
        libraries = {command[0] for command in self.commands}
        return libraries | ({"uvloop"} if COMMANDS[TUNED] in self.commands else set())


@attrs.frozen
class Line:
    """One line of the table. `targets` maps a contender, or the best of several, to a ratio.

    `compiled` has the targets that are different for the compiled build.
    """

    title: str
    figure: str
    unit: str
    targets: dict = attrs.field(factory=dict)
    subject: str = US
    beside: tuple | None = None  # by default, every other implementation
    compiled: dict = attrs.field(factory=dict)

    @property
    def higher_is_better(self):
        return self.unit.endswith(("/s", "per core"))


@attrs.frozen
class Workload:
    runs: dict
    lines: list
    max_repeats: int | None = None


def each(measure, *contenders, **options):
    return {name: Run(partial(measure, **options), (COMMANDS[name],)) for name in contenders}


def with_chromium(direction):
    def run(other):
        ends = (other, CHROMIUM) if direction == "to" else (CHROMIUM, other)
        return Run(partial(measures.flood), ends)

    title = f"Bulk {direction} Chromium"
    return Workload(
        {US: run(COMMANDS[US]), AIORTC: run(COMMANDS[AIORTC]), BROWSERS: run(CHROMIUM)},
        [
            Line(title, "mbit_per_s", "Mbit/s", {BROWSERS: 1}),
            Line(
                f"{title}, Python's CPU", "cpu_s_per_gb", "s/GB", {AIORTC: 0.25}, beside=(AIORTC,)
            ),
        ],
    )


def scaling(title, figure, unit, runs):
    small, large = runs
    line = Line(f"{title}, {large}", figure, unit, {small: SCALING_TOLERANCE}, large, (small,))
    return Workload(runs, [line])


def ours(measure, limits=None, **options):
    return Run(partial(measure, **options), (("trio_rtc", "--limits", json.dumps(limits or {})),))


ALL = (US, AIORTC, LDC)
PEERS = (AIORTC, LDC)

WORKLOADS = {
    "bulk": Workload(
        each(measures.flood, US, NO_OFFLOAD, AIO, AIORTC, TUNED, LDC),
        [
            Line(
                "Bulk, 16 KiB messages",
                "mbit_per_s",
                "Mbit/s",
                {AIORTC: 10, LDC: 2},
                compiled={LDC: 3},
            ),
            Line("Bulk without GSO and GRO", "mbit_per_s", "Mbit/s", {AIORTC: 6}, NO_OFFLOAD),
            Line("Bulk, CPU of both ends", "cpu_s_per_gb", "s/GB"),
            Line("Bulk from asyncio", "mbit_per_s", "Mbit/s", {US: 0.7}, AIO, (US, AIORTC)),
        ],
    ),
    "small": Workload(
        each(measures.flood, US, AIO, AIORTC, TUNED, LDC, size=measures.SMALL_SIZE),
        [
            Line(
                "100-byte messages", "messages_per_s", "messages/s", {LDC: 1.1}, compiled={LDC: 1.7}
            ),
            Line("100 bytes from asyncio", "messages_per_s", "messages/s", {}, AIO, (US, AIORTC)),
        ],
    ),
    "round-trip": Workload(
        each(measures.round_trip, US, AIO, AIORTC, TUNED, LDC),
        [
            Line("Round trip, median", "median_us", "µs", {AIORTC: 0.6}, compiled={AIORTC: 0.45}),
            Line("Round trip from asyncio", "median_us", "µs", {AIORTC: 1}, AIO, (US, AIORTC)),
        ],
    ),
    "bursts": Workload(
        each(measures.round_trip, US, burst=5),
        [Line("Five messages and one reply, median", "median_us", "µs")],
    ),
    "connect": Workload(
        each(measures.set_up, *ALL),
        [Line("Offer to first echo", "median_ms", "ms", {AIORTC: 0.5})],
    ),
    "connect-50ms": Workload(
        each(measures.set_up, *ALL, round_trip=ROUND_TRIP),
        [Line("Offer to first echo, 50 ms round trip", "median_ms", "ms", {PEERS: 0.8})],
    ),
    "bulk-50ms": Workload(
        each(measures.flood, *ALL, round_trip=ROUND_TRIP),
        [Line("Bulk, 50 ms round trip", "mbit_per_s", "Mbit/s")],
    ),
    "bulk-lossy": Workload(
        each(measures.flood, *ALL, round_trip=ROUND_TRIP, loss=0.01),
        [Line("Bulk, 1% loss, 50 ms round trip", "mbit_per_s", "Mbit/s", {PEERS: 1})],
    ),
    "idle": Workload(
        each(measures.idle, *ALL),
        [
            Line("Memory per idle connection", "kib", "KiB", {AIORTC: 0.5}),
            Line("CPU per idle connection", "cpu_us_per_s", "µs a second", {AIORTC: 1}),
        ],
        max_repeats=3,  # Each run is long, and already a mean over 400 connections.
    ),
    "media": Workload(
        each(measures.media, US, AIORTC),
        [
            Line(
                "CPU per RTP packet, sent plus received",
                "cpu_us",
                "µs",
                {AIORTC: 0.45},
                compiled={AIORTC: 0.3},
            )
        ],
    ),
    "to-chromium": with_chromium("to"),
    "from-chromium": with_chromium("from"),
    **{
        f"fan-out-{viewers}": Workload(
            each(measures.fan_out, US, viewers=viewers),
            [Line(f"Forwarding to {viewers} viewers", "packets_per_cpu_s", "packets/s per core")],
        )
        for viewers in (10, 100)
    },
    "scale-channels": scaling(
        "CPU per echo",
        "cpu_us",
        "µs",
        {f"{n:,} channels": ours(measures.echoes, channels=n) for n in (10, 1000)},
    ),
    "scale-connections": scaling(
        "CPU per echo",
        "cpu_us",
        "µs",
        {f"{n} connections": ours(measures.echoes, connections=n) for n in (50, 500)},
    ),
    "scale-window": scaling(
        "CPU per byte on a 50 ms path",
        "cpu_s_per_gb",
        "s/GB",
        {
            f"{kib:,} KiB window": ours(
                measures.flood,
                {"receive_buffer_size": kib << 10, "send_buffer_size": kib << 10},
                round_trip=ROUND_TRIP,
            )
            for kib in (512, 4096)
        },
    ),
}
