"""The speech, the frames of it that a microphone gives, and those that a listener got."""

import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np
from numpy.typing import NDArray

RATE, FRAME_SAMPLES, FRAME_TIME = 48_000, 960, 0.02


class Speech(NamedTuple):
    """The sound, and the first and last second of each sentence that is scored."""

    samples: NDArray[np.int16]
    spans: NDArray[np.float64]

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    def opening(self, sentences: int) -> Self:
        """Up to the end of so many scored sentences, and a little more for them to arrive in."""
        spans = self.spans[:sentences]
        return self._replace(samples=self.samples[: round((spans[-1, 1] + 1) * RATE)], spans=spans)

    def save(self, path: Path) -> None:
        np.savez(path, **self._asdict())

    @classmethod
    def load(cls, path: Path | str) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)


def resample(samples: NDArray[np.number], rate: int, new_rate: int) -> NDArray[np.float32]:
    frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
    frame.sample_rate = rate
    resampler = av.AudioResampler("flt", "mono", new_rate)
    parts = resampler.resample(frame) + resampler.resample(None)
    return np.concatenate([part.to_ndarray()[0] for part in parts])


def microphone(speech: Speech, start: float) -> Iterator[tuple[float, av.AudioFrame]]:
    """Each frame, with the time on the monotonic clock at which its last sample is spoken."""
    for number in range(len(speech.samples) // FRAME_SAMPLES):
        pts = number * FRAME_SAMPLES
        piece = speech.samples[None, pts : pts + FRAME_SAMPLES]
        frame = av.AudioFrame.from_ndarray(piece, "s16", "mono")
        frame.sample_rate, frame.pts, frame.time_base = RATE, pts, Fraction(1, RATE)
        yield start + (number + 1) * FRAME_TIME, frame


class Recording(NamedTuple):
    """The frames placed by their ``pts``, the second at which each starts, and when it came."""

    samples: NDArray[np.int16]
    places: NDArray[np.float64]
    handed_at: NDArray[np.float64]

    @property
    def origin(self) -> float:
        """When the recording begins, on the schedule of its most punctual frame."""
        return float((self.handed_at - self.places).min())

    def heard_at(self, places: NDArray[np.float64]) -> NDArray[np.float64]:
        """When these places would be heard, if each frame began to play as it came."""
        frames = np.maximum(0, np.searchsorted(self.places, places, side="right") - 1)
        return self.handed_at[frames] + places - self.places[frames]

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**arrays)


class Ear:
    """Keeps one call's frames, which must be of 16-bit samples at 48 kHz."""

    def __init__(self) -> None:
        self._frames: list[tuple[int, float, NDArray[np.int16]]] = []

    def hear(self, frame: av.AudioFrame) -> None:
        now = time.monotonic()
        first_channel = frame.to_ndarray()[0, :: frame.layout.nb_channels].copy()
        self._frames.append((round(frame.pts * frame.time_base * RATE), now, first_channel))

    def recording(self) -> Recording:
        frames = sorted(self._frames, key=lambda frame: frame[0])
        zero = frames[0][0] if frames else 0
        length = max((pts + len(piece) for pts, _, piece in frames), default=0) - zero
        samples = np.zeros(length, np.int16)
        for pts, _, piece in frames:
            samples[pts - zero :][: len(piece)] = piece
        places = np.array([(pts - zero) / RATE for pts, _, _ in frames])
        return Recording(samples, places, np.array([at for _, at, _ in frames]))

    def save(self, path: str) -> None:
        np.savez(path, **self.recording()._asdict())
