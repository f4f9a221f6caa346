"""Batches of costly packets from a peer that has the keys. It is one of ours, driven inside."""

import struct
from collections.abc import Awaitable, Callable
from typing import Any

import trio

import trio_rtc
from trio_rtc._proto import rtcp
from trio_rtc._proto.rtcp.framing import frame
from trio_rtc._proto.rtp.flexfec import Parity
from trio_rtc._proto.sctp.packet import DATA_HEADER, chunk, serialize_parameters
from trio_rtc.testing import VirtualNetwork, connect

from .meter import LongestStep

SIZE = 2000  # of a datagram's content: about the most that media may have
_OPEN = struct.pack("!BBHIHH", 3, 0, 0, 0, 0, 0)


class Peer:
    """Writes packets for ``target``, which sends ``streams`` videos and receives one."""

    def __init__(self, own: Any, target: Any, count: int) -> None:
        self.own, self.target, self.count = own, target, count
        self.egress = own._driver._egress
        self.ssrcs = [each._state.ssrc for each in target.transceivers if each.kind == "video"]
        self.plans = {plan.kind: plan for plan in reversed(own._negotiator.plan.media)}
        self.tsn = self.egress.sctp._sender.scheduler.next_tsn

    async def send(self, datagrams: list[bytes]) -> None:
        for start in range(0, len(datagrams), 128):
            self.own._driver.ice.send(datagrams[start : start + 128])
            await trio.sleep(0.001)

    def rtcp(self, message: Callable[[int], bytes]) -> list[bytes]:
        compounds = (_fill(message, index) for index in range(self.count))
        return list(map(self.egress._srtp.protect_rtcp, compounds))

    def sctp(self, packets: list[bytes]) -> list[bytes]:
        return list(self.egress.dtls.protect(self.egress.sctp._outbox.seal(packets)))

    def chunks(self, make: Callable[[int], bytes], size: int = SIZE) -> list[bytes]:
        return self.sctp([_fill(make, index, size) for index in range(self.count)])

    def data(self, offset: int, stream: int, ssn: int = 0, flags: int = 3, ppid: int = 53) -> bytes:
        body = _OPEN if ppid == 50 else b"data"
        tsn = self.tsn + offset & 0xFFFF_FFFF
        return DATA_HEADER.pack(0, flags, 16 + len(body), tsn, stream, ssn, ppid) + body

    def reset(self, number: int, ahead: int, streams: range) -> bytes:
        number += self.egress.sctp._resets._next_number
        fields = (number & 0xFFFF_FFFF, 0, self.tsn - 1 + ahead & 0xFFFF_FFFF, *streams)
        return chunk(130, serialize_parameters((13, struct.pack(f"!3I{len(streams)}H", *fields))))

    def rtp(self, name: str, number: int, time: int, payload: bytes, last: bool = False) -> bytes:
        plan = self.plans["audio" if name in ("opus", "red") else "video"]
        types = {f.codec.mime_type[6:].lower(): f.payload_type for f in plan.send_formats}
        kind = {**types, "red": plan.send_red_type, "fec": plan.send_fec_type}[name]
        ssrc = plan.transceiver.ssrc + 2 * (name == "fec")
        header = struct.pack("!BBHII", 0x80, last << 7 | kind, number & 0xFFFF, time, ssrc)
        return bytes(self.egress._srtp.protect(header, payload, ssrc, number & 0xFFFF))


def _fill(make: Callable[[int], bytes], index: int, size: int = SIZE) -> bytes:
    """As many messages as fit a datagram. They are numbered on from those of the one before."""
    count = size // len(make(0))
    return b"".join(make(index * count + n) for n in range(count))


def _nacks(peer: Peer) -> list[bytes]:
    last = peer.target.transceivers[0]._transceiver.sender.stream._latest[2]
    numbers = tuple(last - 30 * peer.count + n & 0xFFFF for n in range(4000))
    nack = rtcp.GenericNack(1, peer.ssrcs[0], numbers).serialize()
    return peer.rtcp(lambda _: nack)


