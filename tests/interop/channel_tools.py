"""Open a data channel to another implementation, and check that it works."""

from tests.lab.signalling import connect

BROWSERS = ("chromium", "firefox")
KINDS = (*BROWSERS, "aiortc")


async def open_channel(pc, peer, *, we_offer, label="chat"):
    """Connect, with one channel that the offerer made."""
    if we_offer:
        channel = pc.create_data_channel(label)
        await connect(pc, peer, we_offer=True)
        return channel
    await peer.create_channel(label)
    await connect(pc, peer, we_offer=False)
    return await pc.accept_data_channel()


async def check_echo(channel, peer, messages=("ping",)):
    for message in messages:
        await channel.send(message)
        assert await peer.receive(channel.label) == message
        await peer.send(channel.label, message)
        assert await channel.receive() == message
