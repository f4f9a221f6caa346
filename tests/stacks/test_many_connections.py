"""Connections that come and go leave nothing behind."""

import gc
import os
import sys

import pytest
import trio

import trio_rtc
from tests.lab.peers import task_names
from trio_rtc.testing import connect

LOOPBACK = trio_rtc.IceOptions(
    local_address_filter=lambda address: address.is_loopback and address.version == 4,
    remote_address_filter=lambda address: address.is_loopback,
)
CYCLES = 2000
WARM_UP = 200


async def cycle(index):
    async with (
        trio_rtc.open_peer_connection(ice_options=LOOPBACK) as a,
        trio_rtc.open_peer_connection(ice_options=LOOPBACK) as b,
    ):
        channel = a.create_data_channel("test")
        await connect(a, b)
        await channel.send(bytes(20_000))
        assert await (await b.accept_data_channel()).receive() == bytes(20_000)
        if index % 2:
            a.close()


def usage():
    # Trio keeps up to a thousand finished cancel scopes in its heap of deadlines.
    trio._core._run.GLOBAL_RUN_CONTEXT.runner.deadlines._prune()
    gc.collect()
    descriptors = len(os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else None
    return descriptors, len(task_names()), sys.getallocatedblocks()


@pytest.mark.slow
@pytest.mark.watchdog(400)
async def test_descriptors_tasks_and_memory_stay_flat_over_many_connections():
    for index in range(WARM_UP):
        await cycle(index)
    *before, blocks_before = usage()
    for index in range(WARM_UP, CYCLES):
        await cycle(index)
    *after, blocks_after = usage()
    assert after == before
    # A leak of one object per cycle would be twice this.
    assert blocks_after - blocks_before < (CYCLES - WARM_UP) / 2
