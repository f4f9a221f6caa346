"""One client's call, from its first offer to its end. It knows nothing of pipelines.

The client always offers: a microphone, a camera and perhaps a screen, in that order, and one data
channel. To reconnect, it offers again from a new RTCPeerConnection. Our `PeerConnection` takes that
as its next session, so the senders and their encoders carry on, and only the tracks and the channel
are new.

The stock client plays a track only if it is announced after the old connection has been closed, as
it forgets tracks by name, and before its first packet, as it waits for "unmute". So the answer to a
reconnection has none of our tracks. We ask for another offer, and send a moment after that answer.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any
from uuid import uuid4

from trio_rtc import aio

from .messages import Messages

MICROPHONE, CAMERA, SCREEN = SOURCES = ("microphone", "camera", "screenVideo")

GATHERING_TIME = 3.0  # The answer is the only way to send candidates, but it can't wait for ever.
PARTING_TIME = 3.0  # for the last messages, in either direction
RESUMING_TIME = 0.5  # for a client that is reconnecting to apply an answer
RESUMING_TRIES = 20


class Call:
    """What a bot is given, in place of Pipecat's ``SmallWebRTCConnection``.

    Attributes:
        pc_id: The call's name. It is also the client's key to it, so it can't be guessed.
        body: The client's ``requestData``, or else the ``body`` that it sent to ``/start``.
        session_id: What ``/start`` returned, if the client began there.
        connection: The `PeerConnection`, for such things as ``get_stats()``.
        senders: Our sender of each kind that the client's first offer would receive.
        client_left: Whether it was the client or the network that ended the call.
    """

    def __init__(self, connection: aio.PeerConnection, body: Any, session_id: str | None) -> None:
        self.pc_id = uuid4().hex
        self.body = body
        self.session_id = session_id
        self.connection = connection
        self.senders: dict[aio.Kind, aio.RtpSender] = {}
        self.messages = Messages()
        self.client_left = False
        self._was_connected = False
        self._is_withholding = False  # our tracks, from a client that is reconnecting
        self._settled = asyncio.Event()  # It has connected, or never will.
        self._ending = asyncio.Event()
        self._ended = asyncio.Event()
        self._negotiation = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_over(self) -> bool:
        return self._ending.is_set()

    @property
    def is_under_way(self) -> bool:
        """Whether it has connected and is not over. The client may be out of reach just now."""
        return self._was_connected and not self.is_over

    def is_connected(self) -> bool:
        return not self.is_over and self.connection.connection_state == "connected"

    async def wait_connected(self) -> bool:
        """Wait for the first connection. False if the call ended without one."""
        await self._settled.wait()
        return self._was_connected

    def send_app_message(self, message: Any) -> None:
        """Send a value as JSON, now or when the channel opens."""
        if not self.is_over:
            self.messages.send(message)

    def ask_to_renegotiate(self) -> None:
        """Have the client make a new offer."""
        self.messages.signal("renegotiate")

    def hang_up(self) -> None:
        """Have the queued messages sent, then word that the bot has left, and then close."""
        self._ending.set()

    async def disconnect(self) -> None:
        """`hang_up`, and wait until that is done."""
        self.hang_up()
        await self._ended.wait()

    async def answer(
        self, offer: aio.SessionDescription, *, reconnects: bool = False
    ) -> aio.SessionDescription:
        """Answer the first offer or a later one. One that is refused has changed nothing."""
        connection = self.connection
        async with self._negotiation:
            is_first = connection.remote_description is None
            connection.set_remote_description(offer)
            if is_first:  # The bot has yet to say what it sends, so be ready for both.
                kinds = {each.kind for each in connection.transceivers}
                self.senders = {kind: connection.add_track(kind) for kind in kinds}
            resumes, self._is_withholding = self._is_withholding, reconnects
            for sender in self.senders.values():
                if sender.transceiver.direction != "stopped":
                    sender.transceiver.set_direction("recvonly" if reconnects else "sendrecv")
            if resumes and not reconnects:
                self.start_task(self._apply_later(answer := connection.create_answer()))
                return answer
            answer = connection.set_local_description()
            if is_first:
                self.senders = {k: each for k, each in self.senders.items() if _may_send(each)}
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHERING_TIME):
                    await connection.wait_gathering_complete()
            return connection.local_description or answer

    def source_of(self, track: aio.RemoteTrack) -> str | None:
        """Pipecat's name for a track, which only its place in the offer tells."""
        mids = [each.mid for each in self.connection.transceivers if each.kind == track.kind]
        names = [MICROPHONE] if track.kind == "audio" else [CAMERA, SCREEN]
        return dict(zip(mids, names, strict=False)).get(track.transceiver.mid)

    def is_sending(self, source: str) -> bool:
        """Whether the client has this source, and has not turned it off."""
        tracks = (each.remote_track for each in self.connection.transceivers)
        return (
            not self.is_over
            and SOURCES.index(source) not in self.messages.turned_off
            and any(track and self.source_of(track) == source for track in tracks)
        )

    async def for_each_session(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run ``work`` once connected, and again after each reconnection.

        It should last as long as the session, and may end by raising an `RtcError`.
        """
        served = None
        async for state in self.connection.watch_state():
            if state.session != served and state.connection_state == "connected":
                served = state.session
                with suppress(aio.RtcError):
                    await work()
            if self._has_no_session():
                return

    def start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that `run` will wait for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def run(
        self, bot: Callable[["Call"], Awaitable[object]], connect_time: float, reconnect_time: float
    ) -> None:
        """Run the bot and keep the connection. When this ends, so has all that they started."""
        self.start_task(self._keep(connect_time, reconnect_time))
        try:
            await bot(self)
        finally:
            try:
                await self.disconnect()
            finally:
                while self._tasks:
                    await asyncio.gather(*self._tasks, return_exceptions=True)
                    await asyncio.sleep(0)  # for the callbacks that empty the set

    async def _keep(self, connect_time: float, reconnect_time: float) -> None:
        talking = self.start_task(self.for_each_session(self._talk))
        watching = self.start_task(self._watch(connect_time, reconnect_time))
        try:
            await self._ending.wait()
            watching.cancel()
            async with asyncio.timeout(PARTING_TIME):
                if self.connection.dtls_state == "closed":
                    await talking  # The client's last messages may be unread.
                elif self.connection.connection_state == "connected" and not self.client_left:
                    self.messages.signal("peerLeft")
                    await self.messages.flush()
                    await self.connection.aclose()
        except TimeoutError:
            pass
        finally:
            talking.cancel()
            watching.cancel()
            self.messages.end()
            for event in (self._settled, self._ending, self._ended):
                event.set()
            self.connection.close()
            await self.connection.aclose()

    async def _apply_later(self, answer: aio.SessionDescription) -> None:
        async with self._negotiation:
            await asyncio.sleep(RESUMING_TIME)
            with suppress(aio.RtcError):  # The call has ended, or a later offer got in first.
                self.connection.set_local_description(answer)

    def _has_no_session(self) -> bool:
        """This asks afresh: `watch_state` also reports the instant between two sessions."""
        return self.connection.dtls_state in ("closed", "failed")

    async def _talk(self) -> None:
        channel = await self.connection.accept_data_channel()
        asking = self.start_task(self._ask_to_resume())
        try:
            await self.messages.exchange(channel)
        finally:
            asking.cancel()

    async def _ask_to_resume(self) -> None:
        """The client ignores the request while it is still busy with the last answer."""
        for _ in range(RESUMING_TRIES):
            await asyncio.sleep(RESUMING_TIME)
            if not self._is_withholding:
                return
            self.ask_to_renegotiate()

    async def _watch(self, connect_time: float, reconnect_time: float) -> None:
        """End the call when the client closes, or has been out of reach for too long.

        The client's pings are not the measure, as they stop whenever its page's script does.
        """
        now = asyncio.get_running_loop().time
        generation = None
        with suppress(TimeoutError):
            async with asyncio.timeout(connect_time) as patience:
                async for state in self.connection.watch_state():
                    if self._has_no_session():
                        break
                    if state.connection_state == "connected":
                        generation, self._was_connected = state.ice_generation, True
                        self._settled.set()
                        patience.reschedule(None)
                    elif self._was_connected and state.ice_generation != generation:
                        generation = state.ice_generation  # It has offered to reconnect.
                        patience.reschedule(now() + connect_time)
                    elif patience.when() is None:
                        patience.reschedule(now() + reconnect_time)
        self.client_left = not self.is_over
        self._ending.set()


def _may_send(sender: aio.RtpSender) -> bool:
    return sender.transceiver.current_direction in ("sendrecv", "sendonly")
