"""Sphinx hooks that link names to their entries, and check that the reference is whole."""

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

import attrs
from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

from tests import surface

from . import links

logger = logging.getLogger(__name__)

# What the manual calls an object of each class.
VARIABLES = {
    "pc": "PeerConnection",
    "channel": "DataChannel",
    "sender": "RtpSender",
    "track": "RemoteTrack",
    "transceiver": "RtpTransceiver",
    "router": "Router",
    "publication": "Publication",
    "subscription": "Subscription",
    "endpoint": "Endpoint",
    "request": "Request",
    "session": "Session",
    "mux": "UdpMux",
}
MENTION = re.compile(r"(?:await )?([\w.]+)(?:\(.*\))?")


def public_paths() -> Iterator[str]:
    """Every name, member and field, found without the code that writes the reference."""
    for path, value in surface.surface():
        yield path
        if isinstance(value, type) and attrs.has(value):
            yield from (f"{path}.{name}" for name in attrs.fields_dict(value) if name[0] != "_")


@functools.cache
def paths_by_ending() -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in dict.fromkeys(public_paths()):
        parts = path.split(".")
        for start in range(len(parts)):
            found[".".join(parts[start:])].append(path)
    return dict(found)


def path_of(name: str) -> str | None:
    """The public path that ends in ``name``, if only one does."""
    paths = paths_by_ending().get(name, [])
    return paths[0] if len(paths) == 1 else None


def resolve(
    app: Sphinx, env: BuildEnvironment, node: addnodes.pending_xref, text: nodes.Element
) -> nodes.Element | None:
    """For a name outside the present class and module: ours, or else Python's or Trio's."""
    if node["refdomain"] != "py":
        return None
    name = node["reftarget"]
    if path := path_of(name):
        domain = env.domains.python_domain
        return domain.resolve_xref(env, node["refdoc"], app.builder, "obj", path, node, text)
    if address := links.address(name):
        return nodes.reference("", "", text, internal=False, refuri=address)
    return text if links.UNLINKED.fullmatch(name) else None


@functools.cache
def parameter_names() -> set[str]:
    functions = (getattr(value, "__func__", value) for _, value in surface.surface())
    signatures = map(inspect.signature, filter(inspect.isfunction, functions))
    return {name for signature in signatures for name in signature.parameters}


def subjects(code: nodes.Element) -> list[str]:
    """In a table, what the cells before it and the first heading name, which may be its class."""
    row = code
    while row is not None and not isinstance(row, nodes.row):
        row = row.parent
    if row is None:
        return []
    earlier = takewhile(lambda cell: code not in cell.findall(nodes.literal), row)
    cells = (*earlier, row.parent.parent.next_node(nodes.entry))
    return [found.astext() for cell in cells if (found := cell.next_node(nodes.literal))]


def mentioned(code: nodes.Element) -> str | None:
    """The name that a piece of code in a guide surely means."""
    if not (mention := MENTION.fullmatch(code.astext())):
        return None
    first, dot, rest = mention[1].partition(".")
    if dot:
        name = f"{VARIABLES.get(first, first)}.{rest}"
        return name if first == "trio" and links.address(name) else path_of(name)
    for owner in (*subjects(code), *surface.MODULES):
        if path := path_of(f"{owner}.{first}"):
            return path
    # A plain word could be anything, and so could a member that an argument is named after.
    return path_of(first) if "_" in first and first not in parameter_names() else None


def link_mentions(app: Sphinx, doctree: nodes.document) -> None:
    """Markdown that must also work on GitHub can't link to the reference itself."""
    if app.env.docname.startswith(("reference/", "code/")):
        return
    for code in list(doctree.findall(nodes.literal)):
        ancestors = (code.parent, code.parent.parent)
        taken = (nodes.title, nodes.reference, addnodes.pending_xref)
        if any(isinstance(each, taken) for each in ancestors):
            continue
        if path := mentioned(code):
            link = addnodes.pending_xref(
                "", refdomain="py", reftype="obj", reftarget=path, refdoc=app.env.docname
            )
            code.replace_self(link)
            link += code


def match_exactly(app: Sphinx, doctree: nodes.document) -> None:
    """Or Sphinx takes a type for any entry that ends in its name, such as its asyncio form."""
    for link in doctree.findall(addnodes.pending_xref):
        link.attributes.pop("refspecific", None)


def check_explained(app: Sphinx, doctree: nodes.document) -> None:
    for entry in doctree.findall(addnodes.desc):
        signature, content = entry[0], entry[-1]
        if not any(isinstance(child, nodes.paragraph) for child in content):
            advice = {
                "attribute": "list it under `Attributes:` in its class's docstring",
                "type": "put a string after its assignment",
                "data": "put a string after its assignment",
            }.get(entry["objtype"], "give it a docstring")
            logger.warning(f"{signature['ids'][0]} has no explanation: {advice}")


def check_whole(app: Sphinx, env: BuildEnvironment) -> None:
    for path in sorted(set(public_paths()) - set(env.domains.python_domain.objects)):
        logger.warning(f"{path} is missing from the reference")


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", link_mentions)
    app.connect("doctree-read", match_exactly)
    app.connect("doctree-read", check_explained)
    app.connect("env-check-consistency", check_whole)
    app.connect("missing-reference", resolve)
