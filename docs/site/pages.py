"""Turns the repository's Markdown into Sphinx's sources. A line keeps its number, for warnings."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
OUTSIDE_DOCS = {"README.md": "overview.md", "examples/README.md": "examples.md"}
LANGUAGES = {".py": "python", ".js": "javascript", ".html": "html", ".css": "css"}

# Code is matched too, so that what looks like a link inside it is left alone.
PIECE = re.compile(
    r"(?P<hidden>^ *<!-- test\n.*?^ *-->)|^ *```.*?^ *```|`[^`\n]+`"
    r"|\]\((?P<path>[^):#\s]+)(?P<anchor>#[^)\s]*)?\)",
    re.MULTILINE | re.DOTALL,
)


def name_in_site(path: str) -> str:
    """Of a file or folder of the repository. Code gets a page, since the site has no checkout."""
    if path in OUTSIDE_DOCS:
        return OUTSIDE_DOCS[path]
    if path.endswith((".md", ".svg")):
        return path.removeprefix("docs/")
    return f"code/{path}.md"


def convert(path: str, text: str) -> tuple[str, list[str]]:
    """A page without its hidden tests and with the site's links, and the paths that it links to."""
    linked = []

    def replace(piece: re.Match[str]) -> str:
        if piece["hidden"]:
            return "\n" * piece[0].count("\n")
        if not piece["path"]:
            return piece[0]
        linked.append(posixpath.normpath(posixpath.join(posixpath.dirname(path), piece["path"])))
        here = posixpath.dirname(name_in_site(path)) or "."
        return f"]({posixpath.relpath(name_in_site(linked[-1]), here)}{piece['anchor'] or ''})"

    return PIECE.sub(replace, text), linked


def code_page(repository: Path, path: str) -> str:
    place = repository / path
    files = sorted(each for each in place.glob("*") if each.suffix in LANGUAGES) or [place]
    parts = [f"---\norphan: true\nnosearch: true\n---\n# `{path}`"]
    for file in files:
        if file != place:
            parts.append(f"## `{file.name}`")
        code = file.read_text(encoding="utf-8").rstrip()
        parts.append(f"``````{LANGUAGES.get(file.suffix, 'text')}\n{code}\n``````")
    return "\n\n".join(parts) + "\n"


def toctree(caption: str, option: str, names: Sequence[str]) -> str:
    return "\n".join(["\n```{toctree}", option, f":caption: {caption}", *names, "```\n"])


def sidebar(index: str, reference: Sequence[str]) -> str:
    """Each section of the index is a group, of the pages that begin its table's rows."""
    groups = []
    for section in index.split("\n## ")[1:]:
        rows = re.findall(r"^\| \[([^]]+)\]\(([\w-]+\.md)\)", section, re.MULTILINE)
        if rows:
            names = [f"{title} <{page}>" for title, page in rows]
            groups.append(toctree(section.partition("\n")[0], ":hidden:", names))
    return "".join([*groups, toctree("API reference", ":maxdepth: 1", reference)])


def manual(repository: Path, reference: Sequence[str]) -> dict[str, str]:
    """Every source but the pages named in ``reference``. Sphinx reports a link that is broken."""
    in_docs = (f"docs/{page.name}" for page in sorted(repository.glob("docs/*.md")))
    sources = {}
    for path in (*OUTSIDE_DOCS, *in_docs):
        text = (repository / path).read_text(encoding="utf-8")
        sources[name_in_site(path)], linked = convert(path, text)
        for each in linked:
            if each.endswith(".md") or not (repository / each).exists():
                continue
            if each.endswith(".svg"):
                sources[name_in_site(each)] = (repository / each).read_text(encoding="utf-8")
            else:
                sources[name_in_site(each)] = code_page(repository, each)
    sources["index.md"] += sidebar(sources["index.md"], reference)
    return sources
