"""Stream resets, which is how data channels close (RFC 6525 5.1.2, 5.2.1, 5.2.2 and 5.2.7).

We reset a stream only when all its data is acknowledged, and give the cumulative TSN as the last
assigned. So the peer never has to defer a reset, which some peers can't do. We do defer the
peer's resets until the data before them has come.
"""

import math
from itertools import islice
from typing import Final

from ..serial import UINT32, unwrap
from .chunks import (
    OTHER_REQUESTS,
    OUTGOING_RESET_REQUEST,
    RECONFIG_RESPONSE,
    ReconfigResponse,
    ResetRequest,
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
_MAX_RESPONSES: Final = 4  # waiting to be sent


class StreamResets:
    """Our reset requests, one outstanding at a time, and our responses to the peer's.

    Each outcome joins the reassembly's deliveries, in order with the stream's messages. ``due``
    says that `take_chunks` has something to send.
    """

    def __init__(self, reassembly: Reassembly, initial_tsn: int) -> None:
        self.timer = RetryTimer()
        self.due = False
        self.progress = 0
        self.supported = False  # by the peer; if not, our requests wait for ever
        self.expected_number = 0  # of the peer's next request: at first its initial TSN
        self.deferred: ResetRequest | None = None
        self._reassembly = reassembly
        self._next_number = initial_tsn
        self._wanted: dict[int, None] = {}
        self._request: ResetRequest | None = None
        self._last_result = _BAD_SEQUENCE_NUMBER
        self._last_deferred: ResetRequest | None = None
        self._responses: list[ReconfigResponse] = []

    def request(self, stream: int) -> None:
        """Reset an outgoing stream that has nothing unacknowledged."""
        self._wanted[stream] = None
        self.due = True

    def withdraw(self, stream: int) -> bool:
        """Don't reset the stream after all. Returns False if the request has already gone."""
        self._wanted.pop(stream, None)
        return self._request is None or stream not in self._request.streams

    def on_chunk(self, value: bytes, cumulative_tsn: int) -> None:
        for kind, parameter in parse_parameters(value):
            if kind == RECONFIG_RESPONSE:
                self._on_response(ReconfigResponse.parse(parameter))
            elif kind == OUTGOING_RESET_REQUEST:
                request = ResetRequest.parse(parameter)
                if self._is_new(request.request_number):
                    self._on_request(request, cumulative_tsn)
            elif kind in OTHER_REQUESTS and self._is_new(parse_number(parameter)):
                self._conclude(parse_number(parameter), _DENIED)

    def _is_new(self, number: int) -> bool:
        if number == self.expected_number:
            self.expected_number = (number + 1) & TSN_MASK
            return True
        repeated = (number + 1) & TSN_MASK == self.expected_number
        self._respond(number, self._last_result if repeated else _BAD_SEQUENCE_NUMBER)
        return False

    def _on_request(self, request: ResetRequest, cumulative_tsn: int) -> None:
        # Told "in progress", Chromium asks again under a new number. If we have done it since,
        # doing it twice could close a new channel on the same stream.
        done, self._last_deferred = self._last_deferred, None
        if done and (done.last_tsn, done.streams) == (request.last_tsn, request.streams):
            self._conclude(request.request_number, _PERFORMED)
        elif unwrap(request.last_tsn, cumulative_tsn, UINT32) > cumulative_tsn:
            self.deferred = request
            self._conclude(request.request_number, _IN_PROGRESS)
        else:
            self.deferred = None
            self._reassembly.reset(request.streams)
            self._conclude(request.request_number, _PERFORMED)

    def resume(self, cumulative_tsn: int) -> None:
        """Perform the deferred reset, if the data before it has all come."""
        request = self.deferred
        if request and unwrap(request.last_tsn, cumulative_tsn, UINT32) <= cumulative_tsn:
            self.deferred, self._last_deferred = None, request
            self._reassembly.reset(request.streams)
            self._conclude(request.request_number, _PERFORMED)

    def _conclude(self, number: int, result: int) -> None:
        self._last_result = result
        self._respond(number, result)

    def _respond(self, number: int, result: int) -> None:
        self._responses = [*self._responses, ReconfigResponse(number, result)][-_MAX_RESPONSES:]
        self.due = True

    def _on_response(self, response: ReconfigResponse) -> None:
        request = self._request
        if request is None or response.request_number != request.request_number:
            return
        if response.result in (_IN_PROGRESS, _ALREADY_IN_PROGRESS):
            self.timer.unanswered_since = math.inf
            return
        done = response.result in (_PERFORMED, _NOTHING_TO_DO)
        event = StreamEvent.OUTGOING_RESET if done else StreamEvent.RESET_REFUSED
        self._reassembly.deliveries += [(stream, event, b"") for stream in request.streams]
        self._request = None
        self.timer.stop()
        self.progress += 1
        self.due = True

    def handle_timeout(self, now: float) -> None:
        if self.timer.expire(now):
            self.due = True

    def take_chunks(self, acknowledged_tsn: int, now: float, timeout: float) -> list[bytes]:
        self.due = False
        parameters = [(RECONFIG_RESPONSE, response.serialize()) for response in self._responses]
        self._responses.clear()
        if self._request is None and self._wanted and self.supported:
            streams = tuple(islice(self._wanted, _MAX_STREAMS_PER_REQUEST))
            for stream in streams:
                del self._wanted[stream]
            answered = (self.expected_number - 1) & TSN_MASK
            last_tsn = acknowledged_tsn & TSN_MASK
            self._request = ResetRequest(self._next_number, answered, last_tsn, streams)
            self._next_number = (self._next_number + 1) & TSN_MASK
        if self._request is not None and self.timer.deadline == math.inf:
            self.timer.start(now, timeout)
            parameters.append((OUTGOING_RESET_REQUEST, self._request.serialize()))
        return [chunk(RE_CONFIG, serialize_parameters(parameter)) for parameter in parameters]
