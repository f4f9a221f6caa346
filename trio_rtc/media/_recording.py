"""Records tracks to WebM or MP4, with sound and picture in step.

Each track starts in the file at the time when its first frame arrived, and then follows its own
timestamps. Once the peer's sender reports tell when both tracks were captured, the video is shifted
a little with each frame until it matches the audio, and is kept there. The audio is never shifted.
"""

import math
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from .._model.media import EncodedFrame
from ._support import Worker, check_track, choose_rid, require_av, run_together
from ._timeline import Timeline

if TYPE_CHECKING:
    from .._api.remote_track import RemoteTrack
    from ._ffmpeg.recording import Recording

_FORMATS = {".webm": "webm", ".mp4": "mp4"}
# The most that the video is shifted with one frame, as a share of the time since the frame before.
_MAX_SLEW = 0.2
# Sender reports that call for a shift of more seconds than this are taken to be wrong.
_MAX_SKEW = 5.0
_FIRST_WAIT = 0.005


class _Clock:
    """Gives one track's frames their time in the file, in step with a ``leader`` if it has one."""

    def __init__(self, track: "RemoteTrack") -> None:
        self._track = track
        self._timeline = Timeline()
        self._start = 0.0
        self._front = 0.0  # the furthest time so far, before its correction
        self._correction = self._slope = 0.0
        self._latest: tuple[EncodedFrame, float] | None = None

    def place(self, frame: EncodedFrame, arrival: float, leader: "_Clock | None") -> float:
        assert frame.codec is not None
        if self._latest is None:
            self._start = arrival
        time = self._start + self._timeline.place(frame, frame.codec.clock_rate)
        if self._latest is None:
            self._front = time
        elif time > self._front:
            step, self._front = time - self._front, time
            change = self._find_correction(frame, time, leader) - self._correction
            self._slope = max(-_MAX_SLEW, min(change / step, _MAX_SLEW))
            self._correction += self._slope * step
        # A B-frame lies within the latest step, and gets its share of that step's change.
        time += self._correction - self._slope * (self._front - time)
        self._latest = frame, time
        return time

    def _find_correction(self, frame: EncodedFrame, time: float, leader: "_Clock | None") -> float:
        captured = self._captured(frame)
        origin = None if leader is None else leader.wall_clock_origin()
        if captured is None or origin is None or abs(captured - origin - time) > _MAX_SKEW:
            return self._correction
        return captured - origin - time

    def wall_clock_origin(self) -> float | None:
        """What the peer's clock read at the file's time zero, going by the latest frame."""
        if self._latest is None or (captured := self._captured(self._latest[0])) is None:
            return None
        return captured - self._latest[1]

    def _captured(self, frame: EncodedFrame) -> float | None:
        return self._track.wall_clock_time(frame.timestamp, rid=frame.rid)


class _Recorder:
    def __init__(self, recording: "Recording") -> None:
        self._recording = recording
        self._origin = math.inf
        self._has_begun = False

    async def record(
        self, track: "RemoteTrack", rid: str | None, clock: _Clock, leader: _Clock | None
    ) -> None:
        write = self._recording.add_audio if track.kind == "audio" else self._recording.add_video
        worker = Worker()
        async for frame in track.frames:
            if rid is not None and frame.rid != rid:
                continue
            arrival = trio.current_time() if frame.received_at is None else frame.received_at
            with trio.CancelScope(shield=True):  # A frame that was taken is stored.
                if not self._has_begun:
                    # The other track may hold a frame that came earlier.
                    self._origin = min(self._origin, arrival)
                    await trio.sleep(_FIRST_WAIT)
                    self._has_begun = True
                arrival -= self._origin
                await worker.run(write, frame, clock.place(frame, arrival, leader), arrival)
            if track.kind == "video" and self._recording.needs_keyframe:
                track.request_keyframe(rid=rid)


async def record_file(
    path: str | os.PathLike[str],
    /,
    *,
    audio: "RemoteTrack | None" = None,
    video: "RemoteTrack | None" = None,
    rid: str | None = None,
) -> None:
    """Record tracks to a ``.webm`` or ``.mp4`` file until they end. Needs the extra ``av``.

    Cancel it to stop sooner: the file is finished however this ends. Frames are stored as they
    came if the container can hold their codec, and transcoded if not. Of a simulcast track it
    records the layer ``rid``, by default the first. If no frame ever comes, no file is left.

    Raises:
        OSError: The file could not be written. It can be played up to that point, as it can if the
            process is killed.
    """
    container = _FORMATS.get(Path(path).suffix.lower())
    if container is None:
        raise ValueError(f"a recording's name must end in .webm or .mp4, unlike {path!r}")
    if audio is None and video is None:
        raise ValueError("record_file needs an audio track, a video track or both")
    for track, kind in ((audio, "audio"), (video, "video")):
        if track is not None:
            check_track(track, kind)
    layer = None if video is None else choose_rid(video, rid)
    await require_av("._ffmpeg.recording")
    from ._ffmpeg.recording import Recording

    worker = Worker()
    recording = await worker.run(
        Recording, Path(path), container, audio is not None, video is not None
    )
    async with worker.cleaning_up(recording.close):
        recorder = _Recorder(recording)
        jobs = []
        leader = None
        if audio is not None:
            leader = _Clock(audio)
            jobs.append(partial(recorder.record, audio, None, leader, None))
        if video is not None:
            jobs.append(partial(recorder.record, video, layer, _Clock(video), leader))
        await run_together(*jobs)
