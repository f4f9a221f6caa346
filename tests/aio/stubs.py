"""``python -m tests.aio.stubs`` writes the types of `trio_rtc.aio` from those of the Trio API.

It needs ruff, to lay the files out.
"""

import importlib
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import trio

from trio_rtc import aio

from ..surface import MODULES, aio_name, type_text

FOLDER = Path(aio.__file__).parent
HEADER = "# Written by `python -m tests.aio.stubs`. Do not edit it.\n"
FOREIGN = {
    "collections.abc": "AsyncIterable AsyncIterator Awaitable Callable Collection Mapping"
    " MutableMapping Sequence",
    "contextlib": "AbstractAsyncContextManager",
    "numpy.typing": "NDArray",
    "os": "PathLike",
    "typing": "Any Literal Self final",
    "trio_rtc.aio._types": "Opened ReceiveChannel",
    None: "av httpx numpy",
}


def path_of(module):
    return FOLDER / f"{module.partition('.')[2] or '__init__'}.pyi"


def exported(name):
    modules = map(importlib.import_module, MODULES)
    return next((module for module in modules if name in module.__all__), None)


def docstring(value):
    text = inspect.getdoc(value)
    if not text:
        return "..."
    return f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'


def indented(text):
    return textwrap.indent(text, "    ")


class Text(str):
    """What a signature shows without quotes."""

    __repr__ = str.__str__


def result_text(function):
    text = type_text(inspect.signature(function).return_annotation)
    if not function.__name__.startswith("open_"):
        return text
    name = re.fullmatch(r"\w+\[(\w+)\]", text)[1]
    can_close = hasattr(getattr(exported(name), name), "aclose")
    return f"{'Opened' if can_close else 'AbstractAsyncContextManager'}[{name}]"


def parameter_of(parameter):
    if parameter.name == "self":
        return parameter
    default = parameter.default
    if not (
        default is parameter.empty or default == () or type(default) in (int, float, str, bool)
    ):
        default = default and Text("...")
    annotation = re.sub(r"None \| (.*)", r"\1 | None", type_text(parameter.annotation))
    return parameter.replace(annotation=Text(annotation), default=default)


def function_text(name, function):
    parameters = map(parameter_of, inspect.signature(function).parameters.values())
    signature = inspect.Signature(list(parameters), return_annotation=Text(result_text(function)))
    kind = "async def" if inspect.iscoroutinefunction(function) else "def"
    return f"{kind} {name}{signature}:\n{indented(docstring(function))}\n"


def member_texts(cls):
    for name in sorted(dir(cls)):
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property) and not name.startswith("_"):
            yield f"@property\n{function_text(name, member.fget)}"
        elif name == "__call__" or not name.startswith("_"):
            yield function_text(name, member)
    if issubclass(cls, trio.abc.AsyncResource):
        yield "async def __aenter__(self) -> Self: ...\n"
        yield "async def __aexit__(self, *details: object) -> None: ...\n"
    if issubclass(cls, trio.abc.ReceiveChannel):
        yield "def __aiter__(self) -> Self: ...\n"
        yield f"async def __anext__(self) -> {result_text(cls.receive)}: ...\n"


def class_text(name, cls):
    body = "\n".join([f"{docstring(cls)}\n", *member_texts(cls)])
    return f"@final\nclass {name}:\n{indented(body)}"


def stub_of(module):
    """Its imports are in no order, and may be on many lines."""
    source, face = map(importlib.import_module, (module, aio_name(module)))
    imports, definitions = [], []
    for name in source.__all__:
        value = getattr(source, name)
        if getattr(face, name) is value:
            imports.append(f"from {module} import {name}")
        else:
            definitions.append(
                (class_text if inspect.isclass(value) else function_text)(name, value)
            )
    code = re.sub(r'""".*?"""', "", "".join(definitions), flags=re.DOTALL)
    for word in sorted(set(re.findall(r"(?<![\w.])\w+", code)) - set(source.__all__)):
        if home := exported(word):
            imports.append(f"from {aio_name(home.__name__)} import {word}")
        for origin, names in FOREIGN.items():
            if word in names.split():
                imports.append(f"from {origin} import {word}" if origin else f"import {word}")
    if face is aio:
        children = [each.partition(".")[2] for each in MODULES[1:]]
        imports += [f"from trio_rtc.aio import {child} as {child}" for child in children]
    head = [f"{HEADER}{docstring(face)}\n", *imports, f"\n__all__ = {source.__all__!r}\n"]
    return "\n".join(head + definitions)


if __name__ == "__main__":
    for module in MODULES:
        path_of(module).write_text(stub_of(module))
    paths = [*map(path_of, MODULES)]
    subprocess.run([sys.executable, "-m", "ruff", "check", "-q", "--select=I", "--fix", *paths])
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", *paths], check=True)
