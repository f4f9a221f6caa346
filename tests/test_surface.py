"""The public API is a promise. ``data/surface.txt`` pins it, and it contains every release's.

After a deliberate addition, write the pin again with ``python -m tests.surface``. The files in
``data/released/`` never change.
"""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import traceback
import typing
from pathlib import Path

import attrs
import pytest

import trio_rtc

from .surface import MODULES, PINNED, aio_name, breaks, exports, facts, surface

ROOT = Path(__file__).parent.parent
RELEASES = sorted((PINNED.parent / "released").glob("*.txt"))


def test_names_signatures_defaults_and_types_are_the_pinned_ones():
    assert facts() == PINNED.read_text().splitlines()


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.stem)
def test_all_that_was_released_is_still_there(release):
    assert breaks(release.read_text().splitlines(), facts()) == []


def test_every_public_module_is_pinned():
    found = {each.name for each in pkgutil.walk_packages(trio_rtc.__path__, "trio_rtc.")}
    assert {name for name in found if "._" not in name} == {*MODULES[1:], *map(aio_name, MODULES)}


def create(self, label: str, *, ordered: bool = True) -> int: ...
def with_an_option(self, label: str, *, ordered: bool = True, priority: str = "low") -> int: ...
def takes_more(self, label: str | bytes, *, ordered: bool | None = True) -> int: ...
def returns_more(self, label: str, *, ordered: bool = True) -> int | None: ...
def wider_and_other_default(self, label: str, *, ordered: bool | None = None) -> int: ...
def wider_and_required(self, label: str, *, ordered: bool | None) -> int: ...
def other_default(self, label: str, *, ordered: bool = False) -> int: ...
def other_type(self, label: bytes, *, ordered: bool = True) -> int: ...
def other_result(self, label: str, *, ordered: bool = True) -> str: ...
def other_name(self, name: str, *, ordered: bool = True) -> int: ...
def keyword_only(self, *, label: str, ordered: bool = True) -> int: ...
def more_required(self, label: str, *, ordered: bool = True, priority: str) -> int: ...
async def awaited(self, label: str, *, ordered: bool = True) -> int: ...


BREAKING = (
    returns_more,
    wider_and_other_default,
    wider_and_required,
    other_default,
    other_type,
    other_result,
    other_name,
    keyword_only,
    more_required,
    awaited,
)


@pytest.mark.parametrize("changed", [with_an_option, takes_more, *BREAKING])
def test_the_comparison_tells_a_break_from_an_addition(monkeypatch, changed):
    monkeypatch.setattr(trio_rtc.PeerConnection, "create_data_channel", create)
    released = facts()
    monkeypatch.setattr(trio_rtc.PeerConnection, "create_data_channel", changed)
    assert facts() != released
    assert bool(breaks(released, facts())) == (changed in BREAKING)


def test_classes_and_functions_name_their_public_module():
    for path, value in exports():
        if inspect.isclass(value) or inspect.isfunction(value):
            assert f"{value.__module__}.{value.__qualname__}" == path
        if inspect.isclass(value) and attrs.has(value):
            assert set(typing.get_type_hints(value)) >= set(attrs.fields_dict(value))
    error = trio_rtc.NegotiationError("why")
    assert traceback.format_exception_only(error) == ["trio_rtc.NegotiationError: why\n"]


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
import {", ".join(MODULES)}, trio_rtc.aio
from trio_rtc._cli.main import main
sys.exit(main(["demo", "--megabytes", "1"]))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
