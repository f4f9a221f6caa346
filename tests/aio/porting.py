"""Loads a module of Trio tests a second time, unchanged, as one of asyncio tests.

In that copy, and in the lab's helpers that it imports, ``trio_rtc`` is `trio_rtc.aio`, and ``trio``
is the few of its names that tests use, made of asyncio's own tasks, timeouts and cancellation.
"""

import asyncio
import builtins
import contextlib
import functools
import importlib.util
import inspect
from pathlib import Path
from types import ModuleType, SimpleNamespace

import trio

from trio_rtc import aio
from trio_rtc.aio._faces import inward

from ..lab import hooks
from ..surface import MODULES, aio_name
from .loops import run, settle


def _finish(coroutine):
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


def _now():
    return asyncio.get_running_loop().time()


@contextlib.contextmanager
def _fail_after(seconds):
    timeout = asyncio.timeout(seconds)
    _finish(timeout.__aenter__())
    try:
        yield timeout
    except BaseException as error:
        _finish(timeout.__aexit__(type(error), error, None))
        raise
    _finish(timeout.__aexit__(None, None, None))


@contextlib.contextmanager
def _move_on_after(seconds, shield=False):
    """asyncio needs no shield, since it raises a cancellation only once."""
    scope = SimpleNamespace(cancelled_caught=False)
    try:
        with _fail_after(seconds) as timeout:
            yield scope
    except TimeoutError:
        if not timeout.expired():
            raise
        scope.cancelled_caught = True


@contextlib.contextmanager
def _cancel_scope():
    task = asyncio.current_task()
    scope = SimpleNamespace(cancel=task.cancel, cancelled_caught=False)
    try:
        yield scope
    except asyncio.CancelledError:
        task.uncancel()
        scope.cancelled_caught = True


@contextlib.contextmanager
def _assert_checkpoints():
    turned = []
    asyncio.get_running_loop().call_soon(turned.append, True)
    yield
    assert turned


@contextlib.asynccontextmanager
async def _open_nursery():
    with _cancel_scope() as scope:
        async with asyncio.TaskGroup() as group:
            yield SimpleNamespace(
                start_soon=lambda function, *args: group.create_task(function(*args)),
                cancel_scope=scope,
            )
            await asyncio.sleep(0)


def _open_memory_channel(_):
    queue = asyncio.Queue()
    return SimpleNamespace(send_nowait=queue.put_nowait), SimpleNamespace(receive=queue.get)


class _Hooks:
    """They reach into the virtual network, so they are given the objects behind the faces."""

    def __getattr__(self, name):
        return lambda *args: getattr(hooks, name)(*map(inward, args))


TRIO = SimpleNamespace(
    BrokenResourceError=trio.BrokenResourceError,
    BusyResourceError=trio.BusyResourceError,
    CancelScope=_cancel_scope,
    ClosedResourceError=trio.ClosedResourceError,
    EndOfChannel=trio.EndOfChannel,
    Event=asyncio.Event,
    WouldBlock=trio.WouldBlock,
    current_time=_now,
    fail_after=_fail_after,
    lowlevel=SimpleNamespace(
        checkpoint=lambda: asyncio.sleep(0),
        current_clock=asyncio.get_running_loop,
        current_root_task=trio.lowlevel.current_root_task,
    ),
    move_on_after=_move_on_after,
    open_memory_channel=_open_memory_channel,
    open_nursery=_open_nursery,
    run=lambda function: asyncio.run(function()),
    sleep=asyncio.sleep,
    sleep_forever=lambda: asyncio.Event().wait(),
    sleep_until=lambda deadline: asyncio.sleep(max(deadline - _now(), 0)),
    testing=SimpleNamespace(assert_checkpoints=_assert_checkpoints, wait_all_tasks_blocked=settle),
)


def _import(name, globals=None, locals=None, fromlist=(), level=0):
    if level:
        name = importlib.util.resolve_name("." * level + name, globals["__package__"])
    if name.partition(".")[0] == "trio":
        return TRIO
    if name in MODULES:
        return importlib.import_module(aio_name(name)) if fromlist else aio
    if name == "tests.lab":
        return SimpleNamespace(hooks=_Hooks())
    if name.startswith(("tests.api.", "tests.lab.")):
        return load(name)
    return builtins.__import__(name, globals, locals, fromlist)


BUILTINS = vars(builtins) | {"__import__": _import}


@functools.cache
def load(name):
    spec, module = importlib.util.find_spec(name), ModuleType(name)
    vars(module).update(__builtins__=BUILTINS, __package__=spec.parent, __file__=spec.origin)
    exec(compile(Path(spec.origin).read_bytes(), spec.origin, "exec"), vars(module))
    return module


def _ported(test):
    """A plain function, which makes the fixtures ``net`` and ``nursery`` for itself."""
    parameters = dict(inspect.signature(test).parameters)
    own = [name for name in ("net", "nursery") if parameters.pop(name, None)]

    async def main(arguments):
        async with aio.testing.open_virtual_network() as net, _open_nursery() as nursery:
            fixtures = {"net": net, "nursery": nursery}
            await test(**arguments, **{name: fixtures[name] for name in own})
            nursery.cancel_scope.cancel()

    def run_test(**arguments):
        run(main(arguments))

    run_test.__signature__ = inspect.Signature(list(parameters.values()))
    run_test.pytestmark = getattr(test, "pytestmark", [])
    return staticmethod(run_test)


def port(name, *, but=()):
    """A class with the asyncio forms of a module's async tests."""
    found = {
        key: value
        for key, value in vars(load(name)).items()
        if key.startswith("test_") and inspect.iscoroutinefunction(value)
    }
    assert found.keys() >= set(but)
    return type("Ported", (), {key: _ported(test) for key, test in found.items() if key not in but})
