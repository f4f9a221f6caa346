"""Finds what the source says about a public name, and puts it in Sphinx's terms."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from itertools import pairwise

SECTION = re.compile(r"^(Args|Attributes|Raises|Returns):\n((?:    .*\n?)+)", re.MULTILINE)
ENTRY = re.compile(r"^    (\*{0,2}[\w.]+(?:, [\w.]+)*): (.*(?:\n     .*)*)", re.MULTILINE)


def entries(body: str) -> Iterator[tuple[str, str]]:
    """Each name in a section with its text. One entry may explain several, as in ``a, b: ...``."""
    for names, text in ENTRY.findall(body):
        yield from ((name.lstrip("*"), " ".join(text.split())) for name in names.split(", "))


def description(value: object) -> str:
    """The docstring as reStructuredText, without the attributes, which get entries of their own."""

    def as_fields(section: re.Match[str]) -> str:
        title, body = section.groups()
        if title == "Returns":
            return f":returns: {' '.join(body.split())}\n"
        if title == "Attributes":
            return ""
        field = "param" if title == "Args" else "raises"
        return "".join(f":{field} {name}: {text}\n" for name, text in entries(body))

    # Not `inspect.getdoc`, which would pass off a base class's words as this one's.
    return SECTION.sub(as_fields, inspect.cleandoc(value.__doc__ or "")).strip()


def attributes(cls: type) -> dict[str, str]:
    """What the class's docstring lists under ``Attributes:``."""
    sections = SECTION.findall(inspect.cleandoc(cls.__doc__ or ""))
    return dict(each for title, body in sections if title == "Attributes" for each in entries(body))


def of_constant(name: str, value: object) -> str:
    """A constant or a type alias can't hold a docstring, so its own follows the assignment."""
    for path, module in list(sys.modules.items()):
        if path.startswith("trio_rtc.") and vars(module).get(name) is value:
            for first, second in pairwise(ast.parse(inspect.getsource(module)).body):
                match first, second:
                    case (
                        ast.AnnAssign(target=ast.Name(assigned))
                        | ast.Assign(targets=[ast.Name(assigned)]),
                        ast.Expr(ast.Constant(str(text))),
                    ) if assigned == name:
                        return inspect.cleandoc(text)
    return ""
