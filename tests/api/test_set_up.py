"""How many round trips lie between an offer and the first echo."""

import itertools

import pytest
import trio

from tests.lab import hooks
from tests.lab.peers import DELAY, open_pair

ROUND_TRIP = 4 * DELAY
HOLD = 0.001 / ROUND_TRIP  # for which the first packet of data waits for the first message


async def round_trips_to_echo(net, *, offerer_opens=True, signalling=0.0):
    """``signalling`` is the round trips that each description takes."""

    async def echo(connection):
        channel = await connection.accept_data_channel()
        await channel.send(await channel.receive())

    async def describe(sender, receiver):
        sender.set_local_description()
        description = await sender.wait_gathering_complete()
        await trio.sleep(signalling * ROUND_TRIP)
        receiver.set_remote_description(description)

    async with open_pair(net) as pair, trio.open_nursery() as nursery:
        opener, acceptor = (pair.a, pair.b) if offerer_opens else (pair.b, pair.a)
        pair.a.create_data_channel("for the data section", negotiated_id=9)
        channel, start = opener.create_data_channel("first"), trio.current_time()
        nursery.start_soon(echo, acceptor)
        await describe(pair.a, pair.b)
        await describe(pair.b, pair.a)
        await channel.send("ping")
        assert await channel.receive() == "ping"
        elapsed = trio.current_time() - start
    return elapsed / ROUND_TRIP


@pytest.mark.parametrize(
    ("offerer_opens", "signalling", "expected"),
    [(True, 0, 3.5), (False, 0, 4), (True, 0.5, 4), (False, 0.5, 4.5), (True, 2, 7)],
)
async def test_the_first_echo(net, offerer_opens, signalling, expected):
    count = await round_trips_to_echo(net, offerer_opens=offerer_opens, signalling=signalling)
    assert count == pytest.approx(expected + HOLD, abs=0.001)


def losing(number):
    numbers = itertools.count()
    return lambda packet: next(numbers) == number


@pytest.mark.slow
@pytest.mark.parametrize(("offerer_opens", "most"), [(True, 7.8), (False, 9.3)])
async def test_any_one_datagram_may_be_lost(net, offerer_opens, most):
    """The worst is the loss of a message itself, which waits for SCTP's first timeout."""
    with hooks.capture(net) as packets:
        await round_trips_to_echo(net, offerer_opens=offerer_opens)
    counts = []
    for number in range(len(packets)):
        with hooks.tap(net, losing(number)):
            counts.append(await round_trips_to_echo(net, offerer_opens=offerer_opens))
    assert max(counts) < most
