"""The handshake on a path that loses, reorders and duplicates."""

import math
import random

import pytest

from trio_rtc._proto.dtls import flights
from trio_rtc._proto.dtls.endpoint import HANDSHAKE_TIMEOUT, MAX_OUTGOING
from trio_rtc._proto.dtls.records import MAX_HELD_RECORDS

from .peers import OTHER, ROUND_TRIP, Path, endpoint
from .rogue import make_path

each_flow = pytest.mark.parametrize(
    "flow", ["1.2", "1.2 cookie", "1.3", "1.3 retry", "1.3 small hello"]
)
both_versions = pytest.mark.parametrize("version", ["1.2", "1.3"])


def run(flow, fate, kind="p256"):
    path = make_path(flow, kind)
    path.fate = fate
    return path.start()


def losing(*indices):
    return lambda role, index, datagram: [] if index in indices else [0]


@pytest.mark.parametrize(
    ("flow", "client", "server"),
    [
        ("1.3", 1, 1.5),
        ("1.3 retry", 2, 2.5),
        ("1.3 small hello", 2, 2.5),
        ("1.2", 2, 1.5),
        ("1.2 cookie", 3, 2.5),
    ],
)
def test_round_trips_to_connect(flow, client, server):
    round_trips = {role: at / ROUND_TRIP for role, at in run(flow, losing()).connected_at.items()}
    assert round_trips == pytest.approx({"client": client, "server": server})


@each_flow
@pytest.mark.parametrize("kind", ["p256", "large"])
def test_any_one_lost_datagram_costs_at_most_two_round_trips(flow, kind):
    clean = run(flow, losing(), kind)
    assert len(clean.sent) >= 4
    for index in range(len(clean.sent)):
        path = run(flow, losing(index), kind)
        assert path.now <= clean.now + 3 * ROUND_TRIP, index  # By then all is quiet again.
        assert path.client.deadline == path.server.deadline == math.inf
        for role in OTHER:
            assert path.connected_at[role] <= clean.connected_at[role] + 2.001 * ROUND_TRIP, index
        path.assert_works()


@each_flow
def test_loss_reordering_and_duplication_together(flow):
    for seed in range(50):
        dice = random.Random(seed)

        def fate(role, index, datagram, dice=dice):
            return [dice.uniform(0, 0.3) for _ in range(dice.choices([0, 1, 2], [3, 6, 1])[0])]

        path = run(flow, fate, "large" if seed % 5 == 0 else "p256")
        assert max(path.connected_at[role] for role in OTHER) < 30, seed
        path.fate = losing()
        path.assert_works()


@pytest.mark.parametrize("role", OTHER)
def test_an_ack_makes_1_3_resend_only_what_was_lost(role):
    clean = run("1.3", losing(), "large").sent
    flight = [i for i, (sender, data) in enumerate(clean) if sender == role and data[0] == 0x2E]
    lost = flight[-1]
    path = run("1.3", losing(lost), "large")
    resent = [data for sender, data in path.sent[lost + 1 :] if (sender, data[0]) == (role, 0x2E)]
    assert [len(data) for data in resent] == [len(path.sent[lost][1])]


@pytest.mark.parametrize(("version", "first"), [("1.3", "client"), ("1.2", "server")])
@pytest.mark.parametrize("count", [3, MAX_HELD_RECORDS + 5])
def test_data_that_overtakes_a_finished_is_held_up_to_a_limit(version, first, count):
    path = make_path(version)
    path.fate = lambda role, index, data: [] if path.ends[role].state == "connected" else [0]
    for end in path.ends.values():
        end.start(0, ROUND_TRIP)
    path.run(1.6 * ROUND_TRIP)
    sender, receiver = path.ends[first], path.ends[OTHER[first]]
    assert (sender.state, receiver.state) == ("connected", "connecting")

    messages = [b"%d" % number for number in range(count)]
    assert receiver.receive(sender.protect(messages), path.now) == []
    path.fate = losing()
    assert path.run().received[OTHER[first]] == messages[-MAX_HELD_RECORDS:]


