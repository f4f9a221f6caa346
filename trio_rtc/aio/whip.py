"""`trio_rtc.whip` for asyncio programs. An endpoint runs under uvicorn, and mounts in FastAPI."""

from .. import whip as _source
from ._faces import derive as _derive
from ._web import ClientInAsyncio as _ClientInAsyncio
from ._web import contained as _contained

_derive(globals(), _source, handler=_contained, client=_ClientInAsyncio)
