"""The library's loggers, which put a connection's name on each record that is about it.

A record is often made far from its connection: in an SDP parser, in the task of a mux that serves a
thousand, or in a publisher's task on behalf of a viewer. Telling the logger at each entry whose
turn it is would cost something for every packet. So the question is asked only when a record is
made, and is answered in the way that ``logging`` finds the caller's line number, from the stack:

1. The innermost method of ours whose object has a ``journal``, itself or in its ``_home``.
2. Or else `about`, which a connection sets for its own tasks, and which worker threads inherit.

Compiled code leaves no frames on the stack. Where such code works for another connection, it sets
`acting_for`, which comes before both.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

_PACKAGE = __name__.partition(".")[0] + "."


def _ignore(logger: str, template: str, text: str, code: str | None) -> None:
    pass


class Journal:
    """A connection's name. ``on_warning`` hears of its warnings, whatever the log's level."""

    __slots__ = ("name", "on_warning")

    def __init__(self, name: str) -> None:
        self.name = name
        self.on_warning: Callable[[str, str, str, str | None], None] = _ignore


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)
acting_for: ContextVar[Journal | None] = ContextVar("acting for", default=None)


@contextmanager
def about(journal: Journal | None) -> Iterator[None]:
    """Records made in this block, and in the tasks and threads that it starts, go to a journal."""
    token = _current.set(journal)
    try:
        yield
    finally:
        _current.reset(token)


def _find_journal() -> Journal | None:
    if (named := acting_for.get()) is not None:
        return named
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and frame.f_globals.get("__name__", "").startswith(_PACKAGE):
            owner = frame.f_locals.get("self")
            for holder in owner, getattr(owner, "_home", None):
                if isinstance(journal := getattr(holder, "journal", None), Journal):
                    return journal
        frame = frame.f_back
    return _current.get()


class NamingLogger(logging.LoggerAdapter[logging.Logger]):
    """A call may pass ``code``, a stable word by which a trace's reader knows the warning."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        is_wanted = self.logger.isEnabledFor(level)
        if not is_wanted and level < logging.WARNING:
            return
        journal, template, code = _find_journal(), str(msg), kwargs.pop("code", None)
        if journal is not None:
            if level >= logging.WARNING:
                text = template % args if args else template
                journal.on_warning(self.logger.name, template, text, code)
            template = "[%s] " + (template if args else template.replace("%", "%%"))
            args = (journal.name, *args)
        if is_wanted:
            extra = {"connection": journal.name if journal else None}
            self.logger.log(level, template, *args, extra=extra, stacklevel=2, **kwargs)


def get_logger(name: str) -> NamingLogger:
    return NamingLogger(logging.getLogger(name))
