"""Encodes each picture once for every simulcast layer that is on, and shares out their bitrate.

Each layer is half as wide and high as the next. The smaller layers get their *usual* bitrates, and
the largest that is on gets the rest. Sizes stay fixed, since a server chooses among the layers by
them, except that a layer which is sent alone shrinks as any video does.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import attrs
import av

from ..._model.media import Codec, EncodedFrame
from .._picture_clock import Moment
from .video_encoding import MIN_BITRATE, VideoEncoding

# A layer's usual bitrate is this at this many pixels, and grows as this power of them.
_USUAL_BITRATE, _USUAL_PIXELS, _EXPONENT = 500_000, 640 * 360, 0.75
# The parts of its usual bitrate that a layer needs to be worth sending, and that it may take while
# a larger one is off.
_LEAST, _MOST = 0.4, 2.0
_TO_STAY, _TO_START = 0.9, 1.15  # of what the layers need


class LayerOrder(NamedTuple):
    scale: float
    bitrate: int


class Ladder:
    """The bitrates of the layers ``taken``, of all the ``rids``, for pictures of one size."""

    def __init__(
        self, rids: Sequence[str], taken: Collection[str], pixels: int, max_bitrate: int
    ) -> None:
        self._scales = {r: 0.5 ** (len(rids) - 1 - n) for n, r in enumerate(rids) if r in taken}
        usual = {
            rid: _USUAL_BITRATE * (pixels * scale**2 / _USUAL_PIXELS) ** _EXPONENT
            for rid, scale in self._scales.items()
        }
        thrift = max(1.0, sum(usual.values()) / max_bitrate)
        self._usual = {rid: max(bitrate / thrift, MIN_BITRATE) for rid, bitrate in usual.items()}

    def needs(self) -> dict[str, tuple[float, float]]:
        """What each layer needs to stay on and to start again, together with the smaller ones."""
        needs, below = {}, 0.0
        for rid, usual in self._usual.items():
            need = below + self._least(rid)
            needs[rid], below = (_TO_STAY * need, _TO_START * need), below + usual
        return needs

    def split(self, bitrate: int, on: Sequence[str]) -> dict[str | None, LayerOrder]:
        """While there is less than the layers need, they all go short in proportion."""
        if not on:
            return {}
        *lower, top = on
        below = sum(self._usual[rid] for rid in lower)
        part = min(1.0, bitrate / (below + self._least(top)))
        bitrates = {rid: part * self._usual[rid] for rid in lower} | {top: bitrate - part * below}
        if len(on) < len(self._usual):
            bitrates[top] = min(bitrates[top], _MOST * self._usual[top])
        return {rid: LayerOrder(self._scales[rid], round(bitrates[rid])) for rid in on}

    def _least(self, rid: str) -> float:
        return max(_LEAST * self._usual[rid], MIN_BITRATE)


class LayeredEncoding:
    """One `VideoEncoding` for each layer that is on. Video without simulcast has the rid None."""

    def __init__(self, new_encoding: Callable[[], VideoEncoding]) -> None:
        self.hurried = False  # set it to trade quality for speed
        self.choose_codec = new_encoding().choose_codec
        self._new_encoding = new_encoding
        self._encodings: dict[str | None, VideoEncoding] = {}

    def encode(
        self,
        frame: av.VideoFrame,
        moment: Moment,
        codec: Codec,
        orders: Mapping[str | None, LayerOrder],
        keyframes: Collection[str | None],
    ) -> tuple[list[EncodedFrame], bool]:
        """The frames, and whether every layer had bits left for the picture.

        A layer that was off gets a new encoder, and so begins with a keyframe.
        """
        for rid in self._encodings.keys() - orders.keys():
            self._encodings.pop(rid).close()
        frames: list[EncodedFrame] = []
        whole = True
        for rid, (scale, bitrate) in orders.items():
            if rid not in self._encodings:
                self._encodings[rid] = self._new_encoding()
            encoding = self._encodings[rid]
            encoding.hurried = self.hurried
            encoding.set_scale(scale, adapts=len(orders) == 1)
            made = encoding.encode(frame, moment, codec, bitrate, rid in keyframes)
            whole &= made is not None
            frames += (each if rid is None else attrs.evolve(each, rid=rid) for each in made or ())
        return frames, whole

    def close(self) -> None:
        while self._encodings:
            self._encodings.popitem()[1].close()
