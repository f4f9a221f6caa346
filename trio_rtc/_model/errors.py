"""The errors that need nothing from Trio. The others are in ``_runtime.errors``."""


class RtcError(Exception):
    """The base of this library's own errors."""


class InvalidStateError(RtcError):
    """This is the wrong moment for the call, such as an answer with no offer."""


class NegotiationError(RtcError, ValueError):
    """A description, a candidate or signalling JSON is unusable. Nothing was changed."""


class MessageTooLargeError(RtcError, ValueError):
    """The message is larger than the peer accepts."""
