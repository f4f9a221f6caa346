import os
import subprocess
import sys

import pytest

from .requirements import unavailable

ASK = "import os; os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))"


def test_neither_a_test_nor_its_programs_can_take_real_time_priority():
    if sys.platform != "linux":
        unavailable("capabilities are Linux's")
    with pytest.raises(PermissionError):
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
    child = subprocess.run([sys.executable, "-c", ASK], capture_output=True, text=True)
    assert "PermissionError" in child.stderr
