"""``trio-rtc probe`` where it needs no server. With coturn, see the NAT tests."""

import pytest

from trio_rtc._cli.main import main


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["http://host"], "bad ICE server URL 'http://host'"),
        (["turn:host"], "needs a username and a credential"),
        (["stun:host", "--ca-file", "missing.pem"], "can't load certificates from 'missing.pem'"),
    ],
)
def test_bad_arguments(capsys, monkeypatch, arguments, words):
    monkeypatch.delenv("TRIO_RTC_CREDENTIAL", raising=False)
    assert main(["probe", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_each_server_gets_its_reason(namespace, capsys, monkeypatch):
    monkeypatch.setenv("TRIO_RTC_CREDENTIAL", "hunter2")
    assert main(["probe", "stun:nowhere.invalid", "turn:127.0.0.1?transport=tcp", "-u", "me"]) == 1
    first, second = capsys.readouterr().out.split("turn:127.0.0.1?transport=tcp\n")
    assert "host    10.77.0.2:" in first
    assert "resolve" in first
    assert "failed  can't reach 127.0.0.1 port 3478 over TCP: Connection refused" in second
