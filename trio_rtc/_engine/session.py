"""One DTLS association and all that depends on it: SCTP, the channels and the media keys.

A session exists before anything is negotiated, so that channels can be created early. It is then
*negotiated* (an answer names the role and the fingerprint), *started* (ICE has a pair), *connected*
and *ended*. It never comes back: a new peer gets a new session.
"""

import math
from collections.abc import Callable

import attrs

from .._log import get_logger
from .._model.certificate import Certificate
from .._model.drops import DropReason
from .._model.limits import Limits, memory_shares
from .._model.plan import Plan, SctpPlan
from .._model.states import DtlsState, Ending
from .._model.stats import DtlsStats
from .._proto.dtls import DtlsEndpoint
from .batching import Batching
from .channels import ChannelTable
from .egress import Egress
from .ice import IceTransportInterface
from .lag import Lag
from .media import MediaRouter
from .media.ingress import MAX_RECEIVED_SIZE
from .peer_stacks import is_ffmpeg, joins_hello_fragments, takes_early_ack
from .prompter import Prompter
from .stint import Backlog, record_slice, sctp_slice

logger = get_logger("trio_rtc.session")

# The datagrams that may wait before the session has started, which is one handshake's worth.
MAX_EARLY_RECORDS = 32
# What an overloaded process keeps of them. Their loss makes SCTP send no more than about so many.
_KEPT_RECORDS = 16
# SRTP that overtakes the handshake's last flight, enough for a first keyframe.
MAX_EARLY_MEDIA = 128
_LARGE_SHARE = 32  # A datagram can be so many times `MAX_RECEIVED_SIZE`.

_PEER_CLOSED = Ending("peer-closed", "the peer closed the connection")
_DATA_REJECTED = Ending("peer-closed", "the peer's description has no place for data channels")
_NEW_PORTS = Ending("peer-closed", "the peer began SCTP afresh, with another sctp-port")
_NO_DTLS = DtlsStats(
    state="new",
    role=None,
    version=None,
    cipher_suite=None,
    key_exchange=None,
    srtp_profile=None,
    remote_fingerprint=None,
)


@attrs.define
class SessionSetup:
    """What every session of one connection has in common."""

    ice: IceTransportInterface
    egress: Egress
    batching: Batching
    lag: Lag
    media: MediaRouter
    certificate: Certificate | None  # let go at close, with its private key
    limits: Limits
    key_log: Callable[[str], None] | None
    allow_rsa_1024: bool
    on_change: Callable[[], None]
    on_ending: Callable[[float], None]  # while the session still has its counters


