"""Says once why media finds no section: the peer's as it arrives, or a sender's of ours.

Both are normal for a moment, while an offer or an answer is on its way. So only what lasts is said.
"""

import math
from collections.abc import Collection

from ..._log import get_logger
from ..._model.plan import TransceiverState
from .demuxer import RtpDemuxer
from .timers import Timers

logger = get_logger("trio_rtc.media")

STRAY_TIME = 3.0  # for which one source's packets must have found no track
_STRAY_GAP = 2.5  # A longer pause ends the count.
MAX_STRAY_SOURCES = 16
OFFER_TIME = 10.0  # for which a sender may go unnegotiated on a connection that is up


class RoutingWarnings:
    """``states`` is the router's own collection of the transceivers that have not stopped."""

    def __init__(
        self, demuxer: RtpDemuxer, timers: Timers, states: Collection[TransceiverState]
    ) -> None:
        self._demuxer = demuxer
        self._timers = timers
        self._states = states
        self._strays: dict[int, tuple[float, float]] = {}  # by SSRC, the first time and the last
        self._stopping: list[TransceiverState] = []  # The peer has yet to be told.
        self._waiting: list[TransceiverState] = []
        self._due = math.inf
        self._said_stray = self._said_unoffered = False

    def note_stop(self, state: TransceiverState) -> None:
        self._stopping = [s for s in (*self._stopping, state) if s.current_direction != "stopped"]

    def note_stray(self, ssrc: int, payload_type: int, arrived_at: float) -> None:
        """A packet was dropped, because nothing that was negotiated explains it."""
        if self._said_stray or any(s.current_direction != "stopped" for s in self._stopping):
            return
        first, last = self._strays.pop(ssrc, (-math.inf, -math.inf))
        track, source = self._demuxer.by_ssrc.get(ssrc, (None, None))
        # A paused track is meant to get nothing, and a source that gets through is not silent.
        if track and source and (not track.numbers.formats or source.heard_at >= first > -math.inf):
            return
        if arrived_at - last > _STRAY_GAP:
            first = arrived_at
        if len(self._strays) >= MAX_STRAY_SOURCES:
            del self._strays[next(iter(self._strays))]
        self._strays[ssrc] = first, arrived_at
        if arrived_at - first >= STRAY_TIME:
            self._said_stray = True
            logger.warning(
                "dropping the peer's media with SSRC %d and payload type %d, because %s",
                ssrc,
                payload_type,
                self._why_stray(payload_type, known=track is not None),
            )

    def _why_stray(self, payload_type: int, *, known: bool) -> str:
        settings = [track.numbers for track in self._demuxer.tracks]
        types = {n for each in settings for n in (*each.formats, *each.repair_formats)}
        if not types:
            return "no section was negotiated for us to receive. Check both sides' directions"
        if known or payload_type not in types:
            return (
                "that payload type was not negotiated for its section. The peer has to send with a"
                " codec and a payload type from the answer"
            )
        return (
            "nothing says which section or simulcast layer it belongs to. The peer has to name the"
            " SSRC in an a=ssrc line, or send the negotiated mid and rid header extensions"
        )

    def watch_senders(self, now: float) -> None:
        """Call this while a session is up, whenever the transceivers may have changed."""
        if not self._said_unoffered and not any(map(_is_unoffered, self._waiting)):
            self._waiting = list(filter(_is_unoffered, self._states))
            self._due = now + OFFER_TIME
        if self._waiting:
            self._timers.schedule(self._check_senders, self._due)

    def _check_senders(self, now: float) -> None:
        state = next(filter(_is_unoffered, self._waiting), None)
        if state is None or now < self._due:
            return self.watch_senders(now)
        self._said_unoffered, self._waiting = True, []
        logger.warning(
            "our %s track is not being sent, because it has not been negotiated. Have the"
            " peer offer to receive %s, or send it an offer when wait_negotiation_needed() returns",
            state.kind,
            state.kind,
        )


def _is_unoffered(state: TransceiverState) -> bool:
    return (state.mid is None or state.left_silent) and state.direction in ("sendrecv", "sendonly")
