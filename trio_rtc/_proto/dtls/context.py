"""What both versions' handshakes share: the transcript, the peer's identity, SRTP's keys."""

import hmac
from collections.abc import Callable
from typing import Literal

import attrs

from ..._model.certificate import PrivateKey, compute_fingerprint, matching_fingerprint
from ..._model.keys import SrtpKeys
from ..._model.states import DtlsRole
from . import key_exchange, profile, signatures
from .flights import Flights
from .messages import HandshakeMessage, Signature, UseSrtp
from .profile import SRTP_PROFILES, SrtpProfile, first_common
from .records import Inbound, Outbound
from .wire import Alert, AlertError, ExtensionType

# RFC 5764 4.2.
_SRTP_LABEL = b"EXTRACTOR-dtls_srtp"


@attrs.frozen(kw_only=True)
class Config:
    role: DtlsRole
    key: PrivateKey
    certificate: bytes
    remote_fingerprints: tuple[str, ...]
    key_log: Callable[[str], None] | None
    allow_rsa_1024: bool
    versions: tuple[int, ...] = attrs.field(factory=lambda: profile.VERSIONS)
    groups: tuple[int, ...] = attrs.field(factory=lambda: key_exchange.available(profile.GROUPS))
    first_key_shares: tuple[int, ...] = attrs.field(factory=lambda: profile.FIRST_KEY_SHARES)


@attrs.define
class Agreement:
    """What has been settled so far. It outlives the handshake, for the stats."""

    version: Literal["1.2", "1.3"] | None = None
    cipher_suite: str | None = None
    key_exchange: str | None = None
    srtp_profile: SrtpProfile | None = None
    remote_fingerprint: str | None = None  # Only once the peer has proved that it has the key.


class HandshakeContext:
    """The state and the steps that the handlers of handshake messages share.

    It holds the transcript and what has been agreed, adds our messages to the next flight, checks
    the peer's identity and exports the keys for SRTP.
    """

    def __init__(
        self, config: Config, flights: Flights, inbound: Inbound, outbound: Outbound
    ) -> None:
        self.config = config
        self.flights = flights
        self.inbound = inbound
        self.outbound = outbound
        self.agreement = Agreement()
        # While a message from the peer is being handled, it is the last one here.
        self.transcript: list[HandshakeMessage] = []
        self.client_random = b""
        self.peer_key: signatures.PublicKey | None = None
        self._peer_fingerprint: str | None = None
        self.srtp_keys: SrtpKeys | None = None

    def send(self, kind: int, body: bytes) -> None:
        self.transcript.append(self.flights.add(kind, body))

    def log_secret(self, label: str, secret: bytes) -> None:
        """Write a line of the NSS key log format, if that was asked for."""
        if self.config.key_log is not None:
            self.config.key_log(f"{label} {self.client_random.hex()} {secret.hex()}")

    # The three checks on which the peer's identity rests.

    def check_certificate(self, chain: list[bytes]) -> None:
        if not chain:
            needed = self.config.role == "server" and self.agreement.version == "1.3"
            alert = Alert.CERTIFICATE_REQUIRED if needed else Alert.HANDSHAKE_FAILURE
            raise AlertError(alert, "the peer sent no certificate")
        fingerprint = matching_fingerprint(chain[0], self.config.remote_fingerprints)
        if fingerprint is None:
            raise AlertError(
                Alert.BAD_CERTIFICATE,
                f"the peer's certificate ({compute_fingerprint(chain[0])})"
                " does not match the fingerprint in the remote description",
            )
        self.peer_key = signatures.public_key_of(chain[0], self.config.allow_rsa_1024)
        self._peer_fingerprint = fingerprint

    def check_signature(self, version: int, signature: bytes, content: bytes) -> None:
        assert self.peer_key is not None, "the table puts the certificate first"
        signatures.verify(self.peer_key, version, Signature.parse(signature), content)

    def check_finished(self, received: bytes, expected: bytes) -> None:
        if not hmac.compare_digest(received, expected):
            raise AlertError(
                Alert.DECRYPT_ERROR, "the peer's Finished is wrong: the handshake was altered"
            )
        self.agreement.remote_fingerprint = self._peer_fingerprint

    # DTLS-SRTP (RFC 5764 4.1). Data channels need no SRTP profile, so a handshake that agrees on
    # none still succeeds.

    def answer_srtp(self, offered: dict[int, bytes]) -> dict[int, bytes]:
        """Choose a profile as the server, and give the extension that says so."""
        if ExtensionType.USE_SRTP not in offered:
            return {}
        code = first_common(SRTP_PROFILES, UseSrtp.parse(offered[ExtensionType.USE_SRTP]).profiles)
        if code is None:
            return {}
        self.agreement.srtp_profile = SRTP_PROFILES[code]
        return {ExtensionType.USE_SRTP: UseSrtp((code,)).serialize()}

    def accept_srtp(self, answered: dict[int, bytes]) -> None:
        if ExtensionType.USE_SRTP not in answered:
            return
        choice = UseSrtp.parse(answered[ExtensionType.USE_SRTP])
        if choice.mki or len(choice.profiles) != 1 or choice.profiles[0] not in SRTP_PROFILES:
            raise not_offered("SRTP profile")
        self.agreement.srtp_profile = SRTP_PROFILES[choice.profiles[0]]

    def export_srtp_keys(self, export: Callable[[bytes, int], bytes]) -> None:
        srtp = self.agreement.srtp_profile
        if srtp is None:
            return
        material = export(_SRTP_LABEL, 2 * (srtp.key_size + srtp.salt_size))
        ours, theirs = split_key_block(material, srtp.key_size, self.config.role)
        self.srtp_keys = SrtpKeys(
            profile=srtp.name,
            send_key=ours[0],
            send_salt=ours[1],
            receive_key=theirs[0],
            receive_salt=theirs[1],
        )


def split_key_block(
    block: bytes, key_size: int, role: DtlsRole
) -> tuple[tuple[bytes, bytes], tuple[bytes, bytes]]:
    """Return our key and salt, and then the peer's.

    The block holds the client's key, the server's key, the client's salt and the server's salt.
    """
    salts = block[2 * key_size :]
    client = (block[:key_size], salts[: len(salts) // 2])
    server = (block[key_size : 2 * key_size], salts[len(salts) // 2 :])
    return (client, server) if role == "client" else (server, client)


def not_offered(what: str) -> AlertError:
    return AlertError(Alert.ILLEGAL_PARAMETER, f"the peer's {what} is not one that we offered")


def nothing_in_common(what: str) -> AlertError:
    reason = f"the peer offers no {what} that we support; {profile.PEER_NEEDS}"
    return AlertError(Alert.HANDSHAKE_FAILURE, reason)
