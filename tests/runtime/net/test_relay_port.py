"""One relay against the virtual TURN server, in virtual time."""

import contextlib
import re

import attrs
import pytest
import trio

from trio_rtc._model.limits import MAX_DATAGRAM_SIZE
from trio_rtc._proto.stun import Attribute, ErrorCode, Message, Method, is_stun
from trio_rtc._runtime.ice.gatherer import GATHERING_TIME

from ...lab import hooks
from ...lab.ports import relay, udp
from ...lab.tls import tls_contexts


@pytest.fixture
def host(net):
    host = net.add_host(nat="symmetric")
    net.set_link(host, delay=0.01)
    return host


@pytest.fixture
def turn(net):
    return hooks.add_relay(net)


@pytest.fixture(params=["udp", "tcp", "tls"])
def server(request, turn, tmp_path):
    """``turn`` by each transport."""
    serving = trusting = None
    if request.param == "tls":
        serving, trusting = tls_contexts(tmp_path, turn.host.ips[0])
    turn.listen(serving)
    return attrs.evolve(turn.describe(request.param), ssl_context=trusting)


async def assert_relays(ours, peer, data=b"hello"):
    assert ours.port.send([data], peer.port.address) == 0
    assert await peer.take() == [(data, ours.port.address)]
    peer.port.send([data], ours.port.address)
    assert await ours.take() == [(data, peer.port.address)]


def redirect(turn, ip):
    alternate = b"\0\1" + (3478).to_bytes(2) + bytes(map(int, ip.split(".")))
    turn.refuse = lambda _: (ErrorCode.TRY_ALTERNATE, [(Attribute.ALTERNATE_SERVER, alternate)])


async def test_the_largest_datagram_fits_a_small_path(net, host, server):
    net.set_link(host, mtu=1280)
    async with relay(host, server) as ours, udp(net.add_host()) as peer:
        assert ours.port.mapped_address[0] == hooks.machine(host).nat.ip
        await assert_relays(ours, peer, b"\x17" * MAX_DATAGRAM_SIZE)
        ours.port.confirm(peer.port.address)
        await trio.sleep(1)
        with hooks.capture(net) as packets:
            await assert_relays(ours, peer, b"\x17" * (MAX_DATAGRAM_SIZE - 1))
        assert max(len(packet.data) for packet in packets) <= MAX_DATAGRAM_SIZE + 4


async def test_only_permitted_peers_get_in(net, host, turn):
    async with relay(host, turn.describe()) as ours, udp(net.add_host()) as peer:
        peer.port.send([b"too early"], ours.port.address)
        ours.port.permit(peer.port.address[0])
        await trio.sleep(1)
        peer.port.send([b"permitted"], ours.port.address)
        assert await ours.take() == [(b"permitted", peer.port.address)]


async def test_an_hour_with_a_stale_nonce_for_every_kind_of_request(net, host, turn):
    stale = set()

    def note(packet):
        if is_stun(packet.data):
            message = Message.parse(packet.data)
            if message.get_error() == (438, "Stale Nonce"):
                stale.add(message.method)

    turn.nonce_lifetime = 1
    await trio.sleep(0.98)  # so that it changes between the challenge and the signed Allocate
    with hooks.tap(net, note):
        async with (
            relay(host, turn.describe()) as ours,
            udp(net.add_host()) as by_channel,
            udp(net.add_host()) as by_indication,
        ):
            ours.port.confirm(by_channel.port.address)
            for _ in range(60):
                await assert_relays(ours, by_indication)
                await trio.sleep(60)
            by_channel.port.send([b"after an idle hour"], ours.port.address)
            assert await ours.take() == [(b"after an idle hour", by_channel.port.address)]
    assert stale == {Method.ALLOCATE, Method.REFRESH, Method.CREATE_PERMISSION, Method.CHANNEL_BIND}


