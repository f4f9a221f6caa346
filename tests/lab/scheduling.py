"""Makes a run in virtual time repeatable."""

from contextlib import contextmanager

import trio


@contextmanager
def seeded_scheduling(seed):
    """Have the order of ready tasks follow a seed. This is Trio's own hook for Hypothesis."""
    scheduler = trio._core._run
    was_allowed = scheduler._ALLOW_DETERMINISTIC_SCHEDULING
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    try:
        yield
    finally:
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = was_allowed
