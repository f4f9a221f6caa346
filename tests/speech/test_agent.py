"""The speech agent with its real models, run as a program and spoken to over a call."""

import json
import re
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import av
import numpy as np
import pytest
import trio

from tests.interop.web import EXAMPLES, open_server
from tests.lab.caller import AUDIBLE, RATE, open_caller, say
from trio_rtc import open_peer_connection
from trio_rtc.whip import open_session

from .download import AGENT_VOICE, CALLER_VOICE, WHISPER

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("namespace")]

PROGRAM = EXAMPLES / "speech_agent.py"

STORYTELLER = """
async def reply(messages):
    heard = messages[-1]["content"].lower()
    if "story" in heard:
        for _ in range(100):
            yield "Once upon a time a king lived in a castle by the sea. "
    elif "mistake" in heard:
        raise RuntimeError("the reply broke")
    else:
        yield "Very well. I will be quiet now."
"""


def downloaded(repository, file):
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, file)
    assert path, "run `python -m tests.speech.download` first"
    return Path(path)


def steady_voice(name, folder):
    """A voice's file, set to say a sentence the same way each time, which Piper otherwise won't."""
    path = f"en/en_US/{name.split('-')[1]}/medium/{name}.onnx"
    model = downloaded("rhasspy/piper-voices", path)
    config = json.loads(Path(f"{model}.json").read_bytes())
    config["inference"].update(noise_scale=0, noise_w=0)
    (folder / f"{model.name}.json").write_text(json.dumps(config))
    (folder / model.name).symlink_to(model)
    return str(folder / model.name)


def words_of(text):
    return set(re.findall(r"\w+", text.lower()))


class Person:
    """Speaks in another voice than the agent's, and writes down what it hears."""

    def __init__(self, voice):
        from examples.speech.models import Piper, Whisper

        self._piper, self._whisper = Piper(voice), Whisper(WHISPER, "en")

    async def speech(self, text):
        """Sound that ends with the last word, so that a delay can be timed from there."""
        samples, rate = await self._piper.synthesize(text)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", "mono")
        frame.sample_rate = rate
        [frame] = av.AudioResampler("flt", "mono", RATE).resample(frame)
        samples = frame.to_ndarray()[0]
        return samples[: np.flatnonzero(np.abs(samples) > AUDIBLE)[-1]]

    async def words(self, samples):
        text = await self._whisper.transcribe(samples)
        print("The caller heard:", text)
        return words_of(text)


@pytest.fixture(scope="module", autouse=True)
def offline():
    """The namespace has no way to the hub, so the models come from `tests.speech.download`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        yield


@pytest.fixture(scope="module")
def person(offline, tmp_path_factory):
    return Person(steady_voice(CALLER_VOICE, tmp_path_factory.mktemp("voice")))


@asynccontextmanager
async def open_call(server):
    async with open_peer_connection() as connection:
        sender = connection.add_track("audio")
        async with (
            open_session(connection, server.url + "call"),
            open_caller(connection, sender) as caller,
        ):
            yield caller


async def test_the_agent_repeats_what_callers_say(tmp_path, person):
    """First one caller alone. Then two at once: one in a noisy room, one who stops sending."""

    async def call(text, *, noise=0.0, keeps_sending=True):
        words = np.pad(await person.speech(text), (RATE // 2, 0))
        room = np.random.default_rng(1).normal(0, noise, 45 * RATE)
        async with open_call(server) as caller:
            async with caller.open_microphone() as microphone:
                if noise:  # It outlasts the wait for an answer.
                    room[: len(words)] += words
                    await microphone.send_pcm(room, sample_rate=RATE)
                    ended = trio.current_time() + len(words) / RATE
                else:
                    ended = await say(microphone, words)
                if keeps_sending:
                    await caller.wait_for_answer(lasting=1.5)
                    microphone.clear()
            answers[text] = await caller.wait_for_answer(lasting=1.5)
        print(f"The answer began {caller.sounds()[0] - ended:.2f} s after the last word")

    answers = {}
    weather = "The weather is very cold this morning."
    music, garden = (
        "We would like to listen to some music.",
        "The children are playing in the garden.",
    )
    async with open_server(tmp_path, PROGRAM) as server:
        await call(weather)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: call(music, noise=0.01))
            nursery.start_soon(lambda: call(garden, keeps_sending=False))
        await server.interrupt()
    for text in (weather, music, garden):
        # The default voice varies, and the smallest Whisper now and then mishears a word of it.
        assert len(words_of(f"You said {text}") - await person.words(answers[text])) <= 2


async def test_a_reply_of_ones_own_can_fail_and_be_interrupted(tmp_path, person):
    """The models come from a folder and a file here, and Ctrl-C comes during an answer."""
    (tmp_path / "storyteller.py").write_text(STORYTELLER)
    whisper, voice = downloaded(WHISPER, "config.json").parent, steady_voice(AGENT_VOICE, tmp_path)
    options = "--reply", "storyteller:reply", "--whisper", whisper, "--voice", voice
    mistake = await person.speech("I think you will make a mistake.")
    story = await person.speech("Can you tell me a long story?")
    stop = await person.speech("That is enough for today.")
    async with (
        open_server(tmp_path, PROGRAM, *options) as server,
        open_call(server) as caller,
        caller.open_microphone() as microphone,
    ):
        apology = await caller.wait_for_answer(await say(microphone, mistake))
        assert "RuntimeError: the reply broke" in server.output()
        server.forget_output()

        await caller.wait_for_sound(await say(microphone, story))
        await trio.sleep(0.5)  # into the first sentence
        began = trio.current_time()
        ended = await say(microphone, stop)
        stopped = caller.sounds()[-1] - began
        print(f"The agent fell silent {stopped:.2f} s after the caller began")
        assert -0.2 < stopped < 0.8
        answer = await caller.wait_for_answer(ended, lasting=0.9)

        await caller.wait_for_sound(await say(microphone, story))
        with trio.fail_after(10):
            await server.interrupt()
    assert {"sorry", "wrong"} <= await person.words(apology)
    words = await person.words(answer)
    assert {"very", "well", "quiet"} <= words
    assert not {"king", "castle"} & words


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--reply=reply", "expected MODULE:FUNCTION"),
        ("--reply=missing:reply", "No module named 'missing'"),
        ("--reply=json:reply", "json has no function 'reply'"),
        ("--voice=nobody", "nobody is neither"),
    ],
)
def test_a_bad_option_is_explained(option, complaint):
    done = subprocess.run([sys.executable, PROGRAM, option], capture_output=True, text=True)
    assert done.returncode != 0
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr


def test_ctrl_c_while_the_models_load_is_quiet():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, PROGRAM, "--port=0"], **pipes) as process:
        try:
            assert "Loading" in process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == ("", "")
        finally:
            process.kill()


async def test_a_noise_is_not_given_words(person):
    time = np.arange(RATE) / RATE
    whoosh = np.random.default_rng(1).normal(0, 0.1, RATE) * np.hanning(RATE)
    beep = 0.2 * np.sign(np.sin(700 * time)) * (np.abs(time - 0.5) < 0.2)
    for sound in (whoosh, beep):
        assert await person.words(sound.astype(np.float32)) == set()
