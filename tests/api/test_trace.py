"""What a connection's trace holds, what it leaves out, and what an outage puts in the log."""

import json
import logging
import re
from pathlib import Path

import attrs
import pytest
import trio

import trio_rtc
from trio_rtc import SessionDescription
from trio_rtc.testing import connect

from ..lab.media_kit import open_flow, play, vp8_frame
from ..lab.peers import add_host, open_connected_pair, open_pair

OFFER = (Path(__file__).parents[1] / "data/sdp/chromium-offer-av-data.sdp").read_text()


def events(pc, kind):
    return [each for each in pc.get_trace().to_dict()["events"] if each["type"] == kind]


async def test_it_tells_the_whole_call_after_close(net):
    async with open_flow(net) as flow:
        await play(flow.sender, map(vp8_frame, range(90)))
        early = flow.a.get_trace()
        early.to_dict()["events"].clear()
        await trio.sleep(1)
    trace = await trio.to_thread.run_sync(lambda: flow.a.get_trace().to_dict())
    assert trace == json.loads(json.dumps(trace, allow_nan=False))
    assert (trace["format"], trace["version"], trace["name"]) == ("trio-rtc-trace", 1, flow.a.name)
    assert early.to_dict()["events"] and early.to_dict()["duration"] < trace["duration"]
    dtls = [each["state"] for each in events(flow.a, "state") if each["of"] == "dtls"]
    assert dtls == ["connecting", "connected", "closed"]
    described = [(each["side"], each["kind"]) for each in events(flow.a, "description")]
    assert described == [("local", "offer"), ("remote", "answer")]
    assert [each["state"] for each in trace["pairs"]] == ["succeeded"]
    series = trace["series"]
    assert sum(series["bytes_sent"]) == pytest.approx(flow.a.get_stats().ice.bytes_sent, abs=500)
    assert sum(series["expected_out"]) >= 270 and not any(series["lost_out"])
    assert min(filter(None, series["round_trip_time"])) >= 0.04
    assert max(filter(None, series["estimate"])) > 700_000


async def test_it_holds_no_secret_and_no_payload(net):
    relay, keys = net.add_ice_server(relay=True), []
    servers = [relay, attrs.evolve(relay, username="our-user", credential="hunter2")]
    async with open_pair(net, ice_servers=servers, key_log=keys.append) as pair:
        channel = pair.a.create_data_channel("private-label")
        pair.a.add_track("audio", stream_ids=["private-stream"])
        await connect(pair.a, pair.b)
        await channel.send("private message")
        sdp = pair.a.local_description.sdp + pair.b.local_description.sdp
    secrets = re.findall(r"(?:ice-pwd:|ice-ufrag:|cname:|sha-256 )(\S+)", sdp)
    secrets += [line.split()[-1] for line in keys] + ["private", "hunter2", "our-user"]
    for pc in pair.a, pair.b:
        text = json.dumps(pc.get_trace().to_dict())
        assert "a=rtpmap" in text and "typ relay" in text and "(error 401)" in text
        assert [each for each in [*secrets, relay.credential] if each in text] == []


async def test_a_certificate_that_is_refused_leaves_no_fingerprint(net):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("chat")
        pair.a.set_local_description()
        await pair.a.wait_gathering_complete()
        sdp = pair.a.local_description.sdp
        real = re.search(r"sha-256 (\S+)", sdp)[1]
        pair.b.set_remote_description(SessionDescription("offer", sdp.replace(real, real[::-1])))
        pair.a.set_remote_description(pair.b.set_local_description())
        await pair.b.wait_ended()
    assert real in pair.b.failure_reason
    (failure,) = events(pair.b, "failure")
    assert "the peer's certificate does not match" in failure["text"]
    assert real not in json.dumps(pair.b.get_trace().to_dict())


