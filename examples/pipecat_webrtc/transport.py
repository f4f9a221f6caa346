"""The transport that a bot holds: its two processors, and its events."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from loguru import logger
from pipecat.frames.frames import (
    ClientConnectedFrame,
    InputTransportMessageFrame,
    OutputAudioRawFrame,
    OutputImageRawFrame,
    SpriteFrame,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.base_transport import BaseTransport, TransportParams

from .call import CAMERA, MICROPHONE, Call
from .input import Input
from .output import Output

EVENTS = ("on_client_connected", "on_client_disconnected", "on_app_message")
MAX_MESSAGE_HANDLERS = 100  # running at once. Further messages wait.


class TrioRtcTransport(BaseTransport):
    """Takes the place of ``SmallWebRTCTransport``. Each event's handlers run in tasks of their own.

    - ``on_client_connected(transport, call)``: once, when both the client and the pipeline are up.
    - ``on_app_message(transport, message, pc_id)``: for each JSON object, those of RTVI included.
    - ``on_client_disconnected(transport, call)``: once, after the last message, if the client
      closed, vanished, never connected or was disconnected. The pipeline's own end doesn't call it.
    """

    def __init__(
        self,
        webrtc_connection: Call,
        params: TransportParams,
        input_name: str | None = None,
        output_name: str | None = None,
    ) -> None:
        super().__init__(input_name=input_name, output_name=output_name)
        if not {params.audio_in_channels, params.audio_out_channels} <= {1, 2}:
            raise ValueError("WebRTC audio has 1 or 2 channels")
        self._call = call = webrtc_connection
        self._source = Input(call, params, self._join, self._leave, input_name)
        self._sink = Output(call, params, self._join, self._leave, output_name)
        self._running: set[FrameProcessor] = set()
        self._handlers: dict[str, list[Callable[..., object]]] = {name: [] for name in EVENTS}
        self._message_handlers = asyncio.Semaphore(MAX_MESSAGE_HANDLERS)
        self._reporting: asyncio.Task[None] | None = None

    def input(self) -> Input:
        return self._source

    def output(self) -> Output:
        return self._sink

    def get_client_id(self, client: Call) -> str:
        return client.pc_id

    def add_event_handler(self, event_name: str, handler: Callable[..., object]) -> None:
        if event_name in self._handlers:
            self._handlers[event_name].append(handler)
        else:  # A bot that is written for several transports names the events of them all.
            logger.warning("{} has no event {}", self, event_name)

    def remove_event_handler(self, event_name: str, handler: Callable[..., object]) -> None:
        if handler in self._handlers.get(event_name, ()):
            self._handlers[event_name].remove(handler)

    async def capture_participant_video(
        self,
        participant_id: str,
        framerate: int | None = 30,
        video_source: str = CAMERA,
        *,
        on_request_only: bool = False,
    ) -> None:
        """Pass on so many pictures a second of ``"camera"`` or ``"screenVideo"``. None is all."""
        self._source.capture(video_source, 0 if on_request_only else framerate)

    async def capture_participant_audio(self, audio_source: str = MICROPHONE) -> None:
        """There is nothing to do: with ``audio_in_enabled`` the microphone is always passed on."""

    async def send_audio(self, frame: OutputAudioRawFrame) -> None:
        await self._sink.send_audio(frame)

    async def send_image(self, frame: OutputImageRawFrame | SpriteFrame) -> None:
        await self._sink.send_image(frame)

    def _join(self, processor: FrameProcessor) -> None:
        self._running.add(processor)
        self._reporting = self._reporting or self._call.start_task(self._report())

    async def _leave(self, processor: FrameProcessor) -> None:
        """The output ends the call: an EndFrame passes the input long before the last words."""
        self._running.discard(processor)
        if processor is self._sink:
            await self._call.disconnect()

    async def _report(self) -> None:
        call, source = self._call, self._source
        if await call.wait_connected():
            self._announce("on_client_connected", call)
            if source in self._running:
                await source.push_frame(ClientConnectedFrame())
        while (message := await call.messages.receive()) is not None:
            if source in self._running:
                await source.broadcast_frame(InputTransportMessageFrame, message=message)
            for handler in tuple(self._handlers["on_app_message"]):
                await self._message_handlers.acquire()
                task = call.start_task(self._handle(handler, message, call.pc_id))
                task.add_done_callback(lambda _: self._message_handlers.release())
        if call.client_left or self._running:
            self._announce("on_client_disconnected", call)
        await source.refuse_hopeless_requests()

    def _announce(self, event_name: str, call: Call) -> None:
        for handler in self._handlers[event_name]:
            call.start_task(self._handle(handler, call))

    async def _handle(self, handler: Callable[..., object], *arguments: Any) -> None:
        try:
            if inspect.isawaitable(result := handler(self, *arguments)):
                await result
        except Exception:  # noqa: BLE001 - As in Pipecat, the call carries on.
            logger.exception("An event handler of {} failed", self)
