"""An example's page on a phone, with devices that fail on demand and long timers that wait."""

from contextlib import asynccontextmanager

from tests.interop.web import CONNECTED, EXAMPLES, open_server
from tests.lab.waiting import eventually

from .examples import NOTICE

_RIG = """
// `rig.faults` has an error's name by kind of device. `rig.prompt` holds up the answer.
window.rig = {faults: {}, prompt: null, tracks: [], connections: [], timers: new Map(), deleted: 0};
{
  const capture = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async ({audio, video}) => {
    await rig.prompt;
    const fault = (video && rig.faults.video) || (audio && rig.faults.audio);
    if (fault) throw new DOMException("The browser's own words", fault);
    const stream = await capture({audio, video: video && {width: 160, height: 90, frameRate: 5}});
    rig.tracks.push(...stream.getTracks());
    return stream;
  };
  window.RTCPeerConnection = class extends RTCPeerConnection {
    constructor(...options) { rig.connections.push(super(...options)) }
  };
  const {setTimeout, clearTimeout, fetch} = window;
  window.setTimeout = (action, delay, ...rest) => {
    if (!(delay >= 10000)) return setTimeout(action, delay, ...rest);
    const id = setTimeout(() => {});
    rig.timers.set(id, action);
    return id;
  };
  window.clearTimeout = id => (rig.timers.delete(id), clearTimeout(id));
  window.fetch = async (url, options) => {
    const response = await fetch(url, options);
    rig.deleted += options?.method == "DELETE" && response.ok;
    return response;
  };
}
"""
_LEFTOVERS = """() => [
  ...rig.tracks.filter(track => track.readyState == "live").map(track => track.kind),
  ...rig.connections.filter(pc => pc.signalingState != "closed").map(() => "connection"),
  ...[...document.querySelectorAll("video, audio")].flatMap(one => one.srcObject ? "player" : []),
  ...[...rig.timers].map(() => "timer"),
]"""
_USABLE = """selector => {
  const control = document.querySelector(selector);
  return !control.matches(":disabled") && control.checkVisibility();
}"""
_LAYOUT_FAULTS = """() => [
  ...document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [],
  ...[...document.querySelectorAll("button, input, select")].filter(control => {
    const {width, height} = control.getBoundingClientRect();
    const needed = control.matches("input") ? 150 : 44;
    return control.checkVisibility() && (height < 44 || width < needed);
  }).map(control => `${control.id} is too small`),
]"""
_NEED_A_NAME = {"button", "textbox", "combobox", "meter", "progressbar", "Video", "group"}


class ExamplePage:
    def __init__(self, page, start, stop):
        self.page, self.start, self.stop = page, start, stop
        self.call, self.click, self.wait_for = page.call, page.click, page.wait_for

    async def connect(self):
        await self.click(self.start)
        await self.wait_for(CONNECTED)

    async def notice(self):
        return await self.call(NOTICE)

    async def is_told(self, words):
        await eventually(self.notice, lambda notice: words in notice)
        assert await self.is_in_sight("#notice")

    async def is_in_sight(self, selector):
        box = "selector => document.querySelector(selector).getBoundingClientRect().toJSON()"
        box = await self.call(box, selector)
        return 0 <= box["top"] < box["bottom"] <= await self.call("() => innerHeight")

    async def can_use(self, selector):
        return await self.call(_USABLE, selector)

    async def is_at_rest(self):
        """Wait until nothing of a call is left, and another can be begun."""
        await eventually(lambda: self.call(_LEFTOVERS), lambda leftovers: leftovers == [])
        assert await self.can_use(self.start) and not await self.can_use(self.stop)

    async def break_devices(self, **faults):
        await self.call("faults => { rig.faults = faults }", faults)

    async def run_out_of_time(self):
        await self.wait_for("() => rig.timers.size")
        await self.call("() => [...rig.timers.values()].forEach(action => action())")

    async def press_enter(self, *, held=False):
        key = {"key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r", "autoRepeat": held}
        await self.page.command("Input.dispatchKeyEvent", type="keyDown", **key)

    async def focus(self):
        return await self.call("() => `#${document.activeElement.id}`")

    async def assert_accessible(self):
        assert await self.call(_LAYOUT_FAULTS) == []
        tree = await self.page.command("Accessibility.getFullAXTree")
        nodes = [node for node in tree["nodes"] if not node["ignored"]]
        assert {"status", "alert", "heading"} <= {node["role"]["value"] for node in nodes}
        for node in nodes:
            assert node["role"]["value"] not in _NEED_A_NAME or node["name"]["value"], node


@asynccontextmanager
async def open_rigged(browser, folder, name, *arguments, start="#start", stop="#stop"):
    """The server of the example `name`, or of "echo", and its page."""
    program = ["-m", "trio_rtc", "echo"] if name == "echo" else [EXAMPLES / f"{name}.py"]
    page = await browser.open_page("about:blank", width=360, height=640)
    await page.command("Page.enable")
    await page.command("Page.addScriptToEvaluateOnNewDocument", source=_RIG)
    async with open_server(folder, *program, *arguments) as server:
        await page.navigate(server.url)
        await page.wait_for("() => location.port && document.readyState == 'complete'")
        yield server, ExamplePage(page, start, stop)
    assert page.errors == []