async def test_a_relay_outlasts_an_outage(net, host, server):
    async with relay(host, server) as ours, udp(net.add_host()) as peer:
        net.set_link(host, loss=1)
        await trio.sleep(70)
        net.set_link(host, delay=0.01)
        await assert_relays(ours, peer)
        await trio.sleep(700)
        await assert_relays(ours, peer)


async def test_a_relay_that_is_cut_off_fails(net, host, server):
    async with relay(host, server) as ours:
        net.set_link(host, loss=1)
        await ours.until(lambda: ours.failure, 601)
        assert "expired" in ours.failure or "timed out" in ours.failure
        assert hooks.count_sockets(host) == 0
        assert ours.port.send([b"x"], ("198.18.9.9", 1)) == 1


async def test_a_restarted_server_is_noticed(host, turn):
    async with relay(host, turn.describe()) as ours:
        turn.end_allocation(*turn.allocations)
        await ours.until(lambda: ours.failure, 30)
    assert "allocation is gone" in ours.failure


@pytest.mark.parametrize("how", ["close", "cancel", "release"])
async def test_every_way_out_releases_the_allocation(host, turn, server, how):
    lifetimes = []
    with trio.CancelScope() as scope:
        async with relay(host, server) as ours:
            turn.refuse = lambda request: lifetimes.append(request.get_uint32(Attribute.LIFETIME))
            if how == "release":
                await ours.port.release()
                assert not turn.allocations
            elif how == "cancel":
                scope.cancel()
                await trio.sleep_forever()
    assert hooks.count_sockets(host) == 0
    await trio.sleep(1)
    assert (lifetimes, turn.allocations, ours.failure) == ([0], {}, None)


async def test_release_survives_loss_and_a_stale_nonce(net, host, turn):
    turn.nonce_lifetime = 5
    async with relay(host, turn.describe()) as ours:
        await trio.sleep(6)
        losses = [True]
        with hooks.tap(net, lambda _: losses and losses.pop()):
            await ours.port.release()
        assert not turn.allocations


async def test_closing_at_any_moment_leaves_nothing(host, turn, server):
    for milliseconds in range(0, 120, 5):
        async with relay(host, server, wait=False) as ours:
            await trio.sleep(milliseconds / 1000)
            if milliseconds % 10:
                await ours.port.release()
        assert hooks.count_sockets(host) == 0
        await trio.sleep(1)
        assert (turn.allocations, ours.failure) == ({}, None)
    assert ours.ready


async def test_the_same_port_can_allocate_again(net, turn):
    host, answers = net.add_host(), []
    turn.refuse = lambda request: answers.append(request.method)
    for _ in range(2):
        async with relay(host, turn.describe(), port_range=range(5000, 5001)) as ours:
            assert ours.port.mapped_address[1] == 5000
    assert answers.count(Method.ALLOCATE) == 2


async def test_a_mismatch_moves_to_another_port(net, turn):
    host = net.add_host()
    async with relay(host, turn.describe(), port_range=range(5000, 5001)) as ours:
        with hooks.tap(net, lambda _: True):  # the goodbye is lost
            ours.port.close()
    async with relay(host, turn.describe(), port_range=range(5000, 5001)) as ours:
        assert "still holds an allocation" in ours.failure
    for _ in range(20):  # the first port is chosen at random
        async with relay(host, turn.describe(), port_range=range(5000, 5002)) as ours:
            assert ours.port.mapped_address[1] == 5001


async def test_redirects(net, host, turn):
    other = hooks.add_relay(net)
    redirect(turn, other.host.ips[0])
    async with relay(host, turn.describe()) as ours:
        assert ours.port.address[0] == other.host.ips[0]
    redirect(other, turn.host.ips[0])
    async with relay(host, turn.describe()) as ours:
        assert "loop" in ours.failure
    for ip in "127.0.0.1", "224.0.0.1":
        redirect(turn, ip)
        async with relay(host, turn.describe()) as ours:
            assert f"{ip}, which we refuse" in ours.failure


