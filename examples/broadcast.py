"""A relay: one publisher by WHIP at /whip, many viewers by WHEP at /whep, on one port.

Packets are forwarded as they come, with no decoding. A new publisher replaces the old one, and the
viewers stay connected.
"""

import hmac

import serving
import trio

from trio_rtc import RemoteTrack, RtpSender
from trio_rtc.whip import HttpError, Request


def check_one_of_each_kind(request: Request) -> None:
    kinds = [transceiver.kind for transceiver in request.connection.transceivers]
    if len(kinds) > len(set(kinds)):
        raise HttpError(422, "offer at most one audio and one video section")


class Relay:
    def __init__(self, token: str | None) -> None:
        self.token = token
        self.viewers: dict[str, set[RtpSender]] = {"audio": set(), "video": set()}
        self.video: RemoteTrack | None = None
        self.publisher = trio.CancelScope()

    async def publish(self, request: Request) -> None:
        given = (request.token or "").encode()
        if self.token and not hmac.compare_digest(given, self.token.encode()):
            raise HttpError(401, "publishing needs the right token")
        check_one_of_each_kind(request)
        await request.accept()
        await request.connection.wait_connected()
        self.publisher.cancel()
        async with trio.open_nursery() as nursery:
            self.publisher = nursery.cancel_scope
            while True:
                nursery.start_soon(self.forward, await request.connection.accept_track())

    async def forward(self, track: RemoteTrack) -> None:
        if track.kind == "video":
            self.video = track
        layer = track.rids[0] if track.rids else None  # of simulcast
        async for packet in track.packets:
            if packet.rid == layer:
                for sender in self.viewers[track.kind]:
                    sender.send_rtp(packet)

    async def view(self, request: Request) -> None:
        check_one_of_each_kind(request)  # or one viewer could ask for hundreds of copies
        for transceiver in request.connection.transceivers:
            transceiver.set_direction("sendonly")
        await request.accept()
        async with trio.open_nursery() as nursery:
            for transceiver in request.connection.transceivers:
                nursery.start_soon(self.feed, transceiver.sender)

    async def feed(self, sender: RtpSender) -> None:
        await sender.wait_ready()
        kind = sender.transceiver.kind
        self.viewers[kind].add(sender)
        try:
            while True:
                # A picture starts with a keyframe, so ask for one on joining and on request.
                if kind == "video" and self.video is not None:
                    self.video.request_keyframe()
                await sender.wait_keyframe_request()
        finally:
            self.viewers[kind].remove(sender)


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("--token", help="the bearer token that a publisher needs")
    args = parser.parse_args()
    relay = Relay(args.token)
    handlers = {"/whip": relay.publish, "/whep": relay.view}
    serving.run(args, "broadcast.html", handlers, one_port=True)
