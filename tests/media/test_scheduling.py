"""As root, SVT-AV1 takes real-time priority. The suite may not, so the scheduler is a stand-in."""

import os
import sys
import threading
import types

import av
import pytest

from tests.lab.requirements import unavailable
from trio_rtc.media._ffmpeg.video_contexts import Setup, open_context


@pytest.fixture
def policies(monkeypatch):
    """The threads whose policy is not the ordinary one."""
    if sys.platform != "linux":
        unavailable("thread priorities are read from Linux's /proc")
    raised = {}

    def get_policy(thread):
        return raised.get(thread or threading.get_native_id(), os.SCHED_OTHER)

    def set_policy(thread, policy, _parameters):
        raised[thread] = policy
        if policy == os.SCHED_OTHER:
            del raised[thread]

    monkeypatch.setattr(os, "sched_getscheduler", get_policy)
    monkeypatch.setattr(os, "sched_setscheduler", set_policy)
    return raised


@pytest.mark.parametrize("fails", [False, True])
def test_opening_an_encoder_takes_back_only_the_priority_that_it_took(policies, monkeypatch, fails):
    done = threading.Event()
    older, encoders = threading.Thread(target=done.wait), threading.Thread(target=done.wait)

    def open_like_svt():
        encoders.start()
        policies[threading.get_native_id()] = policies[encoders.native_id] = os.SCHED_FIFO
        if fails:
            raise ValueError("refused")

    settings = Setup("libsvtav1", (160, 120)), 300_000, 30, 150_000
    context = types.SimpleNamespace(open=open_like_svt)
    monkeypatch.setattr(av, "CodecContext", types.SimpleNamespace(create=lambda *_: context))
    older.start()
    policies[older.native_id] = os.SCHED_FIFO
    try:
        if fails:
            with pytest.raises(ValueError, match="refused"):
                open_context(*settings)
        else:
            assert open_context(*settings) is context
    finally:
        done.set()
    older.join()
    encoders.join()
    assert policies == {older.native_id: os.SCHED_FIFO}
