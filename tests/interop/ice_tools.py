"""A negotiated channel, to show that a path to another implementation works."""


async def assert_echo(channel, peer):
    await channel.send("ping")
    assert await peer.receive(channel.label) == "ping"
    await peer.send(channel.label, "pong")
    assert await channel.receive() == "pong"


async def open_channel(pc, peer):
    await peer.create_channel("test", negotiated=True, id=0)
    return pc.create_data_channel("test", negotiated_id=0)
