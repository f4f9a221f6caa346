"""A viewer that is cheap enough for hundreds to share a core, and looks real to the relay.

A trio_rtc connection does its ICE and DTLS. Its RTP is only counted, and reported on as a browser
would: transport-wide feedback ten times a second, and a receiver report once. The times of arrival
are the kernel's, so the relay does not take this process's own delays for a queue on the path.
"""

import itertools
import random
import socket
import struct

import attrs
import trio

from trio_rtc._proto.demux import RTCP_SECOND_BYTES, RTP_FIRST_BYTES
from trio_rtc._proto.rtcp import Report, ReportBlock
from trio_rtc._proto.rtcp.transport_wide import ArrivalLog
from trio_rtc._proto.rtp.header import PADDING_FLAG, parse_extensions, parse_header
from trio_rtc._runtime.net.abc import Network
from trio_rtc._runtime.net.real import RealHost
from trio_rtc._runtime.net.sockets import wait_readable
from trio_rtc._runtime.net.udp import UdpSocket

_INTERVAL, _ROUNDS_PER_REPORT = 0.1, 10
_SO_TIMESTAMP, _TIMEVAL = 29, struct.Struct("ll")  # Linux's
_SSRC = 1


@attrs.frozen
class _Host(RealHost):
    viewer: "LightViewer" = attrs.field(kw_only=True, eq=False)

    def bind_udp(self, ip, port, *, shared=False):
        return _Socket(ip, port, self.viewer)


class _Socket(UdpSocket):
    def __init__(self, ip, port, viewer):
        super().__init__(ip, port, shared=False, offload=False)
        self._sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self._viewer, self._streams = viewer, False

    async def run(self, deliver):
        try:
            while not self._streams:
                await wait_readable(self._sock)
                self._read_all(deliver)
            start = trio.current_time() + random.uniform(0, _INTERVAL)
            for index in itertools.count():
                await trio.sleep_until(start + index * _INTERVAL)
                self._read_all(deliver)
                self._viewer.report(with_block=not index % _ROUNDS_PER_REPORT)
        except OSError:
            if not self.closed:
                raise

    def _read_all(self, deliver):
        while True:
            try:
                data, control, _, source = self._sock.recvmsg(2048, 64)
            except BlockingIOError:
                return
            if data[:1] in RTP_FIRST_BYTES and data[1:2] not in RTCP_SECOND_BYTES:
                seconds, microseconds = _TIMEVAL.unpack(control[0][2])
                self._viewer.take(data, seconds % 86_400 + microseconds / 1e6)
                self._streams = True
            elif data[:1] not in RTP_FIRST_BYTES:
                deliver([data], source)


class LightViewer:
    """Open its connection with ``network``, and then set ``pc``."""

    def __init__(self):
        self.pc, self.received = None, 0
        self.network = Network._create(_Host(viewer=self))
        self._arrivals = ArrivalLog()
        self._ssrc = self._highest = self._transport_id = None

    def take(self, datagram, arrived_at):
        flags, _, sequence, _, ssrc, size = parse_header(datagram)
        if self._ssrc is None:  # Probes come later, on another SSRC.
            self._ssrc, self._highest = ssrc, sequence
            self._transport_id = self.pc._driver.media._demuxer.transport_id
        if number := parse_extensions(datagram, size).get(self._transport_id):
            self._arrivals.add(number, arrived_at)
        if ssrc == self._ssrc:
            self._highest += sequence - self._highest & 0xFFFF
            self.received += not flags & PADDING_FLAG

    def report(self, *, with_block):
        driver = self.pc._driver
        for feedback in self._arrivals.take_reports(_SSRC, self._ssrc):
            driver._egress.queue_rtcp(feedback.serialize())
        if with_block:
            block = ReportBlock(self._ssrc, 0, 0, self._highest, 0, 0, 0)
            driver.media._rtcp.send(Report(_SSRC, None, (block,)))
        driver.flush()
