"""Our endpoint against OpenSSL, in memory."""

import pytest
from OpenSSL import SSL

from trio_rtc._proto.dtls import key_update, profile
from trio_rtc._proto.dtls.messages import Fragment, ServerHello
from trio_rtc._proto.dtls.record12 import HEADER
from trio_rtc._proto.dtls.records import Inbound
from trio_rtc._proto.dtls.wire import ExtensionType

from .peers import OTHER, OpenSsl, against_openssl, certificate, endpoint

OP_NO_EXTENDED_MASTER_SECRET = 1  # From ssl.h; pyOpenSSL has no name for it.

both_roles = pytest.mark.parametrize("role", ["client", "server"])
both_versions = pytest.mark.parametrize("version", ["1.2", "1.3"])


@both_roles
@both_versions
@pytest.mark.parametrize("kind", ["p256", "p384", "rsa2048"])
def test_both_sides_agree_on_every_secret(role, version, kind):
    key_log = []
    ours = endpoint(role, kind=kind, key_log=key_log.append)
    theirs = OpenSsl(OTHER[role], version, kind)
    against_openssl(role, ours, theirs).assert_works()

    stats = ours.stats()
    assert (stats.state, stats.role, stats.version) == ("connected", role, version)
    assert stats.key_exchange == {"1.2": "x25519", "1.3": "X25519MLKEM768"}[version]
    assert stats.remote_fingerprint == certificate(OTHER[role], kind).fingerprint
    assert len(key_log) == {"1.2": 1, "1.3": 5}[version]
    assert sorted(key_log) == sorted(theirs.key_log)
    assert ours.deadline == float("inf")
    assert ours.dropped == 0


@both_roles
@both_versions
@pytest.mark.parametrize(
    ("their_name", "name", "key_size", "salt_size"),
    [
        ("SRTP_AEAD_AES_128_GCM", "SRTP_AEAD_AES_128_GCM", 16, 12),
        ("SRTP_AEAD_AES_256_GCM", "SRTP_AEAD_AES_256_GCM", 32, 12),
        ("SRTP_AES128_CM_SHA1_80", "SRTP_AES128_CM_HMAC_SHA1_80", 16, 14),
    ],
)
def test_srtp_keys_are_the_exporters(role, version, their_name, name, key_size, salt_size):
    ours = endpoint(role)
    theirs = OpenSsl(
        OTHER[role], version, configure=lambda c: c.set_tlsext_use_srtp(their_name.encode())
    )
    against_openssl(role, ours, theirs).assert_works()

    keys = ours.srtp_keys
    assert keys.profile == ours.stats().srtp_profile == name
    assert (len(keys.send_key), len(keys.send_salt)) == (key_size, salt_size)
    if role == "client":
        material = keys.send_key + keys.receive_key + keys.send_salt + keys.receive_salt
    else:
        material = keys.receive_key + keys.send_key + keys.receive_salt + keys.send_salt
    assert material == theirs.ssl.export_keying_material(b"EXTRACTOR-dtls_srtp", len(material))


@both_roles
@pytest.mark.parametrize("extended", [True, False])
def test_1_2_uses_the_extended_master_secret_if_the_peer_has_it(role, extended):
    key_log = []
    ours = endpoint(role, key_log=key_log.append)
    options = 0 if extended else OP_NO_EXTENDED_MASTER_SECRET
    theirs = OpenSsl(OTHER[role], "1.2", configure=lambda context: context.set_options(options))
    path = against_openssl(role, ours, theirs).assert_works()

    server_flight = next(datagram for sender, datagram in path.sent if sender == "server")
    [fragment] = Fragment.parse_all(Inbound().split(server_flight)[0][HEADER.size :])
    agreed = ServerHello.parse(fragment.data).extensions
    assert (ExtensionType.EXTENDED_MASTER_SECRET in agreed) == extended
    assert key_log == theirs.key_log


@both_versions
@pytest.mark.parametrize("owner", ["server", "stranger"])
def test_a_server_need_not_ask_who_we_are_but_must_prove_who_it_is(version, owner):
    ours = endpoint("client", remote_fingerprints=[certificate(owner).fingerprint])
    theirs = OpenSsl("server", version, configure=lambda c: c.set_verify(SSL.VERIFY_NONE))
    path = against_openssl("client", ours, theirs)
    if owner == "server":
        path.assert_works()
        assert theirs.ssl.get_peer_certificate(as_cryptography=True) is None
        assert ours.stats().remote_fingerprint == certificate("server").fingerprint
    else:
        assert "does not match the fingerprint" in ours.failure_reason


@both_versions
def test_a_hello_that_fits_one_datagram_still_gets_the_best_group(version):
    ours = endpoint("client")
    ours.may_fragment_hello = False
    path = against_openssl("client", ours, OpenSsl("server", version)).assert_works()
    [fragment] = Fragment.parse_all(path.sent[0][1][HEADER.size :])
    assert len(fragment.data) == fragment.length < 200
    assert ours.stats().key_exchange == {"1.2": "x25519", "1.3": "X25519MLKEM768"}[version]