async def test_a_name_whose_first_addresses_are_dead(net, host, turn):
    hooks.set_name(net, "relay.example", ["2001:db8::9", "198.18.9.9", turn.host.ips[0]])
    async with relay(host, attrs.evolve(turn.describe(), urls="turn:relay.example")) as ours:
        assert ours.ready
        assert trio.current_time() < 2


def named(net, server, ips):
    """The server under a name that has these addresses."""
    hooks.set_name(net, "relay.example", ips)
    urls = re.sub(r"(?<=:)[\d.]+", "relay.example", server.urls, count=1)
    if server.ssl_context:
        server.ssl_context.check_hostname = False
    return attrs.evolve(server, urls=urls)


@pytest.mark.parametrize("dead_ipv6", [False, True])
@pytest.mark.parametrize("place", range(4))
async def test_a_far_server_wins_among_dead_addresses(net, host, turn, server, place, dead_ipv6):
    net.set_link(host, delay=0.35)
    if dead_ipv6:
        hooks.add_address(host, "2001:db8:1::2")
    dead = [f"198.18.9.{number}" for number in range(3)]
    ips = ["2001:db8::9", *dead[:place], turn.host.ips[0], *dead[place:]]
    async with relay(host, named(net, server, ips)) as ours:
        assert ours.ready
        assert trio.current_time() < GATHERING_TIME
        assert (hooks.count_sockets(host), len(turn.allocations)) == (1, 1)


async def test_a_server_that_answers_on_two_addresses_allocates_once(net, host, turn):
    net.set_link(host, delay=0.5)
    other = hooks.add_relay(net)
    signed = []
    other.refuse = signed.append
    async with relay(host, named(net, turn.describe(), turn.host.ips + other.host.ips)) as ours:
        await trio.sleep(5)
        assert (ours.port.address[0], signed) == (turn.host.ips[0], [])


async def test_a_full_server_gives_way_to_another_address(net, host, turn):
    other = hooks.add_relay(net)
    turn.refuse = lambda _: (ErrorCode.INSUFFICIENT_CAPACITY, [])
    async with relay(host, named(net, turn.describe(), turn.host.ips + other.host.ips)) as ours:
        assert ours.port.address[0] == other.host.ips[0]
    async with relay(host, named(net, turn.describe(), [*turn.host.ips, "198.18.9.9"])) as ours:
        assert "no room" in ours.failure


async def test_an_address_that_connects_and_says_nothing_loses(net, host, turn):
    turn.listen()
    mute = hooks.machine(net.add_host())
    with contextlib.closing(mute.listen_tcp(mute.ips[0], 3478)):
        async with relay(host, named(net, turn.describe("tcp"), mute.ips + turn.host.ips)) as ours:
            assert ours.ready and trio.current_time() < 1


async def test_one_port_is_enough_for_a_race(net, host, turn):
    server = named(net, turn.describe(), ["198.18.9.9", *turn.host.ips])
    async with relay(host, server, port_range=range(5000, 5001)) as ours:
        assert ours.ready and trio.current_time() < 2


async def test_closing_at_any_moment_of_a_race_leaves_nothing(net, host, turn, server):
    server = named(net, server, ["198.18.9.9", *turn.host.ips, "198.18.9.8"])
    for milliseconds in range(240, 380, 10):
        async with relay(host, server, wait=False) as ours:
            await trio.sleep(milliseconds / 1000)
        assert hooks.count_sockets(host) == 0
        await trio.sleep(1)
        assert (turn.allocations, ours.failure) == ({}, None)
    assert ours.ready


async def test_wrong_credentials(host, server):
    async with relay(host, attrs.evolve(server, credential="hunter2")) as ours:
        assert "refused the username or credential" in ours.failure
        assert "hunter2" not in ours.failure


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("turn:nowhere.example", "'nowhere.example' does not resolve"),
        ("turn:{ip}:1", "did not answer"),
        ("turn:{ip}:1?transport=tcp", "Connection refused"),
        ("turn:[2001:db8::9]", "unreachable"),
        ("turns:{ip}", "certificate is not trusted"),
    ],
)
async def test_failures_explain_themselves(host, turn, tmp_path, url, words):
    turn.listen(tls_contexts(tmp_path, turn.host.ips[0])[0])
    server = attrs.evolve(turn.describe(), urls=url.format(ip=turn.host.ips[0]))
    async with relay(host, server) as ours:
        assert words in ours.failure
        assert hooks.count_sockets(host) == 0


