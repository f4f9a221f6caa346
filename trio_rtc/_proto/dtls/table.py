"""The handshake as a table: in each state, the messages that may come, and where each leads.

Any other message is fatal. Certificates are mutual and nothing is resumed, so once the hellos have
settled the version each side has exactly one road to CONNECTED, and it passes the fingerprint
check (CERTIFICATE), the signature check (CERTIFICATE_VERIFY or SERVER_KEY_EXCHANGE) and FINISHED.

The flows are those of RFC 9147 5.7 and RFC 6347 4.2.4.
"""

from enum import Enum, auto
from typing import NamedTuple

from .wire import Kind


class Hello(Enum):
    """What a hello means, which its message type alone doesn't tell."""

    CLIENT_1_2 = auto()
    CLIENT_1_3 = auto()
    CLIENT_WITHOUT_KEY_SHARE = auto()
    SERVER_1_2 = auto()
    SERVER_1_3 = auto()
    RETRY_REQUEST = auto()


class State(Enum):
    """Each is named for our role (Client or Server), the version, and what we wait for."""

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
    epoch: int  # The message counts only under these keys. Epoch 0 has none.
    moves: dict[int | Hello, State]


TABLE = {
    # The client, until it knows the version.
    State.C_HELLO: Row(
        0,
        {
            Hello.SERVER_1_3: State.C13_EXTENSIONS,
            Hello.RETRY_REQUEST: State.C13_HELLO,
            Hello.SERVER_1_2: State.C12_CERTIFICATE,
            Kind.HELLO_VERIFY_REQUEST: State.C12_HELLO,
        },
    ),
    # The 1.3 client.
    State.C13_HELLO: Row(0, {Hello.SERVER_1_3: State.C13_EXTENSIONS}),
    State.C13_EXTENSIONS: Row(2, {Kind.ENCRYPTED_EXTENSIONS: State.C13_REQUEST}),
    State.C13_REQUEST: Row(2, {Kind.CERTIFICATE_REQUEST: State.C13_CERTIFICATE}),
    State.C13_CERTIFICATE: Row(2, {Kind.CERTIFICATE: State.C13_VERIFY}),
    State.C13_VERIFY: Row(2, {Kind.CERTIFICATE_VERIFY: State.C13_FINISHED}),
    State.C13_FINISHED: Row(2, {Kind.FINISHED: State.CONNECTED}),
    # The 1.2 client. A server may change its cookie (RFC 6347 4.2.1).
    State.C12_HELLO: Row(
        0, {Hello.SERVER_1_2: State.C12_CERTIFICATE, Kind.HELLO_VERIFY_REQUEST: State.C12_HELLO}
    ),
    State.C12_CERTIFICATE: Row(0, {Kind.CERTIFICATE: State.C12_KEY_EXCHANGE}),
    State.C12_KEY_EXCHANGE: Row(0, {Kind.SERVER_KEY_EXCHANGE: State.C12_REQUEST}),
    State.C12_REQUEST: Row(0, {Kind.CERTIFICATE_REQUEST: State.C12_DONE}),
    State.C12_DONE: Row(0, {Kind.SERVER_HELLO_DONE: State.C12_FINISHED}),
    State.C12_FINISHED: Row(1, {Kind.FINISHED: State.CONNECTED}),
    # The server, until it knows the version.
    State.S_HELLO: Row(
        0,
        {
            Hello.CLIENT_1_3: State.S13_CERTIFICATE,
            Hello.CLIENT_WITHOUT_KEY_SHARE: State.S13_HELLO,
            Hello.CLIENT_1_2: State.S12_CERTIFICATE,
        },
    ),
    # The 1.3 server.
    State.S13_HELLO: Row(0, {Hello.CLIENT_1_3: State.S13_CERTIFICATE}),
    State.S13_CERTIFICATE: Row(2, {Kind.CERTIFICATE: State.S13_VERIFY}),
    State.S13_VERIFY: Row(2, {Kind.CERTIFICATE_VERIFY: State.S13_FINISHED}),
    State.S13_FINISHED: Row(2, {Kind.FINISHED: State.CONNECTED}),
    # The 1.2 server.
    State.S12_CERTIFICATE: Row(0, {Kind.CERTIFICATE: State.S12_KEY_EXCHANGE}),
    State.S12_KEY_EXCHANGE: Row(0, {Kind.CLIENT_KEY_EXCHANGE: State.S12_VERIFY}),
    State.S12_VERIFY: Row(0, {Kind.CERTIFICATE_VERIFY: State.S12_FINISHED}),
    State.S12_FINISHED: Row(1, {Kind.FINISHED: State.CONNECTED}),
}
