"""The lab as pytest fixtures. Each skips the test when the machine lacks what it needs."""

import contextlib

import pytest

from . import firewall
from .browser import PROGRAMS, Browser, BrowserPool
from .browser_peer import BrowserPeer
from .nat import NatLab
from .requirements import require_program, unavailable

NO_NAMESPACE_REASON = pytest.StashKey[str | None]()


@pytest.fixture(scope="session")
def namespace(pytestconfig):
    """For any test that sends to addresses other than loopback."""
    if reason := pytestconfig.stash[NO_NAMESPACE_REASON]:
        unavailable(reason)


@pytest.fixture(scope="session")
def browser_pool(namespace):
    with contextlib.closing(BrowserPool()) as pool:
        yield pool


@pytest.fixture
async def open_browser(browser_pool):
    """`await open_browser(kind, mdns=, flags=, prefs=, host=)`: a `Browser` for this test."""

    async def open_browser(kind, *, mdns=False, flags=(), prefs=None, host=None):
        require_program(*PROGRAMS[kind])
        options = {"mdns": mdns, "flags": tuple(flags), "prefs": prefs or {}}
        if host is None:
            browser, give_back = browser_pool.take(kind, **options)
            stack.push_async_callback(give_back)
        else:
            with host.entered():
                browser = stack.enter_context(contextlib.closing(Browser(kind, **options)))
        await browser.call("() => null")
        return browser

    stack = contextlib.AsyncExitStack()
    try:
        yield open_browser
    finally:
        await stack.aclose()


@pytest.fixture
async def open_peer(open_browser):
    """`await open_peer(kind, ...)`: a peer in "chromium", "firefox" or "aiortc".

    Browser peers take `open_browser`'s options and an `RTCConfiguration`. Those with equal
    options share one browser.
    """
    browsers, aiortc_peers = {}, []

    async def open_peer(kind, *, configuration=None, **options):
        if kind == "aiortc":
            from .aiortc_peer import AiortcPeer  # loads FFmpeg, which most runs don't need

            aiortc_peers.append(await AiortcPeer.create(**options))
            return aiortc_peers[-1]
        key = repr((kind, options))
        if key not in browsers:
            browsers[key] = await open_browser(kind, **options)
        return await BrowserPeer.create(browsers[key], configuration)

    yield open_peer
    for peer in aiortc_peers:
        await peer.aclose()


@pytest.fixture
def open_nat_lab(namespace):
    """`await open_nat_lab(nat_a, nat_b, coturn_options=)`: a `NatLab` for this test."""
    require_program("nft")
    require_program("turnserver")

    async def open_nat_lab(nat_a, nat_b, **options):
        lab = stack.enter_context(contextlib.closing(NatLab(nat_a, nat_b, **options)))
        await lab.wait_ready()
        return lab

    with contextlib.ExitStack() as stack:
        yield open_nat_lab


@pytest.fixture
def packet_loss(namespace):
    """`with packet_loss(0.05) as dropped:` loses that share of UDP datagrams, in each direction."""
    require_program("nft")
    return firewall.packet_loss
