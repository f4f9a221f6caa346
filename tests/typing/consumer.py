"""A user's program, which `nox -s trio-typing` type-checks against the built wheel."""

from typing import assert_type

import trio

import trio_rtc
from trio_rtc.testing import connect, open_virtual_network


async def echo(channel: trio.abc.Channel[str | bytes]) -> None:
    async for message in channel:
        await channel.send(message)


async def forward(track: trio_rtc.RemoteTrack, sender: trio_rtc.RtpSender) -> None:
    async for packet in track.packets:
        assert_type(packet, trio_rtc.RtpPacket)
        sender.send_rtp(packet)


async def main() -> None:
    async with (
        open_virtual_network() as network,
        trio_rtc.open_peer_connection(network=network.add_host()) as caller,
        trio_rtc.open_peer_connection(network=network.add_host()) as callee,
        trio.open_nursery() as nursery,
    ):
        channel = caller.create_data_channel("chat")
        await connect(caller, callee)
        nursery.start_soon(echo, await callee.accept_data_channel())
        async with channel:
            await channel.send("hello")
            assert_type(await channel.receive(), str | bytes)
        async for state in caller.watch_state():
            assert_type(state, trio_rtc.PeerState)
            break
        assert_type(caller.get_stats().ice.packets_sent, int)


if __name__ == "__main__":
    trio.run(main)
