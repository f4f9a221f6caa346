"""The public face of media that we send."""

from typing import TYPE_CHECKING, final

import trio
from trio.lowlevel import enable_ki_protection

from .._engine.media.dtmf import check_tones
from .._engine.media.sender import Sender
from .._home import at_home
from .._model.media import Codec, EncodedFrame, RtpPacket
from .._model.plain import is_plain_frame, is_plain_packet, plain_frame, plain_rid, sendable_packet
from .._model.states import CONNECTION_CLOSED, PRIORITY_WEIGHTS, Priority
from .._runtime.driver import Driver
from .._runtime.errors import ClosedError
from .._runtime.waiting import WaitQueue
from .._util import NoPublicConstructor

if TYPE_CHECKING:
    from .transceiver import RtpTransceiver

_TOO_MANY_BITS = 2**64
STOPPED = "the transceiver is stopped"


def _wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


@final
@at_home(but=("send_rtp",))
class RtpSender(metaclass=NoPublicConstructor):
    """Sends one stream of audio or video, and carries on when another peer takes over.

    Sending never blocks, so one slow viewer can't hold up a forwarding loop. What can't go (before
    `wait_ready`, with no path, in a codec that wasn't negotiated) is dropped, and counted in the
    stream's ``packets_dropped``. Once the transceiver is stopped, calls raise `ClosedError`.

    If its transceiver was given ``rids``, it sends a stream for each, and a packet or frame goes to
    the layer that its ``rid`` names. One without a rid goes to the first of `rids`. An unknown rid
    raises `ValueError`, unless the media came from a peer, when it is dropped and counted.
    """

    def __init__(self, sender: Sender, driver: Driver, transceiver: "RtpTransceiver") -> None:
        self._home = driver.home
        self._sender = sender
        self._driver = driver
        self._transceiver = transceiver
        self._waiters = WaitQueue(driver.wakeups, ordered=False)
        sender.on_change = self._waiters.notify

    def __repr__(self) -> str:
        return f"<RtpSender {self._sender.kind}, mid {self._transceiver.mid!r}>"

    def _open(self) -> Sender:
        if self._sender.stopped:
            raise ClosedError(CONNECTION_CLOSED.reason if self._driver.closed else STOPPED)
        return self._sender

    @enable_ki_protection
    def send_rtp(self, packet: RtpPacket, /) -> None:
        """Send a packet, such as one from any connection's `RemoteTrack.packets`.

        Sequence numbers and timestamps are shifted so that the stream stays continuous when the
        packet's ``ssrc`` or ``rid`` changes. A sequence number that its source has already used is
        dropped.
        """
        self._home.check()
        sender, driver = self._open(), self._driver
        if not isinstance(packet, RtpPacket):
            raise _wrong_type("packet", "an RtpPacket", packet)
        if not is_plain_packet(packet):
            if not isinstance(packet.payload, bytes):
                raise _wrong_type("payload", "bytes", packet.payload)
            if not isinstance(packet.sequence_number + packet.timestamp, int):
                raise TypeError("sequence_number and timestamp must be ints")
            packet = sendable_packet(packet)
        sender.send_packet(packet, now := driver.now())
        driver.flush(now)

    @enable_ki_protection
    def send_frame(self, frame: EncodedFrame, /) -> None:
        """Cut a frame into packets and send them. The caller sets the pace of the frames.

        A frame that is malformed for its codec is dropped and counted.
        """
        sender = self._open()
        if not isinstance(frame, EncodedFrame):
            raise _wrong_type("frame", "an EncodedFrame", frame)
        if not is_plain_frame(frame):
            if not isinstance(frame.data, bytes):
                raise _wrong_type("data", "bytes", frame.data)
            if not isinstance(frame.timestamp, int):
                raise _wrong_type("timestamp", "an int", frame.timestamp)
            frame = plain_frame(frame)
        sender.send_frame(frame, self._driver.now())
        self._driver.flush()

    @enable_ki_protection
    def _send_sound(self, data: bytes, timestamp: int, codec: Codec, level: int) -> None:
        """For `trio_rtc.media`: one packet of audio, with its level (RFC 6464)."""
        self._open().send_sound(data, timestamp, codec, level, now := self._driver.now())
        self._driver.flush(now)

    @enable_ki_protection
    def send_dtmf(self, tones: str, /, *, duration: float = 0.1, gap: float = 0.07) -> None:
        """Queue key presses, from ``0123456789*#ABCD``. A comma is a pause of two seconds.

        Raises `InvalidStateError` on video, or if the peer takes no telephone events at the clock
        rate of `codec`.
        """
        sender = self._open()
        tones = check_tones(tones, duration, gap)
        sender.send_tones(tones, float(duration), float(gap), self._driver.now())
        self._driver.flush()

    @enable_ki_protection
    def set_codec(self, codec: Codec, /) -> None:
        """Make another of `codecs` the one for media that names none. It needs no negotiation."""
        sender = self._open()
        if not isinstance(codec, Codec):
            raise _wrong_type("codec", "a Codec", codec)
        sender.set_codec(codec)

    @enable_ki_protection
    def set_bitrate_range(
        self, minimum: int = 0, maximum: int | None = None, *, priority: Priority = "low"
    ) -> None:
        """Set this sender's claim on the connection's bitrate, in bits per second of payload.

        Senders get their ``minimum`` first, as far as the path allows, and share the rest by
        ``priority``: each step doubles the weight. What one can't use goes to the others. The path
        is probed while some sender's ``maximum`` is above its share. The result is
        `estimated_bitrate`, and it is for the source to keep to that.
        """
        sender = self._open()
        if not isinstance(minimum, int):
            raise _wrong_type("minimum", "an int", minimum)
        if not isinstance(maximum, int | None):
            raise _wrong_type("maximum", "an int or None", maximum)
        if not 0 <= minimum < _TOO_MANY_BITS:
            raise ValueError("minimum must be from 0 up to 2**64")
        if maximum is not None and not max(minimum, 1) <= maximum < _TOO_MANY_BITS:
            raise ValueError(f"maximum must be from {max(minimum, 1)} up to 2**64, or None")
        if not isinstance(priority, str) or priority not in PRIORITY_WEIGHTS:
            raise ValueError(f"priority must be one of {tuple(PRIORITY_WEIGHTS)}, not {priority!r}")
        sender.set_bitrate_range(minimum, maximum, priority, self._driver.now())
        self._driver.flush()

    async def wait_ready(self) -> None:
        """Wait until sending is negotiated, with keys and a path, in this session or the next."""
        await self._waiters.wait(self._check_ready)

    def _check_ready(self) -> None:
        if not self._open().ready:
            raise trio.WouldBlock

    async def wait_keyframe_request(self, *, rid: str | None = None) -> None:
        """Wait until the peer needs a keyframe. A request is remembered until this returns.

        Besides PLI and FIR, a new peer is a request, and so is being able to send again after video
        was dropped. With a ``rid`` it takes the requests of that simulcast layer, and without one
        those of all layers.
        """
        if rid is not None:
            self._sender.check_rid(plain_rid(rid))
        await self._waiters.wait(lambda: self._take_request(rid))

    def _take_request(self, rid: str | None) -> None:
        if not self._open().take_keyframe_request(rid):
            raise trio.WouldBlock

    @property
    def rids(self) -> tuple[str, ...]:
        """The simulcast layers that the peer takes and has not paused, in our order.

        It is empty until sending has been negotiated. A peer that declines simulcast takes the
        first layer.
        """
        return self._sender.rids

    @property
    def codec(self) -> Codec | None:
        """The codec for media that names none: the first negotiated, or that of `set_codec`."""
        return self._sender.codec

    @property
    def codecs(self) -> tuple[Codec, ...]:
        """The codecs that the peer accepts, most preferred first."""
        return self._sender.codecs

    @property
    def estimated_bitrate(self) -> int | None:
        """The bits per second of payload that this sender may make now.

        It is the sender's share of `PeerConnection.estimated_bitrate`, less headers and repairs,
        and is None until the peer's first report. It is advice for an encoder or a choice of layer,
        and nothing is dropped to keep to it, except simulcast layers that don't fit in it together.
        """
        return self._sender.estimated_bitrate

    @property
    def transceiver(self) -> "RtpTransceiver":
        """The transceiver that it belongs to."""
        return self._transceiver
