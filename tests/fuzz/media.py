"""The media engine, facing RTP and RTCP from a peer that holds the SRTP keys."""

import contextlib
import io
import json

import attrs

from trio_rtc import EncodedFrame, Limits, SessionDescription
from trio_rtc._engine.batching import Batching
from trio_rtc._engine.egress import Egress
from trio_rtc._engine.lag import Lag
from trio_rtc._engine.media import MediaRouter
from trio_rtc._engine.media.send_settings import MAX_PACKET_SIZE
from trio_rtc._model.keys import SrtpKeys
from trio_rtc._model.states import CONNECTION_CLOSED
from trio_rtc._proto.payload.red import RedWriter
from trio_rtc._proto.rtcp import TransportFeedback
from trio_rtc._proto.rtp.flexfec import FecEncoder, mutable_ids, symbol_of
from trio_rtc._proto.rtp.header import HeaderWriter, RtpError, parse_header
from trio_rtc._proto.srtp import SrtpSender
from trio_rtc._proto.srtp.ciphers import COUNTER_MODE_PROFILE
from trio_rtc.media import _ivf, _ogg

from ..proto.jsep import sides
from . import samples
from .target import DATA, Machine, repeatable, run_timers, seconds

OFFERS = ("chromium-offer-av-data", "chromium-offer-simulcast", "firefox-offer-av-data")
KEYS = [
    SrtpKeys(
        profile=name, send_key=bytes(16), send_salt=salt, receive_key=bytes(16), receive_salt=salt
    )
    for name, salt in (("SRTP_AEAD_AES_128_GCM", bytes(12)), (COUNTER_MODE_PROFILE, bytes(14)))
]
LIMITS = Limits(track_buffer_packets=16)
MID = "urn:ietf:params:rtp-hdrext:sdes:mid"
RID = "urn:ietf:params:rtp-hdrext:sdes:rtp-stream-id"
TWCC = "http://www.ietf.org/id/draft-holmer-rmcat-transport-wide-cc-extensions-01"
RTCP_HEADER_SIZE = 8
FEC = 63  # a payload type that none of the offers uses for video


def negotiate(name):
    with repeatable():
        side = sides.new()
        side.set_remote_description(
            SessionDescription("offer", (DATA / "sdp" / f"{name}.sdp").read_text())
        )
        for transceiver in side.transceivers:
            side.set_direction(transceiver, "sendrecv")
        sides.describe(side)
    fec = {"send_fec_type": FEC, "receive_fec_types": (FEC,)}
    return tuple(attrs.evolve(p, **fec) if p.kind == "video" else p for p in side.plan.media)


PLANS = [negotiate(name) for name in OFFERS]


