"""Stream resets, which is how data channels close (RFC 6525 5.1.2, 5.2.1, 5.2.2 and 5.2.7).

We reset a stream only when all its data is acknowledged, and give the cumulative TSN as the last
assigned. So the peer never has to defer a reset, which some peers can't do. We do defer the
peer's resets until the data before them has come.

RFC 6525 allows one request at a time, and we keep to that. Pion and str0m send each without waiting
for the last, and give one up for good if it is refused as out of sequence. So the peer's requests
are taken in any order, and each number is acted on once however often it comes.

Nor do they wait for our response before a stream is used again, and Pion then applies a late
"performed" to the new channel, whose SSNs start again. So a response is repeated ahead of whatever
lets the stream be reused, and once the peer has reused it the result is "nothing to do".
"""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Final

import attrs

from ..serial import UINT32, ReplayWindow, unwrap
from .chunks import (
    ADD_OUTGOING_STREAMS_REQUEST,
    OTHER_REQUESTS,
    OUTGOING_RESET_REQUEST,
    RECONFIG_RESPONSE,
    ReconfigResponse,
    ResetRequest,
    parse_added_streams,
    parse_number,
)
from .packet import RE_CONFIG, TSN_MASK, chunk, parse_parameters, serialize_parameters
from .reassembly import Reassembly, StreamEvent
from .timing import RetryTimer

# Results (RFC 6525 4.4).
_NOTHING_TO_DO: Final = 0
_PERFORMED: Final = 1
_DENIED: Final = 2
_ALREADY_IN_PROGRESS: Final = 4
_BAD_SEQUENCE_NUMBER: Final = 5
_IN_PROGRESS: Final = 6

_MAX_STREAMS_PER_REQUEST: Final = 256  # well within a packet
# A request beyond either of these goes unanswered, so the peer repeats it.
_MAX_RESPONSES: Final = 256  # waiting to be sent
_MAX_DEFERRED: Final = 128
_MAX_DEFERRED_STREAMS: Final = 2048  # among them, as they may all fall due together
_MAX_REMEMBERED: Final = 1024  # streams whose last response can be repeated
_NUMBER_WINDOW: Final = 8192  # how far a request's number may be from the highest so far


