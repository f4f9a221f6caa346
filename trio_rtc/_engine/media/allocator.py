"""Shares the connection's bandwidth estimate among its senders."""

from collections.abc import Sequence

from ..._model.states import Kind
from ..._proto.rtp.bitrate import BitrateEstimator


class BitrateAllocator:
    """The router gives it a new ``estimator`` for each session."""

    def __init__(self) -> None:
        self.estimator = BitrateEstimator()
        self.set_rates(())

    def set_rates(self, rates: Sequence[tuple[Kind, float]]) -> None:
        """Note the kind and the measured bitrate of each stream that is sending."""
        self.send_rate = sum(rate for _, rate in rates)
        self._audio_rate = sum(rate for kind, rate in rates if kind == "audio")
        self._video_streams = sum(kind == "video" for kind, _ in rates)
        self._streams = len(rates)

    def share_for(self, kind: Kind) -> int | None:
        """One stream's share. Video has what audio leaves, and at least a quarter of the whole."""
        total = self.estimator.bitrate
        if total is None:
            return None
        if kind == "audio":
            return total // max(1, self._streams)
        return int(max(total - self._audio_rate, total / 4)) // max(1, self._video_streams)
