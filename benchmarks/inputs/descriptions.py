"""The ways in which a description or a candidate reaches a connection."""

import math
from functools import partial
from itertools import islice
from typing import Any

import httpx
import trio

import trio_rtc
from trio_rtc import whip
from trio_rtc.testing import VirtualNetwork

from .meter import LongestStep
from .shapes import Shape, candidates


async def by_setters(net: VirtualNetwork, meter: LongestStep, shape: Shape, size: int) -> None:
    """An offer and then the same again, with a checkpoint after each call."""
    offer = trio_rtc.SessionDescription("offer", shape.write(size))
    async with trio_rtc.open_peer_connection(network=net.add_host()) as pc:
        with meter.watching():
            for _ in range(2):
                pc.set_remote_description(offer)
                await trio.lowlevel.checkpoint()
                answer = pc.create_answer()
                await trio.lowlevel.checkpoint()
                pc.set_local_description(answer)
                await trio.lowlevel.checkpoint()


async def by_negotiate(net: VirtualNetwork, meter: LongestStep, shape: Shape, size: int) -> None:
    """An offer, a changed one and some candidates, and then the answer to an offer of ours."""
    offer, answer = shape.write(size), shape.write(size, "passive")
    sent, replies = trio.open_memory_channel[dict[str, Any]](math.inf)
    incoming, received = trio.open_memory_channel[object](math.inf)

    async def next_description() -> None:
        while "description" not in await replies.receive():
            pass

    async def negotiate() -> None:
        await trio_rtc.negotiate(pc, sent.send, received.receive, polite=True)

    async with (
        trio_rtc.open_peer_connection(network=net.add_host()) as pc,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(negotiate)
        with meter.watching():
            for sdp in offer, offer.replace("o=- 1 1", "o=- 1 2"):
                await incoming.send({"description": {"type": "offer", "sdp": sdp}})
                await next_description()
            for line in islice(candidates(9999), 3):
                await incoming.send({"candidate": {"candidate": line[2:]}})
            pc.restart_ice()
            await next_description()
            await incoming.send({"description": {"type": "answer", "sdp": answer}})
            async for state in pc.watch_state():
                if state.signaling_state == "stable":
                    break
        nursery.cancel_scope.cancel()


async def by_whip(net: VirtualNetwork, meter: LongestStep, shape: Shape, size: int) -> None:
    """An offer, a PATCH that is full of candidates, one of empty sections, and a restart."""

    async def handle(request: whip.Request) -> None:
        await request.accept(partial=True)
        await trio.sleep_forever()

    trickle = "\n".join(islice(candidates(9999), size // 60))
    restart = "a=ice-ufrag:other\na=ice-pwd:" + "q" * 22
    opener = partial(trio_rtc.open_peer_connection, network=net.add_host())
    offer, headers = shape.write(size), {"Content-Type": "application/sdp", "If-Match": "*"}
    async with (
        whip.open_endpoint(handle, open_connection=opener, max_body_size=size) as endpoint,
        httpx.AsyncClient(transport=httpx.ASGITransport(endpoint), base_url="http://a") as client,
    ):
        with meter.watching():
            created = (await client.post("/", content=offer, headers=headers)).raise_for_status()
            headers["Content-Type"] = "application/trickle-ice-sdpfrag"
            for body in trickle, restart + "\nm=" * (size // 4), restart.replace("other", "third"):
                await trio.sleep(8)  # for the rate limit
                await client.patch(created.headers["location"], content=body, headers=headers)
