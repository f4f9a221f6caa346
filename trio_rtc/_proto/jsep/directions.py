"""Testing, reversing and combining the directions of m= sections (RFC 3264 6.1)."""

from ..._model.states import Direction


def sends(direction: str | None) -> bool:
    return direction in ("sendrecv", "sendonly")


def receives(direction: str | None) -> bool:
    return direction in ("sendrecv", "recvonly")


def direction_of(*, send: bool, receive: bool) -> Direction:
    if send:
        return "sendrecv" if receive else "sendonly"
    return "recvonly" if receive else "inactive"


def reverse(direction: str) -> Direction:
    """The peer's direction as we see it."""
    return direction_of(send=receives(direction), receive=sends(direction))


def agreed(ours: str, theirs: str) -> Direction:
    """What both sides allow, from our side."""
    return direction_of(
        send=sends(ours) and receives(theirs), receive=receives(ours) and sends(theirs)
    )
