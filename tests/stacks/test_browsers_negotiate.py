"""`negotiate` against browsers: with examples/pages/negotiate.js, and with the W3C's pattern."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

import trio_rtc
from tests.interop.web import EXAMPLES
from tests.lab.waiting import eventually
from tests.lab.wire import kind_of

pytestmark = [
    pytest.mark.parametrize("kind", ["chromium", "firefox"]),
    pytest.mark.parametrize("polite", [False, True], ids=["we-impolite", "we-polite"]),
]

OURS = (EXAMPLES / "pages" / "negotiate.js").read_text()
# The pattern as the specification has it, which knows nothing of lost or repeated messages.
PLAIN = """export function negotiate(pc, send, {polite}) {
  let offering = false, ignoring = false, accepting = false;
  pc.onicecandidate = event => send({candidate: event.candidate});
  pc.onnegotiationneeded = async () => {
    offering = true;
    await pc.setLocalDescription();
    send({description: pc.localDescription});
    offering = false;
  };
  async function receive({description, candidate}) {
    if (candidate) await pc.addIceCandidate(candidate).catch(e => ignoring || console.error(e));
    if (!description) return;
    const free = !offering && (accepting || pc.signalingState == "stable");
    if ((ignoring = description.type == "offer" && !free && !polite)) return;
    accepting = description.type == "answer";
    await pc.setRemoteDescription(description);
    accepting = false;
    if (description.type != "offer") return;
    await pc.setLocalDescription();
    send({description: pc.localDescription});
  }
  return message => receive(message).catch(console.error);
}"""
START = """async (pc, source, polite) => {
  const url = URL.createObjectURL(new Blob([source], {type: "text/javascript"}));
  const {negotiate} = (pc.module ??= await import(url));
  pc.errors ??= [];
  console.error = error => pc.errors.push(`${error}`);
  const outbox = pc.outbox = [];
  pc.offers = 0;
  function send(message) {
    pc.offers += message.description?.type == "offer";
    outbox.push(JSON.stringify(message));
  }
  pc.deliver = negotiate(pc, send, {polite});
}"""
TAKE = """async pc => {
  const outbox = pc.outbox;
  await until(() => outbox.length || outbox != pc.outbox || pc.signalingState == "closed");
  return outbox.splice(0).map(each => JSON.parse(each));
}"""
ADD_AUDIO = """async pc => {
  const [track] = (await navigator.mediaDevices.getUserMedia({audio: true})).getTracks();
  pc.addTransceiver(track, {direction: "sendonly"});
}"""
PACKETS = """async pc => [...(await pc.getStats()).values()]
  .filter(each => each.type == "inbound-rtp" && each.packetsReceived).length"""


class Channel:
    """Messages wait while `open` is unset, and are lost in the directions named in `losing`."""

    def __init__(self, peer):
        self.peer, self.open, self.losing = peer, trio.Event(), set()
        self.sent, self._inbox = [], []

    async def send(self, message):
        await self.open.wait()
        self.sent.append(kind_of(message))
        if "ours" not in self.losing:
            await self.peer.call("(pc, message) => { pc.deliver(message) }", message)

    async def receive(self):
        while not self._inbox:
            messages = await self.peer.call(TAKE)
            self._inbox += [] if "theirs" in self.losing else messages
        await self.open.wait()
        return self._inbox.pop(0)


@asynccontextmanager
async def signalling(pc, peer, polite, source=OURS):
    channel = Channel(peer)
    await peer.call(START, source, not polite)
    with trio.move_on_after(15) as deadline:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                partial(trio_rtc.negotiate, pc, channel.send, channel.receive, polite=polite)
            )
            yield channel
            nursery.cancel_scope.cancel()
    assert await peer.call("pc => pc.errors") == []
    assert not deadline.cancelled_caught


async def wait_for_offer(peer):
    await peer.call("pc => until(() => pc.offers)")


async def assert_audio_flows(pc, peer, senders):
    """The browser's newest track reaches us, and all of ours reach it."""
    assert (await (await pc.accept_track()).packets.receive()).payload
    for sender in senders:
        await sender.wait_ready()
    clock = iter(range(0, 2**31, 960))

    async def heard():
        timestamp = next(clock)
        for sender in senders:
            sender.send_frame(trio_rtc.EncodedFrame(data=b"\xf8\xff\xfe", timestamp=timestamp))
        return await peer.call(PACKETS) == len(senders)

    await eventually(heard)


