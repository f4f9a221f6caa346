"""Transceivers, codecs, header extensions and their numbers."""

import attrs
import pytest

from tests.proto.sdp.samples import OFFERS, renumbered, sample
from trio_rtc import Codec, InvalidStateError, Limits, NegotiationError, SessionDescription
from trio_rtc._model.codecs import find_format, same_format
from trio_rtc._model.plan import MID_URI, RID_URI, TWCC_URI, RemoteSource

from .sides import (
    ROLLBACK,
    answer_to,
    describe,
    edited,
    exchange,
    in_call,
    layout,
    names,
    new,
    sections,
    snapshot,
    values,
)

VP8, VP9, H264 = (Codec(f"video/{name}", 90000) for name in ("VP8", "VP9", "H264"))
LEVEL_URI = "urn:ietf:params:rtp-hdrext:ssrc-audio-level"


def h264(profile, mode="1"):
    return attrs.evolve(H264, parameters={"profile-level-id": profile, "packetization-mode": mode})


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (h264("42e01f"), h264("42C028"), True),
        (h264("42e01f"), h264("4d801f"), True),
        (h264("42e01f"), h264("42001f"), False),
        (h264("42e01f"), h264("42e01f", "0"), False),
        (h264("junk"), h264("42e01f"), False),
        (VP9, attrs.evolve(VP9, parameters={"profile-id": "0", "max-fr": "60"}), True),
        (VP9, attrs.evolve(VP9, parameters={"profile-id": "2"}), False),
        (Codec("audio/OPUS", 48000), Codec("audio/opus", 48000, channels=2), True),
        (Codec("audio/G722", 8000), Codec("audio/G722", 8000, channels=1), True),
    ],
)
def test_formats_differ_by_profile_and_mode_only(one, other, same):
    assert same_format(one, other) is same


def test_a_codec_that_names_no_profile_is_sent_under_any():
    negotiated = [VP8, h264("4d001f"), h264("42e01f")]
    found = [find_format(codec, negotiated) for codec in (H264, h264("42e033"), h264("640c1f"))]
    assert found == [1, 2, None]


def test_each_side_knows_the_others_sources_and_streams():
    a, b = in_call()
    ours, theirs = a.transceivers[1], b.plan.media[1]
    assert theirs.remote_sources == (RemoteSource(ours.ssrc, ours.rtx_ssrc),)
    assert (theirs.remote_track_id, theirs.remote_stream_ids) == (ours.track_id, ("call",))
    assert theirs.send_formats == a.plan.media[1].receive_formats
    assert names(theirs.send_formats) == ["VP8", "VP9", *["H264"] * 4, "AV1", "H265"]


def test_chromiums_numbers_are_used_in_the_answer():
    side, _ = answer_to(sample("chromium-offer-av-data"), header_extensions=[LEVEL_URI])
    audio, video = side.plan.media
    assert [each.payload_type for each in audio.send_formats] == [111, 9, 0, 8, 110, 126]
    assert audio.extensions == {LEVEL_URI: 1, TWCC_URI: 3, MID_URI: 4}
    pairs = [(each.payload_type, each.rtx_payload_type) for each in video.receive_formats]
    assert pairs[:4] == [(96, 97), (102, 103), (108, 109), (116, 117)]
    assert pairs[-3:] == [(104, 107), (114, 115), (39, 40)]  # packetization mode 0


@pytest.mark.parametrize("name", OFFERS)
def test_our_re_offer_keeps_the_peers_numbers_and_gives_each_one_meaning(name):
    side, answer = answer_to(sample(name))
    side.add_transceiver("video", "sendrecv", [])
    side.add_transceiver("audio", "sendrecv", [])
    offer = side.create_offer()
    for attribute in ("rtpmap", "fmtp", "extmap"):
        lines = values(offer, attribute)
        assert len({line.split()[0] for line in lines}) == len(lines)
    for before, after in zip(sections(answer), sections(offer), strict=False):
        if not before.rejected:
            assert after.formats[: len(before.formats)] == before.formats
    assert {"VP8", "VP9", "H264", "AV1", "opus"} <= {
        name for each in sections(offer) for name in names(each.formats)
    }


