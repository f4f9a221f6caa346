"""The wheel has no examples, so the echo page has copies of what it shares with their pages."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_copies_are_up_to_date():
    copies = list((ROOT / "trio_rtc/_cli/pages").iterdir())
    assert copies
    for copy in copies:
        original = ROOT / "examples/pages" / copy.name
        assert copy.read_bytes() == original.read_bytes(), f"copy {original} to {copy}"
