"""Captured descriptions, and ways to damage them."""

from pathlib import Path

from hypothesis import strategies as st

DATA = Path(__file__).parents[2] / "data"
CAPTURED = sorted(path.stem for path in (DATA / "sdp").glob("*.sdp"))
OFFERS = [name for name in CAPTURED if "offer" in name]


def sample(name):
    (path,) = DATA.glob(f"*/{name}.sdp")
    return "".join(f"{line}\r\n" for line in path.read_text().splitlines())


def renumbered(old, new):
    """A pattern and its replacement, which change the first payload type of a section."""
    return rf"(SAVPF |rtpmap:|fmtp:|rtcp-fb:|apt=){old}\b", rf"\g<1>{new}"


# What becomes of a description that is pasted or stored.
PASTED = {
    "lf": lambda text: text.replace("\r\n", "\n"),
    "cr": lambda text: text.replace("\r\n", "\r"),
    "converted twice": lambda text: text.replace("\n", "\r\n"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n\n" + text.replace("\r\n", "\r\n\r\n"),
    "trailing spaces": lambda text: text.replace("\r\n", " \t\r\n"),
    "indented": lambda text: "    " + text.replace("\n", "\n    "),
    "nul": lambda text: text + "\0",
    "bom": lambda text: "\ufeff" + text,
    "letter case": lambda text: (
        text.replace("a=fingerprint:sha", "a=Fingerprint:SHA")
        .replace("a=setup:actpass", "a=setup:ACTPASS")
        .replace("a=group:BUNDLE", "a=group:bundle")
        .replace("a=rtcp-mux", "a=RTCP-MUX")
    ),
}

_WORDS = ["", "0", "9", "-1", "128", "65536", "9" * 5000, "\u00b2", "\ud800", "*", "/", "0 0", "\0"]


@st.composite
def damaged(draw, text):
    """``text`` with a few lines dropped, repeated, moved or changed in one word."""
    lines = text.split("\r\n")
    index = st.integers(0, 10_000).map(lambda n: n % len(lines))
    for _ in range(draw(st.integers(1, 6))):
        at, action = draw(index), draw(st.sampled_from(["drop", "copy", "word", "cut"]))
        if action == "drop":
            del lines[at]
        elif action == "copy":
            lines.insert(draw(index), lines[at])
        elif action == "cut":
            lines[at] = lines[at][: draw(st.integers(2, 30))]
        else:
            separator = draw(st.sampled_from(" :/="))
            words = lines[at].split(separator)
            words[draw(index) % len(words)] = draw(st.sampled_from(_WORDS) | st.text(max_size=5))
            lines[at] = separator.join(words)
    return "\r\n".join(lines)
