"""Reading and writing SDP."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc import Codec, IceCredentials, NegotiationError
from trio_rtc._model.plan import Format, RemoteSource
from trio_rtc._proto.sdp import Extension, Sdp, Section, Transport, parse, serialize

from .samples import CAPTURED, PASTED, damaged, sample


def test_chromiums_video_section_is_read_whole():
    video = parse(sample("chromium-offer-av-data")).sections[1]
    assert (video.mid, video.direction, video.rtcp_mux) == ("1", "sendrecv", True)
    assert video.transport.credentials == IceCredentials("ZlAB", "VnQ6IEy0Y5n4dyZIChRg11Bm")
    everything = frozenset({"nack", "pli", "fir", "remb", "twcc", "rtx"})
    assert video.formats[0] == Format(96, Codec("video/VP8", 90000), 97, everything)
    assert video.formats[1].codec.parameters["profile-level-id"] == "42001f"
    assert Extension(4, "urn:ietf:params:rtp-hdrext:sdes:mid") in video.extensions
    assert video.sources == (RemoteSource(1332595873, 1959140734),)
    assert video.stream_ids == ("113aacad-477d-4ad9-a9b1-519e5a9b511d",)
    assert [candidate.port for candidate in video.candidates] == [44265, 9]


def test_firefoxs_session_level_fingerprint_and_extension_directions():
    audio, _, data = parse(sample("firefox-offer-av-data")).sections
    assert data.transport.fingerprints[0].startswith("sha-256 7F:2D:F3")
    assert audio.extensions[1].direction == "recvonly"
    assert audio.formats[-1].codec.parameters == {"0-15": ""}
    assert (data.sctp_port, data.max_message_size) == (5000, 1073741823)


def test_gstreamers_stream_id_is_an_attribute_of_its_source():
    video = parse(sample("gstreamer-offer-bundle-max-bundle")).sections[1]
    assert (video.port, video.rejected) == (0, False)
    assert video.track_id == "webrtctransceiver3"
    assert video.stream_ids == ("user2899585404@host-7e341b4f",)


@pytest.mark.parametrize("name", ["chromium-offer-simulcast", "firefox-offer-simulcast"])
def test_simulcast_rids(name):
    assert parse(sample(name)).sections[0].send_rids == ("q", "h", "f")


def test_paused_alternative_and_undeclared_rids():
    text = sample("chromium-offer-simulcast").replace("send q;h;f", "send ~q,h;x;f")
    assert parse(text).sections[0].send_rids == ("q", "f")


@pytest.mark.parametrize("variant", PASTED)
@pytest.mark.parametrize("name", ["chromium-offer-av-data", "firefox-offer-av-data"])
def test_pasted_text_reads_as_the_clean_text(name, variant):
    assert parse(PASTED[variant](sample(name))) == parse(sample(name))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("v=0", "<html>", "line 1 .*not SDP"),
        ("s=-", "hello", r"line 3 \('hello'\): expected a letter"),
        ("audio 9 ", "audio x ", "line 6 .*port must be a number"),
        (" UDP/TLS/RTP/SAVPF 111", "", "line 6 .*a protocol and formats"),
        ("SAVPF 111", "SAVPF", "line 6 .*no formats"),
        ("a=mid:0", "a=mid:a b", "line 8 .*a mid"),
        (":61:86", "", "line 11 .*has 32 bytes"),
        ("0B:30", "0B-30", "line 11 .*such as AB:CD"),
        ("sha-256", "md5", "line 11 .*must be one of"),
        ("actpass", "holdconn", "line 12 .*actpass, active or passive"),
        ("opus/48000/2", "opus", "line 15 .*such as VP8/90000"),
        ("rtpmap:111", "rtpmap:128", "line 15 .*up to 127"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(old, new, message):
    with pytest.raises(NegotiationError, match=message):
        parse(sample("empty-fmtp").replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [(" \n", "empty"), (r"v=0\r\no=- 1", "still escaped"), ("v=0 o=- 1 1", "line ends were lost")],
)
def test_text_that_was_mangled_in_transit_is_explained(text, message):
    with pytest.raises(NegotiationError, match=message):
        parse(text)


def test_a_refusal_does_not_quote_the_password():
    with pytest.raises(NegotiationError, match="ice-pwd") as caught:
        parse(sample("empty-fmtp").replace("m3Xc9Lw2", "m3Xc9Lw2 "))
    assert "m3Xc9Lw2" not in str(caught.value)


@pytest.mark.parametrize("name", ["rtpmap", "mid", "tls-id", "setup", "fingerprint", "ice-pwd"])
def test_an_attribute_with_no_value_is_absent(name):
    clean = sample("chromium-offer-av-data")
    padded = clean.replace("c=IN", f"a={name}:\r\na=max-message-size:\r\nc=IN")
    assert parse(padded) == parse(clean)


@pytest.mark.parametrize("bad", ["red", "red/0", "red/48000/2;"])
def test_a_bad_rtpmap_costs_only_its_codec(bad):
    clean = sample("chromium-offer-av-data")
    without = parse(clean.replace("a=rtpmap:63 red/48000/2", ""))
    assert parse(clean.replace("red/48000/2", bad)) == without != parse(clean)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("v=0", "v=1"),
        ("a=mid:1", "a=mid:video\r\na=mid:1"),
        ("a=ice-ufrag:", "a=ice-ufrag:stale\r\na=ice-ufrag:"),
        ("a=sendrecv", "a=inactive\r\na=sendrecv"),
        ("a=fingerprint:", "a=fingerprint:sha-1 AA\r\na=fingerprint:"),
        ("a=setup:", "a=setup "),
        ("VP8/90000", "VP8/9000"),
        ("VP8/90000", "VP8/90000 camera"),
    ],
)
def test_odd_lines_are_read_as_chromium_reads_them(old, new):
    clean = sample("chromium-offer-av-data")
    assert old in clean and parse(clean.replace(old, new)) == parse(clean)


def test_a_section_with_only_bad_codecs_costs_no_other_section():
    text = sample("chromium-offer-av-data").replace("/90000", "")
    audio, video, _ = parse(text).sections
    assert audio.formats and not video.formats


@pytest.mark.parametrize("size", ["-1", "lots", "1e6"])
def test_a_bad_message_size_is_absent(size):
    (data,) = parse(sample("mixed-sctp-syntax") + f"a=max-message-size:{size}").sections
    assert data.max_message_size is None


def test_candidates_at_session_level_are_inherited():
    candidate = "a=candidate:1 1 udp 1 192.0.2.1 7 typ host\r\n"
    (audio,) = parse(sample("empty-fmtp").replace("m=audio", candidate + "m=audio")).sections
    assert [each.port for each in audio.candidates] == [7]


def test_a_description_on_one_line_is_quoted_from_its_start():
    with pytest.raises(NegotiationError, match=r"line 1 \('v=0 o=.*line ends were lost"):
        parse(" ".join(sample("empty-fmtp").split()))


def test_a_bad_hint_is_skipped_and_cannot_forge_a_log_line(caplog):
    caplog.set_level(logging.INFO, "trio_rtc.sdp")
    junk = "a=candidate:x\x0b\x85\u2028FORGED\r\na=extmap:one\r\na=ssrc:x\r\na=fmtp:\r\n"
    assert parse(sample("empty-fmtp") + junk) == parse(sample("empty-fmtp"))
    assert len(caplog.messages) == 4
    assert all(len(message.splitlines()) == 1 for message in caplog.messages)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("x" * 4 * 1024 * 1024, "the limit is 4194304"),
        ("\n" * 100_000, "over 100000 lines"),
        ("m=text 0 x y\n" * 1024, "over 1024 sections"),
        ("".join(f"a=fingerprint:sha-1 {'00:' * 19}{n:02x}\n" for n in range(16)), "over 16"),
    ],
    ids=["size", "lines", "sections", "fingerprints"],
)
def test_past_a_limit_the_description_is_refused(extra, message):
    with pytest.raises(NegotiationError, match=message):
        parse(sample("empty-fmtp") + extra)


def test_surplus_candidates_sources_and_parameters_are_ignored():
    lines = "a=candidate:1 1 udp 1 192.0.2.1 {0} typ host\na=ssrc:{0} cname:x\na=fmtp:111 p{0}=1\n"
    (audio,) = parse(sample("empty-fmtp") + "".join(map(lines.format, range(300)))).sections
    assert (len(audio.candidates), len(audio.sources)) == (256, 64)
    assert len(audio.formats[0].codec.parameters) == 64


@pytest.mark.parametrize("name", CAPTURED)
def test_a_captured_description_survives_a_round_trip(name):
    first = parse(sample(name))
    assert parse(serialize(first)) == first


words = st.text("abcXYZ019", min_size=1, max_size=8)
directions = st.sampled_from(["sendrecv", "sendonly", "recvonly", "inactive"])


@st.composite
def video_sections(draw):
    formats = []
    for number in draw(st.lists(st.integers(0, 63), min_size=1, max_size=4, unique=True)):
        feedback = draw(st.frozensets(st.sampled_from(["nack", "pli", "fir", "twcc", "rtx"])))
        parameters = draw(st.dictionaries(words.map(str.lower), words, max_size=3))
        codec = Codec(f"video/{draw(words)}", draw(st.integers(1, 90000)), parameters=parameters)
        formats.append(Format(number, codec, number + 64 if "rtx" in feedback else None, feedback))
    numbers = [n for each in formats for n in (each.payload_type, each.rtx_payload_type)]
    uris = draw(st.dictionaries(st.integers(1, 255), words, max_size=3))
    distinct_words = st.lists(words, max_size=3, unique=True).map(tuple)
    return Section(
        media="video",
        protocol="RTP/SAVPF",
        format_names=tuple(str(number) for number in numbers if number is not None),
        mid=draw(words),
        transport=Transport(credentials=IceCredentials(draw(words), draw(words))),
        direction=draw(directions),
        formats=tuple(formats),
        extensions=tuple(Extension(n, uri, draw(directions)) for n, uri in uris.items()),
        track_id=draw(words),
        stream_ids=draw(distinct_words),
        sources=(RemoteSource(draw(st.integers(2, 2**32 - 1)), draw(st.none() | st.just(1))),),
        send_rids=draw(distinct_words),
        receive_rids=draw(distinct_words),
    )


@pytest.mark.slow
@given(st.lists(video_sections(), max_size=2), st.booleans())
def test_what_is_written_is_read_back(sections, lite):
    sdp = Sdp(sections=tuple(sections), ice_lite=lite)
    assert parse(serialize(sdp)) == sdp


@given(st.text() | damaged(sample("firefox-offer-max-bundle")))
def test_any_text_gives_a_description_or_our_error(text):
    try:
        assert isinstance(parse(text), Sdp)
    except NegotiationError as error:
        assert len(str(error).splitlines()) == 1
