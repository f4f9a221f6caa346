"""A peer that has the SRTP keys and whose every packet the test writes, facing a media router."""

from trio_rtc._engine.batching import Batching
from trio_rtc._engine.egress import Egress
from trio_rtc._engine.lag import Lag
from trio_rtc._engine.media import MediaRouter
from trio_rtc._model import plan as plans
from trio_rtc._model.keys import SrtpKeys
from trio_rtc._model.limits import Limits
from trio_rtc._model.media import Codec, RtpPacket
from trio_rtc._proto import rtcp
from trio_rtc._proto.rtp.header import HeaderWriter, pad_empty
from trio_rtc._proto.srtp import SrtpReceiver, SrtpSender

KEYS = SrtpKeys(
    profile="SRTP_AEAD_AES_128_GCM",
    send_key=bytes(16),
    send_salt=bytes(12),
    receive_key=bytes(16),
    receive_salt=bytes(12),
)
MID, RID, REPAIRED_RID, TWCC = 1, 2, 3, 4
EXTENSIONS = {
    plans.MID_URI: MID,
    plans.RID_URI: RID,
    plans.REPAIRED_RID_URI: REPAIRED_RID,
    plans.TWCC_URI: TWCC,
}
ALL = frozenset({"nack", "rtx", "pli", "twcc", "remb"})
VP8 = plans.Format(96, Codec("video/VP8", 90000), 97, ALL)
VP9 = plans.Format(98, Codec("video/VP9", 90000), 99, ALL)
TONES = plans.Format(101, Codec("audio/telephone-event", 8000))
KEYFRAME = bytes.fromhex("10 1000009d012a8002e001")
OUR_SSRC = 1000


def section(number, formats=(VP8,), **fields):
    ssrc = OUR_SSRC + 2 * number
    state = plans.TransceiverState(
        kind="video",
        ssrc=ssrc,
        rtx_ssrc=ssrc + 1,
        fec_ssrc=ssrc + 500,
        track_id="",
        direction="sendrecv",
        mid=str(number),
    )
    return plans.MediaPlan(
        transceiver=state,
        mid=str(number),
        kind="video",
        sending=True,
        receiving=True,
        send_formats=formats,
        receive_formats=formats,
        extensions=EXTENSIONS,
        **fields,
    )


class Peer:
    def __init__(self, *sections, pacing=False, limits=None):
        self.now, self.sent = 0.0, []
        self.egress = Egress(self.sent.extend, Batching(lambda: self.now), pacing=pacing)
        self.lag = Lag()
        self.router = MediaRouter(
            lag=self.lag,
            limits=limits or Limits(),
            cname="us",
            egress=self.egress,
            clock=lambda: self.now,
            wall_clock=lambda: 1.7e9,
            on_change=lambda: None,
        )
        self.start(*sections)

    def start(self, *sections):
        self.router.apply(sections, 0.0)
        self.router.set_writable(True)
        self.router.start_session(KEYS, 0.0)
        self.transceivers = [self.router.transceiver(plan.transceiver) for plan in sections]
        self.sender, self._receiver = SrtpSender(KEYS), SrtpReceiver(KEYS)

    def rtp(
        self,
        ssrc,
        sequence,
        elements=(),
        payload_type=96,
        payload=KEYFRAME,
        timestamp=0,
        marker=True,
        csrcs=(),
    ):
        second = marker << 7 | payload_type
        header = HeaderWriter(dict(elements), None, csrcs).write(
            second, sequence, timestamp, ssrc, 0
        )
        parts = (header, payload) if payload else pad_empty(header)
        if datagram := self.sender.protect(*parts, ssrc, sequence):
            self.router.receive([datagram], self.now)
            self.egress.flush(self.now)

    def receive(self, datagrams):
        while datagrams:
            datagrams = datagrams[self.router.receive(datagrams, self.now) :]

    def rtcp(self, packet):
        self.router.receive([self.sender.protect_rtcp(packet)], self.now)
        self.egress.flush(self.now)

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := min(self.router.timers.deadline, self.egress.pacer.deadline)) <= end:
            self.now = max(self.now, deadline)
            self.router.timers.run(self.now)
            self.egress.flush(self.now)
        self.now = end

    def heard(self, packet_type):
        self.egress.flush(self.now)
        compounds = [self._receiver.unprotect_rtcp(d) for d in self.sent if 192 <= d[1] < 224]
        self.sent.clear()
        packets = [packet for compound in compounds for packet in rtcp.parse_compound(compound)]
        return [packet for packet in packets if isinstance(packet, packet_type)]

    def read(self, number=0):
        packets = iter(self.transceivers[number].track.queue.take_packet, None)
        return [(packet.ssrc, packet.sequence_number, packet.rid) for packet in packets]

    def send(self, numbers, size=1000):
        for number in numbers:
            packet = RtpPacket(payload=bytes(size), sequence_number=number, timestamp=0)
            self.transceivers[0].sender.send_packet(packet, self.now)
            self.egress.flush(self.now)
