"""`trio_rtc.whip` for asyncio programs. An endpoint runs under uvicorn, and mounts in FastAPI."""

from .. import whip as _source
from . import _web
from ._faces import derive as _derive

_derive(
    globals(),
    _source,
    handler=_web.contained_handler,
    open_connection=_web.contained_opener,
    client=_web.ClientInAsyncio,
)
