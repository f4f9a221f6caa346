"""Negotiation between whole connections: trickle, glare, provisional answers and additions."""

import pytest
import trio

import trio_rtc
from trio_rtc import EncodedFrame, IceCandidate, SessionDescription
from trio_rtc.testing import connect

from ..lab.peers import assert_echoes, open_connected_pair, open_pair, start_blocked


async def assert_heard(sender, listener):
    await sender.wait_ready()
    await trio.sleep(1)
    sender.send_frame(EncodedFrame(data=b"sound", timestamp=0))
    assert (await (await listener.accept_track()).frames.receive()).data == b"sound"


async def test_candidates_may_overtake_their_description(net):
    async with open_pair(net) as pair:
        for sender, receiver in ((pair.a, pair.b), (pair.b, pair.a)):
            description = sender.set_local_description()
            async for candidate in sender.local_candidates():
                receiver.add_ice_candidate(IceCandidate.from_dict(candidate.to_dict()))
            lines = description.sdp.splitlines(keepends=True)
            bare = "".join(line for line in lines if "candidate" not in line)
            receiver.set_remote_description(SessionDescription(description.type, bare))
        await assert_echoes(pair.a, pair.b)


@pytest.mark.parametrize("opener", [open_pair, open_connected_pair])
async def test_after_glare_both_changes_are_negotiated(net, opener):
    async with opener(net) as pair:
        senders = [
            pc.add_transceiver("audio", direction="sendonly").sender for pc in (pair.a, pair.b)
        ]
        pair.a.set_local_description()
        await connect(pair.b, pair.a)
        await pair.a.wait_negotiation_needed()
        await connect(pair.a, pair.b)
        await assert_heard(senders[0], pair.b)
        await assert_heard(senders[1], pair.a)


async def test_a_provisional_answer_connects(net):
    async with open_pair(net) as pair:
        pair.b.set_remote_description(pair.a.set_local_description())
        pair.b.set_local_description(SessionDescription("pranswer", pair.b.create_answer().sdp))
        pair.a.set_remote_description(await pair.b.wait_gathering_complete())
        await assert_echoes(pair.a, pair.b)
        pair.a.set_remote_description(pair.b.set_local_description())
        await assert_echoes(pair.b, pair.a)
        assert (pair.a.signaling_state, pair.a.dtls_state) == ("stable", "connected")


async def test_the_first_channel_of_a_media_call_needs_an_offer_and_the_second_does_not(
    net, nursery
):
    async with open_pair(net) as pair:
        pair.a.add_track("audio")
        await connect(pair.a, pair.b)
        needed = await start_blocked(nursery, pair.b.wait_negotiation_needed)
        channel = pair.b.create_data_channel("late")
        await needed.result()
        await connect(pair.b, pair.a)
        await channel.wait_open()
        pair.b.create_data_channel("later")
        await start_blocked(nursery, pair.b.wait_negotiation_needed)


async def test_a_track_can_be_accepted_before_answering_and_rollback_ends_it(net):
    async with open_pair(net) as pair:
        pair.a.add_track("video", stream_ids=["camera"])
        pair.b.set_remote_description(pair.a.set_local_description())
        track = await pair.b.accept_track()
        assert track.stream_ids == ("camera",)
        pair.b.set_remote_description(SessionDescription("rollback"))
        with pytest.raises(trio.EndOfChannel):
            await track.packets.receive()
        assert pair.b.transceivers == ()


async def test_a_call_goes_on_after_its_only_section_was_stopped(net):
    async with open_pair(net) as pair:
        first = pair.a.add_transceiver("video", direction="recvonly")
        await connect(pair.a, pair.b)
        first.stop()
        pair.b.set_remote_description(pair.a.set_local_description())
        pair.a.set_remote_description(pair.b.set_local_description())
        sender = pair.a.add_track("audio")
        await connect(pair.a, pair.b)
        await assert_heard(sender, pair.b)


async def test_an_answer_that_rejects_everything_does_not_leave_a_waiter_hanging(net):
    async with open_pair(net) as pair:
        pair.a.add_track("video")
        pair.b.set_remote_description(pair.a.set_local_description())
        pair.b.transceivers[0].stop()
        pair.a.set_remote_description(pair.b.set_local_description())
        with trio.fail_after(100), pytest.raises(trio_rtc.ConnectionFailedError, match="reject"):
            await pair.a.wait_connected()
