"""The hellos, which settle the version (RFC 8446 4.1 and 4.2.1, RFC 6347 4.2.1).

Each side first classifies a hello, so that the state table can say whether it is allowed, and only
then acts on it. As a server we send no cookie, because ICE has already proved the peer's address.

An ML-KEM key share makes a ClientHello too long for one datagram, and Mbed TLS, which is in most
small devices, fails on a ClientHello that comes in pieces. So unless the server is known to join
them, the first ClientHello lists the hybrid group and has no key share at all (RFC 8446 4.2.8). A
1.2 server needs none. A 1.3 server has to ask for one, and asks for the best group that it has;
given an X25519 share, Firefox would settle for that. The transcript covers both ClientHellos, so
the path can't influence the choice.
"""

import hashlib
import os

import attrs

from .context import HandshakeContext, not_offered, nothing_in_common
from .handshake12 import Client12, Server12
from .handshake13 import Handshake13, transcript_bytes
from .key_exchange import KeyOffer
from .messages import (
    DOWNGRADE_MARKERS,
    FIRST_HANDSHAKE,
    NULL_COMPRESSION,
    RANDOM_SIZE,
    RETRY_RANDOM,
    UNCOMPRESSED_POINTS,
    ClientHello,
    HandshakeMessage,
    ServerHello,
    UseSrtp,
    refuse_other_extensions,
    required_codes,
    required_extension,
)
from .profile import SRTP_PROFILES, SUITES_1_2, SUITES_1_3, X25519MLKEM768, first_common
from .signatures import SCHEMES
from .table import Hello
from .wire import (
    DTLS_1_2,
    DTLS_1_3,
    Alert,
    AlertError,
    ExtensionType,
    Kind,
    Parser,
    codes,
    tagged_vectors,
)

# RFC 7507: the client is trying a lower version after a failure.
_FALLBACK_SCSV = 0x5600
_DTLS_VERSIONS = range(0xFE00, 0xFF00)
# RFC 8446 4.1.2: what may differ in the ClientHello that follows a HelloRetryRequest.
_MAY_CHANGE = (
    ExtensionType.KEY_SHARE,
    ExtensionType.EARLY_DATA,
    ExtensionType.PRE_SHARED_KEY,
    ExtensionType.PADDING,
)


