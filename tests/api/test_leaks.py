"""Connections that come and go leave nothing behind."""

import gc
import os
import sys
import types

import pytest
import trio

import trio_rtc
from trio_rtc.testing import connect

from ..lab.peers import open_connected_pair, task_names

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


def reachable_from(root):
    """What the library's own objects hold, short of code, Trio, the network and the trace."""
    skipped = "trio.", "trio_rtc.testing", "logging", "trio_rtc._engine.trace.events"
    found, stack = {}, [root]
    while stack:
        item = stack.pop()
        module = type(item).__module__
        if id(item) in found or module.startswith(skipped):
            continue
        if isinstance(item, types.FunctionType):
            stack += item.__closure__ or ()
        elif not isinstance(item, type | types.ModuleType):
            found[id(item)] = item
            stack += gc.get_referents(item)
    return list(found.values())


def key_holders(objects):
    return {
        type(item).__name__
        for item in objects
        if type(item).__module__.startswith("cryptography") or type(item).__name__ == "SrtpKeys"
    }


async def test_a_closed_connection_that_is_kept_holds_no_buffers_or_keys(net):
    async with open_connected_pair(net) as pair:
        senders = [pair.a.add_track("video"), pair.b.add_track("video")]
        await connect(pair.a, pair.b)
        for index in range(100):
            for sender in senders:
                sender.send_rtp(
                    trio_rtc.RtpPacket(payload=os.urandom(1000), sequence_number=index, timestamp=0)
                )
            await pair.channel_b.send(os.urandom(5000))
        await trio.sleep(1)
        net.set_link(pair.host_b, loss=1)
        for _ in range(100):
            await pair.channel_a.send(os.urandom(5000))
        kept = (pair.a, pair.channel_a, pair.a.transceivers[0].remote_track)

        def held():
            objects = reachable_from(kept)
            buffers = [len(item) for item in objects if isinstance(item, bytes | bytearray)]
            return sum(buffers), key_holders(objects)

        size, keys = held()
        assert size > 1_000_000 and keys
        pair.a.close()
    size, keys = held()
    assert size < 1000 and not keys
    assert pair.a.get_stats().data_channels[0].messages_sent == 100
