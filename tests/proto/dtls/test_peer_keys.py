"""Keys that we accept and refuse, in certificates whose fingerprint the peer has signalled."""

from unittest import mock

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import trio_rtc
from trio_rtc._model.certificate import Certificate, compute_fingerprint, key_and_der
from trio_rtc._proto.dtls import signatures
from trio_rtc._proto.dtls.wire import Kind, vector

from ...lab.peers import add_host, assert_echoes, exchange
from .peers import OTHER, OpenSsl, Path, against_openssl, certificate, endpoint, self_signed
from .rogue import assert_refused, edit, reconfigure, rewrite

both_victims = pytest.mark.parametrize("victim", ["client", "server"])


def present(der, victim, **options):
    ends = {victim: endpoint(victim, remote_fingerprints=[compute_fingerprint(der)], **options)}
    ends[OTHER[victim]] = endpoint(OTHER[victim])
    reconfigure(ends[OTHER[victim]], certificate=der)
    return Path(**ends).start()


def field(tag, *parts):
    content = b"".join(parts)
    length = len(content).to_bytes(1 if len(content) < 256 else 2)
    prefix = b"" if len(content) < 128 else bytes([0x80 + len(length)])
    return bytes([tag]) + prefix + length + content


def sequence(*parts):
    return field(0x30, *parts)


