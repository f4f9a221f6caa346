"""A video room. Browsers publish simulcast, and each gets the others at what its path allows."""

from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlsplit
from uuid import uuid4

import serving
import trio
from options import LIMITS
from starlette.websockets import WebSocket, WebSocketDisconnect

import trio_rtc
from trio_rtc import PeerConnection, RtpTransceiver, open_peer_connection, sfu

MAX_PEOPLE, MAX_NAME, CONNECT_TIME = 9, 30, 30
CODECS = [c for c in trio_rtc.DEFAULT_CODECS if c.mime_type in ("audio/opus", "video/VP8")]
BAD_MESSAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError)


@dataclass
class Person:
    name: str
    id: str = field(default_factory=lambda: uuid4().hex)
    state: dict[str, bool] = field(default_factory=dict)  # "audio", "video" and "speaking"
    tracks: list[sfu.Publication] = field(default_factory=list)
    tile_size: int | None = None  # the most pixels each way that their screen has a use for


people: list[Person] = []


async def show_room(router: sfu.Router, me: Person, pc: PeerConnection, socket: WebSocket) -> None:
    """Each person has this task, so one who is slow or broken holds up nobody else."""
    with trio.fail_after(CONNECT_TIME):
        me.tracks = [router.publish(await pc.accept_track()) for _ in ("audio", "video")]
        await pc.wait_connected()
    shown: dict[sfu.Publication, tuple[RtpTransceiver, sfu.Subscription]] = {}
    told = None
    while True:
        others = {track: who for who in people if who is not me for track in who.tracks}
        for track in shown.keys() - others.keys():
            shown.pop(track)[0].stop()  # A later transceiver takes over its section.
        for track, who in others.items():
            if track not in shown:
                new = pc.add_transceiver(track.kind, direction="sendonly", stream_ids=[who.id])
                shown[track] = new, router.subscribe(track, new.sender)
            _, subscription = shown[track]
            subscription.set_paused(not who.state.get(track.kind))
            subscription.set_max_size(width=me.tile_size, height=me.tile_size)
        cards = [{"id": who.id, "name": who.name, **who.state} for who in people]
        if cards != told:
            await socket.send_json({"you": me.id, "people": cards})
            told = cards
        await trio.sleep(0.1)


async def visit(router: sfu.Router, socket: WebSocket) -> None:
    async def receive() -> object:
        while "tile" in (message := await socket.receive_json()):  # The rest is for `negotiate`.
            me.state.update(audio=bool(message["audio"]), video=bool(message["video"]))
            me.tile_size = int(message["tile"])
        return message

    origin = socket.headers.get("origin")
    if origin is not None and urlsplit(origin).netloc != socket.headers.get("host"):
        return await socket.close()  # Another site's page must not listen in.
    await socket.accept()
    if len(people) >= MAX_PEOPLE:
        return await socket.close(4000, "The room is full. Try again when somebody has left.")
    me = Person(socket.query_params.get("name", "").strip()[:MAX_NAME] or "Guest")
    people.append(me)
    try:
        connection = open_peer_connection(codecs=CODECS, limits=LIMITS)
        async with connection as pc, trio.open_nursery() as nursery:
            nursery.start_soon(show_room, router, me, pc, socket)
            await trio_rtc.negotiate(pc, socket.send_json, receive, polite=True)
            nursery.cancel_scope.cancel()
    except* (WebSocketDisconnect, trio_rtc.RtcError, trio.TooSlowError, *BAD_MESSAGE):
        pass  # It ends this visit, and no other.
    finally:
        people.remove(me)


async def mark_speaker(router: sfu.Router) -> None:
    async for voice in router.watch_speaker():
        for person in people:
            person.state["speaking"] = voice in person.tracks


async def main() -> None:
    args = serving.parser(__doc__).parse_args()
    async with sfu.open_router() as router:
        sockets, beside = {"/room": partial(visit, router)}, partial(mark_speaker, router)
        await serving.serve(args, "room.html", {}, sockets=sockets, beside=beside)


if __name__ == "__main__":
    trio.run(main)
