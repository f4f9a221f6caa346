"""Makes the table in docs/interoperability.md from the `shows` marks of this folder's tests.

`python -m tests.stacks.table` writes it again, and `test_table.py` fails if it is out of date.
"""

import importlib
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "interoperability.md"
STACKS = {
    "ffmpeg": "FFmpeg 8",
    "pion": "Pion 3.1",
    "gstreamer": "GStreamer 1.22",
    "janus": "Janus 1.1",
    "mediamtx": "MediaMTX 1.17",
    "mbedtls": "Mbed TLS 2.28",
}
# The label of each mark, in the table's order.
ROWS = {
    "We offer": "We offer",
    "They offer": "They offer",
    "WHIP": "Signalling by WHIP",
    "DTLS client": "We are the DTLS client",
    "DTLS server": "We are the DTLS server",
    "Audio from them": "Audio from them",
    "Audio to them": "Audio to them",
    "Video from them": "Video from them",
    "Video to them": "Video to them",
    "Simulcast from them": "Simulcast from them",
    "Simulcast to them": "Simulcast to them",
    "Data channels": "Data channels",
    "Closing channels": "Closing channels",
    "Packet loss": "Packet loss",
    "ICE restart": "ICE restart",
    "Clean close": "Clean close",
}
_TABLE = re.compile(r"(?m)^\| Tested \|.*\n(\|.*\n)*")


def shown_by(stack):
    module = importlib.import_module(f"{__package__}.test_{stack}")
    tests = [value for name, value in vars(module).items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", ())]
    for mark in [mark for mark in marks if mark.name == "parametrize"]:
        marks += [each for case in mark.args[1] for each in getattr(case, "marks", ())]
    rows = {row for mark in marks if mark.name == "shows" for row in mark.args}
    assert rows <= set(ROWS), f"no such row: {rows - set(ROWS)}"
    return rows


def page():
    """The page with its table as the marks have it."""
    shown = [shown_by(stack) for stack in STACKS]
    lines = [f"| Tested | {' | '.join(STACKS.values())} |", "|---" * (len(STACKS) + 1) + "|"]
    for row, label in ROWS.items():
        if any(row in rows for rows in shown):
            cells = ("works" if row in rows else "" for rows in shown)
            lines.append(f"| {label} | {' | '.join(cells)} |".replace("|  ", "| "))
    text, count = _TABLE.subn("\n".join(lines) + "\n", PAGE.read_text())
    assert count == 1
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
