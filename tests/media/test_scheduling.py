"""As root, SVT-AV1 asks for real-time priority. For other users the system refuses it."""

import os
import sys

from tests.lab.requirements import unavailable
from trio_rtc.media._ffmpeg.codecs import find_names
from trio_rtc.media._ffmpeg.video_encoding import _open_encoder, _Settings

from . import samples


def test_encoding_av1_leaves_no_thread_with_real_time_priority():
    if sys.platform != "linux":
        unavailable("thread priorities are read from Linux's /proc")
    policy = os.sched_getscheduler(0)
    encoder = _open_encoder(_Settings(find_names(samples.VIDEO["AV1"]), 160, 120, 300_000, 30))
    packets = encoder.encode(samples.picture(0))
    policies = {os.sched_getscheduler(int(thread)) for thread in os.listdir("/proc/self/task")}
    assert packets + encoder.encode(None)
    assert policies == {policy}
