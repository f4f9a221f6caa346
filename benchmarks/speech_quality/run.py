"""All the calls, one stack after another, and then all the scoring."""

import multiprocessing
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeAlias

from ..rig import EndpointError
from .alignment import Sound
from .calls import Call, Stack, make_calls
from .hearing import Sentence, sentences_of
from .links import CLEAN
from .scores import delays, score_call, score_sentences
from .sound import Speech
from .table import Results
from .words import score_words

_SOURCE = "none", "the source"  # the row of the speech as it was spoken
_DELAY_CALLS, _DELAY_SENTENCES = 4, 2

_Row: TypeAlias = tuple[str, str]  # a link and a stack


def _progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Run:
    """Call `call` for each stack, then `score`, and then `transcribe` if word errors are wanted."""

    def __init__(self, links: Sequence[str], speech_file: Path, seed: int, at_once: int) -> None:
        self.results: Results = {link: {} for link in (_SOURCE[0], *links)}
        self._links, self._speech_file = links, speech_file
        self._seed, self._at_once = seed, at_once
        self._speech = Speech.load(speech_file)
        self._calls: dict[_Row, Call] = {}
        self._clips: dict[_Row, list[Sound]] = {}
        self._clean_delays: dict[str, list[float]] = {}

    def call(self, name: str, stack: Stack) -> None:
        for link in self._links:
            self.results[link][name] = {}
        try:
            if CLEAN in self._links:
                _progress(f"{name}: measuring the delay")
                self._clean_delays[name] = self._measure_delays(stack)
            for first in range(0, len(self._links), self._at_once):
                links = self._links[first : first + self._at_once]
                _progress(f"{name}: {self._speech.seconds:.0f} s on {', '.join(links)}")
                calls = make_calls(stack, links, self._speech_file, self._seed)
                busy = "{speaker_core:.0%} and {listener_core:.0%}".format(**calls[0].figures)
                _progress(f"{name}: the speaker and the listener took {busy} of a core")
                self._calls |= {(call.link, name): call for call in calls}
        except EndpointError as error:
            self._fail([(link, name) for link in self._links], error)

    def score(self) -> None:
        _progress("scoring")
        source = [Sentence(said, said, said) for _, said in sentences_of(self._speech)]
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            jobs = {_SOURCE: pool.submit(score_sentences, source)}
            for row, call in self._calls.items():
                jobs[row] = pool.submit(score_call, self._speech_file, call)
            for (link, name), job in jobs.items():
                try:
                    figures, self._clips[link, name] = job.result()
                except EndpointError as error:
                    self._fail([(link, name)], error)
                    continue
                if link == CLEAN:
                    each = self._clean_delays[name]
                    figures |= {"delay_ms": statistics.mean(each), "delays_ms": each}
                self.results[link][name] = figures

    def transcribe(self, model: str) -> None:
        from .whisper import Whisper  # only now, as PyTorch is large

        _progress("transcribing")
        whisper = Whisper(model)
        for (link, name), heard in self._clips.items():
            self.results[link][name] |= score_words(heard, whisper.transcribe)

    def _measure_delays(self, stack: Stack) -> list[float]:
        file = self._speech_file.with_stem("opening")
        self._speech.opening(_DELAY_SENTENCES).save(file)
        links = [CLEAN] * _DELAY_CALLS
        return delays(file, make_calls(stack, links, file, self._seed, vary_paths=True))

    def _fail(self, rows: Sequence[_Row], error: EndpointError) -> None:
        for link, name in rows:
            _progress(f"{name}: {link}: {error}")
            self.results[link][name] = {"error": str(error)}
