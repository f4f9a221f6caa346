"""All the media of one transceiver: its sender, its track of this session, and its RTCP news."""

from ..._model.media_events import RtcpMessage
from ..._model.plan import MediaPlan, TransceiverState
from .events import EventQueue
from .link import Link
from .sender import Sender
from .track import Track


class Transceiver:
    __slots__ = ("fir_number", "plan", "rtcp", "sender", "track")

    def __init__(self, link: Link, state: TransceiverState) -> None:
        self.sender = Sender(link, state)
        self.rtcp: EventQueue[RtcpMessage] = EventQueue()
        self.plan: MediaPlan | None = None
        self.track: Track | None = None
        self.fir_number: tuple[int, int] | None = None  # the last FIR's sender and number

    def stop(self) -> None:
        self.sender.stop()
        self.rtcp.clear()
