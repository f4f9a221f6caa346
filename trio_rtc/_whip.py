"""Lets pickles load that name ``trio_rtc._whip.errors.HttpError``, as release 1a6ab1f wrote it."""

import sys

from . import whip

sys.modules[f"{__name__}.errors"] = whip