@pytest.mark.parametrize(
    ("round_trip_time", "expected"),
    [
        (0.1, [0.15, 0.3, 0.6, 1, 1]),
        (0.0001, [0.05, 0.1, 0.2, 0.4, 0.8]),
        (None, [0.4, 0.8, 1, 1, 1]),
        (2, [3, 6, 6, 6, 6]),
        (45, [3, 6, 6, 6, 6]),  # as measured across a stall
    ],
)
def test_the_timer_starts_from_the_paths_round_trip_and_backs_off(round_trip_time, expected):
    client = endpoint("client")
    client.start(0, round_trip_time)
    now, waits = 0, []
    for _ in expected:
        assert len(client.poll_output()) == 2
        waits.append(client.deadline - now)
        now = client.deadline
        client.handle_timeout(now)
    assert waits == pytest.approx(expected)


@pytest.mark.parametrize(("pause", "copies"), [(0.19, 1), (0.21, 2)])
def test_a_1_2_client_gives_a_near_server_time_to_finish(pause, copies):
    client, server = endpoint("client", "1.2"), endpoint("server", "1.2")
    client.start(0, 0.001)
    server.receive(client.poll_output(), 0)
    client.receive(server.poll_output(), 0)
    client.handle_timeout(pause)
    assert len(client.poll_output()) == copies


def test_a_late_answer_to_a_repeated_hello_does_not_hurry_a_1_2_client():
    client, server = endpoint("client", "1.2"), endpoint("server", "1.2")
    server.start(0, 0.001)
    client.start(0, 0.001)
    hello = client.poll_output()
    client.handle_timeout(0.05)
    for now, datagrams in [(0.06, hello), (0.11, client.poll_output())]:
        server.receive(datagrams, now)
        flight = server.poll_output()
        assert flight
        client.receive(flight, now)
    assert len(client.poll_output()) == 1


def test_a_silent_peer_times_out_and_the_reason_says_what_was_missing():
    path = run("1.3", lambda *_: [])
    assert path.now == HANDSHAKE_TIMEOUT
    assert "timed out after 60 s, waiting for the peer's server_hello" in path.client.failure_reason
    assert "waiting for the peer's client_hello" in path.server.failure_reason
    assert len(path.sent) < 2 * (HANDSHAKE_TIMEOUT / flights.MAX_BACKOFF + 5)


def test_a_client_whose_last_flight_never_arrives_fails_in_the_end():
    path = run("1.3", lambda role, index, data: [] if role == "client" and index > 1 else [0])
    assert "waiting for the peer's acknowledgement" in path.client.failure_reason


def test_a_client_that_gets_data_but_no_ack_stays_connected():
    path = make_path("1.3")
    path.fate = lambda role, index, data: [] if data[0] == 0x2F and len(data) > 30 else [0]
    for end in path.ends.values():
        end.start(0, ROUND_TRIP)
    path.run(1).send("server", b"hello").run(2 * HANDSHAKE_TIMEOUT)
    assert (path.client.state, path.received["client"]) == ("connected", [b"hello"])


@both_versions
def test_a_server_arms_no_timer_until_its_path_is_writable(version):
    client, server = endpoint("client", version), endpoint("server", version)
    client.start(0, ROUND_TRIP)
    server.receive(client.poll_output(), 0)
    lost = server.poll_output()
    assert lost and server.deadline == math.inf
    server.start(5, ROUND_TRIP)
    assert list(map(len, server.outgoing)) == list(map(len, lost))
    assert server.deadline == pytest.approx(5.15)
    path = Path(client, server)
    path.now = 5
    path.start().assert_works()


def test_a_client_drops_what_comes_before_it_has_said_hello():
    client = endpoint("client")
    assert client.receive([run("1.3", losing()).sent[2][1]], 0) == []
    assert (client.state, client.dropped, client.outgoing) == ("new", 1, [])


def test_repeating_a_hello_cannot_make_the_server_flood():
    client, server = endpoint("client"), endpoint("server")
    client.start(0, ROUND_TRIP)
    server.start(0, ROUND_TRIP)
    hello = client.poll_output()
    for step in range(150):
        server.receive(hello, step / 1000)
    assert len(server.outgoing) == 2 * 2  # Two flights in one timeout.
    for step in range(1, 200):
        server.receive(hello, step / 4)
    assert len(server.outgoing) <= MAX_OUTGOING + 2
