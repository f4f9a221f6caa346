"""Setting up the association, with both ends sending INIT at once (RFC 9260 5.1 and 5.2).

We always send INIT, and answer every INIT with the same tag. The association is up at COOKIE ACK,
or at a COOKIE ECHO of our cookie, whichever comes first. DTLS has authenticated the peer, so the
cookie needs no signature and no lifetime: it is a random prefix and the INIT that it answers.

DATA or a SACK after our COOKIE ECHO counts as the COOKIE ACK, which must have been lost. RFC 9260 6
would discard them, but that loses unreliable messages, and Firefox then stops skipping lost ones.

The end that finishes DTLS last has the peer's INIT a round trip before any INIT ACK. If it has DATA
to send, an *early ACK* follows its own INIT ACK: one packet of COOKIE ACK and DATA. The peer has
just sent its COOKIE ECHO, and takes this for the answer. That departs from RFC 9260 5.1, where the
cookie proves an address, which ICE and DTLS have done. usrsctp answers such DATA with ABORT if the
INIT ACK was lost, so only peers that are known to drop it get an early ACK. The usual steps go on
meanwhile, and each repeats the DATA, so no loss costs more than it would without.

Pion before 2024, and the stacks ported from it, drop an INIT or INIT ACK that has any parameter
they don't know. So only our first INIT offers zero checksum (RFC 9653), and an INIT ACK offers it
only in answer to an INIT that does. Such a peer connects by its own INIT, or else by our second.
We accept a zero checksum whatever we have offered, so it doesn't matter which the peer acted on.
"""

import math
import secrets
import zlib
from typing import Final

import attrs

from .chunks import STALE_COOKIE, Init
from .packet import (
    COOKIE_ECHO,
    FORWARD_TSN,
    HEADER_SIZE,
    INIT,
    INIT_ACK,
    RE_CONFIG,
    TSN_MASK,
    CommonHeader,
    SctpParseError,
    check_other_header,
    chunk,
    parse_parameters,
)
from .timing import RetryTimer

MAX_STREAMS: Final = 65535  # RFC 8831 6.2

# Not I-DATA (RFC 8260): Firefox would use it, and no other peer does.
_EXTENSIONS: Final = bytes([FORWARD_TSN, RE_CONFIG])
_MAX_EXTENSIONS: Final = 256  # one for each chunk type
_SECRET_SIZE: Final = 8
# A version that broke either promise of `is_ours` would need another label.
_LABEL: Final = b"trio_rtc flags bursts"
# The peer may need a moment to start SCTP after DTLS, which the path's round trip doesn't show.
_START_UP_MARGIN: Final = 0.05
# Only one packet of DATA may go until the association is up. On a long round trip, the COOKIE ECHO
# or early ACK waits this long so that the application's first message can share its packet.
_COOKIE_HOLD: Final = 0.001
_TIMEOUT_WORTH_HOLDING: Final = 0.03


def _marked_tsn(tag: int) -> int:
    return zlib.crc32(_LABEL + tag.to_bytes(4))


def make_init(a_rwnd: int) -> Init:
    """Our INIT, with a fresh tag."""
    tag = 1 + secrets.randbelow(TSN_MASK)
    return Init(
        tag=tag,
        a_rwnd=a_rwnd,
        outbound_streams=MAX_STREAMS,
        inbound_streams=MAX_STREAMS,
        initial_tsn=_marked_tsn(tag),
        extensions=_EXTENSIONS,
        forward_tsn=True,
        zero_checksum=True,
    )


def is_ours(init: Init) -> bool:
    """Whether the sender needs only one SACK for a burst, and no checksums, as this library does.

    It says so by deriving its initial TSN, which may be any number (RFC 9260 3.3.2), from its tag.
    That adds nothing for another stack to reject, and one in 2**32 matches it by chance.
    """
    return init.initial_tsn == _marked_tsn(init.tag)


