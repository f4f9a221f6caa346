"""The signaling states, rollback, glare, and calls that change nothing."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.proto.sdp.samples import damaged, sample
from trio_rtc import InvalidStateError, NegotiationError, SessionDescription
from trio_rtc._model.candidate import Candidate
from trio_rtc._model.plan import SctpPlan

from .sides import (
    ROLLBACK,
    answer_to,
    describe,
    edited,
    exchange,
    in_call,
    layout,
    new,
    sections,
    snapshot,
)


def test_a_first_exchange_settles_roles_and_data():
    a, b = in_call()
    assert (a.plan.ice_role, b.plan.ice_role) == ("controlling", "controlled")
    assert (a.plan.dtls.role, b.plan.dtls.role) == ("server", "client")
    assert a.plan.remote_ice.credentials == b.plan.local_ice
    assert a.plan.sctp == SctpPlan(local_port=5000, remote_port=5000, max_message_size=262144)
    assert (a.negotiation_needed, b.negotiation_needed) == (False, False)


def test_a_full_agent_controls_a_lite_offerer():
    a, b = new(lite=True), new()
    exchange(a, b)
    assert (a.plan.ice_role, b.plan.ice_role) == ("controlled", "controlling")
    assert b.plan.remote_ice.lite


def test_an_offer_of_nothing_has_a_data_section():
    side = new()
    assert not side.negotiation_needed
    assert [each.media for each in sections(side.create_offer())] == ["application"]


def test_calls_out_of_turn_are_refused():
    a, b = new(), new()
    for call in (a.create_answer, lambda: describe(a, ROLLBACK)):
        with pytest.raises(InvalidStateError, match="'stable'"):
            call()
    offer, answer = exchange(a, b)
    with pytest.raises(InvalidStateError, match="remote answer is not due"):
        a.set_remote_description(answer)
    b.set_remote_description(offer)
    with pytest.raises(InvalidStateError, match="have-remote-offer"):
        b.create_offer()


def test_a_provisional_answer_starts_the_transport_and_cannot_be_rolled_back():
    a, b = new(), new()
    video = a.add_transceiver("video", "sendrecv", [])
    b.set_remote_description(describe(a))
    a.set_remote_description(describe(b, SessionDescription("pranswer", b.create_answer().sdp)))
    assert (a.signaling_state, b.signaling_state) == ("have-remote-pranswer", "have-local-pranswer")
    assert a.current_remote_description is None
    assert a.plan.remote_ice.credentials == b.plan.local_ice
    assert video.current_direction == "sendonly"
    with pytest.raises(InvalidStateError):
        describe(a, ROLLBACK)
    before = b.plan
    b.add_track("video", [])
    a.set_remote_description(describe(b))
    assert (b.plan.local_ice, b.plan.dtls, b.plan.session) == (before.local_ice, before.dtls, 0)
    assert (a.signaling_state, video.current_direction) == ("stable", "sendrecv")


def test_rolling_back_a_local_offer_restores_everything():
    a, _ = in_call()
    a.add_transceiver("video", "recvonly", [])
    a.restart_ice()
    before = snapshot(a)
    describe(a)
    describe(a, ROLLBACK)
    assert snapshot(a) == before


def test_a_remote_offer_receives_at_once_and_rollback_takes_that_away():
    a, b = new(), new()
    a.add_track("audio", ["camera"])
    a.add_track("video", ["camera"])
    b.set_remote_description(describe(a))
    assert [(m.receiving, m.sending) for m in b.plan.media] == [(True, False)] * 2
    assert b.plan.media[0].remote_stream_ids == ("camera",)
    audio, video = b.transceivers
    assert b.add_track("video", []) is video
    b.set_remote_description(ROLLBACK)
    assert b.plan.media == ()
    assert (audio.direction, b.transceivers, video.mid) == ("stopped", (video,), None)


def test_a_second_remote_offer_keeps_the_transceivers_of_the_first():
    a, b = new(), new()
    a.need_data()
    a.add_track("audio", [])
    b.set_remote_description(describe(a))
    (audio,) = b.transceivers
    a.add_track("video", [])
    offer, _ = exchange(a, b)
    assert [each.media for each in sections(offer)] == ["audio", "application", "video"]
    assert b.transceivers[0] is audio


def test_glare_rolls_back_our_offer_and_its_need_remains():
    a, b = in_call()
    ours = a.add_transceiver("audio", "sendonly", [])
    b.add_transceiver("video", "sendonly", [])
    describe(a)
    exchange(b, a)
    assert (ours.mid, a.negotiation_needed) == (None, True)
    assert layout(exchange(a, b)[0]) == ["0", "1", "2", "3", "4"]
    assert (ours.current_direction, a.negotiation_needed) == ("sendonly", False)


def test_a_bad_offer_in_glare_leaves_our_offer_standing():
    a, b = in_call()
    describe(a)
    before = snapshot(a)
    with pytest.raises(NegotiationError, match="fingerprint changed"):
        a.set_remote_description(edited(describe(b), "sha-256 00", "sha-256 FF"))
    assert snapshot(a) == before


def test_when_before_commit_raises_nothing_has_changed():
    def refuse(plan):
        raise OSError(plan.local_ice.username_fragment)

    side = new()
    side.add_track("video", [])
    before = snapshot(side)
    with pytest.raises(OSError):
        side.set_local_description(None, refuse)
    assert snapshot(side) == before


def test_a_created_offer_can_be_set_after_other_changes_but_not_edited():
    a, b = new(), new()
    first = a.add_track("audio", [])
    offer = a.create_offer()
    assert a.create_offer() == offer
    assert first.mid is None
    a.add_track("video", [])
    a.stop_transceiver(first)
    with pytest.raises(NegotiationError, match="can't be edited"):
        describe(a, edited(offer, "a=sendrecv", "a=sendrecv\r\nb=AS:30"))
    b.set_remote_description(describe(a, offer))
    a.set_remote_description(describe(b))
    assert a.plan.media == ()
    assert a.negotiation_needed
    assert layout(exchange(a, b)[0]) == ["-0", "1"]
    assert not a.negotiation_needed


def test_the_local_description_gains_candidates_and_can_be_set_again():
    side = new()
    describe(side)
    host = Candidate.parse("1 1 udp 9 2001:db8::1 5000 typ host")
    side.set_local_candidates([host], True)
    assert "m=application 5000 " in side.local_description.sdp
    assert "c=IN IP6 2001:db8::1\r\n" in side.local_description.sdp
    (data,) = sections(describe(side, side.local_description))
    assert (data.candidates, data.end_of_candidates) == ((host,), True)


def _foreign(match):
    """Rename each codec, and reject the data section."""
    return f"{match[1]}x" if match[1] else f"{match[2]} 0"


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("(?s)m=application.*", "", "2 m= sections, but the offer has 3"),
        ("a=mid:1", "a=mid:x", "mid 'x' is where the offer has video"),
        ("a=mid:1", "a=mid:0", "used twice"),
        ("setup:active", "setup:actpass", "is this an offer"),
        ("a=rtcp-mux\r\n", "", "no a=rtcp-mux"),
        ("a=ice-pwd.*\n", "", "no a=ice-pwd"),
        (r"(a=ice-ufrag:|a=tls-id:)", r"\1x", "call restart_ice"),
        (r"(?s)(a=rtpmap:\d+ )|(m=application) 9", _foreign, "none of the codecs"),
        ("(?s)m=audio.*", "", "no m= section"),
    ],
)
def test_an_unfit_answer_is_refused_and_changes_nothing(pattern, replacement, message):
    a, b = in_call()
    b.set_remote_description(describe(a))
    answer, before = describe(b), snapshot(a)
    with pytest.raises(NegotiationError, match=message):
        a.set_remote_description(edited(answer, pattern, replacement))
    assert snapshot(a) == before


def test_a_declined_data_section_is_not_offered_for_ever():
    a, b = new(), new()
    a.add_track("audio", [])
    a.need_data()
    b.set_remote_description(describe(a))
    a.set_remote_description(edited(describe(b), "m=application 9", "m=application 0"))
    assert (a.plan.sctp, a.plan.data_rejected, a.negotiation_needed) == (None, True, False)
    a.need_data()
    assert layout(a.create_offer()) == ["0", "2"]


@pytest.mark.parametrize(
    ("line", "size"),
    [("", 65536), ("a=max-message-size:0", 2**30), ("a=max-message-size:100", 100)],
)
def test_the_peers_message_size(line, size):
    side, _ = answer_to(sample("mixed-sctp-syntax") + line)
    assert side.plan.sctp.max_message_size == size


def test_an_answer_without_bundle_keeps_only_its_first_section():
    a, b = new(), new()
    a.add_track("audio", [])
    video = a.add_track("video", [])
    b.set_remote_description(describe(a))
    a.set_remote_description(edited(describe(b), "a=(group|mid):.*\n", ""))
    assert [each.kind for each in a.plan.media] == ["audio"]
    assert video.current_direction == "stopped"


@pytest.mark.parametrize(
    ("group", "expected"),
    [("", ["0", "-1", "-2"]), ("a=group:BUNDLE 2 1\r\na=group:BUNDLE 0", ["-0", "1", "2"])],
)
def test_sections_outside_the_first_bundle_group_are_rejected(group, expected):
    _, answer = answer_to(sample("chromium-offer-av-data").replace("a=group:BUNDLE 0 1 2", group))
    assert layout(answer) == expected


def survives(side, description):
    before = snapshot(side)
    try:
        side.set_remote_description(description)
    except NegotiationError:
        assert snapshot(side) == before
        return
    if description.type == "offer":
        assert len(sections(describe(side))) == len(sections(description))
    assert snapshot(side)[0] == "stable"
    if side.plan.media:
        assert answer_to(side.create_offer().sdp)[0].plan.media


@given(damaged(sample("firefox-offer-max-bundle")), st.booleans())
def test_a_damaged_offer_is_answered_or_changes_nothing(text, later):
    side = answer_to(sample("firefox-offer-max-bundle"))[0] if later else new()
    survives(side, SessionDescription("offer", text))


@given(damaged(sample("firefox-answer-av-data")))
def test_a_damaged_answer_is_applied_or_changes_nothing(text):
    side = new()
    side.add_track("audio", [])
    side.add_track("video", [])
    side.need_data()
    describe(side)
    survives(side, SessionDescription("answer", text))


def act(side, other, action, pick):
    live = [each for each in side.transceivers if each.direction != "stopped"]
    if action in ("audio", "video"):
        side.add_track(action, []) if pick % 2 else side.add_transceiver(action, "recvonly", [])
    elif action == "stop" and live:
        side.stop_transceiver(live[pick % len(live)])
    elif action in ("sendonly", "inactive") and live:
        side.set_direction(live[pick % len(live)], action)
    elif action == "data":
        side.need_data()
    elif action == "restart":
        side.restart_ice()
    elif action == "offer" and side.signaling_state != "have-remote-offer":
        describe(side)
    elif action == "deliver" and side.signaling_state == "have-local-offer":
        other.set_remote_description(side.local_description)
    elif action == "answer" and side.signaling_state == "have-remote-offer":
        other.set_remote_description(describe(side))


ACTIONS = ["audio", "video", "stop", "sendonly", "inactive", "data", "restart"]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from(ACTIONS), st.integers(0, 6)), max_size=20))
def test_any_changes_on_both_sides_converge(steps):
    a, b = new(), new()
    for number, (swap, action, pick) in enumerate(steps):
        side, other = (b, a) if swap else (a, b)
        act(side, other, action, pick)
        # Changes fall before, between and after the steps of an exchange, and offers collide.
        for step in ("answer",) if number % 2 else ("offer", "deliver")[: pick % 3]:
            if step != "offer" or side.signaling_state == "stable":
                act(side, other, step, pick)
    for side, other in ((a, b), (b, a)):
        act(side, other, "answer", 0)
    for side, other in ((a, b), (b, a)) * 3:
        if side.negotiation_needed or side.signaling_state == "have-local-offer":
            exchange(side, other)
    assert not (a.negotiation_needed or b.negotiation_needed)
    assert [(m.mid, m.sending, m.receiving) for m in a.plan.media] == [
        (m.mid, m.receiving, m.sending) for m in b.plan.media
    ]
    if a.plan.remote_ice:
        assert a.plan.remote_ice.credentials == b.plan.local_ice
        assert {a.plan.dtls.role, b.plan.dtls.role} == {"client", "server"}
