"""`trio_rtc.sfu` for asyncio programs."""

from .. import sfu as _source
from ._faces import derive as _derive

_derive(globals(), _source)
