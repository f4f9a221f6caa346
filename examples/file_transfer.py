"""Receive files from a browser, one per data channel, at the pace at which the disk takes them."""

import hashlib
import json
import os
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path

import serving
import trio
from file_names import give_name

from trio_rtc import DataChannel, PeerClosedError
from trio_rtc.whip import Request


async def save(channel: DataChannel, folder: trio.Path, max_size: int) -> dict[str, str]:
    """The label is the name, binary messages are the file, and a text message ends it."""
    digest, size = hashlib.sha256(), 0
    part = folder / f".{secrets.token_hex(8)}.part"  # It gets its name only when it is whole.
    try:
        async with await part.open("xb") as file:
            while isinstance(chunk := await channel.receive(), bytes):
                if (size := size + len(chunk)) > max_size:
                    raise ValueError(f"the file is over {max_size} bytes")
                digest.update(chunk)
                await file.write(chunk)
            await file.flush()
            await trio.to_thread.run_sync(os.fsync, file.fileno())
        path = await trio.to_thread.run_sync(give_name, Path(part), channel.label)
    except OSError as error:
        return {"error": f"the server could not write it: {error.strerror}"}
    except ValueError as error:
        return {"error": str(error)}
    finally:
        with trio.CancelScope(shield=True), suppress(OSError):
            await part.unlink()
    print(f"Saved {path} ({size} bytes)", flush=True)
    return {"name": path.name, "sha256": digest.hexdigest()}


async def receiver(folder: trio.Path, max_size: int, request: Request) -> None:
    await request.accept()
    while True:
        async with await request.connection.accept_data_channel() as channel:
            with suppress(trio.EndOfChannel, PeerClosedError):  # The page gave this file up.
                await channel.send(json.dumps(await save(channel, folder, max_size)))
                # The page closes: Chromium can lose a message that a close follows at once.
                async for _ in channel:
                    pass


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("--folder", type=trio.Path, default="received", help="where files go")
    parser.add_argument("--max-size", type=int, default=2**32, help="of a file, in bytes")
    args = parser.parse_args()
    try:
        Path(args.folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"can't use the folder {args.folder}: {error.strerror}")
    handler = partial(receiver, args.folder, args.max_size)
    serving.run(args, "file_transfer.html", {"/files": handler})
