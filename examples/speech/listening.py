"""Find the caller's utterances in a stream of 20 ms frames.

`SpeechDetector` judges one frame, by how far it rises above the background noise. `Listener` joins
those judgements into utterances. To use a trained detector, replace `SpeechDetector.is_speech`.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # mono, from -1 to 1

RATE = 16_000
FRAME = 320  # samples
FRAMES_PER_SECOND = RATE // FRAME

SPAN = 3 * FRAME  # samples in each spectrum; over fewer, a mains buzz seems to come and go
WINDOW = np.hanning(SPAN) * 4 / (SPAN * 3**0.5)  # scaled so that levels come out in dBFS
BAND_EDGES = np.array([150, 400, 700, 1050, 1500, 2000, 2600, 3300, 4000]) * SPAN // RATE
QUIETEST = 10 ** (-50 / 20)  # a frame whose RMS level is under -50 dBFS is never speech
MUTED = 10 ** (-80 / 20)  # and one under this says nothing about the room
EMPTY_BAND = 10 ** (-70 / 10)  # changes below -70 dBFS in a band do not count
NOISE_FRAMES = 3 * FRAMES_PER_SECOND  # the background is judged over this many frames
MARGIN = 9  # dB above the background, in the two bands that rise most

ONSET = 6  # This many frames of speech among the last ONSET_WINDOW begin an utterance.
ONSET_WINDOW = 10
PRE_ROLL = 30  # frames kept from before that, so that no soft first sound is lost
LONGEST = 25 * FRAMES_PER_SECOND  # Whisper takes 30 s at most.
LONG = 20 * FRAMES_PER_SECOND  # From here on, a gap between words is a good place to cut.
GAP = 4


class SpeechDetector:
    """Tells speech from steady noise, such as a fan or a hum, at any level.

    Speech leaves each frequency band quiet now and then, and steady noise does not. So the
    background in a band is the level that a fifth of the recent frames stay under.
    """

    def __init__(self) -> None:
        self._sound = np.zeros(SPAN, np.float32)
        self._levels = np.zeros((NOISE_FRAMES, len(BAND_EDGES) - 1))
        self._count = 0

    def is_speech(self, frame: Samples) -> bool:
        self._sound = np.concatenate([self._sound, frame])[-SPAN:]
        loudness = frame.std()
        if loudness < MUTED:
            return False
        power = np.abs(np.fft.rfft(self._sound * WINDOW)) ** 2
        levels = 10 * np.log10(np.add.reduceat(power, BAND_EDGES)[:-1] + EMPTY_BAND)
        self._levels[self._count % NOISE_FRAMES] = levels
        self._count += 1
        if loudness < QUIETEST:
            return False
        recent = np.sort(self._levels[: self._count], axis=0)
        rises = np.sort(levels - recent[len(recent) // 5])
        return bool(rises[-2:].mean() > MARGIN)


class Listener:
    """Collects frames from just before the caller speaks until a pause of ``pause`` seconds."""

    def __init__(self, pause: float) -> None:
        self.speaking = False
        self._pause = max(1, round(pause * FRAMES_PER_SECOND))
        self._detector = SpeechDetector()
        self._verdicts: deque[bool] = deque(maxlen=ONSET_WINDOW)
        self._frames: list[Samples] = []
        self._quiet = 0

    def hear(self, frame: Samples) -> Samples | None:
        """Return the utterance that this frame completes, if any.

        A long one comes in parts, and `speaking` stays true until the last.
        """
        self._verdicts.append(self._detector.is_speech(frame))
        self._frames.append(frame)
        if not self.speaking:
            del self._frames[:-PRE_ROLL]
            self.speaking = sum(self._verdicts) >= ONSET
            self._quiet = 0
            return None
        # A lone frame is a click or a peak in the noise, and does not prolong the utterance.
        went_on = self._verdicts[-1] and self._verdicts[-2]
        self._quiet = 0 if went_on else self._quiet + 1
        length = len(self._frames)
        if self._quiet >= self._pause:
            self.speaking = False
            self._verdicts.clear()
        elif length < (LONG if self._quiet >= GAP else LONGEST):
            return None
        utterance, self._frames = np.concatenate(self._frames), []
        return utterance