async def assert_settled(pc, peer):
    async def agreed():
        theirs = await peer.call("pc => pc.signalingState == 'stable' && pc.remoteDescription?.sdp")
        ours = pc.signaling_state == "stable" and pc.local_description
        return theirs and ours and ufrag(theirs) == ufrag(ours.sdp)

    await eventually(agreed)
    await pc.wait_connected()
    channel = pc.create_data_channel(label := f"at {trio.current_time()}")
    await peer.send(label, "ping")
    assert await channel.receive() == "ping"


def ufrag(sdp):
    return sdp.partition("a=ice-ufrag:")[2].split()[0]


@pytest.mark.parametrize("source", [OURS, PLAIN], ids=["module", "plain"])
async def test_glare_at_the_start_and_with_a_restart_on_each_side(open_peer, kind, polite, source):
    peer, senders = await open_peer(kind), []
    async with (
        trio_rtc.open_peer_connection() as pc,
        signalling(pc, peer, polite, source) as channel,
    ):
        pc.create_data_channel("ours")
        # Chromium can't give up its first media section, nor with the plain pattern its data
        # section, as docs/signalling.md warns. So those are kept out of its colliding offer.
        fragile = kind == "chromium" and not polite
        data_may_collide = not fragile or source == OURS
        if data_may_collide:
            await peer.create_channel("theirs")
        if fragile:
            if data_may_collide:
                await wait_for_offer(peer)
            first_media = pc.add_transceiver("audio", direction="inactive")
            channel.open.set()
            await eventually(lambda: first_media.current_direction)
            await assert_settled(pc, peer)
            channel.open = trio.Event()
            await peer.call("pc => { pc.offers = 0 }")
        if not data_may_collide:
            await peer.create_channel("theirs")
        for restart in (False, True):
            senders.append(pc.add_transceiver("audio", direction="sendonly").sender)
            if restart:
                before = ufrag(pc.remote_description.sdp)
                channel.open = trio.Event()
                pc.restart_ice()
                await peer.call("pc => { pc.offers = 0; pc.restartIce() }")
            await peer.call(ADD_AUDIO)
            await wait_for_offer(peer)
            assert pc.signaling_state == "have-local-offer"
            channel.open.set()
            await assert_audio_flows(pc, peer, senders)
            await assert_settled(pc, peer)
        assert ufrag(pc.remote_description.sdp) != before
        await peer.channel("ours")
        assert (await pc.accept_data_channel()).label == "theirs"


@pytest.mark.parametrize("lost", ["ours", "theirs"])
async def test_a_new_channel_makes_up_for_what_the_old_one_lost(open_peer, kind, polite, lost):
    """First the browser's offer or our answer is lost, and then our offer or its answer."""
    peer = await open_peer(kind)
    await peer.create_channel("made before the module was called")
    await peer.call(ADD_AUDIO)
    async with trio_rtc.open_peer_connection() as pc:
        async with signalling(pc, peer, polite) as channel:
            channel.losing.add(lost)
            channel.open.set()
            await wait_for_offer(peer)
            await eventually(lambda: lost == "theirs" or "answer" in channel.sent)
        async with signalling(pc, peer, polite) as channel:
            channel.open.set()
            await assert_settled(pc, peer)
            channel.losing.add(lost)
            sender = pc.add_transceiver("audio", direction="sendonly").sender
            pc.restart_ice()
            await eventually(lambda: "offer" in channel.sent)
            if lost == "theirs":
                await peer.call(
                    "pc => until(() => pc.tracks.length && pc.signalingState == 'stable')"
                )
        async with signalling(pc, peer, polite) as channel:
            channel.open.set()
            await assert_audio_flows(pc, peer, [sender])
            await assert_settled(pc, peer)


async def test_both_sides_begin_with_video_and_a_channel(open_peer, kind, polite):
    peer = await open_peer(kind)
    await peer.call("pc => { pc.addTransceiver('video') }")
    await peer.create_channel("theirs")
    async with trio_rtc.open_peer_connection() as pc:
        sender = pc.add_transceiver("video", direction="sendonly").sender
        pc.create_data_channel("ours")
        async with signalling(pc, peer, polite) as channel:
            channel.open.set()
            await sender.wait_ready()
            assert (await pc.accept_track()).kind == "video"
            await assert_settled(pc, peer)
            assert (await peer.channel("ours"))["readyState"] == "open"
