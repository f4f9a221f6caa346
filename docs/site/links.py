"""The addresses of Python's and Trio's documentation for a name.

Intersphinx would download an index of each. Their pages are laid out regularly enough to do without
one, so the site builds the same offline. A name that no rule covers gets no address, which fails
the build, and so does one that doesn't exist.
"""

import builtins
import pkgutil
import re

# The oldest Python that we support, whose pages no longer move.
PYTHON = "https://docs.python.org/3.11/library"
TRIO = "https://trio.readthedocs.io/en/stable"

# Each has one page, named after it. An annotation's bare name is looked for in this order.
STANDARD_MODULES = (
    "collections.abc",
    "typing",
    "contextlib",
    "datetime",
    "ipaddress",
    "pathlib",
    "logging",
    "json",
    "ssl",
    "os",
)
BUILTIN_PAGES = {
    "functions": "bool|float|int|object",
    "stdtypes": "bytearray|bytes|dict|frozenset|list|memoryview|range|set|str|tuple",
    "constants": "None|True|False",
    "exceptions": r"\w*(Error|Exception|ExceptionGroup)|KeyboardInterrupt|StopAsyncIteration",
}
TRIO_PAGES = {
    "reference-io": r"abc\.(AsyncResource|\w*Channel|\w*Stream)(\.\w+)?|Path",
    "reference-testing": r"testing\.MockClock",
    "reference-lowlevel": r"lowlevel\.[a-z_]+",
    "reference-core": r"run|current_time|sleep\w*|(fail|move_on)_\w+|open_nursery|Nursery|Event"
    r"|CancelScope|(to|from)_thread\.\w+|Cancelled|WouldBlock|EndOfChannel|\w+ResourceError"
    r"|TooSlowError",
}
# Types from these are shown without a link.
UNLINKED = re.compile(r"(av|httpx|numpy)\.[\w.]+|NDArray")


def exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError):
        return False
    return True


def page_for(name: str, pages: dict[str, str]) -> str | None:
    return next((page for page, names in pages.items() if re.fullmatch(names, name)), None)


def address(name: str) -> str | None:
    if hasattr(builtins, name):
        page = page_for(name, BUILTIN_PAGES)
        return page and f"{PYTHON}/{page}.html#{name}"
    for module in STANDARD_MODULES:
        for full in (f"{module}.{name}", name):
            if full.rpartition(".")[0] == module and exists(full):
                return f"{PYTHON}/{module}.html#{full}"
    for full in (name, f"trio.abc.{name}", f"trio.testing.{name}"):
        if full.startswith("trio.") and exists(full):
            page = page_for(full.removeprefix("trio."), TRIO_PAGES)
            return page and f"{TRIO}/{page}.html#{full}"
    return None
