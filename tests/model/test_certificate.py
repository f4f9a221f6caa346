"""Certificates: making, storing and pasting them, and the choice among fingerprints."""

import hashlib
import json
import ssl
import textwrap
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.proto.dtls.peers import certificate, pem_of
from trio_rtc import Certificate
from trio_rtc._model.certificate import (
    HASH_NAMES,
    compute_fingerprint,
    key_and_der,
    matching_fingerprint,
)

OURS, OTHER = Certificate.generate(), Certificate.generate()
PEM = OURS.to_pem()
KEY, DER = key_and_der(OURS)


def halves(pem):
    split = pem.index(b"-----BEGIN CERTIFICATE")
    return pem[:split], pem[split:]


KEY_PEM, CERTIFICATE_PEM = halves(PEM)


def key_pem(key, form, password=None):
    encryption = serialization.NoEncryption()
    if password:
        encryption = serialization.BestAvailableEncryption(password)
    form = getattr(serialization.PrivateFormat, form)
    return key.private_bytes(serialization.Encoding.PEM, form, encryption)


def test_a_generated_certificate_is_new_and_lasts_a_year():
    assert OURS.fingerprint != OTHER.fingerprint
    assert timedelta(days=364) < OURS.expires - datetime.now(UTC) <= timedelta(days=365)


def test_the_fingerprint_is_the_sha_256_of_the_certificate():
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(CERTIFICATE_PEM.decode())).digest()
    assert OURS.fingerprint == "sha-256 " + ":".join(f"{byte:02X}" for byte in digest)
    assert repr(OURS) == f"<Certificate {OURS.fingerprint}>"


@pytest.mark.parametrize("kind", ["p256", "p384", "rsa2048"])
def test_pem_round_trips_from_either_key_format(kind):
    original = certificate("client", kind)
    traditional = key_pem(key_and_der(original)[0], "TraditionalOpenSSL")
    loaded = Certificate.from_pem(traditional + halves(original.to_pem())[1])
    assert (loaded.fingerprint, loaded.expires) == (original.fingerprint, original.expires)
    assert loaded.to_pem() == original.to_pem()


PASTED = {
    "crlf": PEM.replace(b"\n", b"\r\n"),
    "cr": PEM.replace(b"\n", b"\r"),
    "no final newline": PEM.strip(),
    "blank lines": PEM.replace(b"\n", b"\n\n"),
    "trailing spaces": PEM.replace(b"\n", b" \t\n"),
    "indented": textwrap.indent(PEM.decode(), "    ").encode(),
    "one line": PEM.replace(b"\n", b" "),
    "no separators": PEM.replace(b"\n", b""),
    "no-break spaces": PEM.replace(b"\n", "\n\xa0".encode()),
    "bom": b"\xef\xbb\xbf" + KEY_PEM + b"\xef\xbb\xbf" + CERTIFICATE_PEM,
    "utf-16": PEM.decode().encode("utf-16"),
    "json string": json.dumps(PEM.decode()).replace("/", "\\/").encode(),
    "lower-case labels": PEM.replace(b"BEGIN CERTIFICATE", b"begin certificate"),
    "certificate first": CERTIFICATE_PEM + KEY_PEM,
    "comments": b"Bag Attributes\n  name: x\n" + KEY_PEM + b"subject=CN\n" + CERTIFICATE_PEM,
    "chain": halves(OTHER.to_pem())[1] + PEM,
    "parameters": b"-----BEGIN EC PARAMETERS-----\nBgg=\n-----END EC PARAMETERS-----\n" + PEM,
    "twice": PEM + PEM,
    "bytearray": bytearray(PEM),
}


@pytest.mark.parametrize("variant", PASTED)
def test_a_pasted_file_gives_the_same_certificate(variant):
    assert Certificate.from_pem(PASTED[variant]).to_pem() == PEM


def without_second_line(pem):
    lines = pem.splitlines(keepends=True)
    return b"".join(lines[:1] + lines[2:])


UNUSABLE = {
    "no -----BEGIN line": [b"", DER, b"/etc/identity.pem"],
    "no private key": [CERTIFICATE_PEM],
    "no certificate": [KEY_PEM],
    "more than one private key": [PEM + OTHER.to_pem()],
    "does not belong": [KEY_PEM + halves(OTHER.to_pem())[1]],
    "CERTIFICATE has no END line": [PEM[:-40]],
    "PRIVATE KEY has no END line": [KEY_PEM[:-40] + CERTIFICATE_PEM],
    "PRIVATE KEY has no BEGIN line": [PEM[10:]],
    "not valid base64": [PEM.replace(b"\nM", b"\n> M", 1)],
    "private key is damaged": [without_second_line(KEY_PEM) + CERTIFICATE_PEM],
    "certificate is damaged": [KEY_PEM + without_second_line(CERTIFICATE_PEM)],
    "is encrypted": [
        key_pem(KEY, form, b"secret") + CERTIFICATE_PEM for form in ("PKCS8", "TraditionalOpenSSL")
    ],
    "OPENSSH PRIVATE KEY is not supported": [key_pem(KEY, "OpenSSH") + CERTIFICATE_PEM],
    "must be ECDSA or RSA": [pem_of(ed25519.Ed25519PrivateKey.generate())],
    "curve is secp521r1": [pem_of(ec.generate_private_key(ec.SECP521R1()))],
    "has 1024 bits": [pem_of(rsa.generate_private_key(65537, 1024))],
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_file_gives_its_cause(cause):
    for pem in UNUSABLE[cause]:
        with pytest.raises(ValueError, match=cause):
            Certificate.from_pem(pem)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, len(PEM)), st.integers(0, 8), st.binary(max_size=3) | st.just(b"AAAA"))
def test_a_damaged_file_loads_or_raises_value_error(position, size, insert):
    try:
        loaded = Certificate.from_pem(PEM[:position] + insert + PEM[position + size :])
    except ValueError as error:
        assert KEY_PEM.splitlines()[2].decode() not in str(error)
    else:
        assert key_and_der(loaded)[0].public_key() == KEY.public_key()


def test_misuse_is_a_type_error_that_says_what_to_do():
    with pytest.raises(TypeError, match="as bytes, not str"):
        Certificate.from_pem(PEM.decode())
    with pytest.raises(TypeError, match="use generate"):
        Certificate()


@pytest.mark.parametrize("name", HASH_NAMES)
def test_a_fingerprint_matches_under_each_hash_in_any_case(name):
    digest = hashlib.new(name.replace("-", ""), DER).digest()
    written = f"{name.upper()}  {digest.hex(':')}"
    assert matching_fingerprint(DER, [written]) == f"{name} {digest.hex(':').upper()}"
    assert matching_fingerprint(DER + b"x", [written]) is None


def test_only_the_strongest_hash_offered_counts():
    weak = compute_fingerprint(DER, "sha-1")
    assert matching_fingerprint(DER, [weak, OTHER.fingerprint]) is None
    assert (
        matching_fingerprint(DER, [weak, OTHER.fingerprint, OURS.fingerprint]) == OURS.fingerprint
    )


@pytest.mark.parametrize(
    "fingerprints",
    [
        [],
        [""],
        ["sha-256"],
        ["sha-256 é"],
        [OURS.fingerprint[:-3]],
        [compute_fingerprint(DER, "md5")],
    ],
    ids=["none", "empty", "no digest", "not hex", "a prefix", "md5"],
)
def test_an_absent_partial_or_broken_fingerprint_matches_nothing(fingerprints):
    assert matching_fingerprint(DER, fingerprints) is None
