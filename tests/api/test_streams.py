"""Which streams the peer is told that our tracks are in."""

import pytest

from trio_rtc.testing import connect

from ..lab.peers import open_pair


async def streams_at(pc, count):
    return [(await pc.accept_track()).stream_ids for _ in range(count)]


async def test_tracks_share_a_stream_however_and_whenever_they_are_added(net):
    async with open_pair(net) as pair:
        pair.a.add_track("audio")
        pair.a.add_transceiver("video")
        pair.b.set_remote_description(pair.a.set_local_description())
        pair.b.add_track("audio")
        pair.b.transceivers[1].set_direction("sendrecv")
        pair.a.set_remote_description(pair.b.set_local_description())
        pair.a.add_track("video")
        await connect(pair.a, pair.b)
        (from_a,), (from_b,) = set(await streams_at(pair.b, 3)), set(await streams_at(pair.a, 2))
        assert len(from_a) == len(from_b) == 1 and from_a != from_b


@pytest.mark.parametrize("given", [(), [], ["left", "right"]])
async def test_stream_ids_replace_the_shared_stream(net, given):
    async with open_pair(net) as pair:
        pair.a.add_track("audio", stream_ids=given)
        pair.a.add_transceiver("video", stream_ids=given)
        pair.b.add_track("audio", stream_ids=given)
        await connect(pair.a, pair.b)
        assert await streams_at(pair.b, 2) + await streams_at(pair.a, 1) == [tuple(given)] * 3


@pytest.mark.parametrize("named", [False, True])
async def test_several_people_in_the_shared_stream_are_warned_of_once(net, caplog, named):
    async with open_pair(net) as pair:
        for count, person in enumerate(["alice", "bob", "carol"]):
            for kind in ("audio", "video"):
                pair.a.add_track(kind, **({"stream_ids": [person]} if named else {}))
            await connect(pair.a, pair.b)
            assert len(caplog.messages) == (count > 0 and not named)
    assert all("their own `stream_ids`" in warning for warning in caplog.messages)
