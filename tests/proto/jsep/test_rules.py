"""What RFC 9429 5.2 and 5.3 ask of the lines of our descriptions."""

import re

import pytest

from tests.proto.sdp.samples import sample

from .sides import ROLLBACK, answer_to, describe, edited, exchange, in_call, new, values


def test_every_offer_has_trickle_and_ice2():
    a, b = in_call()
    for offer in (describe(new()), a.create_offer(), b.create_offer()):
        assert values(offer, "ice-options") == {"trickle ice2"}


@pytest.mark.parametrize("before", ["m=", "a=mid"], ids=["session", "media"])
@pytest.mark.parametrize(
    ("offered", "answered"),
    [
        ("", set()),
        ("renomination", set()),
        ("trickle", {"trickle"}),
        ("ice2", {"ice2"}),
        ("ice2 renomination trickle", {"trickle ice2"}),
    ],
)
def test_an_answer_has_only_the_ice_options_of_the_offer(offered, answered, before):
    text = re.sub("a=ice-options.*\n", "", sample("chromium-offer-data"))
    text = text.replace(f"\n{before}", f"\na=ice-options:{offered}\r\n{before}")
    assert values(answer_to(text)[1], "ice-options") == answered


def test_only_a_first_offer_has_rtcp_mux_only():
    a, b = new(), new()
    a.add_track("audio", [])
    first, answer = exchange(a, b)
    assert "a=rtcp-mux-only\r\na=rtcp:9 IN IP4 0.0.0.0\r\n" in first.sdp
    for later in (answer, a.create_offer()):
        assert "a=rtcp-mux\r\n" in later.sdp and not re.search("mux-only|a=rtcp:", later.sdp)


def test_reduced_size_rtcp_is_not_offered_again_once_declined():
    a, b = in_call()
    b.set_remote_description(describe(a))
    a.set_remote_description(edited(describe(b), "a=rtcp-rsize\r\n", ""))
    assert "a=rtcp-rsize" not in a.create_offer().sdp


def test_audio_states_its_longest_packet():
    for side in in_call():
        assert side.local_description.sdp.count("a=maxptime:120\r\n") == 1


def test_a_track_keeps_its_msid_through_a_pause():
    a, b = in_call()
    before = values(a.local_description, "msid"), values(b.local_description, "msid")
    for transceiver in a.transceivers:
        a.set_direction(transceiver, "inactive")
    assert tuple(values(each, "msid") for each in exchange(a, b)) == before
    assert not a.negotiation_needed and not b.negotiation_needed


def test_descriptions_that_differ_never_share_a_version():
    side, made = new(), []
    for kind in ("audio", "video"):
        side.add_track(kind, [])
        made.append(side.create_offer())
    made.append(describe(side, made[-1]))
    describe(side, ROLLBACK)
    side.need_data()
    made.append(describe(side))
    assert [int(re.search(r"o=- \d+ (\d+)", each.sdp)[1]) for each in made] == [1, 2, 2, 3]
