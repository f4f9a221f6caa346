"""The SDP fragments of trickle and restart."""

from hypothesis import given
from hypothesis import strategies as st

import trio_rtc
from tests.proto.sdp.samples import damaged
from trio_rtc import IceServer
from trio_rtc.whip._fragments import SdpFragment
from trio_rtc.whip._headers import read_links

from .site import OFFER, TRICKLE


@given(st.text() | damaged(TRICKLE.replace("\n", "\r\n")))
def test_any_fragment_gives_a_value_or_our_error(text):
    assert all(isinstance(server, IceServer) for server in read_links([text]))
    try:
        fragment = SdpFragment.parse(text)
        restarted = fragment.put_into(OFFER)
    except trio_rtc.NegotiationError:
        return
    assert SdpFragment.parse(restarted) == SdpFragment.parse(fragment.serialize(OFFER)) == fragment
