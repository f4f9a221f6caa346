"""The compiled build: with ``TRIO_RTC_COMPILE=1``, a wheel has the hot modules as C extensions.

mypyc translates the modules that pyproject.toml lists, in a copy of the source. The wheel keeps
their ``.py`` files too, for tracebacks and type checkers, and Python prefers the extension.
docs/contributing.md has the rules that those modules must follow.
"""

import ast
import contextlib
import io
import os
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "trio_rtc"


def is_wanted() -> bool:
    value = os.environ.get("TRIO_RTC_COMPILE", "")
    if value not in ("", "0", "1"):
        raise ValueError(f"TRIO_RTC_COMPILE must be 1 or 0, not {value!r}")
    return value == "1"


def hot_modules(root: Path, config: dict[str, Any]) -> list[Path]:
    """The files to compile, relative to ``root``. Packages' ``__init__`` files only import."""

    def find(patterns: list[str]) -> set[Path]:
        found: set[Path] = set()
        for pattern in patterns:
            if not (matches := set((root / PACKAGE).glob(pattern))):
                raise ValueError(f"{pattern!r} in pyproject.toml matches no module")
            found |= matches
        return found

    paths = find(config["compiled"]) - find(config["interpreted"])
    return sorted(path.relative_to(root) for path in paths if path.stem != "__init__")


def _is_constant(name: str, value: ast.expr) -> bool:
    # mypyc 2.5 takes a final tuple of floats for one that was never set, so no tuple counts.
    is_type = ast.unparse(value).startswith(("TypeVar(", "ParamSpec("))
    return name.isupper() and not is_type and not isinstance(value, ast.Tuple)


def fix_constants(source: str) -> str:
    """Declare each constant `Final`, or compiled code would look it up at every use.

    No line moves, so tracebacks still match the source.
    """
    lines, body = source.split("\n"), ast.parse(source).body
    for node in body:
        match node:
            case ast.Assign([ast.Name(name)], value) if _is_constant(name, value):
                lines[node.lineno - 1] = lines[node.lineno - 1].replace(" =", ": _Final =", 1)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = list(zip(map(ast.unparse, targets), values, strict=True))
                if node.lineno == node.end_lineno and all(_is_constant(*pair) for pair in pairs):
                    declared = [f"{name}: _Final = {ast.unparse(value)}" for name, value in pairs]
                    lines[node.lineno - 1] = "; ".join(declared)
    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            lines[node.lineno - 1] = f"from typing import Final as _Final; {lines[node.lineno - 1]}"
            break
    return "\n".join(lines)


def check_translation(messages: str, operations: str) -> None:
    """Refuse what mypyc accepts, but would not run as Python does."""
    if ": warning: " in messages:
        raise RuntimeError("mypyc has warned of code that would behave differently")
    for function in operations.split("\ndef "):
        if "allegedly unreachable" in function:
            raise RuntimeError(f"mypyc has left out a part of {function.partition('(')[0]}")
        # As in `total += x`, where `total` is a `sum` of floats and so might be the int 0.
        if re.search(r"(\w+) = box\(float, \w+\)\n +\w+ = unbox\(int, \1\)", function):
            raise RuntimeError(f"mypyc takes a float for an int in {function.partition('(')[0]}")


def compile_modules(folder: Path, modules: list[Path]) -> Path:
    """Compile the copy of the package in ``folder``. Returns the root of the extensions."""
    from mypyc.build import mypycify
    from setuptools import Distribution
    from setuptools.command.build_ext import build_ext

    class BuildInParallel(build_ext):
        """Nearly all the code is in one library, whose files setuptools would take in turn."""

        def build_extensions(self) -> None:
            compile_files = self.compiler.compile

            def compile_each(sources: list[str], **options: Any) -> list[str]:
                with ThreadPoolExecutor(os.cpu_count()) as pool:
                    done = pool.map(lambda source: compile_files([source], **options), sources)
                    return [name for names in done for name in names]

            self.compiler.compile = compile_each
            super().build_extensions()

    with contextlib.chdir(folder):
        for path in modules:
            path.write_text(fix_constants(path.read_text("utf-8")), "utf-8")
        options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
        with contextlib.redirect_stdout(io.StringIO()) as said:
            try:
                extensions = mypycify(
                    [*options, *map(str, modules)],
                    opt_level="2",
                    debug_level="0",
                    multi_file=True,
                    group_name=PACKAGE,
                )
            finally:
                print(said.getvalue(), end="", file=sys.stderr)
        check_translation(said.getvalue(), Path("build/ops.txt").read_text("utf-8"))
        command = BuildInParallel(Distribution({"ext_modules": extensions}))
        command.build_lib, command.parallel = "extensions", os.cpu_count()
        command.ensure_finalized()
        command.run()
    return folder / "extensions"


class CompileHook(BuildHookInterface):
    _folder: Path | None = None

    def dependencies(self) -> list[str]:
        """mypyc reads the types of what the library imports."""
        return [*self.config["tools"], *self.metadata.core.dependencies] if is_wanted() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not is_wanted():
            return
        if version == "editable":
            raise ValueError("an editable install can't be compiled: unset TRIO_RTC_COMPILE")
        self._folder = folder = Path(tempfile.mkdtemp())
        try:
            shutil.copytree(Path(self.root, PACKAGE), folder / PACKAGE)
            built = compile_modules(folder, hot_modules(folder, self.config))
        except BaseException:
            shutil.rmtree(folder)
            raise
        for path in built.rglob("*.*"):
            build_data["force_include"][str(path)] = path.relative_to(built).as_posix()
        build_data.update(infer_tag=True, pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder)
