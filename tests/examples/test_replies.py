"""How the speech agent turns a reply into sentences."""

import re

import pytest

from examples.speech.replies import LONGEST_SENTENCE, default_reply, sentences


async def split(*pieces):
    async def reply(messages):
        for piece in pieces:
            yield piece

    return [sentence async for sentence in sentences(reply, [])]


@pytest.mark.parametrize(
    "expected",
    [
        ["Hello there.", "How are you?", "Fine!", "No full stop"],
        ["Dr. J. Smith owes 3.14 euros, e.g. for tea.", "Pay 5.", "Thanks."],
    ],
)
async def test_sentences_are_the_same_however_the_text_is_cut(expected):
    text = " ".join(expected)
    assert await split(text) == expected
    assert await split(*re.findall(r"\s*(?:e\.g|\w+|\S)", text)) == expected


async def test_a_line_is_a_sentence_and_punctuation_alone_is_not():
    assert await split('Milk\n\n---\n"Eggs." ', "...") == ["Milk", '"Eggs."']


@pytest.mark.parametrize("text", ["words " * 200, "x" * 1000])
async def test_endless_text_is_cut_and_none_is_lost(text):
    found = await split(text)
    assert max(map(len, found)) <= LONGEST_SENTENCE
    assert (" " if " " in text else "").join(found) == text.strip()


@pytest.mark.parametrize(
    ("heard", "pattern"),
    [
        ("What time is it?", r"It is \d\d?:\d\d [AP]M\."),
        ("What day is it?", r"It is \w+day, \w+ \d\d?\."),
        ("Good morning.", r".* You said: Good morning\."),
    ],
)
async def test_the_default_reply(heard, pattern):
    assert re.fullmatch(pattern, await default_reply([{"role": "user", "content": heard}]))
