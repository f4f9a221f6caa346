"""The events are made up, so that nothing is sent even if the fence is broken."""

import socket

import pytest

from . import fence


@pytest.mark.parametrize("event", ["socket.connect", "socket.sendmsg", "socket.sendto"])
def test_only_loopback_may_be_sent_to(event):
    for address in ("127.0.0.1", 9), ("::1", 9, 0, 0), ("localhost", 9), "a/unix/socket", None:
        fence.check(event, (None, address))
    for host in "192.0.2.1", "2001:db8::1", "224.0.0.251", "name.invalid", "<broadcast>":
        with pytest.raises(pytest.fail.Exception, match="namespace"):
            fence.check(event, (None, (host, 9)))


def test_no_name_may_be_looked_up():
    look_up = fence.fenced(lambda *_: "asked")
    assert look_up("name.invalid", 9, flags=socket.AI_NUMERICHOST) == "asked"
    for host in "localhost", b"127.0.0.1", "192.0.2.1", None:
        assert look_up(host, 9) == "asked"
    with pytest.raises(pytest.fail.Exception, match="namespace"):
        look_up(b"name.invalid", 9)
