"""The tests mirror the source, and the source gives each class a name of its own."""

import ast
import importlib.util
import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE, TESTS = ROOT / "trio_rtc", ROOT / "tests"

MIRROR_NOTHING = {
    "data",
    "examples",
    "fuzz",
    "interop",
    "lab",
    "pipecat",
    "simulation",
    "speech",
    "stacks",
    "typing",
}
# The lab's tool for tapping and altering the virtual network, which must reach into it.
HOOKS = TESTS / "lab" / "hooks.py"


def nodes(path):
    return ast.walk(ast.parse(path.read_bytes(), path))


def dotted_names(tree_nodes, package):
    """What is imported, or named by its whole path in code or in a string, as for a monkeypatch."""
    for node in tree_nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"\btrio_rtc\.[\w.]+", node.value)


def is_private(name):
    package, *parts = name.split(".")
    return package == "trio_rtc" and any(re.fullmatch(r"_(?!_\w+__$).*", part) for part in parts)


def helper_named_by(name):
    """The file under tests/ that holds ``name``, if there is one."""
    parts = name.split(".")
    files = (ROOT.joinpath(*each).with_suffix(".py") for each in (parts, parts[:-1]) if each)
    return next((file for file in files if file.is_file()), None) if parts[0] == "tests" else None


def test_the_api_tests_and_their_helpers_use_nothing_private():
    waiting = sorted((TESTS / "api").rglob("*.py"))
    assert waiting
    seen, found = {None, HOOKS, *waiting}, set()
    while waiting:
        path = waiting.pop()
        relative = path.relative_to(ROOT)
        for name in dotted_names(nodes(path), ".".join(relative.parent.parts)):
            if is_private(name):
                found.add(f"{relative}: {name}")
            elif (helper := helper_named_by(name)) not in seen:
                seen.add(helper)
                waiting.append(helper)
    assert not found, "move these tests to the folder that mirrors what they use"


@pytest.mark.parametrize(
    ("code", "private"),
    [
        ("import trio_rtc._engine.session", True),
        ("from trio_rtc._proto.stun import Message", True),
        ("from trio_rtc.testing import _nat as nat", True),
        ("trio_rtc.whip._headers.read_links", True),
        ("monkeypatch.setattr('trio_rtc._runtime.net.dns.MAX_NAMES', 1)", True),
        ("from trio_rtc.testing import connect", False),
        ("trio_rtc.__name__", False),
        ("caplog.set_level(logging.INFO, 'trio_rtc.media')", False),
    ],
)
def test_each_way_to_a_private_name_is_seen(code, private):
    assert any(map(is_private, dotted_names(ast.walk(ast.parse(code)), "tests.api"))) is private


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path in sorted(SOURCE.rglob("*.py")):
        for node in nodes(path):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert "PeerConnection" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}


def package_mirrored_by(folder):
    first, *rest = folder.parts
    return SOURCE.joinpath(first if (SOURCE / first).is_dir() else f"_{first}", *rest)


def test_each_folder_of_tests_mirrors_a_package():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.glob("*/**/*.py")}
    assert Path("proto/dtls") in folders
    strays = [
        str(folder)
        for folder in sorted(folders)
        if folder.parts[0] not in MIRROR_NOTHING
        and not (package_mirrored_by(folder) / "__init__.py").is_file()
    ]
    assert strays == []
