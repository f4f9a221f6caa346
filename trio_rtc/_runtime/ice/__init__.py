"""ICE on Trio: which ports to open, what to ask servers, and the task that keeps ICE's time."""

from .options import IceOptions
from .transport import IceTransport

__all__ = ["IceOptions", "IceTransport"]
