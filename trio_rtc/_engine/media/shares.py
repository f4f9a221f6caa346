"""What each sender wants of a connection's bitrate, and what it is told that it may have.

Every sender first claims its maximum, which gives its *fair* share. Then what they really send is
looked at:

- A sender that uses little of its fair share keeps that figure, so that it can grow into it. The
  rest goes meanwhile to the senders that use theirs.
- A sender that keeps sending more than its share, such as a camera, can't be stopped. So the others
  share what it leaves. The same goes for audio, which is not paced.
- Simulcast grows by whole layers, and can't grow into a share little by little. So it is always
  told what it would get if it used its share.

The total and the claims are bits of IP packets. What senders are told, and the limits that people
set, are bits of payload.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import attrs

from ..._model.states import Kind
from ..._proto.bandwidth import Claim, share
from ..._proto.payload.red import BLOCK_OVERHEAD
from ..pacer import HEADERS
from .send_stream import SendStream

FULL_PAYLOAD = 1130

_IN_USE, _OVERUSE = 0.75, 1.15  # of a fair share
_ROOM_TO_GROW = 1.25
# Packets a second beyond those that the payload would fill, until that has been measured: each of
# audio's, and half of one for each frame of video. No fewer than video's are ever assumed.
_SMALL_PACKETS: dict[Kind, int] = {"audio": 50, "video": 15}
_MAX_SMALL_PACKETS = 120
_USUAL_SOUND = 48_000  # bits per second, until a stream has been measured


class Headroom(NamedTuple):
    """The bits per second of IP packets that are left for a group of video senders."""

    bitrate: float
    limited: bool  # The path has met that limit.
    probed: bool  # It can be probed for more.


class StreamGroup:
    """The streams of a simulcast sender, taken as one. The first stands for them all."""

    def __init__(self, streams: Sequence[SendStream]) -> None:
        self._streams = streams
        self.ssrc, self.redundancy = streams[0].ssrc, streams[0].redundancy

    @property
    def weight(self) -> int:
        return self._streams[0].weight

    @property
    def active(self) -> bool:
        return any(stream.active for stream in self._streams)

    @property
    def bitrate(self) -> float:
        return sum(stream.bitrate for stream in self._streams)

    @property
    def packet_rate(self) -> float:
        return sum(stream.packet_rate for stream in self._streams if stream.bitrate)

    @property
    def offered(self) -> tuple[float, ...]:
        rates = [stream.offered for stream in self._streams]
        return tuple(map(math.fsum, zip(*rates, strict=True)))

    @property
    def repair_cost(self) -> float:
        bitrate = self.bitrate
        return sum(s.repair_cost * s.bitrate for s in self._streams) / bitrate if bitrate else 0.0


@attrs.define(eq=False)
class Demand:
    """What one sender wants. It is capped by its application, its encoder, SDP and REMB."""

    kind: Kind
    stream: SendStream | StreamGroup  # the sum of the ``streams``
    streams: tuple[SendStream, ...]
    on_collapse: Callable[[], None]  # The path has just become far too slow for what it has sent.
    minimum: int = 0
    maximum: int | None = None
    source_limit: int | None = None
    sdp_limit: int | None = None
    # The latest REMB that named it: the SSRCs, and the most that they may send together.
    remb: tuple[frozenset[int], int] | None = None

    @property
    def limit(self) -> float:
        limits = self.maximum, self.source_limit, self.sdp_limit, self.remb and self.remb[1]
        return min([limit for limit in limits if limit is not None], default=math.inf)

    def claim(self, *, hungry: bool, unstoppable: bool = False) -> Claim:
        """A ``hungry`` sender claims its limit, and any other what it uses."""
        used, minimum = self.stream.bitrate, float(self.minimum)
        if unstoppable:
            taken = self.to_wire(min(self.stream.offered))
            return Claim(taken, taken, self.stream.weight)
        if self.kind == "audio":
            minimum = max(minimum, used)
        else:
            used *= _ROOM_TO_GROW
        maximum = self.limit if hungry else min(self.limit, max(used, minimum))
        least = self.to_wire(minimum) if minimum else 0.0
        return Claim(least, self.to_wire(maximum), self.stream.weight)

    def to_wire(self, payload: float) -> float:
        payload *= 1 + self.stream.redundancy.depth
        with_headers = payload * (1 + HEADERS / FULL_PAYLOAD) + self._small_headers()
        return with_headers * (1 + self.stream.repair_cost)

    def to_payload(self, wire: float) -> float:
        with_headers = wire / (1 + self.stream.repair_cost)
        payload = max(0.0, with_headers - self._small_headers()) / (1 + HEADERS / FULL_PAYLOAD)
        return payload / (1 + self.stream.redundancy.depth)

    def _small_headers(self) -> float:
        stream, packets = self.stream, float(_SMALL_PACKETS[self.kind])
        if stream.bitrate:
            measured = stream.packet_rate - stream.bitrate / 8 / FULL_PAYLOAD
            packets = min(max(measured, _SMALL_PACKETS["video"]), _MAX_SMALL_PACKETS)
        return 8 * (HEADERS + BLOCK_OVERHEAD * stream.redundancy.depth) * packets


def divide(
    total: float, demands: Sequence[Demand], others: list[Claim], session_limit: int | None
) -> dict[Demand, float]:
    """What each sender is told. ``others`` are claims that are not senders'."""

    def attempt(hungry: Collection[Demand], greedy: Collection[Demand] = ()) -> dict[Demand, float]:
        claims = [d.claim(hungry=d in hungry, unstoppable=d in greedy) for d in demands]
        got = zip(demands, share(total, claims + others), strict=False)
        return _keep_joint_limits({d: d.to_payload(wire) for d, wire in got}, session_limit)

    video = {demand for demand in demands if demand.kind == "video"}
    shares = attempt(video)
    hungry = {d for d in video if d.stream.bitrate >= _IN_USE * shares[d]}
    greedy = {d for d in video if min(d.stream.offered) > _OVERUSE * shares[d]}
    claiming = hungry | {d for d in video if not d.stream.bitrate}  # not measured yet
    if hungry and claiming != video:
        shares |= {d: bitrate for d, bitrate in attempt(claiming).items() if d in hungry}
    for demand in video - hungry:
        if len(demand.streams) > 1:
            shares[demand] = attempt(claiming | {demand})[demand]
    if greedy and greedy != video:
        left = attempt(video, greedy)
        shares |= {demand: min(shares[demand], left[demand]) for demand in video - greedy}
    if len(video) < len(demands):
        # Audio seldom takes its share, so video has been told what audio really leaves.
        shares |= {d: bitrate for d, bitrate in attempt(demands).items() if d not in video}
    return shares


