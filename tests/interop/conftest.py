"""Tests against other implementations, which all run in the private network namespace."""

import pytest


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _in_namespace(namespace):
    """Skips the whole folder where no namespace can be made."""


@pytest.fixture(params=[True, False], ids=["we-offer", "they-offer"])
def we_offer(request):
    return request.param
