"""What the agent says: the form of a reply function, a default one, and its text in sentences."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from datetime import datetime
from typing import Literal, TypedDict


class Message(TypedDict):
    """One side's turn, in the form that most chat models take."""

    role: Literal["user", "assistant"]
    content: str


# It is given the conversation, which ends with the caller's words. It returns the text to speak,
# or yields it in pieces of any size.
Reply = Callable[[list[Message]], Awaitable[str] | AsyncGenerator[str, None]]

LONGEST_SENTENCE = 300  # characters; this bounds each job of the synthesizer
SENTENCE_END = re.compile(
    r"""
    (?<!\b[A-Z]) (?<!\b[DM]r) (?<!\bMs) (?<!\bMrs) (?<!\.\w)  # not "J.", "Dr." or "e.g."
    [.!?]+ ["')]* (?: \s | (?<!\d\.) \Z )                     # "3." may yet become "3.14"
    | \n
    """,
    re.VERBOSE,
)


async def default_reply(messages: list[Message]) -> str:  # noqa: ASYNC124
    """Tell the time or the date, or else repeat what was heard."""
    heard = messages[-1]["content"]
    now = datetime.now()
    if re.search(r"\b(what|the) time\b", heard, re.IGNORECASE):
        return f"It is {now.hour % 12 or 12}:{now:%M %p}."
    if re.search(r"\b(what day|the date)\b", heard, re.IGNORECASE):
        return f"It is {now:%A, %B} {now.day}."
    return f"I heard you. You said: {heard}"


async def sentences(reply: Reply, messages: list[Message]) -> AsyncGenerator[str, None]:
    """Call ``reply``, and yield each sentence as soon as it is whole."""
    text = ""
    async with aclosing(_pieces(reply, messages)) as pieces:
        async for piece in pieces:
            text += piece
            while end := _end_of_sentence(text):
                sentence, text = text[:end].strip(), text[end:]
                if _has_words(sentence):
                    yield sentence  # noqa: ASYNC119 (our caller uses aclosing)
    if _has_words(text):
        yield text.strip()


async def _pieces(reply: Reply, messages: list[Message]) -> AsyncGenerator[str, None]:
    result = reply(messages)
    if isinstance(result, AsyncGenerator):
        async with aclosing(result):
            async for piece in result:
                yield piece  # noqa: ASYNC119
    else:
        yield await result


def _end_of_sentence(text: str) -> int:
    """The length of the first sentence, or 0 if more of it may come."""
    if match := SENTENCE_END.search(text, 0, LONGEST_SENTENCE):
        return match.end()
    if len(text) > LONGEST_SENTENCE:
        return text.rfind(" ", 0, LONGEST_SENTENCE) + 1 or LONGEST_SENTENCE
    return 0


def _has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)
