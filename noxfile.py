"""`nox` runs every check; `nox -l` lists the other sessions. See docs/contributing.md."""

import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "types", "trio-typing", "tests"]

PYPROJECT = nox.project.load_toml("pyproject.toml")
SOURCES = ("trio_rtc", "examples")
WITH_EXTRAS = ".[av,web]"
# The tests against other programs that can share the processors.
UNHURRIED = ("test_dtls_gnutls.py", "test_nat.py")
NOT_IN_THE_TREE = ("trio_rtc", "build", "dist", ".git", ".nox", ".venv", ".*_cache", "__pycache__")
# What leans on the dependencies most: PyAV and NumPy, the web libraries, cryptography and Trio.
AT_THE_FLOORS = """
    tests/aio tests/media tests/whip tests/cli tests/model tests/runtime/net tests/test_pickles.py
    tests/proto/dtls tests/proto/srtp tests/api/test_cancellation.py tests/api/test_closing.py
    tests/api/test_data_channel.py tests/api/test_media_flow.py
"""
NOT_AT_THE_FLOORS = (
    # The peer in these is the OpenSSL inside cryptography. At the floor it has no DTLS 1.3, and
    # can't be a DTLS server with an Ed25519 key.
    "tests/proto/dtls/test_openssl.py",
    "tests/proto/dtls/test_peer_keys.py::test_a_key_on_p521_or_ed25519_is_accepted",
    # SVT-AV1 4.1 always starts threads, and overshoots on noise.
    "tests/media/test_video_rate.py::test_scaling_encoding_and_decoding_start_no_threads[AV1]",
    "tests/media/test_video_rate.py::test_the_size_falls_soon_after_the_bitrate_and_comes_back[AV1]",
)


def install(session: nox.Session, *groups: str, options: Sequence[str] = ()) -> None:
    packages = nox.project.dependency_groups(PYPROJECT, *groups)
    session.install(*options, "-e", WITH_EXTRAS, *packages)


def trio_code(*folders: str) -> list[str]:
    """flake8-async is slow, and has nothing to say about the other files."""
    paths = sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
    return [str(path) for path in paths if re.search(rb"\b(async|trio)\b", path.read_bytes())]


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, flake8-async and import-linter."""
    session.install(*nox.project.dependency_groups(PYPROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.log("flake8-async")
    # ASYNC127 would have us replace httpx, which the `web` extra promises.
    paths = trio_code(*SOURCES)
    jobs = [["--disable=ASYNC9,ASYNC127", *paths[part::5]] for part in range(5)]
    # Only public calls promise to be checkpoints.
    jobs.append(["--disable=ASYNC127", *trio_code("trio_rtc/_api")])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: session.run("flake8-async", *job, log=False), jobs))
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """mypy --strict on the source and the examples."""
    session.install("-e", WITH_EXTRAS, "mypy", "fastapi", "uvicorn")
    session.run("mypy", "--strict", *SOURCES)


@nox.session(name="trio-typing")
def trio_typing(session: nox.Session) -> None:
    """Type-check programs against the built wheel, with trio-typing's stubs installed."""
    session.install(".", "mypy", "trio-typing")
    folder = Path(session.create_tmp())
    programs = [shutil.copy(path, folder) for path in Path("tests/typing").glob("*.py")]
    session.chdir(folder)  # away from the source, so that mypy sees only what was installed
    session.run("mypy", "--strict", "--config-file=", *(Path(each).name for each in programs))


