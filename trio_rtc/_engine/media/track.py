"""The receiving half of a transceiver, for one session: its sources, its queues and its state."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..._compiling import mypyc_attr
from ..._model.drops import Drops
from ..._model.media import RtpPacket
from ..._model.media_events import DtmfEvent, RtcpMessage
from ..._model.plan import (
    MID_URI,
    REPAIRED_RID_URI,
    RID_URI,
    TWCC_URI,
    Format,
    MediaPlan,
)
from ..._model.states import Ending
from ..._model.stats import RtpStreamStats
from ..._proto.payload import starts_keyframe
from ..._proto.rtp.flexfec import mutable_ids
from ..events import EventQueue
from .blank_video import PATIENCE, BlankWatch
from .dtmf import ToneDetector
from .played_sound import PlayedSound
from .rtcp_sender import RtcpSender
from .send_settings import HOP_URIS, TELEPHONE_EVENT
from .source import KEYFRAME_INTERVAL, Source
from .timers import Timers
from .track_queue import Mode, TrackQueue

if TYPE_CHECKING:
    from ..forwarding.feed import Feed

# The most bytes that one packet adds for one reader: itself, and a new source or the parameter sets
# that are put before a keyframe.
ARRIVAL_WEIGHT = 9000
SILENCE_TIME = 5.0  # RFC 3550 6.3.5: five report intervals
# A source gets back its layer from a newer one after the newer has been quiet for this long.
_TAKEOVER_TIME = 0.5


class ReceiveSettings:
    """One section's payload types and extension ids, as look-up tables. An id of 0 is absent."""

    def __init__(self, plan: MediaPlan) -> None:
        formats, ids = plan.receive_formats if plan.receiving else (), plan.extensions
        self.formats = {form.payload_type: form for form in formats}
        # The payload types of RED, each with its own format if the application listed that.
        red_types = plan.receive_red_types if plan.receiving else ()
        self.red_types = {number: self.formats.pop(number, None) for number in red_types}
        self.repair_formats = {
            form.rtx_payload_type: form for form in formats if form.rtx_payload_type is not None
        }
        self.fec_types = plan.receive_fec_types if plan.receiving else ()
        self.mutable = mutable_ids(ids)
        self.tone_types = {
            form.payload_type for form in formats if form.codec.mime_type.lower() == TELEPHONE_EVENT
        }
        self.mid = plan.mid.encode()
        self.rids = {rid.encode(): rid for rid in plan.rids}
        self.mid_id = ids.get(MID_URI, 0)
        self.rid_id = ids.get(RID_URI, 0)
        self.repaired_rid_id = ids.get(REPAIRED_RID_URI, 0)
        self.transport_id = ids.get(TWCC_URI, 0)
        self.uris = {number: uri for uri, number in ids.items() if uri not in HOP_URIS}


