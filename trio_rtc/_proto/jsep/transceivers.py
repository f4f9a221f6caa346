"""A connection's transceivers, and their ties to sections (RFC 9429 3.4.1 and 5.10)."""

import re
import secrets
import uuid
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

from ..._model.errors import InvalidStateError, NegotiationError
from ..._model.plan import DEFAULT_STREAM, TransceiverState
from ..._model.states import Direction, Kind
from ..sdp import Section
from ..sdp.parse_rtp import MAX_STREAM_IDS
from .directions import direction_of, receives, sends
from .exchange import Exchange
from .simulcast import checked_rids, wanted_rids

# RFC 8830 is stricter, but an application must be able to pass one peer's ids on to another.
_STREAM_ID = re.compile(r"[!-~]{1,256}")


def check_direction(direction: Direction) -> None:
    if direction not in get_args(Direction):
        raise ValueError(f"direction must be one of {get_args(Direction)}, not {direction!r}")


def _checked_stream_ids(stream_ids: Sequence[str], default: tuple[str, ...]) -> tuple[str, ...]:
    if stream_ids is DEFAULT_STREAM:
        return default
    if isinstance(stream_ids, str | bytes):
        raise TypeError("stream_ids must be a sequence of strings, such as ['camera']")
    distinct = tuple(dict.fromkeys(stream_ids))
    for stream_id in distinct:
        if not isinstance(stream_id, str):
            raise TypeError(f"a stream id must be a string, not {type(stream_id).__name__}")
        if stream_id == "-" or not _STREAM_ID.fullmatch(stream_id):
            raise ValueError(
                f"a stream id is 1 to 256 visible ASCII characters, and not '-': {stream_id!r}"
            )
    if len(distinct) > MAX_STREAM_IDS:
        raise ValueError(f"a track can be in at most {MAX_STREAM_IDS} streams")
    return distinct


def _new(
    ssrc: int,
    kind: Kind,
    direction: Direction,
    stream_ids: tuple[str, ...],
    rids: tuple[str, ...] = (),
) -> TransceiverState:
    return TransceiverState(
        kind=kind,
        ssrc=ssrc,
        rtx_ssrc=ssrc + 1,
        fec_ssrc=ssrc + 2,
        track_id=str(uuid.uuid4()),
        direction=direction,
        stream_ids=stream_ids,
        layers={rid: ssrc + 4 * index for index, rid in enumerate(rids)},
    )


