"""Runs Janus with only the modules that the tests need, and calls its plugins over HTTP."""

import contextlib
from pathlib import Path

import httpx
import trio

from tests.lab.program import Program
from tests.lab.requirements import require_program
from tests.lab.waiting import eventually
from trio_rtc import SessionDescription

PORT = 8088
MODULES = {
    "plugins": ("echotest", "videoroom", "audiobridge", "textroom"),
    "transports": ("http",),
    "events": (),
    "loggers": (),
}


def _configure(folder, ice_lite):
    general = "".join(f'{kind}_folder = "{folder / kind}"; ' for kind in MODULES)
    general += "session_timeout = 0;"
    files = {f"janus.plugin.{name}": "general: { }" for name in MODULES["plugins"]}
    files["janus"] = f"general: {{ {general} }} nat: {{ ice_lite = {str(ice_lite).lower()}; }}"
    files["janus.transport.http"] = f'general: {{ http = true; port = {PORT}; ip = "127.0.0.1"; }}'
    for name, text in files.items():
        (folder / f"{name}.jcfg").write_text(text)
    for kind, names in MODULES.items():
        (folder / kind).mkdir()
        for name in names:
            (library,) = Path("/usr/lib").glob(f"*/janus/{kind}/libjanus_{name}.so")
            (folder / kind / library.name).symlink_to(library)


async def _post(http, path, **body):
    reply = (await http.post(f"/janus{path}", json={"transaction": "t", **body})).json()
    assert reply["janus"] != "error", reply
    return reply


class Handle:
    """One plugin in a session of its own, which can hold one peer connection."""

    def __init__(self, http, session, handle):
        self._http, self._session, self._path = http, session, f"{session}/{handle}"

    async def event(self, kind):
        with trio.fail_after(30):
            while True:
                event = (await self._http.get(f"/janus{self._session}")).json()
                if event["janus"] == kind:
                    return event

    async def ask(self, body, **rest):
        reply = await _post(self._http, self._path, janus="message", body=body, **rest)
        if "plugindata" not in reply:
            reply = await self.event("event")
        assert "error" not in reply["plugindata"]["data"], reply
        return reply

    async def hang_up(self):
        await _post(self._http, self._path, janus="hangup")

    async def offer(self, pc, jsep=None, **body):
        """Sends our offer, and what `jsep` adds to it, with a request, and applies the answer."""
        reply = await self.ask(body, jsep=await _describe(pc) | (jsep or {}))
        pc.set_remote_description(SessionDescription("answer", reply["jsep"]["sdp"]))

    async def answer(self, pc, asking, **body):
        """Applies the offer that the request `asking` brings, and answers it with another."""
        pc.set_remote_description(
            SessionDescription("offer", (await self.ask(asking))["jsep"]["sdp"])
        )
        await self.ask(body, jsep=await _describe(pc))


async def _describe(pc):
    pc.set_local_description()
    description = await pc.wait_gathering_complete()
    return {"type": description.type, "sdp": description.sdp}


@contextlib.asynccontextmanager
async def open_janus(folder, *, ice_lite=False):
    """Yields a function that attaches to a plugin by its name. It has Janus's `pid`."""

    async def attach(plugin):
        session = f"/{(await _post(http, '', janus='create'))['data']['id']}"
        reply = await _post(http, session, janus="attach", plugin=f"janus.plugin.{plugin}")
        return Handle(http, session, reply["data"]["id"])

    async def is_serving():
        with contextlib.suppress(httpx.TransportError):
            return (await http.get("/janus/info")).is_success

    command = [require_program("janus"), "-F", folder]
    _configure(folder, ice_lite)
    with contextlib.closing(Program(command, folder / "log", cwd=folder)) as program:
        attach.pid = program.pid
        url = f"http://127.0.0.1:{PORT}"
        async with httpx.AsyncClient(base_url=url, timeout=40, trust_env=False) as http:
            await eventually(is_serving)
            yield attach