def run_suite(session: nox.Session) -> None:
    if session.posargs:
        session.run("pytest", "-ra", *session.posargs)
    else:  # Browsers and real-time media need the processors to themselves.
        interop = sorted(Path("tests/interop").glob("test_*.py"))
        alone = [str(path) for path in interop if path.name not in UNHURRIED]
        ignored = [f"--ignore={path}" for path in alone]
        session.run("pytest", "-ra", "-nauto", "--dist=worksteal", *ignored, log=False)
        session.run("pytest", "-ra", *alone, log=False)


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite. Arguments go to pytest."""
    install(session, "test")
    run_suite(session)


def build_compiled(session: nox.Session) -> Path:
    """Build the compiled wheel, as one of the session's install steps."""
    folder = Path(session.create_tmp(), "wheel").resolve()
    command = ["python", "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, "."]
    session.run_install(*command, env={"TRIO_RTC_COMPILE": "1"})
    return max(folder.glob("*.whl"), key=lambda wheel: wheel.stat().st_mtime)


@nox.session(venv_backend="venv")  # which has pip
def compiled(session: nox.Session) -> None:
    """Build the compiled wheel, and run the test suite on it. Arguments go to pytest."""
    wheel, packages = build_compiled(session), nox.project.dependency_groups(PYPROJECT, "test")
    session.install(f"{wheel}[av,web]", *packages)
    session.install("--force-reinstall", "--no-deps", str(wheel))  # in a reused virtualenv
    # The tests find the library beside them, so they get a tree that has the installed one there.
    tree = Path(session.create_tmp(), "tree").resolve()
    shutil.rmtree(tree, ignore_errors=True)
    shutil.copytree(".", tree, ignore=shutil.ignore_patterns(*NOT_IN_THE_TREE))
    (tree / "trio_rtc").symlink_to(next(Path(session.bin).parent.rglob("trio_rtc")).resolve())
    session.chdir(tree)
    version = session.run("python", "-m", "trio_rtc", "--version", silent=True)
    if version is not None and "(compiled)" not in version:
        session.error(f"the tests would run on {version}")
    run_suite(session)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual as a web site, in build/docs/html. Any warning is an error."""
    session.install("--no-compile", "-e", ".", *nox.project.dependency_groups(PYPROJECT, "docs"))
    session.run("python", "-m", "docs.site")


@nox.session
def speech(session: nox.Session) -> None:
    """The tests that download and run speech models. Arguments go to pytest."""
    # Compiling all of PyTorch takes far longer than compiling the part that is used, once.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    install(session, "test", "speech-bench", options=["--no-compile"])
    session.run("python", "-m", "tests.speech.download")
    session.run("pytest", "-ra", "tests/speech", *session.posargs)


@nox.session
def pipecat(session: nox.Session) -> None:
    """The Pipecat example's types, and its tests with Pipecat's client. Arguments go to pytest."""
    # As in `speech`, only what is used is compiled. The group `test` would bring aiortc.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    tools = ["hypothesis", "mypy", "pytest", "pytest-trio"]
    install(session, "pipecat", options=["--no-compile", *tools])
    if session.posargs:
        session.run("pytest", "-ra", "tests/pipecat", *session.posargs)
        return
    package = sorted(Path("examples/pipecat_webrtc").glob("*.py"))
    in_browser = "tests/pipecat/test_stock_client.py"
    with ThreadPoolExecutor() as pool:  # The browser's tests mostly wait.
        browser = pool.submit(session.run, "pytest", "-ra", in_browser, silent=True)
        session.run("mypy", "--strict", "examples/pipecat_bot.py", *package)
        session.run("pytest", "-ra", "tests/pipecat", f"--ignore={in_browser}")
        session.log(browser.result())


@nox.session
def stacks(session: nox.Session) -> None:
    """The tests against other stacks, encoders and players. Arguments go to pytest."""
    install(session, "test")
    session.run("pytest", "-ra", "-n2", "--dist=loadfile", "tests/stacks", *session.posargs)


@nox.session(venv_backend="venv")  # which has pip
def windows(session: nox.Session) -> None:
    """The demo and part of the tests on Windows CPython, under Wine. Arguments go to pytest."""
    session.run("python", "-m", "tests.windows", *session.posargs)


@nox.session(reuse_venv=True)
def quick(session: nox.Session) -> None:
    """ruff, import-linter and the tests that are not slow. Arguments go to pytest."""
    # pip takes seconds to find that nothing has changed.
    installed = Path(session.create_tmp(), "installed.toml")
    if not installed.exists() or installed.read_bytes() != Path("pyproject.toml").read_bytes():
        linters = nox.project.dependency_groups(PYPROJECT, "lint")
        install(session, "test")
        session.install(*(each for each in linters if each.startswith(("ruff", "import-linter"))))
        # As an install step, this is skipped whenever nox skips pip.
        copy = "import shutil, sys; shutil.copy(*sys.argv[1:])"
        session.run_install("python", "-c", copy, "pyproject.toml", installed, log=False)
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # or each worker compiles every module anew
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", silent=True)
    options = ["-m", "not slow", "--hypothesis-profile=quick", "-nauto", "--dist=worksteal"]
    session.run("pytest", "-q", *options, *session.posargs)


@nox.session(python=["3.11", "3.12", "3.13"])
def versions(session: nox.Session) -> None:
    """The test suite on each supported Python."""
    tests(session)


def lowest(requirement: str) -> str:
    name, found, version = requirement.partition(">=")
    if not found:
        raise ValueError(f"{requirement!r} in pyproject.toml needs a lower bound")
    return f"{name}=={version}"


@nox.session(python=PYPROJECT["project"]["requires-python"].removeprefix(">="))
def floors(session: nox.Session) -> None:
    """Part of the tests, with the lowest Python and dependencies that we allow."""
    project = PYPROJECT["project"]
    required = chain(project["dependencies"], *project["optional-dependencies"].values())
    install(session, "test", options=[lowest(each) for each in required])
    options = ["--hypothesis-profile=quick", "-nauto", "--dist=worksteal"]
    options += [f"--deselect={each}" for each in NOT_AT_THE_FLOORS]
    session.run("pytest", "-ra", *options, *(session.posargs or AT_THE_FLOORS.split()), log=False)


@nox.session
def coverage(session: nox.Session) -> None:
    """The test suite with branch coverage, which must reach 90%."""
    install(session, "test")
    session.run("coverage", "run", "-m", "pytest", *session.posargs)
    session.run("coverage", "report", "--skip-covered", "--show-missing", "--fail-under=90")


@nox.session
def simulate(session: nox.Session) -> None:
    """Seeded random schedules on the virtual network."""
    install(session, "test")
    session.run("python", "-m", "tests.simulation.run", *session.posargs)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Coverage-guided fuzzing of the parsers and state machines."""
    install(session, "test", "fuzz")
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@nox.session(python="3.13", venv_backend="venv")  # libdatachannel's binding needs that Python
def bench(session: nox.Session) -> None:
    """Measure both builds of trio_rtc beside aiortc, libdatachannel and Chromium."""
    install(session, "bench")
    wheel = build_compiled(session)
    session.run("python", "-m", "benchmarks", "--compiled", wheel, *session.posargs)
