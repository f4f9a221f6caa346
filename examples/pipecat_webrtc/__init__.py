"""A Pipecat transport, and the server for Pipecat's "small WebRTC" clients, on `trio_rtc.aio`.

Copy this folder into your project. ``../pipecat_bot.py`` shows its use.
"""

from .call import Call
from .routes import make_router
from .transport import TrioRtcTransport

__all__ = ["Call", "TrioRtcTransport", "make_router"]
