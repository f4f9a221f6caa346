"""The error for an HTTP request that is refused, on the client's side or the server's."""

from .. import RtcError


class HttpError(RtcError):
    """A request was refused. A client catches this, and a handler raises it to refuse one.

    Attributes:
        status: The HTTP status code.
        detail: The reason, which is sent to the client.
        retry_after: Seconds after which to try again, or None.
    """

    def __init__(self, status: int, detail: str, *, retry_after: int | None = None) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.detail!r}"
