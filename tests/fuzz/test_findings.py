"""Inputs on which a fuzz target once failed."""

from trio_rtc._proto.stun import Attribute

from .ice import pack
from .targets import TARGETS


def test_an_ipv4_mapped_answer_from_a_stun_server_gives_an_ipv4_candidate():
    mapped = bytes.fromhex("0002 0009 00000000000000000000ffff c0000205")
    assert TARGETS["stun-server"].check(pack((Attribute.MAPPED_ADDRESS, mapped)))
