"""A relay: one publisher by WHIP at /whip, many viewers by WHEP at /whep, on one port.

Nothing is decoded. If the publisher sends simulcast, each viewer gets the layer that fits. A new
publisher replaces the old one, and the viewers stay connected.
"""

import argparse
import hmac
from itertools import chain

import serving
import trio
from notices import Notices

from trio_rtc import sfu
from trio_rtc.whip import HttpError, Request

OFF_AIR = "Nobody is publishing. The picture will start as soon as somebody does."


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
        self.viewers: dict[Notices, list[sfu.Subscription]] = {}
        self.publisher: trio.CancelScope | None = None

    def tell(self, *viewers: Notices) -> None:
        for viewer in viewers:
            viewer.say("" if self.publisher else OFF_AIR, live=self.publisher is not None)

    async def publish(self, request: Request) -> None:
        given = (request.token or "").encode()
        if self.token and not hmac.compare_digest(given, self.token.encode()):
            raise HttpError(401, "publishing needs the right token")
        check_one_of_each_kind(request)
        page = Notices(request)
        await request.accept()
        await page.wait_connected()
        if self.publisher is not None:
            self.publisher.cancel()
        turn = self.publisher = trio.CancelScope()
        self.tell(*self.viewers)
        page.say("You are on the air.")
        try:
            with turn:
                while True:
                    self.put_on_air(self.router.publish(await request.connection.accept_track()))
        finally:
            if self.publisher is turn:
                self.publisher = None
                self.tell(*self.viewers)
        await page.say_last("Somebody else is publishing now, in your place.")

    def put_on_air(self, publication: sfu.Publication) -> None:
        self.on_air[publication.kind].close()
        self.on_air[publication.kind] = publication
        for subscription in chain(*self.viewers.values()):
            if subscription.publication.kind == publication.kind:
                subscription.set_source(publication)

    async def view(self, request: Request) -> None:
        check_one_of_each_kind(request)  # or one viewer could ask for hundreds of copies
        transceivers = request.connection.transceivers
        for transceiver in transceivers:
            transceiver.set_direction("sendonly")
        page = Notices(request)
        await request.accept()
        own = [self.router.subscribe(self.on_air[each.kind], each.sender) for each in transceivers]
        self.viewers[page] = own
        try:
            await page.wait_connected()
            self.tell(page)
            await request.connection.wait_ended()
        finally:
            del self.viewers[page]


async def main(args: argparse.Namespace) -> None:
    async with sfu.open_router() as router:
        relay = Relay(router, args.token)
        handlers = {"/whip": relay.publish, "/whep": relay.view}
        await serving.serve(args, "broadcast.html", handlers, one_port=True)


if __name__ == "__main__":
    parser = serving.parser(__doc__)
    parser.add_argument("--token", help="the bearer token that a publisher needs")
    trio.run(main, parser.parse_args())
