"""Forwards published tracks to many viewers, each at the quality that its path allows."""

from .._api.local_source import LocalSource
from .._util import publish as _publish
from ._publication import Publication
from ._router import Router, open_router
from ._subscription import Subscription

__all__ = ["LocalSource", "Publication", "Router", "Subscription", "open_router"]

_publish(globals())
