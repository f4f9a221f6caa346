"""A connection's name in the log, and the codes of its failures."""

import logging
import re
from pathlib import Path

import attrs
import pytest
import trio

import trio_rtc
from trio_rtc import sfu
from trio_rtc.testing import connect

from ..lab.media_kit import VP8, VP9, play, vp8_frame
from ..lab.peers import add_host, exchange, open_connected_pair, open_pair, wait_for_state


@pytest.fixture
def named(caplog):
    """The names on the records that have some text."""
    caplog.set_level(logging.DEBUG, "trio_rtc")

    def find(text=""):
        records = [each for each in caplog.records if text in each.getMessage()]
        assert all(each.getMessage().startswith(f"[{each.connection}] ") for each in records)
        return [each.connection for each in records]

    return find


def open_named(net, name, **options):
    return trio_rtc.open_peer_connection(name=name, network=add_host(net), **options)


async def test_default_names_are_short_and_differ(net):
    async with open_pair(net) as pair:
        assert pair.a.name != pair.b.name and len(pair.a.name) == 8
        assert pair.a.name in repr(pair.a)


@pytest.mark.parametrize("name", ["", "a\nERROR forged", "\x1b[2J", "x" * 201, 7])
def test_a_bad_name_is_refused(name):
    with pytest.raises((TypeError, ValueError), match="name must be"):
        trio_rtc.open_peer_connection(name=name)


async def test_every_record_of_a_relayed_call_has_its_name(net, named, caplog):
    servers = [net.add_ice_server(relay=True), trio_rtc.IceServer("stun:nowhere.example")]
    async with open_named(net, "100%s", ice_servers=servers) as a, open_named(net, "b") as b:
        a.create_data_channel("chat")
        await connect(a, b)
        assert "100%s" not in a.local_description.sdp
    assert set(named()) == {"100%s", "b"}
    assert named("has allocated") == named("gave no candidate") == ["100%s"]
    assert sorted(named("session 0 connected")) == ["100%s", "b"]
    assert not any(each.filename == "_log.py" for each in caplog.records)


async def test_records_made_in_the_task_of_a_mux_have_the_right_name(net, named):
    host = add_host(net)
    async with trio_rtc.open_udp_mux(0, network=host) as mux:
        options = {"network": host, "ice_options": trio_rtc.IceOptions(mux=mux)}
        for n in range(3):
            async with (
                trio_rtc.open_peer_connection(name=f"server {n}", **options) as server,
                open_named(net, f"client {n}") as client,
            ):
                client.create_data_channel("chat")
                await connect(client, server)
    everyone = sorted(f"{side} {n}" for side in ("client", "server") for n in range(3))
    assert sorted(named("session 0 connected")) == sorted(set(named("selected"))) == everyone
    assert sorted(set(named())) == everyone


async def test_a_routers_record_names_the_viewer(net, named):
    async with (
        sfu.open_router() as router,
        open_named(net, "camera", codecs=[VP8]) as camera,
        open_named(net, "in") as inlet,
        open_named(net, "out") as outlet,
        open_named(net, "screen", codecs=[VP9]) as screen,
    ):
        sender = camera.add_track("video")
        await connect(camera, inlet)
        router.subscribe(router.publish(await inlet.accept_track()), outlet.add_track("video"))
        await connect(outlet, screen)
        await play(sender, map(vp8_frame, range(30)))
    assert named("doesn't accept") == ["out"]


def test_a_record_about_no_connection_has_none(caplog):
    trio_rtc.IceServer.from_dict({"urls": ["stun:example.org", "quic:a"]})
    (record,) = caplog.records
    assert record.connection is None and record.getMessage().startswith("leaving out")


def test_no_module_logs_past_the_naming():
    sources = Path(trio_rtc.__file__).parent.rglob("*.py")
    assert [each.name for each in sources if 'getLogger("trio_rtc' in each.read_text()] == []


async def codes_until_the_end(pc):
    await wait_for_state(pc, connection_state="failed")
    codes = {pc.failure_code}
    assert await pc.wait_ended() == "failed" and pc.failure_reason
    pc.close()
    return codes | {pc.failure_code}


async def test_the_code_of_a_path_that_never_worked(net):
    async with open_pair(net) as pair:
        net.set_link(pair.host_b, loss=1)
        pair.a.create_data_channel("chat")
        await exchange(pair.a, pair.b)
        assert await codes_until_the_end(pair.a) == {"no-path"}


async def test_the_code_of_a_path_that_was_lost(net):
    async with open_connected_pair(net) as pair:
        assert pair.a.failure_code is None
        net.set_link(pair.host_b, loss=1)
        assert await codes_until_the_end(pair.a) == {"path-lost"}


async def test_the_code_goes_when_a_restart_mends_the_path(net):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_b, loss=1)
        await wait_for_state(pair.a, ice_state="failed")
        net.set_link(pair.host_b)
        pair.a.restart_ice()
        await connect(pair.a, pair.b)
        assert pair.a.failure_code is None


@pytest.mark.parametrize(
    ("pattern", "wrong", "code"),
    [
        ("(?<=ice-pwd:).{22}", "x" * 22, "ice-refused"),
        ("(?<=sha-256 ).{11}", "00:00:00:00", "dtls"),
    ],
)
async def test_the_code_of_an_altered_answer(net, pattern, wrong, code):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("chat")
        pair.a.set_local_description()
        pair.b.set_remote_description(await pair.a.wait_gathering_complete())
        pair.b.set_local_description()
        answer = await pair.b.wait_gathering_complete()
        pair.a.set_remote_description(attrs.evolve(answer, sdp=re.sub(pattern, wrong, answer.sdp)))
        assert await codes_until_the_end(pair.a) == {code}


async def test_the_code_of_data_that_is_never_acknowledged(net):
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, mtu=600)
        await pair.channel_a.send(bytes(5000))
        with trio.fail_after(200):
            assert await codes_until_the_end(pair.a) == {"sctp"}
