"""Skip a test that this machine can't run, unless it is meant to run them all."""

import os

import pytest

from .namespace import which

STRICT_VARIABLE = "TRIO_RTC_NO_SKIPS"


def unavailable(reason):
    if os.environ.get(STRICT_VARIABLE, "") not in ("", "0"):
        pytest.fail(f"{reason}, and {STRICT_VARIABLE} is set", pytrace=False)
    pytest.skip(reason)


def require_program(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(which, names)), None) or unavailable(
        f"{' or '.join(names)} is not installed"
    )
