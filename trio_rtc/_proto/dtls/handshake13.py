"""The DTLS 1.3 handshake from the ServerHello on, in both roles (RFC 8446 4, RFC 9147 5).

This module says what each message does. ``table`` has already checked that it came in order.
"""

import os

from . import signatures
from .context import HandshakeContext
from .key_exchange import answer_offer
from .key_schedule import Secret
from .messages import (
    RANDOM_SIZE,
    ClientHello,
    HandshakeMessage,
    ServerHello,
    refuse_other_extensions,
    required_codes,
)
from .profile import GROUP_NAMES, SUITES_1_3, Suite
from .record13 import FIRST_DATA_EPOCH, HANDSHAKE_EPOCH, Reader13, Writer13
from .wire import (
    DTLS_1_3,
    ExtensionType,
    Kind,
    Parser,
    codes,
    tagged_vectors,
    vector,
)

# A certificate_request_context is empty during the handshake (RFC 8446 4.3.2).
_NO_CONTEXT = b"\0"


def transcript_bytes(messages: list[HandshakeMessage]) -> bytes:
    """Messages as TLS would frame them, with none of DTLS's fields (RFC 9147 5.2)."""
    return b"".join([message.kind.to_bytes() + vector(3, message.body) for message in messages])


def signed_content(role: str, transcript_hash: bytes) -> bytes:
    """What a CertificateVerify covers (RFC 8446 4.4.3)."""
    return b" " * 64 + f"TLS 1.3, {role} CertificateVerify\0".encode() + transcript_hash


