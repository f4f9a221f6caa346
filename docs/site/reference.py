"""Writes the API reference from the public modules, so a new name or member appears unasked.

It uses the description of the API that the tests pin. Sphinx's autodoc would show the private
classes behind the public ones, the expansions of type aliases, and attrs' placeholders.
"""

import importlib
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from tests import surface

from . import docstrings

# `trio_rtc` is too large for one page. A name goes on the first page that fits it.
CORE_PAGES: dict[str, Callable[[str, object], object]] = {
    "Errors": lambda name, value: inspect.isclass(value) and issubclass(value, Exception),
    "Stats": lambda name, value: re.search("Stats|Totals|Trace", name, re.IGNORECASE),
    "States": lambda name, value: name.endswith("State"),
    "ICE": lambda name, value: re.search("^Ice|_ice_|Udp|_udp_|^Network", name),
    "Tracks and packets": lambda name, value: (
        re.search("Rtc?p|Track|Codec|CODEC|Frame|Dtmf|Kind|Direction|Feedback", name)
        or value in typing.get_args(importlib.import_module("trio_rtc").RtcpMessage)
    ),
    "Connections": lambda name, value: True,
}


class Text(str):
    """What a signature shows without quotes."""

    __repr__ = str.__str__


def directive(kind: str, signature: str, options: Mapping[str, str], *content: str) -> str:
    head = "".join(f":{name}: {value}\n" for name, value in options.items())
    body = "\n\n".join(filter(None, content))
    return f".. py:{kind}:: {signature}\n" + textwrap.indent(f"{head}\n{body}\n", "   ")


def default_text(value: object) -> str:
    if isinstance(value, Mapping):
        return repr(dict(value))
    return surface.exported_name(value) or surface.value_text(value)


def signature_text(function: Any, defaults: Mapping[str, object] = {}) -> str:
    signature = inspect.signature(function)
    shown = []
    for each in signature.parameters.values():
        if each.name not in ("self", "cls"):
            default = defaults.get(each.name, each.default)
            default = default if default is each.empty else Text(default_text(default))
            annotation = Text(surface.type_text(each.annotation))
            shown.append(each.replace(annotation=annotation, default=default))
    text = str(inspect.Signature(shown))
    if function.__name__ == "__init__":
        return text
    return f"{text} -> {surface.type_text(signature.return_annotation)}"


def function_entry(kind: str, name: str, value: Any) -> str:
    function = getattr(value, "__func__", value)
    options = {} if function is value else {type(value).__name__: ""}
    if inspect.iscoroutinefunction(function):
        options["async"] = ""
    text = docstrings.description(function)
    return directive(kind, name + signature_text(function), options, text)


def fields_of(cls: type) -> dict[str, object]:
    """The types of its public fields, or of the attributes that its constructor sets."""
    if attrs.has(cls):
        found = {each.name: each.type for each in attrs.fields(cls)}
    elif surface.has_public_constructor(cls):
        stored = cls.__init__.__code__.co_names
        found = {a: b for a, b in cls.__init__.__annotations__.items() if a in stored}
    else:
        found = {}
    return {name: hint for name, hint in found.items() if not name.startswith("_")}


def member_entries(cls: type) -> Iterator[str]:
    explained = docstrings.attributes(cls)
    for name, hint in fields_of(cls).items():
        options = {"type": surface.type_text(hint)}
        yield directive("attribute", name, options, explained.get(name, ""))
    order = list(vars(cls))
    members = dict(surface.members(cls))
    for name in sorted(
        members, key=lambda each: order.index(each) if each in order else len(order)
    ):
        member = members[name]
        if isinstance(member, property):
            hint = surface.type_text(member.fget.__annotations__["return"])
            yield directive("property", name, {"type": hint}, docstrings.description(member))
        elif inspect.isroutine(member):
            yield function_entry("method", name, member)
        else:
            yield directive("attribute", name, {"value": repr(member)}, explained.get(name, ""))


def class_entry(name: str, cls: type) -> str:
    if surface.has_public_constructor(cls):
        name += signature_text(cls.__init__, surface.defaults_of(cls) if attrs.has(cls) else {})
    bases = [
        f"`{base.__module__}.{base.__name__}`".replace("builtins.", "")
        for base in cls.__bases__
        if base is not object and "._" not in base.__module__
    ]
    text = docstrings.description(cls)
    inherits = f":Bases: {', '.join(bases)}" if bases and text else ""
    kind = "exception" if issubclass(cls, Exception) else "class"
    return directive(kind, name, {}, text, inherits, *member_entries(cls))


