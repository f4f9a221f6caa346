"""`open_peer_connection`: checks the configuration and puts a connection together."""

import secrets
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import get_args

import trio

from .._model.certificate import Certificate
from .._model.codecs import DEFAULT_CODECS
from .._model.ice_server import IceServer
from .._model.limits import Limits
from .._model.media import Codec, Feedback
from .._model.plain import plain_limits
from .._proto.jsep import Negotiator
from .._runtime.driver import Driver
from .._runtime.driver_tasks import run_driver
from .._runtime.ice import IceOptions
from .._runtime.lifetime import Background, Lifetime
from .._runtime.net import Network, host_of
from .arguments import check_type, sequence_of
from .peer_connection import PeerConnection

_ALL_FEEDBACK: tuple[Feedback, ...] = get_args(Feedback)
_DEFAULT_ICE_OPTIONS = IceOptions()
_DEFAULT_LIMITS = Limits()
_MAX_NAME_LENGTH = 200


def _check_name(name: str) -> None:
    check_type("name", name, str)
    # A name that came from a user must not be able to forge lines of the log.
    if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
        raise ValueError(f"name must be 1 to {_MAX_NAME_LENGTH} printable characters")


def open_peer_connection(
    *,
    name: str | None = None,
    ice_servers: Sequence[IceServer] = (),
    ice_options: IceOptions = _DEFAULT_ICE_OPTIONS,
    certificate: Certificate | None = None,
    codecs: Sequence[Codec] = DEFAULT_CODECS,
    header_extensions: Sequence[str] = (),
    feedback: Collection[Feedback] = _ALL_FEEDBACK,
    limits: Limits = _DEFAULT_LIMITS,
    key_log: Callable[[str], None] | None = None,
    network: Network | None = None,
    pacing: bool = True,
    allow_rsa_1024: bool = False,
) -> AbstractAsyncContextManager[PeerConnection]:
    """Open a `PeerConnection` for the length of an ``async with`` block.

    Leaving the block normally delivers what is queued and then closes. Leaving it by an exception
    or a cancellation closes at once. Either way no task or socket is left.

    Args:
        name: What the log and the trace call this connection, such as a user's or a call's id. It
            is never sent to the peer. By default it is a short random one.
        ice_servers: STUN and TURN servers. There is no default server.
        ice_options: Which addresses, ports and protocols ICE may use.
        certificate: Our DTLS identity. By default each connection makes its own.
        codecs: The media formats to offer and accept, in order of preference.
        header_extensions: Further RTP header extension URIs. Those for mid, rid, TWCC and the
            audio level are built in.
        feedback: Which of "nack", "rtx", "pli", "fir", "remb" and "twcc" to negotiate.
        limits: Bounds on memory and patience.
        key_log: Called with each line of an NSS key log, with which Wireshark, or anyone else who
            has the lines, can decrypt a capture.
        network: A host from ``trio_rtc.testing``, in place of the real network.
        pacing: Spread video over time, at the rate that the path allows. False sends each frame's
            packets at once.
        allow_rsa_1024: Accept a peer whose RSA key has 1024 to 2047 bits, as some old devices' do.
            Whoever factors such a key can pose as that peer.
    """
    if name is not None:
        _check_name(name)
    ice_servers = sequence_of("ice_servers", ice_servers, IceServer)
    codecs = sequence_of("codecs", codecs, Codec)
    header_extensions = sequence_of("header_extensions", header_extensions, str)
    feedback = sequence_of("feedback", feedback, str)
    for kind in feedback:
        if kind not in _ALL_FEEDBACK:
            raise ValueError(f"feedback {kind!r} is not one of {', '.join(_ALL_FEEDBACK)}")
    check_type("ice_options", ice_options, IceOptions)
    check_type("pacing", pacing, bool)
    check_type("allow_rsa_1024", allow_rsa_1024, bool)
    check_type("limits", limits, Limits)
    limits = plain_limits(limits)
    if certificate is not None:
        check_type("certificate", certificate, Certificate)
    if network is not None:
        check_type("network", network, Network)
    if key_log is not None and not callable(key_log):
        raise TypeError(f"key_log must be callable, not {type(key_log).__name__}")

    def build(scope: trio.CancelScope) -> tuple[PeerConnection, Background]:
        identity = certificate or Certificate.generate()
        negotiator = Negotiator(
            fingerprint=identity.fingerprint,
            codecs=codecs,
            header_extensions=header_extensions,
            feedback=feedback,
            lite=ice_options.lite,
            limits=limits,
        )
        driver = Driver(
            scope,
            negotiator,
            name=name or secrets.token_hex(4),
            ice_servers=ice_servers,
            ice_options=ice_options,
            certificate=identity,
            limits=limits,
            key_log=key_log,
            network=network,
            pacing=pacing,
            allow_rsa_1024=allow_rsa_1024,
        )
        return PeerConnection._create(driver, limits), partial(run_driver, driver)

    return Lifetime(build, host_of(network))