class Handshake13:
    """The part of a 1.3 handshake that follows the ServerHello, for a client or a server.

    It must be created while the ServerHello is the last message in the transcript, because it
    derives the handshake traffic keys from the transcript and installs them at once.
    """

    def __init__(
        self, context: HandshakeContext, suite: Suite, group: int, shared_secret: bytes
    ) -> None:
        self._context = context
        self._role = context.config.role
        self._peer_role = "server" if self._role == "client" else "client"
        self._key_size = suite.key_size
        self._scheme: int | None = None  # for our signature, which a server need not ask for
        self._data_reader: Reader13 | None = None
        context.agreement.version = "1.3"
        context.agreement.cipher_suite = suite.name
        context.agreement.key_exchange = GROUP_NAMES[group]

        self._secret = Secret.early(suite.hash_name).next_stage(shared_secret)
        self._ours, self._theirs = self._traffic_secrets(b"hs", "HANDSHAKE_TRAFFIC_SECRET")
        context.outbound.install(Writer13(HANDSHAKE_EPOCH, self._ours, self._key_size))
        context.inbound.install(Reader13(HANDSHAKE_EPOCH, self._theirs, self._key_size))

    @classmethod
    def as_server(
        cls, context: HandshakeContext, hello: ClientHello, suite: int, group: int, share: bytes
    ) -> "Handshake13":
        """Answer a ClientHello with the server's whole flight."""
        offered = required_codes(hello.extensions, ExtensionType.SIGNATURE_ALGORITHMS)
        scheme = signatures.choose_scheme(context.config.key, DTLS_1_3, offered)
        srtp = context.answer_srtp(hello.extensions)
        reply, shared_secret = answer_offer(group, share)
        extensions: dict[int, bytes] = {
            ExtensionType.SUPPORTED_VERSIONS: DTLS_1_3.to_bytes(2),
            ExtensionType.KEY_SHARE: group.to_bytes(2) + vector(2, reply),
        }
        answer = ServerHello(random=os.urandom(RANDOM_SIZE), suite=suite, extensions=extensions)
        context.send(Kind.SERVER_HELLO, answer.serialize())

        self = cls(context, SUITES_1_3[suite], group, shared_secret)
        self._scheme = scheme
        context.send(Kind.ENCRYPTED_EXTENSIONS, tagged_vectors(srtp))
        request = tagged_vectors({ExtensionType.SIGNATURE_ALGORITHMS: codes(signatures.SCHEMES)})
        context.send(Kind.CERTIFICATE_REQUEST, _NO_CONTEXT + request)
        self._end_flight()
        context.outbound.install(self._derive_data_keys())
        return self

    def receive(self, kind: int, body: bytes) -> None:
        match kind:
            case Kind.ENCRYPTED_EXTENSIONS:
                self._on_encrypted_extensions(body)
            case Kind.CERTIFICATE_REQUEST:
                self._on_certificate_request(body)
            case Kind.CERTIFICATE:
                self._on_certificate(body)
            case Kind.CERTIFICATE_VERIFY:
                content = signed_content(self._peer_role, self._hash(end=-1))
                self._context.check_signature(DTLS_1_3, body, content)
            case _:
                assert kind == Kind.FINISHED, "the table allows nothing else"
                self._on_finished(body)

    def _on_encrypted_extensions(self, body: bytes) -> None:
        with Parser(body, "EncryptedExtensions") as parser:
            extensions = parser.tagged_vectors()
        refuse_other_extensions(
            extensions, (ExtensionType.USE_SRTP, ExtensionType.SUPPORTED_GROUPS)
        )
        self._context.accept_srtp(extensions)

    def _on_certificate_request(self, body: bytes) -> None:
        with Parser(body, "CertificateRequest") as parser:
            if parser.take(1) != _NO_CONTEXT:
                raise parser.malformed()
            offered = required_codes(parser.tagged_vectors(), ExtensionType.SIGNATURE_ALGORITHMS)
        self._scheme = signatures.choose_scheme(self._context.config.key, DTLS_1_3, offered)

    def _on_certificate(self, body: bytes) -> None:
        with Parser(body, "Certificate") as parser:
            if parser.take(1) != _NO_CONTEXT:
                raise parser.malformed()
            entries = Parser(parser.vector(3), "Certificate")
        chain = []
        while entries.remaining:
            chain.append(entries.vector(3))
            refuse_other_extensions(entries.tagged_vectors(), ())
        self._context.check_certificate(chain)

    def _on_finished(self, body: bytes) -> None:
        context = self._context
        context.check_finished(body, self._theirs.finished(self._hash(end=-1)))
        if self._role == "client":
            # The data keys cover the transcript without our last flight, so they are derived first.
            # They are installed last, because that flight goes under the handshake keys.
            writer = self._derive_data_keys()
            self._end_flight()
            context.outbound.install(writer)
        assert self._data_reader is not None
        context.inbound.install(self._data_reader)

    def _end_flight(self) -> None:
        context = self._context
        if self._scheme is not None:
            entry = vector(3, context.config.certificate) + tagged_vectors({})
            context.send(Kind.CERTIFICATE, _NO_CONTEXT + vector(3, entry))
            content = signed_content(self._role, self._hash())
            signature = signatures.sign(context.config.key, self._scheme, content)
            context.send(Kind.CERTIFICATE_VERIFY, signature.serialize())
        context.send(Kind.FINISHED, self._ours.finished(self._hash()))

    def _derive_data_keys(self) -> Writer13:
        """Derive the application traffic keys and SRTP's keys, and return the new writer.

        The server's Finished must be the last message in the transcript. The new reader is put
        aside until the peer's Finished has been checked.
        """
        self._secret = self._secret.next_stage()
        ours, theirs = self._traffic_secrets(b"ap", "TRAFFIC_SECRET_0")
        exporter = self._secret.derive(b"exp master", self._hash())
        self._context.log_secret("EXPORTER_SECRET", exporter.value)
        self._context.export_srtp_keys(exporter.export)
        self._data_reader = Reader13(FIRST_DATA_EPOCH, theirs, self._key_size)
        return Writer13(FIRST_DATA_EPOCH, ours, self._key_size)

    def _traffic_secrets(self, stage: bytes, log_label: str) -> tuple[Secret, Secret]:
        """Derive both traffic secrets of a stage, and return ours and then the peer's."""
        transcript_hash = self._hash()
        client = self._secret.derive(b"c " + stage + b" traffic", transcript_hash)
        server = self._secret.derive(b"s " + stage + b" traffic", transcript_hash)
        self._context.log_secret(f"CLIENT_{log_label}", client.value)
        self._context.log_secret(f"SERVER_{log_label}", server.value)
        return (client, server) if self._role == "client" else (server, client)

    def _hash(self, end: int | None = None) -> bytes:
        return self._secret.hash(transcript_bytes(self._context.transcript[:end]))
