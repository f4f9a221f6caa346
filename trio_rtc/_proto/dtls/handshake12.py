"""The DTLS 1.2 handshake from the ServerHello on, in both roles (RFC 5246 7.4, RFC 8422).

This module says what each message does. ``table`` has already checked that it came in order.

The extended master secret (RFC 7627) is used whenever the peer has it. Some media servers don't.
The attack that it stops needs resumption or renegotiation, and we have neither.
"""

import hashlib
import os

from . import signatures
from .context import HandshakeContext, not_offered, nothing_in_common, split_key_block
from .key_exchange import KeyOffer, answer_offer
from .key_schedule import prf
from .messages import (
    DOWNGRADE_MARKERS,
    FIRST_HANDSHAKE,
    RANDOM_SIZE,
    UNCOMPRESSED_POINTS,
    ClientHello,
    ServerHello,
    refuse_other_extensions,
    required_codes,
)
from .profile import (
    GROUP_NAMES,
    SECP256R1,
    SUITES_1_2,
    X25519MLKEM768,
    Suite,
    first_common,
)
from .record12 import SALT_SIZE, Reader12, Writer12
from .wire import (
    DTLS_1_2,
    DTLS_1_3,
    Alert,
    AlertError,
    ExtensionType,
    Kind,
    Parser,
    codes,
    vector,
)

_MASTER_SECRET_SIZE = 48
_FINISHED_SIZE = 12
_NAMED_CURVE = b"\x03"
_CERTIFICATE_TYPES = {"ecdsa": 64, "rsa": 1}
# A client may send this in place of an empty renegotiation_info (RFC 5746 3.3).
_RENEGOTIATION_SCSV = 0x00FF
_SERVER_EXTENSIONS = (
    ExtensionType.EXTENDED_MASTER_SECRET,
    ExtensionType.RENEGOTIATION_INFO,
    ExtensionType.EC_POINT_FORMATS,
    ExtensionType.USE_SRTP,
    ExtensionType.SUPPORTED_GROUPS,  # It has no meaning here, but webrtc-rs sends it.
)


class _Keys:
    """The master secret, and the steps that use it in the same way for both roles."""

    def __init__(
        self, context: HandshakeContext, suite: Suite, hello: ServerHello, premaster: bytes
    ) -> None:
        """Derive the keys. The ClientKeyExchange must be the last message in the transcript."""
        self._context = context
        self._hash_name = suite.hash_name
        self._randoms = context.client_random + hello.random
        if ExtensionType.EXTENDED_MASTER_SECRET in hello.extensions:
            label, seed = b"extended master secret", self._hash()
        else:
            label, seed = b"master secret", self._randoms
        self._master = prf(suite.hash_name, premaster, label, seed, _MASTER_SECRET_SIZE)
        context.log_secret("CLIENT_RANDOM", self._master)
        size = 2 * (suite.key_size + SALT_SIZE)
        block = self._prf(b"key expansion", hello.random + context.client_random, size)
        self._ours, self._theirs = split_key_block(block, suite.key_size, context.config.role)

    def reader(self) -> Reader12:
        return Reader12(*self._theirs)

    def send_finished(self, label: bytes) -> None:
        self._context.flights.add_change_cipher_spec()
        self._context.outbound.install(Writer12(*self._ours))
        self._context.send(Kind.FINISHED, self._prf(label, self._hash(), _FINISHED_SIZE))

    def check_finished(self, label: bytes, body: bytes) -> None:
        context = self._context
        context.check_finished(body, self._prf(label, self._hash(end=-1), _FINISHED_SIZE))
        context.export_srtp_keys(lambda label, size: self._prf(label, self._randoms, size))

    def _prf(self, label: bytes, seed: bytes, size: int) -> bytes:
        return prf(self._hash_name, self._master, label, seed, size)

    def _hash(self, end: int | None = None) -> bytes:
        return hashlib.new(self._hash_name, _transcript_bytes(self._context, end)).digest()