def constant_entry(name: str, value: object) -> str:
    text = docstrings.of_constant(name, value)
    if typing.get_origin(value) is typing.Literal:
        listed = "One of " + ", ".join(f'``"{each}"``' for each in typing.get_args(value)) + "."
    elif typing.get_origin(value) in surface.UNIONS:
        names = map(surface.type_text, typing.get_args(value))
        listed = "One of " + ", ".join(f"`{each}`" for each in names) + "."
    else:
        items = value if isinstance(value, tuple) else [value]
        lines = "\n".join(map(surface.value_text, items))
        listed = ".. code-block:: python\n\n" + textwrap.indent(lines, "   ")
    # A list of values is no explanation, so alone it must not pass the check for one.
    return directive(
        "type" if typing.get_origin(value) else "data", name, {}, text, text and listed
    )


def entry(name: str, value: object) -> str:
    if inspect.isclass(value):
        return class_entry(name, value)
    if inspect.isroutine(value):
        return function_entry("function", name, value)
    return constant_entry(name, value)


def reading_order(item: tuple[str, object]) -> tuple[bool, ...]:
    """What opens things, other functions, live objects, values, and last the aliases."""
    name, value = item
    first = name == "open_peer_connection", name.startswith("open_"), inspect.isroutine(value)
    then = name in ("PeerConnection", "PeerStats", "RtcError"), hasattr(value, "_has_home")
    return tuple(not each for each in (*first, *then, inspect.isclass(value)))


def exported(module: str) -> list[tuple[str, object]]:
    namespace = vars(importlib.import_module(module))
    return sorted(((name, namespace[name]) for name in namespace["__all__"]), key=reading_order)


def page(title: str, *parts: str, underline: str = "=") -> str:
    return "\n\n".join([f"{title}\n{underline * len(title)}", *parts]) + "\n"


def module_head(module: str) -> str:
    return f".. py:module:: {module}\n\n{docstrings.description(importlib.import_module(module))}"


def core_pages() -> Iterator[tuple[str, str]]:
    entries: dict[str, list[str]] = {title: [] for title in reversed(CORE_PAGES)}
    for name, value in exported("trio_rtc"):
        title = next(title for title, fits in CORE_PAGES.items() if fits(name, value))
        entries[title].append(entry(name, value))
    head = ".. py:module:: trio_rtc"
    for title, found in entries.items():
        yield title.split()[0].lower(), page(title, head, "Import these from `trio_rtc`.", *found)
        head = ".. py:currentmodule:: trio_rtc"


def asyncio_entry(module: str, name: str, value: Any) -> str:
    """It points to the Trio form, whose arguments and members it shares."""
    text = f"The asyncio form of `{module}.{name}`."
    if inspect.isclass(value):
        return directive("class", name, {}, text)
    if name.startswith("open_"):
        opened = re.fullmatch(r"\w+\[(\w+)\]", surface.type_text(value.__annotations__["return"]))
        closes = any(
            path.endswith(f".{opened[1]}") and hasattr(cls, "aclose")
            for path, cls in surface.exports()
        )
        text += " Use it in ``async with``"
        text += ", or ``await`` it and later call ``aclose``." if closes else "."
    options = {"async": ""} if inspect.iscoroutinefunction(value) else {}
    return directive("function", f"{name}(...)", options, text)


def asyncio_sections() -> Iterator[str]:
    for module in surface.MODULES:
        face = importlib.import_module(surface.aio_name(module))
        same = [name for name, value in exported(module) if getattr(face, name) is value]
        parts = [asyncio_entry(module, *each) for each in exported(module) if each[0] not in same]
        if same:
            links = ", ".join(f"`~{module}.{name}`" for name in sorted(same))
            parts.append(f"These are the same objects as in `{module}`: {links}.")
        if module == "trio_rtc":
            parts.insert(0, "The :doc:`guide to asyncio </asyncio>` has what differs from Trio.")
        underline = "=" if module == "trio_rtc" else "-"
        yield page(face.__name__, module_head(face.__name__), *parts, underline=underline)


def pages() -> dict[str, str]:
    """The text of each page, by its name among the sources."""
    found = dict(core_pages())
    for module in surface.MODULES[1:]:
        entries = (entry(*each) for each in exported(module))
        found[module.rpartition(".")[2]] = page(module, module_head(module), *entries)
    found["aio"] = "\n".join(asyncio_sections())
    return {f"reference/{name}.rst": text for name, text in found.items()}
