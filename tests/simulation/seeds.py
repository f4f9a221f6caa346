"""Turns a seed into one run of one scenario."""

import logging
import random
from contextlib import contextmanager

import trio

from trio_rtc.testing import open_virtual_network

from ..lab import hooks
from ..lab.peers import task_names
from .call import Call
from .chance import seeded
from .clock import Clock
from .life import Life
from .room import Room
from .stage import Stage

LONGEST_RUN = 3600  # virtual seconds; a scenario that needs more is stuck
SCENARIOS = (Life, Call, Life, Room, Call)
TICKS = (0, 0.001, 0.004)


def scenario_of(seed):
    return SCENARIOS[seed % len(SCENARIOS)]


async def perform(seed, stage):
    tasks_before = task_names()
    with trio.fail_after(LONGEST_RUN):
        async with open_virtual_network(seed=seed) as stage.net:
            with hooks.tap(stage.net, stage.watch_packet):
                async with trio.open_nursery() as stage.nursery:
                    await scenario_of(seed)(stage).run()
                    for process in stage.processes:
                        process.leave.set()
                await trio.sleep(60)  # Whatever is left over has time to send.
    assert task_names() == tasks_before, f"tasks are left: {task_names()}"


@contextmanager
def warnings_noted(stage):
    """The library's warnings join the list of steps, and go nowhere else."""
    logger, handler = logging.getLogger("trio_rtc"), logging.Handler(logging.WARNING)
    handler.emit = lambda record: stage.note(f"  warning: {record.getMessage()}")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def simulate(seed):
    """Run one seed and return its `Stage`. A failure carries the steps so far."""
    rng = random.Random(seed)
    stage = Stage(rng, Clock(rng.choice(TICKS)))
    try:
        with seeded(seed, stage.clock), warnings_noted(stage):
            trio.run(perform, seed, stage, clock=stage.clock)
        stage.check_end()
    except BaseException as error:
        stage.note("the end")
        error.add_note("\n".join([f"replay with: nox -s simulate -- --seed {seed}", *stage.log]))
        raise
    return stage