class PeerRequests:
    """Performs the peer's requests. ``responses`` has the results to send, by request number.

    ``deferred`` has the resets that wait for data, by number. ``added_streams`` is how many
    outgoing streams the peer has added to those of its INIT.
    """

    def __init__(self, reassembly: Reassembly, first_number: int) -> None:
        self.responses: dict[int, int] = {}
        self.deferred: dict[int, ResetRequest] = {}
        self.added_streams = 0
        self._reassembly = reassembly
        self._first_number = first_number
        self._seen = ReplayWindow(first_number, _NUMBER_WINDOW)
        self._resumed_tsn = -1
        self._last_deferred: ResetRequest | None = None
        self._performed: dict[int, ResetRequest] = {}  # by stream, oldest first
        self._entries: int | None = 0  # None when they may have grown

    @property
    def highest_number(self) -> int:
        return self._seen.highest & TSN_MASK

    @property
    def entries(self) -> int:
        """The size of its tables, as in `Reassembly.entries`. A listed stream is half of one."""
        if self._entries is None:
            kept = {id(each): each for each in (*self.deferred.values(), *self._performed.values())}
            listed = sum(2 + len(each.streams) // 2 for each in kept.values())
            self._entries = len(self._performed) + listed
        return self._entries

    def on_request(self, kind: int, value: bytes, cumulative_tsn: int) -> None:
        wire_number, seen = parse_number(value), self._seen
        number = unwrap(wire_number, seen.highest, UINT32)
        if number < self._first_number or abs(number - seen.highest) >= _NUMBER_WINDOW:
            self._respond(wire_number, _BAD_SEQUENCE_NUMBER)
        elif kind in OTHER_REQUESTS:
            seen.admit(number)
            self._respond(wire_number, _DENIED)
        elif kind == ADD_OUTGOING_STREAMS_REQUEST:
            count = parse_added_streams(value)
            if seen.is_new(number):
                self.added_streams += count
                seen.admit(number)
            self._respond(wire_number, _PERFORMED)
        elif wire_number in self.deferred:
            self._respond(wire_number, _IN_PROGRESS)
        elif not seen.is_new(number):
            self._confirm(_parse_reset(value, cumulative_tsn))
        elif self._on_reset(_parse_reset(value, cumulative_tsn), cumulative_tsn):
            seen.admit(number)

    def _on_reset(self, request: ResetRequest, cumulative_tsn: int) -> bool:
        """Returns False if there was no room to defer it."""
        # Told "in progress", Chromium asks again under a new number. Doing that twice could close
        # a new channel on the same stream.
        done, self._last_deferred = self._last_deferred, None
        if done is not None and _same_reset(done, request):
            self._confirm(request)
        elif not self._perform(request, cumulative_tsn):
            self.deferred = {n: r for n, r in self.deferred.items() if not _same_reset(r, request)}
            waiting = sum(len(each.streams) for each in self.deferred.values())
            if len(self.deferred) >= _MAX_DEFERRED or waiting >= _MAX_DEFERRED_STREAMS:
                return False
            self.deferred[request.request_number] = request
            self._respond(request.request_number, _IN_PROGRESS)
        return True

    def resume(self, cumulative_tsn: int) -> None:
        """Perform each deferred reset whose data has all come."""
        if cumulative_tsn == self._resumed_tsn:
            return
        self._resumed_tsn = cumulative_tsn
        for number, request in list(self.deferred.items()):
            if self._perform(request, cumulative_tsn):
                self._last_deferred = self.deferred.pop(number)

    def _perform(self, request: ResetRequest, cumulative_tsn: int) -> bool:
        self._entries = None
        if request.last_tsn > cumulative_tsn:
            return False
        self._reassembly.reset(request.streams, request.last_tsn)
        self._confirm(request)
        for stream in request.streams:
            self.forget(stream)
            self._performed[stream] = request
        for stream in list(islice(self._performed, max(0, len(self._performed) - _MAX_REMEMBERED))):
            self.forget(stream)
        return True

    def repeat(self, streams: Iterable[int]) -> None:
        """Respond again to the requests that last reset these streams."""
        requests = filter(None, map(self._performed.get, streams))
        for request in {each.request_number: each for each in requests}.values():
            self._confirm(request)

    def forget(self, stream: int) -> None:
        self._performed.pop(stream, None)

    def _confirm(self, request: ResetRequest) -> None:
        reused = any(self._reassembly.is_reused(s, request.last_tsn) for s in request.streams)
        self._respond(request.request_number, _NOTHING_TO_DO if reused else _PERFORMED)

    def _respond(self, number: int, result: int) -> None:
        if len(self.responses) < _MAX_RESPONSES or number in self.responses:
            self.responses[number] = result


def _parse_reset(value: bytes, cumulative_tsn: int) -> ResetRequest:
    request = ResetRequest.parse(value)
    return attrs.evolve(request, last_tsn=unwrap(request.last_tsn, cumulative_tsn, UINT32))


def _same_reset(one: ResetRequest, other: ResetRequest) -> bool:
    return (one.last_tsn, one.streams) == (other.last_tsn, other.streams)


class StreamResets:
    """Our reset requests, one outstanding at a time, and our responses to the peer's.

    Each outcome joins the reassembly's deliveries, in order with the stream's messages. ``due``
    says that `take_chunks` has something to send.
    """

    def __init__(self, reassembly: Reassembly, initial_tsn: int) -> None:
        self.timer = RetryTimer()
        self.due = False
        self.progress = 0
        self.theirs = PeerRequests(reassembly, 0)  # replaced when the peer's INIT is known
        self._reassembly = reassembly
        self._next_number = initial_tsn
        self._wanted: dict[int, None] = {}
        self._request: ResetRequest | None = None
        self._presumed = False  # The last request was taken as performed, with no response.

    @property
    def entries(self) -> int:
        return len(self._wanted) + self.theirs.entries

    def request(self, stream: int) -> None:
        """Reset an outgoing stream that has nothing unacknowledged."""
        self._wanted[stream] = None
        self.due = True

    def on_reuse(self, stream: int) -> None:
        """A new channel is about to use the stream."""
        self.theirs.repeat([stream])
        self.theirs.forget(stream)
        self.due |= bool(self.theirs.responses)

    def withdraw(self, stream: int) -> bool:
        """The peer has reused the stream. Returns False if our request for it had already gone.

        That request is not repeated for this stream, because Pion and str0m would perform it again
        and close the new channel.
        """
        self._wanted.pop(stream, None)
        request = self._request
        if request is None or stream not in request.streams:
            return True
        if others := tuple(each for each in request.streams if each != stream):
            self._request = attrs.evolve(request, streams=others)
        else:
            self._end_request(presumed=True)
        return False

    def on_chunk(self, value: bytes, cumulative_tsn: int) -> None:
        self.resume(cumulative_tsn)
        for kind, parameter in parse_parameters(value):
            if kind == RECONFIG_RESPONSE:
                self._on_response(ReconfigResponse.parse(parameter))
            elif kind in (OUTGOING_RESET_REQUEST, ADD_OUTGOING_STREAMS_REQUEST, *OTHER_REQUESTS):
                self.theirs.on_request(kind, parameter, cumulative_tsn)
                self.due = True

    def resume(self, cumulative_tsn: int) -> None:
        """Perform those of the peer's resets that no longer wait for data."""
        self.theirs.resume(cumulative_tsn)
        self.due |= bool(self.theirs.responses)

    def _on_response(self, response: ReconfigResponse) -> None:
        request = self._request
        if request is None or response.request_number != request.request_number:
            return
        if response.result in (_IN_PROGRESS, _ALREADY_IN_PROGRESS):
            return  # The timer repeats it.
        if response.result == _BAD_SEQUENCE_NUMBER and self._presumed:
            # The request before this one never arrived after all, so use its number.
            self._next_number = (request.request_number - 1) & TSN_MASK
            self._wanted = dict.fromkeys(request.streams) | self._wanted
        else:
            done = response.result in (_PERFORMED, _NOTHING_TO_DO)
            event = StreamEvent.OUTGOING_RESET if done else StreamEvent.RESET_REFUSED
            self._reassembly.deliveries += [(stream, event, b"") for stream in request.streams]
        self._end_request(presumed=False)

    def _end_request(self, *, presumed: bool) -> None:
        self._request, self._presumed = None, presumed
        self.timer.stop()
        self.progress += 1
        self.due = True

    def handle_timeout(self, now: float) -> None:
        if self.timer.expire(now):
            self.due = True

    def take_chunks(self, acknowledged_tsn: int, now: float, timeout: float) -> list[bytes]:
        self.due = False
        if self._request is None and self._wanted:
            streams = tuple(islice(self._wanted, _MAX_STREAMS_PER_REQUEST))
            for stream in streams:
                del self._wanted[stream]
            answered = self.theirs.highest_number
            last_tsn = acknowledged_tsn & TSN_MASK
            self._request = ResetRequest(self._next_number, answered, last_tsn, streams)
            self._next_number = (self._next_number + 1) & TSN_MASK
        request = self._request if self.timer.deadline == math.inf else None
        if request is not None:
            self.theirs.repeat(request.streams)
        responses = (ReconfigResponse(*each) for each in self.theirs.responses.items())
        parameters = [(RECONFIG_RESPONSE, response.serialize()) for response in responses]
        self.theirs.responses.clear()
        if request is not None:
            self.timer.start(now, timeout)
            parameters.append((OUTGOING_RESET_REQUEST, request.serialize()))
        return [chunk(RE_CONFIG, serialize_parameters(parameter)) for parameter in parameters]
