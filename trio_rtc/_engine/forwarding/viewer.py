"""All that is forwarded to one connection: turns its estimate into a layer for each sender."""

import math

from ..._log import about, get_logger
from ..._model.codecs import find_format, find_stand_in
from ..._model.media import Codec
from ..media.allocator import BitrateAllocator
from ..media.sender import Sender
from .feed import Step
from .forwarder import Forwarder
from .layer import ANSWER_TIME
from .planner import MARGIN, PAUSED, Planner, VideoSteps, cost_of
from .selector import ALL_LAYERS

logger = get_logger("trio_rtc.media")

_PLAN_INTERVAL = 0.19
_CONTENT_INTERVAL = 0.89  # while every video has its best step, and nothing changes
# The path is probed up to this much over a video's best step, and this many bits per second more.
_PROBED_FACTOR, _PROBED_EXTRA = 1.15 * MARGIN, 30_000
# A step may be this much over a sender's own limit to be taken, and to be kept.
_LIMIT_SLACK = 1.05, 1.2
_OVERLOAD = 1.3  # A layer that needs so much more than there is can't wait for another's keyframe.
_REPLAY_SPEED = 3  # times the layer's own rate, on a path that has shown no limit
_REPLAY_SHARE = 0.9


class Viewer:
    def __init__(self, allocator: BitrateAllocator, now: float) -> None:
        self.forwarders: dict[Forwarder, None] = {}
        self._allocator = allocator
        self._planner = Planner(now)
        self._plan_at = now
        self._news: object = None  # as of the last plan
        self._settled = self._probed = False
        self._carried: dict[Forwarder, tuple[Codec, bool]] = {}

    def add(self, forwarder: Forwarder) -> None:
        self.forwarders[forwarder] = None
        _take_request(forwarder.sender)
        self.changed()

    def remove(self, forwarder: Forwarder) -> None:
        del self.forwarders[forwarder]
        self._carried.pop(forwarder, None)
        forwarder.stop()
        forwarder.sender.set_source_limit(None)

    def changed(self) -> None:
        """Have the next `update` plan again."""
        self._plan_at = self._allocator.content_until = -math.inf

    def sender_changed(self, forwarder: Forwarder, now: float) -> None:
        """It is called from inside the sender, so it only takes note."""
        sender = forwarder.sender
        if not sender.ready:
            forwarder.stop()
            if not any(each.sender.stream.used for each in self.forwarders):
                self._planner = Planner(now)  # The next peer has another path.
        if _take_request(sender):
            self._settled = False
            forwarder.note_request(now)
        else:
            self._carried.pop(forwarder, None)
            self.changed()

    def is_patient(self, now: float) -> bool:
        """Whether nothing would be lost by hearing from this viewer a moment late."""
        return (
            now < self._allocator.content_until + _PLAN_INTERVAL
            and self._allocator.expects_only_reports
        )

    def update(self, now: float) -> None:
        if now >= self._plan_at:
            self._plan_at = now + _PLAN_INTERVAL
            videos = [each.feed for each in self.forwarders if each.feed.kind == "video"]
            news = self._allocator.outlook(now), [feed.outline(now) for feed in videos]
            if now >= self._allocator.content_until or news != self._news:
                self._news, self._allocator.content_until = news, -math.inf
                self._plan(now)
        elif self._settled:
            return
        for forwarder in list(self.forwarders):
            forwarder.advance(now)
        self._settled = all(forwarder.settled for forwarder in self.forwarders)

    def _plan(self, now: float) -> None:
        videos: dict[Forwarder, list[Step]] = {}
        for forwarder in self.forwarders:
            feed = forwarder.feed
            if forwarder.paused or feed.ended or not forwarder.sender.ready:
                forwarder.stop()
            elif feed.kind == "audio":
                forwarder.aim(next(iter(feed.layers.values())), ALL_LAYERS, now)
            elif steps := self._steps_for(forwarder, now):
                videos[forwarder] = _allow_for_growth(steps, now)
            else:
                forwarder.stop()
        if videos:
            self._share(videos, now)

    def _share(self, videos: dict[Forwarder, list[Step]], now: float) -> None:
        room = self._allocator.headroom_for([each.sender.demand for each in videos], now)
        self._probed = room.probed
        priced = [_priced(forwarder, steps) for forwarder, steps in videos.items()]
        chosen = self._planner.plan(room, priced, now)
        spare = room.bitrate - cost_of(priced, chosen)
        if spare > 0 and chosen == [len(steps) - 1 for steps in videos.values()]:
            self._allocator.content_until = now + _CONTENT_INTERVAL
        for (forwarder, steps), video, index in zip(videos.items(), priced, chosen, strict=True):
            forwarder.sender.set_source_limit(
                round(steps[-1].bitrate * _PROBED_FACTOR) + _PROBED_EXTRA
            )
            forwarder.starved = index == PAUSED
            if forwarder.starved:
                forwarder.abandon(now)
                forwarder.aim(None, ALL_LAYERS, now)
                if room.probed:
                    forwarder.keep_alive(steps[0].layer.codec, now)
                continue
            step = steps[index]
            allowed = forwarder.sender.demand.to_payload(video.costs[index] + max(spare, 0.0))
            speed = 1 if room.limited else _REPLAY_SPEED
            forwarder.replay_rate = max(allowed * _REPLAY_SHARE, speed * step.bitrate)
            forwarder.aim(step.layer, step.temporal, now)
            _make_way(forwarder, steps[: index + 1], allowed if room.limited else math.inf, now)

    def _steps_for(self, forwarder: Forwarder, now: float) -> list[Step]:
        """The feed's steps, without those that the viewer can't decode or is not to have."""
        steps = [s for s in forwarder.feed.steps(now) if self._carries(forwarder, s.layer.codec)]
        demand, (width, height) = forwarder.sender.demand, forwarder.max_size
        limit = min(demand.maximum or math.inf, demand.sdp_limit or math.inf)
        asked = demand.remb[1] if demand.remb and self._probed else math.inf

        def is_allowed(step: Step) -> bool:
            size = step.layer.cache.size
            if step.layer is not steps[0].layer and size and (size[0] > width or size[1] > height):
                return False
            is_held = step.layer is forwarder.wanted and step.temporal <= forwarder.ceiling
            most = limit if step is steps[0] else min(limit, asked)
            return step.bitrate <= most * _LIMIT_SLACK[is_held]

        return list(filter(is_allowed, steps))

    def _carries(self, forwarder: Forwarder, codec: Codec | None) -> bool:
        if codec is None:
            return True
        known = self._carried.get(forwarder)
        if known is None or known[0] is not codec:
            codecs = forwarder.sender.codecs
            carried = any(find(codec, codecs) is not None for find in (find_format, find_stand_in))
            if not carried and known != (codec, False):
                with about(forwarder.journal):
                    logger.info("a viewer gets no video, because it doesn't accept %r", codec)
            known = self._carried[forwarder] = codec, carried
        return known[1]


