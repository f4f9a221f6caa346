"""Start endpoints, connect them, and read their counters and CPU time (Linux)."""

import compileall
import contextlib
import importlib.util
import io
import json
import re
import select
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import trio

from tests.lab.browser import Browser
from tests.lab.namespace import ADDRESS, check_isolated, which

from .endpoints import ECHO, HIGH_WATER, LOW_WATER

REPOSITORY = Path(__file__).parent.parent
REPLY_SECONDS = 60
_CANDIDATE = re.compile(rf"(a=candidate:\S+ \d udp \d+ {re.escape(ADDRESS)} )(\d+)", re.IGNORECASE)


class EndpointError(Exception):
    """An endpoint exited, stopped answering, or delivered nothing."""


def is_installed(name):
    return bool(which(name) if name == "chromium" else importlib.util.find_spec(name))


def cpu_time(pid):
    """User and system time of all a process's threads."""
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(3) does


def candidate_port(sdp):
    """The port of a description's first UDP candidate in the namespace."""
    if not (candidate := _CANDIDATE.search(sdp)):
        raise EndpointError("a description has no candidate in the namespace")
    return int(candidate[2])


def through(sdp, port):
    """The description of one section, with the relay's port as its only candidate."""
    sdp = re.sub(r"a=(candidate:|end-of-candidates).*\r\n", "", sdp)
    return f"{sdp}a=candidate:1 1 udp 2113937151 {ADDRESS} {port} typ host\r\n"


def make_tree(source, tree):
    """Fill `tree` with these endpoints, and the trio_rtc of a wheel, a directory or a revision."""
    if zipfile.is_zipfile(source):
        zipfile.ZipFile(source).extractall(tree)
    elif Path(source, "trio_rtc").is_dir():
        shutil.copytree(Path(source, "trio_rtc"), tree / "trio_rtc")
    else:
        archive = subprocess.run(
            ["git", "archive", "--format=zip", source, "trio_rtc"],
            cwd=REPOSITORY,
            capture_output=True,
        )
        if archive.returncode:
            raise ValueError(f"{source!r} is no wheel, checkout of trio_rtc or git revision")
        zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(tree)
    shutil.copytree(REPOSITORY / "benchmarks", tree / "benchmarks")
    compileall.compile_dir(tree, quiet=1)  # or the first run's memory would include the compiler's
    return tree


def make_compiled_tree(wheel, tree):
    make_tree(wheel, tree)
    command = [sys.executable, "-m", "trio_rtc", "--version"]
    if b"(compiled)" not in subprocess.run(command, cwd=tree, capture_output=True).stdout:
        raise ValueError(f"{wheel} is no compiled wheel for this Python")
    return tree


class Process:
    """A module of `package`, running on this interpreter with `tree`'s trio_rtc."""

    def __init__(self, module, *arguments, tree=REPOSITORY, package="benchmarks.endpoints"):
        check_isolated()
        self._name = module
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"{package}.{module}", *map(str, arguments)],
            cwd=tree,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def wait_ready(self):
        self._read()

    def call(self, op, **fields):
        with contextlib.suppress(BrokenPipeError):  # reading tells how it ended
            self._process.stdin.write(json.dumps({"op": op, **fields}).encode() + b"\n")
            self._process.stdin.flush()
        return self._read()

    def cpu(self):
        return cpu_time(self._process.pid)

    def resident_kib(self):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1])

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _read(self):
        if not select.select([self._process.stdout], [], [], REPLY_SECONDS)[0]:
            raise EndpointError(f"{self._name} did not reply in {REPLY_SECONDS} s")
        if not (line := self._process.stdout.readline()):
            raise EndpointError(f"{self._name} exited with {self._process.wait()}")
        return json.loads(line)


class ChromiumTab:
    """An endpoint in a running browser. Its CPU time is not measured."""

    def __init__(self, browser):
        self._browser = browser

    def wait_ready(self):
        source = Path(__file__).with_name("endpoints").joinpath("with_chromium.js").read_text()
        trio.run(self._browser.call, source, HIGH_WATER, LOW_WATER, ECHO)

    def call(self, op, **fields):
        return trio.run(self._browser.call, "(op, fields) => endpoint[op](fields)", op, fields)

    def cpu(self):
        return 0.0


class Browsers(contextlib.ExitStack):
    """Chromiums that are started when first needed, and kept for the rest of a workload."""

    def __init__(self, settle_seconds):
        super().__init__()
        self._settle_seconds = settle_seconds
        self._running = {}

    def get(self, slot):
        if slot not in self._running:
            self._running[slot] = self.enter_context(contextlib.closing(Browser("chromium")))
            trio.run(self._running[slot].reset)
            time.sleep(self._settle_seconds)  # it stays busy for a while after its page has loaded
        return self._running[slot]

    def reset(self):
        for browser in self._running.values():
            trio.run(browser.reset)


class Rig(contextlib.ExitStack):
    """The processes of one run. Each command is a library's name and its endpoint's arguments."""

    def __init__(self, browsers, tree=REPOSITORY):
        super().__init__()
        self._browsers, self._tree = browsers, tree
        self.callback(browsers.reset)  # last, or the other end would see its peer hang up
        self.path = None

    def start(self, *commands):
        ends = [self._make(slot, *command) for slot, command in enumerate(commands)]
        for end in ends:
            end.wait_ready()
        return ends

    def add_delay(self, round_trip):
        """Later connections go through a relay with this round trip."""
        self.path = self._own(Process("delay_line", ADDRESS, round_trip / 2))
        self.path.wait_ready()

    def connect(self, offerer, answerer, *, offer=None, answer=None):
        """Returns once a message has been echoed."""
        sdp = self._reroute(offerer.call("offer", **offer or {})["sdp"], "open", "offerer_port")
        sdp = answerer.call("answer", sdp=sdp, **answer or {})["sdp"]
        offerer.call("accept", sdp=self._reroute(sdp, "complete", "answerer_port"))

    def _reroute(self, sdp, op, field):
        if self.path is None:
            return sdp
        port = self.path.call(op, **{field: candidate_port(sdp)})["port"]
        return _CANDIDATE.sub(rf"\g<1>{port}", sdp)

    def _make(self, slot, library, *arguments):
        if library == "chromium":
            return ChromiumTab(self._browsers.get(slot))
        return self._own(Process(f"with_{library}", *arguments, tree=self._tree))

    def _own(self, end):
        return self.enter_context(contextlib.closing(end))


def window(counter, workers, *, warm_up, seconds):
    """How much `counter`'s counts, and the CPU time of `workers`, grow in a window of time."""

    def sample():
        return counter.call("count") | {"cpu": sum(worker.cpu() for worker in workers)}

    time.sleep(warm_up)
    before = sample()
    time.sleep(seconds)
    return {key: value - before[key] for key, value in sample().items()}
