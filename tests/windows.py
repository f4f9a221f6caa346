"""Run the demo and part of the tests on Windows CPython, under Wine. `nox -s windows` calls this.

    python -m tests.windows [PYTEST_ARG...]

The first run builds a Windows Python and a Wine prefix in ``build/windows``, and later runs use
them again. Only the downloads see the machine's network. Wine is started after this process has
moved into a namespace that nothing can leave, so the Wine server, which owns the sockets, is too.
"""

import contextlib
import functools
import os
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from .lab import namespace

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "build" / "windows"
PYTHON, PREFIX = FOLDER / "python", FOLDER / "prefix"
PACKAGES = PYTHON / "Lib" / "site-packages"
VERSION = "3.12"
MAX_SECONDS = 900  # for each command
# Windows has no signal for the tests' own watchdog.
WATCHDOG = "-ofaulthandler_timeout=150", "-ofaulthandler_exit_on_timeout=true"

PROGRAMS = {
    "wine": "Debian's packages wine and wine64",
    "wineserver": "Debian's package wine64",
    "ld": "Debian's package binutils",
    "micromamba": "it installs Python for Windows from conda-forge",
}
# pip judges a dependency's markers by this machine, so what only Windows needs is named here.
TOOLS = ("cffi", "colorama", "hypothesis", "pytest", "pytest-trio")
# Wine, unlike Windows, lets a socket bind to an address that the machine lacks.
NOT_UNDER_WINE = (
    "tests/runtime/net/test_sockets.py::test_an_address_that_is_not_ours_is_not_blamed_on_the_range"
)


def why_unavailable():
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return "this needs Linux on x86-64"
    missing = [f"{name} ({hint})" for name, hint in PROGRAMS.items() if not shutil.which(name)]
    return f"please install {', '.join(missing)}" if missing else namespace.why_unavailable()


def run(*command, **options):
    try:
        status = subprocess.run(command, cwd=ROOT, timeout=MAX_SECONDS, **options).returncode
    except subprocess.TimeoutExpired:
        status = f"none after {MAX_SECONDS} s"
    if status:
        sys.exit(f"This failed (status: {status}): {' '.join(map(str, command))}")


@contextlib.contextmanager
def open_wine():
    """Gives a function that runs a Windows program. Nothing of Wine outlasts the block."""
    # Python can't start under Wine with some kinds of standard stream, so it always gets pipes.
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as relay:
        try:
            yield functools.partial(run, "wine", input=b"", stdout=relay.stdin, stderr=relay.stdin)
        finally:
            subprocess.call(["wineserver", "--kill"])  # only the server of our own prefix


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    return [*project["dependencies"], *extras["av"], *extras["web"], *TOOLS]


def install_python():
    create = ["create", "--yes", "--quiet", "--prefix", PYTHON, "--platform", "win-64"]
    channel = ["--override-channels", "--channel", "conda-forge"]
    environment = os.environ | {"CONDA_OVERRIDE_WIN": "10"}
    run("micromamba", *create, *channel, f"python={VERSION}", env=environment)
    # micromamba lays pure-Python packages out as for Linux, and Wine would take `lib` for `Lib`.
    shutil.rmtree(PYTHON / "lib", ignore_errors=True)
    # Wine's WMI is incomplete. Without this module, `platform` asks in other ways.
    (PYTHON / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)


def install_packages():
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", PACKAGES]
    wheels = ["--platform=win_amd64", f"--python-version={VERSION}", "--only-binary=:all:"]
    run(*pip, *wheels, *requirements())
    # When it starts, Trio compares the answers to these two ioctls. Wine lacks the first.
    manager = PACKAGES / "trio" / "_core" / "_io_windows.py"
    manager.write_bytes(
        manager.read_bytes().replace(b".SIO_BSP_HANDLE_SELECT", b".SIO_BASE_HANDLE")
    )


def make_prefix(wine):
    wine("wineboot", "--init")
    wine("winecfg", "-v", "win10")
    # cryptography takes its random bytes from this DLL, which Wine 8 lacks. An older call of
    # Windows does the same job, so the DLL has no code and only forwards to that.
    library = PREFIX / "drive_c" / "windows" / "system32" / "bcryptprimitives.dll"
    if not library.exists():
        exports = FOLDER / "bcryptprimitives.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        run("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, exports)


def set_up_environment():
    for name in "DISPLAY", "WAYLAND_DISPLAY", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE":
        os.environ.pop(name, None)
    os.environ.update(
        WINEPREFIX=str(PREFIX),
        WINEDEBUG="-all",
        # No .NET, browser or menu entries. NumPy needs the real C runtime.
        WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=;ucrtbase=n,b",
        PYTHONPYCACHEPREFIX=r"C:\pycache",
        TRIO_RTC_NO_SKIPS="0",  # The tests that need Linux are skipped.
    )


def main(arguments):
    if reason := why_unavailable():
        sys.exit(f"Can't run Windows Python under Wine: {reason}.")
    stamp, wanted = FOLDER / "installed.txt", "\n".join([VERSION, *requirements()])
    is_stale = not stamp.exists() or stamp.read_text() != wanted
    if is_stale:
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(parents=True)
        install_python()
        install_packages()
    namespace.isolate()
    set_up_environment()
    with open_wine() as wine:
        if is_stale:
            make_prefix(wine)
            stamp.write_text(wanted)
        python = PYTHON / "python.exe", "-m"
        if not arguments:
            wine(*python, "trio_rtc", "demo")
        tests = arguments or ["@tests/portable.txt", f"--deselect={NOT_UNDER_WINE}"]
        wine(*python, "pytest", "-ra", "-pno:cacheprovider", *WATCHDOG, *tests)


if __name__ == "__main__":
    main(sys.argv[1:])
