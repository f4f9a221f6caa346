"""An aiortc connection on an asyncio thread, with the same methods as `BrowserPeer`."""

import asyncio
import contextlib
import inspect
import threading

import aiortc
import trio

from trio_rtc import SessionDescription

from .namespace import check_isolated
from .waiting import eventually

_CHANNEL_ATTRIBUTES = ("id", "protocol", "ordered", "maxRetransmits", "maxPacketLifeTime")


class AiortcPeer:
    """`tracks` lists the tracks it has received. Touch aiortc's objects only inside `call`."""

    kind = "aiortc"

    def __init__(self):
        check_isolated()
        self.tracks = []
        self._channels, self._inboxes = {}, {}
        self._pc = None
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        threading.Thread(target=self._run, daemon=True).start()

    @classmethod
    async def create(cls):
        peer = cls()
        await peer.call(lambda _: peer._open())
        return peer

    async def call(self, function, *args):
        """Run `function(pc, *args)`, plain or async, in aiortc's thread."""

        async def run():
            result = function(self._pc, *args)
            return await result if inspect.isawaitable(result) else result

        def wake(_):
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        future.add_done_callback(wake)
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()

    async def offer(self):
        return await self._describe(lambda pc: pc.createOffer())

    async def answer(self, offer):
        await self.accept(offer)
        return await self._describe(lambda pc: pc.createAnswer())

    async def accept(self, description):
        theirs = aiortc.RTCSessionDescription(description.sdp, description.type)
        await self.call(lambda pc: pc.setRemoteDescription(theirs))

    async def create_channel(self, label, **options):
        """`options` are those of `RTCDataChannelInit`."""
        await self.call(lambda pc: self._watch(pc.createDataChannel(label, **options)))

    async def send(self, label, message):
        channel = await self._opened(label)
        await self.call(lambda _: channel.send(message))

    async def receive(self, label):
        await self._opened(label)
        return await self.call(lambda _: self._inboxes[label].get())

    async def channel(self, label):
        """The channel's W3C attributes, once it has opened."""
        channel = await self._opened(label)
        return {name: getattr(channel, name) for name in (*_CHANNEL_ATTRIBUTES, "readyState")}

    async def close_channel(self, label):
        await self.call(lambda _: self._channels[label].close())

    async def states(self):
        def read(pc):
            user = pc.sctp or next(iter(pc.getReceivers()), None)
            dtls = user and user.transport.state
            return {"connection": pc.connectionState, "signaling": pc.signalingState, "dtls": dtls}

        return await self.call(read)

    async def stats(self, kind):
        """The entries of `getStats()` that have this type, such as "inbound-rtp"."""
        report = await self.call(lambda pc: pc.getStats())
        return [vars(entry) for entry in report.values() if entry.type == kind]

    async def close(self):
        await self.call(lambda pc: pc.close())

    async def aclose(self):
        """Close the connection and end the thread."""
        with trio.move_on_after(10, shield=True):
            await self.close()
        self._loop.call_soon_threadsafe(self._stopping.set)

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())

    def _open(self):
        # The default would be a public STUN server.
        self._pc = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
        self._pc.on("datachannel", self._watch)
        self._pc.on("track", self.tracks.append)

    def _watch(self, channel):
        inbox = self._inboxes[channel.label] = asyncio.Queue()
        channel.on("message", inbox.put_nowait)
        self._channels[channel.label] = channel

    async def _opened(self, label):
        return await eventually(
            lambda: self._channels.get(label),
            lambda channel: channel and channel.readyState != "connecting",
        )

    async def _describe(self, create):
        async def describe(pc):
            await pc.setLocalDescription(await create(pc))
            return SessionDescription(pc.localDescription.type, pc.localDescription.sdp)

        return await self.call(describe)
