"""Warns, once for each cause, when the connection is up and data can't flow."""

import math
from collections.abc import Collection, Container, Iterable, Iterator
from typing import Final

import attrs

from ..._log import get_logger
from ..._proto.sctp import Association
from ..batching import NEXT_PASS
from .channel import Channel
from .streams import EarlyMessages, charge_for

logger = get_logger("trio_rtc.sctp")

# Time enough for a handshake through heavy loss, another offer, or an application that is busy.
_STALL_TIME: Final = 10.0
_REVIEW_INTERVAL: Final = 1.0  # at the least, since a review looks at every channel


@attrs.frozen
class Obstacle:
    """Something in the way. It has lasted only while ``progress`` has stayed the same."""

    cause: str
    text: str
    progress: int = 0


NOT_NEGOTIATED: Final = Obstacle(
    "negotiation",
    "a data channel can't open, because no data section has been negotiated;"
    " make another offer, or have the offerer create a channel before its first",
)


def obstacles_of(
    sctp: Association,
    channels: Collection[Channel],
    unaccepted: Container[Channel],
    early: EarlyMessages,
) -> Iterator[Obstacle]:
    """What keeps data from flowing on an association now."""
    if (obstacle := sctp.obstacle) is not None:
        text = f"data channels can't carry anything, because {obstacle}"
        yield Obstacle("peer", text, sctp.data_progress)
    if (stream_id := early.first_stream) is not None:
        yield Obstacle(
            "early",
            f"the peer's messages on stream {stream_id} have no channel to go to;"
            f" call create_data_channel with negotiated_id={stream_id}",
        )
    if (stream_id := sctp.stuck_stream) is not None:
        yield Obstacle(
            "order",
            f"the peer's messages on stream {stream_id} can't be delivered, because it has skipped"
            " or repeated a sequence number; close that channel, and use an unordered one",
        )
    if sctp.window_is_shut and channels:
        fullest = max(channels, key=lambda channel: charge_for(channel.inbox))
        # With no other channel to hold up, this is only back-pressure.
        starved = any(channel.state == "open" and not channel.inbox for channel in channels)
        if fullest.inbox and (starved or fullest in unaccepted):
            remedy = "call accept_data_channel, then " if fullest in unaccepted else ""
            yield Obstacle(
                "unread",
                f"no data channel can receive, because unread messages on channel {fullest.id}"
                f" fill the receive buffer; {remedy}read or close that channel",
                sctp.received_tsn,
            )


class Stalls:
    """At ``deadline`` the table gives `review` what is in the way."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self._next_review = NEXT_PASS
        self._since: dict[Obstacle, float] = {}
        self._said: set[str] = set()

    def suspect(self) -> None:
        """Have a review soon."""
        self.deadline = min(self.deadline, self._next_review)

    def review(self, obstacles: Iterable[Obstacle], now: float) -> None:
        """Warn of each of these that has lasted, and forget those that have gone."""
        since = {obstacle: self._since.get(obstacle, now) for obstacle in obstacles}
        for obstacle, began in since.items():
            if now >= began + _STALL_TIME:
                self.warn(obstacle.cause, obstacle.text)
        self._since = {each: began for each, began in since.items() if each.cause not in self._said}
        self._next_review = now + _REVIEW_INTERVAL
        self.deadline = min(self._since.values(), default=math.inf) + _STALL_TIME

    def warn(self, cause: str, text: str) -> None:
        if cause not in self._said:
            self._said.add(cause)
            logger.warning("%s", text)
