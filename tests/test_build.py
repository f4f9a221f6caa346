"""What the compiled build relies on. `nox -s compiled` runs the suite on that build."""

import ast
import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hatch_build
from trio_rtc._compiling import is_compiled

ROOT = Path(__file__).parent.parent
BUILD = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]
MODULES = hatch_build.hot_modules(ROOT, BUILD["targets"]["wheel"]["hooks"]["custom"])


def test_either_every_listed_module_is_compiled_or_none_and_the_command_says_which():
    assert Path("trio_rtc/_proto/serial.py") in MODULES
    names = [".".join(path.with_suffix("").parts) for path in MODULES]
    (compiled,) = {not importlib.import_module(name).__file__.endswith(".py") for name in names}
    assert is_compiled() == compiled
    said = subprocess.check_output([sys.executable, "-m", "trio_rtc", "--version"], cwd=ROOT)
    assert said.split(b"(")[1].strip() == (b"compiled)" if compiled else b"pure Python)")


def test_no_listed_module_waits_or_guards_against_ctrl_c():
    """Trio needs the frames of such functions, and compiled ones have none."""
    sources = {path: (ROOT / path).read_text("utf-8") for path in MODULES}
    assert not [p for p, text in sources.items() if "async def" in text or "ki_protection" in text]


def test_declaring_constants_final_changes_no_value_and_moves_no_line():
    source = "import math\nA, _B = 1, math.pi  # two\nC = [\n    A]\nD = (1.0, 2.0)\nlow = A\n"
    fixed, before, after = hatch_build.fix_constants(source), {}, {}
    exec(source, before)
    exec(fixed, after)
    assert set(after["__annotations__"]) == {"A", "_B", "C"}
    assert before.items() <= after.items()
    assert ast.parse(fixed).body[-1].lineno == ast.parse(source).body[-1].lineno


def test_a_float_that_mypyc_takes_for_an_int_stops_the_build():
    operations = "\ndef Rate.of(self):\n    r2 = box(float, r1)\n    r3 = unbox({}, r2)\n"
    hatch_build.check_translation("", operations.format("float"))
    with pytest.raises(RuntimeError, match=r"Rate\.of"):
        hatch_build.check_translation("", operations.format("int"))


@pytest.mark.parametrize(("value", "wanted"), [("", False), ("0", False), ("1", True)])
def test_only_the_variable_asks_for_a_compiler(monkeypatch, value, wanted):
    monkeypatch.setenv("TRIO_RTC_COMPILE", value)
    assert hatch_build.is_wanted() is wanted
    monkeypatch.setenv("TRIO_RTC_COMPILE", "yes")
    with pytest.raises(ValueError, match="must be 1 or 0"):
        hatch_build.is_wanted()