class PeerSession:
    __slots__ = (
        "_backlog",
        "_data_given_up",
        "_data_heard_at",
        "_data_rejected",
        "_dtls",
        "_early_media",
        "_egress",
        "_emptied",
        "_excused",
        "_final_stats",
        "_has_media",
        "_ice",
        "_is_server",
        "_late_media",
        "_late_packets",
        "_max_waiting",
        "_origin",
        "_prompter",
        "_receives_media",
        "_receives_only",
        "_sctp_plan",
        "_sctp_started",
        "_setup",
        "_stint",
        "_warned_of_consent",
        "channels",
        "connected",
        "ending",
        "inbox",
        "number",
        "started",
    )

    def __init__(self, number: int, setup: SessionSetup) -> None:
        self.number = number
        self.channels = ChannelTable(
            setup.limits, setup.batching, setup.on_change, setup.media.memory.spend
        )
        self.channels.drops.whole = setup.ice.drops
        self.inbox: list[bytes] = []
        self.started = False
        self.connected = False
        self.ending: Ending | None = None
        self._setup = setup
        self._ice = setup.ice
        self._egress = setup.egress
        self._dtls: DtlsEndpoint | None = None
        self._final_stats = _NO_DTLS
        self._early_media: list[bytes] = []
        self._max_waiting = memory_shares(setup.limits).waiting
        self._late_media: list[bytes] = []
        self._backlog: Backlog | None = None
        self._late_packets: list[bytes] = []  # of SCTP, from one slice of the inbox
        self._stint = setup.batching.stint
        self._sctp_plan: SctpPlan | None = None
        self._sctp_started = self._data_rejected = self._has_media = False
        self._emptied = False  # An answer has rejected every section.
        self._origin = "-"
        self._prompter: Prompter | None = None
        self._data_heard_at = -math.inf
        self._excused = 0.0  # of the loop's stalls
        self._receives_media = self._receives_only = self._is_server = False
        self._warned_of_consent = self._data_given_up = False

    @property
    def negotiated(self) -> bool:
        return self._dtls is not None or self.ending is not None

    @property
    def dtls_state(self) -> DtlsState:
        if self.ending is not None:
            return "failed" if self.ending.kind == "failed" else "closed"
        if self.connected:
            return "connected"
        return "connecting" if self.started else "new"

    @property
    def heard_at(self) -> float:
        """When the peer last sent something that was authentic and no replay."""
        return max(self._data_heard_at, self._setup.media.heard_at)

    def dtls_stats(self) -> DtlsStats:
        stats = self._dtls.stats() if self._dtls else self._final_stats
        return attrs.evolve(stats, state=self.dtls_state)

    def negotiate(self, plan: Plan, now: float) -> None:
        if plan.dtls is None or self.ending is not None:
            return
        if self._dtls is None:
            assert self._setup.certificate is not None
            self._dtls = self._egress.dtls = DtlsEndpoint(
                role=plan.dtls.role,
                certificate=self._setup.certificate,
                remote_fingerprints=plan.dtls.remote_fingerprints,
                key_log=self._setup.key_log,
                allow_rsa_1024=self._setup.allow_rsa_1024,
            )
            self._dtls.drops.whole = self._ice.drops
            self._origin = plan.remote_origin
        self._receives_media = any(section.receiving for section in plan.media)
        self._receives_only = plan.sctp is None and not any(each.sending for each in plan.media)
        self._is_server = plan.dtls.role == "server"
        self._tell_needs()
        self._emptied |= plan.all_rejected
        self._has_media = bool(plan.media)
        if plan.sctp is not None:
            # New ports, or a data section after none, mean a new association (RFC 8841 9.3).
            if self._data_rejected or plan.sctp.ports != (self._sctp_plan or plan.sctp).ports:
                self.channels.restart(_NEW_PORTS)
                self._egress.sctp = None
                self._sctp_started = self._data_rejected = self._data_given_up = False
            self.channels.negotiate(plan.sctp, plan.dtls.role)
            self._sctp_plan = plan.sctp
            self._start_sctp(self._dtls)
        elif plan.data_rejected and not self._data_rejected:
            self.channels.end(_DATA_REJECTED)
            self._egress.sctp, self._data_rejected = None, True

    def _tell_needs(self) -> None:
        # As the DTLS client, FFmpeg stops answering checks 50 ms after its own was answered. We can
        # do without: until the handshake shows that the peer receives, we only answer its hello.
        hello_waits = self._is_server and not self.started and bool(self.inbox)
        only = self._receives_only
        self._ice.set_needs(receive_only=only, trust_nomination=only and hello_waits)

    def choose_prompting(self, now: float) -> None:
        """Watch a publisher that may be waiting for us: FFmpeg, or one that ignores our checks."""
        named = is_ffmpeg(self._origin)
        if not (self.connected and self._receives_media and (named or self._ice.checks_ignored)):
            self._stop_prompting()
        elif self._prompter is None:
            self._prompter = Prompter(self._ice.prompt, self._setup.media.timers, now, named=named)

    def _stop_prompting(self) -> None:
        if self._prompter is not None:
            self._prompter.stop()
            self._prompter = None

    def ice_usable(self, now: float) -> None:
        """ICE has a working pair, for the first time or again."""
        if self._dtls is None:
            return
        if not self.started:
            self.started, self._excused = True, self._setup.lag.stalled
            self._tell_needs()
            may_fragment = joins_hello_fragments(self._origin, self._ice.remote_software)
            self._dtls.start(now, self._ice.round_trip_time, may_fragment_hello=may_fragment)
            if self.inbox:
                self._setup.batching.add_records(self.inbox, False, None, now)
            self._setup.on_change()
        elif self._egress.sctp is not None:
            self._egress.sctp.transport_restored(now)

    def ice_lost(self) -> None:
        if self._egress.sctp is not None:
            self._egress.sctp.transport_lost()

    def consent_lapsed(self, gave_up: str | None) -> Ending | None:
        """We may no longer send, but the peer still does. Returns how the session must end, if so.

        Once ICE ``gave_up`` waiting for consent, the data channels fail, since their senders would
        wait for ever. The session goes on if it has media to receive.
        """
        if self.ending is not None:
            return None
        if not self._warned_of_consent and self._ice.state == "disconnected":
            self._warned_of_consent = True
            logger.warning(
                "the peer still sends, but has not answered our ICE checks for 30 s, so we have"
                " stopped sending to it; check that our packets reach it, or restart ICE"
            )
        if gave_up is not None and not self._receives_media:
            return Ending("failed", gave_up, "path-lost")
        if gave_up is not None and self._sctp_plan is not None and self.channels.ending is None:
            self.channels.end(Ending("failed", gave_up))
            self._egress.sctp, self._sctp_started, self._data_given_up = None, False, True
        return None

    def queue_records(self, datagrams: list[bytes]) -> None:
        """Keep DTLS datagrams for `process`."""
        limit = self._max_waiting if self.started else MAX_EARLY_RECORDS
        if max(map(len, datagrams), default=0) > MAX_RECEIVED_SIZE:
            at = max(0, self._max_waiting // _LARGE_SHARE - len(self.inbox))
            small = [datagram for datagram in datagrams[at:] if len(datagram) <= MAX_RECEIVED_SIZE]
            self._ice.drops.add("backlog-full", len(datagrams[at:]) - len(small))
            datagrams = datagrams[:at] + small
        self._hold(self.inbox, datagrams, 0 if self.ending else limit)
        if self._is_server and not self.started:
            self._tell_needs()

    def shed_records(self) -> None:
        """Drop the oldest, so that the newest make the peer see the loss at once."""
        if self.connected and len(self.inbox) > _KEPT_RECORDS:
            self._ice.drops.add("overload", len(self.inbox) - _KEPT_RECORDS)
            del self.inbox[:-_KEPT_RECORDS]

    def receive_media(self, datagrams: list[bytes], now: float) -> None:
        if not self.connected:
            self._hold_media(self._early_media, datagrams, MAX_EARLY_MEDIA if self._dtls else 0)
        elif self._stint.over:
            # Nothing joins the backlog after close_notify, or it could put off the end for ever.
            is_open = self._dtls is not None and self._dtls.state == "connected"
            self._hold_media(self._late_media, datagrams, self._max_waiting if is_open else 0)
        else:
            self._open_media(datagrams, now)

    def _open_media(self, datagrams: list[bytes], now: float) -> None:
        media, stint = self._setup.media, self._stint
        stint.resume()
        while datagrams:
            if self._prompter is None:
                count = media.receive(datagrams, now)
            else:
                dropped = media.dropped
                count = media.receive(datagrams, now)
                self._prompter.received(datagrams[:count], media.dropped - dropped, now)
            datagrams = datagrams[count:]
            if stint.check():
                return self._hold_media(self._late_media, datagrams, self._max_waiting)

    def _catch_up(self, now: float) -> None:
        late, self._late_media = self._late_media, []
        self._backlog = backlog = self._backlog or Backlog(now, len(late))
        if backlog.is_hopeless(now, len(late)) and not self._setup.lag.is_catching_up:
            self._setup.media.shed_video(now)
        self._open_media(late, now)
        backlog.handled += len(late) - len(self._late_media)
        if not self._late_media:
            self._backlog = None

    def _open_records(self, dtls: DtlsEndpoint, now: float) -> None:
        self._stint.resume()
        packets = self._late_packets
        while packets or self.inbox:
            if not packets:
                count = record_slice(self.inbox) if len(self.inbox) > 1 else 1
                datagrams, self.inbox = self.inbox[:count], self.inbox[count:]
                packets = dtls.receive(datagrams, now)
                if not self.connected and dtls.state == "connected":
                    self._connect(dtls, now)
            if packets:
                self._data_heard_at = now
                count = sctp_slice(packets) if len(packets) > 1 else 1
                if self._sctp_started:
                    self.channels.receive(packets[:count], now)
                else:
                    self._ice.drops.add("no-channel", count)
                packets = packets[count:]
            if self._stint.check():
                break
        self._late_packets = packets

    def process(self, now: float) -> Ending | None:
        """Work through the inbox and the timers. Returns how the session must end, if it must."""
        dtls = self._dtls
        if dtls is None or not self.started:
            return None
        if self._late_media:
            self._catch_up(now)
        if self.inbox or self._late_packets:
            if now < self._setup.lag.peers_ready_at and self._sctp_started:
                # If stale DATA is acknowledged at once, Chromium sends nothing for a minute. It
                # seems to lose its next flight to its failed ICE, and to time that by the stall.
                self._setup.batching.hold_records(self._setup.lag.peers_ready_at)
            else:
                self._open_records(dtls, now)
        if now >= dtls.deadline:
            dtls.postpone_expiry(min(self._ice.peer_began_at, now))
            dtls.excuse(self._setup.lag.stalled - self._excused)
            self._excused = self._setup.lag.stalled
            dtls.handle_timeout(now)
        sctp = self._egress.sctp
        if (sctp is not None and now >= sctp.deadline) or now >= self._egress.stalls.deadline:
            self.channels.handle_timeout(now)
        ending = self.channels.ending
        if ending is not None and ending.kind == "failed" and not self._data_given_up:
            return ending
        if dtls.state == "failed":
            return Ending("failed", dtls.failure_reason or "the DTLS handshake failed", "dtls")
        waiting = self._late_packets or self._late_media  # which came before any close_notify
        return _PEER_CLOSED if dtls.state == "closed" and not waiting else None

    def end(self, ending: Ending, now: float) -> None:
        """Send the goodbyes and let go of keys and buffers. The first cause is kept."""
        closing = ending.kind == "closed"
        if self.ending is not None and not closing:
            return
        self._setup.on_ending(now)
        self._setup.media.end_session(ending, now)
        self.channels.end(ending)
        if (dtls := self._dtls) is not None:
            self._say_goodbye(dtls, ending, now)
            self._dtls, self._final_stats = None, dtls.stats()
        if self.ending is None:
            logger.info("session %d ended: %s", self.number, ending.reason)
            self.ending = ending
        self.connected = self._sctp_started = False
        self.inbox, self._early_media, self._late_media, self._late_packets = [], [], [], []
        self._stop_prompting()
        self._setup.on_change()

    def _say_goodbye(self, dtls: DtlsEndpoint, ending: Ending, now: float) -> None:
        """Send RTCP's BYEs and SCTP's ABORT while there are keys, and then close_notify."""
        egress = self._egress
        if ending.kind == "peer-closed":
            egress.sctp = None
        elif egress.sctp is not None:
            egress.sctp.abort()
        if self._ice.writable:
            egress.flush(now)
        dtls.close()
        if self._ice.writable:
            egress.flush(now)
        egress.reset()

    def give_way(self, number: int, ending: Ending, now: float) -> "PeerSession":
        """End this session, and return the next."""
        successor = PeerSession(number, self._setup)
        # Browsers drop their transport with its last section, so the offer that adds one again
        # starts a new session. The channels that the offer was made for belong to that one.
        if self._emptied and self.channels.ending is None:
            successor.channels, self.channels = self.channels, successor.channels
        self.end(ending, now)
        return successor

    def _connect(self, dtls: DtlsEndpoint, now: float) -> None:
        logger.info("session %d connected", self.number)
        self.connected = True
        self._egress.stalls = self.channels.stalls
        if dtls.srtp_keys is not None:
            self._setup.media.start_session(dtls.srtp_keys, now)
            self.choose_prompting(now)
        if self._early_media:
            early, self._early_media = self._early_media, []
            self._stint.check()
            self.receive_media(early, now)
        self._start_sctp(dtls)
        self._setup.on_change()

    def _start_sctp(self, dtls: DtlsEndpoint) -> None:
        due = self._sctp_plan is not None and not self._sctp_started and not self._data_given_up
        if self.connected and due:
            self._sctp_started = True
            self._egress.sctp = self.channels.start(
                max_packet_size=dtls.max_payload_size,
                round_trip_time=self._ice.round_trip_time,
                may_ack_early=takes_early_ack(self._origin, self._ice.remote_software),
            )
        if self._egress.sctp is not None:
            # A call must not end because its peer has no use for the data section.
            self._egress.sctp.waits_for_handshake = self._has_media

    def _hold_media(self, held: list[bytes], datagrams: list[bytes], limit: int) -> None:
        # One byte too many is enough for the router to refuse a packet as too large.
        self._hold(held, [datagram[: MAX_RECEIVED_SIZE + 1] for datagram in datagrams], limit)

    def _hold(self, held: list[bytes], datagrams: list[bytes], limit: int) -> None:
        room = max(0, limit - len(held))
        if len(datagrams) > room:
            reason: DropReason = "backlog-full" if self.connected else "too-early"
            self._ice.drops.add("unexpected" if self.ending else reason, len(datagrams) - room)
            datagrams = datagrams[:room]
        held += datagrams
