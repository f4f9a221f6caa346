"""Drive a headless Chromium or Firefox from Trio, with no driver program."""

import contextlib
import json
import math
import os
import tempfile
from pathlib import Path

import trio

from .devtools import DevTools, Page
from .marionette import FirefoxPage
from .namespace import which
from .page_server import PageServer
from .program import Program
from .replies import BrowserError
from .waiting import eventually

PROGRAMS = {"chromium": ("chromium",), "firefox": ("firefox-esr", "firefox")}

_CHROMIUM_FLAGS = (
    "--headless",
    "--no-sandbox",  # which refuses root, and we are root in the namespace
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-background-timer-throttling",
    "--disable-renderer-backgrounding",
    "--disable-backgrounding-occluded-windows",
    "--use-fake-device-for-media-stream",
    "--autoplay-policy=no-user-gesture-required",
    "--remote-debugging-pipe",
)
# A lasting permission to capture turns mDNS off, so the two modes grant it differently.
_CHROMIUM_MDNS_FLAGS = {
    True: ("--auto-accept-camera-and-microphone-capture",),
    False: ("--use-fake-ui-for-media-stream", "--disable-features=WebRtcHideLocalIpsWithMdns"),
}
_FIREFOX_PREFS = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "media.autoplay.default": 0,
    "media.autoplay.block-webaudio": False,
    "marionette.port": 0,
    # Less to do at start-up, and less phoning home.
    "app.normandy.enabled": False,
    "browser.aboutwelcome.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
}


class Browser:
    """One browser with a new profile, a fake camera and a fake microphone, showing blank.html.

    `mdns` hides host candidates behind `.local` names. `flags` go on the command line, and
    `prefs` into Firefox's profile. It starts in the background: the first call waits for it.
    """

    def __init__(self, kind, *, mdns=False, flags=(), prefs=None):
        self.kind = kind
        self._pages = []
        path = next(filter(None, map(which, PROGRAMS[kind])), None)
        if path is None:
            raise BrowserError(f"{kind} is not installed")
        with contextlib.ExitStack() as self._stack:
            folder = tempfile.TemporaryDirectory(prefix="browser-", ignore_cleanup_errors=True)
            self._home = Path(self._stack.enter_context(folder))
            self._server = self._own(PageServer())
            if kind == "chromium":
                self._start_chromium(path, mdns, flags)
            else:
                self._start_firefox(path, mdns, flags, prefs or {})
            self._stack = self._stack.pop_all()

    async def call(self, source, *args, seconds=60):
        """Run the JavaScript function `source` on JSON `args`, and return its awaited result."""
        reply = None
        with trio.move_on_after(seconds):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._cancel_on_exit, nursery.cancel_scope)
                reply = await self._server.call(source, args)
                nursery.cancel_scope.cancel()
        if reply is None and not self.running:
            raise BrowserError(f"{self.kind} has exited:\n{self.output()[-2000:]}")
        if reply is None:
            raise BrowserError(f"no result from {self.kind} in {seconds} s: {source[:200]}")
        if "error" in reply:
            raise BrowserError(reply["error"])
        return reply.get("value")

    async def open_page(self, url, *, width=1100, height=800):
        """Load `url` in a new window (in Firefox, only with the flag `--marionette`)."""
        await self.call("() => null")
        if self.kind == "chromium":
            page = await Page.open(self._devtools, url, width, height)
        else:
            page = await FirefoxPage.open(self._home / "profile", url, width, height)
        self._pages.append(page)
        return page

    async def reset(self):
        """Close the pages, peer connections and captures that were opened."""
        while self._pages:
            await self._pages.pop().aclose()
        await self.call("resetPage")

    @property
    def running(self):
        return self._program.running

    def output(self):
        return self._program.output()

    def close(self):
        """Kill it, which tells its peers nothing."""
        self._stack.close()

    async def _cancel_on_exit(self, scope):
        await eventually(lambda: not self.running, seconds=math.inf)
        scope.cancel()

    def _own(self, resource):
        return self._stack.enter_context(contextlib.closing(resource))

    def _start_chromium(self, path, mdns, flags):
        self._devtools = self._own(DevTools())
        pipe = self._devtools.far_end.fileno()
        # Chromium reads commands from descriptor 3 and replies on 4.
        launcher = ["bash", "-c", f'exec "$@" 3<&{pipe} 4>&3', "bash", path]
        flags = [*_CHROMIUM_FLAGS, *_CHROMIUM_MDNS_FLAGS[mdns], *flags]
        self._start([*launcher, f"--user-data-dir={self._home}/profile", *flags], pass_fds=[pipe])

    def _start_firefox(self, path, mdns, flags, prefs):
        prefs = {
            **_FIREFOX_PREFS,
            "media.peerconnection.ice.obfuscate_host_addresses": mdns,
        } | prefs
        profile = self._home / "profile"
        profile.mkdir()
        lines = (f"user_pref({json.dumps(key)}, {json.dumps(prefs[key])});\n" for key in prefs)
        (profile / "user.js").write_text("".join(lines))
        self._start([path, "--headless", "--no-remote", "--profile", profile, *flags])

    def _start(self, command, **options):
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | {
            "HOME": str(self._home),
            "TMPDIR": str(self._home),
            "DBUS_SESSION_BUS_ADDRESS": "disabled:",
            "DBUS_SYSTEM_BUS_ADDRESS": "disabled:",
            "MOZ_CRASHREPORTER_DISABLE": "1",
        }
        command = [*command, self._server.url]
        self._program = self._own(Program(command, self._home / "log", env=env, **options))


class BrowserPool:
    """Keeps the most recently used browsers running, as each takes seconds to start."""

    MAX_IDLE = 3

    def __init__(self):
        self._idle = []

    def take(self, kind, **options):
        """A browser for the caller alone, and the function that gives it back."""
        key = (kind, options)
        entry = next((entry for entry in self._idle if entry[0] == key), None)
        if entry:
            self._idle.remove(entry)
        browser = entry[1] if entry else Browser(kind, **options)

        async def give_back():
            clean = False
            try:
                with trio.move_on_after(20, shield=True):
                    if browser.running:
                        await browser.reset()
                        clean = True
            finally:
                self._keep(key, browser) if clean else browser.close()

        return browser, give_back

    def close(self):
        while self._idle:
            self._idle.pop()[1].close()

    def _keep(self, key, browser):
        self._idle.append((key, browser))
        if len(self._idle) > self.MAX_IDLE:
            self._idle.pop(0)[1].close()
