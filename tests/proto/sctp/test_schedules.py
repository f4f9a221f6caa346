"""Random schedules of opening, sending, reading and closing, on random paths with outages."""

import math
import random

import attrs
import pytest

from trio_rtc._model.limits import Limits
from trio_rtc._proto.sctp.chunks import Sack

from .pipe import Pipe, read_all

RELIABILITIES = [{}, {}, {}, {"max_retransmits": 0}, {"max_packet_lifetime": 0.1}]
SIZES = [0, 50, 1130, 3000, 8998]


@attrs.define
class End:
    channel: object
    sent: list = attrs.Factory(list)
    received: list = attrs.Factory(list)
    other: "End" = None


class Schedule:
    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        self.limits = Limits(max_message_size=9000, receive_buffer_size=pick([18_000, 1 << 22]))
        self.loss = pick([0, 0.05, 0.3])
        path = {"delay": pick([0, 0.03]), "jitter": pick([0, 0.1]), "duplication": pick([0, 0.2])}
        self.pipe = Pipe(seed=seed, loss=self.loss, limits=self.limits, **path)
        self.ends = []

    def accept(self):
        for table in (self.pipe.a, self.pipe.b):
            while channel := table.accept():
                opener = self.ends[int(channel.options.label)]
                opener.other = End(channel, other=opener)
                self.ends.append(opener.other)

    def step(self):
        pick, chance, pipe = self.random.choice, self.random.random(), self.pipe
        if chance < 0.08 or not self.ends:
            options = {"ordered": pick([True, True, False]), **pick(RELIABILITIES)}
            self.ends.append(End(pick([pipe.a, pipe.b]).create(str(len(self.ends)), **options)))
        end = pick(self.ends)
        if chance < 0.55 and end.channel.state == "open":
            for _ in range(pick([1, 8])):
                end.sent.append(len(end.sent).to_bytes(2) + bytes(pick(SIZES)))
                pipe.send(end.channel, end.sent[-1])
        elif chance < 0.75:
            end.received += read_all(end.channel)
        elif chance < 0.79:
            end.channel.close()
        elif chance < 0.81:
            pipe.loss = 1 if pipe.loss < 1 else self.loss
        pipe.wait(pick([0, 0.001, 0.02, 0.3]))
        self.accept()

    def finish(self):
        def read_and_see_if_quiet():
            self.accept()
            for end in self.ends:
                end.received += read_all(end.channel)
            self.pipe.wait(0.5)
            quiet = min(self.pipe.a.deadline, self.pipe.b.deadline) == math.inf
            return quiet and not any(end.channel.inbox for end in self.ends)

        self.pipe.loss = self.loss
        for _ in range(2):  # the second for what was accepted last
            assert any(read_and_see_if_quiet() for _ in range(2000))


@pytest.mark.parametrize("seed", range(20))
def test_all_is_delivered_or_accounted_for(seed):
    schedule = Schedule(seed)
    for _ in range(100):
        schedule.step()
    schedule.finish()
    for end in filter(lambda end: end.other, schedule.ends):
        channel, received, sent = end.channel, end.received, end.other.sent
        assert channel.state == end.other.channel.state != "closing"
        assert len(set(received) & set(sent)) == len(received)
        if channel.options.ordered:
            assert received == (sent[: len(received)] if channel.reliable else sorted(received))
        if channel.reliable and (channel.closed_cleanly or channel.state == "open"):
            assert sorted(received) == sent
        if channel.state == "open":
            window = Sack.parse(channel.association._receiver.take_sack()[4:]).a_rwnd
            assert window == schedule.limits.receive_buffer_size
    assert schedule.pipe.a.ending is schedule.pipe.b.ending is None
