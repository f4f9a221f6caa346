"""The Trio API's own tests, and the README's example, run from asyncio."""

from pathlib import Path

from .porting import BUILTINS, port

TestClosingTable = port("tests.api.test_closing_table")
TestMediaClosing = port("tests.api.test_media_closing")
TestClosing = port("tests.api.test_closing")
TestChangeOfPeer = port("tests.api.test_change_of_peer")
TestDataChannel = port("tests.api.test_data_channel")
TestIceAgent = port(
    "tests.api.test_ice_agent",  # This one looks inside the virtual network.
    but=["test_closed_in_any_state_an_agent_keeps_its_stats_and_refuses_reuse"],
)
TestClones = port("tests.api.test_track_clones")


def test_the_readmes_first_example(capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    names = {"__builtins__": BUILTINS}
    exec(readme.split("```python\n")[1].split("```")[0], names)
    assert names["open_peer_connection"].__module__ == "trio_rtc.aio"
    assert capsys.readouterr().out == "Hello, Bob\npeer-closed\n"