class ClientOpening:
    """Sends the ClientHello, again if the server asks, and reads the ServerHello."""

    def __init__(self, context: HandshakeContext) -> None:
        self._context = context
        self._offers: dict[int, KeyOffer] = {}
        self._retry_suite: int | None = None
        self._extensions: dict[int, bytes] = {}

    def start(self, *, may_fragment: bool) -> None:
        config = self._context.config
        self._context.client_random = os.urandom(RANDOM_SIZE)
        self._extensions = {
            ExtensionType.SUPPORTED_GROUPS: codes(config.groups),
            ExtensionType.SIGNATURE_ALGORITHMS: codes(SCHEMES),
            ExtensionType.USE_SRTP: UseSrtp(tuple(SRTP_PROFILES)).serialize(),
            ExtensionType.EXTENDED_MASTER_SECRET: b"",
            ExtensionType.RENEGOTIATION_INFO: FIRST_HANDSHAKE,
            ExtensionType.EC_POINT_FORMATS: UNCOMPRESSED_POINTS,
        }
        if DTLS_1_3 in config.versions:
            self._extensions[ExtensionType.SUPPORTED_VERSIONS] = codes(config.versions, 1)
            groups = [group for group in config.groups if group in config.first_key_shares]
            self._offer_keys(groups if may_fragment or X25519MLKEM768 not in groups else [])
        self._send_hello()

    def classify(self, message: HandshakeMessage) -> int | Hello:
        if message.kind != Kind.SERVER_HELLO:
            return message.kind
        hello = ServerHello.parse(message.body)
        versions = self._context.config.versions
        if hello.version != DTLS_1_2:
            raise _old_version()
        if hello.compression != NULL_COMPRESSION:
            raise not_offered("compression method")
        if ExtensionType.SUPPORTED_VERSIONS in hello.extensions:
            chosen = hello.extensions[ExtensionType.SUPPORTED_VERSIONS]
            if chosen != DTLS_1_3.to_bytes(2) or DTLS_1_3 not in versions:
                raise not_offered("DTLS version")
            return Hello.RETRY_REQUEST if hello.random == RETRY_RANDOM else Hello.SERVER_1_3
        if DTLS_1_3 in versions and hello.random.endswith(DOWNGRADE_MARKERS):
            raise _downgrade(Alert.ILLEGAL_PARAMETER)
        return Hello.SERVER_1_2

    def receive(self, event: int | Hello, body: bytes) -> Client12 | Handshake13 | None:
        """Act on a hello that the table allows.

        Return the handler for the rest of the handshake, or None if we sent another ClientHello.
        """
        if event == Kind.HELLO_VERIFY_REQUEST:
            self._on_verify_request(body)
            return None
        hello = ServerHello.parse(body)
        if event is Hello.SERVER_1_2:
            return Client12(self._context, hello)
        if hello.session_id:
            raise not_offered("session id")
        if hello.suite not in SUITES_1_3 or self._retry_suite not in (None, hello.suite):
            raise not_offered("cipher suite")
        if event is Hello.RETRY_REQUEST:
            self._on_retry_request(hello)
            return None
        return self._on_hello_1_3(hello)

    def _on_verify_request(self, body: bytes) -> None:
        with Parser(body, "HelloVerifyRequest") as parser:
            _version, cookie = parser.take(2), parser.vector(1)
        # The first ClientHello and this request are not part of the transcript (RFC 6347 4.2.1).
        self._context.transcript.clear()
        self._send_hello(cookie)

    def _on_retry_request(self, retry: ServerHello) -> None:
        asked = retry.extensions
        changes = (ExtensionType.KEY_SHARE, ExtensionType.COOKIE)
        refuse_other_extensions(asked, (ExtensionType.SUPPORTED_VERSIONS, *changes))
        if not any(change in asked for change in changes):
            raise AlertError(Alert.ILLEGAL_PARAMETER, "the peer's HelloRetryRequest asks nothing")
        if ExtensionType.KEY_SHARE in asked:
            with required_extension(asked, ExtensionType.KEY_SHARE) as parser:
                group = parser.number(2)
            if group not in self._context.config.groups or group in self._offers:
                raise not_offered("key exchange group")
            self._offer_keys([group])
        if ExtensionType.COOKIE in asked:
            with required_extension(asked, ExtensionType.COOKIE) as parser:
                if not parser.vector(2):
                    raise parser.malformed()
            self._extensions[ExtensionType.COOKIE] = asked[ExtensionType.COOKIE]
        self._retry_suite = retry.suite
        _hash_first_hello(self._context.transcript, retry.suite)
        self._send_hello()

    def _on_hello_1_3(self, hello: ServerHello) -> Handshake13:
        allowed = (ExtensionType.SUPPORTED_VERSIONS, ExtensionType.KEY_SHARE)
        refuse_other_extensions(hello.extensions, allowed)
        with required_extension(hello.extensions, ExtensionType.KEY_SHARE) as parser:
            group, reply = parser.number(2), parser.vector(2)
        if group not in self._offers:
            raise not_offered("key exchange group")
        secret = self._offers[group].finish(reply)
        return Handshake13(self._context, SUITES_1_3[hello.suite], group, secret)

    def _offer_keys(self, groups: list[int]) -> None:
        self._offers = {group: KeyOffer(group) for group in groups}
        shares = {group: offer.share for group, offer in self._offers.items()}
        self._extensions[ExtensionType.KEY_SHARE] = tagged_vectors(shares)

    def _send_hello(self, cookie: bytes = b"") -> None:
        context = self._context
        newer = SUITES_1_3 if DTLS_1_3 in context.config.versions else {}
        hello = ClientHello(
            random=context.client_random,
            cookie=cookie,
            suites=(*newer, *SUITES_1_2),
            extensions=self._extensions,
        )
        context.send(Kind.CLIENT_HELLO, hello.serialize())


