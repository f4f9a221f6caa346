"""Trickled candidates, ICE restarts and the change of DTLS association."""

import pytest

from tests.proto.sdp.samples import sample
from trio_rtc import Codec, IceCandidate, NegotiationError, SessionDescription

from .sides import ROLLBACK, answer_to, describe, edited, exchange, in_call, new, sections, values


def candidate(port, **where):
    return IceCandidate(f"candidate:1 1 udp 9 192.0.2.1 {port} typ host", **where)


def ports(side):
    return [each.port for each in side.plan.remote_ice.candidates]


def test_early_candidates_and_their_end_are_held():
    a, b = new(), new()
    b.add_ice_candidate(candidate(1))
    b.add_ice_candidate(None)
    exchange(a, b)
    assert (ports(b), b.plan.remote_ice.complete) == ([1], True)


def test_trickled_candidates_appear_in_the_remote_description():
    a, _ = in_call()
    a.add_ice_candidate(candidate(1, sdp_mid="0"))
    a.add_ice_candidate(candidate(1, sdp_mid="0"))
    a.add_ice_candidate(candidate(2, sdp_mline_index=2))
    a.add_ice_candidate(IceCandidate("", sdp_mid="2"))
    found = [(len(s.candidates), s.end_of_candidates) for s in sections(a.remote_description)]
    assert found == [(1, False), (0, False), (1, True)]
    assert (ports(a), a.plan.remote_ice.complete) == ([1], False)


def test_candidates_are_those_of_the_first_section_that_is_accepted():
    offer = sample("firefox-offer-av-data")
    assert ports(answer_to(offer)[0]) == [35030, 9]
    assert ports(answer_to(offer, codecs=[Codec("video/VP8", 90000)])[0]) == [48231, 9]


def test_a_candidate_waits_for_the_generation_that_its_ufrag_names():
    a, b = in_call()
    old = a.plan.local_ice.username_fragment
    a.restart_ice()
    offer = describe(a)
    b.add_ice_candidate(candidate(1, username_fragment=a.plan.local_ice.username_fragment))
    assert ports(b) == []
    b.set_remote_description(offer)
    describe(b)
    b.add_ice_candidate(IceCandidate(f"1 1 udp 9 192.0.2.1 2 typ host ufrag {old}"))
    assert ports(b) == [1]


def test_during_our_restart_an_unmarked_candidate_is_for_the_answer():
    a, b = in_call()
    a.restart_ice()
    b.set_remote_description(describe(a))
    a.add_ice_candidate(None)
    a.add_ice_candidate(candidate(1))
    a.set_remote_description(describe(b))
    assert (ports(a), a.plan.remote_ice.complete) == ([1], False)


def test_held_and_trickled_candidates_are_bounded():
    a, b = new(), new()
    for port in range(300):
        b.add_ice_candidate(candidate(port))
    exchange(a, b)
    assert ports(b) == list(range(44, 300))
    for port in range(300, 1500):
        b.add_ice_candidate(candidate(port))
    assert len(ports(b)) == 1024


@pytest.mark.parametrize("by_answerer", [False, True])
def test_a_restart_changes_credentials_and_nothing_else(by_answerer):
    a, b = in_call()
    before = a.plan, b.plan
    first, second = (b, a) if by_answerer else (a, b)
    tls_id = values(first.local_description, "tls-id")
    first.restart_ice()
    assert first.negotiation_needed and first.restart_pending
    offer, _ = exchange(first, second)
    assert (values(offer, "setup"), values(offer, "tls-id")) == ({"actpass"}, tls_id)
    for old, now in zip(before, (a.plan, b.plan), strict=True):
        assert now.local_ice != old.local_ice
        assert (now.session, now.dtls, now.ice_role) == (old.session, old.dtls, old.ice_role)
    assert not (first.negotiation_needed or first.restart_pending)


def test_the_peers_restart_meets_our_need_for_one():
    a, b = in_call()
    a.restart_ice()
    b.restart_ice()
    describe(a)
    exchange(b, a)
    assert not a.negotiation_needed
    assert a.plan.local_ice == b.plan.remote_ice.credentials


