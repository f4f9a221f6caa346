# Written by `python -m tests.aio.stubs`. Do not edit it.
"""`trio_rtc.sfu` for asyncio programs."""

from collections.abc import AsyncIterator, Sequence
from typing import Self, final

from trio_rtc.aio import Codec, EncodedFrame, Kind, RemoteTrack, RtpPacket, RtpSender
from trio_rtc.aio._types import Opened

__all__ = ["LocalSource", "Publication", "Router", "Subscription", "open_router"]

@final
class LocalSource:
    """Takes media like an `RtpSender`, for all the viewers of its publication.

    The players and encoders of `trio_rtc.media` accept it in place of a sender. Once its
    publication is closed, calls raise `ClosedError`.
    """

    @property
    def codec(self) -> Codec:
        """The codec for media that names none, and for encoders: the first of `codecs`."""

    @property
    def codecs(self) -> tuple[Codec, ...]:
        """The codecs in which a file is played without transcoding."""

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""

    @property
    def rids(self) -> tuple[str, ...]:
        """The names of its simulcast layers, or nothing without simulcast."""

    def send_frame(self, frame: EncodedFrame, /) -> None:
        """Cut a frame into packets, once, and forward them. The caller sets the pace of the frames.

        Its ``rid`` names its layer, by default the first. A malformed frame is dropped.
        """

    def send_rtp(self, packet: RtpPacket, /) -> None:
        """Forward a packet, such as one from a camera's RTP stream."""

    async def wait_keyframe_request(self, *, rid: str | None = None) -> None:
        """Wait until a viewer needs a keyframe of that layer, or without a ``rid`` of any.

        A request is remembered until this returns. A source that can't make keyframes need not ask.
        """

    async def wait_ready(self) -> None:
        """Return at once, since a source needs no viewer to be ready."""

@final
class Publication:
    """Audio or video that viewers subscribe to. It ends with its track, or when it is closed."""

    def close(self) -> None:
        """Stop forwarding it. Its track goes on, and its subscriptions can take another source."""

    @property
    def ended(self) -> bool:
        """Whether `wait_ended` would return."""

    @property
    def kind(self) -> Kind:
        """``"audio"`` or ``"video"``."""

    async def wait_ended(self) -> None:
        """Wait until its track has ended for whatever reason, or it or the router is closed."""

@final
class Router:
    """Joins publications to viewers' senders. It owns no connection, and does no signalling."""

    async def aclose(self) -> None:
        """Like `close`."""

    def add_source(
        self, kind: Kind, *, codecs: Sequence[Codec] = (), rids: Sequence[str] = ()
    ) -> tuple[LocalSource, Publication]:
        """Publish media that you make or play. Returns what to send into, and its publication.

        Args:
            kind: ``"audio"`` or ``"video"``.
            codecs: What the viewers are known to accept, most preferred first. By default it is
                what all browsers do: Opus, or VP8 and H.264.
            rids: The names of video's simulcast layers, from the smallest to the largest.
        """

    def close(self) -> None:
        """Close every publication and subscription. Connections, tracks and senders stay open."""

    def publish(self, track: RemoteTrack, /) -> Publication:
        """Read a track until it ends. You may still read it too, and neither takes from the other.

        A track that has already ended gives a publication that has ended.
        """

    def subscribe(self, publication: Publication, sender: RtpSender, /) -> Subscription:
        """Forward a publication through a sender, whenever that is ready, and for any later peer.

        The router takes the sender's keyframe requests, and nothing else should send through it.
        It is no error if the publication has ended or the sender is stopped, as peers decide that.

        Raises:
            ValueError: Their kinds differ, or the sender is one of simulcast.
            InvalidStateError: The sender already has a subscription. See `Subscription.set_source`.
        """

    def watch_speaker(self) -> AsyncIterator[Publication | None]:
        """The audio of whoever is talking most: the present one if any, then after each change.

        A speaker stays so in silence. It is None once the speaker's publication has ended, and the
        iterator ends with the router.
        """

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *details: object) -> None: ...

@final
class Subscription:
    """Its priority and its limits on bitrate are the sender's: see `RtpSender.set_bitrate_range`.

    It closes by itself when the sender is stopped. A viewer can bring that about at any moment, so
    the methods of a closed subscription do nothing, and don't raise.
    """

    def close(self) -> None:
        """Stop for good. The sender stays open, and can be subscribed again."""

    @property
    def publication(self) -> Publication:
        """Its present source."""

    @property
    def rid(self) -> str | None:
        """The simulcast layer that is being sent. None without simulcast, or unless `sending`."""

    @property
    def sending(self) -> bool:
        """False while it is paused, by you or for lack of bitrate, and until it has a keyframe."""

    def set_max_size(self, *, width: int | None = None, height: int | None = None) -> None:
        """Send no layer with more pixels each way, unless it is the smallest. None is no limit."""

    def set_paused(self, paused: bool, /) -> None:
        """Send nothing, and leave the bitrate to others. Video resumes at a keyframe."""

    def set_source(self, publication: Publication, /) -> None:
        """Send another publication instead, with no negotiation. Video changes at a keyframe."""

def open_router() -> Opened[Router]:
    """Open a router, which is closed at the end of the block."""
