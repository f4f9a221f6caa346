"""A peer whose every chunk the test writes, facing one real channel table."""

import math

from trio_rtc._proto.dcep import PPID_BINARY, PPID_DCEP, Open
from trio_rtc._proto.sctp import packet as wire
from trio_rtc._proto.sctp.chunks import (
    OUTGOING_RESET_REQUEST,
    RECONFIG_RESPONSE,
    Init,
    ReconfigResponse,
    ResetRequest,
    Sack,
)

from .pipe import PORT, chunks_of, make_table

TAG = 0x7E57
FIRST_TSN = 1000


def data(tsn, payload=b"x", *, stream=1, ssn=0, flags=wire.WHOLE, ppid=PPID_BINARY):
    """A DATA chunk. Here and below, TSNs count from the peer's first."""
    header = wire.DATA_HEADER.pack(0, flags, 0, FIRST_TSN + tsn, stream, ssn, ppid)
    return wire.chunk(wire.DATA, header[4:] + payload, flags)


def opening(tsn, stream=1, label="theirs", **options):
    return data(tsn, Open(label=label, **options).serialize(), stream=stream, ppid=PPID_DCEP)


def reconfig(kind, value):
    return wire.chunk(wire.RE_CONFIG, wire.serialize_parameters((kind, value)))


def reset_request(number, last_tsn, *streams):
    request = ResetRequest(FIRST_TSN + number, 0, FIRST_TSN + last_tsn, streams)
    return reconfig(OUTGOING_RESET_REQUEST, request.serialize())


def reset_response(request, result):
    return reconfig(RECONFIG_RESPONSE, ReconfigResponse(request.request_number, result).serialize())


class ScriptedPeer:
    """``heard`` has the chunks that the table has sent since the last `send` began."""

    def __init__(self, limits=None, *, connect=True, may_ack_early=False, **init):
        self.table = make_table("client", limits, 0.01, may_ack_early=may_ack_early)
        self.now = 0.0
        self.heard, self.packets = [], []
        self.their_init = Init.parse(chunks_of(self.table.transmit(0.0)[0])[0][1])
        self.header = wire.CommonHeader(PORT, PORT, self.their_init.tag)
        usual = {
            "tag": TAG,
            "a_rwnd": 1 << 20,
            "outbound_streams": 65535,
            "inbound_streams": 65535,
            "initial_tsn": FIRST_TSN,
            "extensions": bytes([wire.RE_CONFIG, wire.FORWARD_TSN]),
            "cookie": b"cookie",
        }
        self.init_ack = wire.chunk(wire.INIT_ACK, Init(**usual | init).serialize())
        if connect:
            self.send(self.init_ack)
            self.wait(0.002)
            self.send(wire.chunk(wire.COOKIE_ACK))

    def send(self, *packets):
        """One batch. Each argument is the chunks of one packet."""
        self.heard, self.packets = [], []
        self.table.receive([self.header.seal(packet) for packet in packets], self.now)
        self.wait(0)

    def send_init(self, parameters=b"", *, port=PORT, streams=9, **fields):
        """An INIT with the tag 9."""
        fields |= {"outbound_streams": streams, "inbound_streams": streams}
        init = Init(tag=9, a_rwnd=5000, initial_tsn=FIRST_TSN, **fields)
        chunk = wire.chunk(wire.INIT, init.serialize() + parameters)
        self.heard, self.packets = [], []
        self.table.receive([wire.CommonHeader(port, PORT, 0).seal(chunk)], self.now)
        self.wait(0)

    @property
    def cookie(self):
        return Init.parse(self.values(wire.INIT_ACK)[0]).cookie

    def wait(self, seconds):
        end = self.now + seconds
        while True:
            for packet in self.table.transmit(self.now):
                self.packets.append(packet)
                self.heard += chunks_of(packet)
            if self.table.deadline > end or self.table.deadline == math.inf:
                self.now = end
                return
            self.now = max(self.now, self.table.deadline)
            self.table.handle_timeout(self.now)

    def values(self, kind):
        return [value for found, value in self.heard if found == kind]

    @property
    def sack(self):
        return Sack.parse(self.values(wire.SACK)[-1])

    def _reconfigs(self, kind):
        found = [p for value in self.values(wire.RE_CONFIG) for p in wire.parse_parameters(value)]
        return [value for parameter, value in found if parameter == kind]

    @property
    def requests(self):
        return [ResetRequest.parse(v) for v in self._reconfigs(OUTGOING_RESET_REQUEST)]

    @property
    def results(self):
        return [ReconfigResponse.parse(v).result for v in self._reconfigs(RECONFIG_RESPONSE)]

    def acknowledgement(self, count, gap_blocks=(), a_rwnd=1 << 20):
        """A SACK for the table's first ``count`` TSNs."""
        tsn = (self.their_init.initial_tsn + count - 1) & wire.TSN_MASK
        return wire.chunk(wire.SACK, Sack(tsn, a_rwnd, gap_blocks).serialize())

    def sent_tsns(self):
        """Of the DATA that was heard, counted from the table's first."""
        first = self.their_init.initial_tsn
        return [(int.from_bytes(v[:4]) - first) & wire.TSN_MASK for v in self.values(wire.DATA)]

    def open(self, **options):
        """Open stream 1 with TSN 0, and acknowledge the table's answer."""
        self.send(opening(0, **options))
        self.send(self.acknowledgement(1))
        return self.table.accept()
