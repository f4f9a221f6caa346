"""What one run does. Each function takes a `Rig`, the `Effort` and endpoint commands."""

import statistics
import time

import attrs

from .rig import EndpointError, window

BULK_SIZE = 16384
SMALL_SIZE = 100
CONSENT_PERIOD = 5.0  # RFC 7675: an idle window must span one
QUICK_SHARE = 0.1
MAX_EMPTY_WINDOWS = 50


@attrs.frozen
class Effort:
    """`seconds` is the usual window. `quick` shrinks everything, only to see that it runs."""

    seconds: float
    quick: bool

    def count(self, full):
        return max(2, round(full * QUICK_SHARE**2)) if self.quick else full

    def time(self, full):
        return full * QUICK_SHARE if self.quick else full

    def window(self, counter, workers, key, *, warm_up=0.5, length=1.0):
        """A window in which the count `key` grew. Only a quick run may try again."""
        seconds = self.time(self.seconds * length)
        for _ in range(MAX_EMPTY_WINDOWS if self.quick else 1):
            grown = window(counter, workers, warm_up=self.time(warm_up), seconds=seconds)
            if grown[key]:
                return grown
        raise EndpointError(f"no {key} arrived in {seconds} s")


def flood(rig, effort, sender, receiver=None, *, size=BULK_SIZE, round_trip=0.0, loss=0.0):
    ends = rig.start(sender, receiver or sender)
    if round_trip:
        rig.add_delay(round_trip)
    rig.connect(*ends)
    if loss:
        rig.path.call("lose", fraction=loss)
    ends[0].call("flood", size=size)
    # A long path needs time to leave slow start, and a lossy one to average over its losses.
    warm_up, length = (1.5 if round_trip else 0.5), (3 if loss else 1)
    grown = effort.window(ends[1], ends, "bytes", warm_up=warm_up, length=length)
    return {
        "mbit_per_s": grown["bytes"] * 8e-6 / grown["time"],
        "messages_per_s": grown["messages"] / grown["time"],
        "cpu_s_per_gb": grown["cpu"] / grown["bytes"] * 1e9,
    }


def round_trip(rig, effort, command, **options):
    ends, count = rig.start(command, command), effort.count(1000)
    rig.connect(*ends)
    ends[0].call("ping", size=SMALL_SIZE, count=count // 5, **options)
    cpu = -sum(end.cpu() for end in ends)
    rtts = sorted(ends[0].call("ping", size=SMALL_SIZE, count=count, **options)["rtts"])
    cpu += sum(end.cpu() for end in ends)
    return {
        "median_us": statistics.median(rtts) * 1e6,
        "p99_us": rtts[count * 99 // 100] * 1e6,
        "cpu_us": cpu / count * 1e6,
    }


def set_up(rig, effort, command, *, round_trip=0.0):
    ends, times = rig.start(command, command), []
    if round_trip:
        rig.add_delay(round_trip)
    cpu = -sum(end.cpu() for end in ends)
    for _ in range(effort.count(3 if round_trip else 9)):
        start = time.perf_counter()
        rig.connect(*ends)
        times.append((time.perf_counter() - start) * 1e3)
    cpu += sum(end.cpu() for end in ends)
    return {
        "median_ms": statistics.median(times),
        "first_ms": times[0],
        "cpu_ms": cpu / len(times) * 1e3,
    }


def idle(rig, effort, command):
    ends, count = rig.start(command, command), effort.count(200)
    rig.connect(*ends)  # so that what is loaded once is not counted
    before = sum(end.resident_kib() for end in ends)
    for _ in range(count):
        rig.connect(*ends)
    grown = window(ends[1], ends, warm_up=effort.time(1), seconds=effort.time(CONSENT_PERIOD))
    ends[0].call("ping", size=1, count=1)
    return {
        "kib": (sum(end.resident_kib() for end in ends) - before) / len(ends) / count,
        "cpu_us_per_s": grown["cpu"] / grown["time"] / len(ends) / (count + 1) * 1e6,
    }


def media(rig, effort, command):
    ends = rig.start(command, command)
    rig.connect(*ends, offer={"media": True})
    ends[0].call("play", fps=300, packets=10)
    grown = effort.window(ends[1], ends, "rtp")
    return {
        "cpu_us": grown["cpu"] / grown["rtp"] * 1e6,
        "packets_per_s": grown["rtp"] / grown["time"],
    }


def fan_out(rig, effort, command, *, viewers):
    publisher, forwarder, audience = rig.start(command, command, command)
    viewers = effort.count(viewers)
    for _ in range(viewers):
        rig.connect(forwarder, audience, offer={"media": True})
    rig.connect(publisher, forwarder, offer={"media": True}, answer={"forward": True})
    publisher.call("play", fps=30, packets=5)  # 1.3 Mbit/s
    grown = effort.window(audience, [forwarder], "rtp")
    return {
        "packets_per_cpu_s": grown["rtp"] / grown["cpu"],
        "packets_per_s_per_viewer": grown["rtp"] / grown["time"] / viewers,
    }


def echoes(rig, effort, command, *, connections=1, channels=1):
    ends = rig.start(command, command)
    for _ in range(effort.count(connections) if connections > 1 else 1):
        rig.connect(*ends, offer={"channels": channels})
    ends[0].call("circulate", size=1000, in_flight=8)
    grown = effort.window(ends[0], ends, "messages", length=0.5)
    return {"cpu_us": grown["cpu"] / grown["messages"] * 1e6}
