"""Packets that come in one batch have the very effect that they would have one at a time."""

import random
from functools import partial

import attrs
import pytest

from trio_rtc import Limits
from trio_rtc._engine.media.track import Track
from trio_rtc._proto import rtcp
from trio_rtc._proto.payload.assembler import MAX_FRAME_PACKETS
from trio_rtc._proto.rtp.flexfec import FecEncoder, mutable_ids, symbol_of
from trio_rtc._proto.rtp.header import HeaderWriter, pad_empty

from . import scripted
from .scripted import EXTENSIONS, MID, TWCC, VP8, Peer, section
from .test_bursts import H264, PROFILES, payloads_of

SSRC, RTX_SSRC, PARITY_SSRC, PARITY_TYPE = 7, 8, 9, 110
READERS = {
    "frames": ["frames"],
    "clones": ["frames", "frames"],
    "both": ["frames", "packets"],
    "none": [None],
}


class Stream:
    """Both of its numbers soon roll over."""

    def __init__(self, peer, form, *, numbered=True):
        self._protect, self.form = peer.sender.protect, form
        self._writer = HeaderWriter({MID: b"0"}, TWCC if numbered else None)
        self.sequence, self.number, self._repairs = 65_300, 65_000, 0
        self.encoder = None

    def packet(self, payload, timestamp, *, marker=False, padding=0):
        self.sequence = self.sequence + 1 & 0xFFFF
        second = marker << 7 | self.form.payload_type
        return self._seal(second, self.sequence, timestamp, SSRC, payload, padding)

    def repair(self, sequence, payload, timestamp, marker):
        self._repairs += 1
        second, payload = marker << 7 | self.form.rtx_payload_type, sequence.to_bytes(2) + payload
        return self._seal(second, self._repairs, timestamp, RTX_SSRC, payload, 0)

    def parity(self):
        self._repairs += 1
        payload = self.encoder.take_parity(0.0).serialize()
        return self._seal(PARITY_TYPE, self._repairs, 0, PARITY_SSRC, payload, 0)

    def _seal(self, second, sequence, timestamp, ssrc, payload, padding):
        self.number = self.number + 1 & 0xFFFF
        header = self._writer.write(second, sequence, timestamp, ssrc, self.number)
        if padding:
            header, filler = pad_empty(header, padding)
            payload += filler
        if self.encoder is not None and ssrc == SSRC:
            symbol = symbol_of(header, payload, mutable_ids(EXTENSIONS))
            self.encoder.add(sequence, symbol, len(header + payload), 0.0)
        return self._protect(header, payload, ssrc, sequence)


def eventful_batches(seed, stream, _):
    late, form, chance = [], stream.form, random.Random(seed)
    for frame in range(240):
        payloads, timestamp = payloads_of(form, frame, chance.randint(1, 12), chance), 3000 * frame
        padding = 4 * (frame % 23 == 22)
        batch, late = late, []
        for index, payload in enumerate(payloads, 1):
            marker, fate = index == len(payloads) and frame % 57 != 56, chance.randrange(600)
            if fate == 0:
                batch.append(stream.packet(b"", timestamp))
            elif fate == 1:
                stream.number += 1  # The packet of another stream was lost.
            elif fate == 2:
                payload += bytes(chance.choice([300, 2000]))
            datagram = stream.packet(payload, timestamp, marker=marker, padding=padding)
            if fate == 3:
                late.append(datagram)
            elif fate == 4:
                late.append(stream.repair(stream.sequence, payload, timestamp, marker))
            elif fate == 5:
                batch += [stream.repair(stream.sequence, payload, timestamp, marker), datagram]
            elif fate == 6:
                batch += [datagram[:-1] + bytes([datagram[-1] ^ 1]), datagram]
            elif fate == 7:
                batch += [datagram[: chance.randrange(1, 40)], datagram]
            elif fate != 8:
                batch += [datagram] * (1 + (fate == 9))
        cut = chance.randint(0, 3 * len(batch))
        yield batch[:cut]
        yield batch[cut:]


def observe(form, modes, batches_of, *, together, numbered=True):
    peer = Peer(section(0, (VP8, H264), receive_fec_types=(PARITY_TYPE,)))
    peer.router._rtcp.ssrc = 1  # in place of a random one
    track, seen = peer.transceivers[0].track, []
    for index, mode in enumerate(filter(None, modes)):
        track.choose(mode, 0.0, track.add_queue([]) if index else None)
    for batch in batches_of(Stream(peer, form, numbered=numbered), track):
        for datagrams in [batch] if together else [[each] for each in batch]:
            peer.receive(datagrams)
        for queue in track.queues:
            take = queue.take_frame if queue.mode == "frames" else queue.take_packet
            seen += [(peer.now, each) for each in iter(take, None)]
        peer.wait(1 / 60)
        seen += peer.heard(rtcp.TransportFeedback | rtcp.GenericNack | rtcp.PictureLoss)
    peer.wait(1)
    return seen, track.stats(), track.largest_packet, peer.router.drops.snapshot()


