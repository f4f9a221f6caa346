"""What one direction of a data channel sent and received, and the promises that must hold."""

import zlib

import attrs
import trio

import trio_rtc

ENDED = (trio_rtc.ClosedError, trio_rtc.PeerClosedError, trio_rtc.ConnectionFailedError)


def make_message(label, index, size):
    """Content that names its channel and its place, so that any mix-up shows."""
    head = f"{label}:{index}:"
    return (
        head + "é" * (size // 2) if index % 3 == 0 else head.encode() + bytes([index % 251]) * size
    )


def digest(message):
    return type(message), zlib.crc32(message.encode() if isinstance(message, str) else message)


@attrs.define(eq=False)
class Flow:
    label: str
    reliable: bool
    ordered: bool
    sender: trio_rtc.DataChannel | None = None
    receiver: trio_rtc.DataChannel | None = None
    sent: list = attrs.Factory(list)
    received: list = attrs.Factory(list)
    confirmed: int = 0
    end: type | None = None  # what the reader was finally told
    lock: trio.Lock = attrs.Factory(trio.Lock)

    async def send(self, sizes, patience):
        """Send a burst, which may be cancelled part of the way."""
        with trio.move_on_after(patience):
            async with self.lock:
                for size in sizes:
                    message = make_message(self.label, len(self.sent), size)
                    try:
                        await self.sender.send(message)
                    except ENDED:
                        return
                    self.sent.append(digest(message))

    async def flush(self):
        count = len(self.sent)
        try:
            await self.sender.wait_flushed()
        except ENDED:
            return
        self.confirmed = max(self.confirmed, count)

    async def read(self, pauses):
        while self.end is None:
            try:
                self.received.append(digest(await self.receiver.receive()))
            except (trio.EndOfChannel, *ENDED) as error:
                self.end = type(error)
            if pauses:
                await trio.sleep(pauses.pop())

    def check(self):
        place = {each: index for index, each in enumerate(self.sent)}
        assert all(each in place for each in self.received), f"{self.label}: a foreign message"
        order = [place[each] for each in self.received]
        assert len(set(order)) == len(order), f"{self.label}: a message came twice"
        if self.ordered:
            assert order == sorted(order), f"{self.label}: out of order"
        if not self.reliable:
            return
        if self.ordered:
            assert order == list(range(len(order))), f"{self.label}: not a prefix"
        if self.end in (None, trio_rtc.ClosedError):
            return  # never accepted, or the reader's own close discarded the rest
        assert set(range(self.confirmed)) <= set(order), f"{self.label}: confirmed data is missing"
        if self.end is trio.EndOfChannel and self.receiver.closed_cleanly:
            assert len(order) == len(self.sent), f"{self.label}: closed cleanly, but not whole"


async def check_states(connection):
    """Follow a connection's states to their end."""
    last = None
    async for state in connection.watch_state():
        closed = {
            name == "closed"
            for name in (state.connection_state, state.signaling_state, state.ice_state)
        }
        assert len(closed) == 1, f"closed in part: {state}"
        if state.connection_state == "connected":
            assert state.dtls_state in ("connected", "closed"), state
        if last is not None:
            assert state.session >= last.session, (last, state)
            if last.dtls_state in ("closed", "failed") and state.dtls_state == "connected":
                assert state.session > last.session, f"a session came back: {last}, {state}"
        if state.dtls_state == "failed":
            assert state.connection_state == "failed", state
        last = state
    assert (last.dtls_state, last.gathering_state) == ("closed", "complete"), last


async def check_never_fails(connection):
    """For a connection whose outages and stalls are all shorter than its timeouts."""
    async for state in connection.watch_state():
        assert state.connection_state != "failed", f"{state}: {connection.failure_reason}"
