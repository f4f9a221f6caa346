"""ICE servers in Link headers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_rtc import IceServer
from trio_rtc.whip._headers import read_links, write_links


def test_link_headers_in_one_field_with_others():
    field = (
        '<https://x.test/a,b>; rel="next", <stun:a.test>;rel=ice-server , <turn:b.test>;'
        ' REL="ice-server"; username=u; credential="p,;q", <turn:c.test>; rel="ice-server",'
        '<turn:d.test>; rel="ice-server"; username=u; credential=c; credential-type="oauth"'
    )
    turn = IceServer("turn:b.test", username="u", credential="p,;q")
    assert read_links([field]) == (IceServer("stun:a.test"), turn)


printable = st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1, max_size=20)


@given(printable, printable)
def test_any_credentials_survive_a_link_header(username, credential):
    server = IceServer("turns:turn.test:443", username=username, credential=credential)
    assert read_links(write_links([server])) == (server,)


def test_a_server_that_no_header_can_name_is_refused():
    server = IceServer("turn:türn.test", username="user", credential="pass")
    with pytest.raises(ValueError, match="must be ASCII"):
        write_links([server])
