"""A telephone keypad: Python hears each key in the audio stream, and says so on a data channel."""

import serving

from trio_rtc.whip import Request


async def call(request: Request) -> None:
    await request.accept()
    track = await request.connection.accept_track()
    channel = await request.connection.accept_data_channel()
    async for event in track.dtmf:
        print(f"Key {event.tone} for {event.duration * 1000:.0f} ms", flush=True)
        await channel.send(event.tone)


if __name__ == "__main__":
    serving.run(serving.parser(__doc__).parse_args(), "dtmf.html", {"/call": call})