def _transport_feedback(count: int) -> Callable[[Peer], list[bytes]]:
    def make(peer: Peer) -> list[bytes]:
        arrivals = [(n, n / 1000) for n in range(0, count, 2)]
        report = rtcp.TransportFeedback
        return peer.rtcp(
            lambda n: report(1, 1, 1 + n % (20 * peer.count), count, 0, arrivals).serialize()
        )

    return make


def _reports(peer: Peer) -> list[bytes]:
    blocks = [rtcp.ReportBlock(ssrc, 9, 9, 9, 9, 0, 0) for ssrc in peer.ssrcs]
    return peer.rtcp(lambda n: rtcp.Report(1, None, (blocks[n % len(blocks)],)).serialize())


def _sacks(peer: Peer) -> list[bytes]:
    base = peer.target._driver._egress.sctp._sender.flight.cumulative_tsn & 0xFFFF_FFFF

    def sack(n: int) -> bytes:
        blocks = [2 + n % 2 + 2 * (each // 2) for each in range(900)]
        return chunk(3, struct.pack("!IIHH900H", base, 1 << 20, 450, 0, *blocks))

    return peer.chunks(sack)


def _deferred_resets(peer: Peer) -> list[bytes]:
    resets = peer.chunks(lambda n: peer.reset(n, 1, range(n * 500, n * 500 + 900)))
    return resets + peer.sctp([peer.data(0, 9)])


def _behind_a_gap(flags: int, last: Callable[[Peer], bytes]) -> Callable[[Peer], list[bytes]]:
    def make(peer: Peer) -> list[bytes]:
        packets = [_fill(lambda n: peer.data(n + 1, 1, n + 1, flags), i) for i in range(peer.count)]
        return peer.sctp([*packets, last(peer)])

    return make


def _skip(peer: Peer, ahead: int) -> bytes:
    return chunk(192, (peer.tsn + ahead & 0xFFFF_FFFF).to_bytes(4))


def _parities(peer: Peer) -> list[bytes]:
    ssrc = peer.plans["video"].transceiver.ssrc
    datagrams = [peer.rtp("vp8", 1, 0, b"\x10key")]
    for n in range(peer.count):
        offsets = [each for each in range(109) if (each * 7 + 1) * (n + 3) % 11 < 6 or each == 108]
        parity = Parity(ssrc, 2 + n // 64, offsets, int.from_bytes(b"\1" * 1900), 1900)
        datagrams.append(peer.rtp("fec", n, 0, parity.serialize()))
    return datagrams


def _redundancy(peer: Peer) -> list[bytes]:
    opus = peer.plans["audio"].send_formats[0].payload_type
    headers = (((0x80 | opus) << 24 | 120 * n << 10 | 1).to_bytes(4) for n in range(32, 0, -1))
    payload = b"".join(headers) + bytes([opus]) + b"\x80" * 33
    return [peer.rtp("red", 64 * n, 7680 * n, payload) for n in range(peer.count)]


def _frames(
    name: str, payload: bytes, packets: int, *, length: int
) -> Callable[[Peer], list[bytes]]:
    """Frames of ``length`` packets. The second packet comes last, so that the rest wait for it."""

    def make(peer: Peer) -> list[bytes]:
        numbers = range(packets * peer.count // 128)
        made = [peer.rtp(name, n, n // length, payload, (n + 1) % length == 0) for n in numbers]
        return [made[0], *made[2:], made[1]]

    return make


_UNITS = b"\x18\0\2\x65\x88" + b"\0\1\x01" * 660
CASES: dict[str, Callable[[Peer], list[bytes]]] = {
    "nack": _nacks,
    "twcc-long": _transport_feedback(1000),
    "twcc-many": _transport_feedback(3),
    "reports": _reports,
    "pli-for-all": lambda peer: peer.rtcp(lambda _: rtcp.PictureLoss(1, 0).serialize()),
    "remb": lambda peer: peer.rtcp(lambda n: rtcp.MaximumBitrate(1, 10**6 + n, ()).serialize()),
    "empty-reports": lambda peer: peer.rtcp(lambda _: frame(201, 0, bytes(4))),
    "sack": _sacks,
    "forward-tsn": lambda peer: peer.chunks(lambda n: _skip(peer, 100 * n)),
    "resets": lambda peer: peer.chunks(lambda n: peer.reset(n, 0, range(n * 500, n * 500 + 900))),
    "resets-of-all": lambda peer: peer.chunks(lambda n: peer.reset(n % 8000, 0, range(0))),
    "deferred-resets": _deferred_resets,
    "empty-chunks": lambda peer: peer.chunks(lambda _: chunk(130), 16_000),
    "channel-openings": lambda peer: peer.chunks(lambda n: peer.data(n, 2 * n + 3, ppid=50)),
    "messages-behind-gap": _behind_a_gap(3, lambda peer: peer.data(0, 1)),
    "fragments-skipped": _behind_a_gap(2, lambda peer: _skip(peer, 60_000)),
    "forged-records": lambda peer: [(b"\x2e\0\1\0\x11" + bytes(17)) * 2900] * peer.count,
    "leaping-rtp": lambda p: [p.rtp("vp8", 2900 * n, n, b"\x10key") for n in range(p.count)],
    "flexfec": _parities,
    "red": _redundancy,
    "long-frame": _frames("h264", b"\x65\x88" + b"\1" * 1900, 4000, length=4000),
    "held-frames": _frames("h264", b"\x65\x88\1", 4000, length=1),
    "frame-of-tiny-units": _frames("h264", _UNITS, 512, length=32),
    "frame-of-tiny-obus": _frames("av1", b"\x08" + b"\1\x30" * 990, 512, length=32),
}


async def _forever(function: Callable[[], Awaitable[object]]) -> None:
    while True:
        await function()


async def by_batch(
    net: VirtualNetwork, meter: LongestStep, name: str, count: int = 128, streams: int = 255
) -> None:
    hosts = net.add_host(), net.add_host()
    async with (
        trio_rtc.open_peer_connection(network=hosts[0]) as own,
        trio_rtc.open_peer_connection(network=hosts[1], pacing=False) as target,
        trio.open_nursery() as nursery,
    ):
        streams = streams if name in ("reports", "pli-for-all", "remb", "twcc-many") else 1
        senders = [target.add_track("video") for _ in range(streams)]
        target.add_track("audio")
        channel = target.create_data_channel("", negotiated_id=1)
        own.create_data_channel("", negotiated_id=1)
        for _ in range(streams):
            own.add_track("video")
        own.add_track("audio")
        await connect(target, own)
        await channel.wait_open()
        await trio.sleep(1)
        for host in hosts:
            net.set_link(host, mtu=65_535)
        net.set_link(hosts[0], loss=1, direction="down")  # The peer ignores what comes back.
        for n in range(30 * count if name in ("nack", "twcc-long", "twcc-many") else streams):
            packet = trio_rtc.RtpPacket(payload=b"\x10key", sequence_number=n, timestamp=0)
            senders[n % streams].send_rtp(packet)
        for _ in range(8 * count if name == "sack" else 0):
            channel.send_nowait(bytes(600))
        nursery.start_soon(_forever, (await target.accept_track()).frames.receive)
        await trio.sleep(0.01)
        peer = Peer(own, target, count)
        datagrams = CASES[name](peer)
        if hasattr(batching := target._driver._batching, "stint"):
            batching.stint.clock = meter.read  # Virtual time stands still while we work.
        with meter.watching():
            await peer.send(datagrams)
            await trio.sleep(0.3)
        assert target.connection_state == "connected", target.failure_reason
        nursery.cancel_scope.cancel()
        own.close()
        target.close()