@pytest.mark.parametrize("profile", ["4d0033", "f4001f", "640c28"])
def test_any_h264_profile_is_accepted_and_stays_in_later_offers(profile):
    side, answer = answer_to(sample("h264-main-only").replace("4d0033", profile))
    for description in (answer, side.create_offer()):
        first = sections(description)[0].formats[0]
        assert (first.payload_type, first.codec.parameters["profile-level-id"]) == (96, profile)


@pytest.mark.parametrize(
    ("old", "new_text"), [("mode=1", "mode=2"), ("96", "72"), ("4d0033", "4d 33"), ("H264", "H266")]
)
def test_a_format_that_cannot_work_is_declined(old, new_text):
    side, answer = answer_to(sample("h264-main-only").replace(old, new_text))
    assert layout(answer) == ["-0"]
    assert (side.transceivers, side.plan.all_rejected) == ((), True)


def test_preferences_choose_and_order_codecs_on_either_side():
    a, b = new(), new()
    a.set_codec_preferences(a.add_track("video", []), [H264, VP8, VP9])
    b.set_codec_preferences(b.add_track("video", []), [VP9, h264("42e01f")])
    offer, _ = exchange(a, b)
    assert names(sections(offer)[0].formats) == [*["H264"] * 4, "VP8", "VP9", "flexfec-03"]
    for side in (a, b):
        assert names(side.plan.media[0].send_formats) == ["VP9", "H264"]


def test_only_the_chosen_feedback_is_negotiated():
    a, b = new(), new(feedback=["pli", "rtx"])
    a.add_track("video", [])
    exchange(a, b)
    (plan,) = a.plan.media
    assert {(f.rtx_payload_type, f.feedback) for f in plan.send_formats} == {
        (None, frozenset({"pli"}))
    }
    assert TWCC_URI not in plan.extensions


def with_bandwidth(description, video="", session=""):
    description = edited(description, r"(m=video.*\nc=.*\n)", rf"\g<1>{video}")
    return edited(description, "t=0 0", f"{session}t=0 0")


def bitrate_limits(side):
    return [(plan.max_bitrate, plan.session_max_bitrate) for plan in side.plan.media]


@pytest.mark.parametrize(
    ("lines", "limit"),
    [
        ("b=AS:100", 100_000),
        ("b=tias: 64000", 64_000),
        ("b=AS:100\r\nb=TIAS:90000", 90_000),
        ("b=TIAS:900000\r\nb=AS:100", 100_000),
        ("b=AS:0\r\nb=TIAS:5000", 5000),
        ("b=AS:0", None),
        ("b=CT:100\r\nb=RR:800\r\nb=X-YZ:1", None),
        ("b=AS:-1\r\nb=AS:1.5\r\nb=AS\r\nb=\r\nb=TIAS:" + "9" * 5000, None),
    ],
    ids=range(8),
)
def test_the_peers_bandwidth_is_read_at_both_levels(lines, limit):
    offer = describe(in_call()[0])
    side, answer = answer_to(with_bandwidth(offer, video=lines + "\r\n").sdp)
    assert bitrate_limits(side) == [(None, None), (limit, None)]
    assert "\nb=" not in answer.sdp
    side, _ = answer_to(with_bandwidth(offer, session=lines + "\r\n").sdp)
    assert bitrate_limits(side) == [(None, limit)] * 2


def test_the_peers_bandwidth_follows_each_completed_negotiation():
    a, b = in_call()
    b.set_remote_description(describe(a))
    a.set_remote_description(with_bandwidth(describe(b), "b=AS:100\r\n", "b=AS:150\r\n"))
    limited = [(None, 150_000), (100_000, 150_000)]
    assert bitrate_limits(a) == limited
    a.set_remote_description(offer := describe(b))
    assert bitrate_limits(a) == limited
    a.set_remote_description(ROLLBACK)
    assert bitrate_limits(a) == limited
    a.set_remote_description(offer)
    describe(a)
    assert bitrate_limits(a) == [(None, None)] * 2


def test_extension_ids_go_past_the_one_byte_form():
    uris = [f"urn:example:{n}" for n in range(20)]
    a, b = in_call(header_extensions=uris)
    audio, ids = (plan.extensions for plan in a.plan.media)
    assert ids == b.plan.media[1].extensions
    assert sorted([*ids.values(), audio[LEVEL_URI]]) == [*range(1, 15), *range(16, 27)]
    assert a.plan.media[1].two_byte_extensions


