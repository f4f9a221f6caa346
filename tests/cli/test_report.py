"""``trio-rtc report`` on stored traces: good, damaged and hostile ones."""

import copy
import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from trio_rtc._cli.main import main
from trio_rtc._cli.report.diagnosis import diagnose
from trio_rtc._cli.report.loading import BadTraceError, parse
from trio_rtc._cli.report.page import render

SAMPLE = json.loads((Path(__file__).parents[1] / "data/traces/version-1.json").read_text())
ATTACK = "\"'><script>alert(1)</script><img src=//x>\x1b[2J\ud800\u202e`<b>`"


@pytest.fixture
def report(tmp_path, capsys):
    def run(content, *options):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "call.json").write_bytes(data)
        return main(["report", str(tmp_path / "call.json"), *options]), *capsys.readouterr()

    return run


def elements(page):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, pairs: found.update([tag, *(name for name, _ in pairs)])
    parser.feed(page)
    return found


def test_it_prints_the_diagnosis_and_writes_a_page(report, tmp_path):
    status, out, err = report(json.dumps(SAMPLE, indent=1).encode("utf-16"))
    assert (status, err) == (0, "")
    page = (tmp_path / "call.html").read_text(encoding="utf-8")
    assert "outage: No packets from the peer from 47 s on." in out
    assert "It also happened between 12 s and 17 s." in out
    assert "<h3>No packets from the peer from 47&nbsp;s on.</h3>" in page
    assert "svg" in elements(page) and elements(page).isdisjoint({"script", "src"})


def test_a_peers_text_stays_text(report, tmp_path):
    trace = copy.deepcopy(SAMPLE) | {"name": ATTACK}
    pairs = [pair for each in (trace, *trace["events"]) for pair in each.get("pairs", ())]
    for each in *trace["events"], *pairs:
        each |= dict.fromkeys(each.keys() & {"sdp", "text", "url", "local", "remote"}, ATTACK)
    trace["events"] += [
        {key: ATTACK if isinstance(value, str) and key != "type" else value for key, value in items}
        for items in map(dict.items, trace["events"])
    ]
    status, out, _ = report(trace)
    page = (tmp_path / "call.html").read_text(encoding="utf-8")
    assert status == 0 and "&lt;script&gt;" in page
    assert elements(page) <= elements(render(parse(SAMPLE), diagnose(parse(SAMPLE))))
    assert not {"\x1b", "\u202e"} & set(out + page)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (json.dumps(SAMPLE).encode()[:900], "is cut short"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"9" * 5000, "not JSON"),
        (b" " * (5 << 20), "over 4 MiB"),
        ({"timestamp": 1}, "not a trace"),
        (SAMPLE | {"version": 2, "series": 0}, "version 2, and this release reads up to 1"),
        (SAMPLE | {"duration": float("nan")}, "duration should be a number"),
        (SAMPLE | {"events": [{}] * 3000}, "events should be a list of at most"),
        (SAMPLE | {"series": SAMPLE["series"] | {"lag": []}}, "series.lag should be as long"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_a_clear_error(report, tmp_path, content, words):
    status, out, err = report(content)
    assert (status, out) == (2, "") and words in err and "call.json" in err
    assert not (tmp_path / "call.html").exists()


def test_bad_paths(report, tmp_path, capsys):
    assert "would replace the trace" in report(SAMPLE, "-o", str(tmp_path / "call.json"))[2]
    assert "page.html: No such" in report(SAMPLE, "-o", str(tmp_path / "no/page.html"))[2]
    assert main(["report", str(tmp_path / "missing.json")]) == 2
    assert "missing.json: No such" in capsys.readouterr().err


def places(node):
    """One place for each field of the format."""
    keys = list(node) if isinstance(node, dict) else [len(node) // 2] if node else []
    if isinstance(node, list) and node and isinstance(node[0], dict):
        keys = {each.get("type"): n for n, each in enumerate(node)}.values()
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.slow
@pytest.mark.parametrize("value", [None, 0, 1e18, -1e18, 1e-320, ["x"]], ids=str)
def test_any_damaged_field_is_refused_or_shown(value):
    trace, refused = copy.deepcopy(SAMPLE), 0
    for node, key in list(places(trace)):
        good, node[key] = node[key], value
        try:
            call = parse(trace)
            assert render(call, diagnose(call)).endswith("</html>\n")
        except BadTraceError:
            refused += 1
        node[key] = good
    assert refused > 20


def test_what_a_later_release_adds_is_passed_over():
    later = SAMPLE | {
        "more": 1,
        "events": [*SAMPLE["events"], {"type": "new"}],
        "series": SAMPLE["series"] | {"new": "x"},
    }
    assert parse(later) == parse(SAMPLE)
