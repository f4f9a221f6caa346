"""What a remote track holds for one reader.

Packets are kept as they came until the first read says which the reader wants. From then on a
reader of frames has a jitter buffer for each layer, and the queue holds whole frames. Either way
the oldest goes when the queue is full. Video with a reader has room for one `LargeFrame` besides.

A playout buffer reads "sound": packets, but like a reader of frames, only of the current source.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from typing import Literal

import attrs

from ..._compiling import mypyc_attr
from ..._model.drops import DropReason, Drops
from ..._model.errors import InvalidStateError
from ..._model.media import EncodedFrame, RtpPacket
from ..._model.media_events import DtmfEvent
from ..._model.states import Kind
from ..._proto.payload import DEFAULT_LATENCY, RepairBuffer, Repairs
from ..._proto.serial import UINT16, UINT32
from ..events import EventQueue, ignore
from .large_frame import LARGE_FRAME_FACTOR, LargeFrame
from .played_sound import PlayedSound

Mode = Literal["packets", "frames", "sound"]

_PACKET_SIZE = 1200  # a frame counts as the packets of this size that it would fill
_FRAME_WEIGHT = 500  # bytes of memory, besides its data


def _weight(frame: EncodedFrame) -> int:
    return len(frame.data) // _PACKET_SIZE + 1


@mypyc_attr(weakrefs=True)
class TrackQueue:
    def __init__(self, kind: Kind, capacity: int, repairs: Mapping[int, Repairs]) -> None:
        self.mode: Mode | None = None
        self.tones: EventQueue[DtmfEvent] = EventQueue()
        self.on_media: Callable[[], None] = ignore
        self.on_state: Callable[[], None] = ignore
        self.paused = False  # it is given no media
        self.abandoned = False  # nobody can read it any more
        # The track reads and clears these two: the layers that overflowed, and a hint that
        # `undecodable_layers` has some.
        self.keyframes_needed: set[str | None] = set()
        self.damaged = False
        self._capacity = capacity
        self._is_video = kind == "video"
        self._repairs = repairs
        self.chosen_latency: float | None = None  # until the user sets one
        self.closed = False
        self._packets: deque[RtpPacket] = deque()
        self.frames: deque[tuple[EncodedFrame, int]] = deque()  # each with its batch
        self._batches = 0
        # For a reader of packets it exists only from an overflow until the queue is next empty.
        self._large: LargeFrame | None = None
        self._frames_weight = self._frames_size = 0
        self._buffers: dict[str | None, RepairBuffer] = {}
        self._gaps: set[str | None] = set()  # layers that lost something since their last read
        self.drops: defaultdict[str | None, Drops] = defaultdict(Drops)  # by layer, until taken
        self.played: PlayedSound | None = None  # by a reader of sound, until taken

    @property
    def latency(self) -> float:
        return DEFAULT_LATENCY if self.chosen_latency is None else self.chosen_latency

    @latency.setter
    def latency(self, seconds: float) -> None:
        self.chosen_latency = seconds
        for buffer in self._buffers.values():
            self._configure(buffer)

    def put(self, packet: RtpPacket, now: float) -> float:
        """Returns when `handle_timeout` is due for this packet's layer."""
        if self.closed:
            self.drops[packet.rid].add("reader-closed")
        elif self.mode == "frames":
            return self._assemble(packet, now)
        else:
            self._packets.append(packet)
            if self._large is not None or len(self._packets) > self._capacity:
                self._trim_packets(packet)
        return math.inf

    def handle_timeout(self, now: float) -> float:
        for buffer in self._buffers.values():
            if now >= buffer.deadline:
                self._add_frames(buffer.handle_timeout(now))
                self.damaged |= buffer.needs_keyframe
        return min((buffer.deadline for buffer in self._buffers.values()), default=math.inf)

    def choose(self, mode: Mode) -> None:
        if self.mode is not None:
            raise InvalidStateError(f"this track is being read as {self.mode}, so it has no {mode}")
        self.mode = mode
        if mode == "frames":
            self._large = LargeFrame(self._capacity) if self._is_video else None
            # No hole is given up on the way, as its repair may be further down the queue.
            latency, self.chosen_latency = self.chosen_latency, math.inf
            while self._packets:
                packet = self._packets.popleft()
                self._assemble(packet, packet.received_at or 0.0)
            self.chosen_latency = latency
            for buffer in self._buffers.values():
                self._configure(buffer)

    def undecodable_layers(self) -> list[str | None]:
        return [rid for rid, buffer in self._buffers.items() if buffer.needs_keyframe]

    def buffer_of(self, rid: str | None) -> RepairBuffer | None:
        return self._buffers.get(rid)

    def keyframe_under_way(self, rid: str | None) -> bool:
        return self._buffers[rid].keyframe_under_way

    def take_packet(self) -> RtpPacket | None:
        if self._gaps:
            self.keyframes_needed |= self._gaps
            self._gaps.clear()
        if not self._packets:
            return None
        packet = self._packets.popleft()
        if self._large is not None:
            self._large.remove((packet.ssrc, packet.timestamp), 1)
            if not self._packets:
                self._large = None
        return packet

    def next_arrival(self) -> float:
        """When the packet that `take_packet` would return arrived. Infinity if there is none."""
        return (self._packets[0].received_at or 0.0) if self._packets else math.inf

    @property
    def overflowed(self) -> bool:
        """Whether something was dropped since the last read."""
        return bool(self._gaps)

    def held_packets(self) -> list[RtpPacket]:
        """What is still to be read, as packets. Frames of video can't be turned back."""
        if self.mode != "frames" or self._is_video:
            return list(self._packets)
        return [
            RtpPacket(
                payload=frame.data,
                sequence_number=number % UINT16,
                timestamp=frame.timestamp % UINT32,
                codec=frame.codec,
                received_at=frame.received_at,
                captured_at=frame.captured_at,
            )
            for number, (frame, _) in enumerate(self.frames)
        ]

    def take_all(self) -> list[RtpPacket]:
        """Empty a queue of audio, which may then start again anywhere in the stream."""
        self.flush()
        packets = self.held_packets()
        self._clear()
        return packets

    def take_frame(self) -> EncodedFrame | None:
        if not self.frames:
            return None
        frame = self._pop_frame()
        if frame.rid in self._gaps:
            self._gaps.remove(frame.rid)
            if not frame.keyframe:
                self.keyframes_needed.add(frame.rid)
            return attrs.evolve(frame, follows_gap=True)
        return frame

    def forget_layer(self, rid: str | None) -> None:
        if (buffer := self._buffers.pop(rid, None)) is not None:
            self._add_frames(buffer.flush())
        if rid is not None:  # A reader of sound holds on to the other.
            self.drops.pop(rid, None)

    def keep_layers(self, rids: Collection[str]) -> None:
        """Forget the losses of layers that the track no longer has."""
        self._gaps &= {None, *rids}
        for rid in self.drops.keys() - {None, *rids, *self._buffers}:
            del self.drops[rid]

    def held(self, packet_weight: int) -> int:
        """Bytes of memory, at most, if each packet takes ``packet_weight``."""
        size = len(self._packets) * packet_weight + self._frames_held
        return size + sum(buffer.held(packet_weight) for buffer in self._buffers.values())

    @property
    def _frames_held(self) -> int:
        return self._frames_size + len(self.frames) * _FRAME_WEIGHT

    def shed(self, packet_weight: int, keep: float) -> None:
        """Keep only a fraction of `held`. Unread media goes first, then unfinished frames."""
        room = keep * self.held(packet_weight)
        sizes = {buffer: buffer.held(packet_weight) for buffer in self._buffers.values()}
        room -= sum(sizes.values())
        for buffer in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if room < 0:
                self._add_frames(buffer.give_up())
                self.damaged |= buffer.needs_keyframe
                room += sizes[buffer]
        while self.frames and self._frames_held > room:
            frame = self._pop_frame()
            self._overflow(frame.rid, _weight(frame), "memory-limit")
        while self._packets and len(self._packets) * packet_weight > room:
            packet = self._packets.popleft()
            if self._large is not None:
                self._large.remove((packet.ssrc, packet.timestamp), 1)
            self._overflow(packet.rid, 1, "memory-limit")

    def flush(self) -> None:
        """Nothing more will come, so stop waiting for repair."""
        for buffer in self._buffers.values():
            self._add_frames(buffer.flush())

    def close(self) -> None:
        """Nothing more will be read."""
        self.closed = True
        self._clear()

    def _clear(self) -> None:
        self._buffers.clear()
        self._packets.clear()
        self.frames.clear()
        self._frames_weight = self._frames_size = 0
        self._large = None

    def _configure(self, buffer: RepairBuffer) -> None:
        buffer.latency = self.latency
        buffer.patient = self._is_video and self.chosen_latency is None

    def _trim_packets(self, newest: RtpPacket) -> None:
        packets, large = self._packets, self._large
        if not self._is_video or self.mode is None:
            return self._overflow(packets.popleft().rid, 1)
        uncounted = packets if large is None else (newest,)
        large = self._large = large or LargeFrame(self._capacity)
        for packet in uncounted:
            large.add((packet.ssrc, packet.timestamp), 1)
        while len(packets) > self._capacity + large.room:
            oldest = packets.popleft()
            large.remove((oldest.ssrc, oldest.timestamp), 1)
            self._overflow(oldest.rid, 1)

    def _assemble(self, packet: RtpPacket, now: float) -> float:
        buffer = self._buffers.get(packet.rid)
        if buffer is None:
            capacity = self._capacity * (1 + LARGE_FRAME_FACTOR * self._is_video)
            buffer = self._buffers[packet.rid] = RepairBuffer(self._repairs, capacity=capacity)
            buffer.drops.whole = self.drops[packet.rid]
            self._configure(buffer)
        if frames := buffer.push(packet, now):
            self._add_frames(frames)
        if buffer.needs_keyframe:
            self.damaged = True
        return buffer.deadline

    def _add_frames(self, frames: list[EncodedFrame]) -> None:
        large, queue = self._large, self.frames
        self._batches += 1
        for frame in frames:
            queue.append((frame, self._batches))
            self._frames_weight += (weight := _weight(frame))
            self._frames_size += len(frame.data)
            if large is not None:
                large.add(self._batches, weight)
        while self._frames_weight > self._capacity and len(queue) > 1:
            if large is not None and self._frames_weight <= self._capacity + large.room:
                break
            oldest = self._pop_frame()
            self._overflow(oldest.rid, _weight(oldest))

    def _pop_frame(self) -> EncodedFrame:
        frame, batch = self.frames.popleft()
        self._frames_weight -= (weight := _weight(frame))
        self._frames_size -= len(frame.data)
        if self._large is not None:
            self._large.remove(batch, weight)
        return frame

    def _overflow(self, rid: str | None, packets: int, why: DropReason = "reader-behind") -> None:
        # A keyframe is asked for at the first overflow and again when reading resumes. Asking at
        # each overflow would go on for as long as nobody reads.
        self.drops[rid].add(why, packets)
        if rid not in self._gaps:
            self._gaps.add(rid)
            self.keyframes_needed.add(rid)