def test_an_answer_under_other_payload_types_is_followed():
    a, b = new(codecs=[VP8], feedback=[]), new(codecs=[VP8])
    a.add_track("video", [])
    b.set_remote_description(describe(a))
    a.set_remote_description(edited(describe(b), r"(?<=SAVPF )96|(?<=rtpmap:)96", "100"))
    (plan,) = a.plan.media
    assert [each.payload_type for each in plan.send_formats] == [100]
    assert [each.payload_type for each in plan.receive_formats] == [96, 100]


@pytest.mark.parametrize("name", ["chromium-offer-simulcast", "firefox-offer-simulcast"])
def test_simulcast_is_received_and_kept_until_the_peer_changes(name):
    side, answer = answer_to(sample(name))
    assert side.plan.media[0].rids == ("q", "h", "f")
    assert RID_URI in side.plan.media[0].extensions
    assert values(answer, "simulcast") == values(side.create_offer(), "simulcast") == {"recv q;h;f"}
    side.end_session()
    side.restart_ice()
    assert not values(side.create_offer(), "rid")


def test_a_cameras_own_number_and_profile_are_followed():
    a, b = new(codecs=[H264]), new()
    a.add_transceiver("video", "recvonly", [])
    b.add_track("video", [])
    b.set_remote_description(describe(a))
    answer = edited(describe(b), *renumbered(96, 120))
    a.set_remote_description(edited(answer, "42e01f", "640028"))
    formats = {entry.payload_type: entry.codec for entry in a.plan.media[0].receive_formats}
    assert formats[120].parameters["profile-level-id"] == "640028"


def test_a_direction_takes_effect_when_it_is_negotiated():
    a, b = in_call()
    a.set_direction(a.transceivers[0], "recvonly")
    assert a.negotiation_needed
    assert a.plan.media[0].sending
    exchange(a, b)
    assert [side.transceivers[0].current_direction for side in (a, b)] == ["recvonly", "sendonly"]
    assert not (a.negotiation_needed or b.negotiation_needed)


def test_sendrecv_in_answer_to_recvonly_is_intersected():
    a, b = new(), new()
    video = a.add_transceiver("video", "recvonly", [])
    b.set_remote_description(describe(a))
    a.set_remote_description(edited(describe(b), "a=inactive", "a=sendrecv"))
    assert (video.current_direction, a.negotiation_needed) == ("recvonly", False)


def test_a_stopped_section_is_rejected_and_then_recycled_under_a_new_mid():
    a, b = in_call()
    ours, theirs = a.transceivers[1], b.transceivers[1]
    a.stop_transceiver(ours)
    assert [each.kind for each in a.plan.media] == ["audio"]
    with pytest.raises(InvalidStateError):
        a.set_direction(ours, "sendrecv")
    assert layout(exchange(a, b)[1]) == ["0", "-1", "2"]
    assert (theirs.current_direction, theirs.mid, len(b.transceivers)) == ("stopped", None, 1)
    b.add_track("audio", [])
    assert layout(exchange(b, a)[1]) == ["0", "3", "2"]


def test_the_tag_is_rejected_for_a_peer_with_a_tls_id_and_its_place_is_not_recycled():
    a, b = in_call()
    a.stop_transceiver(a.transceivers[0])
    exchange(a, b)
    a.add_transceiver("audio", "sendrecv", [])
    assert layout(exchange(a, b)[1]) == ["-0", "1", "2", "3"]
    assert (a.plan.session, a.bundle_mid) == (0, ("1", 1))


def test_the_tag_only_becomes_inactive_for_a_browser():
    offer = SessionDescription("offer", sample("chromium-offer-av-data"))
    side, _ = answer_to(offer.sdp)
    audio, video = side.transceivers
    side.stop_transceiver(audio)
    side.set_remote_description(offer)
    first = sections(describe(side))[0]
    assert (first.rejected, first.direction) == (False, "inactive")
    assert (audio.current_direction, side.transceivers) == ("stopped", (video,))
    assert not side.negotiation_needed


def test_a_remote_offer_takes_a_transceiver_of_add_track_but_not_of_add_transceiver():
    a, b = new(), new()
    a.add_track("video", [])
    explicit, track = b.add_transceiver("video", "sendrecv", []), b.add_track("video", [])
    exchange(a, b)
    assert (explicit.mid, track.mid, b.negotiation_needed) == (None, "0", True)


