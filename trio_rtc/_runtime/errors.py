"""The errors that say who ended something. Each is also the matching error of Trio's."""

import trio

from .._model.errors import InvalidStateError, RtcError
from .._model.states import Ending


class ClosedError(InvalidStateError, trio.ClosedResourceError):
    """We closed it."""


class PeerClosedError(RtcError, trio.BrokenResourceError):
    """The peer closed it."""


class ConnectionFailedError(RtcError, trio.BrokenResourceError):
    """The network or the peer failed. The message names the cause."""


_ERRORS: dict[str, type[RtcError]] = {
    "closed": ClosedError,
    "peer-closed": PeerClosedError,
    "failed": ConnectionFailedError,
}


def error_for(ending: Ending) -> RtcError:
    """A new exception for a call that finds its object ended."""
    return _ERRORS[ending.kind](ending.reason)