def fit_redundancy(total: float, demands: Sequence[Demand], session_limit: int | None) -> None:
    """Give audio what it wants of the redundancy that fits in ``total`` and in the peer's limits.

    Video makes way for it, but keeps half of the total.
    """
    sounds = {d: d.stream.bitrate or _USUAL_SOUND for d in demands if d.kind == "audio"}
    wanting = [demand for demand in sounds if demand.stream.redundancy.wanted]
    pictures = [demand for demand in demands if demand.kind == "video"]
    total -= min(sum(d.to_wire(d.stream.bitrate) for d in pictures), total / 2)
    costs = []
    for depth in (0.0, 1.0):
        for demand in wanting:
            demand.stream.redundancy.depth = depth
        costs.append(sum(demand.to_wire(bitrate) for demand, bitrate in sounds.items()))
    room = (total - costs[0]) / max(costs[1] - costs[0], 1.0)
    if session_limit is not None:
        room = min(room, session_limit / (2 if pictures else 1) / sum(sounds.values()) - 1)
    for demand in wanting:
        allowed = min(room, (demand.sdp_limit or math.inf) / sounds[demand] - 1)
        demand.stream.redundancy.depth = max(0.0, min(allowed, demand.stream.redundancy.wanted))


def _keep_joint_limits(
    shares: dict[Demand, float], session_limit: int | None
) -> dict[Demand, float]:
    """Divide again within each group of senders that the peer has limited together."""
    limits = {each.remb for each in shares if each.remb is not None and len(each.remb[0]) > 1}
    if session_limit is not None:
        limits.add((frozenset(each.stream.ssrc for each in shares), session_limit))
    for ssrcs, limit in limits:
        group = [demand for demand in shares if demand.stream.ssrc in ssrcs]
        claims = [
            Claim(d.stream.bitrate if d.kind == "audio" else d.minimum, shares[d], d.stream.weight)
            for d in group
        ]
        shares |= zip(group, share(limit, claims), strict=True)
    return shares
