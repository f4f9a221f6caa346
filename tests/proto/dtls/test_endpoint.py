"""DTLS in whole connections on the virtual network, as a user meets it in each version."""

import logging
import re

import attrs
import pytest
import trio
import trio.testing
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519

import trio_rtc
from trio_rtc._model.certificate import compute_fingerprint, key_and_der
from trio_rtc._proto.dtls import key_update, profile, signatures
from trio_rtc.testing import connect, open_virtual_network

from ...lab import hooks
from ...lab.peers import add_host, assert_echoes, open_connected_pair, open_pair
from .peers import VERSIONS, certificate


@pytest.fixture(params=VERSIONS)
def version(request, monkeypatch):
    monkeypatch.setattr(profile, "VERSIONS", VERSIONS[request.param])
    return request.param


def with_fingerprint(description, change):
    sdp = re.sub(r"(?<=a=fingerprint:)[^\r]+", lambda match: change(match[0]), description.sdp)
    return attrs.evolve(description, sdp=sdp)


def one_byte_off(fingerprint):
    return f"{fingerprint[:-2]}{int(fingerprint[-2:], 16) ^ 1:02X}"


async def negotiate(offerer, answerer, misled, change):
    """One round, in which the fingerprint that `misled` is told goes through `change`."""
    for sender, receiver in ((offerer, answerer), (answerer, offerer)):
        sender.set_local_description()
        description = await sender.wait_gathering_complete()
        if receiver is misled:
            description = with_fingerprint(description, change)
        receiver.set_remote_description(description)


async def test_the_stats_name_what_was_agreed(net, version):
    ours = trio_rtc.Certificate.generate()
    async with open_connected_pair(net, certificate=ours) as pair:
        server, client = pair.a.get_stats().dtls, pair.b.get_stats().dtls
    suite, group = {
        "1.3": ("TLS_AES_128_GCM_SHA256", "X25519MLKEM768"),
        "1.2": ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "x25519"),
    }[version]
    assert server == trio_rtc.DtlsStats(
        state="connected",
        role="server",
        version=version,
        cipher_suite=suite,
        key_exchange=group,
        srtp_profile="SRTP_AEAD_AES_128_GCM",
        remote_fingerprint=ours.fingerprint,
        local_fingerprint=ours.fingerprint,
    )
    assert client == attrs.evolve(server, role="client")
    assert pair.a.get_stats().dtls == attrs.evolve(server, state="closed")


def unsupported(*_):
    raise UnsupportedAlgorithm("not supported by this backend")


@pytest.mark.parametrize(
    ("missing", "group"),
    [(mlkem.MLKEM768PrivateKey, "x25519"), (x25519.X25519PrivateKey, "secp256r1")],
)
async def test_a_group_that_cryptography_lacks_is_left_out(net, monkeypatch, missing, group):
    monkeypatch.setattr(missing, "generate", unsupported)
    async with open_connected_pair(net) as pair:
        assert pair.a.get_stats().dtls.key_exchange == group


async def test_a_signature_that_cryptography_lacks_fails_only_the_session(net, monkeypatch):
    monkeypatch.setattr(signatures, "verify", unsupported)
    async with open_pair(net) as pair:
        pair.a.create_data_channel("test")
        await negotiate(pair.a, pair.b, None, None)
        with pytest.raises(trio_rtc.ConnectionFailedError, match="cryptography lacks"):
            await pair.b.wait_connected()


@pytest.mark.interpreted
@pytest.mark.parametrize("known", [True, False])
async def test_only_a_known_peer_gets_a_hello_in_two_datagrams(net, monkeypatch, known):
    if not known:
        monkeypatch.setattr("trio_rtc._runtime.driver.OUR_SOFTWARE", b"a doorbell")
    with hooks.capture(net) as packets:
        async with open_connected_pair(net) as pair:
            assert pair.a.get_stats().dtls.key_exchange == "X25519MLKEM768"
    hellos = [p.data for p in packets if p.data[0] == 22 and p.data[13] == 1]
    numbers = [int.from_bytes(data[17:19]) for data in hellos]
    assert numbers == ([0, 0] if known else [0, 1, 1])


@pytest.mark.parametrize(("delay", "connects"), [(230, True), (310, False)])
@pytest.mark.parametrize("setup", ["actpass", "active"])
async def test_the_handshake_waits_for_an_answer_that_is_slow_to_arrive(
    net, delay, connects, setup
):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("test", negotiated_id=9)
        pair.a.set_local_description()
        offer = await pair.a.wait_gathering_complete()
        sdp = offer.sdp.replace("setup:actpass", f"setup:{setup}")
        pair.b.set_remote_description(attrs.evolve(offer, sdp=sdp))
        pair.b.set_local_description()
        answer = await pair.b.wait_gathering_complete()
        await trio.sleep(delay)
        if connects:
            pair.a.set_remote_description(answer)
            await assert_echoes(pair.a, pair.b)
        else:
            assert "handshake timed out" in pair.b.failure_reason


async def test_a_peer_that_checks_but_never_shakes_hands_has_a_minute(net):
    async with open_pair(net) as pair:
        pair.a.create_data_channel("test")
        with hooks.tap(net, lambda packet: packet.data[0] > 3):
            await negotiate(pair.a, pair.b, None, None)
            await trio.sleep(61)
        assert (pair.a.dtls_state, pair.b.dtls_state) == ("failed", "failed")


