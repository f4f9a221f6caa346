"""Two channel tables joined by the virtual network's links, at a tenth of a connection's cost."""

import heapq
import itertools
import math

from trio_rtc._proto.dcep import PPID_BINARY
from trio_rtc.testing._link import Link, LinkSettings

from .pipe import make_table, read_all

OVERHEAD = 65  # IP, UDP and DTLS
TICK = 0.0005  # what arrives within this time is read as one batch


class Path:
    """``a`` sends through the bottleneck, and the way back has only the delay, jitter and loss.

    ``waits`` has the time at which each of our packets joined the queue, and how long it stayed.
    """

    def __init__(self, rate, round_trip, *, seed=0, **link):
        self.time, self.waits, self.dropped = 0.0, [], 0
        self.a, self.b = (
            make_table("client", None, round_trip),
            make_table("server", None, round_trip),
        )
        self.up, self.down = Link(self, f"{seed} up"), Link(self, f"{seed} down")
        self.up.watchers.append(self._watch)
        self._events, self._order, self._uploads = [], itertools.count(), []
        self._inboxes = {self.a: [], self.b: []}
        self._link = {"bits_per_second": rate, "delay": round_trip / 2}
        self.change(**link)

    def now(self):
        return self.time

    def call_at(self, when, function, *args):
        heapq.heappush(self._events, (when, next(self._order), function, args))

    def _watch(self, joined, size, left):
        if left is None:
            self.dropped += 1
        else:
            self.waits.append((joined, left - joined))

    def change(self, **link):
        """Change these settings of the link, and keep the others."""
        self._link |= link
        self.up.replace(LinkSettings(**self._link))
        self.down.replace(
            LinkSettings(**self._link | {"bits_per_second": None, "competing_flows": 0})
        )

    def open(self, **options):
        ours, end = self.a.create("test", **options), self.time + 60
        while (theirs := self.b.accept()) is None:
            assert self.time < end
            self.run(0.05)
        return ours, theirs

    def upload(self, size=16384, **options):
        """Open a channel whose queue never runs dry, and return its far end."""
        ours, theirs = self.open(**options)
        self._uploads.append((ours, theirs, bytes(size)))
        return theirs

    def rate(self, theirs, seconds):
        """Run for a time, and return the bits a second that this end received."""
        before = theirs.stats().bytes_received
        self.run(seconds)
        return 8 * (theirs.stats().bytes_received - before) / seconds

    def competing_bytes(self):
        self.up.competition.advance(self.time)
        return self.up.competition.delivered

    def queue(self, since, share=0.5):
        """The wait in the queue that this share of our packets stayed within."""
        waits = sorted(wait for joined, wait in self.waits if joined >= since)
        return waits[int(share * (len(waits) - 1))]

    def run(self, seconds):
        end, events = self.time + seconds, self._events
        while self.time < end:
            for ours, theirs, message in self._uploads:
                read_all(theirs)
                while ours.try_send(message, PPID_BINARY, 1 << 19, self.time):
                    pass
            for table, link, far in (self.a, self.up, self.b), (self.b, self.down, self.a):
                if packets := table.transmit(self.time):
                    inbox = self._inboxes[far]
                    inbox += link.carry(packets, OVERHEAD, inbox.extend)
            due = min(events[0][0] if events else math.inf, self.a.deadline, self.b.deadline)
            self.time = min(max(due, self.time + TICK), end)
            while events and events[0][0] <= self.time:
                _, _, function, args = heapq.heappop(events)
                function(*args)
            for table, inbox in self._inboxes.items():
                if inbox:
                    table.receive(inbox, self.time)
                    inbox.clear()
                table.handle_timeout(self.time)
