"""The trio_rtc relay. The first offer is the publisher's, and the rest are viewers'."""

import sys
from contextlib import AsyncExitStack

import trio

import trio_rtc
from trio_rtc import sfu
from trio_rtc._runtime.net.real import without_offload

from ..commands import read_command, reply


async def serve(network):
    publication = None
    async with sfu.open_router() as router, AsyncExitStack() as stack:
        reply()
        while command := await trio.to_thread.run_sync(read_command):
            pc = await stack.enter_async_context(trio_rtc.open_peer_connection(network=network))
            pc.set_remote_description(trio_rtc.SessionDescription("offer", command["sdp"]))
            if publication is not None:
                router.subscribe(publication, pc.add_track("video"))
            pc.set_local_description()
            publication = publication or router.publish(await pc.accept_track())
            reply(sdp=(await pc.wait_gathering_complete()).sdp)


if __name__ == "__main__":
    trio.run(serve, without_offload() if "--no-offload" in sys.argv else None)