async def assert_impostor_is_refused(misled, impostor, role):
    """They negotiate so that `misled` has this DTLS role, and a fingerprint one byte off."""
    listener = misled.create_data_channel("secret", negotiated_id=5)
    speaker = impostor.create_data_channel("secret", negotiated_id=5)
    order = (misled, impostor) if role == "server" else (impostor, misled)
    await negotiate(*order, misled, one_byte_off)

    with pytest.raises(trio_rtc.ConnectionFailedError):
        await speaker.send("from the impostor")
    with pytest.raises(trio_rtc.ConnectionFailedError, match="does not match the fingerprint"):
        await misled.wait_connected()
    with pytest.raises(trio_rtc.ConnectionFailedError):
        await listener.receive()
    stats = misled.get_stats().dtls
    assert (stats.state, stats.role, stats.remote_fingerprint) == ("failed", role, None)
    assert misled.connection_state == await impostor.wait_ended() == "failed"
    assert "wrong fingerprint" in impostor.failure_reason


@pytest.mark.parametrize("role", ["client", "server"])
async def test_a_wrong_fingerprint_fails_the_session(net, version, role):
    async with open_pair(net) as pair:
        await assert_impostor_is_refused(pair.a, pair.b, role)


@pytest.mark.parametrize("role", ["client", "server"])
async def test_a_wrong_fingerprint_fails_after_a_change_of_peer(net, version, role):
    # The impostor has the last peer's certificate, so the old fingerprint would let it in.
    shared = trio_rtc.Certificate.generate()
    async with (
        open_connected_pair(net, certificate=shared) as pair,
        trio_rtc.open_peer_connection(network=add_host(net), certificate=shared) as impostor,
    ):
        pair.b.close()
        await pair.a.wait_ended()
        pair.a.restart_ice()
        await assert_impostor_is_refused(pair.a, impostor, role)


@pytest.mark.parametrize("hash_name", ["sha-1", "sha-384", "sha-512"])
async def test_a_peer_may_signal_its_fingerprint_under_another_hash(net, hash_name):
    ours = trio_rtc.Certificate.generate()
    fingerprint = compute_fingerprint(key_and_der(ours)[1], hash_name)
    async with open_pair(net, certificate=ours) as pair:
        pair.a.create_data_channel("test", negotiated_id=0)
        await negotiate(pair.a, pair.b, pair.a, lambda _: fingerprint.lower())
        await assert_echoes(pair.a, pair.b)
        assert pair.a.get_stats().dtls.remote_fingerprint == fingerprint


async def test_a_4096_bit_rsa_certificate_fits_a_1280_byte_path_through_turn(net, version):
    options = {
        "certificate": certificate("client", "rsa4096"),
        "ice_servers": [net.add_ice_server(relay=True)],
        "ice_options": trio_rtc.IceOptions(transport_policy="relay"),
    }
    async with open_pair(net, **options) as pair:
        for host in (pair.host_a, pair.host_b):
            net.set_link(host, delay=0.01, mtu=1280)
        channel = pair.a.create_data_channel("test")
        await connect(pair.a, pair.b)
        await channel.send(bytes(50_000))
        assert await (await pair.b.accept_data_channel()).receive() == bytes(50_000)
        assert pair.a.get_stats().dtls.version == version


async def test_the_key_log_has_each_secret_in_nss_format_and_the_log_has_none(net, version, caplog):
    caplog.set_level(logging.DEBUG, "trio_rtc")
    lines = []
    async with open_connected_pair(net, key_log=lines.append):
        pass
    assert all(lines.count(line) == 2 for line in lines)  # One from each side.
    labels, randoms, secrets = zip(*(line.split(" ") for line in set(lines)), strict=True)
    assert (
        sorted(labels)
        == {
            "1.2": ["CLIENT_RANDOM"],
            "1.3": [
                "CLIENT_HANDSHAKE_TRAFFIC_SECRET",
                "CLIENT_TRAFFIC_SECRET_0",
                "EXPORTER_SECRET",
                "SERVER_HANDSHAKE_TRAFFIC_SECRET",
                "SERVER_TRAFFIC_SECRET_0",
            ],
        }[version]
    )
    assert {len(bytes.fromhex(random)) for random in randoms} == {32}
    assert "connected" in caplog.text
    assert not any(secret in caplog.text for secret in secrets)


async def test_a_transfer_goes_on_through_key_updates(net, monkeypatch):
    monkeypatch.setattr(key_update, "RECORDS_PER_KEY", 20)
    updates = []
    receive = key_update.KeyUpdates.receive
    monkeypatch.setattr(
        key_update.KeyUpdates, "receive", lambda *args: updates.append(receive(*args))
    )
    async with open_connected_pair(net) as pair:
        net.set_link(pair.host_a, delay=0.01, loss=0.05)
        for number in range(30):
            await pair.channel_a.send(bytes([number]) * 10_000)
            assert await pair.channel_b.receive() == bytes([number]) * 10_000
    assert len(updates) >= 10


async def seconds_to_connect(seed, loss):
    async with open_virtual_network(seed=seed) as net, open_pair(net) as pair:
        net.set_link(pair.host_a, delay=0.015, loss=loss)
        pair.a.create_data_channel("test")
        started = trio.current_time()
        with trio.move_on_after(30):
            await connect(pair.a, pair.b)
            assert pair.a.dtls_state == pair.b.dtls_state == "connected"
        elapsed = trio.current_time() - started
        pair.a.close()
        pair.b.close()
        return elapsed


@pytest.mark.slow
def test_99_percent_of_connections_come_up_within_30_seconds_under_30_percent_loss(version):
    times = [
        trio.run(seconds_to_connect, seed, 0.3, clock=trio.testing.MockClock(autojump_threshold=0))
        for seed in range(300)
    ]
    assert sum(seconds < 30 for seconds in times) >= 297