async def test_a_trusted_certificate_for_another_name(host, turn, tmp_path):
    serving, trusting = tls_contexts(tmp_path, "192.0.2.1")
    turn.listen(serving)
    async with relay(host, attrs.evolve(turn.describe("tls"), ssl_context=trusting)) as ours:
        assert "mismatch" in ours.failure


async def test_a_refused_peer_fails_only_its_path(net, host, turn):
    async with relay(host, turn.describe()) as ours, udp(net.add_host()) as peer:
        turn.refuse = lambda _: (ErrorCode.FORBIDDEN, [])
        ours.port.send([b"x"], ("10.9.9.9", 1))
        await ours.until(lambda: ours.failed_paths)
        assert "403" in ours.failed_paths["10.9.9.9", 1]
        turn.refuse = lambda _: None
        await assert_relays(ours, peer)


async def test_the_local_filter_chooses_the_source(net, turn):
    host = net.add_host()
    second = hooks.add_address(host)
    async with relay(host, turn.describe(), local_filter=lambda ip: str(ip) == second) as ours:
        assert ours.port.mapped_address[0] == second
    async with relay(host, turn.describe(), local_filter=lambda ip: False) as ours:
        assert "local_address_filter" in ours.failure


async def test_a_stalled_stream_drops_whole_datagrams(net, host, turn):
    turn.listen()
    async with relay(host, turn.describe("tcp")) as ours, udp(net.add_host()) as peer:
        ours.port.confirm(peer.port.address)
        await trio.sleep(1)
        net.set_link(host, loss=1)
        data = b"\x17" * 1001
        dropped = sum(ours.port.send([data], peer.port.address) for _ in range(2000))
        assert 1400 < dropped < 2000
        net.set_link(host, delay=0.01)
        await trio.sleep(5)
        assert peer.data == [data] * (2000 - dropped)


@pytest.mark.parametrize(
    ("transport", "reply", "words"),
    [
        ("tcp", b"", "closed the connection"),
        ("tcp", b"\xff\xfb\x01\xff", "not TURN"),
        ("tls", b"", "handshake failed"),
        ("tls", b"HTTP/1.1 400 Bad Request\r\n\r\n", "check that this port speaks TLS"),
    ],
)
async def test_a_port_that_speaks_something_else(host, turn, transport, reply, words):
    listener = turn.host.listen_tcp(turn.host.ips[0], 5349 if transport == "tls" else 3478)
    async with relay(host, turn.describe(transport), wait=False) as ours:
        stream = await listener.accept()
        stream.send_nowait(reply)
        stream.close()
        await ours.until(lambda: ours.failure, 1)
    assert words in ours.failure


async def test_a_forgotten_peer_loses_its_way_in(net, host, turn):
    async with relay(host, turn.describe()) as ours, udp(net.add_host()) as peer:
        ours.port.confirm(peer.port.address)
        ours.port.forget(peer.port.address)
        for data in b"in time", b"too late":
            await trio.sleep(200)
            peer.port.send([data], ours.port.address)
        await trio.sleep(1)
    assert ours.data == [b"in time"]


async def test_a_corrupt_tls_record_fails_the_relay(host, turn, tmp_path):
    serving, trusting = tls_contexts(tmp_path, turn.host.ips[0])
    turn.listen(serving)
    async with relay(host, attrs.evolve(turn.describe("tls"), ssl_context=trusting)) as ours:
        (stream,) = turn.host.streams
        stream.send_nowait(b"\x17\3\3\0\x20" + bytes(32))
        await ours.until(lambda: ours.failure, 1)
        assert "connection to the server ended" in ours.failure
        assert hooks.count_sockets(host) == 0
