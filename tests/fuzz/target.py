"""What a fuzz target is, and the script format in which state machines take their input."""

import contextlib
import os
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from unittest import mock

import attrs

DATA = Path(__file__).parent.parent / "data"
MAX_STEPS = 200
# More timeouts than this at one instant mean that a deadline never moves.
MAX_TURNS_AT_ONCE = 300


@attrs.frozen
class Target:
    """`run` raises only if it finds a bug. It returns whether the input got past the front door."""

    run: Callable[[bytes], bool]
    seeds: Callable[[], Iterable[bytes]]
    scripted: bool = False

    def check(self, data):
        with repeatable():
            return self.run(data)

    def make_seeds(self):
        with repeatable():
            return list(self.seeds())


@contextlib.contextmanager
def repeatable():
    """The same tags, TSNs and SSRCs in every run, so that an input can name them."""
    source = random.Random(0).randbytes
    # `secrets` draws from the second.
    with mock.patch.object(os, "urandom", source), mock.patch.object(random, "_urandom", source):
        yield


def split_steps(data):
    """A step is an operation byte, an argument byte, two bytes of length and a payload."""
    steps, at = [], 0
    while at + 4 <= len(data) and len(steps) < MAX_STEPS:
        end = at + 4 + int.from_bytes(data[at + 2 : at + 4])
        steps.append((data[at], data[at + 1], data[at + 4 : end]))
        at = end
    return steps


def join_steps(steps):
    return b"".join(bytes([op, n]) + len(payload).to_bytes(2) + payload for op, n, payload in steps)


class Machine:
    """A state machine under test. Each of `STEPS` names a method that takes `(n, payload)`.

    The script's first step is not run: its argument chooses the set-up.
    """

    STEPS = ()

    @classmethod
    def target(cls):
        return Target(cls.run_script, cls.seeds, scripted=True)

    @classmethod
    def run_script(cls, data):
        first, *steps = split_steps(data) or [(0, 0, b"")]
        machine = cls(first[1])
        for op, n, payload in steps:
            getattr(machine, cls.STEPS[op % len(cls.STEPS)])(n, payload)
            machine.settle()
        return machine.finish()

    @classmethod
    def script(cls, set_up, *steps):
        """Each step is a method's name, and optionally its argument and its payload."""
        full = ((*step, *(0, b"")[len(step) - 1 :]) for step in steps)
        return join_steps([(0, set_up, b""), *((cls.STEPS.index(s), n, p) for s, n, p in full)])


def seconds(n):
    """From under a millisecond to about a minute."""
    return n**3 / 250_000


def run_timers(deadline, turn, now, end):
    """Call `turn(now)` at each `deadline()` up to `end`, and return `end`."""
    turns = 0
    while (due := deadline()) <= end:
        turns = turns + 1 if due <= now else 0
        assert turns < MAX_TURNS_AT_ONCE, f"the deadline stays at {due}"
        now = max(now, due)
        turn(now)
    return end


def xor(data, mask):
    """Changes that still mean the same when the keys and random numbers in `data` don't."""
    size = max(len(data), len(mask))
    value = int.from_bytes(data, "little") ^ int.from_bytes(mask, "little")
    return value.to_bytes(size, "little")


def captured(name):
    """The datagrams of the captures whose file names match."""
    files = sorted(DATA.glob(f"wire/{name}.hex"))
    return [bytes.fromhex(line) for file in files for line in file.read_text().split()]


def descriptions():
    return [file.read_bytes() for file in sorted(DATA.glob("*/*.sdp"))]
