"""One DTLS association: its states, and what each kind of record does in them.

Nothing that the peer sends raises from here. Bad input is either dropped and counted, or it ends
the association with a reason. Once connected, only records that are authentic and new have any
effect.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence

from cryptography.exceptions import UnsupportedAlgorithm

from ..._compiling import mypyc_attr
from ..._log import get_logger
from ..._model.certificate import Certificate, key_and_der
from ..._model.drops import Drops
from ..._model.keys import SrtpKeys
from ..._model.limits import MAX_DATAGRAM_SIZE
from ..._model.states import DtlsRole, DtlsState
from ..._model.stats import DtlsStats
from . import key_update
from .context import Config, HandshakeContext
from .flights import MIN_FINAL_TIMEOUT
from .handshake import Handshake
from .key_update import KeyUpdates, unexpected_after_handshake
from .messages import Fragment, HandshakeMessage
from .profile import PEER_NEEDS
from .record12 import PlainWriter, Writer12
from .record13 import HANDSHAKE_EPOCH
from .records import Inbound, Outbound, Reader, Record, Writer
from .reliability import ReliabilityLayer
from .table import HandshakeState
from .wire import (
    ACK,
    ALERT,
    APPLICATION_DATA,
    CHANGE_CIPHER_SPEC,
    FATAL,
    HANDSHAKE,
    WARNING,
    Alert,
    AlertError,
    Kind,
    name_of,
)

logger = get_logger("trio_rtc.dtls")

# This is long because a peer may answer ICE checks while our description is still on its way to it,
# and it can't complete the handshake without that description.
HANDSHAKE_TIMEOUT = 60.0
MAX_POSTPONEMENT = 240.0  # Time enough to carry an answer to the peer by hand.
# Nothing more is queued while this many datagrams wait for `poll_output`. That bounds the replies
# to one batch, and all that is sent before ICE has a pair to send on.
MAX_OUTGOING = 64

_MISMATCH_ALERTS = (Alert.HANDSHAKE_FAILURE, Alert.PROTOCOL_VERSION)
_CERTIFICATE_ALERTS = (Alert.BAD_CERTIFICATE, Alert.CERTIFICATE_UNKNOWN, Alert.UNKNOWN_CA)


@mypyc_attr(allow_interpreted_subclasses=True)  # for the tests
class DtlsEndpoint:
    """One side of a DTLS association, as a state machine that does no I/O.

    After any call, send `poll_output()` and read `state` and `deadline` again. `srtp_keys` is set
    only while connected, and only if the peer agreed on an SRTP profile.
    """

    __slots__ = (
        "_agreement",
        "_expires",
        "_handshake",
        "_inbound",
        "_key_updates",
        "_outbound",
        "_reader",
        "_reliability",
        "_role",
        "_started_at",
        "_writer",
        "deadline",
        "failure_reason",
        "max_payload_size",
        "outgoing",
        "srtp_keys",
        "state",
    )

    def __init__(
        self,
        *,
        role: DtlsRole,
        certificate: Certificate,
        remote_fingerprints: Sequence[str],
        key_log: Callable[[str], None] | None = None,
        allow_rsa_1024: bool = False,
    ) -> None:
        key, der = key_and_der(certificate)
        config = Config(
            role=role,
            key=key,
            certificate=der,
            remote_fingerprints=tuple(remote_fingerprints),
            key_log=key_log,
            allow_rsa_1024=allow_rsa_1024,
        )
        self._role = role
        self._inbound = Inbound()
        self._outbound = Outbound()
        self._reliability = ReliabilityLayer(self._outbound)
        context = HandshakeContext(config, self._reliability.flights, self._inbound, self._outbound)
        self._agreement = context.agreement
        self._handshake: Handshake | None = Handshake(context)
        self._key_updates: KeyUpdates | None = None
        # The keys for application data, only while connected.
        self._reader: Reader | None = None
        self._writer: Writer | None = None
        self._started_at: float | None = None
        self._expires = math.inf
        self.state: DtlsState = "new"
        self.failure_reason: str | None = None
        self.deadline = math.inf
        self.outgoing: list[bytes] = []
        self.max_payload_size = MAX_DATAGRAM_SIZE - Writer12.overhead
        self.srtp_keys: SrtpKeys | None = None

    @property
    def dropped(self) -> int:
        """Records that were malformed, forged, replayed or out of place."""
        return self.drops.total

    @property
    def drops(self) -> Drops:
        return self._inbound.drops

    @property
    def losses(self) -> tuple[int, int]:
        """How many records the peer has sent under its present key, and how many never came."""
        reader = self._reader
        return (reader.window.highest + 1, reader.window.missing) if reader else (0, 0)

    def start(
        self, now: float, round_trip_time: float | None, *, may_fragment_hello: bool = False
    ) -> None:
        """Start the timers, now that ICE can send.

        A client sends its ClientHello, which saves 1.3 a round trip if it may take two datagrams. A
        server that has already answered a ClientHello sends that flight again, since the first copy
        may have had no way to reach the peer.
        """
        if self._started_at is not None or self.state in ("failed", "closed"):
            return
        self._started_at = now
        flights = self._reliability.flights
        flights.set_round_trip_time(round_trip_time, now)
        if self._handshake is not None:
            self.state = "connecting"
            self._expires = now + HANDSHAKE_TIMEOUT
            self._handshake.start(may_fragment_hello=may_fragment_hello)
            if flights.ready:
                self._send(self._reliability.launch(now))
            elif not self.outgoing:
                self._send(flights.seal(now))
        self._flush(now)

    def receive(self, datagrams: list[bytes], now: float) -> list[bytes]:
        """Take in datagrams, and return the application data in them."""
        payloads: list[bytes] = []
        # The fast path can't make any output due, so `_flush` runs only if it refused a datagram.
        unusual = False
        while datagrams:
            taken = 0 if self._reader is None else self._reader.open_data(datagrams, payloads)
            if taken == len(datagrams):
                break
            unusual = True
            self._receive_datagram(datagrams[taken], payloads, now)
            datagrams = datagrams[taken + 1 :]
        if unusual:
            self._flush(now)
        return payloads

    def protect(self, payloads: list[bytes]) -> list[bytes]:
        """Encrypt each payload, of up to `max_payload_size` bytes, into a datagram.

        The result is empty unless the association is connected.
        """
        writer = self._writer
        if writer is None:
            return []
        if writer.sequence + len(payloads) >= key_update.RECORDS_PER_KEY:
            if writer.sequence >= writer.record_limit:
                self._fail(AlertError(Alert.INTERNAL_ERROR, "the keys have reached their limit"))
                return []
            if self._key_updates and not self._reliability.flights.outstanding:
                # A KeyUpdate is due, but its timer needs the current time, which this call lacks. A
                # deadline in the past makes the owner call `handle_timeout` at once.
                self.deadline = math.inf if self._started_at is None else self._started_at
        return writer.seal_data(payloads)

    def poll_output(self) -> list[bytes]:
        """The handshake flights, ACKs and alerts that are ready to send."""
        datagrams, self.outgoing = self.outgoing, []
        return datagrams

    def postpone_expiry(self, start: float) -> None:
        """Count the handshake's time from ``start``, before which the peer could take no part."""
        if self._handshake is not None and self._started_at is not None:
            start = min(start, self._started_at + MAX_POSTPONEMENT)
            self._expires = max(self._expires, start + HANDSHAKE_TIMEOUT)

    def excuse(self, seconds: float) -> None:
        """We have not been listening for so long, so the handshake gets as much more time."""
        self._expires += seconds

    def handle_timeout(self, now: float) -> None:
        if now >= self._expires:
            self._expire()
        self._flush(now)

    def close(self) -> None:
        """Send close_notify if we have keys, and discard them. A failed endpoint stays failed."""
        if self.state in ("failed", "closed"):
            return
        if self._outbound.epoch:
            self._send_alert(WARNING, Alert.CLOSE_NOTIFY)
        self._end("closed")

    def stats(self) -> DtlsStats:
        agreement = self._agreement
        return DtlsStats(
            state=self.state,
            role=self._role,
            version=agreement.version,
            cipher_suite=agreement.cipher_suite,
            key_exchange=agreement.key_exchange,
            srtp_profile=agreement.srtp_profile.name if agreement.srtp_profile else None,
            remote_fingerprint=agreement.remote_fingerprint,
        )

    def _receive_datagram(self, datagram: bytes, payloads: list[bytes], now: float) -> None:
        inbound = self._inbound
        if self.state in ("failed", "closed") or (self.state == "new" and self._role == "client"):
            inbound.drops.add("unexpected")
            return
        queue: deque[bytes] = inbound.split(datagram)
        try:
            while queue and self.state not in ("failed", "closed"):
                keys = inbound.newest
                record = inbound.open(queue.popleft())
                if record is not None and not self._receive_record(record, payloads, now):
                    inbound.drops.add("unexpected")
                # New keys, or the end of the handshake, may make the held records usable.
                if inbound.newest is not keys or self._handshake is None:
                    inbound.release_held(queue, last_time=self._handshake is None)
        except AlertError as error:
            self._fail(error)
        except UnsupportedAlgorithm as error:
            reason = f"this build of cryptography lacks an algorithm that was agreed: {error}"
            self._fail(AlertError(Alert.INTERNAL_ERROR, reason))

    def _receive_record(self, record: Record, payloads: list[bytes], now: float) -> bool:
        """Act on one opened record. Return False if it is dropped."""
        content_type = record.content_type
        if record.epoch == 0:
            return self._receive_plaintext(record, now)
        if content_type == APPLICATION_DATA:
            if self._handshake is not None or record.epoch == HANDSHAKE_EPOCH:
                raise AlertError(
                    Alert.UNEXPECTED_MESSAGE, "the peer sent data before it finished the handshake"
                )
            if record.content:
                payloads.append(record.content)
            return True
        if content_type == HANDSHAKE:
            return self._receive_fragments(Fragment.parse_all(record.content), record, now)
        if content_type == ACK and self._agreement.version == "1.3":
            self._reliability.receive_ack(record)
            return True
        return content_type == ALERT and self._receive_alert(record)

    def _receive_plaintext(self, record: Record, now: float) -> bool:
        """Act on a record of epoch 0. Return False if it is dropped.

        Anyone could have sent it, so it is accepted only until the peer has used its keys. For the
        same reason, a malformed ACK or fragment is dropped here instead of ending the association.
        """
        if self._handshake is None or self._inbound.authenticated:
            return False
        if record.content_type == ALERT:
            return self._receive_alert(record)
        if (record.content_type, record.content) == (CHANGE_CIPHER_SPEC, b"\x01"):
            self._handshake.receive_change_cipher_spec()
            return True
        try:
            if record.content_type == ACK and self._agreement.version == "1.3":
                self._reliability.receive_ack(record)
                return True
            if record.content_type != HANDSHAKE:
                return False
            fragments = Fragment.parse_all(record.content)
        except AlertError:
            return False
        return self._receive_fragments(fragments, record, now)

    def _receive_alert(self, record: Record) -> bool:
        if len(record.content) != 2:
            return False
        level, alert = record.content
        # In 1.3 the handshake keys come from a key exchange that is not authenticated until the
        # handshake is over. A close_notify under them is therefore not a clean close by the peer.
        proven = self._handshake is None or record.epoch not in (0, HANDSHAKE_EPOCH)
        if alert == Alert.CLOSE_NOTIFY and proven:
            self.close()
        elif alert == Alert.CLOSE_NOTIFY:
            self._end("failed", "the peer hung up during the DTLS handshake")
        # In 1.3 every other alert but user_canceled is fatal, whatever its level (RFC 8446 6).
        elif level == FATAL or (self._agreement.version == "1.3" and alert != Alert.USER_CANCELED):
            reason = f"the peer ended DTLS with the alert {name_of(Alert, alert)}"
            if alert in _CERTIFICATE_ALERTS:
                reason += "; it may have been given the wrong fingerprint for our certificate"
            elif alert in _MISMATCH_ALERTS and self._agreement.version is None:
                reason += f"; {PEER_NEEDS}"
            self._end("failed", reason)
        return True

    def _receive_fragments(self, fragments: list[Fragment], record: Record, now: float) -> bool:
        reliability = self._reliability
        kept = True
        for fragment in fragments:
            # An association that is connected and has no key updates is a 1.2 one.
            if self._writer and not self._key_updates and self._refuse_renegotiation(fragment):
                return False
            kept &= reliability.receive_fragment(fragment, record.epoch)
            while (message := reliability.reassembler.pop()) is not None:
                self._receive_message(message, now)
        if kept and not reliability.is_answered(fragments[-1]):
            # During the handshake the ACK is delayed, since the rest of the flight may be about to
            # come and our answer would then replace the ACK. Afterwards no flight will answer.
            reliability.owe_ack(record, now, at_once=self._handshake is None)
        return kept

    def _refuse_renegotiation(self, fragment: Fragment) -> bool:
        """If a 1.2 peer asks for another handshake, refuse it and return True (RFC 5246 7.2.2)."""
        if fragment.kind not in (Kind.HELLO_REQUEST, Kind.CLIENT_HELLO):
            return False
        if fragment.offset == 0:
            self._send_alert(WARNING, Alert.NO_RENEGOTIATION)
        return True

    def _receive_message(self, message: HandshakeMessage, now: float) -> None:
        handshake, reliability = self._handshake, self._reliability
        if handshake is not None:
            self.state = "connecting"
            handshake.receive(message)
            is_1_3 = self._agreement.version == "1.3"
            finished = handshake.state is HandshakeState.CONNECTED
            if reliability.flights.ready:
                at_least = 0.0
                if handshake.state is HandshakeState.C12_FINISHED:
                    at_least = MIN_FINAL_TIMEOUT
                elif finished and not is_1_3:
                    at_least = math.inf  # Nothing answers it. It is resent if the peer resends.
                self._send(reliability.launch(now, at_least=at_least))
            elif finished or (is_1_3 and self._inbound.newest is not None):
                # The peer could not have sent this message without all of our last flight.
                reliability.flights.settle()
            if not finished:
                reliability.reassembler.expect_epoch(handshake.epoch)
                return
            self._connect(handshake.context.srtp_keys)
        elif self._key_updates is not None:
            self._key_updates.receive(message)
        else:
            raise unexpected_after_handshake(message.kind)
        self._reader = self._inbound.newest
        assert self._reader is not None
        reliability.reassembler.expect_epoch(self._reader.epoch)

    def _connect(self, srtp_keys: SrtpKeys | None) -> None:
        writer = self._outbound.writer
        assert not isinstance(writer, PlainWriter)
        self._writer = writer
        self._handshake = None
        self.state = "connected"
        self.srtp_keys = srtp_keys
        self.max_payload_size = MAX_DATAGRAM_SIZE - writer.overhead
        if self._agreement.version == "1.3":
            self._key_updates = KeyUpdates(
                self._reliability.flights,
                self._inbound,
                self._outbound,
                is_client=self._role == "client",
            )
        logger.debug("connected: %s", self.stats())

    def _flush(self, now: float) -> None:
        """Send what is due, and work out the next deadline."""
        if self.state in ("failed", "closed"):
            return
        reliability = self._reliability
        started = self._started_at is not None
        self._send(reliability.poll_output(now, timers=started))
        # The handshake's time limit holds until a 1.3 client's last flight is acknowledged.
        if self._handshake is None and reliability.flights.deadline == math.inf:
            self._expires = math.inf
            # A server keeps its handshake keys. If its ACK was lost, the client will repeat its
            # last flight under them, and the server has to acknowledge that again.
            if self._role == "client":
                self._inbound.forget_handshake_keys()
        if self._key_updates is not None:
            try:
                self._send(self._key_updates.advance(now))
            except AlertError as error:
                self._fail(error)
                return
            assert not isinstance(self._outbound.writer, PlainWriter)
            self._writer = self._outbound.writer
        self.deadline = min(reliability.deadline, self._expires) if started else math.inf

    def _expire(self) -> None:
        self._expires = math.inf
        if self._reader is not None and self._reader.window.highest >= 0:
            # The server has used its data keys, so only its ACK is missing. Keep retransmitting.
            return
        awaited = self._handshake.awaited if self._handshake else "acknowledgement"
        self._end(
            "failed",
            f"the DTLS handshake timed out after {HANDSHAKE_TIMEOUT:g} s,"
            f" waiting for the peer's {awaited}",
        )

    def _send(self, datagrams: list[bytes]) -> None:
        if len(self.outgoing) < MAX_OUTGOING:
            self.outgoing += datagrams

    def _send_alert(self, level: int, alert: Alert) -> None:
        self._send([self._outbound.writer.seal(ALERT, bytes((level, alert)))])

    def _fail(self, error: AlertError) -> None:
        self._send_alert(FATAL, error.alert)
        self._end("failed", f"DTLS failed: {error}")

    def _end(self, state: DtlsState, reason: str | None = None) -> None:
        logger.debug("%s", reason or state)
        self.state = state
        self.failure_reason = reason
        self.deadline = self._expires = math.inf
        self._handshake = self._key_updates = self._reader = self._writer = self.srtp_keys = None
        self._inbound.forget_all()
        self._outbound.forget_all()
        self._reliability.clear()
