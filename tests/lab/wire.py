"""A signalling channel for `trio_rtc.negotiate`, which can be slow, lose messages and break."""

import json
import math

import trio


class Wire:
    """One direction. A message for which `lose` is true is dropped, and `delay()` keeps order."""

    def __init__(self, delay=lambda: 0.02):
        self.delay = delay
        self.lose = lambda message: False
        self.sent = []
        self.times = []
        self.stalled_until = -math.inf
        self._sending = False
        self._in, self._out = trio.open_memory_channel(math.inf)

    async def send(self, message):
        assert not self._sending
        self._sending = True
        try:
            await trio.lowlevel.checkpoint()
            self.sent.append(message)
            self.times.append(trio.current_time())
            if not self.lose(message):
                self.inject(json.loads(json.dumps(message)))
        finally:
            self._sending = False

    def inject(self, message):
        self._in.send_nowait((trio.current_time() + self.delay(), message))

    async def receive(self):
        due, message = await self._out.receive()
        await trio.sleep_until(due)
        await trio.sleep_until(self.stalled_until)
        return message

    def times_of(self, kind):
        return [
            time for time, each in zip(self.times, self.sent, strict=True) if kind_of(each) == kind
        ]


def kind_of(message):
    return message["description"]["type"] if "description" in message else "candidate"
