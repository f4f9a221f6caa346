"""Turns an application's values into the built-in types that our annotations name.

Applications have NumPy's scalars, fractions, a 1 for True and a list for a tuple. Interpreted code
takes these as they are, but the compiled build checks each annotation, perhaps much later and in a
background task. So the public classes convert them on the way in, and both builds get the same.

On a hot path, ask `is_plain_packet` or `is_plain_frame` first. They cost a small part of a copy.
"""

import math
import operator
from typing import Any

import attrs

from .limits import Limits
from .media import NO_EXTENSIONS, Codec, EncodedFrame, RtpPacket

_NO_BOUND = 1 << 64


def _check_number(name: str, value: object) -> None:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")


def plain_int(name: str, value: Any) -> int:
    _check_number(name, value)
    try:
        return int(value)
    except (OverflowError, ValueError):
        raise ValueError(f"{name} must be finite, not {value}") from None


def plain_float(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    _check_number(name, value)
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def plain_bound(name: str, value: Any) -> int:
    """An upper bound. Infinity, or more than a float holds, becomes one that is never met."""
    return plain_int(name, value) if plain_float(name, value) < _NO_BOUND else _NO_BOUND


def plain_bytes(name: str, value: Any) -> bytes:
    try:
        return value if type(value) is bytes else bytes(memoryview(value))
    except TypeError:
        raise TypeError(f"{name} must be bytes-like, not {type(value).__name__}") from None


def plain_rid(rid: object) -> str:
    """One that is no string still tells its source from others, but names no layer."""
    return rid if isinstance(rid, str) else f"{rid!r} ({type(rid).__name__})"


def plain_codec(codec: Codec) -> Codec:
    rate: object = codec.clock_rate
    if type(rate) is int:
        return codec
    if isinstance(rate, str) and rate.isdecimal():  # cut from an ``a=rtpmap`` line
        rate = int(rate)
    return attrs.evolve(codec, clock_rate=plain_int("clock_rate", rate))


def plain_limits(limits: Limits) -> Limits:
    changes: dict[str, Any] = {}
    for field in attrs.fields(Limits):
        value = getattr(limits, field.name)
        if field.type is float:
            if type(value) is not float:
                changes[field.name] = plain_float(field.name, value)
        elif value is not None and value > _NO_BOUND:
            changes[field.name] = _NO_BOUND
    return attrs.evolve(limits, **changes) if changes else limits


def is_plain_packet(packet: RtpPacket) -> bool:
    """Whether each field but the codec has exactly its type."""
    if not (
        type(packet.payload) is bytes
        and type(packet.sequence_number) is int
        and type(packet.timestamp) is int
        and type(packet.marker) is bool
        and type(packet.ssrc) is int
        and type(packet.csrcs) is tuple
        and (packet.rid is None or type(packet.rid) is str)
        and (packet.received_at is None or type(packet.received_at) is float)
        and (packet.captured_at is None or type(packet.captured_at) is float)
    ):
        return False
    if packet.extensions is not NO_EXTENSIONS:
        if type(packet.extensions) is not dict:
            return False
        for uri, value in packet.extensions.items():
            if type(uri) is not str or type(value) is not bytes:
                return False
    return not packet.csrcs or set(map(type, packet.csrcs)) == {int}


def plain_packet(packet: RtpPacket) -> RtpPacket:
    """A copy that can be reordered and renumbered. To send it takes `sendable_packet`."""
    return attrs.evolve(
        packet,
        payload=plain_bytes("payload", packet.payload),
        sequence_number=plain_int("sequence_number", packet.sequence_number),
        timestamp=plain_int("timestamp", packet.timestamp),
        marker=bool(packet.marker),
        ssrc=_number_of_source(packet.ssrc),
        **_origin_of(packet),
    )


def sendable_packet(packet: RtpPacket) -> RtpPacket:
    """Like `plain_packet`, and also for what is only written into a header."""
    extensions = dict(packet.extensions.items()) if packet.extensions else {}
    for uri, value in extensions.items():
        if not isinstance(value, bytes):
            raise TypeError(f"extension {uri!r} must be bytes, not {type(value).__name__}")
    try:
        csrcs = tuple(map(operator.index, packet.csrcs or ()))
    except TypeError:
        raise TypeError(f"csrcs must be a sequence of ints, not {packet.csrcs!r}") from None
    named = {uri: value for uri, value in extensions.items() if isinstance(uri, str)}
    return attrs.evolve(plain_packet(packet), csrcs=csrcs, extensions=named)


def is_plain_frame(frame: EncodedFrame) -> bool:
    """Whether each field that is read in sending it, but the codec, has exactly its type."""
    return (
        type(frame.data) is bytes
        and type(frame.timestamp) is int
        and type(frame.keyframe) is bool
        and (frame.rid is None or type(frame.rid) is str)
        and (frame.received_at is None or type(frame.received_at) is float)
        and (frame.captured_at is None or type(frame.captured_at) is float)
    )


def plain_frame(frame: EncodedFrame) -> EncodedFrame:
    return attrs.evolve(
        frame,
        data=plain_bytes("data", frame.data),
        timestamp=plain_int("timestamp", frame.timestamp),
        keyframe=bool(frame.keyframe),
        **_origin_of(frame),
    )


def _number_of_source(name: Any) -> int:
    """Any name tells sources apart. NumPy's numbers hash to themselves, as ints do."""
    if type(name) is int:
        return name
    return hash(bytes(name) if isinstance(name, bytearray | memoryview) else name)


def _origin_of(media: RtpPacket | EncodedFrame) -> dict[str, Any]:
    times = {"received_at": media.received_at, "captured_at": media.captured_at}
    fields = {name: plain_float(name, time) for name, time in times.items() if time is not None}
    return fields if media.rid is None else {**fields, "rid": plain_rid(media.rid)}
