"""`trio_rtc.media` for asyncio programs."""

from .. import media as _source
from ._faces import derive as _derive

_derive(globals(), _source)