class InitHandshake:
    """Sends and answers INIT and COOKIE ECHO. ``peer`` is its INIT, and is final once ``done``.

    ``early_ack`` has the chunks of the early ACK, for as long as that has to be repeated.
    """

    def __init__(
        self,
        ports: tuple[int, int],
        local: Init,
        packet_size: int,
        timeout: float,
        *,
        may_ack_early: bool,
    ) -> None:
        self.peer: Init | None = None
        self.done = False
        self.timer = RetryTimer()
        self.early_ack = b""
        self._may_ack_early = may_ack_early and timeout >= _TIMEOUT_WORTH_HOLDING
        self._eager = False  # The peer's INIT allows an early ACK, in either direction.
        self._held_until = math.inf
        self._ports = ports
        self._local = local
        self._packet_size = packet_size
        self._timeout = timeout
        self._secret = secrets.token_bytes(_SECRET_SIZE)
        self._packet = self._init_packet(first=True)
        self._due = True
        self._init_ack: bytes | None = None
        self._echoing = False
        self._cookie_echo: bytes | None = None  # until it is made into a packet
        self._unreported: tuple[bytes, ...] = ()  # parameters of the peer's INIT ACK
        self._other_ports: tuple[int, int] | None = None
        self._refusal: str | None = None  # what the last ABORT of an INIT said

    @property
    def deadline(self) -> float:
        return min(self.timer.deadline, self._held_until)

    @property
    def awaits_early_ack(self) -> bool:
        """Whether this is the time to make one, if there is any DATA."""
        return self._eager and self._held_until == math.inf and not self.early_ack

    def _init_packet(self, *, first: bool) -> bytes:
        init = attrs.evolve(self._local, zero_checksum=first)
        return CommonHeader(*self._ports, 0).seal(chunk(INIT, init.serialize()))

    def on_init(self, value: bytes, now: float) -> None:
        if self.done:
            return  # a late copy; a restart would come with new ports or a new DTLS association
        init = Init.parse(value)
        kept = attrs.evolve(
            init, cookie=None, extensions=init.extensions[:_MAX_EXTENSIONS], unrecognized=()
        )
        answer = attrs.evolve(
            self._local,
            zero_checksum=init.zero_checksum,
            cookie=self._secret + kept.serialize(),
            unrecognized=init.unrecognized,
        )
        header = CommonHeader(*self._ports, init.tag)
        self._init_ack = header.seal(chunk(INIT_ACK, answer.serialize()))
        if not self._echoing:
            self.peer = kept
            # Browsers that still had usrsctp offered far fewer streams. An INIT from other ports
            # may be left over from the association before this one.
            usual = init.outbound_streams == MAX_STREAMS and self._other_ports is None
            self._eager = self._may_ack_early and usual
            self._held_until = now + _COOKIE_HOLD if self._eager else math.inf

    def on_init_ack(self, value: bytes, now: float) -> None:
        if self.done or self._echoing:
            return
        init = Init.parse(value)
        if self.early_ack and self.peer is not None and init.tag != self.peer.tag:
            return  # The peer is up already, and took our INIT for a restart (RFC 9260 5.2.2).
        if init.cookie is None:
            raise SctpParseError("INIT ACK has no cookie")
        cookie_echo = chunk(COOKIE_ECHO, init.cookie)
        if HEADER_SIZE + len(cookie_echo) > self._packet_size:
            raise SctpParseError("the cookie does not fit a packet")
        self.peer = attrs.evolve(init, cookie=None)
        self._echoing, self._unreported = True, init.unrecognized
        self._eager, self._held_until = False, math.inf
        self._cookie_echo = cookie_echo
        self.timer.stop()
        self._due = self._timeout < _TIMEOUT_WORTH_HOLDING
        if not self._due:
            self.timer.start(now, _COOKIE_HOLD)

    def on_cookie_echo(self, value: bytes) -> None:
        if not value.startswith(self._secret):
            raise SctpParseError("the cookie is not ours")
        init = Init.parse(value[_SECRET_SIZE:])
        if self.peer is None or self.peer.tag != init.tag:
            if self.done:
                raise SctpParseError("the cookie is from an INIT that came to nothing")
            self.peer = init  # RFC 9260 5.2.4, action B
        self._finish()

    def on_cookie_ack(self) -> tuple[bytes, ...]:
        """Returns the INIT ACK's unknown parameters, which may now be reported (RFC 9260 3.2.2).

        They could have gone with the COOKIE ECHO, but some peers drop a packet for an ERROR.
        """
        if self._echoing or self._eager:
            self._finish()
        unreported, self._unreported = self._unreported, ()
        return unreported

    def on_error(self, value: bytes) -> None:
        """A cookie that went stale, as in an outage, is replaced by a new INIT (RFC 9260 5.2.6)."""
        if self._echoing and not self.done and STALE_COOKIE in dict(parse_parameters(value)):
            self._echoing, self._cookie_echo, self._unreported = False, None, ()
            self._packet, self._due = self._init_packet(first=False), True

    def survives_abort(self, reason: str) -> bool:
        """usrsctp aborts an INIT that comes before it has started. Like Chromium, we try again."""
        self._refusal = reason
        return not (self._echoing or self.done)

    def check_header(self, packet: bytes) -> None:
        """Raise `SctpParseError` unless a packet with an unusual header is for this association."""
        check_other_header(packet, self._local.tag, self.peer.tag if self.peer else None)
        ports = int.from_bytes(packet[2:4]), int.from_bytes(packet[:2])
        if ports != self._ports:
            self._other_ports = ports

    @property
    def obstacle(self) -> str:
        """Why the handshake has not ended, as far as can be told, and what to do about it."""
        if self._other_ports is not None:
            return (
                "the peer sends from SCTP port {1} to {0}, but the descriptions say from {3} to"
                " {2}; make each description's a=sctp-port the port that its writer uses"
            ).format(*self._other_ports, *self._ports)
        if self.peer is not None:
            step = "COOKIE ECHO" if self._echoing else "INIT or INIT ACK"
            return (
                f"the peer runs SCTP but does not answer our {step};"
                " look in its log for the reason, and check the path for heavy loss"
            )
        symptom = "has sent no SCTP"
        if self._refusal is not None:
            symptom = f"answers our INIT with ABORT ({self._refusal})"
        return (
            f"the peer accepted the data section but {symptom};"
            " check that it has data channels enabled and has applied our description"
        )

    def _finish(self) -> None:
        self.done = True
        self._packet = b""
        self._cookie_echo = self._init_ack = None
        self.timer.stop()

    def handle_timeout(self, now: float) -> None:
        if now >= self._held_until:
            self._held_until = math.inf
        if self.timer.expire(now):
            self._due = True
            if not self._echoing:
                self._packet = self._init_packet(first=False)

    def take_cookie_echo(self) -> bytes | None:
        """The COOKIE ECHO chunk, when it is first due. Add DATA and give it to `echo_with`."""
        if not self._due:
            return None
        cookie_echo, self._cookie_echo = self._cookie_echo, None
        return cookie_echo

    def echo_with(self, packet: bytes) -> None:
        self._packet = packet
        self.timer.stop()

    def poll_output(self, now: float) -> list[bytes]:
        packets = []
        if self._due:
            self._due = False
            self.timer.start(now, self._timeout + _START_UP_MARGIN)
            packets.append(self._packet)
        if self._init_ack is not None:
            packets.append(self._init_ack)
            self._init_ack = None
        return packets
