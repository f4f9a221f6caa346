"""When small messages and inbound records wait, and for how long."""

import math
from types import SimpleNamespace

import pytest

from trio_rtc._engine import batching as policy
from trio_rtc._engine.batching import NEXT_PASS, Batching

FULL, SHORT = bytes(policy.FULL_RECORD_SIZE), bytes(100)
MID_MESSAGE = SimpleNamespace(awaits_fragments=True)


def test_a_bundle_leaves_as_soon_as_the_application_stops_sending():
    batching = Batching(lambda: 5.0)
    assert batching.deadline == math.inf
    assert [batching.add_message() for _ in range(3)] == [True, False, False]
    for _ in range(policy.QUIET_TURNS):
        batching.turn()
        assert (batching.deadline, batching.send_at) == (NEXT_PASS, 5.0 + policy.BUNDLE_TIME)
    batching.turn()
    assert batching.send_at <= 5.0


@pytest.mark.parametrize(("pause", "watched"), [(policy.BUNDLE_TIME, False), (1.0, True)])
def test_a_flood_is_left_to_the_timer_until_it_pauses(pause, watched):
    now = 0.0
    batching = Batching(lambda: now)
    batching.add_message()
    for _ in range(policy.WATCHED_TURNS):
        assert batching.deadline == NEXT_PASS
        batching.turn()
        batching.add_message()
    assert batching.deadline == policy.BUNDLE_TIME
    batching.add_message()
    batching.bundle_sent()
    now = pause
    batching.add_message()
    assert batching.deadline == (NEXT_PASS if watched else now + policy.BUNDLE_TIME)


@pytest.mark.interpreted
@pytest.mark.parametrize(
    ("inbox", "connected", "sctp", "inline", "deadline"),
    [
        ([SHORT] * policy.INLINE_RECORDS, True, None, True, math.inf),
        ([SHORT] * (policy.INLINE_RECORDS + 1), True, None, False, NEXT_PASS),
        ([SHORT], False, None, False, NEXT_PASS),
        ([FULL], True, SimpleNamespace(awaits_fragments=False), True, math.inf),
        ([FULL], True, MID_MESSAGE, False, policy.GATHER_TIME),
        ([FULL, SHORT], True, MID_MESSAGE, True, math.inf),
        ([FULL] * policy.GATHERED_RECORDS, True, MID_MESSAGE, False, NEXT_PASS),
    ],
)
def test_who_handles_inbound_records_and_when(inbox, connected, sctp, inline, deadline):
    batching = Batching(lambda: 0.0)
    assert batching.add_records(inbox, connected, sctp, 0.0) == inline
    assert batching.deadline == deadline
    batching.turn()
    assert batching.deadline == math.inf


@pytest.mark.interpreted
def test_gathering_is_timed_from_its_first_datagram():
    batching = Batching(lambda: 0.0)
    batching.add_records([FULL], True, MID_MESSAGE, 0.0)
    batching.add_records([FULL, FULL], True, MID_MESSAGE, 0.001)
    assert batching.deadline == policy.GATHER_TIME