async def test_only_known_parts_of_a_description_are_kept(net):
    extra = (
        "a=crypto:1 AES_CM_128_HMAC_SHA1_80 inline:SECRET\nk=clear:SECRET\na=x-token:SECRET\n"
        "u=https://example.org/?t=SECRET\na=extmap:15 https://example.org/SECRET\n"
        "a=extmap:16 urn:x SECRET\na=fmtp:0 key=SECRET;stereo=1\na=identity:SECRET\n"
        "a=candidate:1 1 udp 1 192.0.2.1 9 typ host ufrag SECRET\na=setup:actpass\n"
    )
    async with trio_rtc.open_peer_connection(network=add_host(net)) as pc:
        sdp = OFFER.replace("a=mid:0\n", "a=mid:0\n" + extra)
        pc.set_remote_description(SessionDescription("offer", sdp))
    (kept,) = [each["sdp"].split("\n") for each in events(pc, "description")]
    assert "SECRET" not in "".join(kept)
    wanted = [line for line in OFFER.split("\n") if line.startswith(("m=", "a=rtpmap", "a=fmtp"))]
    assert [line for line in wanted if line not in kept] == []
    assert "a=fmtp:0 stereo=1" in kept


async def test_warnings_are_kept_whatever_the_logs_level(net, caplog):
    caplog.set_level(logging.CRITICAL, "trio_rtc")
    inbox = ["token=SECRET", {"description": {"type": "answer", "sdp": "SECRET"}}]

    async def send(_):
        await trio.lowlevel.checkpoint()

    async def receive():
        return inbox.pop() if inbox else await trio.sleep_forever()

    async with open_pair(net) as pair:
        pair.a.add_transceiver("audio", direction="recvonly")
        await connect(pair.a, pair.b)
        with trio.move_on_after(1):
            await trio_rtc.negotiate(pair.a, send, receive, polite=True)
    first, *others = [each["text"] for each in events(pair.a, "warning")]
    assert first.startswith("nothing will flow in the audio section")
    assert others == ["dropping a signalling message: ..."] * 2
    assert caplog.records == []


async def test_a_flood_of_one_event_leaves_the_first_and_the_others(net):
    async with open_connected_pair(net) as pair:
        for _ in range(60):
            pair.a.set_local_description()
            pair.a.set_local_description(SessionDescription("rollback"))
    kinds = [each["kind"] for each in events(pair.a, "description")]
    assert kinds == ["offer", "answer", "offer", "rollback", "offer", "rollback"]
    assert len(events(pair.a, "state")) == 96 and len(events(pair.a, "pair")) == 1
    assert pair.a.get_trace().to_dict()["events_omitted"] > 116


async def test_an_idle_connection_adds_few_rows(net):
    async with open_connected_pair(net) as pair:
        await trio.sleep(900)
        series = pair.a.get_trace().to_dict()["series"]
    assert len(series["time"]) < 20 and series["time"][-1] > 900


@pytest.mark.parametrize(
    ("direction", "kind", "words"),
    [("both", "silence", "no packets from the peer"), ("up", "one-way", "has answered nothing")],
)
async def test_an_outage_and_its_end_are_logged(net, caplog, direction, kind, words):
    caplog.set_level(logging.INFO, "trio_rtc.session")

    def marks():
        return [each.getMessage() for each in caplog.records if each.connection == pair.a.name]

    async def chat(channel):
        while True:
            await channel.send("hello")
            await trio.sleep(0.5)

    async with open_connected_pair(net) as pair, trio.open_nursery() as nursery:
        nursery.start_soon(chat, pair.channel_a)
        nursery.start_soon(chat, pair.channel_b)
        await trio.sleep(12)
        caplog.clear()
        net.set_link(pair.host_a, loss=1, direction=direction)
        await trio.sleep(15)
        assert words in marks()[0]
        assert [each["end"] for each in events(pair.a, "outage")] == [None]
        net.set_link(pair.host_a)
        await trio.sleep(5)
        assert re.search(r"the outage is over, after 1[456]\.\d s", "".join(marks()))
        nursery.cancel_scope.cancel()
    (outage,) = events(pair.a, "outage")
    assert (outage["time"], outage["end"]) == pytest.approx((12, 27.5), abs=1)
    assert outage["kind"] == kind
