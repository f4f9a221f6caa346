"""IVF and Ogg Opus files as Trio channels of encoded frames. These need no FFmpeg."""

import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from typing import BinaryIO, TypeAlias, final

import attrs
import trio

from .._home import Home, at_home
from .._model.media import Codec, EncodedFrame
from .._model.plain import plain_bytes
from .._runtime.errors import ClosedError
from .._util import NoPublicConstructor
from ._errors import MediaFileError
from ._ivf import IvfMuxer, read_ivf
from ._ogg import OggMuxer, read_ogg
from ._support import Worker

_Path: TypeAlias = str | os.PathLike[str]
_Parser: TypeAlias = Callable[[BinaryIO], tuple[Codec, Iterator[EncodedFrame]]]

# One trip to the worker thread reads this much.
_BATCH_FRAMES = 64
_BATCH_SIZE = 262_144


@final
@at_home()
class FrameReader(trio.abc.ReceiveChannel[EncodedFrame], metaclass=NoPublicConstructor):
    """A file's frames, as fast as they are asked for. `play_frames` gives them their pace."""

    def __init__(self, path: _Path, parse: _Parser, home: Home) -> None:
        self._home = home
        self._name = os.fspath(path)
        with ExitStack() as on_error:
            self._file = on_error.enter_context(open(path, "rb"))
            try:
                self._codec, self._source = parse(self._file)
            except MediaFileError as error:
                raise self._named(error) from None
            on_error.pop_all()
        self._frames: deque[EncodedFrame] = deque()
        self._error: MediaFileError | OSError | None = None
        self._worker = Worker()
        self._turn = trio.StrictFIFOLock()
        self._closed = False

    @property
    def codec(self) -> Codec:
        """The codec of the file's frames."""
        return self._codec

    async def receive(self) -> EncodedFrame:
        """The next frame. After the last good one of a bad file, raises `MediaFileError`."""
        async with self._turn:
            if not self._frames and not self._closed:
                await self._worker.run(self._read_batch)
            if self._closed:
                raise ClosedError("the reader is closed")
            if self._frames:
                return self._frames.popleft()
            raise self._error or trio.EndOfChannel

    async def aclose(self) -> None:
        """Close the file."""
        self._closed = True
        await self._worker.clean_up(self._file.close)
        await trio.lowlevel.checkpoint()

    def _named(self, error: MediaFileError) -> MediaFileError:
        return MediaFileError(f"can't read {self._name!r}: {error}")

    def _read_batch(self) -> None:
        size = 0
        try:
            for frame in self._source:
                self._frames.append(frame)
                size += len(frame.data)
                if size >= _BATCH_SIZE or len(self._frames) >= _BATCH_FRAMES:
                    return
        except MediaFileError as error:
            self._error = self._named(error)
        except OSError as error:
            self._error = error


@final
@at_home()
class FrameWriter(trio.abc.SendChannel[EncodedFrame], metaclass=NoPublicConstructor):
    """Writes frames to a file, which is valid however the block is left."""

    def __init__(self, path: _Path, muxer: type[IvfMuxer | OggMuxer], home: Home) -> None:
        self._home = home
        with ExitStack() as on_error:
            self._file = on_error.enter_context(open(path, "wb"))
            self._muxer = muxer(self._file)
            on_error.pop_all()
        self._worker = Worker()
        self._skipped = 0
        self._closed = False

    @property
    def frames_skipped(self) -> int:
        """Frames left out because they could not be decoded, or changed to another codec."""
        return self._skipped

    async def send(self, value: EncodedFrame) -> None:
        """Write a frame. Raises `ValueError` if the file can't begin with its codec."""
        if self._closed:
            raise ClosedError("the writer is closed")
        if value.codec is None:
            raise ValueError("a frame needs a codec to be written to a file")
        frame = attrs.evolve(value, data=plain_bytes("data", value.data))
        if not await self._worker.run(self._muxer.write, frame, value.codec):
            self._skipped += 1

    async def aclose(self) -> None:
        """Finish the file and close it, even if cancelled."""
        self._closed = True
        await self._worker.clean_up(self._finish)
        await trio.lowlevel.checkpoint()

    def _finish(self) -> None:
        if not self._file.closed:
            with self._file:
                self._muxer.finish()


@asynccontextmanager
async def _open_reader(path: _Path, parse: _Parser) -> AsyncIterator[FrameReader]:
    async with await Worker().run(FrameReader._create, path, parse, Home()) as reader:
        yield reader


@asynccontextmanager
async def _open_writer(path: _Path, muxer: type[IvfMuxer | OggMuxer]) -> AsyncIterator[FrameWriter]:
    async with await Worker().run(FrameWriter._create, path, muxer, Home()) as writer:
        yield writer


def open_ivf_reader(path: _Path, /) -> AbstractAsyncContextManager[FrameReader]:
    """Read VP8, VP9, AV1 or H.264 from an IVF file. Another kind raises `MediaFileError`."""
    return _open_reader(path, read_ivf)


def open_ogg_reader(path: _Path, /) -> AbstractAsyncContextManager[FrameReader]:
    """Read mono or stereo Opus from an Ogg file. Another kind raises `MediaFileError`."""
    return _open_reader(path, read_ogg)


def open_ivf_writer(path: _Path, /) -> AbstractAsyncContextManager[FrameWriter]:
    """Write VP8, VP9, AV1 or H.264 to an IVF file, replacing it.

    The file begins at a keyframe, and after a gap it resumes at the next one.
    """
    return _open_writer(path, IvfMuxer)


def open_ogg_writer(path: _Path, /) -> AbstractAsyncContextManager[FrameWriter]:
    """Write Opus to an Ogg file, replacing it. Losses and pauses keep their length."""
    return _open_writer(path, OggMuxer)
