"""`trio_rtc.testing` for asyncio programs."""

from .. import testing as _source
from ._faces import derive as _derive

_derive(globals(), _source)
