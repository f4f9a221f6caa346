"""The same for an asyncio program. Each ``type: ignore`` marks a mistake that must be caught."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from typing import assert_type

import trio_rtc.media
from trio_rtc import aio
from trio_rtc.aio.whip import Request, open_endpoint


async def handler(request: Request) -> None:
    assert_type(request.connection, aio.PeerConnection)
    track = await request.connection.accept_track()
    async for packet in track.packets:
        assert_type(packet, trio_rtc.RtpPacket)
        track.transceiver.sender.send_rtp(packet)
    await aio.media.record_file("call.webm", audio=track)
    await trio_rtc.media.record_file("call.webm", audio=track)  # type: ignore[arg-type]


async def main() -> None:
    pc = await aio.open_peer_connection(limits=aio.Limits())
    assert_type(pc, aio.PeerConnection)
    async with pc.create_data_channel("chat") as channel:
        await channel.send(1)  # type: ignore[arg-type]
        assert_type(await asyncio.wait_for(channel.receive(), 1), str | bytes)
        async for message in channel:
            assert_type(message, str | bytes)
    async for state in pc.watch_state():
        assert_type(state, trio_rtc.PeerState)
    await aio.open_udp_mux(0)  # type: ignore[misc]
    async with AsyncExitStack() as stack, aio.open_udp_mux(0) as mux:
        opener = partial(aio.open_peer_connection, ice_options=aio.IceOptions(mux=mux))
        await stack.enter_async_context(open_endpoint(handler, open_connection=opener))
        assert_type(await stack.enter_async_context(opener()), aio.PeerConnection)
