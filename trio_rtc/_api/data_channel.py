"""The public data channel: waiting, cancellation and errors round the engine's `Channel`."""

from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import NoReturn, final

import trio
from trio.lowlevel import (
    cancel_shielded_checkpoint,
    checkpoint,
    checkpoint_if_cancelled,
    enable_ki_protection,
)

from .._engine.channels import Channel
from .._engine.streak import Streak
from .._home import at_home
from .._model.limits import Limits
from .._model.states import CONNECTION_CLOSED, DataChannelState, Ending, Priority
from .._patience import in_time
from .._proto.dcep import PPID_BINARY, PPID_BINARY_EMPTY, PPID_STRING, PPID_STRING_EMPTY
from .._runtime.driver import Driver
from .._runtime.errors import error_for
from .._runtime.waiting import WaitQueue
from .._util import NoPublicConstructor


def _encode(value: object) -> tuple[bytes, int]:
    """A copy of the message as it is now, and its payload protocol identifier."""
    if isinstance(value, str):
        return value.encode(), PPID_STRING if value else PPID_STRING_EMPTY
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"a message must be str or bytes-like, not {type(value).__name__}")
    data = bytes(value)
    return data, PPID_BINARY if data else PPID_BINARY_EMPTY


@final
@at_home(but=("send", "receive", "__anext__"))
class DataChannel(trio.abc.Channel[str | bytes], metaclass=NoPublicConstructor):
    """Messages to and from the peer. Text arrives as ``str`` and the rest as ``bytes``.

    Get one from `PeerConnection.create_data_channel` or `PeerConnection.accept_data_channel`.
    It is a `trio.abc.Channel`, so it works with ``async for`` and ``async with``.
    """

    __slots__ = (
        "__weakref__",
        "_channel",
        "_driver",
        "_home",
        "_limits",
        "_readers",
        "_reading",
        "_senders",
        "_sending",
        "_watchers",
    )

    def __init__(self, channel: Channel, driver: Driver, limits: Limits) -> None:
        self._home = driver.home
        self._channel = channel
        self._driver = driver
        self._limits = limits
        self._readers = WaitQueue(driver.wakeups)
        self._senders = senders = WaitQueue(driver.wakeups)
        self._watchers = watchers = WaitQueue(driver.wakeups, ordered=False)
        self._reading = Streak(driver.now, reads=True)
        self._sending = Streak(driver.now, reads=False)

        def on_change() -> None:
            if senders.waiting or watchers.waiting:
                senders.notify()
                watchers.notify()

        channel.on_readable = self._readers.notify
        channel.on_change = on_change
        channel.on_output = driver.flush

    def __repr__(self) -> str:
        return f"<trio_rtc.DataChannel {self.label!r}, id {self.id}, {self.state}>"

    def _raise(self, ending: Ending) -> NoReturn:
        raise error_for(CONNECTION_CLOSED if self._driver.closed else ending)

    # Sending

    @enable_ki_protection
    async def send(self, value: str | bytes | bytearray | memoryview) -> None:
        """Queue a message, waiting for the channel to open and for room in its buffer.

        A cancelled call has queued nothing. Use `wait_flushed` to learn that it arrived.

        Raises:
            MessageTooLargeError: It is longer than `max_message_size`.
            ClosedError: We closed the channel or the connection.
            PeerClosedError: The peer did.
            ConnectionFailedError: The session failed.
        """
        self._home.check_task()
        data, ppid = (value, PPID_BINARY) if type(value) is bytes and value else _encode(value)
        await checkpoint_if_cancelled()
        if self._senders.waiting or not self._try_send(data, ppid):
            await self._senders.park(partial(self._send, data, ppid))
        elif not self._sending.goes_on():
            await cancel_shielded_checkpoint()
            self._sending.resume()

    @enable_ki_protection
    def send_nowait(self, value: str | bytes | bytearray | memoryview) -> None:
        """Like `send`, but raises `trio.WouldBlock` where that would wait."""
        data, ppid = _encode(value)
        if self._senders.waiting:
            raise trio.WouldBlock
        self._send(data, ppid)

    def _plan_send(self, value: object) -> tuple[WaitQueue, Callable[[], None]]:
        return self._senders, partial(self._send, *_encode(value))

    def _send(self, data: bytes, ppid: int) -> None:
        if not self._try_send(data, ppid):
            raise trio.WouldBlock

    def _try_send(self, data: bytes, ppid: int) -> bool:
        channel = self._channel
        if channel.ending is not None:
            self._raise(channel.ending)
        now = 0.0 if channel.lifetime is None else self._driver.now()
        return channel.try_send(data, ppid, self._limits.send_buffer_size, now)

    @enable_ki_protection
    async def wait_flushed(self) -> None:
        """Wait until the peer has acknowledged all earlier messages, or they have expired.

        It works after `close` too, while the queue drains. If it raises `PeerClosedError` or
        `ConnectionFailedError`, some messages may not have arrived.
        """
        channel = self._channel
        mark = channel.watch_flush()

        def flushed() -> None:
            verdict = channel.is_flushed(mark)
            if self._driver.closed or verdict is False:
                self._raise(channel.undelivered or CONNECTION_CLOSED)
            if verdict is None:
                raise trio.WouldBlock

        self._driver.flush()
        await self._watchers.wait(flushed)

    async def wait_open(self) -> None:
        """Wait until messages can be sent. Raises as `send` does if they no longer can."""

        def opened() -> None:
            if self._channel.ending is not None:
                self._raise(self._channel.ending)
            if self._channel.state == "connecting":
                raise trio.WouldBlock

        await self._watchers.wait(opened)

    # Receiving

    @enable_ki_protection
    async def receive(self) -> str | bytes:
        """Wait for the next message. A cancelled call has consumed nothing.

        Raises:
            trio.EndOfChannel: The peer closed the channel or the connection, and every message
                that arrived has been read. `closed_cleanly` says whether that was all it sent.
            ClosedError: We closed the channel or the connection.
            ConnectionFailedError: The session failed, or ended with messages missing.
        """
        self._home.check_task()
        # No task is waiting while there is something to read, so reading now overtakes nobody.
        channel = self._channel
        if channel.inbox or channel.read_ending:
            if self._reading.goes_on():
                await checkpoint_if_cancelled()
            else:
                await checkpoint()
                self._reading.resume()
            if channel.inbox or channel.read_ending:  # unless another task was first
                return self._receive()
        return await self._readers.park(self._receive)

    @enable_ki_protection
    async def __anext__(self) -> str | bytes:
        self._home.check_task()
        channel = self._channel
        if channel.inbox:  # This saves two calls over `receive`, which small messages feel.
            if self._reading.goes_on():
                await checkpoint_if_cancelled()
            else:
                await checkpoint()
                self._reading.resume()
            if channel.inbox and not self._driver.closed:
                return channel.pop()
        try:
            return await self.receive()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None

    @enable_ki_protection
    def receive_nowait(self) -> str | bytes:
        """Like `receive`, but raises `trio.WouldBlock` where that would wait."""
        return self._receive()

    def _plan_receive(self) -> tuple[WaitQueue, Callable[[], str | bytes]]:
        return self._readers, self._receive

    def _receive(self) -> str | bytes:
        channel = self._channel
        if channel.inbox and not self._driver.closed:
            return channel.pop()
        if channel.read_ending is None:
            raise trio.WouldBlock
        if channel.read_ending.kind == "peer-closed" and not self._driver.closed:
            raise trio.EndOfChannel
        self._raise(channel.read_ending)

    # Closing

    @enable_ki_protection
    def close(self) -> None:
        """Stop sending and receiving. Queued messages still go out; unread ones are discarded."""
        if not self._driver.closed:
            self._channel.close()
            self._driver.flush()

    async def aclose(self) -> None:
        """`close`, then wait until the peer has done so too.

        It gives up after ``Limits.linger_time`` without progress, and never raises for network
        reasons.
        """
        self.close()
        await checkpoint()
        while self.state != "closed" and await self._makes_progress():
            pass

    async def __aexit__(  # noqa: ASYNC910  # a checkpoint could replace the exception
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Leaving the block normally is `aclose`. Leaving by an exception is `close`."""
        if error_type is None:
            await self.aclose()
        self.close()

    async def _makes_progress(self) -> bool:
        channel = self._channel
        before = channel.progress

        def progressed() -> None:
            if channel.state != "closed" and channel.progress == before:
                raise trio.WouldBlock

        await in_time(self._limits.linger_time, lambda: self._watchers.wait(progressed))
        return channel.progress != before

    # Properties

    @property
    def state(self) -> DataChannelState:
        """``"connecting"``, ``"open"``, ``"closing"`` or ``"closed"``."""
        return self._channel.state

    @property
    def id(self) -> int | None:
        """The SCTP stream. None until an answer has settled the DTLS roles."""
        return self._channel.id

    @property
    def label(self) -> str:
        """The name that its creator gave it. Labels need not be unique."""
        return self._channel.options.label

    @property
    def protocol(self) -> str:
        """The subprotocol that its creator named, or ``""``."""
        return self._channel.options.protocol

    @property
    def ordered(self) -> bool:
        """Whether messages arrive in the order in which they were sent."""
        return self._channel.options.ordered

    @property
    def priority(self) -> Priority:
        """Its standing among the connection's channels, as chosen by the side that made it."""
        return self._channel.options.priority

    @property
    def max_retransmits(self) -> int | None:
        """How often a lost message is sent again before it is given up, if that is limited."""
        return self._channel.options.max_retransmits

    @property
    def max_packet_lifetime(self) -> float | None:
        """For how many seconds a message is worth sending, if that is limited."""
        return self._channel.lifetime

    @property
    def max_message_size(self) -> int | None:
        """The largest message that we may send. None until it has been negotiated."""
        return self._channel.max_message_size

    @property
    def buffered_amount(self) -> int:
        """Bytes that are queued and have not yet been sent for the first time."""
        stream = self._channel.stream
        return 0 if stream is None else stream.buffered

    @property
    def closed_cleanly(self) -> bool:
        """Whether the peer reset the channel or shut SCTP down, so that nothing is missing.

        False if we closed it first, or discarded unread messages by closing it.
        """
        return self._channel.closed_cleanly
