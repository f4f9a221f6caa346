"""Serve a page that echoes camera, microphone and chat.

``POST /offer`` takes and returns a JSON description, as the webrtc-interop echo tests expect.
"""

import argparse
import signal
import sys
from functools import partial

import trio

from .. import DataChannel, Limits, PeerConnection, RemoteTrack, RtcError, open_peer_connection
from ..whip import Request, open_endpoint

# Anyone may connect. Channels are few because each one's task holds a message while it waits.
LIMITS = Limits(max_memory=8 << 20, max_transceivers=8, max_data_channels=8)
MAX_CONNECTIONS = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (%(default)s)"
    )
    parser.add_argument(
        "--port", type=int, default=8080, help="the port (%(default)s); 0 picks one"
    )


async def run(args: argparse.Namespace) -> int:
    try:
        from .echo_server import serve
    except ModuleNotFoundError:
        print("trio-rtc echo needs the extra 'web': pip install 'trio-rtc[web]'", file=sys.stderr)
        return 1
    try:
        listeners = await trio.open_tcp_listeners(args.port, host=args.host)
    except (OSError, OverflowError) as error:
        print(f"Can't listen on {args.host} port {args.port}: {error}", file=sys.stderr)
        return 1
    host = f"[{args.host}]" if ":" in args.host else args.host
    url = f"http://{host}:{listeners[0].socket.getsockname()[1]}/"
    opener = partial(open_peer_connection, limits=LIMITS)
    opening = open_endpoint(_echo, open_connection=opener, max_connections=MAX_CONNECTIONS)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with opening as endpoint, trio.open_nursery() as nursery:
            await nursery.start(serve, listeners, endpoint)
            print(f"Open {url} and press Ctrl-C to stop", flush=True)
            await anext(signals)
            nursery.cancel_scope.cancel()
    return 0


async def _echo(request: Request) -> None:
    connection = request.connection
    for transceiver in connection.transceivers:
        transceiver.set_direction("sendrecv")
    await request.accept(partial=True)
    await connection.wait_connected()
    print("A peer connected", flush=True)
    try:
        async with trio.open_nursery() as nursery:
            for transceiver in connection.transceivers:
                if (track := transceiver.remote_track) is not None:
                    nursery.start_soon(_echo_packets, track)
                    nursery.start_soon(_pass_on_keyframe_requests, track)
            nursery.start_soon(_accept_channels, connection, nursery)
            await connection.wait_ended()
            nursery.cancel_scope.cancel()
    finally:
        received = connection.get_stats().ice.bytes_received
        print(f"A peer left after sending {received:,} bytes", flush=True)


async def _accept_channels(connection: PeerConnection, nursery: trio.Nursery) -> None:
    try:
        while True:
            nursery.start_soon(_echo_messages, await connection.accept_data_channel())
    except RtcError:
        pass  # Media can outlive the channels.


async def _echo_messages(channel: DataChannel) -> None:
    try:
        async for message in channel:
            await channel.send(message)
    except RtcError:
        channel.close()


async def _echo_packets(track: RemoteTrack) -> None:
    sender = track.transceiver.sender
    layer = track.rids[0] if track.rids else None
    async for packet in track.packets:
        if packet.rid == layer:
            sender.send_rtp(packet)


async def _pass_on_keyframe_requests(track: RemoteTrack) -> None:
    while True:
        await track.transceiver.sender.wait_keyframe_request()
        track.request_keyframe()