class Client12:
    """The client's part of a 1.2 handshake. It is created when the ServerHello arrives."""

    def __init__(self, context: HandshakeContext, hello: ServerHello) -> None:
        if hello.suite not in SUITES_1_2:
            raise not_offered("cipher suite")
        refuse_other_extensions(hello.extensions, _SERVER_EXTENSIONS)
        _check_extensions(hello.extensions)
        context.accept_srtp(hello.extensions)
        self._context = context
        self._suite = SUITES_1_2[hello.suite]
        self._hello = hello
        self._reply = self._premaster = b""
        self._scheme: int | None = None  # for our signature, if the server asks who we are
        self.keys: _Keys | None = None
        context.agreement.version = "1.2"
        context.agreement.cipher_suite = self._suite.name

    def receive(self, kind: int, body: bytes) -> None:
        match kind:
            case Kind.CERTIFICATE:
                self._on_certificate(body)
            case Kind.SERVER_KEY_EXCHANGE:
                self._on_key_exchange(body)
            case Kind.CERTIFICATE_REQUEST:
                self._on_certificate_request(body)
            case Kind.SERVER_HELLO_DONE:
                self._on_hello_done(body)
            case _:
                assert kind == Kind.FINISHED and self.keys, "the table allows nothing else"
                self.keys.check_finished(b"server finished", body)

    def _on_certificate(self, body: bytes) -> None:
        self._context.check_certificate(_parse_chain(body))
        key = self._context.peer_key
        if key is None or signatures.key_kind(key) != self._suite.server_key:
            raise AlertError(
                Alert.ILLEGAL_PARAMETER, "the peer's certificate does not suit its cipher suite"
            )

    def _on_key_exchange(self, body: bytes) -> None:
        context = self._context
        parser = Parser(body, "ServerKeyExchange")
        curve_type, group, share = parser.take(1), parser.number(2), parser.vector(1)
        if curve_type != _NAMED_CURVE or group not in _groups(context):
            raise not_offered("key exchange group")
        signed = context.client_random + self._hello.random + body[: len(body) - parser.remaining]
        context.check_signature(DTLS_1_2, parser.take(parser.remaining), signed)
        self._reply, self._premaster = answer_offer(group, share)
        context.agreement.key_exchange = GROUP_NAMES[group]

    def _on_certificate_request(self, body: bytes) -> None:
        with Parser(body, "CertificateRequest") as parser:
            # The schemes say all that the types do, and we have only one certificate to show.
            _types, offered, _authorities = parser.vector(1), parser.codes(), parser.vector(2)
        self._scheme = signatures.choose_scheme(self._context.config.key, DTLS_1_2, offered)

    def _on_hello_done(self, body: bytes) -> None:
        if body:
            raise Parser(body, "ServerHelloDone").malformed()
        context = self._context
        if self._scheme is not None:
            _send_certificate(context)
        context.send(Kind.CLIENT_KEY_EXCHANGE, vector(1, self._reply))
        self.keys = _Keys(context, self._suite, self._hello, self._premaster)
        if self._scheme is not None:
            signed = _transcript_bytes(context)
            signature = signatures.sign(context.config.key, self._scheme, signed)
            context.send(Kind.CERTIFICATE_VERIFY, signature.serialize())
        self.keys.send_finished(b"client finished")


class Server12:
    """The server's part of a 1.2 handshake. Creating it answers the ClientHello."""

    def __init__(self, context: HandshakeContext, hello: ClientHello) -> None:
        _check_extensions(hello.extensions)
        config = context.config
        kind = signatures.key_kind(config.key)
        usable = (code for code, suite in SUITES_1_2.items() if suite.server_key == kind)
        code = first_common(usable, hello.suites)
        if code is None:
            raise nothing_in_common(f"cipher suite for an {kind.upper()} certificate")
        group = _choose_group(context, hello)
        self._context = context
        self._suite = SUITES_1_2[code]
        self._offer = KeyOffer(group)
        self._answer = _answer_hello(context, hello, code)
        self.keys: _Keys | None = None
        context.agreement.version = "1.2"
        context.agreement.cipher_suite = self._suite.name
        context.agreement.key_exchange = GROUP_NAMES[group]
        self._send_flight(hello, group)

    def _send_flight(self, hello: ClientHello, group: int) -> None:
        context = self._context
        # No extension implies SHA-1 (RFC 5246 7.4.1.4.1), but 1.2 itself needs SHA-256.
        offered: tuple[int, ...] = signatures.SHA256_SCHEMES
        if ExtensionType.SIGNATURE_ALGORITHMS in hello.extensions:
            offered = required_codes(hello.extensions, ExtensionType.SIGNATURE_ALGORITHMS)
        scheme = signatures.choose_scheme(context.config.key, DTLS_1_2, offered)
        context.send(Kind.SERVER_HELLO, self._answer.serialize())
        _send_certificate(context)

        parameters = _NAMED_CURVE + group.to_bytes(2) + vector(1, self._offer.share)
        signed = hello.random + self._answer.random + parameters
        signature = signatures.sign(context.config.key, scheme, signed)
        context.send(Kind.SERVER_KEY_EXCHANGE, parameters + signature.serialize())
        types = vector(1, bytes(_CERTIFICATE_TYPES.values()))
        context.send(Kind.CERTIFICATE_REQUEST, types + codes(signatures.SCHEMES) + vector(2, b""))
        context.send(Kind.SERVER_HELLO_DONE, b"")

    def receive(self, kind: int, body: bytes) -> None:
        context = self._context
        match kind:
            case Kind.CERTIFICATE:
                context.check_certificate(_parse_chain(body))
            case Kind.CLIENT_KEY_EXCHANGE:
                with Parser(body, "ClientKeyExchange") as parser:
                    premaster = self._offer.finish(parser.vector(1))
                self.keys = _Keys(context, self._suite, self._answer, premaster)
            case Kind.CERTIFICATE_VERIFY:
                context.check_signature(DTLS_1_2, body, _transcript_bytes(context, end=-1))
            case _:
                assert kind == Kind.FINISHED and self.keys, "the table allows nothing else"
                self.keys.check_finished(b"client finished", body)
                self.keys.send_finished(b"server finished")


