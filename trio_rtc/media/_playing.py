"""Sends recorded media at its own pace."""

import math
import os
from collections.abc import AsyncIterable, Mapping
from typing import TYPE_CHECKING, Any

import trio

from .._api.arguments import check_type
from .._home import require_trio
from .._log import about
from .._model.codecs import find_format
from .._model.media import EncodedFrame
from ._audio_encoder import open_audio_encoder
from ._errors import MediaFileError
from ._outlet import Outlet, open_outlet
from ._support import Worker, check_sender, require_av, run_together
from ._video_encoder import open_video_encoder

if TYPE_CHECKING:
    import av

    from .._api.local_source import LocalSource
    from .._api.sender import RtpSender
    from ._ffmpeg.source import MediaInput, SourceStream

_MAX_LATENESS = 1.0  # seconds; after a longer stall, playing resumes rather than catches up
_MAX_JUMP = 10.0  # seconds; in formats such as MPEG-TS, a longer step is a splice, not a pause
# A picture that is this many seconds late is skipped, unless none was sent for as long.
_MAX_PICTURE_LATENESS = 0.25
_AUDIO_LEAD = 0.06  # how early decoded sound is queued, so that the encoder never runs dry
_MIN_STEP = 0.001  # keeps the timestamps of frames that are read together apart
_QUEUED_PACKETS = 256  # for each stream: files interleave by up to a few seconds
# Of a live source's sound, about 40 s. One that gets this far ahead does not keep its own pace.
_QUEUED_LIVE_PACKETS = 2048
_BACKLOG_WINDOW = 1.0  # seconds
_MAX_BACKLOG, _MAX_GROWTH = 0.12, 0.2


class _Pace:
    """Maps a source's time to Trio's clock, so that the first time given is due at once.

    If another stream has an earlier ``start``, that is due at once instead. The mapping starts
    afresh after a stall, or after a jump in a source that ``may_jump``.
    """

    def __init__(self, *, start: float = math.inf, may_jump: bool = False) -> None:
        self._start = start
        self._max_wait = _MAX_JUMP if may_jump else math.inf
        self._offset: float | None = None

    def due(self, time: float) -> float:
        now = trio.current_time()
        if self._offset is None:
            self._offset = now - (self._start if 0 < time - self._start < _MAX_JUMP else time)
        if not -_MAX_LATENESS <= time + self._offset - now <= self._max_wait:
            self._offset = now - time
        return time + self._offset


class _Backlog:
    """Finds the sound that a live source is behind by, as after FFmpeg has probed it.

    It is the least that any packet has to wait, among those that came over a second. So a source
    that sends in bursts loses nothing: the first packet of each burst is played at once.
    Nor does one that runs ahead of the clock, which shows in a wait that keeps growing.
    """

    def __init__(self) -> None:
        self.to_skip = 0.0
        self._began = math.inf
        self._first = self._least = math.inf

    def add(self, arrival: float | None, played_at: float) -> None:
        """``arrival`` is None if the source had to wait for us."""
        if arrival is None:
            self._began = self._least = math.inf
            return
        wait = played_at - arrival - self.to_skip
        if self._began == math.inf:
            self._began, self._first = arrival, wait
        self._least = min(self._least, wait)
        if arrival - self._began >= _BACKLOG_WINDOW:
            if self._least > _MAX_BACKLOG and wait - self._first < _MAX_GROWTH:
                self.to_skip += self._least - _AUDIO_LEAD
            self._began = self._least = math.inf


