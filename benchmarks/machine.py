"""The machine and the versions that figures were taken with."""

import importlib.metadata
import os
import platform
import re
import subprocess
from pathlib import Path

from .rig import is_installed

DISTRIBUTIONS = ("trio-rtc", "trio", "cryptography", "aiortc", "uvloop", "libdatachannel-py")


def describe_machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {
        name: distribution.version
        for name in DISTRIBUTIONS
        for distribution in importlib.metadata.distributions(name=name)
    }
    if is_installed("chromium"):
        output = subprocess.run(["chromium", "--version"], capture_output=True, text=True).stdout
        versions["Chromium"] = "".join(output.split()[1:2])
    return {
        "CPU": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load average at the start": round(os.getloadavg()[0], 2),
        "Linux": platform.release(),
        "Python": platform.python_version(),
        **versions,
    }
