"""Closing, seen from the side that closes and from the other."""

import json

import pytest
import trio
import trio.testing

import trio_rtc
from trio_rtc import ClosedError, Limits, open_peer_connection
from trio_rtc.testing import connect, open_virtual_network

from ..lab.peers import (
    DELAY,
    add_host,
    exchange,
    open_connected_pair,
    open_pair,
    start_blocked,
    task_names,
    wait_for_state,
)

OUR_TASKS = {"ICE check scheduler", "DTLS record loop", "media timers"}


def states(connection):
    return (
        connection.signaling_state,
        connection.connection_state,
        connection.ice_state,
        connection.dtls_state,
        connection.gathering_state,
    )


async def test_close_sets_every_state_and_leaves_the_block_running(net):
    async with open_connected_pair(net) as pair:
        transceiver = pair.a.add_transceiver("audio")
        pair.a.close()
        pair.a.close()
        await pair.a.aclose()
        assert states(pair.a) == ("closed", "closed", "closed", "closed", "complete")
        assert pair.channel_a.state == "closed"
        assert transceiver.direction == "stopped"
        transceiver.stop()
        await pair.channel_a.aclose()
        await trio.sleep(1)  # would raise Cancelled if close() had cancelled this block


async def test_nurseries_own_the_scheduler_and_the_record_loop_until_close(net):
    before = task_names()
    async with open_connected_pair(net) as pair:
        assert all(task_names().count(name) == 2 for name in OUR_TASKS)
        pair.a.close()
        await trio.testing.wait_all_tasks_blocked()
        assert all(task_names().count(name) == 1 for name in OUR_TASKS)
        await pair.b.wait_ended()
        await trio.testing.wait_all_tasks_blocked()
        assert OUR_TASKS & set(task_names()) == {"ICE check scheduler"}
    assert task_names() == before


async def test_close_notify_closes_only_dtls(net):
    async with open_connected_pair(net) as pair:
        transceiver = pair.a.add_transceiver("audio")
        closed_at = trio.current_time()
        pair.b.close()
        assert await pair.a.wait_ended() == "peer-closed"
        assert trio.current_time() - closed_at == pytest.approx(2 * DELAY)
        assert states(pair.a)[:2] == ("stable", "connected")
        assert pair.a.ice_state in ("connected", "completed")
        assert (pair.a.dtls_state, pair.a.failure_reason) == ("closed", None)
        assert pair.channel_a.state == "closed"
        assert transceiver.direction == "sendrecv"
        await wait_for_state(pair.a, ice_state="failed")
        await trio.sleep(2 * Limits().recovery_time)
        assert (await pair.a.wait_ended(), pair.a.dtls_state) == ("peer-closed", "closed")


async def test_close_works_inside_a_cancelled_scope(net):
    async with open_connected_pair(net) as pair:
        with trio.CancelScope() as scope:
            scope.cancel()
            pair.a.close()
            await trio.lowlevel.checkpoint()
        assert scope.cancelled_caught
        assert await pair.b.wait_ended() == "peer-closed"


def test_getters_work_after_trio_has_returned():
    async def main():
        async with open_virtual_network() as net, open_connected_pair(net) as pair:
            await pair.channel_a.send("hello")
            await pair.channel_b.receive()
            pair.a.close()
            at_close = pair.a.get_stats()
            await trio.sleep(5)
        return pair, at_close

    pair, at_close = trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    stats = pair.a.get_stats()
    assert stats == at_close
    assert (stats.ice.state, stats.dtls.state) == ("closed", "closed")
    assert stats.ice.selected_pair.state == "succeeded"
    assert stats.ice.bytes_sent > 0 and stats.sctp.round_trip_time > 0
    assert stats.dtls.remote_fingerprint.split()[1] in pair.a.remote_description.sdp
    (channel,) = json.loads(json.dumps(stats.to_dict()))["data_channels"]
    assert (channel["state"], channel["messages_sent"], channel["bytes_sent"]) == ("closed", 1, 5)
    assert states(pair.a) == ("closed", "closed", "closed", "closed", "complete")
    assert (pair.channel_a.label, pair.channel_a.buffered_amount) == ("test", 0)
    pair.a.close()
    pair.channel_a.close()
    with pytest.raises(ClosedError):
        pair.channel_a.send_nowait("too late")


async def test_leaving_the_block_delivers_what_was_queued(net):
    messages = [bytes([index]) * 4000 for index in range(200)]
    async with open_peer_connection(network=add_host(net, loss=0.05)) as receiver:
        async with open_peer_connection(network=add_host(net)) as sender:
            channel = sender.create_data_channel("test")
            await connect(sender, receiver)
            for message in messages:
                await channel.send(message)
        accepted = await receiver.accept_data_channel()
        assert [message async for message in accepted] == messages
        assert accepted.closed_cleanly


async def test_two_peers_that_close_with_full_windows_do_not_wait_on_each_other(net):
    limits = Limits(max_message_size=4096, receive_buffer_size=8192)
    async with open_connected_pair(net, limits=limits) as pair:
        for _ in range(20):
            pair.channel_a.send_nowait(bytes(4096))
            pair.channel_b.send_nowait(bytes(4096))
        await trio.sleep(1)
        with trio.fail_after(limits.linger_time - 1):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pair.a.aclose)
                nursery.start_soon(pair.b.aclose)