@both_roles
def test_a_peer_without_gcm_is_told_what_it_needs(role):
    ours = endpoint(role)
    only_cbc = b"ECDHE-ECDSA-AES128-SHA"
    theirs = OpenSsl(OTHER[role], "1.2", configure=lambda c: c.set_cipher_list(only_cbc))
    against_openssl(role, ours, theirs)
    assert profile.PEER_NEEDS in ours.failure_reason


def test_as_server_we_prefer_gcm_for_srtp():
    ours = endpoint("server")
    against_openssl("server", ours, OpenSsl("client")).assert_works()
    assert ours.srtp_keys.profile == "SRTP_AEAD_AES_128_GCM"


@both_roles
@both_versions
def test_data_flows_without_a_common_srtp_profile(role, version):
    ours = endpoint(role)
    theirs = OpenSsl(
        OTHER[role], version, configure=lambda c: c.set_tlsext_use_srtp(b"SRTP_AES128_CM_SHA1_32")
    )
    against_openssl(role, ours, theirs).assert_works()
    assert ours.srtp_keys is None


@both_roles
@pytest.mark.parametrize(
    ("version", "kind", "suite"),
    [
        ("1.3", "p256", "TLS_AES_128_GCM_SHA256"),
        ("1.3", "p256", "TLS_AES_256_GCM_SHA384"),
        ("1.2", "p256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
        ("1.2", "p256", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
        ("1.2", "rsa2048", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
        ("1.2", "rsa2048", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    ],
)
def test_every_cipher_suite(role, version, kind, suite):
    def configure(context):
        setter = context.set_tls13_ciphersuites if version == "1.3" else context.set_cipher_list
        setter(suite.encode())

    ours = endpoint(role, kind=kind)
    against_openssl(role, ours, OpenSsl(OTHER[role], version, kind, configure)).assert_works()
    assert ours.stats().cipher_suite == suite


@both_roles
@pytest.mark.parametrize("group", profile.GROUPS)
def test_every_group_even_if_it_takes_a_hello_retry_request(role, group):
    ours = endpoint(role, narrow={"GROUPS": (group,), "FIRST_KEY_SHARES": ()})
    against_openssl(role, ours, OpenSsl(OTHER[role])).assert_works()
    assert (ours.stats().version, ours.stats().key_exchange) == ("1.3", profile.GROUP_NAMES[group])


@both_roles
def test_p256_key_exchange_in_1_2(role):
    ours = endpoint(role, narrow={"GROUPS": (profile.SECP256R1,)})
    against_openssl(role, ours, OpenSsl(OTHER[role], "1.2")).assert_works()
    assert ours.stats().key_exchange == "secp256r1"


@both_roles
def test_the_private_hook_holds_us_to_1_2(role):
    ours = endpoint(role, "1.2")
    against_openssl(role, ours, OpenSsl(OTHER[role])).assert_works()
    assert ours.stats().version == "1.2"


@both_roles
def test_openssl_follows_our_key_updates(role, monkeypatch):
    monkeypatch.setattr(key_update, "RECORDS_PER_KEY", 5)
    ours = endpoint(role)
    path = against_openssl(role, ours, OpenSsl(OTHER[role]))
    messages = [b"%d" % number for number in range(40)]
    for message in messages:
        path.send(role, message).run()
    assert path.received[OTHER[role]] == messages
    assert ours._writer.epoch >= 10
    path.assert_works()


@both_roles
@both_versions
def test_close_notify_is_understood_both_ways(role, version):
    ours, theirs = endpoint(role), OpenSsl(OTHER[role], version)
    path = against_openssl(role, ours, theirs)
    ours.close()
    path.run()
    assert theirs.state == "closed"

    ours, theirs = endpoint(role), OpenSsl(OTHER[role], version)
    path = against_openssl(role, ours, theirs)
    theirs.ssl.shutdown()
    path.run()
    assert (ours.state, ours.failure_reason, theirs.state) == ("closed", None, "closed")


@both_roles
@both_versions
def test_a_wrong_fingerprint_fails_both_sides(role, version):
    ours = endpoint(role, remote_fingerprints=[certificate("stranger").fingerprint])
    theirs = OpenSsl(OTHER[role], version)
    path = against_openssl(role, ours, theirs)
    assert role not in path.connected_at
    assert "does not match the fingerprint" in ours.failure_reason
    assert "bad certificate" in theirs.failure_reason


@both_roles
def test_openssl_is_refused_a_renegotiation(role):
    ours, theirs = endpoint(role), OpenSsl(OTHER[role], "1.2")
    path = against_openssl(role, ours, theirs)
    assert theirs.ssl.renegotiate()
    theirs.state = "connecting"
    theirs.receive([], path.now)
    path.run()
    assert "no renegotiation" in theirs.failure_reason
