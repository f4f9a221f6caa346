"""What every test gets: a private network where one can be made, a watchdog, seeded Hypothesis.

Any test may also ask for `net`, or for one of the lab's fixtures.
"""

import inspect
import pkgutil
import signal

import hypothesis
import pytest
import trio
import trio.testing

from trio_rtc._compiling import is_compiled
from trio_rtc.testing import open_virtual_network

from .lab import fence
from .lab import namespace as network_namespace
from .lab.fixtures import (  # noqa: F401
    NO_NAMESPACE_REASON,
    browser_pool,
    namespace,
    open_browser,
    open_nat_lab,
    open_peer,
    packet_loss,
)
from .lab.priority import give_up_real_time
from .lab.watchdog import watchdog

WATCHDOG_SECONDS = 150
# These start other programs. Every browser fixture depends on the pool.
SLOW_FIXTURES = {"browser_pool", "open_nat_lab", "packet_loss"}

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
hypothesis.settings.register_profile("quick", hypothesis.settings(), max_examples=20)


def pytest_configure(config):
    config.addinivalue_line("markers", "watchdog(seconds): wall-clock time before the test fails")
    config.addinivalue_line("markers", "slow: left out of `nox -s quick`")
    config.addinivalue_line("markers", "interpreted: patches or fakes code that can be compiled")
    config.addinivalue_line("markers", "shows(*rows): evidence for docs/interoperability.md")
    # A shell's background job inherits an ignored SIGINT, and would pass that on to its programs.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Now, before any test module starts a thread: threads stay in the namespace they began in.
    reason = config.stash[NO_NAMESPACE_REASON] = network_namespace.why_unavailable()
    if reason is None:
        network_namespace.isolate()
    else:
        fence.put_up()
    give_up_real_time()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    marker = item.get_closest_marker("watchdog")
    with watchdog(marker.args[0] if marker else WATCHDOG_SECONDS):
        return (yield)


def _run_in_virtual_time(function, *, clock, **options):
    clock = clock or trio.testing.MockClock(autojump_threshold=0)
    return trio.run(function, clock=clock, **options)


def pytest_itemcollected(item):
    fixtures = getattr(item, "fixturenames", ())
    if SLOW_FIXTURES.intersection(fixtures):
        item.add_marker(pytest.mark.slow)
    # pytest-trio uses a clock only if the test itself names it, not if a fixture does.
    if "net" in fixtures:
        item.add_marker(pytest.mark.trio(run=_run_in_virtual_time))


def pytest_collection_modifyitems(config, items):
    if is_compiled():
        left_out = [item for item in items if item.get_closest_marker("interpreted")]
        items[:] = [item for item in items if not item.get_closest_marker("interpreted")]
        config.hook.pytest_deselected(items=left_out)


@pytest.fixture
def monkeypatch(monkeypatch):
    """Compiled code would not see the patch, and the test might pass without showing anything."""

    def patch(target, *arguments, **options):
        owner = pkgutil.resolve_name(target.rpartition(".")[0]) if type(target) is str else target
        module = owner.__name__ if inspect.ismodule(owner) else getattr(owner, "__module__", "")
        if module.startswith("trio_rtc") and is_compiled(module):
            pytest.fail(f"{module} is compiled: mark this test as `interpreted`")
        unchecked(target, *arguments, **options)

    unchecked, monkeypatch.setattr = monkeypatch.setattr, patch
    return monkeypatch


@pytest.fixture
async def net():
    """A virtual network. A test that has it runs in virtual time."""
    assert isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
    async with open_virtual_network() as network:
        yield network
