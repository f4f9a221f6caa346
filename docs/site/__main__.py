"""``python -m docs.site`` writes the site to build/docs/html, and fails on any warning."""

import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import build_main

from . import pages, reference

BUILD = pages.REPOSITORY / "build" / "docs"


def main() -> int:
    shutil.rmtree(BUILD, ignore_errors=True)
    source, html = BUILD / "source", BUILD / "html"
    written = reference.pages()
    for name, text in (pages.manual(pages.REPOSITORY, list(written)) | written).items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text, encoding="utf-8")
    options = ["--fail-on-warning", "--nitpicky", "--quiet", f"--doctree-dir={BUILD / 'doctrees'}"]
    status = build_main([*options, f"--conf-dir={Path(__file__).parent}", str(source), str(html)])
    print("The warnings above are errors." if status else f"Open {html / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