async def play_frames(
    frames: AsyncIterable[EncodedFrame], sender: "RtpSender | LocalSource", /
) -> None:
    """Wait until the sender is ready, then send each frame when its timestamp is due.

    This returns when the last frame has had its time, so files can follow each other. Raises
    `ValueError` if the frames' codec was not negotiated. Video with hidden frames, as in two-pass
    VP8, is transcoded if the extra ``av`` is installed, because Chromium can't show it.
    """
    require_trio()
    await sender.wait_ready()
    pace = _Pace()
    due = step = 0.0
    first = True
    async with open_outlet(sender) as outlet:
        async for frame in frames:
            codec = frame.codec or sender.codec
            if codec is None:
                continue
            if first and find_format(codec, sender.codecs) is None:
                names = ", ".join(sorted({other.mime_type for other in sender.codecs}))
                raise ValueError(f"can't play {codec.mime_type}: the peer accepts {names}")
            check_type("data", frame.data, bytes)
            last, due = due, pace.due(frame.timestamp / codec.clock_rate)
            step, first = 0.0 if first else due - last, False
            await trio.sleep_until(due)
            await outlet.send(frame, codec, due)
        await trio.sleep_until(due + min(step, _MAX_LATENESS))


class _StreamPlayer:
    """Sends one stream of a source, as it is or through an encoder."""

    def __init__(
        self, stream: "SourceStream", sender: "RtpSender | LocalSource", pace: _Pace | None
    ) -> None:
        self._stream = stream
        self._sender = sender
        self._pace = pace
        self._worker = Worker()
        self._put_back: tuple[av.Packet[Any], float | None] | None = None
        is_live_sound = pace is None and stream.kind == "audio"
        self.inlet, self._packets = trio.open_memory_channel["tuple[av.Packet[Any], float | None]"](
            _QUEUED_LIVE_PACKETS if is_live_sound else _QUEUED_PACKETS
        )

    async def put(self, packet: "av.Packet[Any]") -> None:
        try:
            self.inlet.send_nowait((packet, trio.current_time()))
        except trio.WouldBlock:
            await self.inlet.send((packet, None))

    async def run(self) -> None:
        async with open_outlet(self._sender) as outlet:
            if self._stream.codec is not None and await self._forward(outlet):
                return
        if self._stream.kind == "audio":
            await self._transcode_audio()
        else:
            await self._transcode_video()

    def _due(self, time: float) -> float:
        return trio.current_time() if self._pace is None else self._pace.due(time)

    async def _forward(self, outlet: Outlet) -> bool:
        """Send packets as they are. False if the rest turns out to need transcoding."""
        end = stamp = -math.inf
        async for packet, arrival in self._packets:
            if self._stream.kind == "video" and packet.is_keyframe:
                frames = await self._worker.run(self._stream.unwrap, packet)
            else:
                frames = self._stream.unwrap(packet)
            if frames is None:
                self._put_back = packet, arrival
                return False
            for time, duration, frame in frames:
                assert frame.codec is not None
                due = self._due(time)
                await trio.sleep_until(due)
                if self._pace is not None:
                    stamp = due
                elif packet.pts is None and self._stream.kind == "video":
                    stamp = max(due, stamp + _MIN_STEP)  # a raw stream's frame rate is a guess
                else:
                    stamp = time
                await outlet.send(frame, frame.codec, stamp)
                end = due + min(duration, _MAX_JUMP)
        await trio.sleep_until(max(end, trio.current_time()))
        return True

    async def _next_packet(self) -> "tuple[av.Packet[Any] | None, float | None]":
        first, self._put_back = self._put_back, None
        try:
            return first or await self._packets.receive()
        except trio.EndOfChannel:
            return None, None

    async def _transcode_audio(self) -> None:
        async with open_audio_encoder(self._sender, channels=self._stream.channels) as encoder:
            end, backlog = -math.inf, _Backlog()
            while True:
                packet, arrival = await self._next_packet()
                if self._pace is None:
                    backlog.add(arrival, trio.current_time() + encoder.queued_time)
                frames = await self._worker.run(self._stream.decode_audio, packet)
                for time, duration, frame in frames:
                    if backlog.to_skip > 0:
                        backlog.to_skip -= duration
                        continue
                    # After a gap the encoder has nothing to play first, so it gets no lead.
                    lead = _AUDIO_LEAD if time - end < _AUDIO_LEAD else 0.0
                    await trio.sleep_until(self._due(time) - lead)
                    await encoder.send(frame)
                    end = time + duration
                if packet is None:
                    return

    async def _transcode_video(self) -> None:
        async with open_video_encoder(self._sender) as encoder:
            sent_at = end = -math.inf
            while True:
                packet, _ = await self._next_packet()
                frames = await self._worker.run(self._stream.decode_video, packet)
                for time, duration, frame in frames:
                    due = self._due(time)
                    end = due + min(duration, _MAX_JUMP)
                    await trio.sleep_until(due)
                    now = trio.current_time()
                    if now - due < _MAX_PICTURE_LATENESS or now - sent_at > _MAX_PICTURE_LATENESS:
                        await encoder.send(frame)
                        sent_at = trio.current_time()
                if packet is None:
                    break
            await trio.sleep_until(max(end, trio.current_time()))


