"""trio_rtc as the speaker or the listener of several calls. `calls` has the commands."""

import time

import trio

import trio_rtc
from trio_rtc import media

from ..commands import read_command, reply
from .sound import Ear, Speech, microphone


async def hold_connection(task_status: trio.TaskStatus[trio_rtc.PeerConnection]) -> None:
    async with trio_rtc.open_peer_connection() as pc:
        task_status.started(pc)
        await trio.sleep_forever()


async def describe(pc: trio_rtc.PeerConnection) -> str:
    pc.set_local_description()
    return (await pc.wait_gathering_complete()).sdp


async def speak(sender: trio_rtc.RtpSender, speech: Speech, start: float) -> None:
    async with media.open_audio_encoder(sender) as encoder:
        for due, frame in microphone(speech, start):
            await trio.sleep(max(0, due - time.monotonic()))
            await encoder.send(frame)


async def listen(pc: trio_rtc.PeerConnection, ear: Ear) -> None:
    async with media.open_audio_decoder(await pc.accept_track()) as decoder:
        async for frame in decoder:
            ear.hear(frame)


async def main() -> None:
    senders: list[trio_rtc.RtpSender] = []
    ears: list[Ear] = []
    async with trio.open_nursery() as nursery:
        reply()
        while command := await trio.to_thread.run_sync(read_command):
            match command:
                case {"op": "offer"}:
                    pc = await nursery.start(hold_connection)
                    senders.append(pc.add_track("audio"))
                    reply(sdp=await describe(pc))
                case {"op": "answer", "sdp": sdp}:
                    pc = await nursery.start(hold_connection)
                    pc.set_remote_description(trio_rtc.SessionDescription("offer", sdp))
                    ears.append(Ear())
                    nursery.start_soon(listen, pc, ears[-1])
                    reply(sdp=await describe(pc))
                case {"op": "accept", "sdp": sdp}:
                    pc.set_remote_description(trio_rtc.SessionDescription("answer", sdp))
                    await senders[-1].wait_ready()
                    reply()
                case {"op": "speak", "file": file, "starts": starts}:
                    speech = Speech.load(file)
                    for sender, start in zip(senders, starts, strict=True):
                        nursery.start_soon(speak, sender, speech, start)
                    reply()
                case {"op": "save", "files": files}:
                    for ear, file in zip(ears, files, strict=True):
                        ear.save(file)
                    reply()
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
