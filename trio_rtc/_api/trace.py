"""`Trace`: a connection's history up to one moment."""

import json
from typing import Any, final

from .._util import NoPublicConstructor


@final
class Trace(metaclass=NoPublicConstructor):
    """What `PeerConnection.get_trace` returns. It does not change, and any thread may use it.

    It has addresses and the connection's name, but no password, key, media or message.
    """

    def __init__(self, content: dict[str, Any]) -> None:
        self._json = json.dumps(content)

    def to_dict(self) -> dict[str, Any]:
        """Ready for ``json.dump``. ``trio-rtc report`` reads that, as will every later release."""
        content: dict[str, Any] = json.loads(self._json)
        return content