@pytest.mark.parametrize("ends", ["before the restart", "before the offer", "after it", "never"])
def test_a_new_peer_answers_whenever_the_old_session_ends(ends):
    a, _ = in_call()
    steps = [a.restart_ice, lambda: describe(a)]
    if ends != "never":
        steps.insert(
            ["before the restart", "before the offer", "after it"].index(ends), a.end_session
        )
    for step in steps:
        step()
    if ends != "never":
        assert (a.plan.session, a.plan.dtls, a.plan.media) == (1, None, ())
    c = new()
    c.set_remote_description(a.local_description)
    a.set_remote_description(describe(c))
    assert a.plan.session == 1
    assert set(a.plan.dtls.remote_fingerprints) == values(c.local_description, "fingerprint")
    # The tls-id that the new peer has seen stays ours.
    a.restart_ice()
    exchange(a, c)
    assert (a.plan.session, c.plan.session) == (1, 0)


def test_the_offer_to_a_new_peer_has_every_codec_under_its_old_number():
    a, b = new(), new(codecs=[Codec("video/AV1", 90000)])
    a.add_track("video", [])
    first, _ = exchange(a, b)
    a.end_session()
    assert (a.plan.session, a.negotiation_needed) == (0, False)
    a.restart_ice()
    second = describe(a)
    assert sections(second)[0].formats == sections(first)[0].formats
    assert values(second, "tls-id") != values(first, "tls-id")


def test_a_new_tls_id_with_the_same_fingerprint_is_a_new_session_with_new_roles():
    a, b = in_call()
    b.end_session()
    b.restart_ice()
    exchange(b, a)
    assert (a.plan.session, a.plan.dtls.role, a.plan.ice_role) == (1, "client", "controlled")


def test_after_a_new_peers_offer_is_rolled_back_a_restart_is_needed():
    a, b = in_call()
    b.end_session()
    b.restart_ice()
    a.set_remote_description(describe(b))
    a.set_remote_description(ROLLBACK)
    assert (a.plan.session, a.plan.dtls, a.negotiation_needed) == (1, None, True)
    exchange(a, new())
    assert (a.plan.session, a.plan.dtls.role, a.negotiation_needed) == (1, "server", False)


def test_a_late_offer_from_the_old_peer_does_not_settle_the_new_session():
    a, b = in_call()
    a.end_session()
    a.restart_ice()
    exchange(b, a)
    assert (a.plan.dtls, a.plan.remote_ice, a.plan.media) == (None, None, ())
    assert a.negotiation_needed
    # It has now seen our new tls-id, which still means a new session once the restart comes.
    exchange(a, b)
    assert (a.plan.session, b.plan.session) == (1, 1)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [("m=video", "m=audio", "video with mid '1'"), ("(?s)m=application.*", "", "too few")],
)
def test_an_offer_has_to_keep_the_live_sections(pattern, replacement, message):
    a, b = in_call()
    with pytest.raises(NegotiationError, match=message):
        a.set_remote_description(edited(describe(b), pattern, replacement))


@pytest.mark.parametrize(
    ("offered", "role"),
    [("actpass", "client"), ("passive", "client"), ("active", "server"), (None, "server")],
)
def test_the_answerers_dtls_role(offered, role):
    line = f"a=setup:{offered}" if offered else ""
    side, answer = answer_to(sample("empty-fmtp").replace("a=setup:actpass", line))
    assert side.plan.dtls.role == role
    assert not values(answer, "tls-id")


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_a_browsers_restart_keeps_the_session(browser):
    side, _ = answer_to(sample(f"{browser}-offer-av-data"))
    side.set_remote_description(
        SessionDescription("offer", sample(f"{browser}-reoffer-stopped-video"))
    )
    describe(side)
    before = side.plan
    side.set_remote_description(
        SessionDescription("offer", sample(f"{browser}-reoffer-ice-restart"))
    )
    assert side.restart_pending
    describe(side)
    assert side.plan.remote_ice.credentials != before.remote_ice.credentials
    assert side.plan.local_ice != before.local_ice
    assert (side.plan.session, side.plan.dtls) == (0, before.dtls)
