"""Run every `python` block of README.md and docs/.

The blocks of a page run in order and share their names, as one program (`__name__` is
"__main__") in an empty folder.

A visible block must also run when it is pasted into a file of its own. So it imports what it uses,
and has `await` only inside functions. One that begins with "# Continues the example above." may use
the names of the visible block before it.

Set-up and checks that a reader need not see go in a comment, which runs in its turn. It may use
`await` at its top level, and then gets a Trio run of its own. There, `REPOSITORY` is the path of
the checkout, and `printed()` returns what the page has printed so far:

    <!-- test
    trio.run(function_defined_above)
    assert "hello" in printed()
    -->

Every function that a visible block defines must be called by the end of the page. Use a `text`
block for signatures and other things that can't run.

A page runs only in the private network namespace, unless each of its connections is opened with
`network=` or with `ice_options=` on a page that filters by `is_loopback`.
"""

import ast
import builtins
import inspect
import re
import symtable
import sys
import textwrap
import types
from pathlib import Path

import pytest
import trio

REPOSITORY = Path(__file__).parent.parent
BLOCK = re.compile(
    r"^(?P<indent> *)(?:```(?:python|py)\n(?P<visible>.*?)^(?P=indent)```"
    r"|<!-- test\n(?P<hidden>.*?)^(?P=indent)-->)",
    re.MULTILINE | re.DOTALL,
)
CONTINUES = "# Continues the example above."
OPENERS = ("open_peer_connection", "open_ice_agent", "open_udp_mux")
USES_REAL_NETWORK = re.compile(r"aiortc|httpx|hypercorn|whip|socket|subprocess|run_process")
SLOW_PAGES = (
    "aiortc.md",
    "asyncio.md",
    "decoded-media.md",
    "files.md",
    "voice.md",
)  # they run codecs
PAGES = [
    pytest.param(page, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [])
    for page in (REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def read_blocks(page):
    """Yield each block's syntax tree, numbered by the page's lines, and whether it is visible."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        lines = (match["visible"] or match["hidden"]).splitlines(keepends=True)
        source = "".join(line.removeprefix(match["indent"]) for line in lines)
        padding = "\n" * (text.count("\n", 0, match.start()) + 1)
        yield ast.parse(padding + source, str(page)), match["visible"] is not None


def globals_used(table):
    yield from (each.get_name() for each in table.get_symbols() if each.is_global())
    for child in table.get_children():
        yield from globals_used(child)


def faults_when_pasted(text):
    """Yield what would stop each visible block in a file of its own."""
    known = set()
    for match in BLOCK.finditer(text):
        if not match["visible"]:
            continue
        source = textwrap.dedent(match["visible"])
        line = text.count("\n", 0, match.start()) + 1
        try:
            compile(source, "block", "exec")
        except SyntaxError as error:
            yield f"line {line + error.lineno}: {error.msg}"
            continue
        table = symtable.symtable(source, "block", "exec")
        if not source.startswith(CONTINUES):
            known = set(dir(builtins))
        known |= {each.get_name() for each in table.get_symbols() if each.is_local()}
        if unknown := sorted(set(globals_used(table)) - known):
            yield f"line {line}: the block doesn't define {', '.join(unknown)}"


def needs_namespace(trees):
    source = "\n".join(map(ast.unparse, trees))
    safe = {"network", "ice_options"} if "is_loopback" in source else {"network"}
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    return bool(USES_REAL_NETWORK.search(source)) or any(
        ast.unparse(call.func).endswith(OPENERS) and not safe & {k.arg for k in call.keywords}
        for call in calls
    )


def track_functions(tree, uncalled):
    """Add the tree's functions to `uncalled`, and make each remove itself when it is called."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            uncalled.add(name := f"{node.name} on line {node.lineno}")
            note = ast.parse(f"_uncalled.discard({name!r})").body[0]
            node.body.insert(0, ast.increment_lineno(note, node.lineno - 1))


def run_page(page, names):
    """Run the blocks in `names`, and return the functions that were never called."""
    uncalled = names["_uncalled"] = set()
    for tree, visible in read_blocks(page):
        if visible:
            track_functions(tree, uncalled)
        code = compile(tree, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if code.co_flags & inspect.CO_COROUTINE:
            trio.run(eval, code, names)
        else:
            exec(code, names)
    return uncalled


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, request, tmp_path, monkeypatch, capsys):
    if needs_namespace([tree for tree, _ in read_blocks(page)]):
        request.getfixturevalue("namespace")
    output = []

    def printed():
        output.append(capsys.readouterr().out)
        return "".join(output)

    program = types.ModuleType("__main__")
    vars(program).update(REPOSITORY=REPOSITORY, printed=printed)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [page.name])
    uncalled = run_page(page, vars(program))
    assert not uncalled, "call these from a <!-- test --> comment"


@pytest.mark.parametrize(
    "page",
    [*(each.values[0] for each in PAGES), REPOSITORY / "examples" / "README.md"],
    ids=lambda page: str(page.relative_to(REPOSITORY)),
)
def test_each_block_can_be_pasted(page):
    assert list(faults_when_pasted(page.read_text(encoding="utf-8"))) == []


@pytest.mark.parametrize(
    ("block", "fault"),
    [
        ("import os\nasync def f(x):\n    await x(os, len)", None),
        (f"{CONTINUES}\nshown.sleep", None),
        ("import trio\nasync with trio.open_nursery():\n    pass", "outside"),
        ("import trio\nawait trio.sleep(0)", "outside"),
        ("import trio\nasync for _ in trio:\n    pass", "outside"),
        ("def f():\n    return [shown for _ in 'ab']", "define shown"),
        ("def f(x: shown):\n    pass", "define shown"),
        (f"{CONTINUES}\nhidden.sleep", "define hidden"),
    ],
)
def test_a_block_that_cannot_be_pasted_is_found(block, fault):
    before = "```python\nimport trio as shown\n```\n<!-- test\nimport trio as hidden\n-->\n"
    found = list(faults_when_pasted(f"{before}```python\n{block}\n```\n"))
    assert [fault in each for each in found] == ([True] if fault else [])


def test_hidden_blocks_run_and_uncalled_functions_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nasync def used():\n    return 1\ndef unused():\n    pass\n```\n"
        "<!-- test\nresult = await used()\n-->\n"
    )
    names = {}
    assert run_page(page, names) == {"unused on line 4"}
    assert names["result"] == 1


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("trio_rtc.open_peer_connection()", True),
        ("open_ice_agent(role=role, ice_options=options)", True),
        ("import aiortc", True),
        ("open_peer_connection(network=host)", False),
        ("f = lambda ip: ip.is_loopback; open_peer_connection(ice_options=options)", False),
    ],
)
def test_pages_that_could_reach_a_real_network_need_the_namespace(source, expected):
    assert needs_namespace([ast.parse(source)]) is expected
