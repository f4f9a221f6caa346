"""Endpoints joined by a simulated path, and OpenSSL as an independent peer."""

import functools
import heapq
import itertools
import math
from datetime import datetime
from unittest import mock

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from OpenSSL import SSL

from trio_rtc._model.certificate import Certificate, key_and_der
from trio_rtc._model.limits import MAX_DATAGRAM_SIZE
from trio_rtc._proto.dtls import DtlsEndpoint, profile
from trio_rtc._proto.dtls.wire import DTLS_1_2, DTLS_1_3

VERSIONS = {"1.2": (DTLS_1_2,), "1.3": (DTLS_1_3, DTLS_1_2)}
OTHER = {"client": "server", "server": "client"}
ROUND_TRIP = 0.1


def self_signed(key, filler=b""):
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1)
    )
    if filler:
        extension = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999"), filler)
        builder = builder.add_extension(extension, critical=False)
    signs_hashes = isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey)
    return builder.sign(key, hashes.SHA256() if signs_hashes else None)


def pem_of(key, filler=b""):
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + self_signed(key, filler).public_bytes(pem)


def rsa_4096_key():
    """From the first primes after two round numbers, since a search takes up to seconds."""
    p, q, e = (3 << 2046) + 439, (7 << 2045) + 263, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(e, p * q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


@functools.cache
def _certificate(owner, kind):
    """One certificate for each owner and kind: "p256", "p384", "rsa2048", "rsa4096" or "large"."""
    if kind == "large":  # It takes more than one datagram.
        return Certificate.from_pem(pem_of(ec.generate_private_key(ec.SECP256R1()), bytes(1400)))
    if kind == "p256":
        return Certificate.generate()
    if kind == "p384":
        return Certificate.from_pem(pem_of(ec.generate_private_key(ec.SECP384R1())))
    if owner != "client":  # RSA keys are slow to make, so both sides use one.
        return _certificate("client", kind)
    key = rsa_4096_key() if kind == "rsa4096" else rsa.generate_private_key(65537, 2048)
    return Certificate._create(key, self_signed(key))


def certificate(owner, kind="p256"):
    return _certificate(owner, kind)


class Endpoint(DtlsEndpoint):
    """It sends its key shares at once unless told otherwise, as it would to a browser."""

    may_fragment_hello = True

    def start(self, now, round_trip_time):
        super().start(now, round_trip_time, may_fragment_hello=self.may_fragment_hello)


def endpoint(role, version="1.3", kind="p256", *, narrow=None, **arguments):
    """An endpoint that expects `certificate` of the other role. `narrow` overrides the profile."""
    arguments.setdefault("certificate", certificate(role, kind))
    arguments.setdefault("remote_fingerprints", [certificate(OTHER[role], kind).fingerprint])
    with mock.patch.multiple(profile, VERSIONS=VERSIONS[version], **(narrow or {})):
        return Endpoint(role=role, **arguments)


class Path:
    """Runs two endpoints in simulated time.

    `fate(role, index, datagram)` gives the extra delay of each copy that is to arrive.
    """

    def __init__(self, client, server, fate=lambda role, index, datagram: [0]):
        self.ends = {"client": client, "server": server}
        self.client, self.server = client, server
        self.fate = fate
        self.now = 0.0
        self.sent = []
        self.received = {"client": [], "server": []}
        self.connected_at = {}
        self._queue = []
        self._order = itertools.count()

    def start(self):
        for end in self.ends.values():
            end.start(self.now, ROUND_TRIP)
        return self.run()

    def send(self, role, *payloads):
        self.carry(role, self.ends[role].protect(list(payloads)))
        return self

    def carry(self, role, datagrams):
        for datagram in datagrams:
            assert len(datagram) <= MAX_DATAGRAM_SIZE or isinstance(self.ends[role], OpenSsl)
            for delay in self.fate(role, len(self.sent), datagram):
                due = self.now + ROUND_TRIP / 2 + delay
                heapq.heappush(self._queue, (due, next(self._order), OTHER[role], datagram))
            self.sent.append((role, datagram))

    def run(self, seconds=100):
        """Go on until nothing is left to happen, or for so long."""
        limit = self.now + seconds
        while True:
            for role, end in self.ends.items():
                self.carry(role, end.poll_output())
                if end.state == "connected":
                    self.connected_at.setdefault(role, self.now)
            arrival = self._queue[0][0] if self._queue else math.inf
            timed = min(self.ends.values(), key=lambda end: end.deadline)
            if min(arrival, timed.deadline) > limit:
                return self
            self.now = max(self.now, min(arrival, timed.deadline))
            if arrival <= timed.deadline:
                _, _, role, datagram = heapq.heappop(self._queue)
                self.received[role] += self.ends[role].receive([datagram], self.now)
            else:
                timed.handle_timeout(self.now)

    def assert_works(self):
        assert (self.client.failure_reason, self.server.failure_reason) == (None, None)
        self.received = {"client": [], "server": []}
        self.send("client", b"ping", b"x" * 1100).send("server", b"pong").run()
        assert self.received == {"client": [b"pong"], "server": [b"ping", b"x" * 1100]}
        return self


def connected(version="1.3", **arguments):
    path = Path(endpoint("client", version, **arguments), endpoint("server", version, **arguments))
    return path.start().assert_works()


class OpenSsl:
    """pyOpenSSL over memory buffers, with as much of an endpoint's interface as `Path` needs."""

    deadline = math.inf
    failure_reason = None

    def __init__(
        self, role, version="1.3", kind="p256", configure=lambda context: None, identity=None
    ):
        key, der = key_and_der(identity or certificate(role, kind))
        context = SSL.Context(SSL.DTLS_METHOD)
        context.use_certificate(x509.load_der_x509_certificate(der))
        context.use_privatekey(key)
        context.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT, lambda *_: True)
        context.set_max_proto_version(VERSIONS[version][0])
        context.set_options(SSL.OP_NO_QUERY_MTU)
        context.set_tlsext_use_srtp(b"SRTP_AES128_CM_SHA1_80:SRTP_AEAD_AES_128_GCM")
        self.key_log = []
        context.set_keylog_callback(lambda _, line: self.key_log.append(line.decode()))
        configure(context)
        self.ssl = SSL.Connection(context)
        self.ssl.set_ciphertext_mtu(1200)
        (self.ssl.set_connect_state if role == "client" else self.ssl.set_accept_state)()
        self.state = "connecting"

    def start(self, now, round_trip_time):
        self.receive([], now)

    def receive(self, datagrams, now):
        for datagram in datagrams:
            self.ssl.bio_write(datagram)
        payloads = []
        try:
            if self.state == "connecting":
                self.ssl.do_handshake()
                self.state = "connected"
            while self.state == "connected":
                payloads.append(self.ssl.recv(65536))
        except SSL.WantReadError:
            pass
        except SSL.ZeroReturnError:
            self.state = "closed"
        except SSL.Error as error:
            self.state, self.failure_reason = "failed", str(error)
        return payloads

    def poll_output(self):
        try:
            return [self.ssl.bio_read(65536)]
        except SSL.WantReadError:
            return []

    def protect(self, payloads):
        datagrams = []
        for payload in payloads:
            self.ssl.send(payload)
            datagrams += self.poll_output()
        return datagrams


def against_openssl(role, ours, theirs):
    return (Path(ours, theirs) if role == "client" else Path(theirs, ours)).start()
