"""WHIP (RFC 9725) and WHEP: offer and answer in one HTTP request.

The two protocols differ only in the direction of the media, so `open_session` is the client of
both and `open_endpoint` the server of both. The client needs the extra ``web``.
"""

from ._whip.client import Session, open_session
from ._whip.endpoint import Endpoint, open_endpoint
from ._whip.errors import HttpError
from ._whip.resource import Request

__all__ = ["Endpoint", "HttpError", "Request", "Session", "open_endpoint", "open_session"]
