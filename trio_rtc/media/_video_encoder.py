"""Pictures into a sender."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, final

import attrs
import trio

from .._home import Home, at_home
from .._model.plain import plain_bound
from .._runtime.errors import ClosedError
from .._runtime.lifetime import Background, Lifetime
from .._util import NoPublicConstructor
from ._picture_clock import PictureClock
from ._support import Worker, check_sender, require_av, run_together

if TYPE_CHECKING:
    import av
    import numpy
    from numpy.typing import NDArray

    from .._api.local_source import LocalSource
    from .._api.sender import RtpSender
    from .._model.media import Codec
    from ._ffmpeg.layers import LayeredEncoding, LayerOrder

# If the peer is owed a picture and no new one comes this soon, the last one is encoded again.
_STILL_TIME = 0.2
_MAX_BACKLOG = 0.25  # seconds in the pacer, beyond which pictures are dropped
_MIN_WAIT = 0.005
# The encoder is told to hurry once this share of about the last 50 pictures came too late.
_HURRYING_LATENESS, _LATENESS_WEIGHT = 0.15, 1 / 50


class _PictureFeed:
    """Encodes or drops each picture as it comes, and listens for keyframe requests meanwhile."""

    def __init__(
        self,
        sender: "RtpSender | LocalSource",
        encoding: "LayeredEncoding",
        max_bitrate: int,
        worker: Worker,
        scope: trio.CancelScope,
    ) -> None:
        self._sender = sender
        self._encoding = encoding
        self._max_bitrate = max_bitrate
        layers = sender._sender.simulcast
        self._rids: tuple[str | None, ...] = (None,) if layers is None else layers.rids
        self._scope = scope
        self._worker = worker
        self._clock = PictureClock()
        self._turn = trio.StrictFIFOLock()
        self._owing = trio.lowlevel.ParkingLot()
        self._latest: av.VideoFrame | None = None
        self._pictures = 0
        self._lateness = 0.0
        self._was_dropped = False  # the latest picture
        self._keyframes: set[str | None] = set()  # the layers that are owed one
        self._closed: str | None = None

    async def add(self, picture: object) -> None:
        from ._ffmpeg.pictures import as_frame

        frame = as_frame(picture)
        async with self._turn:
            self._check_open()
            self._pictures += 1
            await self._offer(frame, frame.time)

    def close(self, reason: str = "the encoder is closed") -> None:
        if self._closed is None:
            self._closed = reason
            self._sender._sender.set_source_limit(None)
        self._latest = None
        self._scope.cancel()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    async def run(self) -> None:
        try:
            await self._sender.wait_ready()
            # A picture that was sent before the sender was ready never reached the peer.
            self._keyframes = set() if self._latest is None else set(self._rids)
            listeners = (partial(self._take_requests, rid) for rid in self._rids)
            await run_together(*listeners, self._repeat_when_still)
        except (ClosedError, ValueError) as error:  # ValueError: no encoder could be opened
            self.close(str(error))

    def choose_codec(self) -> "Codec | None":
        codec = self._sender.codec
        return codec and self._encoding.choose_codec([codec, *self._sender.codecs])

    def _check_open(self) -> None:
        if self._closed is not None:
            raise ClosedError(self._closed)

    async def _take_requests(self, rid: str | None) -> None:
        while True:
            await self._sender.wait_keyframe_request(rid=rid)
            self._keyframes.add(rid)
            self._owing.unpark_all()

    def _owed(self) -> "av.VideoFrame | None":
        return self._latest if self._keyframes or self._was_dropped else None

    async def _repeat_when_still(self) -> None:
        while True:
            while self._owed() is None:
                await self._owing.park()
            pictures = self._pictures
            await trio.sleep(_STILL_TIME)
            async with self._turn:
                if pictures == self._pictures and (frame := self._owed()) is not None:
                    await self._offer(frame, None)

    async def _offer(self, frame: "av.VideoFrame", own_time: float | None) -> None:
        sent = await self._encode(frame, own_time)
        if self._closed is None:
            self._latest, self._was_dropped = frame, not sent
            if self._owed() is not None:
                self._owing.unpark_all()

    async def _encode(self, frame: "av.VideoFrame", own_time: float | None) -> bool:
        """False if the picture was dropped."""
        codec = self.choose_codec()
        if codec is None:
            return False
        moment = self._clock.place(own_time, given_at := trio.current_time())
        if self._is_late() or not await self._has_room():
            return False
        orders = self._order_layers(frame.width * frame.height)
        self._keyframes &= orders.keys()
        began, really_began = trio.current_time(), perf_counter()
        frames, whole = await self._worker.run(
            self._encoding.encode, frame, moment, codec, orders, frozenset(self._keyframes)
        )
        # A virtual clock may jump while a thread works, or stand still.
        self._clock.note_work(min(trio.current_time() - began, perf_counter() - really_began))
        for encoded in frames:
            if encoded.keyframe:
                self._keyframes.discard(encoded.rid)
            age = moment.time - encoded.timestamp / codec.clock_rate  # in the encoder's own queue
            self._sender.send_frame(attrs.evolve(encoded, captured_at=given_at - age))
        return whole

    def _order_layers(self, pixels: int) -> "dict[str | None, LayerOrder]":
        from ._ffmpeg.layers import Ladder, LayerOrder

        sender = self._sender._sender
        layers, bitrate = sender.simulcast, sender.target_bitrate
        if layers is None:
            return {None: LayerOrder(1.0, bitrate)}
        rids = layers.rids[:1] if layers.declined else layers.rids  # Then it has the full size.
        ladder = Ladder(rids, sender.rids, pixels, self._max_bitrate)
        return ladder.split(bitrate, layers.fit(ladder.needs(), trio.current_time()))

    def _is_late(self) -> bool:
        self._lateness += (self._clock.is_behind - self._lateness) * _LATENESS_WEIGHT
        if self._lateness > _HURRYING_LATENESS:
            self._encoding.hurried = True
        return self._clock.is_behind

    async def _has_room(self) -> bool:
        """Whether the pacer can take a frame. A picture ahead of its time waits for that."""
        due = trio.current_time() + self._clock.lead
        while (excess := self._sender._sender.backlog_time - _MAX_BACKLOG) > 0:
            if trio.current_time() >= due:
                return False
            await trio.sleep_until(min(trio.current_time() + max(excess, _MIN_WAIT), due))
            self._check_open()
        return True


@final
@at_home()
class VideoEncoder(trio.abc.SendChannel["av.VideoFrame"], metaclass=NoPublicConstructor):
    """Sends pictures at the bitrate that the network allows, with keyframes when they are asked."""

    def __init__(self, feed: _PictureFeed) -> None:
        self._home = Home()
        self._feed = feed

    async def send(self, value: "av.VideoFrame | NDArray[numpy.uint8]") -> None:
        """Encode a picture of any size, and send it now. The picture is not changed.

        A frame may have any format. It is timed by its ``pts`` and ``time_base`` if it has them, or
        else by Trio's clock. An array has the shape ``(height, width, 3)`` for RGB,
        ``(height, width, 4)`` for RGBA, or ``(height, width)`` for grey.

        The picture is dropped if the network or the encoder can't keep up.

        Raises:
            TypeError: It is neither a frame nor an array of ``uint8``.
            ValueError: The array has another shape, or the encoder can't be used.
        """
        await self._feed.add(value)

    async def aclose(self) -> None:
        """Stop encoding. The sender stays open."""
        await self._feed.aclose()


@asynccontextmanager
async def open_video_encoder(
    sender: "RtpSender | LocalSource",
    /,
    *,
    max_bitrate: int = 2_500_000,
    encoder: str | None = None,
    options: Mapping[str, str] | None = None,
) -> AsyncIterator[VideoEncoder]:
    """Encode pictures in the sender's codec. Needs the extra ``av``.

    The encoder takes the sender's keyframe requests, so nothing else should wait for them.

    For a sender with rids it makes the simulcast layers that fit. The last rid has the picture's
    own size, and each one before it is half as wide and high as the next.

    Args:
        sender: A video sender.
        max_bitrate: The most bits per second to make, in all layers, whatever the network allows.
        encoder: FFmpeg's name for the encoder to use, such as ``"h264_nvenc"``. The pictures are
            then sent in its codec, which must be one of ``sender.codecs``.
        options: FFmpeg's options for the encoder, which win over this library's.

    Raises:
        ValueError: There is no such encoder, or the peer doesn't accept its codec.
    """
    check_sender(sender, "video")
    if max_bitrate < 1:
        raise ValueError(f"max_bitrate must be positive, not {max_bitrate}")
    max_bitrate = plain_bound("max_bitrate", max_bitrate)
    if not isinstance(encoder, str | None):
        raise TypeError(f"encoder must be a string, not {encoder!r}")
    if not isinstance(options, Mapping | None) or not all(
        isinstance(text, str) for pair in (options or {}).items() for text in pair
    ):
        raise TypeError(f"options must map strings to strings, not {options!r}")
    await require_av("._ffmpeg.layers")
    from ._ffmpeg.layers import LayeredEncoding
    from ._ffmpeg.video_encoding import VideoEncoding

    encoding = LayeredEncoding(partial(VideoEncoding, max_bitrate, encoder, dict(options or {})))
    worker = Worker()

    def build(scope: trio.CancelScope) -> tuple[_PictureFeed, Background]:
        feed = _PictureFeed(sender, encoding, max_bitrate, worker, scope)
        return feed, feed.run

    async with worker.cleaning_up(encoding.close), Lifetime(build) as feed:
        feed.choose_codec()
        sender._sender.set_source_limit(max_bitrate)
        yield VideoEncoder._create(feed)
