import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_rtc._proto.stun import Message, MessageClass, Method, StunError
from trio_rtc._proto.turn import StreamSplitter, pack_channel_data, unpack_channel_data

STUN = Message(Method.REFRESH, MessageClass.SUCCESS).serialize()


def test_only_streams_are_padded():
    assert pack_channel_data(0x4001, [b"abcde"], padded=False) == [b"\x40\1\0\5abcde"]
    assert pack_channel_data(0x4001, [b"abcde"], padded=True) == [b"\x40\1\0\5abcde\0\0\0"]


@settings(derandomize=True)
@given(st.lists(st.binary(max_size=40), max_size=8), st.integers(1, 60))
def test_a_stream_may_be_cut_anywhere(datagrams, step):
    stream = STUN + b"".join(pack_channel_data(0x4000, datagrams, padded=True)) + STUN
    splitter = StreamSplitter()
    pieces = [splitter.feed(stream[at : at + step]) for at in range(0, len(stream), step)]
    first, *middle, last = [message for piece in pieces for message in piece]
    assert first == last == STUN
    assert [unpack_channel_data(message) for message in middle] == [(0x4000, d) for d in datagrams]


@settings(derandomize=True)
@given(st.binary(max_size=60))
def test_only_our_error(data):
    try:
        assert data.startswith(b"".join(StreamSplitter().feed(data)))
        assert unpack_channel_data(data)[1] in data
    except StunError:
        pass


def test_a_stream_that_is_not_turn():
    with pytest.raises(StunError):
        StreamSplitter().feed(b"\xff\xfb\x01\xff")
