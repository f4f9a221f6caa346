"""Further network namespaces, which code in this process can step in and out of."""

import contextlib
import contextvars
import functools
import os

import trio

from .namespace import CLONE_NEWNET, check_isolated, disable_ipv6, ip, libc

_current = contextvars.ContextVar("network namespace", default=None)


def _open_own_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


_home = functools.cache(_open_own_namespace)


def _switch(host):
    libc("setns", _home() if host is None or host.fd is None else host.fd, CLONE_NEWNET)


class _FollowTasks(trio.abc.Instrument):
    """A namespace belongs to a thread. This makes it belong to a task."""

    def before_task_step(self, task):
        _switch(task.context.get(_current))

    def after_task_step(self, task):
        _switch(None)


_FOLLOW_TASKS = _FollowTasks()


class Host:
    """An empty namespace with only loopback. `address` is for whoever wires it up to use."""

    def __init__(self, address):
        check_isolated()
        self.address = address
        _home()
        libc("unshare", CLONE_NEWNET)
        try:
            self.fd = _open_own_namespace()
            disable_ipv6()
            ip("link set lo up")
        finally:
            _switch(_current.get())

    @property
    def path(self):
        """What `ip link ... netns` calls this host."""
        return f"/proc/{os.getpid()}/fd/{self.fd}"

    @contextlib.contextmanager
    def entered(self):
        """Sockets, programs and Trio tasks made in the block live on this host, and stay there.

        The block may await: other tasks keep their own hosts.
        """
        if trio.lowlevel.in_trio_task():
            trio.lowlevel.add_instrument(_FOLLOW_TASKS)
        token = _current.set(self)
        _switch(self)
        try:
            yield self
        finally:
            _current.reset(token)
            _switch(_current.get())

    @contextlib.asynccontextmanager
    async def open(self, manager):
        """Enter an async context manager on this host, and run the block where we were."""
        async with contextlib.AsyncExitStack() as stack:
            with self.entered():
                value = await stack.enter_async_context(manager)
            yield value

    def ip(self, *commands):
        with self.entered():
            ip(*commands)

    def close(self):
        os.close(self.fd)
        self.fd = None
