"""A connection that has closed lets go of what it held."""

import gc
import os
import types

import trio

import trio_rtc
from trio_rtc.testing import connect

from ..lab.peers import open_connected_pair


def reachable_from(root):
    """What the library's own objects hold, short of code, Trio, the network and the trace."""
    skipped = "trio.", "trio_rtc.testing", "logging"
    found, stack = {}, [root]
    while stack:
        item = stack.pop()
        module = type(item).__module__
        if id(item) in found or module.startswith(skipped) or module.endswith("trace.events"):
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
