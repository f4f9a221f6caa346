"""Connect peers over loopback, move a file and some audio, then change peer."""

import argparse
import hashlib
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path

import trio

from .. import (
    Codec,
    DataChannel,
    EncodedFrame,
    IceOptions,
    PeerConnection,
    RtcError,
    RtpSender,
    open_peer_connection,
)
from ..testing import connect

_LOOPBACK = IceOptions(
    local_address_filter=lambda address: address.is_loopback and address.version == 4,
    remote_address_filter=lambda address: address.is_loopback,
)
_MESSAGE_SIZE = 64 * 1024
_READ_SIZE = 16 * _MESSAGE_SIZE
_BAR_WIDTH = 30
_PCMU = Codec("audio/PCMU", 8000)
_AUDIO_FRAMES = 10
_FRAME_TIME = 0.02
_TONE = bytes([0x20] * 10 + [0xA0] * 10) * 8  # one frame of a 400 Hz square wave in mu-law
_STEP_TIMEOUT = 20


class _DemoError(Exception):
    """The demo's own check failed."""


def _megabytes(text: str) -> int:
    value = float(text)
    if not 0 <= value < 1e6:
        raise argparse.ArgumentTypeError("give a number from 0 to a million")
    return round(value * 1e6)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("file", nargs="?", type=Path, help="the file to move; nothing is written")
    source.add_argument(
        "--megabytes",
        type=_megabytes,
        default="50",
        dest="size",
        metavar="N",
        help="with no file, move this many generated megabytes (default: %(default)s)",
    )


async def run(args: argparse.Namespace) -> int:
    if args.file is None:
        return await _report(_generator(args.size), args.size)
    try:
        file = await trio.open_file(args.file, "rb")
    except OSError as error:
        print(f"trio-rtc demo: can't read {args.file}: {error.strerror}", file=sys.stderr)
        return 1
    async with file:
        size = (await trio.Path(args.file).stat()).st_size
        return await _report(file.wrapped.read, size)


def _generator(size: int) -> Callable[[int], bytes]:
    def read(wanted: int) -> bytes:
        nonlocal size
        data = random.randbytes(min(wanted, size))
        size -= len(data)
        return data

    return read


async def _report(read: Callable[[int], bytes], size: int) -> int:
    status = 0
    try:
        await _demonstrate(read, size)
    except* (RtcError, _DemoError, OSError, trio.TooSlowError) as group:
        error = group.exceptions[0]
        print(f"trio-rtc demo: {str(error) or 'a step timed out'}", file=sys.stderr)
        status = 1
    return status


async def _demonstrate(read: Callable[[int], bytes], size: int) -> None:
    async with (
        open_peer_connection(ice_options=_LOOPBACK, codecs=[_PCMU]) as alice,
        open_peer_connection(ice_options=_LOOPBACK) as bob,
        open_peer_connection(ice_options=_LOOPBACK) as carol,
    ):
        channel = alice.create_data_channel("file")
        microphone = alice.add_track("audio")
        await _connect(alice, bob, "Alice and Bob are connected")
        await _move_file(channel, await bob.accept_data_channel(), read, size)
        await _play(microphone, bob, "Bob")

        bob.close()
        with trio.fail_after(_STEP_TIMEOUT):
            ending = await alice.wait_ended()
        print(f"Bob closed. Alice's session ended as {ending!r}; her ICE is {alice.ice_state!r}.")

        alice.restart_ice()
        channel = alice.create_data_channel("chat")
        await _connect(alice, carol, "Carol took over, on the same connection of Alice's")
        await channel.send("Hello, Carol")
        print(f"Carol received {await (await carol.accept_data_channel()).receive()!r}.")
        await _play(microphone, carol, "Carol")
    print(f"Bob's connection is {bob.connection_state!r}, and its stats are still readable:")
    print(json.dumps(bob.get_stats().to_dict(), indent=2))


async def _connect(offerer: PeerConnection, answerer: PeerConnection, news: str) -> None:
    with trio.fail_after(_STEP_TIMEOUT):
        await connect(offerer, answerer)
    dtls = offerer.get_stats().dtls
    print(f"{news}: UDP on loopback, DTLS {dtls.version}, {dtls.key_exchange}.")


async def _move_file(
    near: DataChannel, far: DataChannel, read: Callable[[int], bytes], size: int
) -> None:
    sent, received = hashlib.sha256(), hashlib.sha256()

    async def send() -> None:
        async with near:
            while block := await trio.to_thread.run_sync(read, _READ_SIZE):
                sent.update(block)
                for start in range(0, len(block), _MESSAGE_SIZE):
                    await near.send(block[start : start + _MESSAGE_SIZE])

    bar = _ProgressBar(size)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send)
        async for message in far:
            assert isinstance(message, bytes)
            received.update(message)
            bar.advance(len(message))
    bar.finish()
    if not far.closed_cleanly or sent.digest() != received.digest():
        raise _DemoError("the file did not arrive intact")
    print(f"Verified: both ends have SHA-256 {received.hexdigest()}.")


async def _play(sender: RtpSender, listener: PeerConnection, name: str) -> None:
    with trio.fail_after(_STEP_TIMEOUT):
        await sender.wait_ready()
        frames = (await listener.accept_track()).frames
        for index in range(_AUDIO_FRAMES):
            sender.send_frame(EncodedFrame(data=_TONE, timestamp=index * len(_TONE)))
            await trio.sleep(_FRAME_TIME)
        heard = [(await frames.receive()).data for _ in range(_AUDIO_FRAMES)]
    if heard != [_TONE] * _AUDIO_FRAMES:
        raise _DemoError("the audio did not arrive intact")
    print(f"{name} received {len(heard)} frames of G.711 audio over SRTP.")


class _ProgressBar:
    """Redraws itself on a terminal. Elsewhere only its last state is printed."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._started = self._drawn = trio.current_time()

    def advance(self, count: int) -> None:
        self._done += count
        if trio.current_time() - self._drawn > 0.05 and sys.stdout.isatty():
            self._drawn = trio.current_time()
            print(self._line(), end="\r", flush=True)

    def finish(self) -> None:
        self._total = self._done  # a pipe has no size, and a file can grow
        print(self._line())

    def _line(self) -> str:
        share = min(1.0, self._done / self._total) if self._total else 1.0
        bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
        rate = self._done * 8 / 1e6 / max(trio.current_time() - self._started, 1e-6)
        return f"[{bar}] {share:4.0%} {self._done / 1e6:7.1f} MB {rate:6.0f} Mbit/s"
