"""The callers, run as a program.

offer               -> {sdp}               A new call.
accept {sdp}        -> {}                  Replies when that call has connected.
speak {seconds}     -> {}                  Every caller starts, and speaks for so long.
check {start, end}  -> {received, voiced}  Counts of the packets that came between those times.
"""

import gc
import random
import time
from contextlib import AsyncExitStack

import trio

import trio_rtc

from ..commands import read_command, reply
from . import voice
from .timing import PACKET_TICKS, PACKET_TIME


class Caller:
    def __init__(self, pc: trio_rtc.PeerConnection, seed: int) -> None:
        self._pc = pc
        self._sender = pc.add_track("audio")
        chance = random.Random(seed)
        self.phase = chance.uniform(0, PACKET_TIME)
        self._skipped = chance.randrange(len(voice.packets()))
        self._heard: list[tuple[float, bytes]] = []

    async def offer(self) -> str:
        self._pc.set_local_description()
        return (await self._pc.wait_gathering_complete()).sdp

    async def accept(self, sdp: str) -> None:
        self._pc.set_remote_description(trio_rtc.SessionDescription("answer", sdp))
        await self._sender.wait_ready()

    def say(self, number: int) -> None:
        packets = voice.packets()
        data = packets[(self._skipped + number) % len(packets)]
        self._sender.send_frame(trio_rtc.EncodedFrame(data=data, timestamp=number * PACKET_TICKS))

    async def listen(self) -> None:
        async for frame in (await self._pc.accept_track()).frames:
            self._heard.append((time.time(), frame.data))

    def find_voice(self, start: float, end: float) -> list[bool]:
        # The decoder needs the earlier packets too.
        payloads = [data for at, data in self._heard if at < end]
        return voice.find_voice(payloads)[sum(at < start for at, _ in self._heard) :]


async def speak(callers: list[Caller], seconds: float) -> None:
    """One task serves all the callers. That leaves more of their core free than a task for each."""
    start, in_order = trio.current_time(), sorted(callers, key=lambda caller: caller.phase)
    for number in range(round(seconds / PACKET_TIME)):
        await trio.lowlevel.checkpoint()
        for caller in in_order:
            if (due := start + number * PACKET_TIME + caller.phase) > trio.current_time():
                await trio.sleep_until(due)
            caller.say(number)


async def main() -> None:
    callers: list[Caller] = []
    async with AsyncExitStack() as connections:
        reply()
        while (command := await trio.to_thread.run_sync(read_command))["op"] != "speak":
            if command["op"] == "offer":
                pc = await connections.enter_async_context(trio_rtc.open_peer_connection())
                callers.append(Caller(pc, seed=len(callers)))
                reply(sdp=await callers[-1].offer())
            else:
                await callers[-1].accept(command["sdp"])
                reply()
        gc.disable()  # a full collection would hold up every caller
        async with trio.open_nursery() as nursery:
            nursery.start_soon(speak, callers, command["seconds"])
            for caller in callers:
                nursery.start_soon(caller.listen)
            reply()
            command = await trio.to_thread.run_sync(read_command)
            nursery.cancel_scope.cancel()
    found = [caller.find_voice(command["start"], command["end"]) for caller in callers]
    reply(received=sum(map(len, found)), voiced=sum(map(sum, found)))


if __name__ == "__main__":
    voice.packets()
    trio.run(main)
