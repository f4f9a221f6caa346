"""Makes the library's own randomness follow the seed, so that a seed replays packet for packet."""

import functools
import os
import random
import time
from contextlib import contextmanager
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import trio_rtc
from trio_rtc._proto.dtls import signatures

from ..lab.scheduling import seeded_scheduling

EPOCH = 1_800_000_000
SIGNATURE_SIZE = 71  # the commonest, in P-256


@functools.cache
def certificate(number):
    """The same bytes in every process."""
    key = ec.derive_private_key(1000 + number, ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"peer {number}")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1)
    )
    pem = serialization.Encoding.PEM
    return trio_rtc.Certificate.from_pem(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + builder.sign(key, hashes.SHA256(), ecdsa_deterministic=True).public_bytes(pem)
    )


@contextmanager
def seeded(seed, clock):
    """OpenSSL's keys stay random. They show only in a signature's size, so that is held fixed."""
    make_signature = signatures.Signature

    def sign(key, code, content):
        algorithm = ec.ECDSA(signatures.SCHEMES[code].hash)
        while len(value := key.sign(content, algorithm)) != SIGNATURE_SIZE:
            pass
        return make_signature(code, value)

    rng = random.Random(f"library {seed}")
    with seeded_scheduling(seed), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "urandom", rng.randbytes)
        patch.setattr(random, "_urandom", rng.randbytes)  # beneath `secrets`
        patch.setattr(random, "uniform", rng.uniform)
        patch.setattr(time, "time", lambda: EPOCH + clock.now)
        patch.setattr(signatures, "sign", sign)
        yield
