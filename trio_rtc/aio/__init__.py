"""trio_rtc for asyncio programs: the same names, arguments, values and errors.

Start with `open_peer_connection`. Trio runs behind it, on the thread of the running loop.
"""

import trio_rtc

from ._faces import derive

derive(globals(), trio_rtc)
del derive, trio_rtc

from . import media, sfu, testing, whip  # noqa: E402, F401
