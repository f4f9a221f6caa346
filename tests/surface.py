"""Describes the public API as facts, one to a line.

A parameter, a base class and a member of a ``Literal`` each have a line of their own. So a new
name, an optional parameter or a new member of an exported ``Literal`` only adds lines. Any change
to a released line counts as a break, except that a parameter's union of types may gain members.

``python -m tests.surface`` writes the present facts to ``data/surface.txt``.
"""

import importlib
import inspect
import re
import types
import typing
from pathlib import Path

import attrs

MODULES = ("trio_rtc", "trio_rtc.media", "trio_rtc.sfu", "trio_rtc.testing", "trio_rtc.whip")
PINNED = Path(__file__).parent / "data" / "surface.txt"

# The special methods that a program calls through syntax.
SYNTAX = ("__aenter__", "__aexit__", "__aiter__", "__anext__", "__call__", "__iter__", "__len__")
UNIONS = (typing.Union, types.UnionType)


def aio_name(module):
    """Its asyncio form, which needs no pin: tests/aio holds it to the Trio one."""
    return module.replace("trio_rtc", "trio_rtc.aio")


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
            yield name, value


def surface():
    for path, value in exports():
        yield path, value
        if inspect.isclass(value):
            yield from ((f"{path}.{name}", member) for name, member in members(value))


def exported_name(value):
    names = (path for path, each in exports() if type(each) is type(value) and each == value)
    return next(names, "").rpartition(".")[2]


def type_text(hint):
    """The same on every Python, and wherever a class is defined."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, str | typing.ForwardRef):
        return getattr(hint, "__forward_arg__", hint)
    if isinstance(hint, list):
        return f"[{', '.join(map(type_text, hint))}]"
    if origin is None:
        names = {type(None): "None", None: "None", ...: "...", inspect.Parameter.empty: "untyped"}
        return names.get(hint) or hint.__name__
    if name := exported_name(hint):
        return name
    if origin in UNIONS:
        return " | ".join(map(type_text, arguments))
    shown = map(repr if origin is typing.Literal else type_text, arguments)
    return f"{type_text(origin)}[{', '.join(shown)}]"


def value_text(value):
    """Of an attrs instance, only the fields that differ from their defaults, as more may come."""
    if not attrs.has(type(value)):
        return repr(value)
    defaults = defaults_of(type(value))
    fields = attrs.asdict(value, recurse=False).items()
    given = [f"{name}={each!r}" for name, each in fields if each != defaults.get(name, ...)]
    return f"{type(value).__name__}({', '.join(given)})"


def defaults_of(cls):
    return {
        field.alias: field.default.factory()
        if isinstance(field.default, attrs.Factory)
        else field.default
        for field in attrs.fields(cls)
        if field.default is not attrs.NOTHING
    }


def parameter_facts(path, function, defaults=()):
    parameters = inspect.signature(function).parameters.values()
    for index, each in enumerate(each for each in parameters if each.name not in ("self", "cls")):
        place = each.kind.description
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            place += f" {index}"
        fact = f"{path}({each.name}) {place}: {type_text(each.annotation)}"
        if each.default is not each.empty:
            default = dict(defaults).get(each.name, each.default)
            fact += f" = {exported_name(default) or value_text(default)}"
        yield fact


def has_public_constructor(cls):
    if not inspect.isfunction(cls.__init__) or type(cls).__name__ == "NoPublicConstructor":
        return False
    return not hasattr(cls, "_create") and not inspect.isabstract(cls)


def class_facts(path, cls):
    yield f"{path} class"
    for base in cls.__mro__[1:]:
        foreign = base.__module__.partition(".")[0] in ("builtins", "trio") and base is not object
        if foreign or exported_name(base):
            yield f"{path} is a {base.__name__}"
    yield from (f"{path} has {name}" for name in SYNTAX if name in dir(cls))
    if cls.__hash__ is not None:
        yield f"{path} is hashable"
    if attrs.has(cls):
        yield from (
            f"{path}.{each.name} field: {type_text(each.type)}" for each in attrs.fields(cls)
        )
    if has_public_constructor(cls):
        yield from parameter_facts(path, cls.__init__, defaults_of(cls) if attrs.has(cls) else ())


def facts_of(path, value):
    if inspect.isclass(value):
        yield from class_facts(path, value)
    elif isinstance(value, property):
        yield f"{path} property: {type_text(inspect.signature(value.fget).return_annotation)}"
        if value.fset:
            yield f"{path} is settable"
    elif inspect.isroutine(value):
        function = getattr(value, "__func__", value)
        kind = "def" if function is value else type(value).__name__
        if inspect.iscoroutinefunction(function):
            kind = f"async {kind}"
        yield f"{path} {kind} -> {type_text(inspect.signature(function).return_annotation)}"
        yield from parameter_facts(path, function)
    elif typing.get_origin(value) is typing.Literal:
        yield from (f"{path} includes {each!r}" for each in typing.get_args(value))
    elif typing.get_origin(value) in UNIONS:
        yield from (f"{path} includes {type_text(each)}" for each in typing.get_args(value))
    elif isinstance(value, tuple):
        yield from (f"{path} includes {value_text(each)}" for each in value)
    else:
        yield f"{path} = {value_text(value)}"


def facts():
    return [fact for each in surface() for fact in facts_of(*each)]


def widens(fact, released):
    """Whether ``fact`` is the parameter ``released``, taking its types and then more."""
    parameter = re.fullmatch(r"([\w.]+\(\w+\) [^:]+: [^=]+?)( = .*)?", released)
    if parameter is None:
        return False
    head, default = map(re.escape, parameter.groups(""))
    return re.fullmatch(rf"{head} \| [^=]+{default}", fact) is not None


def breaks(released, present):
    """What a program that was written against ``released`` could trip over in ``present``."""
    changed = set(released) - set(present)
    present = [next((old for old in changed if widens(fact, old)), fact) for fact in present]
    old, new = set(released), set(present)
    found = [f"gone or changed: {fact}" for fact in released if fact not in new]
    names = {re.match(r"[\w.]+", fact)[0] for fact in released}
    for fact in present:
        required = re.fullmatch(r"([\w.]+)\(\w+\) (?!variadic)[^=]*", fact)
        if required and required[1] in names and fact not in old:
            found.append(f"newly required: {fact}")
    return found


if __name__ == "__main__":
    PINNED.write_text("\n".join(facts()) + "\n")
