"""The speech agent's turn-taking, over calls in virtual time and with stand-in models."""

from contextlib import asynccontextmanager

import numpy as np
import pytest
import trio

from examples.speech import conversation
from examples.speech.conversation import APOLOGY, Agent, converse
from tests.lab.caller import RATE, open_caller, say
from tests.lab.peers import open_pair
from trio_rtc.testing import connect

from .sounds import hiss, recognize, silence, speech

pytestmark = pytest.mark.slow

TRANSCRIBING, SYNTHESIZING = 0.4, 0.2  # seconds


class Models:
    """They take time and can't be cancelled, like threads. The reply repeats the caller."""

    def __init__(self):
        self.asked = []
        self.failing = None

    async def work(self, model, text, seconds):
        await trio.lowlevel.checkpoint()
        with trio.CancelScope(shield=True):
            await trio.sleep(seconds)
        if model == self.failing and "boom" in text:
            raise RuntimeError(f"{model} broke")

    async def transcribe(self, samples):
        await self.work("transcribe", text := recognize(samples), TRANSCRIBING)
        return text

    async def reply(self, messages):
        self.asked.append([(message["role"], message["content"]) for message in messages])
        await self.work("reply", messages[-1]["content"], 0)
        return messages[-1]["content"]

    async def synthesize(self, sentence):
        await self.work("synthesize", sentence, SYNTHESIZING)
        return speech("three three" if sentence == APOLOGY else sentence.rstrip(".")), RATE


@pytest.fixture
def models():
    return Models()


@pytest.fixture
def open_call(net, models, monkeypatch):
    async def run_in_line(function, *args, **_):  # or virtual time would run on without it
        await trio.lowlevel.checkpoint()
        return function(*args)

    monkeypatch.setattr(trio.to_thread, "run_sync", run_in_line)

    @asynccontextmanager
    async def open_call(**replaced):
        parts = {name: getattr(models, name) for name in ("transcribe", "reply", "synthesize")}
        agent = Agent(**parts | replaced)
        async with open_pair(net) as pair, trio.open_nursery() as nursery:
            microphone, voice = pair.a.add_track("audio"), pair.b.add_track("audio")
            await connect(pair.a, pair.b)
            nursery.start_soon(converse, agent, await pair.b.accept_track(), voice, "call")
            async with open_caller(pair.a, microphone) as caller:
                yield caller
            await pair.a.aclose()
            nursery.cancel_scope.deadline = trio.current_time() + 1
        assert not nursery.cancel_scope.cancelled_caught, "the agent outlived its call"

    return open_call


async def ask(caller, microphone, words):
    ended = await say(microphone, speech(words))
    return recognize(await caller.wait_for_answer(ended, quiet=0.6))


async def test_each_turn_is_answered_promptly_and_remembered(open_call, models):
    async with open_call() as caller, caller.open_microphone() as microphone:
        ended = await say(microphone, speech("one two"))
        assert recognize(await caller.wait_for_answer(quiet=0.6)) == "one two"
        beyond_models = caller.sounds()[0] - ended - TRANSCRIBING - SYNTHESIZING
        assert Agent.pause < beyond_models < Agent.pause + 0.25
        assert await ask(caller, microphone, "three") == "three"
    assert models.asked[-1] == [("user", "one two"), ("assistant", "one two"), ("user", "three")]


async def test_a_caller_who_stops_sending_is_answered(open_call):
    async with open_call() as caller:
        async with caller.open_microphone() as microphone:
            await say(microphone, speech("one two"))
        assert recognize(await caller.wait_for_answer(quiet=0.6)) == "one two"


async def test_steady_noise_neither_holds_the_turn_nor_interrupts(open_call):
    sound = np.concatenate([silence(1), speech("one two three one"), silence(3)])
    async with open_call() as caller, caller.open_microphone() as microphone:
        await say(microphone, sound + hiss(5, 0.04))
        assert recognize(caller.recording()) == "one two three one"


@pytest.mark.parametrize("pause", [0.3, 0.7, 0.95], ids=["listening", "transcribing", "answering"])
async def test_a_caller_who_pauses_and_goes_on_gets_one_answer_to_it_all(open_call, models, pause):
    async with open_call() as caller, caller.open_microphone() as microphone:
        await say(microphone, np.concatenate([speech("one"), silence(pause), speech("two three")]))
        assert recognize(await caller.wait_for_answer(quiet=1)) == "one two three"
    assert models.asked[-1] == [("user", "one two three")]
    assert len(models.asked) == (2 if pause > 0.9 else 1)


async def test_a_cough_gets_no_answer_and_costs_none(open_call, models):
    async with open_call() as caller, caller.open_microphone() as microphone:
        await say(microphone, np.concatenate([speech("cough"), silence(1.5)]))
        assert models.asked == []
        await say(microphone, np.concatenate([speech("one"), silence(0.8), speech("cough")]))
        assert recognize(await caller.wait_for_answer(quiet=0.6)) == "one"