class ServerOpening:
    """Reads the ClientHello, and asks for another if it has no key share that we can use."""

    def __init__(self, context: HandshakeContext) -> None:
        self._context = context
        # After a HelloRetryRequest: the part of the first ClientHello that the second must repeat,
        # and the group that we asked for.
        self._retried: tuple[ClientHello, int] | None = None

    def classify(self, message: HandshakeMessage) -> int | Hello:
        if message.kind != Kind.CLIENT_HELLO:
            return message.kind
        hello = ClientHello.parse(message.body)
        if self._choose_version(hello) == DTLS_1_2:
            return Hello.CLIENT_1_2
        usable = first_common(self._context.config.groups, _key_shares(hello))
        return Hello.CLIENT_WITHOUT_KEY_SHARE if usable is None else Hello.CLIENT_1_3

    def receive(self, event: int | Hello, body: bytes) -> Server12 | Handshake13 | None:
        """Act on a hello that the table allows.

        Return the handler for the rest of the handshake, or None if we asked for another hello.
        """
        context = self._context
        hello = ClientHello.parse(body)
        context.client_random = hello.random
        if event is Hello.CLIENT_1_2:
            if NULL_COMPRESSION not in hello.compressions:
                raise nothing_in_common("compression method")
            return Server12(context, hello)
        if hello.cookie or hello.compressions != NULL_COMPRESSION:
            raise AlertError(
                Alert.ILLEGAL_PARAMETER, "the peer's ClientHello uses fields that 1.3 has retired"
            )
        suite = first_common(SUITES_1_3, hello.suites)
        if suite is None:
            raise nothing_in_common("cipher suite")
        supported = required_codes(hello.extensions, ExtensionType.SUPPORTED_GROUPS)
        shares = _key_shares(hello)
        if not shares.keys() <= set(supported):
            raise AlertError(
                Alert.ILLEGAL_PARAMETER, "the peer sent a key share for a group it does not list"
            )
        group = first_common(context.config.groups, shares)
        if group is None:
            self._send_retry_request(hello, suite, supported)
            return None
        # The second ClientHello must repeat the first, with one key share, for the group we named.
        if self._retried is not None and self._retried != (_lasting_part(hello), *shares):
            raise AlertError(
                Alert.ILLEGAL_PARAMETER, "the peer's second ClientHello is not what we asked for"
            )
        return Handshake13.as_server(context, hello, suite, group, shares[group])

    def _choose_version(self, hello: ClientHello) -> int:
        ours = self._context.config.versions
        if ExtensionType.SUPPORTED_VERSIONS in hello.extensions:
            with required_extension(hello.extensions, ExtensionType.SUPPORTED_VERSIONS) as parser:
                theirs = parser.codes(1)
        else:
            # This field holds the client's newest version, and DTLS counts downward.
            has_1_2 = hello.version in _DTLS_VERSIONS and hello.version <= DTLS_1_2
            theirs = (DTLS_1_2,) if has_1_2 else ()
        version = first_common(ours, theirs)
        if version is None:
            raise _old_version()
        if version != ours[0] and _FALLBACK_SCSV in hello.suites:
            raise _downgrade(Alert.INAPPROPRIATE_FALLBACK)
        return version

    def _send_retry_request(self, hello: ClientHello, suite: int, groups: tuple[int, ...]) -> None:
        group = first_common(self._context.config.groups, groups)
        if group is None:
            raise nothing_in_common("key exchange group")
        self._retried = (_lasting_part(hello), group)
        extensions: dict[int, bytes] = {
            ExtensionType.SUPPORTED_VERSIONS: DTLS_1_3.to_bytes(2),
            ExtensionType.KEY_SHARE: group.to_bytes(2),
        }
        retry = ServerHello(random=RETRY_RANDOM, suite=suite, extensions=extensions)
        _hash_first_hello(self._context.transcript, suite)
        self._context.send(Kind.SERVER_HELLO, retry.serialize())


def _key_shares(hello: ClientHello) -> dict[int, bytes]:
    with required_extension(hello.extensions, ExtensionType.KEY_SHARE) as parser:
        return parser.tagged_vectors()


def _lasting_part(hello: ClientHello) -> ClientHello:
    lasting = {tag: data for tag, data in hello.extensions.items() if tag not in _MAY_CHANGE}
    return attrs.evolve(hello, extensions=lasting)


def _hash_first_hello(transcript: list[HandshakeMessage], suite: int) -> None:
    """Replace the first ClientHello by its hash, as a HelloRetryRequest needs (RFC 8446 4.4.1)."""
    digest = hashlib.new(SUITES_1_3[suite].hash_name, transcript_bytes(transcript[:1])).digest()
    transcript[:1] = [HandshakeMessage(Kind.MESSAGE_HASH, 0, digest)]


def _old_version() -> AlertError:
    return AlertError(Alert.PROTOCOL_VERSION, "the peer speaks neither DTLS 1.2 nor 1.3")


def _downgrade(alert: Alert) -> AlertError:
    return AlertError(alert, "both sides have DTLS 1.3, but something forced a downgrade")
