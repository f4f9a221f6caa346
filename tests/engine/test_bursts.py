"""A sender that is given bursts sends the very datagrams that it would for the single packets."""

import random
from collections import Counter

import attrs
import pytest

from trio_rtc import Codec, RtpPacket
from trio_rtc._engine.egress import Egress
from trio_rtc._engine.media import send_layer, send_stream
from trio_rtc._model.plan import Format
from trio_rtc._proto import rtcp
from trio_rtc._proto.bandwidth.log import LOG_SIZE, SentLog
from trio_rtc._proto.payload import RtpRewriter
from trio_rtc._proto.payload.bursts import find_bursts
from trio_rtc._proto.payload.formats import format_class
from trio_rtc._proto.rtp.header import parse_header

from . import scripted
from .scripted import ALL, OUR_SSRC, VP8, Peer, section

H264 = Format(102, Codec("video/H264", 90000, parameters={"packetization-mode": "1"}), 103, ALL)
FORMATS = {
    "VP8": VP8,
    "H264": H264,
    "no RTX": attrs.evolve(VP8, rtx_payload_type=None),
    "unknown": Format(104, Codec("video/other", 90000), 105, ALL),
}
PROFILES = {"SRTP_AEAD_AES_128_GCM": 12, "SRTP_AES128_CM_HMAC_SHA1_80": 14}


def payloads_of(form, frame, count, chance):
    is_key, filler = frame % 40 == 0, chance.randbytes(chance.choice([200, 1000]))
    if form is H264:
        kind, ends = 5 if is_key else 1, [0x80, *[0] * (count - 1), 0x40]
        sets = [b"\x67\x42\xe0\x1f\x95", b"\x68\xce\x3c\x80"] * (is_key and frame % 80 == 0)
        return sets + [bytes([0x7C, end | kind, 0x88]) + filler for end in ends]
    numbers = (
        bytes([0xE0]) + (0x8000 | frame + 32_700 & 0x7FFF).to_bytes(2) + bytes([frame % 256, 0])
    )
    head = scripted.KEYFRAME[1:] if is_key else b"\x11\0\0"
    return [b"\x90" + numbers + head + filler] + [b"\x80" + numbers + filler] * (count - 1)


def batches(form, chance):
    """With loss, repairs, copies, padding, a change of source, and numbers that roll over."""
    sequence, held = 65_400, []
    for frame in range(240):
        payloads = payloads_of(form, frame, chance.randint(1, 8), chance) + [b""] * (
            frame % 31 == 30
        )
        last = max(n for n, each in enumerate(payloads) if each)
        batch, held = held, []
        for index, payload in enumerate(payloads):
            packet = RtpPacket(
                payload=payload,
                sequence_number=(sequence := sequence + 1) & 0xFFFF,
                timestamp=3000 * frame,
                marker=index == last,
                ssrc=frame // 160,
                codec=form.codec,
                received_at=frame / 30,
            )
            fate = chance.random()
            (held if fate < 0.01 else batch).extend([packet] * (fate < 0.99) * (1 + (fate > 0.98)))
        cut = chance.randint(0, 3 * len(batch))
        yield batch[:cut]
        yield batch[cut:]


def run(form, seed, pacing, *, in_bursts):
    chance, peer = random.Random(seed), Peer(section(0, (form,)), pacing=pacing)
    sender, nacks = peer.transceivers[0].sender, 0
    peer.egress.pacer.set_bitrate(1_500_000 if seed % 2 else 20_000_000, bounded=seed % 2 == 1)
    for batch in batches(form, chance):
        for each in find_bursts(batch, format_class(form.codec)) if in_bursts else batch:
            send = sender.send_packet if isinstance(each, RtpPacket) else sender.send_burst
            send(each, peer.now)
        peer.egress.flush(peer.now)
        media = [each for each in peer.sent[-30:] if each[1] & 0x7F == form.payload_type]
        if media and chance.random() < 0.03:
            request = rtcp.GenericNack(5, OUR_SSRC, (parse_header(chance.choice(media))[2],))
            peer.rtcp(request.serialize())
            nacks += 1
        peer.wait(1 / 60)
    assert nacks
    log = peer.egress.log
    rtp = [each for each in peer.sent if not 192 <= each[1] < 224]
    return rtp, peer.router.stats(), log.total, log._sizes, log._totals, log._sent_at


@pytest.mark.interpreted
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FORMATS)
def test_bursts_leave_as_their_packets_would(name, seed, monkeypatch):
    profile, salt = list(PROFILES.items())[seed // 2]
    salts = dict.fromkeys(["send_salt", "receive_salt"], bytes(salt))
    monkeypatch.setattr(scripted, "KEYS", attrs.evolve(scripted.KEYS, profile=profile, **salts))
    monkeypatch.setattr(send_stream, "first_sequence_number", lambda: 7)
    monkeypatch.setattr(
        send_layer, "_new_rewriter", lambda: RtpRewriter(sequence_number=65_000, timestamp=1)
    )
    taken, seal = Counter(), Egress.seal_burst

    def count(*arguments):
        taken[(datagrams := seal(*arguments)) is not None] += 1
        return datagrams

    monkeypatch.setattr(Egress, "seal_burst", count)
    form, pacing = FORMATS[name], seed != 2
    assert run(form, seed, pacing, in_bursts=True) == run(form, seed, pacing, in_bursts=False)
    assert taken[True] > 50


def test_the_log_takes_many_as_it_takes_each_and_reads_whole_reports_as_any_other():
    many, each, chance = SentLog(), SentLog(), random.Random(1)
    while many.next_number < 2.2 * LOG_SIZE:
        datagrams = [bytes(chance.randint(20, 1200)) for _ in range(chance.randint(1, 64))]
        base, now = many.next_number, many.next_number / 100
        many.sent_many(datagrams, now)
        for datagram in datagrams:
            each.sent(len(datagram) + 28, now)
        arrivals = [(offset, now + offset) for offset in range(len(datagrams))]
        whole = many.read(base & 0xFFFF, len(arrivals), arrivals, 0.0)
        if base == 1:
            assert each.read(1, len(arrivals), arrivals, 0.0) == whole
        else:  # A report that overlaps the last one is read packet by packet.
            later = [(offset + 1, time) for offset, time in arrivals]
            assert each.read(base - 1 & 0xFFFF, len(later) + 1, later, 0.0) == whole
        assert len(whole) == len(datagrams)
