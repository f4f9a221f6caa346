"""The Trio API's own tests, and the README's example, run from asyncio."""

from pathlib import Path

from .porting import BUILTINS, port

TestClosingTable = port("tests.api.test_closing_table")
TestMediaClosing = port("tests.api.test_media_closing")
TestClosing = port("tests.api.test_closing")
TestChangeOfPeer = port("tests.api.test_change_of_peer")
TestDataChannel = port("tests.api.test_data_channel")
TestIceAgent = port("tests.api.test_ice_agent")
TestClones = port("tests.api.test_track_clones")
TestNegotiate = port(
    "tests.api.test_negotiate",  # In this one a KeyboardInterrupt would stop asyncio's loop.
    but=["test_an_error_of_the_channel_leaves_as_itself_and_the_call_goes_on"],
)


def test_the_readmes_first_example(capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    names = {"__builtins__": BUILTINS}
    exec(readme.split("```python\n")[1].split("```")[0], names)
    assert names["open_peer_connection"].__module__ == "trio_rtc.aio"
    assert capsys.readouterr().out == "Hello, Bob\npeer-closed\n"
