"""Offers and answers for the simulcast that we send."""

import pytest

from trio_rtc._model.plan import REPAIRED_RID_URI, RID_URI

from .sides import ROLLBACK, describe, edited, exchange, new, sections, values

RIDS = ("q", "h", "f")


def publisher(direction="sendonly"):
    side = new()
    side.add_transceiver("video", direction, (), RIDS)
    return side


def answered_with(pattern, replacement):
    a, b = publisher(), new()
    b.set_remote_description(describe(a))
    a.set_remote_description(edited(describe(b), pattern, replacement))
    return a


def asking_for(streams):
    """An offer to receive simulcast."""
    side = new()
    side.add_transceiver("video", "recvonly", ())
    lines = [f"a=rid:{rid.lstrip('~')} recv\r\n" for rid in streams.split(";")]
    return edited(describe(side), r"\Z", f"{''.join(lines)}a=simulcast:recv {streams}\r\n")


def test_an_offer_names_the_layers_and_the_sources_of_the_first():
    a, b = publisher(), new()
    offer, _ = exchange(a, b)
    assert values(offer, "rid") == {"q send", "h send", "f send"}
    assert values(offer, "simulcast") == {"send q;h;f"}
    assert [each.ssrc for each in sections(offer)[0].sources] == [a.transceivers[0].layers["q"]]
    assert a.plan.media[0].send_rids == b.plan.media[0].rids == RIDS


@pytest.mark.parametrize(
    ("pattern", "replacement", "rids", "paused"),
    [
        ("recv q;h;f", "recv f;q", ("f", "q"), set()),
        ("recv q;h;f", "recv q;~h;f", RIDS, {"h"}),
        ("a=rid:h recv\r\n", "", ("q", "f"), set()),
        ("a=simulcast:recv q;h;f", "a=rid:x recv\r\na=simulcast:recv q;~x", ("q",), set()),
        ("a=simulcast.*\n", "", (), set()),
        (f"a=extmap:.* {RID_URI}\r\n", "", (), set()),
        (f" {RID_URI}", f"/sendonly {RID_URI}", (), set()),
    ],
)
def test_the_answer_chooses_among_the_layers(caplog, pattern, replacement, rids, paused):
    side = answered_with(pattern, replacement)
    (plan,) = side.plan.media
    assert (plan.sending, plan.send_rids, plan.paused_rids) == (True, rids, paused)
    assert ("only the layer 'q' will be sent" in caplog.text) == (not rids)
    assert not side.negotiation_needed
    assert values(side.create_offer(), "simulcast") == {"send q;h;f"}


def test_without_the_repaired_rid_there_is_no_rtx():
    (plan,) = answered_with(f"a=extmap:.* {REPAIRED_RID_URI}\r\n", "").plan.media
    assert plan.send_rids == RIDS
    assert {(f.rtx_payload_type, "nack" in f.feedback) for f in plan.send_formats} == {(None, True)}


def test_layers_are_offered_from_when_we_first_send():
    a, b = publisher("recvonly"), new()
    assert not values(exchange(a, b)[0], "rid")
    for direction in ("sendrecv", "inactive", "sendonly"):
        a.set_direction(a.transceivers[0], direction)
        assert values(exchange(a, b)[0], "simulcast") == {"send q;h;f"}
        assert values(exchange(b, a)[1], "simulcast") == {"send q;h;f"}
    assert a.plan.media[0].sending and a.plan.media[0].send_rids == RIDS


def test_the_peers_offer_changes_the_layers_only_once_it_is_answered():
    a, b = publisher(), new()
    exchange(a, b)
    before, offer = a.plan, edited(describe(b), "recv q;h;f", "recv ~q;h")
    a.set_remote_description(offer)
    assert (a.plan.media[0].send_rids, a.plan.media[0].paused_rids) == (RIDS, set())
    a.set_remote_description(ROLLBACK)
    assert a.plan == before
    a.set_remote_description(offer)
    assert values(describe(a), "simulcast") == {"send ~q;h"}
    assert (a.plan.media[0].send_rids, a.plan.media[0].paused_rids) == (("q", "h"), {"q"})


def test_an_offer_that_asks_for_our_layers_gets_their_transceiver():
    side = publisher()
    (transceiver,) = side.transceivers
    side.set_remote_description(asking_for("f;x;q"))
    side.set_remote_description(ROLLBACK)
    assert (side.transceivers, transceiver.mid) == ((transceiver,), None)
    side.set_remote_description(asking_for("f;x;q"))
    answer = describe(side)
    assert values(answer, "simulcast") == {"send f;q"}
    assert values(answer, "rid") == {"f send", "q send"}
    assert side.transceivers == (transceiver,) and not side.negotiation_needed


def test_an_offer_that_asks_for_other_layers_gets_plain_video():
    side = publisher()
    plain = side.add_track("video", ())
    side.set_remote_description(asking_for("a;b"))
    assert not values(describe(side), "rid")
    assert [(plan.transceiver, plan.sending) for plan in side.plan.media] == [(plain, True)]


def test_add_track_never_takes_a_transceiver_with_layers():
    assert not publisher("recvonly").add_track("video", ()).layers
