"""Offer and answer between one of our connections and a `BrowserPeer` or an `AiortcPeer`."""


async def negotiate(pc, peer, *, we_offer):
    """One round, with the candidates inside the descriptions."""
    if we_offer:
        pc.set_local_description()
        pc.set_remote_description(await peer.answer(await pc.wait_gathering_complete()))
    else:
        pc.set_remote_description(await peer.offer())
        pc.set_local_description()
        await peer.accept(await pc.wait_gathering_complete())


async def connect(pc, peer, *, we_offer):
    """One round, returning when our side is connected."""
    await negotiate(pc, peer, we_offer=we_offer)
    await pc.wait_connected()