async def test_aclose_gives_up_after_linger_time_without_progress(net):
    async with open_connected_pair(net, limits=Limits(linger_time=2)) as pair:
        await trio.sleep(1)
        net.set_link(pair.host_b, loss=1)
        await pair.channel_a.send("never acknowledged")
        started = trio.current_time()
        await pair.a.aclose()
        assert trio.current_time() - started == pytest.approx(2)
        assert pair.a.connection_state == "closed"


async def test_aclose_goes_on_for_as_long_as_there_is_progress(net):
    async with open_connected_pair(net, limits=Limits(linger_time=2)) as pair:
        net.set_link(pair.host_b, delay=DELAY, bits_per_second=200_000)
        await pair.channel_a.send(bytes(200_000))
        started = trio.current_time()
        await pair.a.aclose()
        assert trio.current_time() - started > 8
        assert await pair.channel_b.receive() == bytes(200_000)


async def test_a_cancelled_aclose_still_closes_and_tells_the_peer(net):
    async with open_connected_pair(net) as pair:
        with trio.move_on_after(DELAY):
            await pair.a.aclose()
        assert pair.a.connection_state == "closed"
        assert await pair.b.wait_ended() == "peer-closed"


async def test_close_cuts_another_tasks_aclose_short(net, nursery):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_b, loss=1)
        call = await start_blocked(nursery, pair.a.aclose)
        started = trio.current_time()
        pair.a.close()
        await call.result()
        assert trio.current_time() == started


@pytest.mark.parametrize(
    "error", [ValueError("ours"), ExceptionGroup("ours", [KeyError()]), KeyboardInterrupt()]
)
async def test_the_users_exception_leaves_the_block_as_itself(net, error):
    cause = OSError("the context")
    async with open_peer_connection(network=add_host(net)) as peer:
        with pytest.raises(type(error)) as caught:
            async with open_peer_connection(network=add_host(net)) as connection:
                connection.create_data_channel("test")
                await connect(connection, peer)
                raised_at = trio.current_time()
                try:
                    raise cause
                except OSError:
                    raise error  # noqa: B904 - the implicit context is what is tested
        assert caught.value is error and error.__context__ is cause
        assert trio.current_time() == raised_at
        assert await peer.wait_ended() == "peer-closed"


async def test_a_shielded_goodbye_goes_out_after_cancellation(net):
    async with open_peer_connection(network=add_host(net)) as peer:
        with trio.move_on_after(5):
            async with open_peer_connection(network=add_host(net)) as connection:
                channel = connection.create_data_channel("test")
                await connect(connection, peer)
                try:
                    await trio.sleep_forever()
                finally:
                    with trio.move_on_after(1, shield=True):
                        await channel.send("goodbye")
                        await channel.wait_flushed()
        assert [message async for message in await peer.accept_data_channel()] == ["goodbye"]


async def test_wait_flushed_returns_if_all_was_acknowledged_before_the_peer_closed(net):
    async with open_connected_pair(net) as pair:
        await pair.channel_a.send("delivered")
        await trio.sleep(1)
        pair.b.close()
        await pair.a.wait_ended()
        await pair.channel_a.wait_flushed()
        assert pair.channel_b.state == "closed"


async def test_a_killed_peer_is_noticed_and_a_blocked_sender_fails(net):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_b, loss=1)
        with trio.fail_after(8):
            await wait_for_state(pair.a, connection_state="disconnected")
        with pytest.raises(trio_rtc.ConnectionFailedError) as caught:
            for _ in range(100):
                await pair.channel_a.send(bytes(100_000))
        assert "ICE did not recover in 30 s" in pair.a.failure_reason
        assert pair.a.failure_reason in str(caught.value)
        reason = pair.a.failure_reason
    assert pair.a.failure_reason == reason


async def test_an_unanswered_first_offer_has_no_deadline(net):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("test")
        pair.a.set_local_description()
        await trio.sleep(3600)
        assert pair.a.connection_state == "new"
        await exchange(pair.a, pair.b)
        await pair.a.wait_connected()


async def test_watch_state_reports_each_stage_and_ends_after_closed(net):
    seen = []

    async def watch(connection):
        async for state in connection.watch_state():
            seen.append(state)

    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        nursery.start_soon(watch, pair.a)
        await trio.testing.wait_all_tasks_blocked()
        pair.a.create_data_channel("test")
        await connect(pair.a, pair.b)
        await trio.sleep(1)
        pair.a.close()
    stages = list(dict.fromkeys((state.connection_state, state.session) for state in seen))
    assert stages == [
        ("new", 0),
        ("connecting", 0),
        ("connecting", 1),
        ("connected", 1),
        ("closed", 1),
    ]
    assert [state async for state in pair.a.watch_state()] == seen[-1:]


async def test_aclose_does_not_linger_once_ice_has_failed(net, nursery):
    async with open_connected_pair(net, limits=Limits(linger_time=100)) as pair:
        net.set_link(pair.host_b, loss=1)
        await pair.channel_a.send("undeliverable")
        closing = await start_blocked(nursery, pair.a.aclose)
        await wait_for_state(pair.b, ice_state="failed")
        with trio.fail_after(6):  # the two sides' consent checks are not in step
            await closing.result()
        with trio.fail_after(0.001):
            await pair.b.aclose()
