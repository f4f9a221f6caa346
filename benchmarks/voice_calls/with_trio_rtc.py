"""The trio_rtc server, on default settings. It answers each offer, and echoes the caller."""

from types import ModuleType

import trio

import trio_rtc.media

from ..commands import read_command, reply


async def echo(offer: str, rtc: ModuleType = trio_rtc) -> None:
    media = rtc.media
    async with rtc.open_peer_connection() as pc:
        pc.set_remote_description(rtc.SessionDescription("offer", offer))
        sender = pc.add_track("audio")
        pc.set_local_description()
        reply(sdp=(await pc.wait_gathering_complete()).sdp)
        async with (
            media.open_audio_decoder(await pc.accept_track(), sample_rate=16_000) as decoder,
            media.open_audio_encoder(sender) as encoder,
        ):
            async for frame in decoder:
                await encoder.send(frame)


async def serve() -> None:
    async with trio.open_nursery() as nursery:
        reply()
        while command := await trio.to_thread.run_sync(read_command):
            nursery.start_soon(echo, command["sdp"])
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(serve)
