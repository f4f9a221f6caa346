"""Derives the asyncio API from the Trio one, so that there is only one to keep up.

An object that lives in Trio is shown to asyncio through a *face*, whose class has the same name and
members. A property or a plain method is called in place, since both schedulers share a thread. An
async method is run by the guest. Arguments lose their faces on the way in, and results are given
theirs on the way out. Values, errors and pure functions are passed as they are.

The types of all this are in the ``.pyi`` files, which ``python -m tests.aio.stubs`` writes.
"""

# The awaits in `finally` and `__aexit__` here are asyncio's, where they need no shield.

import asyncio
import functools
import inspect
import typing
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from types import ModuleType
from typing import Any, Self

import trio

from .._runtime.lifetime import Lifetime
from .._util import NoPublicConstructor
from ._block import Block
from ._call import Parked
from ._errands import EnteredInAsyncio, IteratedInAsyncio, call_in_asyncio
from ._guest import call_in_place, call_in_trio, find_guest

_Function = Callable[..., Any]
Adapter = Callable[[Any], Any]

_classes: dict[type, "type[Face] | None"] = {}  # by Trio's class; None for a value's
_faces: "weakref.WeakValueDictionary[int, Face]" = weakref.WeakValueDictionary()  # by `id`


class Face(metaclass=NoPublicConstructor):
    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._block: Block[Any] | None = None  # that it was opened by

    def __repr__(self) -> str:
        return repr(self._inner)


def outward(value: Any) -> Any:
    """What asyncio is given for a value of Trio's. An object has only one face at a time."""
    try:
        cls = _classes[type(value)]
    except KeyError:
        is_iterator = hasattr(value, "__anext__")
        cls = _classes[type(value)] = _face_class(type(value), __package__) if is_iterator else None
    if cls is None:
        return tuple(map(outward, value)) if type(value) is tuple else value
    face = _faces.get(id(value))
    if face is None:
        face = _faces[id(value)] = cls._create(value)
    return face


def inward(value: Any) -> Any:
    if not isinstance(value, Face):
        return value
    value._inner._home.check()
    return value._inner


class Opening:
    """What ``open_*`` returns. Use it in ``async with``, or await it and close the result."""

    def __init__(self, manager: AbstractAsyncContextManager[Any]) -> None:
        self._block = Block(manager)

    async def __aenter__(self) -> Any:
        opened = outward(await self._block.enter())
        if isinstance(opened, Face):
            opened._block = self._block
        return opened

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._block.leave(at_once=error_type is not None)  # noqa: ASYNC102

    def __await__(self) -> Generator[Any, None, Any]:
        return self._open_to_close().__await__()

    async def _open_to_close(self) -> Any:
        opened = await self.__aenter__()
        if not hasattr(opened, "aclose"):
            await self._block.leave(at_once=True)
            raise TypeError(
                f"a {type(opened).__name__} has no aclose(), so open it with `async with` or with "
                "contextlib.AsyncExitStack"
            )
        return opened


# The application's callbacks


def _awaited_from_trio(function: _Function) -> _Function:
    async def call(*args: Any) -> Any:
        return await call_in_asyncio(functools.partial(function, *map(outward, args)))

    return call if callable(function) else function  # The library refuses it in its own words.


def _opened_from_trio(function: _Function) -> _Function:
    def call() -> AbstractAsyncContextManager[Any]:
        manager = function()
        if isinstance(manager, Opening):
            return manager._block.manager
        return manager if isinstance(manager, Lifetime) else EnteredInAsyncio(manager, inward)

    return call


def _iterated_from_trio(iterable: Any) -> Any:
    return inward(iterable) if isinstance(iterable, Face) else IteratedInAsyncio(iterable)


def _adapter_for(annotation: Any) -> Adapter | None:
    origin = typing.get_origin(annotation)
    if origin is Callable:
        result = typing.get_origin(typing.get_args(annotation)[1])
        return {Awaitable: _awaited_from_trio, AbstractAsyncContextManager: _opened_from_trio}.get(
            result
        )
    return _iterated_from_trio if origin is AsyncIterable else None


def _taking_faces(function: _Function, extras: Mapping[str, Adapter]) -> _Function:
    """``function``, for asyncio's arguments. ``extras`` are applied last, by parameter."""
    signature = inspect.signature(function)
    adapters = [
        (name, adapter)
        for name, parameter in signature.parameters.items()
        for adapter in (_adapter_for(parameter.annotation), extras.get(name))
        if adapter is not None
    ]

    def call(*args: Any, **kwargs: Any) -> Any:
        if adapters:
            bound = signature.bind(*args, **kwargs)
            for name, adapter in adapters:
                if bound.arguments.get(name) is not None:
                    bound.arguments[name] = adapter(bound.arguments[name])
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            kwargs = {name: inward(value) for name, value in kwargs.items()}
        return function(*map(inward, args), **kwargs)

    return call


