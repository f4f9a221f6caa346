"""The public face of forwarding."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Self, final

import trio
from trio.lowlevel import enable_ki_protection

from .._api.arguments import check_type, sequence_of
from .._api.local_source import LocalSource
from .._api.packet_tap import PacketTap
from .._api.remote_track import RemoteTrack
from .._api.sender import RtpSender
from .._engine.forwarding.feed import Feed
from .._engine.forwarding.local import LocalSender
from .._home import at_home
from .._model.codecs import DEFAULT_CODECS
from .._model.errors import InvalidStateError
from .._model.media import Codec
from .._model.plain import plain_codec
from .._model.states import Kind
from .._runtime.errors import ClosedError
from .._runtime.lifetime import Background, Lifetime
from .._util import NoPublicConstructor
from ._publication import Publication
from ._subscription import Subscription, check_publication
from ._switchboard import Switchboard

# What every browser must decode (RFC 7874 3, RFC 7742 5).
_COMMON_CODECS = {"audio": ("audio/opus",), "video": ("video/VP8", "video/H264")}


@at_home()
class _SpeakerWatch:
    def __init__(self, board: Switchboard) -> None:
        self._home = board.home
        self._board = board
        self._last: Publication | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Publication | None:
        return await self._board.speaker_changes.wait(self._take)

    def _take(self) -> Publication | None:
        if self._board.closed:
            raise StopAsyncIteration
        if self._board.speaker is self._last:
            raise trio.WouldBlock
        self._last = self._board.speaker
        return self._last


@final
@at_home()
class Router(trio.abc.AsyncResource, metaclass=NoPublicConstructor):
    """Joins publications to viewers' senders. It owns no connection, and does no signalling."""

    def __init__(self, board: Switchboard) -> None:
        self._home = board.home
        self._board = board

    def _open(self) -> Switchboard:
        if self._board.closed:
            raise ClosedError("the router is closed")
        return self._board

    @enable_ki_protection
    def publish(self, track: RemoteTrack, /) -> Publication:
        """Read a track until it ends. You may still read it too, and neither takes from the other.

        A track that has already ended gives a publication that has ended.
        """
        board = self._open()
        check_type("track", track, RemoteTrack)
        track._home.check()
        origin = track.transceiver._negotiator.cname, track.stream_ids[:1]

        def request_keyframe(rid: str | None) -> None:
            if rid is None or rid in track.rids:  # A later description may have dropped it.
                track.request_keyframe(rid=rid)

        feed = Feed(track.kind, track.rids, origin, request_keyframe)
        publication = Publication._create(feed, board)
        if track._queue.overflowed or track._queue.mode is not None:
            track.request_keyframe()  # Its last one has gone.
        tap = PacketTap(track._track, track._queue, track._driver, feed, publication.close)
        publication._release = tap.close
        board.add_publication(publication)
        tap.serve()
        return publication

    @enable_ki_protection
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
        board = self._open()
        if kind not in ("audio", "video"):
            raise ValueError(f"kind must be 'audio' or 'video', not {kind!r}")
        given, names = sequence_of("codecs", codecs, Codec), sequence_of("rids", rids, str)
        if names and (kind != "video" or len(set(names)) < len(names)):
            raise ValueError("rids are for video, and must differ from each other")
        chosen = tuple(
            plain_codec(codec)
            for codec in given or [c for c in DEFAULT_CODECS if c.mime_type in _COMMON_CODECS[kind]]
            if codec.mime_type.lower().startswith(kind)
        )
        if not chosen:
            raise ValueError(f"codecs has no codec for {kind}")
        feed = Feed(kind, names, None, lambda rid: source._request_keyframe(rid))
        source: LocalSource = LocalSource._create(LocalSender(kind, chosen, names, feed.deliver))
        publication = Publication._create(feed, board)
        publication._release = source._close
        board.add_publication(publication)
        return source, publication

    @enable_ki_protection
    def subscribe(self, publication: Publication, sender: RtpSender, /) -> Subscription:
        """Forward a publication through a sender, whenever that is ready, and for any later peer.

        The router takes the sender's keyframe requests, and nothing else should send through it.
        It is no error if the publication has ended or the sender is stopped, as peers decide that.

        Raises:
            ValueError: Their kinds differ, or the sender is one of simulcast.
            InvalidStateError: The sender already has a subscription. See `Subscription.set_source`.
        """
        board = self._open()
        check_type("sender", sender, RtpSender)
        sender._home.check()
        check_publication(publication, board, sender)
        if sender._sender.simulcast is not None:
            raise ValueError("a subscription sends one layer, so its sender must have no rids")
        if sender._sender.tell_router is not None:
            raise InvalidStateError("this sender has a subscription: close it, or set its source")
        subscription = Subscription._create(publication, sender, board)
        if not sender._sender.stopped:
            board.add_subscription(subscription)
        return subscription

    def watch_speaker(self) -> AsyncIterator[Publication | None]:
        """The audio of whoever is talking most: the present one if any, then after each change.

        A speaker stays so in silence. It is None once the speaker's publication has ended, and the
        iterator ends with the router.
        """
        return _SpeakerWatch(self._board)

    @enable_ki_protection
    def close(self) -> None:
        """Close every publication and subscription. Connections, tracks and senders stay open."""
        self._board.close()

    async def aclose(self) -> None:
        """Like `close`."""
        self.close()
        await trio.lowlevel.checkpoint()


def open_router() -> AbstractAsyncContextManager[Router]:
    """Open a router, which is closed at the end of the block."""

    def build(scope: trio.CancelScope) -> tuple[Router, Background]:
        board = Switchboard(scope)
        return Router._create(board), board.run

    return Lifetime(build)