def integer(value):
    return field(0x02, value.to_bytes(value.bit_length() // 8 + 1))


def certificate_with(algorithm, parameters, key):
    identifier = sequence(field(0x06, bytes.fromhex(algorithm)), parameters)
    key_info = sequence(identifier, field(0x03, b"\0", key))
    return sequence(sequence(integer(1), 4 * sequence(), key_info))


@both_victims
@pytest.mark.parametrize(
    ("make_key", "named"),
    [
        (lambda: rsa.generate_private_key(65537, 1024), "a 1024-bit RSA key"),
        (lambda: ec.generate_private_key(ec.SECP256K1()), "a key on the curve secp256k1"),
        (lambda: ec.generate_private_key(ec.SECP192R1()), "a key on the curve secp192r1"),
        (ed448.Ed448PrivateKey.generate, "a key that is not ECDSA, Ed25519 or RSA"),
    ],
    ids=["rsa-1024", "secp256k1", "secp192r1", "ed448"],
)
def test_a_weak_or_unknown_key_is_named(victim, make_key, named):
    der = self_signed(make_key()).public_bytes(Encoding.DER)
    assert_refused(present(der, victim), victim, f"has {named}; it needs")


@both_victims
def test_a_key_at_infinity(victim):
    der = certificate_with("2a8648ce3d0201", bytes.fromhex("06082a8648ce3d030107"), b"\0")
    assert_refused(present(der, victim), victim, "has a key that can't be read")


@both_victims
@pytest.mark.parametrize(
    "algorithm",
    ["2a864886f70d010301", "2a8648ce3e0201", "2a8648ce380401"],
    ids=["PKCS #3 DH", "X9.42 DH", "DSA"],
)
def test_a_finite_field_key_is_never_loaded(victim, algorithm, monkeypatch):
    # Loading a Diffie-Hellman key tests this prime, and stalls every connection for seconds.
    load = mock.Mock(wraps=signatures.load_der_public_key)
    monkeypatch.setattr(signatures, "load_der_public_key", load)
    der = certificate_with(algorithm, sequence(integer(2**4423 - 1), integer(2)), integer(5))
    assert_refused(present(der, victim), victim, "not ECDSA, Ed25519 or RSA")
    assert not any(call.args[0] in der for call in load.call_args_list)


@both_victims
# In 1.2, OpenSSL uses a curve only if we list it for key exchange, where P-521 is slow for devices.
@pytest.mark.parametrize(
    ("version", "curve"), [("1.3", ec.SECP521R1()), ("1.3", None), ("1.2", None)]
)
def test_a_key_on_p521_or_ed25519_is_accepted(victim, version, curve):
    key = ec.generate_private_key(curve) if curve else ed25519.Ed25519PrivateKey.generate()
    theirs = Certificate._create(key, self_signed(key))
    ours = endpoint(victim, remote_fingerprints=[theirs.fingerprint])
    peer = OpenSsl(OTHER[victim], version, identity=theirs)
    against_openssl(victim, ours, peer).assert_works()
    assert (ours.stats().version, ours.stats().remote_fingerprint) == (version, theirs.fingerprint)


@both_victims
def test_an_ed25519_certificate_needs_its_own_signature(victim, monkeypatch):
    key, other = ed25519.Ed25519PrivateKey.generate(), ed25519.Ed25519PrivateKey.generate()
    ours, sign = key_and_der(certificate(victim))[0], signatures.sign

    def forge(key, code, content):
        if key is ours:
            return sign(key, code, content)
        return signatures.Signature(0x0807, other.sign(content))

    monkeypatch.setattr(signatures, "sign", forge)
    path = present(self_signed(key).public_bytes(Encoding.DER), victim)
    assert_refused(path, victim, "not made by its certificate's key")


@both_victims
def test_p224_is_accepted_in_1_2(victim):
    key = ec.generate_private_key(ec.SECP224R1())
    theirs = Certificate._create(key, self_signed(key))
    ours = endpoint(victim, remote_fingerprints=[theirs.fingerprint])
    peer = endpoint(OTHER[victim], "1.2", certificate=theirs)
    Path(**{victim: ours, OTHER[victim]: peer}).start().assert_works()


@both_victims
@pytest.mark.parametrize("form", [PublicFormat.UncompressedPoint, PublicFormat.CompressedPoint])
def test_a_certificate_needs_no_version_name_dates_or_signature(victim, form):
    point = (
        key_and_der(certificate(OTHER[victim]))[0].public_key().public_bytes(Encoding.X962, form)
    )
    der = certificate_with("2a8648ce3d0201", bytes.fromhex("06082a8648ce3d030107"), point)
    present(der, victim).assert_works()


@both_victims
@pytest.mark.parametrize("leaf_first", [True, False])
def test_only_the_first_certificate_of_a_chain_counts(victim, leaf_first):
    path = Path(endpoint("client", "1.2"), endpoint("server", "1.2"))
    other = vector(3, key_and_der(certificate("stranger"))[1])

    def chain(body):
        return vector(3, body[3:] + other if leaf_first else other + body[3:])

    rewrite(path.ends[OTHER[victim]], edit(Kind.CERTIFICATE, chain))
    if leaf_first:
        path.start().assert_works()
    else:
        assert_refused(path.start(), victim, "does not match the fingerprint")


@pytest.mark.parametrize("we_offer", [True, False])
@pytest.mark.parametrize("allowed", [True, False])
async def test_a_1024_bit_rsa_key_needs_the_option_that_the_reason_names(net, we_offer, allowed):
    key = rsa.generate_private_key(65537, 1024)
    weak = Certificate._create(key, self_signed(key))
    options = {"allow_rsa_1024": True} if allowed else {}
    async with (
        trio_rtc.open_peer_connection(network=add_host(net), **options) as pc,
        trio_rtc.open_peer_connection(network=add_host(net), certificate=weak) as device,
    ):
        order = (pc, device) if we_offer else (device, pc)
        order[0].create_data_channel("test", negotiated_id=9)
        await exchange(*order)
        if allowed:
            await assert_echoes(pc, device, negotiated_id=0)
            assert pc.get_stats().dtls.remote_fingerprint == weak.fingerprint
        else:
            with pytest.raises(trio_rtc.ConnectionFailedError, match="pass allow_rsa_1024=True"):
                await pc.wait_connected()


@both_victims
def test_the_option_admits_no_shorter_key(victim):
    der = certificate_with(
        "2a864886f70d010101", b"\5\0", sequence(integer(2**1022 + 1), integer(3))
    )
    path = present(der, victim, allow_rsa_1024=True)
    assert_refused(path, victim, "a 1023-bit RSA key")
    assert "allow_rsa_1024" not in path.ends[victim].failure_reason
