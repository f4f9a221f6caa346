"""The program's side of `rig.Process`: one JSON command a line, and one reply to each."""

import json
import sys
from typing import Any


def read_command() -> dict[str, Any] | None:
    """The next command, or None at the end of input."""
    line = sys.stdin.readline()
    return json.loads(line) if line else None


def reply(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)
