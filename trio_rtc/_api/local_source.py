"""Media that this process publishes: `trio_rtc.sfu` makes it, and `trio_rtc.media` feeds it."""

from typing import TypeVar, final

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._engine.forwarding.local import LocalSender
from .._home import at_home
from .._log import get_logger
from .._model.media import Codec, EncodedFrame, RtpPacket
from .._model.plain import (
    is_plain_frame,
    is_plain_packet,
    plain_codec,
    plain_frame,
    sendable_packet,
)
from .._model.states import Kind
from .._proto.payload import PayloadError
from .._runtime.errors import ClosedError
from .._runtime.waiting import WaitQueue, Wakeups
from .._util import NoPublicConstructor
from .arguments import check_type

logger = get_logger("trio_rtc.media")

_Media = TypeVar("_Media", RtpPacket, EncodedFrame)


@final
@at_home()
class LocalSource(metaclass=NoPublicConstructor):
    """Takes media like an `RtpSender`, for all the viewers of its publication.

    The players and encoders of `trio_rtc.media` accept it in place of a sender. Once its
    publication is closed, calls raise `ClosedError`.
    """

    def __init__(self, sender: LocalSender) -> None:
        self._sender = sender
        self._wakeups = Wakeups()
        self._home = self._wakeups.home
        self._waiters = WaitQueue(self._wakeups, ordered=False)
        self._requests: set[str | None] = set()
        self._warned = False

    def __repr__(self) -> str:
        return f"<LocalSource {self.kind}>"

    def _open(self) -> LocalSender:
        if not self._sender.ready:
            raise ClosedError("the publication is closed")
        return self._sender

    def _wake(self) -> None:
        self._waiters.notify()
        self._wakeups.run()

    def _request_keyframe(self, rid: str | None) -> None:
        self._requests.add(rid)
        self._wake()

    def _close(self) -> None:
        self._sender.ready = False
        self._wake()
        self._home.closed = True

    @enable_ki_protection
    def send_frame(self, frame: EncodedFrame, /) -> None:
        """Cut a frame into packets, once, and forward them. The caller sets the pace of the frames.

        Its ``rid`` names its layer, by default the first. A malformed frame is dropped.
        """
        sender = self._open()
        check_type("frame", frame, EncodedFrame)
        if not is_plain_frame(frame):
            _check_fields(frame.data, frame.timestamp)
            frame = plain_frame(frame)
        try:
            sender.send_frame(_with_plain_codec(frame), trio.current_time())
        except PayloadError as error:
            if not self._warned:
                self._warned = True
                logger.warning("dropping a local source's frame, because %s", error)

    @enable_ki_protection
    def send_rtp(self, packet: RtpPacket, /) -> None:
        """Forward a packet, such as one from a camera's RTP stream."""
        sender = self._open()
        check_type("packet", packet, RtpPacket)
        if not is_plain_packet(packet):
            _check_fields(packet.payload, packet.sequence_number + packet.timestamp)
            packet = sendable_packet(packet)
        sender.send_packet(_with_plain_codec(packet), trio.current_time())

    @enable_ki_protection
    def _send_sound(self, data: bytes, timestamp: int, codec: Codec, level: int) -> None:
        self._open().send_sound(data, timestamp, codec, level, trio.current_time())

    async def wait_ready(self) -> None:
        """Return at once, since a source needs no viewer to be ready."""
        await self._waiters.wait(self._open)

    async def wait_keyframe_request(self, *, rid: str | None = None) -> None:
        """Wait until a viewer needs a keyframe of that layer, or without a ``rid`` of any.

        A request is remembered until this returns. A source that can't make keyframes need not ask.
        """
        if rid is not None:
            self._sender.check_rid(rid)

        def take() -> None:
            self._open()
            if not (taken := self._requests if rid is None else self._requests & {rid}):
                raise trio.WouldBlock
            self._requests = self._requests - taken

        await self._waiters.wait(take)

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""
        return self._sender.kind

    @property
    def codec(self) -> Codec:
        """The codec for media that names none, and for encoders: the first of `codecs`."""
        return self._sender.codec

    @property
    def codecs(self) -> tuple[Codec, ...]:
        """The codecs in which a file is played without transcoding."""
        return self._sender.codecs

    @property
    def rids(self) -> tuple[str, ...]:
        """The names of its simulcast layers, or nothing without simulcast."""
        return self._sender.rids


def _check_fields(data: object, numbers: object) -> None:
    check_type("the data", data, bytes)
    check_type("a timestamp or sequence number", numbers, int)


def _with_plain_codec(media: _Media) -> _Media:
    """A sender goes by the negotiated codec, but a source has only the application's."""
    if media.codec is None:
        return media
    check_type("codec", media.codec, Codec)
    codec = plain_codec(media.codec)
    return media if codec is media.codec else attrs.evolve(media, codec=codec)
