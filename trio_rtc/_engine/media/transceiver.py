"""The engine's side of one transceiver: its sender, this session's track, and the peer's RTCP."""

from ..._model.media_events import RtcpMessage
from ..._model.plan import MediaPlan
from ..events import EventQueue
from .sender import Sender
from .track import Track


class Transceiver:
    __slots__ = ("longest_report", "plan", "reports", "sender", "track")

    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        self.reports: EventQueue[RtcpMessage] = EventQueue()
        self.longest_report = 0  # the most SSRCs or sequence numbers that one has listed
        self.plan: MediaPlan | None = None
        self.track: Track | None = None

    def stop(self) -> None:
        self.sender.stop()
        self.reports.clear()
