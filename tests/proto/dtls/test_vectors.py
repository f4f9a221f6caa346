"""Published vectors, and ClientHellos captured from real peers."""

import pathlib

import pytest

from trio_rtc._proto.dtls import key_schedule
from trio_rtc._proto.dtls.key_schedule import Secret, prf
from trio_rtc._proto.dtls.record13 import Reader13, Writer13
from trio_rtc._proto.dtls.reliability import parse_ack
from trio_rtc._proto.dtls.wire import ACK, ALERT, APPLICATION_DATA

from .peers import endpoint

WIRE = pathlib.Path(__file__).parents[2] / "data" / "wire"
unhex = bytes.fromhex


def test_the_1_2_prf_on_the_vector_from_the_tls_mailing_list():
    secret = unhex("9bbe436ba940f017b17652849a71db35")
    seed = unhex("a0ba9f936cda311827a6f796ffd5198c")
    assert prf("sha256", secret, b"test label", seed, 100) == unhex(
        "e3f229ba727be17b8d122620557cd453c2aab21d07c3d495329b52d4e61edb5a6b301791e90d35c9c9a46b4e"
        "14baf9af0fa022f7077def17abfd3797c0564bab4fbc91666e9def9b97fce34f796789baa48082d122ee42c5"
        "a72e5a5110fff70187347b66"
    )


def test_the_key_schedule_on_rfc_8448_with_the_label_prefix_of_tls(monkeypatch):
    monkeypatch.setattr(key_schedule, "LABEL_PREFIX", b"tls13 ")
    early = Secret.early("sha256")
    handshake = early.next_stage(
        unhex("8bd4054fb55b9d63fdfbacf9f04b9f0d35e6d63f537563efd46272900f89492d")
    )
    assert [secret.value.hex() for secret in (early, handshake, handshake.next_stage())] == [
        "33ad0a1c607ec03b09e6cd9893680ce210adf300aa1f2660e1b22e10f170f92a",
        "1dc826e93606aa6fdc0aadc12f741b01046aa6b99f691ed221a9f0ca043fbeac",
        "18df06843d13a08bf2a449844c5f8a478001bc4d4c627984d5a41da8d0402919",
    ]


# The next two use the wolfSSL session in "The Illustrated DTLS Connection" (dtls.xargs.org).


def test_the_handshake_keys_of_a_published_dtls_1_3_session():
    shared = unhex("df4a291baa1eb7cfa6934b29b474baad2697e29f1f920dcc77c8a0a088447624")
    hellos = unhex("aee8eba0d2ee87052fbbc6864c1514c5a927d6f0ffb4f7954c7f379d95f1b1d7")
    client = Secret.early("sha256").next_stage(shared).derive(b"c hs traffic", hellos)
    assert client.expand(b"key", 16).hex() == "6caa2633d5e48f10051e69dc45549c97"
    assert client.expand(b"iv", 12).hex() == "106dc6e393b7a9ea8ef29dd7"
    assert client.expand(b"sn", 16).hex() == "beed6218676635c2cb46a45694144fec"


def test_the_records_of_a_published_dtls_1_3_session():
    secret = Secret(
        "sha256", unhex("4ab12ae4022fc013eca21abb071e13aa24a150e3876c660fe0ed10a8eebd8f17")
    )
    records = [
        unhex("2f31500023ea80ab8e08c93895418d243571ea6de7d863ee84230bb6043cb384df94b6da285a3bc4"),
        unhex("2fa2580015f5bd33f27b72780e351fa00703fb9f658c689f95ae"),
        unhex("2f690c0013dd8cd07daa964fd1ab508825378fc96fa8b1e8"),
    ]
    reader, writer = Reader13(3, secret, 16), Writer13(3, secret, 16)
    ack, data, alert = opened = [reader.open(record) for record in records]
    assert (ack[0], parse_ack(ack[2])) == (ACK, [(2, 0)])
    assert (data, alert) == ((APPLICATION_DATA, 1, b"pong"), (ALERT, 2, b"\x01\0"))
    assert [writer.seal(content_type, content) for content_type, _, content in opened] == records


def captured(name):
    return [unhex(line) for line in (WIRE / f"{name}.hex").read_text().split()]


@pytest.mark.parametrize("peer", ["chromium", "firefox", "aiortc"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("version", "group"), [("1.3", "X25519MLKEM768"), ("1.2", "x25519")])
def test_a_real_client_hello_is_answered(peer, order, version, group):
    server = endpoint("server", version)
    server.receive(captured(f"{peer}-clienthello")[::order], 0)
    stats = server.stats()
    assert (stats.state, stats.version, stats.key_exchange) == ("connecting", version, group)
    assert stats.srtp_profile == "SRTP_AEAD_AES_128_GCM"
    assert server.outgoing and not server.dropped


def test_firefoxs_hello_is_put_together_from_two_different_cuts():
    datagrams = captured("firefox-clienthello-retransmits")
    long_head, short_tail, short_head, long_tail = (datagrams[i] for i in (0, 1, 6, 7))
    server = endpoint("server")
    server.receive([short_head, short_tail], 0)
    assert not server.outgoing  # These leave a hole between them.
    server.receive([long_tail], 0)
    assert server.outgoing

    server = endpoint("server")
    server.receive([long_head, long_tail], 0)
    assert server.outgoing
