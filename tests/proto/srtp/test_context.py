"""Indexes and replay lists, and agreement with libsrtp (which comes with aiortc)."""

import random
import struct

import pylibsrtp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc._model.keys import SrtpKeys
from trio_rtc._proto.serial import RTP_WINDOW_SIZE
from trio_rtc._proto.srtp import SrtpReceiver, SrtpSender

CM = "SRTP_AES128_CM_HMAC_SHA1_80"
PROFILES = {
    CM: (16, 14, pylibsrtp.Policy.SRTP_PROFILE_AES128_CM_SHA1_80),
    "SRTP_AEAD_AES_128_GCM": (16, 12, pylibsrtp.Policy.SRTP_PROFILE_AEAD_AES_128_GCM),
    "SRTP_AEAD_AES_256_GCM": (32, 12, pylibsrtp.Policy.SRTP_PROFILE_AEAD_AES_256_GCM),
}
RTCP = bytes.fromhex("80c90001 00000007 81cb0001 00000007")

each_profile = pytest.mark.parametrize("profile", PROFILES)


def keys_for(profile):
    key, salt = bytes(range(PROFILES[profile][0])), bytes(range(100, 100 + PROFILES[profile][1]))
    return SrtpKeys(
        profile=profile, send_key=key, send_salt=salt, receive_key=key, receive_salt=salt
    )


def header(sequence, ssrc=7):
    return struct.pack("!BBHII", 0x80, 96, sequence & 0xFFFF, 0, ssrc)


def protect(sender, sequence, payload=b"media", ssrc=7):
    return sender.protect(header(sequence, ssrc), payload, ssrc, sequence & 0xFFFF)


def unprotect(receiver, datagram):
    return receiver.unprotect(datagram, 12, *struct.unpack_from("!2xH4xI", datagram)[::-1])


def libsrtp(profile, ssrc_type):
    keys = keys_for(profile)
    policy = pylibsrtp.Policy(
        key=keys.send_key + keys.send_salt, ssrc_type=ssrc_type, srtp_profile=PROFILES[profile][2]
    )
    return pylibsrtp.Session(policy)


@each_profile
def test_we_write_what_libsrtp_writes_across_a_roll_over(profile):
    theirs = libsrtp(profile, pylibsrtp.Policy.SSRC_ANY_OUTBOUND)
    sender, receiver = SrtpSender(keys_for(profile)), SrtpReceiver(keys_for(profile))
    for sequence in range(65500, 65600):
        payload = bytes(range(sequence % 50))
        datagram = theirs.protect(header(sequence) + payload)
        assert protect(sender, sequence, payload) == datagram
        assert unprotect(receiver, datagram) == payload


@each_profile
def test_rtcp_goes_both_ways_with_libsrtp(profile):
    reader = libsrtp(profile, pylibsrtp.Policy.SSRC_ANY_INBOUND)
    writer = libsrtp(profile, pylibsrtp.Policy.SSRC_ANY_OUTBOUND)
    sender, receiver = SrtpSender(keys_for(profile)), SrtpReceiver(keys_for(profile))
    for _ in range(3):
        assert reader.unprotect_rtcp(sender.protect_rtcp(RTCP)) == RTCP
        datagram = writer.protect_rtcp(RTCP)
        assert receiver.unprotect_rtcp(datagram) == RTCP
        assert receiver.unprotect_rtcp(datagram) is None


@each_profile
def test_nothing_is_lost_across_roll_overs_with_loss_and_reordering(profile):
    sender, receiver = SrtpSender(keys_for(profile)), SrtpReceiver(keys_for(profile))
    rng = random.Random(1)
    indexes = [*range(65300, 65800), *range(90000, 130000, 20000), *range(130900, 131300)]
    sent = [(index, protect(sender, index, index.to_bytes(4))) for index in indexes]
    kept = [item for item in sent if rng.random() > 0.1 or 66000 < item[0] < 130000]
    for index, datagram in sorted(kept, key=lambda item: item[0] + rng.uniform(0, 200)):
        assert unprotect(receiver, datagram) == index.to_bytes(4)
    assert [unprotect(receiver, datagram) for _, datagram in kept] == [None] * len(kept)


def test_a_stream_is_picked_up_when_all_before_its_roll_over_was_lost():
    sender, receiver = SrtpSender(keys_for(CM)), SrtpReceiver(keys_for(CM))
    protect(sender, 65535)
    assert unprotect(receiver, protect(sender, 65536)) == b"media"
    assert unprotect(receiver, protect(sender, 65537)) == b"media"


