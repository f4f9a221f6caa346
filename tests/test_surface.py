"""The public surface is a promise, so ``data/surface.txt`` pins each name and signature.

After a deliberate addition, write it again with ``python -m tests.test_surface``.
"""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

MODULES = ("trio_rtc", "trio_rtc.media", "trio_rtc.testing", "trio_rtc.whip")
ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests" / "data" / "surface.txt"


def exports():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}", getattr(module, name)


def members(cls):
    """The public methods and properties that the library itself defines."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("trio_rtc")]
    found = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    for name, value in sorted(found.items()):
        if not name.startswith("_") and not inspect.ismemberdescriptor(value):
            yield name, getattr(cls, name)


def surface():
    for path, value in exports():
        yield path, value
        if inspect.isclass(value):
            yield from ((f"{path}.{name}", member) for name, member in members(value))


def describe(path, value):
    if not (inspect.isroutine(value) or (inspect.isclass(value) and attrs.has(value))):
        return path
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in inspect.signature(value).parameters.values()
        if each.name != "self"
    ]
    signature = str(inspect.Signature(parameters)).replace("=0", "=")
    return f"{path}{signature}{' async' * inspect.iscoroutinefunction(value)}"


def listing():
    return [describe(*each) for each in surface()]


def test_names_and_signatures_are_the_pinned_ones():
    assert listing() == PINNED.read_text().splitlines()


def test_every_public_name_has_a_docstring():
    documentable = (inspect.isclass, inspect.isroutine, inspect.isdatadescriptor)
    missing = [
        path
        for path, value in surface()
        if any(test(value) for test in documentable) and not value.__doc__
    ]
    assert missing == []


def test_the_reference_names_every_export_and_every_member_of_the_core():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text()))
    paths = [path for path, _ in exports()]
    paths += [path for path, _ in surface() if not path.startswith(MODULES[1:])]
    assert [path for path in paths if path.rpartition(".")[2] not in words] == []


@pytest.mark.parametrize(
    "name", ["PeerConnection", "DataChannel", "IceAgent", "RtpSender", "RemoteTrack", "UdpMux"]
)
def test_classes_with_behaviour_have_no_public_constructor(name):
    with pytest.raises(TypeError, match="no public constructor"):
        getattr(importlib.import_module("trio_rtc"), name)()


def test_the_package_and_the_demo_need_no_extra():
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["av", "numpy", "httpx", "hypercorn", "starlette", "aiortc"]))
import {", ".join(MODULES)}
from trio_rtc._cli.main import main
sys.exit(main(["demo", "--megabytes", "1"]))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    PINNED.write_text("\n".join(listing()) + "\n")