def _take_request(sender: Sender) -> bool:
    wanted = sender.take_keyframe_request()
    sender.makes_keyframes = False  # The source may not answer, so the sender must not count on it.
    return wanted


def _allow_for_growth(steps: list[Step], now: float) -> list[Step]:
    """A larger layer that fits only while it is new would overload the path, and be taken back."""
    return [
        step._replace(bitrate=step.bitrate * growth)
        if step.layer is not steps[0].layer and (growth := step.layer.meter.growth(now)) > 1
        else step
        for step in steps
    ]


def _priced(forwarder: Forwarder, steps: list[Step]) -> VideoSteps:
    demand, aim = forwarder.sender.demand, (forwarder.wanted, forwarder.ceiling)
    held = next((n for n, step in enumerate(steps) if step[:2] == aim), None)
    return VideoSteps(
        costs=[demand.to_wire(step.bitrate) for step in steps],
        step=PAUSED if forwarder.starved else held,
        weight=demand.stream.weight,
        minimum=demand.to_wire(demand.minimum) if demand.minimum else 0.0,
        opening=sum(step.layer is steps[0].layer for step in steps) - 1,
    )


def _make_way(forwarder: Forwarder, lower: list[Step], allowed: float, now: float) -> None:
    """Until the wanted layer's keyframe, a layer that is being left sends what fits, or nothing."""
    old = forwarder.layer
    if old is None or old is forwarder.wanted or any(step.layer is old for step in lower):
        return
    rates = old.meter.rates
    if rates[-1] > allowed:
        forwarder.thin(max(sum(rate <= allowed for rate in rates) - 1, 0), now)
    if rates[0] > _OVERLOAD * allowed:
        forwarder.abandon(now)
    else:
        forwarder.leave_by(now + ANSWER_TIME)
