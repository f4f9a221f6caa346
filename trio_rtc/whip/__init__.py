"""WHIP (RFC 9725) and WHEP: offer and answer in one HTTP request.

The two protocols differ only in the direction of the media, so `open_session` is the client of
both and `open_endpoint` the server of both. The client needs the extra ``web``.
"""

from .._util import publish as _publish
from ._client import Session, open_session
from ._endpoint import Endpoint, open_endpoint
from ._errors import HttpError
from ._resource import Request

__all__ = ["Endpoint", "HttpError", "Request", "Session", "open_endpoint", "open_session"]

_publish(globals())
