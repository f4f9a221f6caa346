"""Captured responses, and ways to make others."""

import struct
from pathlib import Path

CAPTURE = Path(__file__).parents[2] / "data/wire/chromium-mdns-responses.hex"
CHROMIUM = [bytes.fromhex(line) for line in CAPTURE.read_text().split()]


def record(name, packed, *, time_to_live=120):
    kind = 1 if len(packed) == 4 else 28
    return name + struct.pack("!HHIH", kind, 0x8001, time_to_live, len(packed)) + packed


def response(*records, questions=(), flags=0x8400):
    header = struct.pack("!6H", 0, flags, len(questions), len(records), 0, 0)
    return header + b"".join((*questions, *records))
