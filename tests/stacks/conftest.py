"""Tests against other WebRTC stacks, which all run in the private network namespace.

A module tests one stack. `@pytest.mark.shows("Data channels")` names the rows of the manual's
table that a test is evidence for; see `table.py`.
"""

from tests.interop.conftest import _in_namespace, pytest_itemcollected, we_offer  # noqa: F401

from .examples import open_example  # noqa: F401