# Functions and methods


def _derive_function(function: _Function, extras: Mapping[str, Adapter]) -> _Function:
    """A method is a function too, whose first argument is a face."""
    inner = _taking_faces(function, extras)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        return outward(await call_in_trio(inner(*args, **kwargs)))

    def open_block(*args: Any, **kwargs: Any) -> Opening:
        return Opening(inner(*args, **kwargs))

    def call(*args: Any, **kwargs: Any) -> Any:
        return outward(call_in_place(inner, *args, **kwargs))

    if inspect.iscoroutinefunction(function):
        return wait
    return open_block if function.__name__.startswith("open_") else call


def _waiting_in_place(plan: _Function) -> _Function:
    """For a method that has a plan (see ``_runtime.waiting``)."""

    async def wait(self: Face, /, *args: Any, **kwargs: Any) -> Any:
        find_guest()
        queue, attempt = plan(inward(self), *args, **kwargs)
        await asyncio.sleep(0)  # A cancellation lands here, before anything is done.
        if not queue.is_blocked:
            try:
                return call_in_place(attempt)
            except trio.WouldBlock:
                pass
        parked: Parked[Any] = Parked(queue, attempt)
        await parked
        return parked.unwrap()

    return wait


def _ending_block(name: str, close: _Function) -> _Function:
    """What was opened needs no more than to be closed, so its block is then left too."""

    def close_now(self: Face) -> None:
        close(self)
        if self._block is not None:
            self._block.abandon()

    async def aclose(self: Face) -> None:
        try:
            await close(self)
        finally:
            if self._block is not None:
                await self._block.leave(at_once=True)  # noqa: ASYNC102

    return aclose if name == "aclose" else close_now


class _Resource:
    _inner: Any
    _block: Block[Any] | None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        # In Trio the block of a task that is cancelled is left in a cancelled scope.
        abandoned = error_type is not None and issubclass(error_type, asyncio.CancelledError)
        leaving = self._inner.__aexit__(error_type, *details)
        try:
            with suppress(trio.Cancelled):
                await call_in_trio(leaving, abandoned=abandoned)  # noqa: ASYNC102
        finally:
            if self._block is not None:
                await self._block.leave(at_once=True)  # noqa: ASYNC102


class _Receiver:
    receive: _Function

    async def __anext__(self) -> Any:
        try:
            return await self.receive()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None


def _derive_member(cls: type, name: str) -> object:
    member = inspect.getattr_static(cls, name)
    if isinstance(member, property):
        read = member.fget
        assert read is not None
        return property(functools.wraps(read)(lambda self: outward(read(self._inner))))
    plan = getattr(cls, f"_plan_{name}", None)
    method = _waiting_in_place(plan) if plan else _derive_function(member, {})
    if name in ("close", "aclose"):
        method = _ending_block(name, method)
    return functools.wraps(member)(method)


def _face_class(cls: type, module: str) -> "type[Face]":
    bases: list[type] = [Face]
    names = [name for name in dir(cls) if not name.startswith("_") or name == "__call__"]
    if issubclass(cls, trio.abc.AsyncResource):
        bases.append(_Resource)
    if issubclass(cls, trio.abc.ReceiveChannel):
        bases.append(_Receiver)
    elif hasattr(cls, "__anext__"):
        names.append("__anext__")
    members = {name: _derive_member(cls, name) for name in names}
    if hasattr(cls, "__anext__"):
        members["__aiter__"] = lambda self: self
    members |= {"__module__": module, "__doc__": cls.__doc__}
    return typing.cast("type[Face]", NoPublicConstructor(cls.__name__, tuple(bases), members))


def _needs_face(value: object) -> bool:
    """Whether it is a class whose objects belong to a running Trio."""
    return isinstance(value, type) and getattr(value, "_has_home", False)


def _needs_trio(value: object) -> bool:
    return inspect.isfunction(value) and (
        inspect.iscoroutinefunction(value) or value.__name__.startswith("open_")
    )


def derive(namespace: dict[str, Any], source: ModuleType, **extras: Adapter) -> None:
    """Fill a module with the asyncio forms of all that ``source`` exports.

    ``extras`` adapt the arguments of those names, where their types don't say enough.
    """
    namespace["__all__"] = list(source.__all__)
    for name in source.__all__:
        value = getattr(source, name)
        if _needs_face(value):
            _classes[value] = _face_class(value, namespace["__name__"])
            value = _classes[value]
        elif _needs_trio(value):
            value = functools.wraps(value)(_derive_function(value, extras))
            value.__module__ = namespace["__name__"]
        namespace[name] = value
