"""An endpoint under a flood of requests, and one that is shutting down."""

import pytest
import trio
import trio.lowlevel

from trio_rtc import SessionDescription
from trio_rtc.whip import HttpError, open_endpoint

from ..lab.peers import start_blocked
from .site import OFFER, TRICKLE, open_site


async def all_at_once(count, request):
    results = []

    async def run():
        results.append(await request())

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(run)
    return results


def refuse():
    raise HttpError(403, "no")


async def test_offers_pass_in_a_burst_then_wait_and_then_are_refused(autojump_clock):
    async with open_endpoint(None, open_connection=refuse, max_connections=150) as endpoint:

        async def offer(sdp=OFFER):
            began = trio.current_time()
            with pytest.raises(HttpError) as refusal:
                await endpoint.answer(SessionDescription("offer", sdp))
            return refusal.value.status, round(trio.current_time() - began, 3), refusal.value

        assert {(await offer())[:2] for _ in range(300)} == {(403, 0)}
        results = await all_at_once(150, offer)
        waits = sorted(wait for status, wait, _ in results if status == 403)
        assert len(waits) in (99, 100) and waits[:2] == [0.02, 0.04]
        assert {error.retry_after for status, _, error in results if status == 429} == {3}
        await trio.sleep(7)
        assert (await offer("v=0" + "\nm=" * 1000))[:2] == (403, 0)  # It counts as 32.
        assert [(await offer())[1] for _ in range(270)][-3:] == [0, 0.02, 0.02]


async def test_a_flood_leaves_a_call_its_patches_and_a_call_cannot_use_up_anothers(net):
    async with open_site(net, max_rate=5) as site:
        first, second = await site.post(), await site.post()
        await all_at_once(6, lambda: site.post("v=0" + "\nm=" * 1000))
        flood = await all_at_once(20, lambda: site.post("junk"))
        assert {each.status_code for each in flood} == {400, 429}
        assert {each.headers.get("retry-after") for each in flood} == {None, "3"}
        patches = await all_at_once(120, lambda: site.patch(first, TRICKLE, "*"))
        assert [each.status_code for each in patches].count(429) in (10, 11)
        began = trio.current_time()
        assert (await site.patch(second, TRICKLE, "*")).status_code == 204
        assert trio.current_time() == began


async def test_drain_refuses_new_calls_and_returns_after_the_last(net):
    async with open_site(net) as site, trio.open_nursery() as nursery:
        assert site.endpoint.connections == ()
        created = [await site.post(), await site.post()]
        assert site.endpoint.connections == tuple(each.connection for each in site.requests)
        with trio.move_on_after(1):
            await site.endpoint.drain()
        refused = await site.post()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        draining = await start_blocked(nursery, site.endpoint.drain)
        assert (await site.patch(created[1], TRICKLE, "*")).status_code == 204
        await site.client.delete(created[0].headers["location"])
        await trio.sleep(1)
        assert draining.blocked and site.endpoint.connections == (site.connection,)
        await site.client.delete(created[1].headers["location"])
        await draining.result()
        assert site.endpoint.connections == ()


@pytest.mark.parametrize("rate", [0, -1, float("nan")])
async def test_the_rate_must_be_positive(rate):
    with pytest.raises(ValueError, match="max_rate"):
        async with open_endpoint(None, max_rate=rate):
            pass
