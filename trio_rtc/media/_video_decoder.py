"""A remote track's pictures as PyAV frames."""

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, final

import attrs
import trio

from .._home import Home, at_home
from .._log import about
from .._model.errors import RtcError
from .._model.media import EncodedFrame
from .._proto.payload.formats import format_class
from .._runtime.errors import ClosedError
from .._runtime.lifetime import Background, Lifetime
from .._util import NoPublicConstructor
from ._support import Worker, check_track, choose_rid, require_av

if TYPE_CHECKING:
    import av

    from .._api.remote_track import RemoteTrack
    from ._ffmpeg.decoding import VideoDecoding

MAX_VIDEO_BACKLOG = 60  # frames: a decoder that is this far behind starts again at a keyframe


def _needs_nothing_earlier(frame: EncodedFrame) -> bool:
    """Whether neither this frame nor any after it refers to one before."""
    form = format_class(frame.codec) if frame.keyframe and frame.codec else None
    return form is not None and not form.is_open(frame.data)


class _NewestPicture:
    """Decodes a video track in the background, and keeps only the newest picture.

    Frames depend on those before them, so they must be decoded even while nobody is reading. One
    task collects frames into a backlog and another decodes it. A keyframe makes the backlog
    unnecessary, and replaces it.
    """

    def __init__(
        self,
        track: "RemoteTrack",
        rid: str | None,
        decoding: "VideoDecoding",
        scope: trio.CancelScope,
    ) -> None:
        self._track = track
        self._source = track.frames
        self._rid = rid
        self._decoding = decoding
        self._scope = scope
        self._backlog: list[EncodedFrame] = []
        self._overflowed = False
        self._track_ending: Exception | None = None
        self._has_work = trio.Event()
        self._readers = trio.lowlevel.ParkingLot()
        self._picture: av.VideoFrame | None = None
        self._last_pictures: list[av.VideoFrame] = []  # held for reordering until the track ended
        self._ending: Exception | None = None

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._collect)
            with about(self._track._home.journal):
                await self._decode()

    async def take(self) -> "av.VideoFrame":
        await trio.lowlevel.checkpoint()
        while self._picture is None:
            if self._last_pictures:
                return self._last_pictures.pop(0)
            if self._ending is not None:
                raise copy.copy(self._ending)
            await self._readers.park()
        picture, self._picture = self._picture, None
        return picture

    def close(self) -> None:
        self._scope.cancel()
        self._last_pictures = []
        self._picture, self._ending = None, ClosedError("the decoder is closed")
        self._readers.unpark_all()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    async def _collect(self) -> None:
        try:
            while True:
                frame = await self._source.receive()
                if self._rid is not None and frame.rid != self._rid:
                    continue
                if len(self._backlog) >= MAX_VIDEO_BACKLOG or _needs_nothing_earlier(frame):
                    self._overflowed = self._overflowed or len(self._backlog) >= MAX_VIDEO_BACKLOG
                    self._backlog.clear()
                if self._overflowed and frame.keyframe:
                    self._overflowed, frame = False, attrs.evolve(frame, follows_gap=True)
                if self._overflowed:
                    self._track.request_keyframe(rid=self._rid)
                else:
                    self._backlog.append(frame)
                    self._has_work.set()
        except (trio.EndOfChannel, RtcError) as ending:
            self._track_ending = ending
            self._has_work.set()

    async def _decode(self) -> None:
        worker = Worker()
        while self._backlog or self._track_ending is None:
            if not self._backlog:
                self._has_work = trio.Event()
                await self._has_work.wait()
                continue
            # A first keyframe may come together with the next frame, and its picture is awaited.
            count = 1 if self._decoding.needs_keyframe and self._backlog[0].keyframe else None
            frames = self._backlog[:count]
            del self._backlog[:count]
            picture = await worker.run(self._decoding.decode_newest, frames)
            await trio.lowlevel.checkpoint_if_cancelled()
            if picture is not None:
                self._picture = picture
                self._readers.unpark_all()
            if self._decoding.needs_keyframe:
                self._track.request_keyframe(rid=self._rid)
        held = await worker.run(self._decoding.drain)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._last_pictures = held
        self._ending = self._ending or self._track_ending
        self._readers.unpark_all()


@final
@at_home()
class VideoDecoder(trio.abc.ReceiveChannel["av.VideoFrame"], metaclass=NoPublicConstructor):
    """A track's pictures. A reader that is slower than the camera skips to the newest."""

    def __init__(self, newest: _NewestPicture) -> None:
        self._home = Home()
        self._newest = newest

    async def receive(self) -> "av.VideoFrame":
        """The newest picture not yet returned. It ends, or raises, as the track's channels do."""
        return await self._newest.take()

    async def aclose(self) -> None:
        """Stop decoding. The track stays open."""
        await self._newest.aclose()


@asynccontextmanager
async def open_video_decoder(
    track: "RemoteTrack", /, *, rid: str | None = None
) -> AsyncIterator[VideoDecoder]:
    """Decode a video track, asking for keyframes as needed. Needs the extra ``av``.

    Of a simulcast track it decodes the layer ``rid``, by default the first.
    """
    check_track(track, "video")
    layer = choose_rid(track, rid)
    await require_av("._ffmpeg.decoding")
    from ._ffmpeg.decoding import VideoDecoding

    def build(scope: trio.CancelScope) -> tuple[_NewestPicture, Background]:
        newest = _NewestPicture(track, layer, VideoDecoding(), scope)
        return newest, newest.run

    async with Lifetime(build) as newest:
        yield VideoDecoder._create(newest)