async def _read(
    source: "MediaInput", players: Mapping[str, _StreamPlayer]
) -> MediaFileError | None:
    """Pass packets to the players until the source ends.

    An error is returned and not raised, so that the packets before it can still be played.
    """
    limiter = trio.CapacityLimiter(1)
    try:
        # A camera or a server may never answer, so a cancelled read is left to its time-out.
        while found := await trio.to_thread.run_sync(
            source.read, abandon_on_cancel=True, limiter=limiter
        ):
            await players[found[0]].put(found[1])
    except MediaFileError as error:
        return error
    finally:
        for player in players.values():
            player.inlet.close()
    return None


async def play_file(
    source: str | os.PathLike[str],
    /,
    *,
    audio: "RtpSender | None | LocalSource" = None,  # noqa: RUF036
    video: "RtpSender | None | LocalSource" = None,  # noqa: RUF036
    live: bool = False,
    transcode: bool = False,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> None:
    """Play a file, URL or device that FFmpeg can open, to its end. Needs the extra ``av``.

    The peer gets what a player would show. A stream is sent as it is if its codec was negotiated
    and that is enough, unless ``transcode`` is set. Such video can't answer keyframe requests or
    follow the network's bitrate.

    Args:
        source: What FFmpeg is to open. Never pass a peer's text: FFmpeg reads any file or URL.
        audio: The sender for the default audio stream, if the source has one.
        video: The sender for the default video stream, if the source has one.
        live: The source keeps its own pace, so send each packet as soon as it is read. Sound that
            has built up, and would stay behind for good, is skipped.
        transcode: Decode and encode even when there is no need to.
        format: FFmpeg's name for the input format, such as ``"v4l2"``.
        options: FFmpeg's input options.

    Raises:
        OSError: The source could not be opened.
        MediaFileError: It has nothing to play, or is damaged. What was good is played first.
    """
    senders = {kind: s for kind, s in (("audio", audio), ("video", video)) if s is not None}
    if not senders:
        raise ValueError("play_file needs an audio sender, a video sender or both")
    for kind, sender in senders.items():
        check_sender(sender, kind)
    await require_av("._ffmpeg.source")
    from ._ffmpeg.source import MediaInput

    for sender in senders.values():
        await sender.wait_ready()
    accepted = {kind: () if transcode else sender.codecs for kind, sender in senders.items()}
    opened = MediaInput(os.fspath(source))
    async with Worker().cleaning_up(opened.close):
        await trio.to_thread.run_sync(
            opened.open, format, dict(options or {}), accepted, abandon_on_cancel=True
        )
        starts = [math.inf if each.start is None else each.start for each in opened.streams]
        pace = _Pace(start=min(starts) if len(starts) > 1 else math.inf, may_jump=opened.may_jump)
        with about(sender._home.journal):
            await _play(opened, senders, None if live else pace)


async def _play(
    source: "MediaInput", senders: Mapping[str, "RtpSender | LocalSource"], pace: _Pace | None
) -> None:
    players = {s.kind: _StreamPlayer(s, senders[s.kind], pace) for s in source.streams}
    error: MediaFileError | None = None

    async def read() -> None:
        nonlocal error
        error = await _read(source, players)

    await run_together(read, *[player.run for player in players.values()])
    if error is not None:
        raise error
