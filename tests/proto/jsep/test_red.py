"""RED and the audio level in offers and answers."""

import attrs
import pytest

from tests.proto.sdp.samples import sample
from trio_rtc import DEFAULT_CODECS, Codec, NegotiationError
from trio_rtc._model.plan import AUDIO_LEVEL_URI

from .sides import answer_to, describe, edited, exchange, in_call, names, new, sections

RED = Codec("audio/red", 48000, channels=2)
OPUS, _, PCMU = DEFAULT_CODECS[:3]
CHROMIUM = sample("chromium-offer-av-data")
RED_FIRST = CHROMIUM.replace("SAVPF 111 63", "SAVPF 63 111")


def listed(description):
    """RED and Opus in their order, having checked that the one names the other."""
    formats = sections(description)[0].formats
    found = dict(zip(names(formats), formats, strict=True))
    if "red" in found:
        number = found["opus"].payload_type
        assert found["red"].codec.parameters == {f"{number}/{number}": ""}
    return [name for name in found if name in ("red", "opus")]


def test_both_come_by_default_and_red_is_not_a_codec():
    a, b = in_call()
    assert listed(a.local_description) == listed(b.local_description) == ["opus", "red"]
    for audio, video in (a.plan.media, b.plan.media):
        assert audio.receive_red_types == (audio.send_red_type,) != (None,)
        assert not audio.red_first
        assert "red" not in names(audio.send_formats + audio.receive_formats)
        assert AUDIO_LEVEL_URI in audio.extensions.keys() - video.extensions.keys()


@pytest.mark.parametrize(
    ("offer", "codecs", "order", "asked"),
    [
        (CHROMIUM, DEFAULT_CODECS, ["opus", "red"], False),
        (RED_FIRST, DEFAULT_CODECS, ["red", "opus"], True),
        (CHROMIUM, (RED, *DEFAULT_CODECS), ["red", "opus"], False),
        (CHROMIUM, (*DEFAULT_CODECS, RED), ["opus", "red"], False),
    ],
    ids=["neither asks", "the peer asks", "we ask", "we only list it"],
)
def test_an_answer_and_a_later_offer_keep_the_peers_numbers(offer, codecs, order, asked):
    side, answer = answer_to(offer, codecs=codecs)
    plan = side.plan.media[0]
    assert (plan.send_red_type, plan.red_first) == (63, asked)
    assert names(plan.send_formats)[0] == "opus"
    for description in (answer, describe(side)):
        assert listed(description) == order
        assert "a=fmtp:63 111/111\r\n" in description.sdp


@pytest.mark.parametrize(
    "offer",
    [
        sample("firefox-offer-av-data"),
        CHROMIUM.replace("111/111", "0/0"),
        CHROMIUM.replace("111/111", "111/0"),
        CHROMIUM.replace("a=fmtp:63 111/111", "a=fmtp:64 x"),
    ],
    ids=["absent", "for PCMU", "mixed", "unstated"],
)
def test_red_that_is_not_for_opus_is_declined(offer):
    side, answer = answer_to(offer)
    assert listed(answer) == ["opus"]
    assert side.plan.media[0].send_red_type is None


def test_there_is_no_red_without_opus():
    assert listed(answer_to(CHROMIUM, codecs=[PCMU])[1]) == []
    a, b = in_call()
    a.set_codec_preferences(a.transceivers[0], [RED, PCMU])
    assert [listed(each) for each in exchange(a, b)] == [[], []]
    with pytest.raises(ValueError, match="no codec for audio"):
        a.set_codec_preferences(a.transceivers[0], [RED])


def test_an_answer_with_red_alone_has_no_codec():
    a, b = new(codecs=[OPUS]), new()
    a.add_track("audio", [])
    b.set_remote_description(describe(a))
    with pytest.raises(NegotiationError, match="none of the codecs"):
        a.set_remote_description(edited(describe(b), "SAVPF 96 97", "SAVPF 97"))


def test_preferences_ask_for_red_and_take_that_back():
    a, b = in_call()
    for preferences, order in [([RED, OPUS], ["red", "opus"]), ([OPUS, RED], ["opus", "red"])]:
        a.set_codec_preferences(a.transceivers[0], preferences)
        assert [listed(each) for each in exchange(a, b)] == [order, order]
        assert b.plan.media[0].red_first == (order[0] == "red")


def test_red_with_parameters_is_an_ordinary_codec():
    raw = attrs.evolve(RED, parameters={"111/111": ""})
    side, answer = answer_to(RED_FIRST, codecs=[OPUS, raw])
    plan = side.plan.media[0]
    assert listed(answer) == names(plan.send_formats) == ["red", "opus"]
    assert (plan.send_red_type, plan.receive_red_types) == (None, ())
