"""Setting up the association, with both ends sending INIT at once (RFC 9260 5.1 and 5.2).

We always send INIT, and answer every INIT with the same tag. The association is up at COOKIE ACK,
or at a COOKIE ECHO of our cookie, whichever comes first. DTLS has authenticated the peer, so the
cookie needs no signature and no lifetime: it is a random prefix and the INIT that it answers.

DATA or a SACK after our COOKIE ECHO counts as the COOKIE ACK, which must have been lost. RFC 9260 6
would discard them, but that loses unreliable messages, and Firefox then stops skipping lost ones.
"""

import secrets
from typing import Final

import attrs

from .chunks import Init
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
    chunk,
)
from .timing import RetryTimer

MAX_STREAMS: Final = 65535  # RFC 8831 6.2

# Not I-DATA (RFC 8260): Firefox would use it, and no other peer does.
_EXTENSIONS: Final = bytes([FORWARD_TSN, RE_CONFIG])
_MAX_EXTENSIONS: Final = 256  # one for each chunk type
_SECRET_SIZE: Final = 8
# The peer may need a moment to start SCTP after DTLS, which the path's round trip doesn't show.
_START_UP_MARGIN: Final = 0.05
# Only one packet may go until COOKIE ACK. On a long round trip, the COOKIE ECHO waits this long
# so that the application's first message can share its packet.
_COOKIE_HOLD: Final = 0.001
_TIMEOUT_WORTH_HOLDING: Final = 0.03


def make_init(a_rwnd: int) -> Init:
    """Our INIT, with a fresh tag and TSN."""
    return Init(
        tag=1 + secrets.randbelow(TSN_MASK),
        a_rwnd=a_rwnd,
        outbound_streams=MAX_STREAMS,
        inbound_streams=MAX_STREAMS,
        initial_tsn=secrets.randbits(32),
        extensions=_EXTENSIONS,
        forward_tsn=True,
        zero_checksum=True,
    )


def resembles_ours(init: Init) -> bool:
    """Whether the INIT lists exactly the options that this library does."""
    return init.extensions == _EXTENSIONS and init.forward_tsn and init.zero_checksum


class InitHandshake:
    """Sends and answers INIT and COOKIE ECHO. ``peer`` is its INIT, and is final once ``done``."""

    def __init__(self, ports: tuple[int, int], local: Init, packet_size: int, timeout: float):
        self.peer: Init | None = None
        self.done = False
        self.timer = RetryTimer()
        self._ports = ports
        self._local = local
        self._packet_size = packet_size
        self._timeout = timeout
        self._secret = secrets.token_bytes(_SECRET_SIZE)
        self._packet = CommonHeader(*ports, 0).seal(chunk(INIT, local.serialize()))
        self._due = True
        self._init_ack: bytes | None = None
        self._echoing = False
        self._cookie_echo: bytes | None = None  # until it is made into a packet

    def on_init(self, value: bytes) -> None:
        if self.done:
            return  # a late copy; a restart would come with a new DTLS association
        init = Init.parse(value)
        init = attrs.evolve(init, cookie=None, extensions=init.extensions[:_MAX_EXTENSIONS])
        answer = attrs.evolve(self._local, cookie=self._secret + init.serialize())
        header = CommonHeader(*self._ports, init.tag)
        self._init_ack = header.seal(chunk(INIT_ACK, answer.serialize()))
        if not self._echoing:
            self.peer = init

    def on_init_ack(self, value: bytes, now: float) -> None:
        if self.done or self._echoing:
            return
        init = Init.parse(value)
        if init.cookie is None:
            raise SctpParseError("INIT ACK has no cookie")
        cookie_echo = chunk(COOKIE_ECHO, init.cookie)
        if HEADER_SIZE + len(cookie_echo) > self._packet_size:
            raise SctpParseError("the cookie does not fit a packet")
        self.peer = attrs.evolve(init, cookie=None)
        self._echoing = True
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

    def on_cookie_ack(self) -> None:
        if self._echoing:
            self._finish()

    def _finish(self) -> None:
        self.done = True
        self._packet = b""
        self._cookie_echo = self._init_ack = None
        self.timer.stop()

    def handle_timeout(self, now: float) -> None:
        if self.timer.expire(now):
            self._due = True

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
