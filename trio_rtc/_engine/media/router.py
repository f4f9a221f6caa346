"""The media of one connection: applies each plan, and follows the sessions as they come and go.

How it works
============

Each audio or video section has a `Transceiver`. It holds a `Sender` and, once the peer says that it
will send, a `Track`. `MediaRouter.apply` compares each section's negotiated plan with the last one
and reconfigures what differs. Senders outlive a session, so they carry on to a new peer. Tracks and
keys end with their session. The rules for ending them are in docs/closing.md.

On the way in, `RtpIngress` decrypts each datagram and notes its arrival for transport-wide
feedback. `RtpDemuxer` finds the track and the `Source` (one per SSRC) that it belongs to. The
source looks for gaps and asks for repairs, and the track queues the packet or builds frames for its
reader. RTCP goes to `RtcpHandler`, which passes each message to the stream that it is about.

On the way out, a sender has a `SendLayer` for each SSRC. These queue plaintext RTP in the
connection's `Egress`, and `RtcpSender` queues reports and feedback there. Nothing in this package
sends or encrypts.

All streams share one `Timers`, whose earliest deadline is the router's, and one `BitrateAllocator`,
which divides the bandwidth estimate among the senders and the data channels.
"""

import math
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from ..._model.drops import Drops
from ..._model.keys import SrtpKeys
from ..._model.limits import Limits, memory_shares
from ..._model.plan import MediaPlan, TransceiverState
from ..._model.states import Ending
from ..._model.stats import RtpStreamStats
from ..._proto.srtp import SrtpReceiver, SrtpSender
from ..egress import Egress
from ..lag import Lag
from ..memory import Holder, MemoryBudget
from .allocator import BitrateAllocator
from .demuxer import RtpDemuxer
from .diagnosis import RoutingWarnings
from .holders import survey
from .ingress import RtpIngress
from .rtcp_handler import RtcpHandler
from .rtcp_sender import RtcpSender
from .send_layer import SendLayer
from .sender import Sender
from .shares import Demand
from .timers import Timers
from .track import Track
from .transceiver import Transceiver

# Streams that are over and stay in the stats, in each direction.
MAX_EARLIER_STREAMS = 256

_STOPPED = Ending("peer-closed", "the transceiver was stopped")
_REPLACED = Ending("peer-closed", "another peer took over the connection")


def _remember(earlier: list[RtpStreamStats], stats: RtpStreamStats | None) -> None:
    if stats is not None:
        earlier.append(stats)
        del earlier[:-MAX_EARLIER_STREAMS]