@each_profile
def test_any_changed_bit_or_cut_is_refused_and_changes_nothing(profile):
    sender, receiver = SrtpSender(keys_for(profile)), SrtpReceiver(keys_for(profile))
    for datagram, read, plain in [
        (protect(sender, 1), lambda data: unprotect(receiver, data), b"media"),
        (protect(sender, 2), lambda data: unprotect(receiver, data), b"media"),
        (sender.protect_rtcp(RTCP), receiver.unprotect_rtcp, RTCP),
    ]:
        for bit in range(8 * len(datagram)):
            assert read((int.from_bytes(datagram) ^ 1 << bit).to_bytes(len(datagram))) is None
        for size in range(12, len(datagram)):
            assert read(datagram[:size]) is None
        assert read(datagram) == plain


@given(st.integers(0, 65535), st.lists(st.integers(-3, 3) | st.integers(-70000, 70000)))
def test_no_keystream_is_used_twice_whatever_the_numbers(sequence, steps):
    sender, keystreams = SrtpSender(keys_for(CM)), []
    for step in steps:
        sequence += step
        if datagram := protect(sender, sequence, bytes(16)):
            keystreams.append(datagram[12:28])
    assert len(set(keystreams)) == len(keystreams) >= min(1, len(steps))


def test_a_hole_can_be_filled_once_and_only_within_the_window():
    sender = SrtpSender(keys_for(CM))
    assert protect(sender, 5000)
    assert protect(sender, 5000 + RTP_WINDOW_SIZE + 1)
    assert protect(sender, 5001) is None
    assert protect(sender, 5002)
    assert protect(sender, 5002) is None


def test_sources_beyond_the_limit_are_refused_and_the_others_go_on():
    sender, receiver = SrtpSender(keys_for(CM)), SrtpReceiver(keys_for(CM), 200)
    for ssrc in range(200):
        assert unprotect(receiver, protect(sender, 1, ssrc=ssrc))
    assert receiver.is_full
    assert unprotect(receiver, protect(sender, 1, ssrc=200)) is None
    assert all(unprotect(receiver, protect(sender, 2, ssrc=ssrc)) for ssrc in range(200))


def report(sender, ssrc):
    return sender.protect_rtcp(RTCP[:4] + ssrc.to_bytes(4) + RTCP[8:])


def test_ended_sources_make_room_and_can_never_be_replayed():
    sender, receiver = SrtpSender(keys_for(CM)), SrtpReceiver(keys_for(CM))
    recorded = []
    for ssrc in range(6000):
        rtp, rtcp = protect(sender, 7, ssrc=ssrc), report(sender, ssrc)
        assert unprotect(receiver, rtp)
        assert receiver.unprotect_rtcp(rtcp)
        recorded.append((rtp, rtcp))
    held = receiver.held
    assert not any(unprotect(receiver, rtp) for rtp, _ in recorded)
    assert not any(receiver.unprotect_rtcp(rtcp) for _, rtcp in recorded)
    assert receiver.held == held
    assert not any(protect(sender, 7, b"other", ssrc) for ssrc in range(6000))


@each_profile
def test_a_retired_source_carries_on_with_its_roll_over_counter(profile):
    sender, receiver = SrtpSender(keys_for(profile), 999), SrtpReceiver(keys_for(profile), 999)
    theirs, recorded = libsrtp(profile, pylibsrtp.Policy.SSRC_ANY_INBOUND), []
    others = iter(range(100, 999))
    for index in range(30_000, 150_000, 30_000):
        recorded.append(protect(sender, index))
        assert theirs.unprotect(recorded[-1]) == header(index) + b"media"
        assert unprotect(receiver, recorded[-1]) == b"media"
        for _, ssrc in zip(range(150), others, strict=False):
            assert unprotect(receiver, protect(sender, 1, ssrc=ssrc))
        assert 7 not in sender._windows.keys() | receiver._windows.keys()
        assert not any(unprotect(receiver, datagram) for datagram in recorded)
        assert protect(sender, index) is protect(sender, index - 1) is None


def test_a_busy_source_keeps_its_window_while_others_come_and_go():
    sender, receiver = SrtpSender(keys_for(CM), 999), SrtpReceiver(keys_for(CM), 999)
    assert unprotect(receiver, protect(sender, 1))
    late = protect(sender, 2)
    for number in range(3, 500):
        assert unprotect(receiver, protect(sender, number))
        assert unprotect(receiver, protect(sender, 1, ssrc=100 + number))
    assert unprotect(receiver, late) == b"media"
