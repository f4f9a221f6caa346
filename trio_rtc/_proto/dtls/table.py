"""The handshake as a table: in each state, the messages that may come, and where each leads.

Any other message is fatal. Nothing is resumed, so once the hellos have settled the version there is
only one choice left: a server may leave out its CertificateRequest, as FFmpeg and FreeSWITCH do.
Every sequence of states that ends in CONNECTED includes the fingerprint check (CERTIFICATE), the
signature check (CERTIFICATE_VERIFY or SERVER_KEY_EXCHANGE) and FINISHED.

The flows are those of RFC 9147 5.7 and RFC 6347 4.2.4.
"""

from enum import Enum, auto
from typing import NamedTuple

from .wire import Kind


class Hello(Enum):
    """The kinds of ClientHello and ServerHello, which the message type alone doesn't tell apart."""

    CLIENT_1_2 = auto()
    CLIENT_1_3 = auto()
    CLIENT_WITHOUT_KEY_SHARE = auto()
    SERVER_1_2 = auto()
    SERVER_1_3 = auto()
    RETRY_REQUEST = auto()


class HandshakeState(Enum):
    """The states. Each is named for our role (Client or Server), the version, and what we await."""

    C_HELLO = auto()
    C12_HELLO = auto()
    C12_CERTIFICATE = auto()
    C12_KEY_EXCHANGE = auto()
    C12_REQUEST = auto()
    C12_DONE = auto()
    C12_FINISHED = auto()
    C13_HELLO = auto()
    C13_EXTENSIONS = auto()
    C13_REQUEST = auto()
    C13_CERTIFICATE = auto()
    C13_VERIFY = auto()
    C13_FINISHED = auto()
    S_HELLO = auto()
    S12_CERTIFICATE = auto()
    S12_KEY_EXCHANGE = auto()
    S12_VERIFY = auto()
    S12_FINISHED = auto()
    S13_HELLO = auto()
    S13_CERTIFICATE = auto()
    S13_VERIFY = auto()
    S13_FINISHED = auto()
    CONNECTED = auto()


class Row(NamedTuple):
    epoch: int  # The epoch in which the message must arrive. Epoch 0 is plaintext.
    moves: dict[int | Hello, HandshakeState]


TABLE = {
    # The client, until it knows the version.
    HandshakeState.C_HELLO: Row(
        0,
        {
            Hello.SERVER_1_3: HandshakeState.C13_EXTENSIONS,
            Hello.RETRY_REQUEST: HandshakeState.C13_HELLO,
            Hello.SERVER_1_2: HandshakeState.C12_CERTIFICATE,
            Kind.HELLO_VERIFY_REQUEST: HandshakeState.C12_HELLO,
        },
    ),
    # The 1.3 client.
    HandshakeState.C13_HELLO: Row(0, {Hello.SERVER_1_3: HandshakeState.C13_EXTENSIONS}),
    HandshakeState.C13_EXTENSIONS: Row(2, {Kind.ENCRYPTED_EXTENSIONS: HandshakeState.C13_REQUEST}),
    HandshakeState.C13_REQUEST: Row(
        2,
        {
            Kind.CERTIFICATE_REQUEST: HandshakeState.C13_CERTIFICATE,
            Kind.CERTIFICATE: HandshakeState.C13_VERIFY,
        },
    ),
    HandshakeState.C13_CERTIFICATE: Row(2, {Kind.CERTIFICATE: HandshakeState.C13_VERIFY}),
    HandshakeState.C13_VERIFY: Row(2, {Kind.CERTIFICATE_VERIFY: HandshakeState.C13_FINISHED}),
    HandshakeState.C13_FINISHED: Row(2, {Kind.FINISHED: HandshakeState.CONNECTED}),
    # The 1.2 client. A server may change its cookie (RFC 6347 4.2.1).
    HandshakeState.C12_HELLO: Row(
        0,
        {
            Hello.SERVER_1_2: HandshakeState.C12_CERTIFICATE,
            Kind.HELLO_VERIFY_REQUEST: HandshakeState.C12_HELLO,
        },
    ),
    HandshakeState.C12_CERTIFICATE: Row(0, {Kind.CERTIFICATE: HandshakeState.C12_KEY_EXCHANGE}),
    HandshakeState.C12_KEY_EXCHANGE: Row(0, {Kind.SERVER_KEY_EXCHANGE: HandshakeState.C12_REQUEST}),
    HandshakeState.C12_REQUEST: Row(
        0,
        {
            Kind.CERTIFICATE_REQUEST: HandshakeState.C12_DONE,
            Kind.SERVER_HELLO_DONE: HandshakeState.C12_FINISHED,
        },
    ),
    HandshakeState.C12_DONE: Row(0, {Kind.SERVER_HELLO_DONE: HandshakeState.C12_FINISHED}),
    HandshakeState.C12_FINISHED: Row(1, {Kind.FINISHED: HandshakeState.CONNECTED}),
    # The server, until it knows the version.
    HandshakeState.S_HELLO: Row(
        0,
        {
            Hello.CLIENT_1_3: HandshakeState.S13_CERTIFICATE,
            Hello.CLIENT_WITHOUT_KEY_SHARE: HandshakeState.S13_HELLO,
            Hello.CLIENT_1_2: HandshakeState.S12_CERTIFICATE,
        },
    ),
    # The 1.3 server.
    HandshakeState.S13_HELLO: Row(0, {Hello.CLIENT_1_3: HandshakeState.S13_CERTIFICATE}),
    HandshakeState.S13_CERTIFICATE: Row(2, {Kind.CERTIFICATE: HandshakeState.S13_VERIFY}),
    HandshakeState.S13_VERIFY: Row(2, {Kind.CERTIFICATE_VERIFY: HandshakeState.S13_FINISHED}),
    HandshakeState.S13_FINISHED: Row(2, {Kind.FINISHED: HandshakeState.CONNECTED}),
    # The 1.2 server.
    HandshakeState.S12_CERTIFICATE: Row(0, {Kind.CERTIFICATE: HandshakeState.S12_KEY_EXCHANGE}),
    HandshakeState.S12_KEY_EXCHANGE: Row(0, {Kind.CLIENT_KEY_EXCHANGE: HandshakeState.S12_VERIFY}),
    HandshakeState.S12_VERIFY: Row(0, {Kind.CERTIFICATE_VERIFY: HandshakeState.S12_FINISHED}),
    HandshakeState.S12_FINISHED: Row(1, {Kind.FINISHED: HandshakeState.CONNECTED}),
}
