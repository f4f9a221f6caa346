from trio_rtc._proto.rtp.history import HISTORY_SIZE, HISTORY_TIME, MAX_RESENDS, History


def take(history, sequence, now):
    if (packet := history.find(sequence, now, 0.1)) is not None:
        history.note_resend(sequence, now)
    return packet


def test_history_sends_a_packet_a_bounded_number_of_times_and_not_in_a_rush():
    history = History()
    history.ring[5] = (5, 0.0, "packet")
    assert take(history, 5 + HISTORY_SIZE, 0.0) is None
    assert [take(history, 5, now) for now in (0.0, 0.01)] == ["packet", None]
    assert sum(bool(take(history, 5, n / 10)) for n in range(1, 19)) == MAX_RESENDS - 1
    history.ring[5] = (5, 2.0, "next")
    assert take(history, 5, 2.0) == "next"
    assert take(history, 5, 2.1 + HISTORY_TIME) is None


def test_old_packets_are_let_go():
    history = History()
    history.ring.update({1: (1, 0.0, "old"), 2: (2, 1.0, "new")})
    history.expire(HISTORY_TIME + 0.5)
    assert list(history.ring) == [2]
