"""asyncio's cancellation loses nothing, and is itself never lost."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from trio_rtc import aio

from .loops import in_virtual_time, settle
from .porting import load

peers = load("tests.lab.peers")
SMALL = aio.Limits(max_message_size=4096, receive_buffer_size=8192, send_buffer_size=4096)
TURNS = range(12)  # more than any of these calls takes


@asynccontextmanager
async def open_pair(**options):
    async with aio.testing.open_virtual_network() as net, peers.open_pair(net, **options) as pair:
        for host in (pair.host_a, pair.host_b):
            net.set_link(host)  # so that packets take turns of the loop, and no time
        pair.channel_a = pair.a.create_data_channel("test")
        await aio.testing.connect(pair.a, pair.b)
        pair.channel_b = await pair.b.accept_data_channel()
        yield pair


async def take_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def send_soon(channel, message):
    """Late enough that the receiver is waiting."""
    await take_turns(4)
    channel.send_nowait(message)


async def cut_short(turns, call):
    """Cancel a call after so many turns. Returns a list of its result, if it had one."""
    results = []

    async def caller():
        results.append(await call())
        await asyncio.Event().wait()

    task = asyncio.create_task(caller())
    await take_turns(turns)
    task.cancel("enough")
    with pytest.raises(asyncio.CancelledError, match="enough"):
        await task
    assert task.cancelling() == 1
    return results


@in_virtual_time
async def test_a_receive_that_is_cancelled_at_any_turn_loses_no_message():
    async with open_pair() as pair:
        outcomes = set()
        for turns in TURNS:
            await settle()
            sending = asyncio.create_task(send_soon(pair.channel_a, str(turns)))
            results = await cut_short(turns, pair.channel_b.receive)
            await sending
            outcomes.add(bool(results))
            assert (results or [await pair.channel_b.receive()]) == [str(turns)]
        assert outcomes == {True, False}


@in_virtual_time
async def test_an_accept_that_is_cancelled_at_any_turn_loses_no_channel():
    async with open_pair() as pair:
        outcomes = set()
        for turns in TURNS:
            await settle()
            pair.a.create_data_channel(str(turns))
            results = await cut_short(turns, pair.b.accept_data_channel)
            outcomes.add(bool(results))
            (channel,) = results or [await pair.b.accept_data_channel()]
            assert channel.label == str(turns)
        assert outcomes == {True, False}


@in_virtual_time
async def test_a_send_has_queued_its_message_exactly_if_it_returns():
    async with open_pair(limits=SMALL) as pair:
        sent, received = [], []

        async def read_slowly():
            async for message in pair.channel_b:
                received.append(message[0])
                await take_turns(40)

        reader = asyncio.create_task(read_slowly())
        for number, turns in zip(range(200), itertools.cycle(TURNS)):
            if await cut_short(turns, lambda n=number: pair.channel_a.send(bytes([n]) * 4096)):
                sent.append(number)
        await pair.channel_a.aclose()
        await reader
        assert received == sent
        assert 10 < len(sent) < 190


@in_virtual_time
async def test_a_timeout_that_meets_a_message_loses_nothing_and_leaves_no_cancellation():
    async def expire(block, turns):
        await take_turns(turns)
        block.reschedule(0)

    async def receive(channel, turns):
        async with asyncio.timeout(None) as timeout:
            expiry = asyncio.create_task(expire(timeout, turns))
            try:
                message = await channel.receive()
            finally:
                expiry.cancel()
        met.append(timeout.expired())
        return message

    met = []
    async with open_pair() as pair:
        for turns in TURNS:
            await settle()
            sending = asyncio.create_task(send_soon(pair.channel_a, str(turns)))
            try:
                message = await receive(pair.channel_b, turns)
            except TimeoutError:
                message = await pair.channel_b.receive()
            assert message == str(turns)
            await sending
            await asyncio.sleep(1)
            assert asyncio.current_task().cancelling() == 0
        assert any(met) and len(met) < len(TURNS)


@in_virtual_time
async def test_a_timeout_ends_a_loop_whose_every_receive_is_ready():
    async with open_pair() as pair:
        for number in range(100):
            await pair.channel_a.send(str(number))
        await pair.channel_a.wait_flushed()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                async for _ in pair.channel_b:
                    pytest.fail("a message was taken")
        assert await pair.channel_b.receive() == "0"


@in_virtual_time
async def test_a_task_that_is_cancelled_just_before_a_close_ends_as_cancelled():
    async with open_pair() as pair:
        calls = (pair.channel_a.receive, pair.a.accept_track, pair.a.wait_ended)
        tasks = [asyncio.create_task(call()) for call in calls]
        await settle()
        for task in tasks:
            task.cancel()
        pair.a.close()
        await asyncio.wait(tasks)
        assert [task.cancelled() for task in tasks] == [True] * 3


@in_virtual_time
async def test_calls_are_served_in_the_order_of_their_tasks():
    async with open_pair(limits=SMALL) as pair:
        accepts = [asyncio.create_task(pair.b.accept_data_channel()) for _ in range(20)]
        await settle()
        for number in range(20):
            pair.a.create_data_channel(str(number))
        assert [int((await each).label) for each in accepts] == list(range(20))
        messages = [bytes([number]) * (4096 >> number % 3) for number in range(20)]
        sending = asyncio.gather(*map(pair.channel_a.send, messages))
        assert await asyncio.gather(*(pair.channel_b.receive() for _ in messages)) == messages
        await sending


@in_virtual_time
async def test_a_block_that_is_cancelled_at_any_turn_leaves_nothing_open():
    async with aio.testing.open_virtual_network() as net:
        host, opened = net.add_host(), []

        async def life():
            async with aio.open_peer_connection(network=host) as pc:
                opened.append(pc)
                pc.create_data_channel("test")
                pc.set_local_description()

        for turns in range(30):
            await cut_short(turns, life)
            assert {pc.connection_state for pc in opened} <= {"closed"}
            assert peers.task_names().count("connectivity") == 1  # the network's
        assert 0 < len(opened) < 30


@in_virtual_time
async def test_cancelling_a_graceful_close_closes_at_once():
    async with open_pair() as pair:
        for _ in range(200):
            await pair.channel_a.send(bytes(4096))
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await pair.a.aclose()
        assert pair.a.connection_state == "closed"
        assert await pair.b.wait_ended() == "peer-closed"


@in_virtual_time
async def test_a_cancellation_does_not_replace_the_blocks_own_error():
    async def life(host):
        async with aio.open_peer_connection(network=host):
            asyncio.current_task().cancel()
            raise KeyError("mine")

    async with aio.testing.open_virtual_network() as net:
        with pytest.raises(KeyError, match="mine"):
            await asyncio.create_task(life(net.add_host()))


@in_virtual_time
async def test_a_callbacks_error_leaves_as_itself_once_the_other_callback_has_cleaned_up():
    error, events = OSError("gone"), []

    async def send(message):
        raise error

    async def receive():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(1)
            events.append("cleaned up")

    async with open_pair() as pair:
        pair.a.add_track("audio")
        with pytest.raises(OSError) as caught:
            await aio.negotiate(pair.a, send, receive, polite=True)
        assert (caught.value, events) == (error, ["cleaned up"])
        assert len(asyncio.all_tasks()) == 1
        await peers.assert_echoes(pair.a, pair.b)


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
@in_virtual_time
async def test_a_cancellation_lands_though_every_call_is_ready_and_trio_is_busy(library):
    async def spin(pc):
        for _ in range(200):
            await pc.wait_connected()
        return "never cancelled"

    async def cancelled_spin(pc, turns):
        with anyio.CancelScope() as scope:
            cancel = scope.cancel if library == "anyio" else asyncio.current_task().cancel
            asyncio.create_task(take_turns(turns)).add_done_callback(lambda _: cancel())
            with suppress(asyncio.CancelledError):
                return await spin(pc)

    async with open_pair() as pair:
        spins = [cancelled_spin(pair.a, turns) for turns in TURNS]
        assert await asyncio.gather(spin(pair.a), *spins) == ["never cancelled"] + [None] * 12


@in_virtual_time
async def test_a_cancellation_that_is_put_off_does_not_pass_anyios_shield():
    async with open_pair() as pair:
        cleaned = []
        for turns in TURNS:
            with anyio.CancelScope() as scope:
                asyncio.create_task(take_turns(turns)).add_done_callback(
                    lambda _, s=scope: s.cancel()
                )
                try:
                    await take_turns(4)
                    await pair.a.wait_connected()
                finally:
                    with anyio.CancelScope(shield=True):
                        await pair.a.wait_connected()
                        await asyncio.sleep(1)
                        cleaned.append(turns)
        assert cleaned == list(TURNS)
