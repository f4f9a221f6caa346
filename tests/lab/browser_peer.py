"""An `RTCPeerConnection` in a browser, with the same methods as `AiortcPeer`."""

import base64
import itertools

from trio_rtc import SessionDescription

_names = (f"peer{number}" for number in itertools.count())

_CREATE = """(name, configuration) => {
  const pc = window[name] = new RTCPeerConnection(configuration);
  pc.channels = new Map();
  pc.tracks = [];
  pc.watch = channel => {
    channel.binaryType = "arraybuffer";
    channel.inbox = [];
    channel.onmessage = ({data}) => channel.inbox.push(data);
    pc.channels.set(channel.label, channel);
  };
  pc.opened = label => until(() => {
    const channel = pc.channels.get(label);
    return channel && channel.readyState != "connecting" && channel;
  });
  pc.addEventListener("datachannel", ({channel}) => pc.watch(channel));
  pc.addEventListener("track", ({track}) => pc.tracks.push(track));
  pc.describe = async () => {
    await pc.setLocalDescription();
    await until(() => pc.iceGatheringState == "complete"
                      && /a=candidate/.test(pc.localDescription.sdp));
    return pc.localDescription.toJSON();
  };
}"""
_SEND = """async (pc, label, text, encoded) => {
  const bytes = () => Uint8Array.from(atob(encoded), c => c.charCodeAt(0));
  (await pc.opened(label)).send(text ?? bytes());
}"""
_RECEIVE = """async (pc, label) => {
  const {inbox} = await pc.opened(label);
  await until(() => inbox.length);
  const data = inbox.shift();
  if (typeof data == "string") return {text: data};
  return {bytes: btoa(Array.from(new Uint8Array(data), b => String.fromCharCode(b)).join(""))};
}"""
_DESCRIBE_CHANNEL = """async (pc, label) => {
  const {id, protocol, ordered, maxRetransmits, maxPacketLifeTime, readyState} =
    await pc.opened(label);
  return {id, protocol, ordered, maxRetransmits, maxPacketLifeTime, readyState};
}"""
_STATES = """pc => ({
  connection: pc.connectionState,
  signaling: pc.signalingState,
  dtls: (pc.sctp ?? pc.getReceivers()[0])?.transport?.state ?? null,
})"""


class BrowserPeer:
    def __init__(self, browser, name):
        self.browser, self.kind, self._name = browser, browser.kind, name

    @classmethod
    async def create(cls, browser, configuration=None):
        peer = cls(browser, next(_names))
        await browser.call(_CREATE, peer._name, configuration or {})
        return peer

    async def call(self, source, *args):
        """Run the JavaScript function `source(pc, ...args)`. `pc.tracks` lists received tracks."""
        return await self.browser.call(f"(...args) => ({source}\n)({self._name}, ...args)", *args)

    async def offer(self):
        return SessionDescription.from_dict(await self.call("pc => pc.describe()"))

    async def answer(self, offer):
        await self.accept(offer)
        return SessionDescription.from_dict(await self.call("pc => pc.describe()"))

    async def accept(self, description):
        await self.call("(pc, d) => pc.setRemoteDescription(d)", description.to_dict())

    async def create_channel(self, label, **options):
        """`options` are those of `RTCDataChannelInit`."""
        await self.call("(pc, ...args) => pc.watch(pc.createDataChannel(...args))", label, options)

    async def send(self, label, message):
        if isinstance(message, str):
            await self.call(_SEND, label, message, None)
        else:
            await self.call(_SEND, label, None, base64.b64encode(message).decode())

    async def receive(self, label):
        message = await self.call(_RECEIVE, label)
        return message["text"] if "text" in message else base64.b64decode(message["bytes"])

    async def channel(self, label):
        """The channel's W3C attributes, once it has opened."""
        return await self.call(_DESCRIBE_CHANNEL, label)

    async def close_channel(self, label):
        await self.call("(pc, label) => pc.channels.get(label).close()", label)

    async def states(self):
        return await self.call(_STATES)

    async def stats(self, kind):
        """The entries of `getStats()` that have this type, such as "inbound-rtp"."""
        source = (
            "async (pc, kind) => [...(await pc.getStats()).values()].filter(s => s.type == kind)"
        )
        return await self.call(source, kind)

    async def close(self):
        await self.call("pc => pc.close()")