class Media(Machine):
    """What arrives is read, sent back and recorded, as applications do."""

    STEPS = ("rtp", "rtcp", "read", "send", "request_keyframe", "direction", "datagram", "wait")

    def __init__(self, set_up):
        self.plans, self.now = PLANS[set_up % len(PLANS)], 100.0
        self.mode = "frames" if set_up & 4 else "packets"
        keys = KEYS[set_up & 1]
        self.peer, self.sent, self.items_read = SrtpSender(keys), [], 0
        self.egress = Egress(self.sent.extend, Batching(lambda: self.now))
        self.lag = Lag()
        self.router = MediaRouter(
            lag=self.lag,
            limits=LIMITS,
            cname="us",
            egress=self.egress,
            clock=lambda: self.now,
            wall_clock=lambda: 1.7e9,
            on_change=lambda: None,
        )
        self.router.apply(self.plans, self.now)
        self.router.start_session(keys, self.now)
        self.router.set_writable(True)
        self.lines = [self.router.transceiver(plan.transceiver) for plan in self.plans]
        self.muxers = {"audio": _ogg.OggMuxer(io.BytesIO()), "video": _ivf.IvfMuxer(io.BytesIO())}

    def rtp(self, n, payload):
        """The packet, and up to 31 more like it with the sequence numbers that follow."""
        with contextlib.suppress(RtpError):
            _, _, first, _, ssrc, size = parse_header(payload)
            for sequence in (number & 0xFFFF for number in range(first, first + 1 + n % 32)):
                header = payload[:2] + sequence.to_bytes(2) + payload[4:size]
                self.datagram(0, self.peer.protect(header, payload[size:], ssrc, sequence))

    def rtcp(self, n, payload):
        self.datagram(0, self.peer.protect_rtcp(payload.ljust(RTCP_HEADER_SIZE, b"\0")))

    def datagram(self, n, payload):
        if payload and 128 <= payload[0] < 192:  # RFC 7983
            self.router.receive([payload], self.now)

    def read(self, n, payload):
        line = self.lines[n % len(self.lines)]
        if line.track.queue.mode != self.mode:
            line.track.choose(self.mode, self.now)
        for packet in iter(line.track.queue.take_packet, None) if self.mode == "packets" else ():
            line.sender.send_packet(packet, self.now)
            self.items_read += 1
        for frame in iter(line.track.queue.take_frame, None) if self.mode == "frames" else ():
            line.sender.send_frame(frame, self.now)
            if frame.codec.mime_type.lower().startswith(("audio/opus", "video/")):
                self.muxers[line.plan.kind].write(frame, frame.codec)
            self.items_read += 1
        line.track.ask_for_keyframes(self.now)
        for source in line.track.layers.values():
            source.wall_clock_time(0)

    def send(self, n, payload):
        sender = self.lines[n % len(self.lines)].sender
        if sender.codec:
            data = samples.frame_of(sender.codec) * (1 + 2 * (n & ~1))
            sender.send_frame(EncodedFrame(data=data, timestamp=int(self.now * 90000)), self.now)

    def request_keyframe(self, n, payload):
        self.lines[n % len(self.lines)].track.request_keyframe(None, self.now)

    def direction(self, n, payload):
        changes = {"sending": False} if n & 1 else {}
        changes |= {"receiving": False} if n & 2 else {}
        self.router.apply(tuple(attrs.evolve(plan, **changes) for plan in self.plans), self.now)

    def wait(self, n, payload):
        def turn(now):
            timers.run(now)
            self.egress.flush(now)

        timers, end = self.router.timers, self.now + seconds(n) / 4
        self.now = run_timers(lambda: timers.deadline, turn, self.now, end)

    def settle(self):
        self.egress.flush(self.now)
        assert all(len(datagram) <= MAX_PACKET_SIZE for datagram in self.sent)
        self.sent.clear()

    def finish(self):
        assert all((line.sender.estimated_bitrate or 0) >= 0 for line in self.lines)
        self.router.end_session(CONNECTION_CLOSED, self.now)
        for streams in self.router.stats():
            json.dumps([attrs.asdict(stream) for stream in streams], allow_nan=False)
        return self.items_read > 0

    @classmethod
    def seeds(cls):
        for offer, plans in enumerate(PLANS):
            for index, plan in enumerate(plans):
                for form in {f.codec.mime_type: f for f in plan.receive_formats}.values():
                    for set_up in (offer, offer + 12):  # as packets and as frames
                        yield cls.script(set_up, *cls._call(set_up, index, form))

    @classmethod
    def _call(cls, set_up, index, form):
        """Two frames, a loss with each kind of repair, and feedback on a packet of ours."""
        with repeatable():
            rehearsal = cls(set_up)
            rehearsal.send(index, b"")
        sequence = parse_header(rehearsal.sent[0])[2] if rehearsal.sent else 0
        plan = rehearsal.plans[index]
        source = plan.remote_sources[0] if plan.remote_sources else None
        ssrc, rtx_ssrc = (source.ssrc, source.rtx_ssrc or 2) if source else (1, 2)
        named = {MID: plan.mid, **({RID: plan.rids[0]} if plan.rids else {})}
        elements = {plan.extensions[uri]: text.encode() for uri, text in named.items()}
        write = HeaderWriter(elements, plan.extensions.get(TWCC)).write
        parts = samples.payloads_of(form.codec)
        yield from (("send", index), ("send", index + 60))
        encoder, mutable = FecEncoder(ssrc), mutable_ids(plan.extensions)
        for number, part in enumerate(parts * 3):
            frame, place = divmod(number, len(parts))
            marker, stamp = 128 * (place == len(parts) - 1), 3000 * frame
            header = write(marker | form.payload_type, number, stamp, ssrc, number)
            if plan.kind == "video" and (parity := encoder.take_parity(0.0)):
                yield "rtp", 0, write(FEC, number, stamp, 3, 100 + number) + parity.serialize()
            encoder.add(number, symbol_of(header, part, mutable), len(header + part) - 12, 0.0)
            if number == len(parts) and form.rtx_payload_type:
                repair = write(marker | form.rtx_payload_type, 7, stamp, rtx_ssrc, 50)
                late = "rtp", 0, repair + number.to_bytes(2) + part
                continue
            yield "rtp", 0, header + part
        yield from [("read", index), ("wait", 40), *([late] if form.rtx_payload_type else [])]
        if plan.receive_red_types:
            wrap = RedWriter().wrap
            for number in range(3, 9):
                data = wrap(form.payload_type, number, 3000 * number, parts[0], 2, 1200)
                if data and number not in (5, 6):
                    header = write(plan.receive_red_types[0], number, 3000 * number, ssrc, number)
                    yield "rtp", 0, header + data
        for packet in samples.rtcp_packets(ssrc, plan.transceiver.ssrc, sequence):
            yield "rtcp", 0, packet
        for number, late_by in enumerate((0.1, 0.5)):
            arrivals = [(0, 2 + late_by), (3, 3 + late_by)]
            feedback = TransportFeedback(ssrc, plan.transceiver.ssrc, 1, 7, number, arrivals)
            yield from (("wait", 70), ("rtcp", 0, feedback.serialize()))
        yield from (("request_keyframe", index), ("wait", 130), ("read", index))


TARGETS = {"media": Media.target()}