@mypyc_attr(weakrefs=True)
class Track:
    def __init__(
        self,
        timers: Timers,
        rtcp: RtcpSender,
        plan: MediaPlan,
        capacity: int,
        reports: EventQueue[RtcpMessage],
        spend: Callable[[int], None],
    ) -> None:
        self.plan = plan
        self.numbers = ReceiveSettings(plan)
        self.reports = reports
        self.sources: dict[int, Source] = {}
        self.queue = TrackQueue(plan.kind, capacity, self.sources)
        self.queues: tuple[TrackQueue, ...] = (self.queue,)  # and one for each further reader
        self.layers: dict[str | None, Source] = {}  # the source that each rid now comes from
        self.drops = Drops()  # of all its sources
        self.muted = True
        self.max_bitrate: int | None = None
        self.ending: Ending | None = None
        self.feeds: tuple[Feed, ...] = ()  # Routers' caches of this track count as its memory.
        self.largest_packet = 0  # bytes
        self._spend = spend
        self._capacity = capacity
        self._timers = timers
        self._rtcp = rtcp
        self._detector: ToneDetector | None = None
        self._blank_watch = BlankWatch()
        self._mending = False  # `_mend` is scheduled
        self._early_requests: set[str | None] = set()  # for layers that haven't begun

    def configure(self, plan: MediaPlan) -> None:
        if plan.receiving:
            self.plan = plan  # the ids of a track that has paused stay readable
            self._collect()
            self._early_requests &= {None, *plan.rids}
            for queue in self.queues:
                queue.keep_layers(plan.rids)
        self.numbers = ReceiveSettings(plan)
        if not plan.receiving:
            self.mute(*self.sources.values())

    def add_source(self, ssrc: int, rid: str | None) -> Source:
        form = self.plan.receive_formats[0]
        source = Source(self._timers, self._rtcp, ssrc, rid, form, self._spend)
        self.sources[ssrc], source.drops.whole = source, self.drops
        return source

    # From the network

    def deliver(
        self, source: Source, packet: RtpPacket, form: Format, repair: bool, now: float
    ) -> None:
        self._spend(ARRIVAL_WEIGHT * len(self.queues))
        if not source.admit(packet, form, repair, now):
            return
        superseded = False
        if not source.live:
            self._begin(source, packet, form, now)
        elif self.layers[source.rid] is not source:
            if now - self.layers[source.rid].heard_at > _TAKEOVER_TIME:
                self._follow(source)
            else:
                superseded = True
        if form.payload_type in self.numbers.tone_types and not superseded:
            self._hear_tone(packet, form, now)
        for queue in self.queues:
            if queue.paused:
                continue
            if superseded and queue.mode in ("frames", "sound"):
                source.drops.add("replaced-source")
                continue
            deadline = queue.put(packet, now)
            if deadline != math.inf:
                self._timers.schedule(self._release_frames, deadline)
            if queue.keyframes_needed or (queue.damaged and not self._mending):
                self.ask_for_keyframes(now)
            if queue.frames or queue.mode != "frames":
                queue.on_media()

    def room_after(self, source: Source, packet: RtpPacket) -> int:
        """How long a run may follow the packet that has just been delivered."""
        room = 0
        for queue in self.queues:
            if not queue.paused:
                buffer = queue.buffer_of(source.rid)
                if buffer is None or not (spare := buffer.room_after(packet)):
                    return 0
                room = min(room or spare, spare)
        return room if source.takes_run_after(packet) else 0

    def deliver_run(self, source: Source, payloads: list[bytes]) -> None:
        source.admit_run(payloads)
        for queue in self.queues:
            if not queue.paused and (buffer := queue.buffer_of(source.rid)) is not None:
                buffer.extend(payloads)
        # This comes last, since it may shed the frame. The payloads only replace their datagrams.
        self._spend(ARRIVAL_WEIGHT * len(self.queues) * len(payloads))

    def _begin(self, source: Source, packet: RtpPacket, form: Format, now: float) -> None:
        source.live = True
        self._follow(source)
        self._rtcp.schedule_reports(now)
        self._wake_remb(now)
        if source.rid in self._early_requests:
            self._early_requests.remove(source.rid)
            if not starts_keyframe(form.codec, packet.payload):
                source.request_keyframe(now)
        if self.muted:
            self.muted = False
            self._announce_state()
            if self.plan.kind == "video":
                self._timers.schedule(self._watch_pictures, now + KEYFRAME_INTERVAL)

    def _watch_pictures(self, now: float) -> None:
        self._blank_watch.check(self.plan.mid, self.layers.values(), self.queues, now)
        if not self.muted and not self._blank_watch.warned:
            self._timers.schedule(self._watch_pictures, now + PATIENCE)

    def _follow(self, source: Source) -> None:
        self._collect()
        if self.layers.get(source.rid) is not source:
            self._finish_tone(math.inf)
            self._detector = None
        self.layers[source.rid] = source

    def _release_frames(self, now: float) -> None:
        if self.ending is None:
            deadline = min([queue.handle_timeout(now) for queue in self.queues])
            self._timers.schedule(self._release_frames, deadline)
            self.ask_for_keyframes(now)
            for queue in self.queues:
                queue.on_media()

    def _announce_state(self) -> None:
        for queue in self.queues:
            queue.on_state()

    def _put_tone(self, event: DtmfEvent) -> None:
        for queue in self.queues:
            queue.tones.put(event)

    def _hear_tone(self, packet: RtpPacket, form: Format, now: float) -> None:
        if self._detector is None:
            self._detector = ToneDetector()
        clock_rate = form.codec.clock_rate
        for event in self._detector.push(packet.payload, packet.timestamp, clock_rate, now):
            self._put_tone(event)
        self._timers.schedule(self._finish_tone, self._detector.deadline)

    def _finish_tone(self, now: float) -> None:
        if self._detector is None:
            return
        if now >= self._detector.deadline:
            for event in self._detector.finish():
                self._put_tone(event)
        self._timers.schedule(self._finish_tone, self._detector.deadline)

    def mute(self, *sources: Source) -> None:
        for source in sources:
            source.silence()
        if not self.muted and not any(source.live for source in self.sources.values()):
            self.muted = True
            self._announce_state()

    def forget(self, source: Source) -> RtpStreamStats | None:
        """Drop a source, and return its last figures."""
        self._collect()
        del self.sources[source.ssrc]
        self.mute(source)
        if self.layers.get(source.rid) is source:
            del self.layers[source.rid]
            for queue in self.queues:
                queue.forget_layer(source.rid)
            self.mute(*[other for other in self.sources.values() if other.rid == source.rid])
        return source.stats(self.plan)

    # For the readers

    def add_queue(self, packets: list[RtpPacket], mode: Mode | None = None) -> TrackQueue:
        """A queue for another reader, which starts with these packets."""
        self.remove_queues(*[queue for queue in self.queues if queue.abandoned])
        queue = TrackQueue(self.plan.kind, self._capacity, self.sources)
        self.queues += (queue,)
        queue.mode = mode
        self.refill(queue, packets[-self._capacity :], 0.0)
        return queue

    def remove_queues(self, *queues: TrackQueue) -> None:
        self._collect()
        for queue in self.queues if queues else ():
            if queue.mode is None:  # Others have read what it dropped.
                queue.drops.clear()
        self.queues = tuple(queue for queue in self.queues if queue not in queues)

    def refill(self, queue: TrackQueue, packets: list[RtpPacket], now: float) -> None:
        """Give a queue the packets that another has held."""
        self._spend(ARRIVAL_WEIGHT * len(packets))
        for packet in packets:
            self._timers.schedule(self._release_frames, queue.put(packet, now))
        if self.ending is not None:
            queue.flush()

    def choose(self, mode: Mode, now: float, queue: TrackQueue | None = None) -> None:
        queue = queue or self.queue
        self._spend(ARRIVAL_WEIGHT * len(queue.held_packets()))
        queue.choose(mode)
        self._release_frames(now)
        if self.ending is not None:
            queue.flush()

    def set_latency(self, queue: TrackQueue, seconds: float, now: float) -> None:
        queue.latency = seconds
        self._release_frames(now)

    def set_max_bitrate(self, bitrate: int | None, now: float) -> None:
        if bitrate != self.max_bitrate:
            self.max_bitrate = bitrate
            self._wake_remb(now)

    def _wake_remb(self, now: float) -> None:
        if self.ending is None and self._rtcp.wake_remb is not None:
            self._rtcp.wake_remb(now)

    def request_keyframe(self, rid: str | None, now: float) -> None:
        """For one layer, or with None for all."""
        for layer in (self.plan.rids or (None,)) if rid is None else (rid,):
            self._request(layer, now)

    def ask_for_keyframes(self, now: float) -> None:
        for queue in self.queues:
            while queue.keyframes_needed:
                self._request(queue.keyframes_needed.pop(), now)
            if queue.damaged and not self._mending:
                self._mend(now)

    def _mend(self, now: float) -> None:
        """Keep asking for as long as a layer that is still sending can't be decoded."""
        self._mending = False
        for queue in self.queues:
            queue.damaged = False
            for rid in () if queue.paused else queue.undecodable_layers():
                source = self.layers.get(rid)
                if source is not None and source.live:
                    self._mend_layer(source, queue.keyframe_under_way(rid), now)

    def _mend_layer(self, source: Source, under_way: bool, now: float) -> None:
        answered = under_way and now - source.heard_at < KEYFRAME_INTERVAL
        if now >= source.keyframe_allowed_at and not answered:
            source.request_keyframe(now)
        allowed_at = source.keyframe_allowed_at
        self._timers.schedule(
            self._mend, allowed_at if allowed_at > now else now + KEYFRAME_INTERVAL
        )
        self._mending = True

    def _request(self, rid: str | None, now: float) -> None:
        if self.ending is not None or self.plan.kind != "video":
            return
        source = self.layers.get(rid)
        if source is None and rid is None:
            source = next(iter(self.sources.values()), None)  # one that was only announced
        if source is None or not self._rtcp.ready:
            self._early_requests.add(rid)
        else:
            source.request_keyframe(now)

    # Ending

    def end(self, ending: Ending) -> None:
        """End the track. The first cause is kept, unless we close, which also frees the queues."""
        if self.ending is None:
            self.ending = ending
            for queue in self.queues:
                queue.flush()
            self._finish_tone(math.inf)
            self.mute(*self.sources.values())
        if ending.kind == "closed":
            self.ending = ending
        for queue in self.queues:
            if ending.kind == "closed":
                queue.close()
                queue.tones.clear()
            queue.on_media()
            queue.on_state()
            queue.tones.on_change()

    def _collect(self) -> None:
        """Credit each layer's present source with what the readers have counted."""
        for rid, source in self.layers.items():
            for queue in self.queues:
                # A track that is only read through its clones has lost nothing, as yet.
                if rid in queue.drops and (queue.mode is not None or len(self.queues) == 1):
                    for reason, count in queue.drops[rid].take():
                        source.drops.add(reason, count)
        played = [queue.played.take() for queue in self.queues if queue.played is not None]
        if played and self.layers:
            source = next(iter(self.layers.values()))
            source.played = source.played or PlayedSound()
            source.played.add(played[0])  # Further decoders play the same sound.

    def measure(self, now: float) -> None:
        """Called with each round of reports."""
        self._collect()
        for source in self.sources.values():
            if source.frames is not None:
                source.frames.measure(now)

    def stats(self) -> list[RtpStreamStats]:
        self._collect()
        found = [source.stats(self.plan) for source in self.sources.values()]
        return [stats for stats in found if stats is not None]
