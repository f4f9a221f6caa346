"""Receive files from a browser, one per data channel, at the pace at which the disk takes them."""

import hashlib
import json
import re
from functools import partial

import serving
import trio

from trio_rtc import DataChannel
from trio_rtc.whip import Request


async def save(channel: DataChannel, path: trio.Path, max_size: int) -> str:
    """Binary messages are the file, and a text message ends it. Returns its SHA-256."""
    digest, size, whole = hashlib.sha256(), 0, False
    file = await path.open("xb")  # never overwrites
    try:
        async with file:
            while isinstance(chunk := await channel.receive(), bytes):
                if (size := size + len(chunk)) > max_size:
                    raise ValueError(f"the file is over {max_size} bytes")
                digest.update(chunk)
                await file.write(chunk)
        whole = True
    finally:
        if not whole:
            with trio.CancelScope(shield=True):
                await path.unlink()
    print(f"Saved {path} ({size} bytes)", flush=True)
    return digest.hexdigest()


async def receiver(folder: trio.Path, max_size: int, request: Request) -> None:
    await request.accept()
    while True:
        async with await request.connection.accept_data_channel() as channel:
            # The label is the peer's text, so it must not choose a folder or a hidden file.
            name = re.sub(r"[^\w.-]", "_", channel.label).lstrip(".")[-100:] or "file"
            try:
                result = {"name": name, "sha256": await save(channel, folder / name, max_size)}
            except OSError as error:
                result = {"error": f"{name}: {error.strerror}"}
            except ValueError as error:
                result = {"error": str(error)}
            await channel.send(json.dumps(result))
            # The page closes: Chromium can lose a message that a close follows at once.
            async for _ in channel:
                pass


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("--folder", type=trio.Path, default="received", help="where files go")
    parser.add_argument("--max-size", type=int, default=2**32, help="of a file, in bytes")
    args = parser.parse_args()
    trio.run(partial(args.folder.mkdir, parents=True, exist_ok=True))
    handler = partial(receiver, args.folder, args.max_size)
    serving.run(args, "file_transfer.html", {"/files": handler})