def test_max_transceivers_bounds_both_sides():
    a, b = new(), new(limits=Limits(max_transceivers=2))
    for side in (a, a, a, b, b):
        side.add_track("audio", [])
    with pytest.raises(InvalidStateError, match="max_transceivers"):
        b.add_track("audio", [])
    before = snapshot(b)
    with pytest.raises(NegotiationError, match="max_transceivers"):
        b.set_remote_description(describe(a))
    assert snapshot(b) == before


@pytest.mark.parametrize("text", ["x\r\na=evil", "x\ny", "x y", "x\u2028y", "x\0", "x\n"])
def test_no_text_of_the_users_can_add_a_line(text):
    for options in (
        {"header_extensions": [text]},
        {"codecs": [Codec(f"video/{text}", 90000)]},
        {"codecs": [attrs.evolve(VP8, parameters={text: "1"})]},
        {"codecs": [attrs.evolve(VP8, parameters={"x": text})]},
        {"codecs": [Codec("video/VP8", text)]},
        {"codecs": [Codec("video/VP8", 90000, channels=text)]},
    ):
        with pytest.raises(ValueError):
            new(**options)
    side = new()
    with pytest.raises(ValueError, match="stream id"):
        side.add_track("audio", [text])
    with pytest.raises(ValueError, match="can't be written"):
        side.set_codec_preferences(side.add_track("video", []), [h264(text)])


def test_parameters_that_change_after_the_check_are_not_written():
    parameters = {"x": "1"}
    side = new(codecs=[attrs.evolve(VP8, parameters=parameters)])
    parameters["x"] = "1\r\na=evil"
    side.add_track("video", [])
    assert "evil" not in side.create_offer().sdp


def test_bad_arguments_name_their_fault():
    side = new(codecs=[VP8])
    video = side.add_track("video", [])
    for call, error, message in (
        (lambda: side.add_track("text", []), ValueError, "kind"),
        (lambda: side.add_track("audio", []), ValueError, "none for audio"),
        (lambda: side.add_track("video", "camera"), TypeError, "sequence"),
        (lambda: side.set_direction(video, "stopped"), ValueError, "direction"),
        (lambda: side.set_codec_preferences(video, [VP9]), ValueError, "not among"),
        (lambda: side.set_codec_preferences(video, ["VP8"]), TypeError, "Codec"),
        (lambda: new(codecs=[Codec("video/rtx", 90000)]), ValueError, "feedback"),
        (lambda: new(codecs=[VP8] * 31), ValueError, "limit of 30"),
    ):
        with pytest.raises(error, match=message):
            call()
    assert side.transceivers == (video,)


def test_flexfec_comes_with_rtx_and_is_no_codec():
    for side in in_call():
        audio, video = side.plan.media
        assert (audio.send_fec_type, audio.receive_fec_types) == (None, ())
        assert video.receive_fec_types == (video.send_fec_type,)
        assert "flexfec-03" not in names(video.send_formats + video.receive_formats)
    a, _ = in_call(feedback=("nack", "pli"))
    assert "flexfec" not in a.local_description.sdp


def test_the_ssrc_of_flexfec_is_announced_only_with_a_new_track_to_a_peer_that_has_it():
    def announced(side):
        video = [each for each in sections(side.local_description) if each.media == "video"]
        return [each.sources[0].fec_ssrc is not None for each in video]

    a, b = in_call()
    assert (announced(a), announced(b)) == ([False], [True])
    a.add_track("video", [])
    exchange(a, b)
    assert announced(a) == [False, True]
    exchange(b, a)
    assert announced(a) == [False, True]


def test_an_ssrc_is_never_given_out_twice_even_across_the_wrap():
    side, ssrcs = new(), []
    side._transceivers._next_ssrc = 2**32 - 40
    for _ in range(10):
        state = side.add_transceiver("video", "sendonly", [], ["a", "b", "c"])
        ssrcs += [ssrc + offset for ssrc in state.layers.values() for offset in range(3)]
        side.stop_transceiver(state)
    assert len(set(ssrcs)) == 90
    assert all(1 < ssrc < 2**32 for ssrc in ssrcs)


def test_no_parity_goes_to_a_peer_that_would_not_know_its_ssrc():
    a = new()
    a.add_track("video", [])
    _, answer = answer_to(describe(a).sdp)
    a.set_remote_description(edited(answer, ";x-any-ssrc=1", ""))
    assert a.plan.media[0].receive_fec_types
    assert a.plan.media[0].send_fec_type is None
