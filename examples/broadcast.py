"""A relay: one publisher by WHIP at /whip, many viewers by WHEP at /whep, on one port.

Nothing is decoded. If the publisher sends simulcast, each viewer gets the layer that fits. A new
publisher replaces the old one, and the viewers stay connected.
"""

import argparse
import hmac

import serving
import trio

from trio_rtc import sfu
from trio_rtc.whip import HttpError, Request


def check_one_of_each_kind(request: Request) -> None:
    kinds = [transceiver.kind for transceiver in request.connection.transceivers]
    if len(kinds) > len(set(kinds)):
        raise HttpError(422, "offer at most one audio and one video section")


class Relay:
    def __init__(self, router: sfu.Router, token: str | None) -> None:
        self.router = router
        self.token = token
        # Until there is a publisher, viewers watch sources that send nothing.
        self.on_air = {kind: router.add_source(kind)[1] for kind in ("audio", "video")}
        self.subscriptions: set[sfu.Subscription] = set()
        self.publisher = trio.CancelScope()

    async def publish(self, request: Request) -> None:
        given = (request.token or "").encode()
        if self.token and not hmac.compare_digest(given, self.token.encode()):
            raise HttpError(401, "publishing needs the right token")
        check_one_of_each_kind(request)
        await request.accept()
        await request.connection.wait_connected()
        self.publisher.cancel()
        with trio.CancelScope() as self.publisher:
            while True:
                publication = self.router.publish(await request.connection.accept_track())
                self.on_air[publication.kind].close()
                self.on_air[publication.kind] = publication
                for subscription in self.subscriptions:
                    if subscription.publication.kind == publication.kind:
                        subscription.set_source(publication)

    async def view(self, request: Request) -> None:
        check_one_of_each_kind(request)  # or one viewer could ask for hundreds of copies
        transceivers = request.connection.transceivers
        for transceiver in transceivers:
            transceiver.set_direction("sendonly")
        await request.accept()
        own = {self.router.subscribe(self.on_air[each.kind], each.sender) for each in transceivers}
        self.subscriptions |= own
        try:
            await request.connection.wait_ended()
        finally:
            self.subscriptions -= own


async def main(args: argparse.Namespace) -> None:
    async with sfu.open_router() as router:
        relay = Relay(router, args.token)
        handlers = {"/whip": relay.publish, "/whep": relay.view}
        await serving.serve(args, "broadcast.html", handlers, one_port=True)


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("--token", help="the bearer token that a publisher needs")
    trio.run(main, parser.parse_args())
