"""Keys that we refuse, in certificates whose fingerprint the peer has signalled."""

from unittest import mock

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from trio_rtc._model.certificate import compute_fingerprint
from trio_rtc._proto.dtls import signatures

from .peers import OTHER, Path, endpoint, self_signed
from .rogue import assert_refused, reconfigure

both_victims = pytest.mark.parametrize("victim", ["client", "server"])


def present(der, victim):
    ends = {role: endpoint(role, remote_fingerprints=[compute_fingerprint(der)]) for role in OTHER}
    ends[OTHER[victim]] = endpoint(OTHER[victim])
    reconfigure(ends[OTHER[victim]], certificate=der)
    return Path(**ends).start()


def field(tag, *parts):
    content = b"".join(parts)
    length = b"%c" % len(content) if len(content) < 128 else b"\x82" + len(content).to_bytes(2)
    return bytes([tag]) + length + content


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
        (ed25519.Ed25519PrivateKey.generate, "a key that is neither ECDSA nor RSA"),
    ],
    ids=["rsa-1024", "secp256k1", "ed25519"],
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
    assert_refused(present(der, victim), victim, "neither ECDSA nor RSA")
    assert not any(call.args[0] in der for call in load.call_args_list)
