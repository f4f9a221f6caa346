"""What the Trio side of this package shares: a worker thread, the optional import, checks."""

import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

import trio

from .._home import require_trio
from .._model.errors import RtcError

if TYPE_CHECKING:
    from .._api.local_source import LocalSource
    from .._api.remote_track import RemoteTrack
    from .._api.sender import RtpSender

_T = TypeVar("_T")
_Ts = TypeVarTuple("_Ts")


class Worker:
    """Runs one object's blocking calls off the Trio thread, one at a time.

    It does not share Trio's default limiter, which an application's slow calls may use up. A call
    that has begun is finished, so a cancelled caller either did nothing or gets the result.
    """

    def __init__(self) -> None:
        self._limiter = trio.CapacityLimiter(1)

    async def run(self, function: Callable[[*_Ts], _T], *args: *_Ts) -> _T:
        require_trio()
        return await trio.to_thread.run_sync(function, *args, limiter=self._limiter)

    async def clean_up(self, function: Callable[[], object]) -> None:
        """Run a last call, even in a cancelled scope."""
        with trio.CancelScope(shield=True):
            await self.run(function)

    @asynccontextmanager
    async def cleaning_up(self, function: Callable[[], object]) -> AsyncIterator[None]:
        """`clean_up` when the block is left."""
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                await self.run(function)


async def require_av(*modules: str) -> None:
    """Load PyAV and modules of this package that use it, which is too slow for Trio's thread."""
    try:
        for name in ("av", "numpy", *modules):
            await Worker().run(importlib.import_module, name, __package__)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'decoded media needs PyAV and NumPy: pip install "trio-rtc[av]"', name=error.name
        ) from error


async def run_together(*functions: Callable[[], Awaitable[None]]) -> None:
    """Run the functions concurrently until all have returned.

    An `RtcError`, `OSError` or `ValueError` cancels the rest. The first such error is raised by
    itself, and not in an exception group.
    """
    errors: list[Exception] = []

    async def run(function: Callable[[], Awaitable[None]]) -> None:
        try:
            await function()
        except (RtcError, OSError, ValueError) as error:
            errors.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for function in functions:
            nursery.start_soon(run, function)
    if errors:
        raise errors[0]


def check_sender(sender: "RtpSender | LocalSource", kind: str) -> None:
    _check_place(sender)
    _check_kind("sender", sender._sender.kind, kind)


def check_track(track: "RemoteTrack", kind: str) -> None:
    _check_place(track)
    _check_kind("track", track.kind, kind)


def _check_place(thing: object) -> None:
    require_trio()
    if (home := getattr(thing, "_home", None)) is not None:  # A test's stand-in has none.
        home.check()


def _check_kind(what: str, actual: str, expected: str) -> None:
    if actual != expected:
        raise ValueError(f"this needs a {what} of kind {expected!r}, not {actual!r}")


def choose_rid(track: "RemoteTrack", rid: str | None) -> str | None:
    """The simulcast layer to read: the one asked for, or the first."""
    if rid is None:
        return track.rids[0] if track.rids else None
    if rid not in track.rids:
        raise ValueError(f"the track has no layer {rid!r}; its rids are {track.rids!r}")
    return rid