def _answer_hello(context: HandshakeContext, hello: ClientHello, suite: int) -> ServerHello:
    extensions = context.answer_srtp(hello.extensions)
    if ExtensionType.EXTENDED_MASTER_SECRET in hello.extensions:
        extensions[ExtensionType.EXTENDED_MASTER_SECRET] = b""
    if ExtensionType.RENEGOTIATION_INFO in hello.extensions or _RENEGOTIATION_SCSV in hello.suites:
        extensions[ExtensionType.RENEGOTIATION_INFO] = FIRST_HANDSHAKE
    if ExtensionType.EC_POINT_FORMATS in hello.extensions:
        extensions[ExtensionType.EC_POINT_FORMATS] = UNCOMPRESSED_POINTS
    # The marker lets a client that also offered 1.3 detect a forced downgrade (RFC 8446 4.1.3).
    marker = DOWNGRADE_MARKERS[0] if DTLS_1_3 in context.config.versions else b""
    random = os.urandom(RANDOM_SIZE - len(marker)) + marker
    return ServerHello(random=random, suite=suite, extensions=extensions)


def _transcript_bytes(context: HandshakeContext, end: int | None = None) -> bytes:
    """Each message as if it had been sent in one fragment (RFC 6347 4.2.6)."""
    return b"".join([message.fragment() for message in context.transcript[:end]])


def _check_extensions(extensions: dict[int, bytes]) -> None:
    if extensions.get(ExtensionType.EXTENDED_MASTER_SECRET):
        raise Parser(b"", "extended_master_secret extension").malformed()
    if extensions.get(ExtensionType.RENEGOTIATION_INFO, FIRST_HANDSHAKE) != FIRST_HANDSHAKE:
        raise AlertError(Alert.HANDSHAKE_FAILURE, "the peer takes this for a renegotiation")
    formats = extensions.get(ExtensionType.EC_POINT_FORMATS, UNCOMPRESSED_POINTS)
    with Parser(formats, "ec_point_formats extension") as parser:
        if 0 not in parser.vector(1):
            raise AlertError(Alert.ILLEGAL_PARAMETER, "the peer refuses uncompressed points")


def _groups(context: HandshakeContext) -> list[int]:
    # The hybrid group is defined only for 1.3.
    return [group for group in context.config.groups if group != X25519MLKEM768]


def _choose_group(context: HandshakeContext, hello: ClientHello) -> int:
    offered: tuple[int, ...] = (SECP256R1,)  # Every WebRTC peer has it (RFC 8827 6.5).
    if ExtensionType.SUPPORTED_GROUPS in hello.extensions:
        offered = required_codes(hello.extensions, ExtensionType.SUPPORTED_GROUPS)
    group = first_common(_groups(context), offered)
    if group is None:
        raise nothing_in_common("key exchange group")
    return group


def _send_certificate(context: HandshakeContext) -> None:
    context.send(Kind.CERTIFICATE, vector(3, vector(3, context.config.certificate)))


def _parse_chain(body: bytes) -> list[bytes]:
    with Parser(body, "Certificate") as parser:
        entries = Parser(parser.vector(3), "Certificate")
    chain = []
    while entries.remaining:
        chain.append(entries.vector(3))
    return chain