class MediaRouter:
    def __init__(
        self,
        *,
        limits: Limits,
        cname: str,
        egress: Egress,
        lag: Lag,
        clock: Callable[[], float],
        wall_clock: Callable[[], float],
        on_change: Callable[[], None],
    ) -> None:
        self._limits = limits
        self._clock, self._wall_clock = clock, wall_clock
        self._on_change = on_change
        self._transceivers: dict[TransceiverState, Transceiver] = {}
        self._by_ssrc: dict[int, tuple[Transceiver, SendLayer]] = {}
        self._unaccepted: dict[Track, None] = {}
        self._removed: WeakSet[Track] | None = None  # they may hold media until we close
        self._earlier_inbound: list[RtpStreamStats] = []
        self._earlier_outbound: list[RtpStreamStats] = []
        self.drops = Drops()  # of datagrams that reached no stream
        self.stream_drops = Drops()
        self._last_rates: tuple[int | None, dict[Demand, int]] = None, {}  # of an ended session
        self._egress = egress
        self._clock = clock
        self.memory = MemoryBudget(memory_shares(limits).total, self._survey)
        egress.spend = self.memory.spend
        self.timers = Timers()
        self.allocator = BitrateAllocator(egress, self._demands, clock)
        self._rtcp = RtcpSender(egress, self.timers, cname, self._send_reports, lag)
        self._demuxer = RtpDemuxer(partial(_remember, self._earlier_inbound))
        self._handler = RtcpHandler(
            self._rtcp, self.allocator, self._demuxer, self._transceivers.values(), self._by_ssrc
        )
        self._handler.drops.whole = self.drops
        self._warnings = RoutingWarnings(self._demuxer, self.timers, self._transceivers)
        self._keys: SrtpKeys | None = None  # until there is media, which alone needs the ciphers
        self._ingress: RtpIngress | None = None
        self._had_keys = False
        self._ending: Ending | None = None

    # For the public wrappers

    def transceiver(self, state: TransceiverState) -> Transceiver:
        transceiver = self._transceivers.get(state)
        if transceiver is None:
            transceiver = Transceiver(
                Sender(state, self._egress, self.timers, self._rtcp, self.allocator)
            )
            if state.direction == "stopped" or (self._ending and self._ending.kind == "closed"):
                transceiver.stop()
            else:
                self._transceivers[state] = transceiver
                for layer in transceiver.sender.layers:
                    self._by_ssrc[layer.stream.ssrc] = transceiver, layer
                    layer.stream.drops.whole = self.stream_drops
        return transceiver

    def accept(self) -> Track | None:
        track = next(iter(self._unaccepted), None)
        if track is not None:
            del self._unaccepted[track]
        return track

    # Negotiation

    def apply(self, media: tuple[MediaPlan, ...], now: float) -> None:
        plans = {plan.transceiver: plan for plan in media}
        for state in plans:
            self.transceiver(state)
        changed = False
        for state, transceiver in list(self._transceivers.items()):
            if state.direction == "stopped":
                self._stop(state, transceiver, now)
                changed = True
            elif self._ending is None and (plan := plans.get(state)) != transceiver.plan:
                self._configure(transceiver, plan)
                changed = True
        if changed:
            repaired = [p for p in media if any("nack" in f.feedback for f in p.receive_formats)]
            self._rtcp.reduced_size = all(plan.reduced_size_rtcp for plan in repaired)
            self.allocator.session_limit = media[0].session_max_bitrate if media else None
            self.allocator.streams_changed(now)
            self._demuxer.update(self._live_tracks())
            self._make_ciphers(now)
            if self._ingress is not None:
                self._ingress.retry_unrouted(now)
        if self._keys is not None or self._ingress is not None:
            self._warnings.watch_senders(now)

    def _configure(self, transceiver: Transceiver, plan: MediaPlan | None) -> None:
        transceiver.plan = plan
        transceiver.sender.configure(plan)
        if plan is None:  # the offer that brought it was rolled back
            self._remove_track(transceiver)
            transceiver.track = None
            return
        if transceiver.track is not None:
            transceiver.track.configure(plan)
        elif plan.receiving:
            transceiver.track = Track(
                self.timers,
                self._rtcp,
                plan,
                self._limits.track_buffer_packets,
                transceiver.reports,
                self.memory.spend,
            )
            transceiver.track.drops.whole = self.stream_drops
            self._unaccepted[transceiver.track] = None
            self._on_change()
        if transceiver.track is not None and plan.receiving:
            self._demuxer.announce(transceiver.track)

    def _stop(self, state: TransceiverState, transceiver: Transceiver, now: float) -> None:
        transceiver.sender.say_goodbye(now)
        transceiver.stop()
        self._warnings.note_stop(state)
        self._remove_track(transceiver)
        for layer in transceiver.sender.layers:
            _remember(self._earlier_outbound, layer.stats(None, now))
            self._by_ssrc.pop(layer.stream.ssrc, None)
        del self._transceivers[state]

    def _remove_track(self, transceiver: Transceiver, ending: Ending = _STOPPED) -> None:
        if transceiver.track is not None:
            transceiver.track.end(ending)
            self._demuxer.remove(transceiver.track)
            self._unaccepted.pop(transceiver.track, None)
            if self._removed is None:
                self._removed = WeakSet()
            self._removed.add(transceiver.track)

    def _demands(self) -> list[Demand]:
        return [transceiver.sender.demand for transceiver in self._transceivers.values()]

    def _survey(self) -> tuple[list[Holder], int]:
        holders, fixed = survey(self._transceivers.values(), self._removed or (), self._clock())
        return holders, fixed + (self._ingress.held if self._ingress else 0)

    def _live_tracks(self) -> list[Track]:
        tracks = [transceiver.track for transceiver in self._transceivers.values()]
        return [track for track in tracks if track is not None and track.ending is None]

    # Sessions

    def start_session(self, keys: SrtpKeys, now: float) -> None:
        self._keys = keys
        self._make_ciphers(now)
        self._warnings.watch_senders(now)

    def _make_ciphers(self, now: float) -> None:
        if self._keys is not None and any(
            transceiver.plan for transceiver in self._transceivers.values()
        ):
            keys, self._keys, self._had_keys = self._keys, None, True
            max_sources = memory_shares(self._limits).sources
            self._egress.start_media(SrtpSender(keys, max_sources))
            self._rtcp.set_clock(self._wall_clock(), now)
            self._ingress = RtpIngress(
                SrtpReceiver(keys, max_sources),
                self.timers,
                self._rtcp,
                self._demuxer,
                self._handler.receive,
                self._warnings,
                self.drops,
                self.memory.spend,
            )
            for transceiver in self._transceivers.values():
                transceiver.sender.readiness_changed()

    def end_session(self, ending: Ending, now: float) -> None:
        if self._ending is None:
            self._last_rates = self.allocator.path_bitrate(), self.allocator.targets()
        self._ending = ending
        transceivers = self._transceivers.values()
        if ending.kind == "closed":
            self._unaccepted.clear()
            for track in self._removed or ():
                track.end(ending)
        for transceiver in transceivers:
            if transceiver.track is not None:
                transceiver.track.end(ending)
            if ending.kind == "closed":
                transceiver.sender.say_goodbye(now)
                transceiver.stop()
        self._drop_keys()

    def next_session(self) -> None:
        for transceiver in self._transceivers.values():
            self._remove_track(transceiver, _REPLACED)
            transceiver.plan = transceiver.track = None
            for layer in transceiver.sender.layers:
                layer.stream.last_report = None
            transceiver.sender.configure(None)
        self._drop_keys()
        self._demuxer.update(())
        self._ending = None

    def _drop_keys(self) -> None:
        if self._ingress is not None:
            self._ingress.close()
        self._keys = self._ingress = self._rtcp.round_trip_time = None
        self.allocator.reset()
        self.timers.clear()
        for transceiver in self._transceivers.values():
            transceiver.sender.end_session(interrupted=self._had_keys)

    def set_writable(self, writable: bool) -> None:
        if self._egress.set_writable(writable):
            for transceiver in self._transceivers.values():
                transceiver.sender.readiness_changed()

    def set_round_trip_time(self, seconds: float | None) -> None:
        self._rtcp.path_round_trip_time = seconds

    # Packets

    def receive(self, datagrams: list[bytes], now: float) -> int:
        """Handle one slice of these, and return how many that was."""
        if self._ingress is None:
            self.drops.add("unknown-stream", len(datagrams))
            return len(datagrams)
        return self._ingress.receive(datagrams, now)

    def shed_video(self, now: float) -> None:
        if self._ingress is not None:
            self._ingress.shedder.pause(now)

    @property
    def heard_at(self) -> float:
        return self._ingress.heard_at if self._ingress else -math.inf

    @property
    def tracks(self) -> list[Track]:
        return self._demuxer.tracks

    def reported_losses(self) -> tuple[int, int]:
        """The packets of the streams that the peer reports on, and how many it says were lost."""
        streams = [layer.stream for _, layer in self._by_ssrc.values()]
        counts = [(s.packets, s.last_report.packets_lost) for s in streams if s.last_report]
        return sum(count[0] for count in counts), sum(count[1] for count in counts)

    def _send_reports(self, now: float) -> None:
        self._handler.send_reports(now)

    # Stats

    @property
    def dropped(self) -> int:
        """Datagrams that were forged, replayed, malformed or of no section."""
        return self.drops.total

    def shown_bitrate(self) -> int | None:
        return self._last_rates[0] if self._ending else self.allocator.path_bitrate()

    def stats(self) -> tuple[tuple[RtpStreamStats, ...], tuple[RtpStreamStats, ...]]:
        transceivers = self._transceivers.values()
        inbound = [
            stats
            for transceiver in transceivers
            if transceiver.track
            for stats in transceiver.track.stats()
        ]
        targets = self._last_rates[1] if self._ending else self.allocator.targets()
        now, senders = self._clock(), [transceiver.sender for transceiver in transceivers]
        outbound = [
            stats for each in senders for stats in each.stats(targets.get(each.demand), now)
        ]
        return (*self._earlier_inbound, *inbound), (*self._earlier_outbound, *outbound)
