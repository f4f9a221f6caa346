"""Tests of examples/pipecat_webrtc, with the real Pipecat.

This folder is imported as `tests.pipecat`, so it does not hide the package `pipecat`.
"""

import pytest
from loguru import logger


@pytest.fixture(autouse=True)
def logged():
    """Pipecat only logs what goes wrong in its tasks. A test removes the lines that it expects."""
    lines = []
    sink = logger.add(lines.append, level="WARNING", format="{message}")
    yield lines
    logger.remove(sink)
    assert lines == []
