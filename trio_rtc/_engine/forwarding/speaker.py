"""Finds the dominant speaker from the audio levels in RTP headers (RFC 6464), with no decoding.

A voice is heard by how far it is above its own background noise. It takes over when it has talked
for long enough not to be a cough, and is clearly stronger than the last. Silence changes nothing.
"""

import math
from collections.abc import Collection, Iterable

from ..._model.media import RtpPacket
from ..._model.plan import AUDIO_LEVEL_URI

# In dBov. Nothing under the first is speech, and noise is never taken to be over the second.
_QUIETEST_SPEECH, _LOUDEST_NOISE = -60.0, -40.0
_ABOVE_NOISE = 6.0
_NOISE_RISE = 0.1  # dB for each packet. The noise falls at once.
_STRENGTH_TIME = 0.5  # over which a voice's strength is averaged
_LEAST_TALK, _MOST_TALK = 0.45, 1.0  # seconds, less half of the pauses
_CLEARLY = 1.3


class Voice:
    def __init__(self) -> None:
        self.strength = 0.0  # dB above what is not speech
        self.talk = 0.0
        self._noise = _LOUDEST_NOISE
        self._packets = self._voiced = 0
        self._excess = 0.0

    def hear(self, packets: Iterable[RtpPacket]) -> None:
        for packet in packets:
            if value := packet.extensions.get(AUDIO_LEVEL_URI):
                level = -(value[0] & 0x7F)
                noise = min(self._noise + _NOISE_RISE, level, _LOUDEST_NOISE)
                self._noise = max(noise, _QUIETEST_SPEECH - _ABOVE_NOISE)
                self._packets += 1
                if (excess := level - self._noise - _ABOVE_NOISE) > 0:
                    self._voiced += 1
                    self._excess += excess

    def update(self, elapsed: float) -> None:
        """Weigh what was heard in so many seconds. No packets, as with DTX, are silence."""
        packets = max(self._packets, 1)
        weight = 1 - math.exp(-elapsed / _STRENGTH_TIME)
        self.strength += (self._excess / packets - self.strength) * weight
        voiced = self._voiced / packets
        self.talk = min(max(self.talk + elapsed * (voiced - (1 - voiced) / 2), 0.0), _MOST_TALK)
        self._packets, self._voiced, self._excess = 0, 0, 0.0


def dominant(voices: Collection[Voice], speaker: Voice | None, elapsed: float) -> Voice | None:
    """Update the voices, and return the speaker from now on. Call it about ten times a second."""
    for voice in voices:
        voice.update(elapsed)
    talking = [voice for voice in voices if voice.talk >= _LEAST_TALK]
    best = max(talking, key=lambda voice: voice.strength, default=None)
    if best is not None and (speaker is None or best.strength > _CLEARLY * speaker.strength):
        return best
    return speaker