@pytest.mark.parametrize("form", [VP8, H264], ids=["VP8", "H264"])
@pytest.mark.parametrize(
    ("readers", "seed"), [*(("frames", seed) for seed in range(4)), *((n, 4) for n in READERS)]
)
def test_readers_stats_and_feedback_are_the_same(form, readers, seed, monkeypatch):
    profile, salt_size = list(PROFILES.items())[seed % 2]
    keys = scripted.KEYS
    salts = {"send_salt": bytes(salt_size), "receive_salt": bytes(salt_size)}
    monkeypatch.setattr(scripted, "KEYS", attrs.evolve(keys, profile=profile, **salts))
    call = partial(observe, form, READERS[readers], partial(eventful_batches, seed))
    alone, together = (call(together=each, numbered=seed % 3 > 0) for each in (False, True))
    assert together == alone
    assert len(alone[0]) > 150


def pieces(form, frame, count=6):
    payloads = payloads_of(form, frame, count, random.Random(frame))
    return [(each, 3000 * frame, n == len(payloads)) for n, each in enumerate(payloads, 1)]


def whole(stream, frame):
    return [stream.packet(p, time, marker=last) for p, time, last in pieces(stream.form, frame)]


def a_frame_comes_only_as_repairs(stream, _):
    yield whole(stream, 0)
    yield [stream.repair(stream.sequence + n, *p) for n, p in enumerate(pieces(VP8, 1), 1)]


def a_repair_is_ahead_of_its_frame(stream, _):
    yield whole(stream, 0)
    yield [stream.repair(stream.sequence + 4, *pieces(VP8, 1)[3]), *whole(stream, 1)]


def parity_mends_the_end_of_a_frame(stream, _):
    yield whole(stream, 0)
    for frame in 1, 2:
        stream.encoder = FecEncoder(SSRC)
        datagrams = whole(stream, frame)
        yield [*datagrams[: 7 - frame], stream.parity()]


def the_payload_type_rises_as_the_numbers_roll_over(stream, _):
    stream.sequence = 0xFFFF - 8
    yield whole(stream, 0)
    datagrams = [stream.packet(p, time) for p, time, _ in pieces(VP8, 1)[:2]]
    stream.form = attrs.evolve(VP8, payload_type=VP8.payload_type + 1)
    yield datagrams + [stream.packet(bytes(100), 3000) for _ in range(3)]


def a_keyframe_that_is_due_begins_within_a_run(stream, track):
    yield whole(stream, 0) + whole(stream, 1)
    for _ in range(2):  # The second must wait, and the keyframe comes first.
        track.request_keyframe(None, 0.02)
    yield [stream.packet(pieces(VP8, 2)[0][0], 3000 * 40), *whole(stream, 40)]


def a_new_codec_begins_with_several_slices(stream, _):
    sets = [payload for payload, _, _ in pieces(H264, 0)[:2]]
    first, second, end = b"\x65\x88" + b"a" * 300, b"\x7c\x85\x40bb", b"\x7c\x45cc"
    yield whole(stream, 0)
    stream.form = H264
    yield [stream.packet(each, 3000, marker=each is end) for each in (*sets, first, second, end)]


@pytest.mark.parametrize(
    "batches_of",
    [
        a_frame_comes_only_as_repairs,
        a_repair_is_ahead_of_its_frame,
        parity_mends_the_end_of_a_frame,
        the_payload_type_rises_as_the_numbers_roll_over,
        a_keyframe_that_is_due_begins_within_a_run,
        a_new_codec_begins_with_several_slices,
    ],
)
def test_they_are_the_same_when(batches_of):
    alone, together = (observe(VP8, ["frames"], batches_of, together=n) for n in (False, True))
    assert together == alone
    assert alone[1][0].frames


@pytest.mark.interpreted
def test_most_packets_of_those_calls_go_in_runs(monkeypatch):
    runs, deliver_run = [], Track.deliver_run

    def count(track, source, payloads):
        runs.append(len(payloads))
        deliver_run(track, source, payloads)

    monkeypatch.setattr(Track, "deliver_run", count)
    for form in VP8, H264:
        runs.clear()
        _, (stats,), _, _ = observe(form, ["frames"], partial(eventful_batches, 1), together=True)
        assert sum(runs) > stats.packets / 3


@pytest.mark.parametrize("max_memory", [4 << 20, 100 << 20])
def test_a_frame_that_never_ends_stays_within_the_bounds(max_memory):
    peer = Peer(section(0), limits=Limits(max_memory=max_memory))
    track, stream = peer.transceivers[0].track, Stream(peer, VP8)
    track.choose("frames", 0.0)
    peer.receive([stream.packet(scripted.KEYFRAME, 0, marker=True)])
    peer.receive([stream.packet(b"\x10\x11" + bytes(1000), 3000)])
    for _ in range(MAX_FRAME_PACKETS // 100 + 2):
        peer.receive([stream.packet(bytes(1000), 3000) for _ in range(100)])
        assert track.queue.held(1000) < min(max_memory, (MAX_FRAME_PACKETS + 2) * 1000)
    assert track.stats()[0].packets_dropped > MAX_FRAME_PACKETS