async def test_the_first_sentence_plays_before_the_reply_is_complete(open_call):
    heard_first = trio.Event()

    async def reply(messages):
        yield "one tw"
        yield "o."
        await heard_first.wait()
        yield "three"

    async with open_call(reply=reply) as caller, caller.open_microphone() as microphone:
        assert await ask(caller, microphone, "one") == "one two"
        heard_first.set()
        assert recognize(await caller.wait_for_answer(trio.current_time(), quiet=0.6)) == "three"


@pytest.mark.parametrize("sentences", [1, 100], ids=["reply-ended", "reply-running"])
async def test_talking_over_the_agent_stops_it(open_call, models, sentences):
    closed = trio.Event()

    async def reply(messages):
        if len(messages) > 1:
            yield await models.reply(messages)
            return
        try:
            yield "one " * 11 + "one."
            for _ in range(sentences - 1):
                yield "three."
        finally:
            closed.set()

    async with open_call(reply=reply) as caller, caller.open_microphone() as microphone:
        await say(microphone, speech("one"))
        await caller.wait_for_sound()
        began = trio.current_time()
        ended = await say(microphone, speech("two two two two"))
        assert began < caller.sounds()[-1] < began + 0.35
        assert closed.is_set()
        assert recognize(await caller.wait_for_answer(ended, quiet=0.6)) == "two two two two"
    # The agent remembers only the sentence that the caller began to hear.
    assert models.asked[0][1] == ("assistant", "one " * 11 + "one.")


async def test_a_reply_that_hangs_ends_when_the_caller_speaks(open_call):
    async def reply(messages):
        if messages[-1]["content"] == "one":
            await trio.sleep_forever()
        return messages[-1]["content"]

    async with open_call(reply=reply) as caller, caller.open_microphone() as microphone:
        await say(microphone, np.concatenate([speech("one"), silence(2)]))
        assert await ask(caller, microphone, "two") == "one two"


@pytest.mark.parametrize("failing", ["transcribe", "reply", "synthesize"])
async def test_an_error_in_a_model_ends_that_turn_only(open_call, models, caplog, failing):
    models.failing = failing
    async with open_call() as caller, caller.open_microphone() as microphone:
        assert await ask(caller, microphone, "boom") == "three three"  # the apology
        assert await ask(caller, microphone, "one") == "one"
    assert f"{failing} broke" in caplog.text


async def test_a_synthesizer_that_cannot_even_apologize_ends_that_turn_only(open_call, models):
    failures = [OSError(), OSError()]

    async def synthesize(sentence):
        if failures:
            raise failures.pop()
        return await models.synthesize(sentence)

    async with open_call(synthesize=synthesize) as caller, caller.open_microphone() as microphone:
        await say(microphone, np.concatenate([speech("boom"), silence(1.5)]))
        assert not failures
        assert await ask(caller, microphone, "one") == "one"


async def test_a_reply_that_is_not_text_is_an_error(open_call, caplog):
    async def reply(messages):
        return None

    async with open_call(reply=reply) as caller, caller.open_microphone() as microphone:
        assert await ask(caller, microphone, "one") == "three three"
    assert "TypeError" in caplog.text


async def test_hanging_up_during_an_answer_is_no_error(open_call, caplog):
    async def reply(messages):
        return "one two three. " * 100

    async with open_call(reply=reply) as caller, caller.open_microphone() as microphone:
        await say(microphone, speech("one"))
        await caller.wait_for_sound()
    assert caplog.text == ""


async def test_calls_do_not_mix_or_wait_for_each_other(open_call, models):
    async def call(words):
        async with open_call() as caller, caller.open_microphone() as microphone:
            answers[words] = await ask(caller, microphone, words)

    answers, models.failing = {}, "reply"
    with trio.fail_after(4):
        async with trio.open_nursery() as nursery:
            for words in ("one", "two", "boom"):
                nursery.start_soon(call, words)
    assert answers == {"one": "one", "two": "two", "boom": "three three"}


async def test_a_transcriber_that_is_behind_drops_the_excess(
    open_call, models, monkeypatch, caplog
):
    monkeypatch.setattr(conversation, "MAX_UTTERANCES", 1)
    free = trio.Event()

    async def transcribe(samples):
        await free.wait()
        return recognize(samples)

    async with open_call(transcribe=transcribe) as caller, caller.open_microphone() as microphone:
        for word in ("one", "two", "three"):
            await say(microphone, np.concatenate([speech(word), silence(0.8)]))
        free.set()
        assert recognize(await caller.wait_for_answer(quiet=0.6)) == "one two"
    assert caplog.text.count("dropped an utterance") == 1


async def test_old_turns_are_forgotten(open_call, models, monkeypatch):
    monkeypatch.setattr(conversation, "MAX_MESSAGES", 3)
    async with open_call() as caller, caller.open_microphone() as microphone:
        for word in ("one", "two", "three"):
            await ask(caller, microphone, word)
    assert models.asked[-1] == [("user", "two"), ("assistant", "two"), ("user", "three")]
