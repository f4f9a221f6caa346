"""The SDP fragments of trickle and restart."""

from hypothesis import given
from hypothesis import strategies as st

import trio_rtc
from tests.proto.sdp.samples import damaged
from trio_rtc import IceServer
from trio_rtc._steps import finish
from trio_rtc.whip._fragments import SdpFragment
from trio_rtc.whip._headers import read_links

from .site import OFFER, TRICKLE


def parse(text):
    return finish(SdpFragment.parse(text))


@given(st.text() | damaged(TRICKLE.replace("\n", "\r\n")))
def test_any_fragment_gives_a_value_or_our_error(text):
    assert all(isinstance(server, IceServer) for server in read_links([text]))
    try:
        fragment = parse(text)
        restarted = finish(fragment.put_into(OFFER))
    except trio_rtc.NegotiationError:
        return
    assert parse(restarted) == parse(finish(fragment.serialize(OFFER))) == fragment
