"""How the speech agent finds utterances."""

import numpy as np
import pytest

from examples.speech.listening import FRAME, RATE, Listener

from .sounds import hiss, hum, recognize, silence, speech


def utterances(*parts, noise=None, level=0):
    """Each utterance, with the time at which it was returned."""
    sound = np.concatenate(parts)
    if noise:
        sound = sound + noise(len(sound) / RATE, level)
    listener, found = Listener(pause=0.6), []
    for end in range(FRAME, len(sound) + 1, FRAME):
        if (utterance := listener.hear(sound[end - FRAME : end])) is not None:
            found.append((utterance, end / RATE))
    assert not listener.speaking
    return found


@pytest.mark.parametrize(("noise", "level"), [(None, 0), (hiss, 0.003), (hiss, 0.05), (hum, 0.1)])
def test_an_utterance_is_whole_and_ends_after_the_pause(noise, level):
    parts = silence(2), speech("one two"), silence(0.3), speech("three"), silence(3)
    [(utterance, time)] = utterances(*parts, noise=noise, level=level)
    assert recognize(utterance) == "one two three"
    assert time == pytest.approx(3.05 + 0.6, abs=0.1)
    assert 1.5 < time - len(utterance) / RATE < 1.9  # it begins before the first word


def test_speech_from_the_first_frame_is_heard():
    [(utterance, _)] = utterances(speech("one two"), silence(1))
    assert recognize(utterance) == "one two"


def test_a_quiet_caller_is_heard():
    parts = silence(1), speech("one two", level=0.02), silence(1)
    [(utterance, _)] = utterances(*parts, noise=hiss, level=0.001)
    assert recognize(15 * utterance) == "one two"


@pytest.mark.parametrize("noise", [hiss, hum])
def test_steady_noise_is_not_speech_even_after_a_mute(noise):
    assert utterances(silence(1), noise(10, 0.1), silence(5), noise(5, 0.1)) == []


def test_a_click_is_not_speech():
    assert utterances(silence(1), hiss(0.04, 0.3), silence(1), noise=hiss, level=0.003) == []


def test_a_fan_that_starts_holds_the_turn_for_seconds_only():
    [(_, time)] = utterances(hiss(4, 0.003), hiss(15, 0.1))
    assert time < 4 + 3.5


@pytest.mark.parametrize("gap", [0, 0.2])
def test_a_long_speech_comes_in_parts_that_whisper_can_take(gap):
    phrase = np.concatenate([speech("one two three"), silence(gap)])
    parts = [part for part, _ in utterances(*[phrase] * 70, silence(1))]
    assert len(parts) > 2
    assert max(map(len, parts)) <= 25 * RATE
    assert recognize(np.concatenate(parts)).split() == ["one", "two", "three"] * 70
    if gap:  # no word is cut in two
        assert all(np.abs(part[-FRAME:]).max() < 0.01 for part in parts)