class Transceivers:
    """The list of transceivers, and the rules for giving them mids and for removing them.

    A mid from an offer is tentative until a final answer confirms it. Until then, a rollback or
    another offer takes it away again.

    A track is in ``default_stream`` unless the application has given it ``stream_ids``.
    """

    def __init__(self, limit: int, default_stream: str) -> None:
        self.all: tuple[TransceiverState, ...] = ()
        self._limit = limit
        self._default_streams = (default_stream,)
        # A stopped transceiver whose section has to stay live. See `Exchange.anchor`.
        self._parked: TransceiverState | None = None
        self._settled: set[TransceiverState] = set()  # Those whose mid a final answer confirmed.
        # Those that the application has ever set to send, which `add_track` does not reuse.
        self._claimed: set[TransceiverState] = set()
        self._next_ssrc = 4 + 4 * secrets.randbelow(2**30 - 1)

    @property
    def listed(self) -> tuple[TransceiverState, ...]:
        """The transceivers that the application sees, which are all but the parked one."""
        return tuple(each for each in self.all if each is not self._parked)

    def by_mid(self) -> dict[str, TransceiverState]:
        return {each.mid: each for each in self.all if each.mid is not None}

    def add(
        self, kind: Kind, direction: Direction, stream_ids: Sequence[str], rids: Sequence[str] = ()
    ) -> TransceiverState:
        check_direction(direction)
        rids = checked_rids(kind, rids)
        stream_ids = _checked_stream_ids(stream_ids, self._default_streams)
        if self._live() >= self._limit:
            raise InvalidStateError(f"there are already max_transceivers ({self._limit})")
        transceiver = _new(self._take_ssrcs(len(rids)), kind, direction, stream_ids, rids)
        self.set_direction(transceiver, direction)
        self.all += (transceiver,)
        return transceiver

    def add_track(self, kind: Kind, stream_ids: Sequence[str]) -> TransceiverState:
        for each in self.all:
            free = each.direction != "stopped" and each not in self._claimed and not each.layers
            if each.kind == kind and free:
                each.stream_ids = _checked_stream_ids(stream_ids, each.stream_ids)
                self.set_direction(each, direction_of(send=True, receive=receives(each.direction)))
                break
        else:
            each = self.add(kind, "sendrecv", stream_ids)
        each.origin = "add_track"
        return each

    def set_direction(self, transceiver: TransceiverState, direction: Direction) -> None:
        transceiver.direction = direction
        if sends(direction):
            self._claimed.add(transceiver)

    def stop(self, transceiver: TransceiverState) -> None:
        transceiver.direction = "stopped"
        if transceiver.mid is None:
            self._remove([transceiver])

    def close(self) -> None:
        for each in self.all:
            each.direction = each.current_direction = "stopped"

    def match(
        self, offered: Sequence[Section], *, keep_pending: bool
    ) -> dict[str, TransceiverState]:
        """Choose a transceiver for each accepted section of a remote offer, by mid.

        A section keeps the transceiver that has its mid. Otherwise, if the peer will receive on it,
        it takes a free one whose simulcast layers it asks for, or that `add_track` made. Failing
        that it gets a new one. Nothing is changed until the result is passed to `associate`.
        ``keep_pending`` says that this offer replaces an unanswered remote offer, whose tentative
        mids still count.
        """
        kinds = {section.mid: section.media for section in offered}
        found = {
            mid: each
            for mid, each in self.by_mid().items()
            if kinds.get(mid) == each.kind and (keep_pending or each in self._settled)
        }
        others = set(self.all) - self._settled - set(found.values())
        waiting = [each for each in self.all if each in others and each.direction != "stopped"]
        free = {
            kind: deque(t for t in waiting if t.kind == kind and t.origin == "add_track")
            for kind in get_args(Kind)
        }
        layered = [each for each in waiting if each.layers]
        # Transceivers that this offer will remove don't count toward the limit.
        live = self._live() - sum(each.origin == "remote" for each in waiting)
        live -= sum(t.mid not in kinds and t.direction != "stopped" for t in self._settled)
        for section in offered:
            if section.mid in found:
                continue
            asked = (t for t in layered if t.kind == section.media and wanted_rids(t, section))
            if receives(section.direction) and (each := next(asked, None)):
                layered.remove(each)
                found[section.mid] = each
                continue
            if free[section.media] and receives(section.direction):
                found[section.mid] = free[section.media].popleft()
                continue
            if (live := live + 1) > self._limit:
                raise NegotiationError(f"the offer needs over max_transceivers ({self._limit})")
            kind: Kind = "audio" if section.media == "audio" else "video"
            found[section.mid] = _new(self._take_ssrcs(), kind, "recvonly", self._default_streams)
            found[section.mid].origin = "remote"
        return {section.mid: found[section.mid] for section in offered}

    def associate(self, by_mid: Mapping[str, TransceiverState]) -> None:
        """Give transceivers the mids of an offer, in place of those of any unanswered offer.

        With an empty mapping, this is a rollback.
        """
        known = set(self.all)
        for each in known - self._settled:
            each.mid = None
        for mid, each in by_mid.items():
            if each.current_direction != "stopped":
                each.mid = mid
        self.all += tuple(t for t in by_mid.values() if t not in known and t.mid is not None)
        loose = (each for each in self.all if each.mid is None)
        self._remove(t for t in loose if t.origin == "remote" or t.direction == "stopped")

    def answered(self, exchange: Exchange, *, final: bool) -> None:
        media = exchange.media.values()
        for ours in exchange.local.sdp.sections:
            if (plan := exchange.media.get(ours.mid)) is not None:
                each = plan.transceiver
                each.current_direction = direction_of(send=plan.sending, receive=plan.receiving)
                # An answer's direction is also limited by the offer's.
                asked = ours.direction if exchange.local.type == "offer" else each.direction
                each.left_silent = not sends(asked)
        if final:
            self._settled = {plan.transceiver for plan in media}
            for ours in exchange.local.sdp.sections:
                if ours.mid in exchange.media and exchange.is_parked(ours):
                    self._parked = exchange.media[ours.mid].transceiver
                    self._parked.current_direction = "stopped"
            self._remove(t for t in self.all if t.mid is not None and t not in self._settled)

    def _take_ssrcs(self, layers: int = 1) -> int:
        """The first of four SSRCs for each layer.

        They count up from a random start, because SRTP would refuse one that had been used before.
        0 and 1 are what receivers use for their RTCP.
        """
        count = 4 * max(layers, 1)
        first = self._next_ssrc if self._next_ssrc + count <= 2**32 else 4
        self._next_ssrc = first + count
        return first

    def _live(self) -> int:
        return sum(each.direction != "stopped" for each in self.all)

    def _remove(self, transceivers: Iterable[TransceiverState]) -> None:
        gone = set(transceivers)
        for each in gone:
            each.direction = each.current_direction = "stopped"
            each.mid = None
        self.all = tuple(each for each in self.all if each not in gone)
        self._claimed -= gone
