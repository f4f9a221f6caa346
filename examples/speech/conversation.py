"""One call: who speaks when.

Two tasks run side by side. One reads the caller's sound and never waits for a model, so it notices
an interruption at once. The other transcribes each utterance and then answers. An interruption
cancels only the answer. What was transcribed stays in the conversation, so a caller who pauses and
goes on gets one answer to all of it.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

import numpy as np
import trio

from trio_rtc import ClosedError, RemoteTrack, RtpSender, media

from .listening import RATE, Listener, Samples
from .replies import Message, Reply, sentences

APOLOGY = "Sorry, something went wrong."
MAX_UTTERANCES = 8  # that wait to be transcribed, in each call
MAX_MESSAGES = 41  # that are remembered; odd, so that the reply sees the caller's first
MAX_MESSAGE = 10_000  # characters; a longer message loses its beginning

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Agent:
    """What all calls share."""

    transcribe: Callable[[Samples], Awaitable[str]]  # from 16 kHz; "" if there were no words
    reply: Reply
    synthesize: Callable[[str], Awaitable[tuple[Samples, int]]]  # gives the sound and its rate
    pause: float = 0.6  # seconds of quiet that end the caller's turn


async def converse(agent: Agent, track: RemoteTrack, sender: RtpSender, name: str) -> None:
    """Talk with a caller until they hang up. ``name`` marks this call in the log."""
    async with (
        media.open_audio_decoder(track, sample_rate=RATE) as ear,
        media.open_audio_encoder(sender) as voice,
        trio.open_nursery() as nursery,
    ):
        conversation = Conversation(agent, voice, name)
        nursery.start_soon(conversation.respond)
        async for frame in ear:
            conversation.hear(frame.to_ndarray()[0].astype(np.float32) / 32768)
        nursery.cancel_scope.cancel()
        voice.clear()


class Conversation:
    def __init__(self, agent: Agent, voice: media.AudioEncoder, name: str) -> None:
        self._agent = agent
        self._voice = voice
        self._name = name
        self._listener = Listener(agent.pause)
        self._heard, self._utterances = trio.open_memory_channel[Samples](MAX_UTTERANCES)
        self._messages: deque[Message] = deque(maxlen=MAX_MESSAGES)
        self._unanswered = False
        self._answering = trio.CancelScope()

    def hear(self, frame: Samples) -> None:
        was_speaking = self._listener.speaking
        utterance = self._listener.hear(frame)
        if self._listener.speaking and not was_speaking:
            self._answering.cancel()
            self._voice.clear()
        if utterance is not None:
            try:
                self._heard.send_nowait(utterance)
            except trio.WouldBlock:
                log.warning("%s: dropped an utterance, as transcription is behind", self._name)

    async def respond(self) -> None:
        async for utterance in self._utterances:
            try:
                await self._take_turn(utterance)
            except* Exception:
                log.exception("%s: the turn failed", self._name)
                await self._apologize()

    async def _take_turn(self, utterance: Samples) -> None:
        if text := await self._agent.transcribe(utterance):
            self._note("user", text)
        if self._unanswered and self._may_speak():
            messages = [message.copy() for message in self._messages]
            with trio.CancelScope() as self._answering:
                async with aclosing(sentences(self._agent.reply, messages)) as reply:
                    async for sentence in reply:
                        await self._say(sentence)
                self._unanswered = False

    async def _apologize(self) -> None:
        if not self._may_speak():
            return
        self._unanswered = False  # Words that made a model fail would do so again.
        try:
            with trio.CancelScope() as self._answering:
                await self._say(APOLOGY)
        except* Exception:
            log.exception("%s: the apology failed", self._name)

    def _may_speak(self) -> bool:
        return not self._listener.speaking and not self._heard.statistics().current_buffer_used

    async def _say(self, sentence: str) -> None:
        """Synthesize a sentence while the last one plays, and note it only when it begins."""
        samples, rate = await self._agent.synthesize(sentence)
        try:
            await self._voice.wait_played()
            self._note("assistant", sentence)
            await self._voice.send_pcm(samples, sample_rate=rate)
        except ClosedError:
            self._answering.cancel()  # The caller has hung up.

    def _note(self, role: Literal["user", "assistant"], text: str) -> None:
        log.info("%s, %s: %s", self._name, role, text)
        last = self._messages[-1] if self._messages else None
        if last and last["role"] == role and (role == "assistant" or self._unanswered):
            text = f"{self._messages.pop()['content']} {text}"
        self._messages.append({"role": role, "content": text[-MAX_MESSAGE:]})
        self._unanswered = role == "user"
