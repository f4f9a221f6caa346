"""Give a file the name that a stranger chose, as far as that is safe on any system."""

import os
import re
from pathlib import Path

MAX_BYTES = 255  # of a name, on the usual file systems
MAX_SUFFIX = 16  # characters. What is longer is no file type, and may be cut.
# Separators, what Windows forbids, and controls: those of terminals and those that reverse text.
UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]')
DEVICE = re.compile(r"(?i)(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)")


def safe_name(wanted: str, number: int = 1) -> str:
    """It is never a path, a hidden file or a device. A ``number`` over 1 goes before its suffix."""
    name = UNSAFE.sub("_", wanted).strip(". ") or "file"
    suffix = re.search(rf"(\.tar)?\.[^.]{{1,{MAX_SUFFIX}}}$|$", name)
    assert suffix is not None
    stem, end = name[: suffix.start()], (f" ({number})" if number > 1 else "") + suffix[0]
    short = (_cut(stem, MAX_BYTES - len(end.encode())) + end).rstrip(". ")
    return safe_name(f"_{name}", number) if DEVICE.match(short) else short


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def give_name(part: Path, wanted: str) -> Path:
    """Put the finished file ``part`` under the first free name, in its own folder."""
    number = 1
    while True:
        try:
            return _move(part, part.with_name(safe_name(wanted, number)))
        except FileExistsError:
            number += 1


def _move(part: Path, path: Path) -> Path:
    try:
        os.link(part, path)  # Unlike a rename, this never replaces a file.
    except OSError:  # FAT has no links, so an empty file holds the name for a moment.
        path.touch(exist_ok=False)
        try:
            part.replace(path)
        except OSError:
            path.unlink()
            raise
    part.unlink(missing_ok=True)
    return path
